-- More statements that a model wrote on the nycflights13 data (CC0), without looking at what the engine supports.

-- How many flights, carriers, planes and destinations are there?
SELECT count(*) AS flights, count(DISTINCT carrier) AS carriers, count(DISTINCT tailnum) AS planes, count(DISTINCT dest) AS dests FROM flights;

-- What were the ten worst departure delays?
SELECT * FROM flights WHERE dep_delay IS NOT NULL ORDER BY dep_delay DESC, time_hour, carrier, flight LIMIT 10;

-- What is each airline's share of flights?
SELECT a.name, count(*) AS n, round(100.0 * count(*) / sum(count(*)) OVER (), 2) AS pct FROM flights JOIN airlines a USING (carrier) GROUP BY 1 ORDER BY 2 DESC, 1;

-- What are the busiest routes?
FROM flights SELECT origin, dest, count() AS n GROUP BY ALL ORDER BY n DESC, origin, dest LIMIT 20;

-- What is the monthly cancellation rate?
SELECT month, round(100 * avg((dep_time IS NULL)::int), 2) AS pct FROM flights GROUP BY month ORDER BY month;

-- What is the range of each delay column?
SELECT min(COLUMNS('.*_delay')) AS "min_\0", max(COLUMNS('.*_delay')) AS "max_\0" FROM flights;

-- Which airports are the highest?
SELECT * EXCLUDE (tz, dst) REPLACE (round(alt * 0.3048) AS alt) FROM airports ORDER BY alt DESC, faa LIMIT 15;

-- Which destinations are served from all three airports?
SELECT dest, count(*) AS n FROM flights GROUP BY dest HAVING count(DISTINCT origin) = 3 ORDER BY dest;

-- How do flights fall into delay bands?
SELECT CASE WHEN arr_delay IS NULL THEN 'unknown' WHEN arr_delay <= 0 THEN 'on time' WHEN arr_delay BETWEEN 1 AND 59 THEN 'late' ELSE 'very late' END AS band, count(*) AS n FROM flights GROUP BY band ORDER BY band;

-- What is on the third page of the plane register by size?
SELECT tailnum, model, seats FROM planes ORDER BY seats DESC, tailnum OFFSET 50 ROWS FETCH NEXT 25 ROWS ONLY;

-- What are flight counts by origin and carrier with subtotals?
SELECT coalesce(origin, 'All') AS airport, coalesce(carrier, 'All') AS airline, grouping(origin, carrier) AS lvl, count(*) AS n FROM flights GROUP BY ROLLUP (origin, carrier) ORDER BY lvl, airport, airline;

-- How many seats by engine type and count, with all margins?
SELECT engine, engines, sum(seats) AS seats FROM planes GROUP BY CUBE (engine, engines) ORDER BY 1 NULLS LAST, 2 NULLS LAST;

-- What is the mean delay by origin, by month and overall?
SELECT origin, month, round(avg(dep_delay), 2) AS delay FROM flights GROUP BY GROUPING SETS ((origin), (month), ()) ORDER BY 1, 2;

-- What is each carrier's average speed?
SELECT carrier, miles: sum(distance), hours: sum(air_time) / 60.0, mph: round(miles / hours, 1) FROM flights WHERE air_time > 0 GROUP BY ALL ORDER BY ALL;

-- Which carriers ever ran ten hours late, and which always log a tail number?
SELECT carrier, bool_or(dep_delay > 600) AS ten_hours, bool_and(tailnum IS NOT NULL) AS always_logged FROM flights GROUP BY 1 ORDER BY 1;

-- How many values are missing in each weather column?
UNPIVOT (SELECT count(*) - count(COLUMNS(*)) FROM weather) ON COLUMNS(*) INTO NAME col VALUE missing ORDER BY missing DESC, col;

-- Which weather hours are duplicated?
SELECT origin, year, month, day, hour, count(*) AS n FROM weather GROUP BY 1, 2, 3, 4, 5 HAVING count(*) > 1 ORDER BY 1, 2, 3, 4, 5;

-- Which destinations are missing from the airport table?
SELECT f.dest, count(*) AS n FROM flights f LEFT JOIN airports a ON a.faa = f.dest WHERE a.faa IS NULL GROUP BY 1 ORDER BY 1;

-- Which carriers fly unregistered planes?
SELECT carrier, count(DISTINCT tailnum) AS n FROM flights ANTI JOIN planes USING (tailnum) GROUP BY ALL ORDER BY ALL;

-- What are fleet counts after merging manufacturer spellings?
SELECT CASE WHEN manufacturer LIKE 'AIRBUS%' THEN 'AIRBUS' WHEN manufacturer ~ '^MCDONNELL.*' THEN 'MCDONNELL DOUGLAS' ELSE trim(manufacturer) END AS maker, count(*) AS n FROM planes GROUP BY 1 ORDER BY 2 DESC, 1;

-- Can missing build years be filled from the model's median?
SELECT tailnum, model, coalesce(year, median(year) OVER (PARTITION BY model)) AS filled FROM planes QUALIFY year IS NULL ORDER BY tailnum;

-- What is JFK's pressure with the last reading carried forward?
SELECT time_hour, pressure, last_value(pressure IGNORE NULLS) OVER (ORDER BY time_hour) AS filled FROM weather WHERE origin = 'JFK' AND month = 2 AND day BETWEEN 8 AND 10 ORDER BY 1;

