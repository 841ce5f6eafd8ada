//! The functions that are written in SQL, in terms of others.
//!
//! `name=value` gives a parameter a default. A call's `DISTINCT`, `ORDER BY`, `FILTER` and `OVER`
//! go to each aggregate in the body.

use super::form;

#[derive(Debug)]
pub(crate) struct Macro {
    pub(super) usage: &'static str,
    pub(crate) body: &'static str,
    pub(crate) is_aggregate: bool,
    /// Whether a function has its name too.
    pub(crate) is_overload: bool,
    /// The body under `OVER`, where it must be another.
    pub(crate) window_body: Option<&'static str>,
}

const fn scalar(usage: &'static str, body: &'static str) -> Macro {
    Macro {
        usage,
        body,
        is_aggregate: false,
        is_overload: false,
        window_body: None,
    }
}

const fn aggregate(usage: &'static str, body: &'static str) -> Macro {
    Macro {
        is_aggregate: true,
        ..scalar(usage, body)
    }
}

const fn overload(usage: &'static str, body: &'static str) -> Macro {
    Macro {
        is_overload: true,
        ..aggregate(usage, body)
    }
}

/// Each heading of the reference, with its macros.
pub(super) const SECTIONS: [(&str, &[Macro]); 6] = [
    ("Text", TEXT),
    ("Hashes and UUIDs", BYTES),
    ("Numbers", NUMBERS),
    ("Time", TIME),
    ("Lists", LISTS),
    ("Aggregates", AGGREGATES),
];

#[rustfmt::skip]
const TEXT: &[Macro] = &[
    scalar("ucase(text)", "upper(text)"),
    scalar("lcase(text)", "lower(text)"),
    scalar("prefix(text, start)", "starts_with(text, start)"),
    scalar("suffix(text, ending)", "ends_with(text, ending)"),
    scalar("strlen(text)", "octet_length(text)"),
    scalar("editdist3(one, other)", "levenshtein(one, other)"),
    scalar("quote_literal(x)", "'''' || replace(CAST(x AS TEXT), '''', '''''') || ''''"),
    scalar("string_to_table(text, separator)", "unnest(string_to_array(text, separator))"),
    scalar("regexp_split_to_table(text, pattern)", "unnest(regexp_split_to_array(text, pattern))"),
];

#[rustfmt::skip]
const BYTES: &[Macro] = &[
    scalar("unhex|from_hex(text)", "decode(text, 'hex')"),
    scalar("base64|to_base64(data)", "encode(data, 'base64pad')"),
    scalar("from_base64(text)", "decode(rtrim(text, '='), 'base64')"),
    scalar("gen_random_uuid()", "CAST(uuid() AS UUID)"),
];

#[rustfmt::skip]
const NUMBERS: &[Macro] = &[
    scalar("if|iif(test, yes, no)", "CASE WHEN test THEN yes ELSE no END"),
    scalar("ceiling(x)", "ceil(x)"),
    scalar("mod(x, y)", "x % y"),
    scalar("div(x, y)", "(x - x % y) / y"),
    scalar("fdiv(x, y)", "floor(CAST(x AS DOUBLE) / y)"),
    scalar("fmod(x, y)", "x - y * floor(CAST(x AS DOUBLE) / y)"),
    scalar("xor(x, y)", "x XOR y"),
];

#[rustfmt::skip]
const TIME: &[Macro] = &[
    scalar("year(t)", "date_part('year', t)"),
    scalar("isoyear(t)", "date_part('isoyear', t)"),
    scalar("quarter(t)", "date_part('quarter', t)"),
    scalar("month(t)", "date_part('month', t)"),
    scalar("week|weekofyear(t)", "date_part('week', t)"),
    scalar("yearweek(t)", "100 * isoyear(t) + week(t)"),
    scalar("day|dayofmonth(t)", "date_part('day', t)"),
    scalar("dayofweek|weekday(t)", "date_part('dow', t)"),
    scalar("isodow(t)", "date_part('isodow', t)"),
    scalar("dayofyear(t)", "date_part('doy', t)"),
    scalar("hour(t)", "date_part('hour', t)"),
    scalar("minute(t)", "date_part('minute', t)"),
    scalar("second(t)", "date_part('second', t)"),
    scalar("millisecond(t)", "date_part('millisecond', t)"),
    scalar("microsecond(t)", "date_part('microsecond', t)"),
    scalar("epoch(t)", "date_part('epoch', t)"),
    scalar("decade(t)", "year(t) / 10"),
    scalar("century(t)", "(year(t) + 99) / 100"),
    scalar("millennium(t)", "(year(t) + 999) / 1000"),
    scalar("days_in_month(t)", "day(last_day(t))"),
    scalar("date(t)", "CAST(t AS DATE)"),
    scalar("date_add(t, length)", "t + length"),
    scalar("date_subtract(t, length)", "t - length"),
    Macro { is_overload: true, ..scalar("age(t)", "age(current_date, t)") },
    scalar(
        "make_interval(years=0, months=0, weeks=0, days=0, hours=0, mins=0, secs=0)",
        r#""$interval"(12 * years + months, 7 * weeks + days, 60 * hours + mins, secs)"#,
    ),
    scalar("to_years(n)", "make_interval(years => n)"),
    scalar("to_quarters(n)", "make_interval(months => 3 * n)"),
    scalar("to_months(n)", "make_interval(months => n)"),
    scalar("to_weeks(n)", "make_interval(weeks => n)"),
    scalar("to_days(n)", "make_interval(days => n)"),
    scalar("to_hours(n)", "make_interval(hours => n)"),
    scalar("to_minutes(n)", "make_interval(mins => n)"),
    scalar("to_seconds(n)", "make_interval(secs => n)"),
    scalar("to_milliseconds(n)", "make_interval(secs => n / 1e3)"),
    scalar("to_microseconds(n)", "make_interval(secs => n / 1e6)"),
];

