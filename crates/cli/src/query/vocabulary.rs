//! The words of SQL that Tab offers. The parser's own list has those of every dialect.

pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split_whitespace()
}

pub(super) fn functions() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.split_whitespace()
}

const KEYWORDS: &str = "
    ALL ANALYZE AND ANY ARRAY AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COLUMNS CREATE CROSS CUBE
    CURRENT DATE DECIMAL DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END ESCAPE EXCEPT EXISTS EXPLAIN
    EXTRACT FALSE FILTER FIRST FOLLOWING FROM FULL GROUP GROUPING HAVING ILIKE IN INNER INTEGER
    INTERSECT INTERVAL IS JOIN LAST LATERAL LEFT LIKE LIMIT NATURAL NOT NULL NULLS OFFSET ON OR
    ORDER OUTER OVER PARTITION PRECEDING QUALIFY RANGE RECURSIVE REPLACE RIGHT ROLLUP ROW ROWS
    SELECT SET SETS SHOW SIMILAR TABLES TABLESAMPLE THEN TIME TIMESTAMP TO TRUE TRY_CAST UNBOUNDED
    UNION USING VALUES VARCHAR VIEW WHEN WHERE WINDOW WITH ZONE";

const FUNCTIONS: &str = "
    abs approx_distinct approx_percentile_cont array_agg array_has array_length avg bool_and bool_or
    ceil coalesce concat concat_ws corr count cume_dist current_date date_bin date_part date_trunc
    dense_rank ends_with exp first_value floor generate_series greatest lag last_value lead least
    length ln log lower lpad ltrim make_date max median min now nth_value ntile nullif percent_rank
    power random rank regexp_like regexp_match regexp_replace round row_number rpad rtrim split_part
    sqrt starts_with stddev string_agg strpos substr sum to_char to_date to_timestamp trim trunc
    unnest upper var_pop var_samp";