-- Which weather readings look impossible?
SELECT origin, time_hour, wind_speed, temp, dewp FROM weather WHERE wind_speed > 100 OR dewp > temp OR humid NOT BETWEEN 0 AND 100 ORDER BY 1, 2 LIMIT 100;

-- Does the recorded delay agree with the clock times?
SELECT origin, count(*) FILTER (WHERE ((dep_time / 100 * 60 + dep_time % 100) - (hour * 60 + minute) - dep_delay) % 1440 <> 0) AS mismatches FROM flights GROUP BY 1 ORDER BY 1;

-- Which plane models are plain numbers?
SELECT DISTINCT model, TRY_CAST(model AS INTEGER) AS num FROM planes WHERE num IS NOT NULL ORDER BY model;

-- What is the mean delay after capping extremes?
SELECT carrier, round(avg(least(greatest(arr_delay, -30), 180)), 2) AS capped FROM flights WHERE arr_delay IS NOT NULL GROUP BY 1 ORDER BY 1;

-- What is the latest weather reading at each airport?
SELECT DISTINCT ON (origin) origin, time_hour, temp, visib FROM weather ORDER BY origin, time_hour DESC;

-- Which airport names are used more than once?
SELECT lower(trim(name)) AS name, string_agg(faa, ', ' ORDER BY faa) AS codes FROM airports GROUP BY 1 HAVING count(*) > 1 ORDER BY 1;

-- How often does the gust differ from the wind speed, nulls included?
SELECT origin, count_if(wind_gust IS DISTINCT FROM wind_speed) AS differs, round(avg(nullif(wind_speed, 0)), 2) AS non_calm FROM weather GROUP BY ALL ORDER BY ALL;

-- Which airports are international?
SELECT faa, name FROM airports WHERE name ILIKE '%intl%' OR name ILIKE '%international%' ORDER BY faa;

-- What are airline names without corporate suffixes?
SELECT carrier, regexp_replace(name, '\s+(Inc|Co|Corporation)\.?$', '', 'i') AS short_name FROM airlines ORDER BY 1;

-- Which Boeing families are in the fleet?
SELECT split_part(model, '-', 1) AS family, count(*) AS n, min(year) AS oldest FROM planes WHERE manufacturer = 'BOEING' GROUP BY 1 ORDER BY 1;

-- What are the commonest tail number suffixes?
SELECT regexp_extract(tailnum, '^N\d+([A-Z]+)$', 1) AS suffix, count(*) AS n FROM planes GROUP BY ALL ORDER BY n DESC, suffix LIMIT 20;

-- What are the commonest words in airport names?
SELECT word, count(*) AS n FROM (SELECT regexp_split_to_table(lower(name), '[^a-z]+') AS word FROM airports) w WHERE length(word) > 2 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 25;

-- Which tail numbers are malformed?
SELECT DISTINCT tailnum FROM flights WHERE tailnum NOT SIMILAR TO 'N[1-9][0-9]{0,4}[A-Z]{0,2}' ORDER BY 1 LIMIT 100;

-- What shapes do tail numbers take?
SELECT regexp_replace(regexp_replace(tailnum, '[A-Z]', 'A', 'g'), '[0-9]', '9', 'g') AS shape, count(*) AS n FROM planes GROUP BY 1 ORDER BY 1;

-- Which cities name the time zones?
SELECT DISTINCT replace(substring(tzone FROM position('/' IN tzone) + 1), '_', ' ') AS city FROM airports WHERE tzone IS NOT NULL ORDER BY 1;

-- Which manufacturer names are near duplicates?
WITH m AS (SELECT DISTINCT manufacturer AS name FROM planes) SELECT a.name AS a, b.name AS b, levenshtein(a.name, b.name) AS edits FROM m a JOIN m b ON a.name < b.name WHERE jaro_winkler_similarity(a.name, b.name) > 0.88 ORDER BY ALL;

-- What are the airlines' initials?
SELECT name, array_to_string([w[1] FOR w IN string_split(name, ' ')], '') AS initials FROM airlines ORDER BY name;

-- What are manufacturers' names in title case?
SELECT DISTINCT manufacturer.lower().string_split(' ').list_transform(lambda w: upper(w[1]) || w[2:]).array_to_string(' ') AS maker FROM planes ORDER BY 1;

-- Which numbers appear in airport names?
SELECT faa, name, regexp_extract_all(name, '\d+') AS numbers FROM airports WHERE regexp_matches(name, '\d') ORDER BY faa;

-- What URL slugs would the airlines get?
SELECT carrier, trim(BOTH '-' FROM translate(lower(name), ' .', '--')) AS slug, char_length(name) AS len FROM airlines ORDER BY 1;

-- Which airports have a code that starts their name?
SELECT faa, name FROM airports WHERE starts_with(upper(name), faa) ORDER BY faa;

-- What is the delay by day of week?
SELECT extract(isodow FROM make_date(year, month, day))::int AS dow, count(*) AS n, round(avg(dep_delay)::numeric, 2) AS delay FROM flights GROUP BY 1 ORDER BY 1;

-- How many flights are there each week?
SELECT date_trunc('week', time_hour)::date AS week, count(*) AS n FROM flights GROUP BY 1 ORDER BY 1;

-- What are the scheduled and actual timestamps for the longest delays?
SELECT carrier, flight, make_timestamp(year, month, day, hour, minute, 0) AS sched, sched + to_minutes(dep_delay) AS actual FROM flights WHERE dep_delay > 700 ORDER BY sched, carrier, flight;