#[rustfmt::skip]
const LISTS: &[Macro] = &[
    scalar("list_min(list)", "array_min(list)"),
    scalar("list_last(list)", "array_element(list, -1)"),
    scalar("list_reverse_sort|array_reverse_sort(list)", "array_sort(list, 'DESC', 'NULLS FIRST')"),
    scalar("list_string_agg(list, separator=',')", "array_to_string(list, separator)"),
    scalar("list_apply|array_apply(list, f)", "list_transform(list, f)"),
    scalar("array_upper(list, dimension)", "nullif(CAST(array_length(list, dimension) AS BIGINT), 0)"),
];

#[rustfmt::skip]
const AGGREGATES: &[Macro] = &[
    aggregate("count_if|countif(test)", "sum(CAST(CAST(test AS BOOLEAN) AS BIGINT))"),
    aggregate("every(test)", "bool_and(test)"),
    aggregate("first|arbitrary(x)", "first_value(x)"),
    aggregate("last(x)", "last_value(x)"),
    aggregate("list(x)", "array_agg(x)"),
    overload(
        "string_agg(x, separator=',')",
        "array_to_string(array_agg(x) FILTER (WHERE x IS NOT NULL), separator)",
    ),
    aggregate("group_concat|listagg(x, separator=',')", "string_agg(x, separator)"),
    aggregate(
        "arg_max|argmax|max_by(x, k)",
        "first_value(x ORDER BY k DESC) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL)",
    )
    .over("(max(struct(k, x)) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL))['c1']"),
    aggregate(
        "arg_min|argmin|min_by(x, k)",
        "first_value(x ORDER BY k) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL)",
    )
    .over("(min(struct(k, x)) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL))['c1']"),
    aggregate(
        "arg_max|argmax|max_by(x, k, n)",
        "array_slice(array_agg(x ORDER BY k DESC) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL), 1, n)",
    ),
    aggregate(
        "arg_min|argmin|min_by(x, k, n)",
        "array_slice(array_agg(x ORDER BY k) FILTER (WHERE x IS NOT NULL AND k IS NOT NULL), 1, n)",
    ),
    overload("max(x, n)", "array_slice(array_sort(array_agg(x) FILTER (WHERE x IS NOT NULL), 'DESC'), 1, n)"),
    overload("min(x, n)", "array_slice(array_sort(array_agg(x) FILTER (WHERE x IS NOT NULL)), 1, n)"),
    aggregate("mode(x, descending=false)", "list_mode(array_agg(x), descending)")
        .over(r#""$list_mode"(x, descending)"#),
    aggregate(
        "percentile_disc|quantile_disc|quantile(x, fraction=0.5, descending=false)",
        "list_quantile_disc(array_agg(x), fraction, descending)",
    )
    .over(r#""$list_quantile_disc"(x, fraction, descending)"#),
    aggregate("histogram(x)", "list_histogram(array_agg(x))"),
    aggregate(
        "json_agg|jsonb_agg|json_group_array(x)",
        "json('[' || array_to_string(array_agg(coalesce(to_json(x), 'null')), ',') || ']')",
    ),
    aggregate(
        "json_object_agg|json_group_object(k, x)",
        "json('{' || array_to_string(array_agg(array_slice(json_object(k, x), 2, -2)), ',') || '}')",
    ),
    aggregate("approx_quantile(x, fraction)", "approx_percentile_cont(x, fraction)"),
    aggregate("approx_count_distinct(x)", "approx_distinct(x)"),
    aggregate("variance(x)", "var_samp(x)"),
    aggregate("sem(x)", "stddev_pop(x) / sqrt(count(x))"),
    aggregate("mad(x)", "list_mad(array_agg(x))").over(r#""$list_mad"(x)"#),
    aggregate("skewness(x)", "list_skewness(array_agg(x))"),
    aggregate("kurtosis(x)", "list_kurtosis(array_agg(x))"),
    aggregate("kurtosis_pop(x)", "list_kurtosis_pop(array_agg(x))"),
    aggregate("entropy(x)", "coalesce(list_entropy(array_agg(x)), 0)"),
    aggregate("product(x)", "list_product(array_agg(CAST(x AS DOUBLE)))"),
    aggregate("geomean|geometric_mean(x)", "exp(avg(ln(x)))"),
    aggregate(
        "weighted_avg|wavg(x, weight)",
        "sum(CAST(x AS DOUBLE) * weight) / sum(weight) FILTER (WHERE x IS NOT NULL)",
    ),
];

pub(crate) fn macros() -> impl Iterator<Item = &'static Macro> {
    SECTIONS.iter().flat_map(|(_, macros)| *macros)
}

impl Macro {
    const fn over(self, body: &'static str) -> Self {
        Self {
            window_body: Some(body),
            ..self
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        form::names(self.usage)
    }

    /// Each one's name, and its default.
    pub(crate) fn parameters(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let parameters = form::parts(self.usage)
            .1
            .split(", ")
            .filter(|it| !it.is_empty());
        let with_default = |it: &'static str| match it.split_once('=') {
            Some((name, default)) => (name, Some(default)),
            None => (it, None),
        };
        parameters.map(with_default).collect()
    }
}
