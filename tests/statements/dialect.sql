-- Each form of syntax, and each function, that we add and DuckDB has too. `cargo xtask check-statements` compares them.

-- Select lists
SELECT 1, 1, +1, (1), CAST(1 AS INT), count(*), COUNT(*), count() FROM airlines;
SELECT carrier, *, carrier, upper(name) AS name FROM airlines;
SELECT sum(seats), sum(CAST(seats AS DOUBLE)), sum(seats * (engines + 1)), sum(seats * engines + 1) FROM planes;
SELECT time_hour::date, time_hour::time, count(*) FROM weather WHERE month = 1 AND day = 1 GROUP BY 1, 2;
SELECT seats * 2 AS twice, twice + 1 AS more, more * twice FROM planes WHERE more > 800;
SELECT seats + 1 AS seats, seats * 2 AS twice, twice FROM planes WHERE seats > 400;
SELECT engines, count(*) AS n, n * 1.0 / sum(n) OVER () AS share FROM planes GROUP BY engines;
SELECT 7 AS seven, seven + engines AS total, count(*) FROM planes GROUP BY ALL;
SELECT * RENAME (name AS airline) FROM airlines;
SELECT a.* EXCLUDE (name), b.* REPLACE (lower(b.name) AS name), 1, 1 FROM airlines a JOIN airlines b USING (carrier);
SELECT *, carrier FROM airlines a FULL JOIN (SELECT 'ZZ' AS carrier) b USING (carrier);
SELECT count(COLUMNS(*)) FROM planes;
SELECT origin, max(COLUMNS('_delay$')) FROM flights GROUP BY ALL;
SELECT min(COLUMNS(* EXCLUDE (faa, name))) FROM airports;
SELECT name.upper().replace('A', '_'), carrier[1:1], carrier[2:], name[-4:] FROM airlines;
SELECT sum(seats) AS seats FROM planes GROUP BY engines HAVING sum(seats) > 1000 ORDER BY sum(seats) LIMIT 1;
SELECT -seats AS seats FROM planes ORDER BY seats + 0 LIMIT 1;
SELECT engines, sum(seats) AS seats, sum(sum(seats)) OVER (ORDER BY engines) FROM planes GROUP BY engines;

-- Names in another case
WITH t AS (SELECT origin AS "Airport", temp AS "Degrees F" FROM weather)
SELECT airport, max("degrees f") AS "Hottest" FROM t WHERE AIRPORT <> 'EWR' GROUP BY airport HAVING hottest > 0 ORDER BY HOTTEST;
WITH t AS (SELECT carrier AS "Carrier", distance AS "Miles" FROM flights)
SELECT carrier, sum(miles) AS miles FROM t GROUP BY t.carrier HAVING sum(miles) > 1e7;
WITH t AS (SELECT carrier AS "Code" FROM airlines)
SELECT code, (SELECT count(*) FROM flights WHERE carrier = code) FROM t a JOIN t b USING (code);
SELECT "NAME", "A"."Carrier" FROM airlines a;

-- Order and limits
SELECT tz, count(*) FROM airports GROUP BY ALL ORDER BY ALL DESC LIMIT 2;
SELECT * FROM airlines UNION ALL SELECT 'ZZ', NULL ORDER BY ALL DESC OFFSET 1 ROW FETCH NEXT 2 ROWS ONLY;
SELECT faa FROM airports ORDER BY alt DESC FETCH FIRST ROW ONLY;
SELECT engines, seats, FROM planes GROUP BY engines, seats, ORDER BY engines DESC, seats LIMIT 3;
WITH big AS MATERIALIZED (SELECT * FROM planes WHERE seats > 300) SELECT count(*) FILTER (engines = 2) FROM big;

-- Joins
SELECT count(*) FROM airports a SEMI JOIN flights f ON f.dest = a.faa;
SELECT count(*) FROM flights ANTI JOIN planes USING (tailnum);
SELECT f.origin, count(*), sum(w.hour), max(w.temp) FROM flights f ASOF JOIN weather w ON f.origin = w.origin AND f.time_hour >= w.time_hour WHERE f.month = 12 GROUP BY 1;
SELECT count(*), count(w.origin), sum(w.hour) FROM flights f ASOF LEFT JOIN weather w ON w.time_hour > f.time_hour AND w.origin = f.origin;
SELECT origin, count(*), sum(visib) FROM (SELECT origin, time_hour FROM flights WHERE day = 31) f ASOF JOIN weather USING (origin, time_hour) GROUP BY origin;
SELECT count(*) FROM flights WHERE (origin, dest) IN (SELECT 'JFK', faa FROM airports WHERE tz = -8);
SELECT count(*) FROM planes WHERE (engines, seats) NOT IN (SELECT engines, max(seats) FROM planes GROUP BY 1);
SELECT count(*) FROM flights WHERE (month, day) IN ((1, 1), (12, 25)) OR (month + 0, day) >= (12, 30);
SELECT x, count(*) FROM airlines, unnest(string_split(name, ' ')) AS u(x) GROUP BY x;
SELECT range, generate_series FROM range(2), generate_series(1, 2);