-- When did January's Honolulu flights leave and land, in New York time?
SELECT carrier, make_date(year, month, day) + make_time(hour, minute, 0) + dep_delay * INTERVAL '1 minute' AS left_at, make_date(year, month, day) + make_time(hour, minute, 0) + (dep_delay + air_time) * INTERVAL '1 minute' AS landed FROM flights WHERE dest = 'HNL' AND month = 1 ORDER BY 2, 1, 3;

-- Can the schedule be parsed from text?
SELECT flight, strptime(printf('%d-%02d-%02d %04d', year, month, day, sched_dep_time), '%Y-%m-%d %H%M') AS sched FROM flights WHERE dest = 'ANC' ORDER BY sched, flight;

-- What is the local arrival schedule in UTC for Christmas flights to the west coast?
-- Unlike DuckDB, AT TIME ZONE 'UTC' keeps the zone.
SELECT f.carrier, f.flight, f.dest, ((make_date(f.year, f.month, f.day) + make_time(sched_arr_time / 100, sched_arr_time % 100, 0)) AT TIME ZONE a.tzone) AT TIME ZONE 'UTC' AS arr_utc FROM flights f JOIN airports a ON a.faa = f.dest WHERE month = 12 AND day = 25 AND a.tz = -8 AND f.hour < 12 ORDER BY 4, 1, 2, 3;

-- What is the offset between time_hour and the local schedule each month?
SELECT month, date_diff('hour', make_timestamp(year, month, day, hour, 0, 0), time_hour) AS hours_off, count(*) AS n FROM flights GROUP BY ALL ORDER BY ALL;

-- What is the six-hourly weather during the February blizzard?
SELECT time_bucket(INTERVAL 6 HOUR, time_hour) AS bucket, round(sum(precip), 2) AS precip, min(visib) AS visib FROM weather WHERE origin = 'LGA' AND time_hour >= '2013-02-08' AND time_hour < '2013-02-11' GROUP BY ALL ORDER BY ALL;

-- How long was each Hawaiian plane in service here?
SELECT tailnum, max(time_hour) - min(time_hour) AS span, age(max(time_hour), min(time_hour)) AS calendar_span FROM flights WHERE carrier = 'HA' GROUP BY 1 ORDER BY 1;

-- How do weekends compare with weekdays by quarter?
SELECT quarter(time_hour) AS q, dayname(time_hour) IN ('Saturday', 'Sunday') AS weekend, round(avg(arr_delay), 2) AS delay FROM flights GROUP BY ALL ORDER BY ALL;

-- How many flights leave on the last day of each month?
SELECT make_date(year, month, day) AS d, monthname(d) AS name, count(*) AS n FROM flights WHERE d = last_day(d) GROUP BY ALL ORDER BY d;

-- How many flights were in the final thirty days?
SELECT origin, count(*) AS n FROM flights WHERE time_hour > (SELECT max(time_hour) - INTERVAL '30 days' FROM flights) GROUP BY 1 ORDER BY 1;

-- How many delayed flights slipped past midnight?
SELECT origin, count(*) AS n FROM flights WHERE (make_timestamp(year, month, day, hour, minute, 0) + INTERVAL (dep_delay) MINUTE)::date > make_date(year, month, day) GROUP BY 1 ORDER BY 1;

-- How many departures are in each half hour of the morning?
SELECT make_time(hour, minute / 30 * 30, 0) AS slot, count(*) AS n FROM flights WHERE make_time(hour, minute, 0) BETWEEN TIME '05:00' AND TIME '11:59' GROUP BY 1 ORDER BY 1;

-- Where are the gaps in the weather record?
SELECT origin, prev, time_hour, extract(epoch FROM time_hour - prev) / 3600 AS hours FROM (SELECT origin, time_hour, lag(time_hour) OVER (PARTITION BY origin ORDER BY time_hour) AS prev FROM weather) w WHERE time_hour - prev > INTERVAL '1 hour' ORDER BY 1, 2;

-- What is the volume by fiscal quarter, with the year starting in October?
SELECT date_part('year', time_hour + INTERVAL '3 months') AS fy, date_part('quarter', time_hour + INTERVAL '3 months') AS fq, count(*) AS n FROM flights GROUP BY 1, 2 ORDER BY 1, 2;

-- How did traffic look around the holidays?
WITH h(name, d) AS (VALUES ('July 4', DATE '2013-07-04'), ('Thanksgiving', DATE '2013-11-28'), ('Christmas', DATE '2013-12-25')) SELECT h.name, make_date(year, month, day) - h.d AS days_off, count(*) AS n FROM flights JOIN h ON make_date(year, month, day) BETWEEN h.d - 3 AND h.d + 3 GROUP BY 1, 2 ORDER BY 1, 2;

-- What are the top three destinations for each origin?
SELECT origin, dest, count(*) AS n FROM flights GROUP BY origin, dest QUALIFY row_number() OVER (PARTITION BY origin ORDER BY n DESC, dest) <= 3 ORDER BY origin, n DESC, dest;

-- What is the month-on-month growth?
SELECT month, count(*) AS n, round(100.0 * (count(*) - lag(count(*)) OVER w) / lag(count(*)) OVER w, 1) AS growth FROM flights GROUP BY month WINDOW w AS (ORDER BY month) ORDER BY month;

-- What is the seven-day moving average of flights?
WITH d AS (SELECT make_date(year, month, day) AS d, count(*) AS n FROM flights GROUP BY 1) SELECT d, n, round(avg(n) OVER (ORDER BY d ROWS BETWEEN 6 PRECEDING AND CURRENT ROW), 1) AS ma7 FROM d ORDER BY d;

-- What was the trailing 24-hour rain in early June?
SELECT time_hour, round(sum(precip) OVER (ORDER BY time_hour RANGE BETWEEN INTERVAL '23 hours' PRECEDING AND CURRENT ROW), 2) AS rain FROM weather WHERE origin = 'EWR' AND month = 6 AND day BETWEEN 6 AND 9 ORDER BY 1;

-- Which destinations make up 80% of traffic?
WITH d AS (SELECT dest, sum(count(*)) OVER (ORDER BY count(*) DESC, dest) * 1.0 / sum(count(*)) OVER () AS cum FROM flights GROUP BY dest) SELECT dest, round(cum, 4) AS cum FROM d WHERE cum <= 0.8 ORDER BY d.cum;

-- How do carriers rank on delay?
SELECT carrier, rank() OVER w AS rnk, round(percent_rank() OVER w, 3) AS pr, cume_dist() OVER w AS cd FROM flights GROUP BY carrier WINDOW w AS (ORDER BY avg(arr_delay)) ORDER BY rnk, carrier;

-- What are the deciles of plane mileage?
WITH p AS (SELECT sum(distance) AS miles, ntile(10) OVER (ORDER BY sum(distance), tailnum) AS decile FROM flights WHERE tailnum IS NOT NULL GROUP BY tailnum) SELECT decile, min(miles) AS lo, max(miles) AS hi FROM p GROUP BY 1 ORDER BY 1;

-- What are the first and second carriers at each airport?
SELECT DISTINCT origin, first_value(carrier) OVER w AS top, nth_value(carrier, 2) OVER w AS runner_up FROM (SELECT origin, carrier, count(*) AS n FROM flights GROUP BY 1, 2) c WINDOW w AS (PARTITION BY origin ORDER BY n DESC, carrier ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) ORDER BY 1;

-- Which days set a new high temperature for the year?
SELECT month, day, max(temp) AS hi FROM weather GROUP BY month, day QUALIFY hi > max(hi) OVER (ORDER BY month, day ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) ORDER BY ALL;

-- What is the rolling median of daily cancellations?
SELECT month, day, median(n) OVER (ORDER BY month, day ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING) AS med FROM (SELECT month, day, count(*) - count(dep_time) AS n FROM flights GROUP BY ALL) ORDER BY month, day;

-- Does a late leg predict the plane's next delay that day?
WITH l AS (SELECT dep_delay, lag(dep_delay) OVER (PARTITION BY tailnum, day ORDER BY sched_dep_time, carrier, flight) AS prev FROM flights WHERE month = 7 AND tailnum IS NOT NULL) SELECT prev > 15 AS was_late, count(*) AS n, round(avg(dep_delay), 1) AS delay FROM l WHERE prev IS NOT NULL GROUP BY 1 ORDER BY 1;

-- Which planes are far larger than their maker's average?
SELECT tailnum, manufacturer, seats FROM planes p WHERE seats > 2 * (SELECT avg(seats) FROM planes q WHERE q.manufacturer = p.manufacturer) ORDER BY tailnum;

-- Which airlines never fly from JFK?
SELECT name FROM airlines a WHERE NOT EXISTS (SELECT 1 FROM flights f WHERE f.carrier = a.carrier AND f.origin = 'JFK') ORDER BY name;

-- What are each airline's two longest routes?
SELECT a.name, r.* FROM airlines a CROSS JOIN LATERAL (SELECT DISTINCT origin, dest, distance FROM flights f WHERE f.carrier = a.carrier ORDER BY distance DESC, origin, dest LIMIT 2) r ORDER BY a.name, r.distance DESC, r.origin, r.dest;

-- What is each airline's favourite destination?
SELECT a.name, (SELECT dest FROM flights f WHERE f.carrier = a.carrier GROUP BY dest ORDER BY count(*) DESC, dest LIMIT 1) AS favourite FROM airlines a ORDER BY 1;

-- Which airports are nearest each New York airport?
SELECT a.faa, n.faa AS near, round(n.km, 1) AS km FROM airports a, LATERAL (SELECT b.faa, 12742 * asin(sqrt(pow(sin(radians(b.lat - a.lat) / 2), 2) + cos(radians(a.lat)) * cos(radians(b.lat)) * pow(sin(radians(b.lon - a.lon) / 2), 2))) AS km FROM airports b WHERE b.faa <> a.faa ORDER BY km, b.faa LIMIT 3) n WHERE a.faa IN ('EWR', 'JFK', 'LGA') ORDER BY 1, 3, 2;

-- Which planes are larger than every Airbus?
SELECT tailnum, model, seats FROM planes WHERE seats > ALL (SELECT seats FROM planes WHERE manufacturer LIKE 'AIRBUS%') ORDER BY 1;

-- Which flights were the worst of their month?
SELECT month, day, carrier, flight, arr_delay FROM flights WHERE (month, arr_delay) IN (SELECT month, max(arr_delay) FROM flights GROUP BY month) ORDER BY 1, 2, 3, 4;

-- What was each airline's last Denver flight, if any?
SELECT a.carrier, l.time_hour, l.flight FROM airlines a LEFT JOIN LATERAL (SELECT time_hour, flight FROM flights f WHERE f.carrier = a.carrier AND dest = 'DEN' ORDER BY time_hour DESC, flight LIMIT 1) l ON true ORDER BY 1;