-- PIVOT and UNPIVOT
SELECT * FROM (SELECT carrier, origin, distance FROM flights) PIVOT (sum(distance) FOR origin IN ('EWR' AS newark, 'JFK'));
SELECT * FROM flights PIVOT (count(*) AS n, max(dep_delay) AS worst FOR month IN (1, 2) GROUP BY origin) p WHERE p."1_n" > 8000;
PIVOT flights ON origin USING count(*) GROUP BY carrier ORDER BY carrier LIMIT 5;
PIVOT planes ON engines IN (1, 4) USING round(avg(seats), 1) GROUP BY type;
WITH few AS (SELECT origin, carrier, month FROM flights WHERE month > 8), wide AS (PIVOT few ON month, origin) SELECT * FROM wide;
SELECT * FROM (SELECT faa, lat, lon FROM airports LIMIT 0) UNPIVOT (degrees FOR axis IN (lat, lon));
SELECT what, count(*), count(x) FROM planes UNPIVOT INCLUDE NULLS (x FOR what IN (year, speed AS mph)) GROUP BY what;
UNPIVOT (SELECT tailnum, year, speed FROM planes WHERE engines = 4) ON COLUMNS(* EXCLUDE (tailnum)) INTO NAME what VALUE x;

-- Operators and types
SELECT 7 // 2, -7 // 2, 2 ** 10, 2.5 ^ 2, 1 + 2e0 ^ 3 * 2, sqrt((1.5 - 4.5) ^ 2 + (1 - 5) ^ 2), ~5, 'a' || 1 + 2, 'ab' ^@ 'a';
SELECT count(*) FROM planes WHERE speed ISNULL AND year NOTNULL;
SELECT 'a'::character varying, '2024-02-29 10:00'::datetime, 5::hugeint, 200::utinyint, 'ab'::blob;
SELECT INTERVAL '90 minutes' * 3, 2 * INTERVAL '1 month 1 day', INTERVAL (1 + 1) DAY, to_hours(30), to_seconds(1.5);
SELECT time_hour + dep_delay * INTERVAL '1 minute', time_hour + INTERVAL (minute) MINUTE FROM flights WHERE dep_delay > 900;
SELECT list_transform([1, NULL, 3], lambda x: x * seats), [x + 1 FOR x IN [1, 2, 3] IF x > 1] FROM planes WHERE seats > 400;

-- Text, hashes and JSON
SELECT md5(x), sha1(x), sha256(x), hex(x), base64(CAST(y AS BLOB)), len(x), strlen(x), unicode(x), ucase(x), url_decode(url_encode(x)), url_encode(x)
FROM (VALUES ('', ''), ('é ~/b', 'abcd'), (NULL, NULL)) t(x, y);
SELECT regexp_extract(name, '\w+'), regexp_extract(name, '(\w+) (x)?Air', 1), regexp_extract_all(name, '[A-Z]'), regexp_matches(name, 'AIR', 'i'),
regexp_full_match(name, '.*Inc\.|US'), regexp_split_to_array(name, '[ae]+'), string_split(name, 'Air'), prefix(name, 'A'), suffix(name, '.') FROM airlines;
SELECT hamming('ab', 'ac'), damerau_levenshtein('abcd', 'bacd'), jaro_similarity('dixon', 'dicksonx'), jaro_winkler_similarity('martha', 'marhta'), jaccard('ab', 'bc'), editdist3('a', 'bc');
SELECT printf('%5.2f|%05d|%-5s|%x|%e|%,d|%%|%+d', 2.5e0, -42, 'b', 255, 1234.5e0, -1234567, 1), printf('%s', NULL),
format('{} {:.2f} {:,} {:>5}|{:05d}|{:*<4}|{:^5}|{}|{{', 1, 2.5e0, 1234567, 'a', 42, 7, 'x', 2e0), format('{1}{0}', 'a', 'b'), bar(5.3, 0, 10, 10);
SELECT j -> 'a', j -> 'a' ->> 'b', j ->> '$.a.b[2]', j ->> '/a/b/0', j -> 'n', j ->> 'n', j -> 'a' -> 'b' ->> -1, json_keys(j), json_array_length(j, '$.a.b'),
json_exists(j, 'n'), json_valid(j), json(j) FROM (VALUES ('{"n": null, "a": {"b": [1, 2.5, "x \" y"]}}'::json), ('[]'), (NULL)) t(j);
SELECT TRY_CAST('{' AS JSON), json_valid('{'), ('{"k": "7"}'::json ->> 'k')::int + 1, TRY_CAST('x' AS UUID), CAST('F0000000-0000-4000-8000-00000000000A'::uuid AS TEXT);