-- What was the latest weather before the worst delays?
SELECT f.carrier, f.flight, f.time_hour, w.temp, w.visib FROM (FROM flights WHERE dep_delay > 600) f ASOF LEFT JOIN weather w ON f.origin = w.origin AND f.time_hour >= w.time_hour ORDER BY ALL;

-- Which high airports have service from New York?
SELECT faa, name, alt FROM airports SEMI JOIN flights ON faa = dest WHERE alt > 3000 ORDER BY alt DESC, faa;

-- How does visibility affect delay?
SELECT floor(w.visib)::int AS miles, count(*) AS n, round(avg(f.dep_delay), 1) AS delay FROM flights f JOIN weather w USING (origin, time_hour) GROUP BY 1 ORDER BY 1;

-- How many SkyWest flights were there every month, zeros included?
WITH RECURSIVE m(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM m WHERE n < 12) SELECT n, count(f.flight) AS flights FROM m LEFT JOIN flights f ON f.month = m.n AND f.carrier = 'OO' GROUP BY n ORDER BY n;

-- Which carriers connect to Endeavor through shared planes?
WITH RECURSIVE t AS (SELECT DISTINCT carrier, tailnum FROM flights), reach(carrier) AS (SELECT '9E' UNION SELECT b.carrier FROM reach r JOIN t a ON a.carrier = r.carrier JOIN t b ON b.tailnum = a.tailnum) SELECT carrier FROM reach ORDER BY 1;

-- What is January's exponentially smoothed delay?
WITH RECURSIVE d AS (SELECT day, avg(dep_delay) AS x FROM flights WHERE month = 1 GROUP BY day), e AS (SELECT day, x AS s FROM d WHERE day = 1 UNION ALL SELECT d.day, 0.3 * d.x + 0.7 * e.s FROM e JOIN d ON d.day = e.day + 1) SELECT day, round(s, 2) AS smoothed FROM e ORDER BY day;

-- What chain of destinations did one plane fly first?
WITH RECURSIVE l AS (SELECT dest, row_number() OVER (ORDER BY time_hour, minute, flight) AS rn FROM flights WHERE tailnum = 'N14228'), p AS (SELECT rn, [dest] AS path FROM l WHERE rn = 1 UNION ALL SELECT l.rn, list_append(path, dest) FROM p JOIN l ON l.rn = p.rn + 1 WHERE l.rn <= 8) SELECT * FROM p ORDER BY rn;

-- On which days did Hawaiian not fly?
SELECT d::date AS day FROM generate_series(DATE '2013-01-01', DATE '2013-12-31', INTERVAL '1 day') g(d) WHERE NOT EXISTS (SELECT 1 FROM flights f WHERE carrier = 'HA' AND make_date(f.year, f.month, f.day) = d::date) ORDER BY 1;

-- How many JFK flights left in every hour of the blizzard, zeros included?
SELECT h, count(f.dep_time) AS n FROM range(TIMESTAMP '2013-02-08', TIMESTAMP '2013-02-10', INTERVAL 1 HOUR) r(h) LEFT JOIN flights f ON f.time_hour = h AND f.origin = 'JFK' GROUP BY h ORDER BY h;

-- How many flights per business day are there each month?
WITH c AS (SELECT extract(month FROM d) AS month, count(*) AS days FROM generate_series(TIMESTAMP '2013-01-01', TIMESTAMP '2013-12-31', INTERVAL '1 day') g(d) WHERE extract(dow FROM d) NOT IN (0, 6) GROUP BY 1) SELECT month, days, count(*) / days AS per_day FROM c JOIN flights USING (month) WHERE extract(isodow FROM make_date(year, month, day)) < 6 GROUP BY month, days ORDER BY 1;

-- Which hours are missing from each station's record?
WITH b AS (SELECT origin, min(time_hour) AS lo, max(time_hour) AS hi FROM weather GROUP BY 1) SELECT origin, unnest(generate_series(lo, hi, INTERVAL 1 HOUR)) AS h FROM b EXCEPT SELECT origin, time_hour FROM weather ORDER BY 1, 2 LIMIT 200;

-- What are missing pressures when averaged from their neighbours?
SELECT time_hour, round(coalesce(pressure, (lag(pressure IGNORE NULLS) OVER w + lead(pressure IGNORE NULLS) OVER w) / 2), 2) AS p FROM weather WHERE origin = 'LGA' AND month = 3 AND day <= 8 WINDOW w AS (ORDER BY time_hour) ORDER BY 1;

-- What are the median and 90th percentile delay by carrier?
SELECT carrier, percentile_cont(0.5) WITHIN GROUP (ORDER BY arr_delay) AS p50, percentile_disc(0.9) WITHIN GROUP (ORDER BY arr_delay) AS p90 FROM flights GROUP BY 1 ORDER BY 1;

-- What are the temperature quartiles by month?
SELECT month, quantile_cont(temp, [0.25, 0.5, 0.75]) AS quartiles FROM weather GROUP BY ALL ORDER BY month;

-- How well does departure delay predict arrival delay?
SELECT origin, round(corr(arr_delay, dep_delay), 4) AS r, round(regr_slope(arr_delay, dep_delay), 4) AS slope, round(regr_intercept(arr_delay, dep_delay), 3) AS intercept, round(regr_r2(arr_delay, dep_delay), 4) AS r2 FROM flights GROUP BY 1 ORDER BY 1;

-- What is the shape of the delay distribution?
SELECT origin, round(skewness(dep_delay), 3) AS skew, round(kurtosis(dep_delay), 2) AS kurt, mad(dep_delay) AS mad FROM flights GROUP BY ALL ORDER BY ALL;

-- What is the confidence interval for each carrier's mean delay?
SELECT carrier, round(avg(arr_delay), 2) AS mean, round(1.96 * stddev_samp(arr_delay) / sqrt(count(arr_delay)), 2) AS margin FROM flights GROUP BY 1 ORDER BY 1;

-- Which air times are extreme for their route?
SELECT origin, dest, time_hour, flight, round((air_time - avg(air_time) OVER w) / nullif(stddev(air_time) OVER w, 0), 2) AS z FROM flights WHERE month = 5 WINDOW w AS (PARTITION BY origin, dest) QUALIFY abs(z) > 5 ORDER BY ALL;

-- How many delays are outliers by the IQR rule?
WITH q AS (SELECT origin, percentile_cont(0.25) WITHIN GROUP (ORDER BY dep_delay) AS q1, percentile_cont(0.75) WITHIN GROUP (ORDER BY dep_delay) AS q3 FROM flights GROUP BY 1) SELECT origin, count(*) FILTER (WHERE dep_delay > q3 + 1.5 * (q3 - q1)) AS outliers FROM flights JOIN q USING (origin) GROUP BY 1 ORDER BY 1;

-- What is the commonest destination from JFK and LaGuardia?
SELECT origin, mode() WITHIN GROUP (ORDER BY dest) AS dest FROM flights WHERE origin <> 'EWR' GROUP BY 1 ORDER BY 1;

-- How diverse are each carrier's destinations?
SELECT carrier, round(entropy(dest), 3) AS bits, round(exp(avg(ln(distance))), 1) AS geo_miles FROM flights GROUP BY ALL ORDER BY ALL;

-- How concentrated is each airport's market?
SELECT origin, round(sum(power(share, 2))) AS hhi FROM (SELECT origin, 100.0 * count(*) / sum(count(*)) OVER (PARTITION BY origin) AS share FROM flights GROUP BY origin, carrier) s GROUP BY 1 ORDER BY 1;

-- What is the seat-weighted delay by plane age band?
SELECT (f.year - p.year) / 5 * 5 AS age_band, round(sum(arr_delay * seats)::numeric / sum(seats), 2) AS delay FROM flights f JOIN planes p ON p.tailnum = f.tailnum WHERE p.year IS NOT NULL AND arr_delay IS NOT NULL GROUP BY 1 ORDER BY 1;

-- When was each airport hottest?
SELECT origin, max(temp) AS hi, arg_max(time_hour, (temp, time_hour)) AS at_time FROM weather WHERE temp IS NOT NULL GROUP BY ALL ORDER BY ALL;

-- Which carriers serve each destination?
SELECT dest, array_agg(DISTINCT carrier ORDER BY carrier) AS carriers FROM flights GROUP BY dest ORDER BY dest;

-- What are each carrier's three worst delays?
SELECT carrier, max(dep_delay, 3) AS worst FROM flights GROUP BY ALL ORDER BY carrier;

-- Which destinations do pairs of big carriers share?
WITH c AS (SELECT carrier, list(DISTINCT dest) AS ds FROM flights WHERE carrier IN ('AA', 'DL', 'UA', 'B6') GROUP BY 1) SELECT a.carrier AS a, b.carrier AS b, list_sort(list_intersect(a.ds, b.ds)) AS shared, len(shared) AS n FROM c a JOIN c b ON a.carrier < b.carrier ORDER BY 1, 2;

-- How are each carrier's flights spread across origins, as a map?
SELECT carrier, histogram(origin) AS origins FROM flights GROUP BY ALL ORDER BY carrier;

-- What is each maker's newest plane, as a record?
SELECT manufacturer, first({'tail': tailnum, 'model': model, 'year': year} ORDER BY year DESC NULLS LAST, tailnum) AS newest FROM planes GROUP BY ALL ORDER BY 1;

-- What do the New York airports look like as JSON?
SELECT json_object('code', faa, 'name', name, 'position', json_array(lat, lon)) AS doc FROM airports WHERE faa = ANY (ARRAY['EWR', 'JFK', 'LGA']) ORDER BY faa;

-- Which airports miss the delay targets in a JSON config?
WITH cfg AS (SELECT '{"EWR":{"max":14},"JFK":{"max":13},"LGA":{"max":10}}'::json AS j) SELECT origin, (j -> origin ->> 'max')::int AS target, delay > (j -> origin ->> 'max')::int AS missed FROM (SELECT origin, avg(dep_delay) AS delay FROM flights GROUP BY 1) f CROSS JOIN cfg ORDER BY 1;

-- What is each origin's monthly volume as a JSON array?
SELECT origin, to_json(list(struct_pack(month, n) ORDER BY month)) AS doc FROM (SELECT origin, month, count(*) AS n FROM flights GROUP BY ALL) GROUP BY ALL ORDER BY origin;

-- What are the words of each airline's name, by position?
SELECT carrier, u.pos, u.word FROM airlines, unnest(string_to_array(name, ' ')) WITH ORDINALITY AS u(word, pos) ORDER BY 1, 2;

-- How many hours were freezing on each January day?
SELECT day, list(temp ORDER BY time_hour) AS temps, len(list_filter(list(temp), lambda t: t <= 32)) AS freezing FROM weather WHERE origin = 'JFK' AND month = 1 GROUP BY day ORDER BY day;