-- Numbers
SELECT sign(x), ceiling(x), even(x), round_even(x, 0), fmod(x, 2), fdiv(x, 2), isinf(x), isfinite(x), if(x > 0, 1, 2) FROM (VALUES (-2.5e0), (0e0), (3.5e0), (NULL)) t(x);
SELECT mod(-7, 3), xor(5, 3), hex(255), bin(5), bit_count(7);

-- Time
SELECT year(t), isoyear(t), quarter(t), month(t), week(t), yearweek(t), day(t), dayofweek(t), isodow(t), dayofyear(t), hour(t), minute(t), second(t),
millisecond(t), microsecond(t), epoch(t), epoch_ms(t), epoch_us(t), decade(t), century(t), millennium(t), extract(decade FROM t), dayname(t), monthname(t), last_day(t)
FROM (VALUES (TIMESTAMP '2021-01-03 04:05:06.789'), (TIMESTAMP '2000-02-29 00:00:00'), (TIMESTAMP '1969-12-31 23:59:59'), (NULL)) v(t);
SELECT u, date_diff(u, a, b), date_sub(u, a, b), date_diff(u, b, a), date_sub(u, b, a), age(a, b), age(b, a)
FROM (VALUES (TIMESTAMP '2024-01-31 10:00:00', TIMESTAMP '2024-02-29 10:00:00'), (TIMESTAMP '1957-06-13 23:59:59.5', TIMESTAMP '2001-04-10 00:00:01'), (NULL, NULL)) t(a, b),
(VALUES ('decade'), ('year'), ('quarter'), ('month'), ('week'), ('day'), ('hour'), ('minute'), ('second'), ('millisecond')) v(u);
SELECT time_bucket(INTERVAL '1 week', DATE '2024-02-29'), time_bucket(INTERVAL '3 months', TIMESTAMP '1990-02-28 10:00:00'), time_bucket(INTERVAL '7 hours', TIMESTAMP '1990-02-28 10:00:00'),
time_bucket(INTERVAL '10 days', DATE '2024-02-29', DATE '2024-01-01'), make_timestamp(2024, 2, 29, 23, 59, 1.5), make_timestamp(1000000), epoch_ms(1500), date_add(DATE '2024-01-31', INTERVAL '1 month');
SELECT strftime(TIMESTAMP '2024-02-03 04:05:06.789123', '%f|%g|%c|%x|%X|%-d|%j|%U|%W|%V|%G|%u|%w|%p|%I|%y|%B|%%'), strftime('%Y', DATE '2024-02-03'),
strptime('69 6.5', '%y %S.%f'), strptime('10:30', '%H:%M'), strptime('2024 05', '%Y %j'), strptime('1 PM Feb', '%I %p %b'), try_strptime('30/02/2024', '%d/%m/%Y');
SELECT timezone('America/New_York', TIMESTAMPTZ '2024-07-01 12:00:00+00'), epoch(timezone('America/New_York', TIMESTAMP '2024-03-10 02:30:00')), epoch(timezone('America/New_York', TIMESTAMP '2024-11-03 01:30:00'));
SELECT extract(day FROM d), extract(hour FROM d), minute(d), second(d), extract(epoch FROM d), d * 2
FROM (SELECT t - TIMESTAMP '2024-02-01 00:00:00' AS d FROM (VALUES (TIMESTAMP '2024-02-03 04:05:06'), (TIMESTAMP '2024-01-29 01:02:03')) v(t));