-- Which destinations have both American and Delta service?
SELECT dest FROM flights GROUP BY dest HAVING array_agg(DISTINCT carrier) @> ARRAY['AA', 'DL'] ORDER BY dest;

-- What is the carrier by origin table of flights?
PIVOT flights ON origin USING count(*) GROUP BY carrier ORDER BY carrier;

-- What is the monthly delay with a column per airport?
SELECT month, round(avg(dep_delay) FILTER (WHERE origin = 'EWR'), 1) AS ewr, round(avg(dep_delay) FILTER (WHERE origin = 'JFK'), 1) AS jfk, round(avg(dep_delay) FILTER (WHERE origin = 'LGA'), 1) AS lga FROM flights GROUP BY 1 ORDER BY 1;

-- What are the summer highs and lows by airport?
SELECT * FROM (SELECT origin, month, temp FROM weather) PIVOT (max(temp) AS hi, min(temp) AS lo FOR month IN (6, 7, 8)) ORDER BY origin;

-- What are one day's readings in long form?
SELECT * FROM (SELECT hour, temp, dewp, humid FROM weather WHERE origin = 'JFK' AND month = 7 AND day = 18) UNPIVOT (reading FOR metric IN (temp, dewp, humid)) ORDER BY hour, metric;

-- What are departure and arrival delays as rows?
SELECT origin, v.kind, round(avg(v.mins), 2) AS delay FROM flights CROSS JOIN LATERAL (VALUES ('dep', dep_delay), ('arr', arr_delay)) v(kind, mins) WHERE month = 1 AND day = 15 GROUP BY 1, 2 ORDER BY 1, 2;

-- Which destinations does JFK serve but not LaGuardia?
SELECT dest FROM flights WHERE origin = 'JFK' EXCEPT SELECT dest FROM flights WHERE origin = 'LGA' ORDER BY 1;

-- Which planes flew for both Endeavor and ExpressJet?
SELECT tailnum FROM flights WHERE carrier = '9E' INTERSECT SELECT tailnum FROM flights WHERE carrier = 'EV' ORDER BY 1;

-- How big is each table?
SELECT 'flights' AS tbl, count(*) AS n, max(time_hour) AS latest FROM flights UNION ALL BY NAME SELECT count(*) AS n, 'planes' AS tbl FROM planes UNION ALL BY NAME SELECT 'weather' AS tbl, max(time_hour) AS latest, count(*) AS n FROM weather ORDER BY tbl;

-- Which routes were added or dropped between January and December?
WITH a AS (SELECT origin, dest, count(*) AS jan FROM flights WHERE month = 1 GROUP BY 1, 2), b AS (SELECT origin, dest, count(*) AS dec FROM flights WHERE month = 12 GROUP BY 1, 2) SELECT origin, dest, jan, dec FROM a FULL JOIN b USING (origin, dest) WHERE jan IS NULL OR dec IS NULL ORDER BY 1, 2;

-- What are the three busiest and three quietest days?
WITH d AS (SELECT month, day, count(*) AS n FROM flights GROUP BY 1, 2) (SELECT 'busy' AS kind, * FROM d ORDER BY n DESC, month, day LIMIT 3) UNION ALL (SELECT 'quiet', * FROM d ORDER BY n, month, day LIMIT 3) ORDER BY kind, n, month, day;

-- What were one plane's spells of activity, split at three idle days?
WITH g AS (SELECT time_hour, CASE WHEN time_hour - lag(time_hour) OVER (ORDER BY time_hour) <= INTERVAL '3 days' THEN 0 ELSE 1 END AS is_new FROM flights WHERE tailnum = 'N725MQ'), s AS (SELECT time_hour, sum(is_new) OVER (ORDER BY time_hour) AS spell FROM g) SELECT spell, min(time_hour) AS started, max(time_hour) AS ended, count(*) AS legs FROM s GROUP BY 1 ORDER BY 1;

-- What were the longest unbroken spells of rain?
WITH r AS (SELECT origin, time_hour, time_hour - to_hours(row_number() OVER (PARTITION BY origin ORDER BY time_hour)) AS grp FROM weather WHERE precip > 0) SELECT origin, min(time_hour) AS started, count(*) AS hours FROM r GROUP BY origin, grp ORDER BY hours DESC, origin, started LIMIT 10;

-- What were the longest runs of bad delay days?
WITH d AS (SELECT make_date(year, month, day) AS d FROM flights GROUP BY 1 HAVING avg(dep_delay) > 20), g AS (SELECT d, d - (row_number() OVER (ORDER BY d))::int AS grp FROM d) SELECT min(d) AS started, max(d) AS ended, count(*) AS days FROM g GROUP BY grp ORDER BY 3 DESC, 1 LIMIT 10;

-- How many planes from each first-month cohort keep flying?
WITH a AS (SELECT DISTINCT tailnum, month, min(month) OVER (PARTITION BY tailnum) AS cohort FROM flights WHERE tailnum IS NOT NULL) SELECT cohort, month - cohort AS months_on, count(*) AS planes FROM a GROUP BY 1, 2 ORDER BY 1, 2;

-- When were the most flights airborne on 1 August?
WITH f AS (SELECT make_timestamp(year, month, day, hour, minute, 0) + to_minutes(dep_delay) AS t, air_time FROM flights WHERE month = 8 AND day = 1 AND air_time IS NOT NULL), e AS (SELECT t, 1 AS d FROM f UNION ALL SELECT t + to_minutes(air_time), -1 FROM f) SELECT t, sum(sum(d)) OVER (ORDER BY t) AS airborne FROM e GROUP BY t ORDER BY airborne DESC, t LIMIT 5;