-- Lists and aggregates
SELECT len(l), length(l), list_count(l), list_unique(l), list_min(l), list_last(l), list_median(l), list_mode(l), list_reverse_sort(l), list_string_agg(l)
FROM (VALUES ([3, NULL, 1, 3]), ([5]), (NULL)) t(l);
SELECT engines, count_if(seats > 100), arg_max(tailnum, seats || tailnum), min_by(model, tailnum), arg_min(seats, tailnum, 2), max(seats, 3), first(model ORDER BY tailnum),
last(year ORDER BY tailnum), list(DISTINCT engine ORDER BY engine), string_agg(DISTINCT seats, '/' ORDER BY seats), group_concat(DISTINCT type ORDER BY type), sum(seats > 100) FROM planes GROUP BY 1;
SELECT origin, mode(dest), mode() WITHIN GROUP (ORDER BY carrier), quantile_disc(dep_delay, 0.07), percentile_disc(0.9) WITHIN GROUP (ORDER BY dest DESC),
quantile_cont(dep_delay, [0.25, 0.75]), percentile_disc([0, 1]) WITHIN GROUP (ORDER BY time_hour), mad(arr_delay), skewness(distance), kurtosis(distance), kurtosis_pop(distance),
entropy(carrier), variance(distance), sem(air_time), geomean(distance), weighted_avg(dep_delay, distance), product(month) FILTER (WHERE dep_delay > 900) FROM flights WHERE day = 9 GROUP BY 1;
SELECT count_if(seats > 0), arg_max(seats, year), mode(seats), quantile_disc(seats, 0.5), mad(seats), skewness(seats), entropy(seats), product(seats), group_concat(model) FROM planes WHERE seats < 0;
SELECT faa, count_if(alt > 100) OVER w, arg_max(faa, lat) OVER w, quantile_disc(alt, 0.5) OVER w, first(alt) OVER w FROM airports WHERE tz = -10 WINDOW w AS (ORDER BY faa ROWS 2 PRECEDING);
SELECT tz, quantile_disc(alt, 0.5) OVER (PARTITION BY tz), mode(dst) OVER () FROM airports;
SELECT origin, epoch(age(max(time_hour), DATE '2001-01-01')), median(distance), avg(time_hour - TIMESTAMP '2013-01-01 00:00:00') > INTERVAL '1 day' FROM flights WHERE dep_delay > 900 GROUP BY 1;
SELECT carrier, percentile_cont(0.9) WITHIN GROUP (ORDER BY distance), percentile_cont(0.123456789) WITHIN GROUP (ORDER BY dep_delay DESC), histogram(origin) FROM flights WHERE day = 1 GROUP BY 1;
SELECT faa, quantile_cont(alt, 0.9) OVER (PARTITION BY tz), quantile_cont(lat, 0.3) OVER w, mad(alt) OVER w FROM airports WHERE tz < -8 WINDOW w AS (ORDER BY faa ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING);
SELECT to_json(name), json_array(1, NULL, [true], {'a': 'b"'}), json_object('in', j, 'text', CAST(j AS TEXT)) FROM (SELECT name, json_object('k', carrier) AS j FROM airlines);
SELECT json_group_array(x), json_group_object(k, x) FROM (VALUES ('a', 1), ('b', NULL)) t(k, x);
SELECT list_value(1, 2), list_aggregate([1, 2], 'max'), struct_pack(a := 1), grouping_id(tz), date_part('dayofweek', DATE '2020-01-01') FROM airports GROUP BY ROLLUP (tz);

-- Other spellings
SELECT 1_000, code: faa, high: alt > 4_000.5, FROM airports WHERE faa IN ['DEN', 'JFK'];
FROM airports WHERE alt > 9000 UNION ALL FROM airports QUALIFY rank() OVER (ORDER BY alt) = 1;
SELECT count(*) FROM flights WHERE time_hour >= '2013-12-31 10:00' AND time_hour < TIMESTAMP '2013-12-31T12:30';
SELECT -alt AS alt, lat AS lon, count(*) OVER () FROM airports a ORDER BY lon + 0, a.alt LIMIT 1;
SELECT alt + 1 AS next FROM airports ORDER BY -next LIMIT 1;
SELECT tailnum, n FROM planes, generate_series(1, engines) g(n) WHERE engines = 3;
SELECT count(*), max(d) FROM generate_series((SELECT min(time_hour) FROM weather), (SELECT max(time_hour) FROM weather), INTERVAL '1 day') g(d);
SELECT carrier, word, n FROM airlines, unnest(string_split(name, ' ')) WITH ORDINALITY t(word, n);
SELECT tailnum, median(year) OVER (PARTITION BY model) FROM planes QUALIFY year IS NULL;
SELECT name[1], name[-1], name[99], name.string_split(' ').list_transform(lambda w: [w[1], carrier]), to_json(struct_pack(carrier)) FROM airlines;
SELECT faa, epoch(TIMESTAMP '2013-07-01 12:00:00' AT TIME ZONE tzone) FROM airports WHERE alt > 7000;
SELECT what, sum(x), count(*) FROM planes CROSS JOIN LATERAL (VALUES ('seats', seats), ('speed', speed), (NULL, 1)) v(what, x) GROUP BY what;
SELECT sum((SELECT max(x) FROM (VALUES (seats), (speed)) v(x))) FROM planes;