-- What stable keys identify the Anchorage flights?
SELECT md5(concat_ws('|', year, month, day, carrier, flight, origin)) AS flight_key, tailnum FROM flights WHERE dest = 'ANC' ORDER BY 1;

-- What pseudonyms do the four-engine planes get?
SELECT left(sha256('fleet:' || tailnum), 12) AS token, left(tailnum, 2) || repeat('*', length(tailnum) - 2) AS masked FROM planes WHERE engines = 4 ORDER BY 1;

-- Which destinations share exactly the same set of carriers?
WITH s AS (SELECT dest, md5(string_agg(DISTINCT carrier, ',' ORDER BY carrier)) AS sig FROM flights GROUP BY 1) SELECT sig, string_agg(dest, ' ' ORDER BY dest) AS dests FROM s GROUP BY 1 HAVING count(*) > 1 ORDER BY 1;

-- What does a one-line summary of each airline say?
SELECT format('{}: {:,} flights, {:.1f}% on time', name, count(*), 100 * avg((arr_delay <= 15)::int)) AS line FROM flights JOIN airlines USING (carrier) GROUP BY name ORDER BY name;

-- What does the hourly traffic look like as a bar chart?
SELECT hour, count(*) AS n, bar(count(*), 0, 30000, 30) AS chart FROM flights GROUP BY hour ORDER BY hour;

-- What does the distance histogram look like in text?
SELECT distance / 500 * 500 AS from_miles, count(*) AS n, repeat('#', ceil(count(*) / 2500.0)::int) AS chart FROM flights GROUP BY 1 ORDER BY 1;

-- What would the early departure board show on New Year's Day?
SELECT lpad(hour::text, 2, '0') || ':' || lpad(minute::text, 2, '0') || '  ' || rpad(carrier || flight::text, 8, ' ') || dest || CASE WHEN dep_delay > 0 THEN ' +' || dep_delay ELSE '' END AS line FROM flights WHERE month = 1 AND day = 1 AND origin = 'JFK' AND hour < 8 ORDER BY 1;

-- What were the worst days, with readable dates?
SELECT strftime(make_date(year, month, day), '%A, %d %B %Y') AS label, printf('%.1f min', avg(dep_delay)) AS delay FROM flights GROUP BY year, month, day ORDER BY avg(dep_delay) DESC, month, day LIMIT 10;

-- What are the longest routes in hours and minutes?
SELECT concat(origin, ' to ', dest) AS route, (max(air_time) / 60) || 'h ' || lpad(mod(max(air_time), 60)::text, 2, '0') || 'm' AS longest FROM flights WHERE air_time IS NOT NULL GROUP BY origin, dest ORDER BY max(air_time) DESC, route LIMIT 10;

-- What would delays cost at 74.24 dollars a minute?
SELECT carrier, CAST(sum(dep_delay) * 74.24 AS numeric(14, 2)) AS cost FROM flights WHERE dep_delay > 0 GROUP BY 1 ORDER BY cost DESC, carrier;

-- From which compass direction does the wind blow?
SELECT ['N', 'NE', 'E', 'SE', 'S', 'SW', 'W', 'NW'][(wind_dir + 22) / 45 % 8 + 1] AS direction, count(*) AS hours FROM weather WHERE wind_speed > 0 AND wind_dir IS NOT NULL GROUP BY ALL ORDER BY hours DESC, direction;

-- What are the five top destinations with the rest lumped together?
WITH d AS (SELECT dest, count(*) AS n, row_number() OVER (ORDER BY count(*) DESC, dest) AS rn FROM flights GROUP BY 1) SELECT if(rn <= 5, dest, 'Other') AS destination, sum(n) AS flights FROM d GROUP BY 1 ORDER BY min(rn);

-- What are the monthly mean temperatures in Celsius?
SELECT strftime(time_hour, '%Y-%m') AS ym, round((avg(temp) - 32) * 5 / 9, 1) AS celsius FROM weather GROUP BY ALL ORDER BY ALL;

-- Which Boston flights of one carrier left within half an hour of each other on 1 March?
WITH f AS (SELECT carrier, flight, hour * 60 + minute AS t FROM flights WHERE dest = 'BOS' AND month = 3 AND day = 1) SELECT a.carrier, a.flight, b.flight AS other, abs(a.t - b.t) AS gap FROM f a JOIN f b ON a.carrier = b.carrier AND a.flight < b.flight AND abs(a.t - b.t) <= 30 ORDER BY 1, 2, 3, 4;

-- How many flights go to Anchorage in each ISO week?
SELECT yearweek(time_hour) AS iso_week, count(*) AS n FROM flights WHERE dest = 'ANC' GROUP BY ALL ORDER BY ALL;

-- How many flights diverted or never logged an arrival delay, by carrier?
SELECT carrier, sum(CASE WHEN dep_time IS NOT NULL AND arr_delay IS NULL THEN 1 ELSE 0 END) AS diverted FROM flights GROUP BY carrier ORDER BY diverted DESC, carrier;

-- What are the earliest and latest actual departures at each airport, as times?
SELECT origin, min(t) AS earliest, max(t) AS latest FROM (SELECT origin, strptime(lpad((dep_time % 2400)::text, 4, '0'), '%H%M')::time AS t FROM flights WHERE month = 4 AND dep_time IS NOT NULL) GROUP BY ALL ORDER BY origin;
