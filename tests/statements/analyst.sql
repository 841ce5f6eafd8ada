-- These statements are model-written on the nycflights13 data (Hadley Wickham's R package, CC0),
-- without looking at what the engine supports. About half are PostgreSQL style, half DuckDB style.
-- Tables: flights, airlines, airports, planes, weather. time_hour is UTC, stored without a zone.

-- How many flights are there, and what period do they cover?
SELECT count(*) AS flights, min(time_hour) AS first_hour, max(time_hour) AS last_hour
FROM flights;

-- Which airlines are in the data?
FROM airlines ORDER BY name;

-- How many flights left each airport?
SELECT origin, COUNT(*) AS num_flights
FROM flights
GROUP BY origin
ORDER BY num_flights DESC;

-- What were the ten worst departure delays?
SELECT month, day, carrier, flight, origin, dest, dep_delay
FROM flights
WHERE dep_delay IS NOT NULL
ORDER BY dep_delay DESC, time_hour, carrier, flight
LIMIT 10;

-- Which flights went to Houston on New Year's Day?
SELECT *
FROM flights
WHERE month = 1 AND day = 1 AND dest IN ('IAH', 'HOU')
ORDER BY sched_dep_time, carrier, flight;

-- Which destinations can you reach from LaGuardia?
SELECT DISTINCT dest FROM flights WHERE origin = 'LGA' ORDER BY 1;

-- How many different carriers, planes, destinations and routes are there?
SELECT count(DISTINCT carrier) AS carriers,
       count(DISTINCT tailnum) AS planes,
       count(DISTINCT dest) AS destinations,
       count(DISTINCT (origin, dest)) AS routes
FROM flights;

-- What is the average delay of each airline?
-- Unlike DuckDB, and as in PostgreSQL, a bare numeric is not first rounded to three places.
SELECT a.name,
       COUNT(*) AS flights,
       ROUND(AVG(f.dep_delay)::numeric, 2) AS avg_dep_delay,
       ROUND(AVG(f.arr_delay)::numeric, 2) AS avg_arr_delay
FROM flights f
JOIN airlines a ON a.carrier = f.carrier
GROUP BY a.name
ORDER BY avg_arr_delay DESC;

-- How do traffic and delay vary by airport and month?
SELECT origin, month, count() AS n, round(avg(dep_delay), 1) AS avg_delay
FROM flights
GROUP BY ALL
ORDER BY ALL;

-- What share of flights was cancelled each month?
SELECT month,
       count(*) AS scheduled,
       count(*) FILTER (WHERE dep_time IS NULL) AS cancelled,
       round(100.0 * count(*) FILTER (WHERE dep_time IS NULL) / count(*), 2) AS cancelled_pct
FROM flights
GROUP BY month
ORDER BY month;

-- What is each carrier's on-time rate (less than 15 minutes late)?
SELECT carrier,
       SUM(CASE WHEN arr_delay < 15 THEN 1 ELSE 0 END)::float / NULLIF(COUNT(arr_delay), 0) AS on_time_rate
FROM flights
GROUP BY carrier
ORDER BY on_time_rate DESC;

-- Which are the 15 busiest routes?
SELECT origin || '-' || dest AS route, count(*) AS flights, max(distance) AS miles
FROM flights
GROUP BY 1
ORDER BY 2 DESC, 1
LIMIT 15;

-- Which well-served destinations average more than ten minutes late?
SELECT dest, count(*) AS n, avg(arr_delay) AS avg_delay
FROM flights
GROUP BY dest
HAVING count(*) >= 1000 AND avg(arr_delay) > 10
ORDER BY avg_delay DESC;

-- How do flights split into delay categories?
SELECT CASE
         WHEN dep_time IS NULL THEN 'cancelled'
         WHEN arr_delay IS NULL THEN 'diverted'
         WHEN arr_delay <= 0 THEN 'early or on time'
         WHEN arr_delay BETWEEN 1 AND 15 THEN '1-15 min'
         WHEN arr_delay BETWEEN 16 AND 60 THEN '16-60 min'
         ELSE 'over an hour'
       END AS status,
       count(*) AS flights,
       round(100.0 * count(*) / sum(count(*)) OVER (), 1) AS pct
FROM flights
GROUP BY status
ORDER BY flights DESC;

-- Do delays build up during the day?
select hour, count(*) n, avg(dep_delay) mean_delay, median(dep_delay) median_delay
from flights
where dep_delay is not null
group by all
order by hour;

-- What do the biggest planes look like, without the unhelpful columns?
SELECT * EXCLUDE (speed, type)
FROM planes
WHERE seats >= 375
ORDER BY seats DESC, tailnum;

-- What was the weather at JFK on 4 July, in metric units?
SELECT * REPLACE (round((temp - 32) * 5 / 9, 1) AS temp,
                  round((dewp - 32) * 5 / 9, 1) AS dewp,
                  round(wind_speed * 1.609, 1) AS wind_speed)
FROM weather
WHERE origin = 'JFK' AND month = 7 AND day = 4
ORDER BY hour;

-- Which flights were the fastest?
SELECT carrier, flight, origin, dest, distance,
       air_time / 60.0 AS hours,
       round(distance / hours) AS mph
FROM flights
WHERE air_time > 0
ORDER BY mph DESC, time_hour, carrier, flight
LIMIT 10;

-- Which flights left an hour late and still arrived on time?
SELECT month, day, carrier, flight, dest, dep_delay, arr_delay, dep_delay - arr_delay AS gain
FROM flights
WHERE dep_delay >= 60 AND arr_delay <= 0
ORDER BY gain DESC, month, day, flight;

-- What is the third page of airports by altitude, twenty to a page?
SELECT faa, name, alt
FROM airports
ORDER BY alt DESC, faa
OFFSET 40 ROWS FETCH NEXT 20 ROWS ONLY;

-- How often is a flight late, very late or cancelled at each airport?
FROM flights
SELECT origin,
       count_if(dep_delay > 15) AS late,
       count_if(dep_delay > 120) AS very_late,
       count_if(dep_time IS NULL) AS cancelled,
       avg((dep_delay > 15)::INT) AS late_share,
GROUP BY ALL
ORDER BY origin;

-- What are the top destinations, by name?
SELECT f.dest, COALESCE(ap.name, '(unknown)') AS airport, COUNT(*) AS flights
FROM flights AS f
LEFT JOIN airports AS ap ON ap.faa = f.dest
GROUP BY f.dest, ap.name
ORDER BY flights DESC, f.dest
LIMIT 30;

-- Which are the longest routes, with both airport names?
SELECT DISTINCT o.name AS from_airport, d.name AS to_airport, f.distance
FROM flights f
INNER JOIN airports o ON f.origin = o.faa
INNER JOIN airports d ON f.dest = d.faa
ORDER BY f.distance DESC, from_airport, to_airport
LIMIT 10;

-- How old is each airline's fleet?
WITH fleet AS (
    SELECT DISTINCT carrier, tailnum FROM flights
)
SELECT a.name, count(*) AS planes, round(avg(2013 - p.year), 1) AS avg_age, min(p.year) AS oldest
FROM fleet
JOIN planes p USING (tailnum)
JOIN airlines a USING (carrier)
GROUP BY a.name
ORDER BY avg_age DESC NULLS LAST, a.name;

-- Are older planes delayed more?
SELECT (f.year - p.year) // 5 * 5 AS age_band, count(*) AS n, avg(arr_delay).round(2) AS avg_delay
FROM flights f
JOIN planes p USING (tailnum)
WHERE p.year IS NOT NULL
GROUP BY ALL
ORDER BY ALL;

-- How many available seat miles did each carrier fly, in millions?
SELECT f.carrier, round(sum(p.seats * f.distance) / 1e6, 1) AS asm_millions
FROM flights f, planes p
WHERE f.tailnum = p.tailnum AND f.dep_time IS NOT NULL
GROUP BY f.carrier
ORDER BY 2 DESC;

-- How does visibility affect departure delay?
SELECT CASE WHEN w.visib < 1 THEN 'under 1 mile'
            WHEN w.visib < 3 THEN '1 to 3 miles'
            WHEN w.visib < 10 THEN '3 to 10 miles'
            ELSE 'clear' END AS visibility,
       count(*) AS flights,
       round(avg(f.dep_delay), 1) AS avg_delay
FROM flights f
JOIN weather w ON w.origin = f.origin AND w.time_hour = f.time_hour
GROUP BY 1
ORDER BY avg_delay DESC;

-- Are delays and cancellations worse in the rain?
SELECT origin, precip > 0 AS raining, count(*) AS n,
       round(avg(dep_delay), 1) AS avg_delay,
       round(100 * avg(if(dep_time IS NULL, 1, 0)), 2) AS cancelled_pct
FROM flights
JOIN weather USING (origin, time_hour)
GROUP BY ALL
ORDER BY ALL;

-- What was the latest weather report when the most delayed flights really left?
WITH late AS (
    SELECT carrier, flight, origin, dep_delay,
           time_hour + to_minutes(minute + dep_delay) AS left_at
    FROM flights
    WHERE dep_delay > 600
)
SELECT l.*, w.time_hour AS observed_at, w.temp, w.wind_speed, w.visib
FROM late l
ASOF LEFT JOIN weather w ON l.origin = w.origin AND l.left_at >= w.time_hour
ORDER BY l.dep_delay DESC, l.left_at;

-- Which destinations are missing from the airports table?
SELECT f.dest, count(*) AS flights
FROM flights f
LEFT JOIN airports a ON a.faa = f.dest
WHERE a.faa IS NULL
GROUP BY f.dest
ORDER BY flights DESC;

-- Which carriers fly planes that are not in the registry?
SELECT carrier, count(DISTINCT tailnum) AS unknown_planes, count(*) AS flights
FROM flights
ANTI JOIN planes USING (tailnum)
WHERE tailnum IS NOT NULL
GROUP BY ALL
ORDER BY flights DESC, carrier;

-- Which airports above 4,000 feet have service from New York?
SELECT faa, name, alt
FROM airports a
SEMI JOIN flights f ON f.dest = a.faa
WHERE alt > 4_000
ORDER BY alt DESC;

-- Which airlines never fly out of JFK?
SELECT a.carrier, a.name
FROM airlines a
WHERE NOT EXISTS (SELECT 1 FROM flights f WHERE f.carrier = a.carrier AND f.origin = 'JFK')
ORDER BY a.carrier;

-- Which plane models have flown to Honolulu?
SELECT manufacturer, model, count(*) AS planes
FROM planes
WHERE tailnum IN (SELECT tailnum FROM flights WHERE dest = 'HNL')
GROUP BY manufacturer, model
ORDER BY planes DESC, manufacturer, model;

-- How many flights has each carrier at each airport, zeros included?
SELECT a.carrier, o.origin, coalesce(c.n, 0) AS flights
FROM airlines a
CROSS JOIN (VALUES ('EWR'), ('JFK'), ('LGA')) AS o(origin)
LEFT JOIN (SELECT carrier, origin, count(*) AS n FROM flights GROUP BY 1, 2) c
       ON c.carrier = a.carrier AND c.origin = o.origin
ORDER BY 1, 2;

-- Which routes were added or dropped between January and December?
WITH jan AS (SELECT origin, dest, count(*) AS n FROM flights WHERE month = 1 GROUP BY 1, 2),
     december AS (SELECT origin, dest, count(*) AS n FROM flights WHERE month = 12 GROUP BY 1, 2)
SELECT coalesce(j.origin, d.origin) AS origin, coalesce(j.dest, d.dest) AS dest,
       j.n AS jan_flights, d.n AS dec_flights,
       CASE WHEN j.n IS NULL THEN 'added' ELSE 'dropped' END AS change
FROM jan j
FULL OUTER JOIN december d ON j.origin = d.origin AND j.dest = d.dest
WHERE j.n IS NULL OR d.n IS NULL
ORDER BY change, 1, 2;

-- Which pairs of carriers compete on the most routes?
WITH r AS (SELECT DISTINCT carrier, origin, dest FROM flights)
SELECT a.carrier AS carrier_a, b.carrier AS carrier_b, count(*) AS shared_routes
FROM r a
JOIN r b ON a.origin = b.origin AND a.dest = b.dest AND a.carrier < b.carrier
GROUP BY 1, 2
ORDER BY shared_routes DESC, 1, 2
LIMIT 15;

-- How much time is made up in the air on short, medium and long flights?
WITH bands(label, lo, hi) AS (
    VALUES ('short', 0, 499), ('medium', 500, 1499), ('long', 1500, 9999)
)
SELECT b.label, count(*) AS flights, round(avg(f.dep_delay - f.arr_delay), 2) AS avg_gain
FROM flights f
JOIN bands b ON f.distance BETWEEN b.lo AND b.hi
GROUP BY b.label, b.lo
ORDER BY b.lo;

-- What are each airline's three main destinations?
SELECT a.name, t.dest, t.n
FROM airlines a
CROSS JOIN LATERAL (
    SELECT f.dest, count(*) AS n
    FROM flights f
    WHERE f.carrier = a.carrier
    GROUP BY f.dest
    ORDER BY n DESC, f.dest
    LIMIT 3
) t
ORDER BY a.name, t.n DESC, t.dest;

-- Which carriers are worse than the overall average?
SELECT carrier, avg(arr_delay) AS avg_delay,
       avg(arr_delay) - (SELECT avg(arr_delay) FROM flights) AS above_average
FROM flights
GROUP BY carrier
HAVING avg(arr_delay) > (SELECT avg(arr_delay) FROM flights)
ORDER BY avg_delay DESC;

-- How many flights has each airline, and when was its last one?
SELECT a.name,
       (SELECT count(*) FROM flights f WHERE f.carrier = a.carrier) AS flights,
       (SELECT max(f.time_hour) FROM flights f WHERE f.carrier = a.carrier) AS last_flight
FROM airlines a
ORDER BY flights DESC;

-- Which flights spent over 1.75 times their route's average in the air?
SELECT f.month, f.day, f.carrier, f.flight, f.origin, f.dest, f.air_time
FROM flights f
WHERE f.air_time > 1.75 * (SELECT avg(g.air_time) FROM flights g WHERE g.origin = f.origin AND g.dest = f.dest)
ORDER BY f.month, f.day, f.carrier, f.flight;

-- Which is the highest airport in each time zone?
SELECT tzone, faa, name, alt
FROM airports a
WHERE alt = (SELECT max(alt) FROM airports b WHERE b.tzone = a.tzone)
ORDER BY alt DESC, faa;

-- Which planes are bigger than every plane JetBlue flies?
SELECT manufacturer, model, max(seats) AS seats
FROM planes
WHERE seats > ALL (SELECT p.seats FROM planes p JOIN flights f ON f.tailnum = p.tailnum WHERE f.carrier = 'B6')
GROUP BY 1, 2
ORDER BY 3 DESC, 1, 2;

-- What was each carrier's worst flight?
SELECT DISTINCT ON (carrier) carrier, flight, origin, dest, time_hour, arr_delay
FROM flights
ORDER BY carrier, arr_delay DESC NULLS LAST, time_hour, flight;

-- What are the top five destinations from each airport?
WITH ranked AS (
    SELECT origin, dest, COUNT(*) AS n,
           ROW_NUMBER() OVER (PARTITION BY origin ORDER BY COUNT(*) DESC, dest) AS rn
    FROM flights
    GROUP BY origin, dest
)
SELECT origin, rn, dest, n FROM ranked WHERE rn <= 5 ORDER BY origin, rn;

-- What were the three longest delays of each month?
SELECT month, day, carrier, flight, dep_delay
FROM flights
WHERE dep_delay > 0
QUALIFY row_number() OVER (PARTITION BY month ORDER BY dep_delay DESC, time_hour, carrier, flight) <= 3
ORDER BY month, dep_delay DESC, day;

-- Where and when did each carrier have its longest departure delay?
SELECT carrier,
       max(dep_delay) AS worst,
       arg_max(dest, (dep_delay, time_hour, flight)) AS dest,
       arg_max(time_hour, (dep_delay, time_hour, flight)) AS scheduled
FROM flights
WHERE dep_delay IS NOT NULL
GROUP BY ALL
ORDER BY worst DESC;

-- What is each carrier's market share at each airport?
SELECT origin, carrier, count(*) AS flights,
       round(count(*) * 100.0 / sum(count(*)) OVER (PARTITION BY origin), 2) AS share_pct,
       rank() OVER (PARTITION BY origin ORDER BY count(*) DESC) AS rnk
FROM flights
GROUP BY origin, carrier
ORDER BY origin, rnk, carrier;

-- How did traffic change from month to month?
WITH monthly AS (
    SELECT date_trunc('month', make_date(year::int, month::int, day::int))::date AS month_start, count(*) AS n
    FROM flights
    GROUP BY 1
)
SELECT month_start, n,
       n - lag(n) OVER w AS change,
       round(100.0 * (n - lag(n) OVER w) / lag(n) OVER w, 1) AS change_pct,
       sum(n) OVER w AS year_to_date
FROM monthly
WINDOW w AS (ORDER BY month_start)
ORDER BY month_start;

-- What is the seven-day moving average of the daily delay?
-- Unlike DuckDB, and as in PostgreSQL, a bare numeric is not first rounded to three places.
WITH daily AS (
    SELECT month, day, avg(dep_delay) AS avg_delay FROM flights GROUP BY month, day
)
SELECT month, day, round(avg_delay::numeric, 2) AS avg_delay,
       round((avg(avg_delay) OVER (ORDER BY month, day ROWS BETWEEN 6 PRECEDING AND CURRENT ROW))::numeric, 2) AS ma7
FROM daily
ORDER BY month, day;

-- When did each airport get the most rain within 24 hours?
WITH rolling AS (
    SELECT origin, time_hour,
           round(sum(precip) OVER (PARTITION BY origin ORDER BY time_hour
                                   RANGE BETWEEN INTERVAL 23 HOURS PRECEDING AND CURRENT ROW), 2) AS rain_24h
    FROM weather
)
FROM rolling
QUALIFY row_number() OVER (PARTITION BY origin ORDER BY rain_24h DESC, time_hour) = 1
ORDER BY origin;

-- Which destinations make up the first 80% of traffic?
SELECT *
FROM (
    SELECT dest, count(*) AS n,
           sum(count(*)) OVER (ORDER BY count(*) DESC, dest ROWS UNBOUNDED PRECEDING) * 1.0
             / sum(count(*)) OVER () AS cum_share
    FROM flights
    GROUP BY dest
) t
WHERE cum_share <= 0.8
ORDER BY cum_share;

-- How do planes compare by decile of miles flown?
WITH per_plane AS (
    SELECT tailnum, sum(distance) AS miles, count(*) AS flights
    FROM flights
    WHERE tailnum IS NOT NULL
    GROUP BY tailnum
), deciles AS (
    SELECT *, ntile(10) OVER (ORDER BY miles, tailnum) AS decile FROM per_plane
)
SELECT decile, count(*) AS planes, min(miles) AS min_miles, max(miles) AS max_miles, round(avg(flights)) AS avg_flights
FROM deciles
GROUP BY decile
ORDER BY decile;

-- Where does each destination stand by its median delay?
SELECT dest, median(arr_delay) AS med,
       dense_rank() OVER (ORDER BY med) AS place,
       round(percent_rank() OVER (ORDER BY med), 3) AS pct_rank,
       round(cume_dist() OVER (ORDER BY med), 3) AS cume
FROM flights
GROUP BY dest
HAVING count(arr_delay) >= 100
ORDER BY place, dest;

-- Does a late departure carry over to the same plane's next flight that day?
WITH legs AS (
    SELECT dep_delay,
           lag(dep_delay) OVER (PARTITION BY tailnum, month, day ORDER BY sched_dep_time, carrier, flight) AS prev_delay
    FROM flights
    WHERE tailnum IS NOT NULL AND dep_delay IS NOT NULL
)
SELECT prev_delay > 30 AS previous_was_late, count(*) AS n, round(avg(dep_delay), 1) AS avg_delay
FROM legs
WHERE prev_delay IS NOT NULL
GROUP BY 1
ORDER BY 1;

-- What were the first and last temperatures of each March day at Newark?
SELECT DISTINCT day,
       first_value(temp) OVER w AS first_temp,
       last_value(temp) OVER w AS last_temp
FROM weather
WHERE origin = 'EWR' AND month = 3
WINDOW w AS (PARTITION BY day ORDER BY time_hour ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
ORDER BY day;

-- What was the pressure during the February blizzard, with gaps filled from the last reading?
SELECT time_hour, pressure,
       last_value(pressure IGNORE NULLS) OVER (ORDER BY time_hour) AS pressure_filled
FROM weather
WHERE origin = 'LGA' AND time_hour BETWEEN '2013-02-08' AND '2013-02-10'
ORDER BY time_hour;

-- What were the sharpest one-hour temperature drops?
SELECT origin, time_hour, temp,
       round(temp - lag(temp) OVER w, 2) AS delta
FROM weather
WINDOW w AS (PARTITION BY origin ORDER BY time_hour)
QUALIFY delta < 0 AND time_hour - lag(time_hour) OVER w = INTERVAL 1 HOUR
ORDER BY delta, time_hour, origin
LIMIT 10;

-- Which days had a delay more than three standard deviations above normal?
WITH daily AS (
    SELECT make_date(year, month, day) AS d, avg(dep_delay) AS delay FROM flights GROUP BY ALL
)
SELECT d, round(delay, 1) AS avg_delay,
       (delay - avg(delay) OVER ()) / stddev(delay) OVER () AS z
FROM daily
QUALIFY z > 3
ORDER BY z DESC;

-- Which carrier was the most punctual each month?
SELECT month, carrier, round(avg(arr_delay), 2) AS avg_delay
FROM flights
GROUP BY month, carrier
HAVING count(*) > 500
QUALIFY rank() OVER (PARTITION BY month ORDER BY avg(arr_delay)) = 1
ORDER BY month, carrier;

-- Which day of the week is best for flying?
SELECT dayname(make_date(year, month, day)) AS weekday, count(*) AS n, round(avg(arr_delay), 2) AS avg_delay
FROM flights
GROUP BY weekday
ORDER BY avg_delay;

-- How do weekends compare with weekdays in each quarter?
SELECT EXTRACT(QUARTER FROM d) AS qtr,
       CASE WHEN EXTRACT(DOW FROM d) IN (0, 6) THEN 'weekend' ELSE 'weekday' END AS day_type,
       COUNT(*) / COUNT(DISTINCT d) AS flights_per_day,
       ROUND(AVG(dep_delay), 1) AS avg_delay
FROM (SELECT CAST(year || '-' || month || '-' || day AS date) AS d, dep_delay FROM flights) f
GROUP BY 1, 2
ORDER BY 1, 2;

-- How many flights and active planes were there each week?
SELECT date_trunc('week', time_hour)::date AS week, count(*) AS flights, count(DISTINCT tailnum) AS planes
FROM flights
GROUP BY 1
ORDER BY 1;

-- What did the days around Thanksgiving look like?
SELECT strftime(make_date(year, month, day), '%a %d %b') AS label, count(*) AS flights, round(avg(dep_delay), 1) AS avg_delay
FROM flights
WHERE make_date(year, month, day) BETWEEN DATE '2013-11-28' - 4 AND DATE '2013-11-28' + 4
GROUP BY label, year, month, day
ORDER BY month, day;

-- How did each carrier do in the last 30 days of the data?
SELECT carrier, count(*) AS flights, round(avg(arr_delay), 1) AS avg_delay
FROM flights
WHERE time_hour > (SELECT max(time_hour) FROM flights) - INTERVAL '30 days'
GROUP BY carrier
ORDER BY flights DESC, carrier;

-- Does time_hour, converted to New York time, agree with the hour column?
SELECT count(*) AS total,
       count(*) FILTER (WHERE extract(hour FROM time_hour AT TIME ZONE 'UTC' AT TIME ZONE 'America/New_York') <> hour) AS mismatches
FROM flights;

-- When did the Honolulu flights of early March really leave?
SELECT carrier, flight,
       make_timestamp(year, month, day, hour, minute, 0) AS scheduled,
       scheduled + INTERVAL (dep_delay) MINUTE AS departed
FROM flights
WHERE dest = 'HNL' AND month = 3 AND day <= 7
ORDER BY scheduled, carrier;

-- How many flights slipped past midnight UTC into the next day?
SELECT origin, count(*) AS slipped
FROM flights
WHERE (time_hour + (minute + dep_delay) * interval '1 minute')::date > time_hour::date
GROUP BY origin
ORDER BY origin;

-- How did cancellations unfold in six-hour blocks during the February blizzard?
SELECT time_bucket(INTERVAL '6 hours', time_hour) AS block, count(*) AS scheduled, count(*) - count(dep_time) AS cancelled
FROM flights
WHERE time_hour >= TIMESTAMP '2013-02-08 00:00:00' AND time_hour < TIMESTAMP '2013-02-11 00:00:00'
GROUP BY ALL
ORDER BY block;

-- On which days did Hawaiian not fly?
SELECT d::date AS missing_day
FROM generate_series('2013-01-01'::timestamp, '2013-12-31'::timestamp, interval '1 day') AS g(d)
WHERE NOT EXISTS (
    SELECT 1 FROM flights f WHERE f.carrier = 'HA' AND f.time_hour::date = g.d::date
)
ORDER BY 1;

-- How many SkyWest flights were there in each month, empty months included?
SELECT m.month, count(f.flight) AS flights
FROM range(1, 13) m(month)
LEFT JOIN flights f ON f.month = m.month AND f.carrier = 'OO'
GROUP BY ALL
ORDER BY ALL;

-- Which destinations were served for only part of the year?
SELECT dest, min(time_hour)::DATE AS first_day, max(time_hour)::DATE AS last_day,
       date_diff('day', first_day, last_day) + 1 AS span_days
FROM flights
GROUP BY dest
HAVING span_days < 300
ORDER BY span_days, dest;

-- What is Delta's Monday timetable from JFK, with readable times?
SELECT flight, dest,
       lpad((sched_dep_time / 100)::text, 2, '0') || ':' || lpad((sched_dep_time % 100)::text, 2, '0') AS departs,
       lpad((sched_arr_time / 100)::text, 2, '0') || ':' || lpad((sched_arr_time % 100)::text, 2, '0') AS arrives
FROM flights
WHERE carrier = 'DL' AND origin = 'JFK' AND (month, day) = (6, 3)
ORDER BY departs, flight;

-- What are the first and last departure times to each West Coast airport?
SELECT dest, min(make_time(hour, minute, 0)) AS earliest, max(make_time(hour, minute, 0)) AS latest,
       printf('%dh %02dm', median(air_time)::INT // 60, median(air_time)::INT % 60) AS typical_air_time
FROM flights
WHERE dest IN ['LAX', 'SFO', 'SEA', 'PDX', 'SAN']
GROUP BY ALL
ORDER BY dest;

-- Is the last day of the month any busier than the others?
WITH days AS (SELECT make_date(year, month, day) AS d, count(*) AS n FROM flights GROUP BY ALL)
SELECT monthname(d) AS month_name,
       max(n) FILTER (d = last_day(d)) AS month_end,
       round(avg(n) FILTER (d <> last_day(d))) AS other_days
FROM days
GROUP BY month_name, month(d)
ORDER BY month(d);

-- How did the holidays compare?
SELECT h.holiday, count(*) AS flights, round(avg(f.dep_delay), 1) AS avg_delay
FROM (VALUES (DATE '2013-01-01', 'New Year'), (DATE '2013-05-27', 'Memorial Day'),
             (DATE '2013-07-04', 'Independence Day'), (DATE '2013-11-28', 'Thanksgiving'),
             (DATE '2013-12-25', 'Christmas')) AS h(d, holiday)
JOIN flights f ON f.month = date_part('month', h.d) AND f.day = date_part('day', h.d)
GROUP BY h.d, h.holiday
ORDER BY h.d;

-- What was the climate of each month at JFK?
SELECT strftime(time_hour, '%Y-%m') AS ym, min(temp) AS low, round(mean(temp), 1) AS average, max(temp) AS high,
       round(sum(precip), 2) AS rain_inches
FROM weather
WHERE origin = 'JFK' AND year(time_hour) = 2013
GROUP BY ym
ORDER BY ym;

-- Which airports in the Central time zone are international?
SELECT faa, name
FROM airports
WHERE (name ILIKE '%intl%' OR name ILIKE '%international%') AND tzone = 'America/Chicago'
ORDER BY name, faa;

-- What are the airline names without their legal suffix?
SELECT carrier, trim(regexp_replace(name, '\s+(Inc\.|Co\.|Corporation)$', '', 'i')) AS short_name, length(name) AS full_length
FROM airlines
ORDER BY short_name;

-- Which letter suffixes of tail numbers are most common, and who uses them?
SELECT regexp_extract(tailnum, '([A-Z]+)$', 1) AS suffix, count(DISTINCT tailnum) AS planes,
       string_agg(DISTINCT carrier, ', ' ORDER BY carrier) AS carriers
FROM flights
WHERE regexp_matches(tailnum, '[A-Z]$')
GROUP BY ALL
ORDER BY planes DESC, suffix
LIMIT 15;

-- Which tail numbers do not look like a US registration?
SELECT carrier, count(DISTINCT tailnum) AS odd_tailnums, min(tailnum) AS example
FROM flights
WHERE tailnum !~ '^N[1-9][0-9]{0,4}[A-Z]{0,2}$'
GROUP BY carrier
ORDER BY odd_tailnums DESC, carrier;

-- How many planes has each manufacturer once the spellings are merged?
SELECT CASE WHEN manufacturer LIKE 'AIRBUS%' THEN 'Airbus'
            WHEN manufacturer LIKE '%DOUGLAS%' THEN 'McDonnell Douglas'
            WHEN manufacturer SIMILAR TO '(BOMBARDIER INC|CANADAIR|CANADAIR LTD)' THEN 'Bombardier'
            ELSE upper(left(manufacturer, 1)) || lower(substring(manufacturer FROM 2)) END AS maker,
       count(*) AS planes
FROM planes
GROUP BY 1
ORDER BY 2 DESC, 1;

-- Which Boeing families fly the most?
SELECT split_part(p.model, '-', 1) AS family, count(*) AS flights, count(DISTINCT p.model) AS variants
FROM flights f
JOIN planes p ON p.tailnum = f.tailnum
WHERE p.manufacturer = 'BOEING'
GROUP BY 1
ORDER BY flights DESC;

-- What are the most common words in airport names?
SELECT word, count(*) AS n
FROM (SELECT unnest(string_split(lower(name), ' ')) AS word FROM airports)
WHERE len(word) > 2
GROUP BY word
ORDER BY n DESC, word
LIMIT 20;

-- How many airports are in each time zone city?
SELECT tzone.split('/')[-1].replace('_', ' ') AS city, count(*) AS airports
FROM airports
WHERE tzone.starts_with('America/')
GROUP BY ALL
ORDER BY airports DESC, city;

-- Which manufacturer names look like variants of each other?
WITH m AS (SELECT DISTINCT manufacturer AS name FROM planes)
SELECT a.name AS name_a, b.name AS name_b,
       round(jaro_winkler_similarity(a.name, b.name), 3) AS similarity,
       levenshtein(a.name, b.name) AS edits
FROM m a, m b
WHERE a.name < b.name AND jaro_winkler_similarity(a.name, b.name) > 0.85
ORDER BY similarity DESC, name_a, name_b;

-- Which airport names contain stray quotes, backslashes or extra spaces?
SELECT faa, name, replace(name, '\', '') AS cleaned
FROM airports
WHERE position('\' IN name) > 0 OR strpos(name, '''') > 0 OR name <> trim(name) OR name LIKE '%  %'
ORDER BY faa;

-- Can I get a one-line summary of each airline for a report?
SELECT format('{}: {:,} flights, {:.1f} min average delay', name, count(*), avg(arr_delay)) AS line
FROM flights NATURAL JOIN airlines
GROUP BY name
ORDER BY count(*) DESC;

-- Which regular flight numbers are most often late?
SELECT concat(carrier, flight) AS flight_no, concat_ws(' > ', origin, dest) AS route, count(*) AS n,
       round(100 * avg(CASE WHEN arr_delay > 15 THEN 1.0 ELSE 0.0 END), 1) AS late_pct
FROM flights
WHERE arr_delay IS NOT NULL
GROUP BY carrier, flight, origin, dest
HAVING count(*) >= 100
ORDER BY late_pct DESC, flight_no, route
LIMIT 20;

-- What are the median and tail delays of each carrier?
SELECT carrier,
       percentile_cont(0.5) WITHIN GROUP (ORDER BY arr_delay) AS p50,
       percentile_cont(0.9) WITHIN GROUP (ORDER BY arr_delay) AS p90,
       percentile_disc(0.99) WITHIN GROUP (ORDER BY arr_delay) AS p99
FROM flights
GROUP BY carrier
ORDER BY p90 DESC, carrier;

-- What are the quartiles of departure delay at each airport?
SELECT origin, quantile_cont(dep_delay, [0.25, 0.5, 0.75]) AS quartiles, quantile_disc(dep_delay, 0.95) AS p95
FROM flights
GROUP BY origin
ORDER BY origin;

-- What shape has the distribution of arrival delay?
SELECT origin, avg(arr_delay) AS mean, stddev(arr_delay) AS sd, mad(arr_delay) AS mad,
       skewness(arr_delay) AS skew, kurtosis(arr_delay) AS kurt
FROM flights
GROUP BY ALL
ORDER BY ALL;

-- Which weather measures correlate with delay?
SELECT round(corr(f.dep_delay, w.wind_speed)::numeric, 3) AS wind,
       round(corr(f.dep_delay, w.precip)::numeric, 3) AS precip,
       round(corr(f.dep_delay, w.visib)::numeric, 3) AS visibility,
       round(corr(f.dep_delay, w.humid)::numeric, 3) AS humidity
FROM flights f
JOIN weather w USING (origin, time_hour);

-- How well does distance predict air time?
SELECT origin, regr_slope(air_time, distance) AS min_per_mile, regr_intercept(air_time, distance) AS overhead,
       regr_r2(air_time, distance) AS r2, regr_count(air_time, distance) AS n
FROM flights
GROUP BY origin
ORDER BY origin;

-- How many air times are outliers by the interquartile rule?
WITH q AS (
    SELECT dest,
           percentile_cont(0.25) WITHIN GROUP (ORDER BY air_time) AS q1,
           percentile_cont(0.75) WITHIN GROUP (ORDER BY air_time) AS q3
    FROM flights
    GROUP BY dest
)
SELECT f.dest, count(*) AS outliers
FROM flights f
JOIN q ON q.dest = f.dest
WHERE f.air_time NOT BETWEEN q1 - 1.5 * (q3 - q1) AND q3 + 1.5 * (q3 - q1)
GROUP BY f.dest
ORDER BY outliers DESC, f.dest
LIMIT 15;

-- What does the histogram of departure delay look like, capped at three hours?
SELECT floor(least(greatest(dep_delay, -30), 180) / 15.0) * 15 AS bucket, count(*) AS n,
       repeat('#', ceil(count(*) / 5000.0)::int) AS chart
FROM flights
WHERE dep_delay IS NOT NULL
GROUP BY 1
ORDER BY 1;

-- Can I see departures by hour as a bar chart?
SELECT hour, count(*) AS n, bar(n, 0, 30000, 30) AS chart
FROM flights
GROUP BY hour
ORDER BY hour;

-- What is the 95% confidence interval of each carrier's mean delay?
SELECT carrier, count(arr_delay) AS n,
       avg(arr_delay) - 1.96 * stddev_samp(arr_delay) / sqrt(count(arr_delay)) AS ci_low,
       avg(arr_delay) + 1.96 * stddev_samp(arr_delay) / sqrt(count(arr_delay)) AS ci_high
FROM flights
GROUP BY carrier
ORDER BY ci_low;

-- Is the difference between United and American at O'Hare significant?
WITH s AS (
    SELECT carrier, avg(arr_delay) AS m, var_samp(arr_delay) AS v, count(arr_delay) AS n
    FROM flights
    WHERE dest = 'ORD' AND carrier = ANY (ARRAY['UA', 'AA'])
    GROUP BY carrier
)
SELECT ua.m - aa.m AS difference, (ua.m - aa.m) / sqrt(ua.v / ua.n + aa.v / aa.n) AS t_stat
FROM s ua, s aa
WHERE ua.carrier = 'UA' AND aa.carrier = 'AA';

-- What are the most common carrier and destination at each airport?
SELECT origin,
       mode() WITHIN GROUP (ORDER BY carrier) AS top_carrier,
       mode() WITHIN GROUP (ORDER BY dest) AS top_dest
FROM flights
GROUP BY origin
ORDER BY origin;

-- How concentrated is the competition to each big destination?
-- Unlike DuckDB, and as in PostgreSQL, a bare numeric is not first rounded to three places.
WITH shares AS (
    SELECT dest, carrier, count(*) AS n, count(*)::double precision / sum(count(*)) OVER (PARTITION BY dest) AS share
    FROM flights
    GROUP BY dest, carrier
)
SELECT dest, round(sum(power(share * 100, 2))) AS hhi, round(exp(-sum(share * ln(share)))::numeric, 2) AS effective_carriers
FROM shares
GROUP BY dest
HAVING sum(n) > 5000
ORDER BY hhi DESC, dest;

-- Which airports are closest to JFK as the crow flies?
SELECT b.faa, b.name,
       round(2 * 3959 * asin(sqrt(sin(radians(b.lat - a.lat) / 2) ^ 2
             + cos(radians(a.lat)) * cos(radians(b.lat)) * sin(radians(b.lon - a.lon) / 2) ^ 2)), 1) AS miles
FROM airports a
JOIN airports b ON b.faa <> a.faa
WHERE a.faa = 'JFK'
ORDER BY miles, b.faa
LIMIT 10;

-- Where does the wind come from at LaGuardia?
SELECT ['N', 'NE', 'E', 'SE', 'S', 'SW', 'W', 'NW'][(round(wind_dir / 45.0)::INT % 8) + 1] AS direction,
       count(*) AS hours, round(avg(wind_speed), 1) AS avg_speed
FROM weather
WHERE origin = 'LGA' AND wind_speed > 0 AND wind_dir IS NOT NULL
GROUP BY ALL
ORDER BY hours DESC;

-- How does each carrier do compared with others on the same routes?
SELECT carrier, round(avg(excess), 2) AS excess_delay
FROM (SELECT carrier, arr_delay - avg(arr_delay) OVER (PARTITION BY origin, dest) AS excess FROM flights)
GROUP BY ALL
ORDER BY excess_delay, carrier;

-- Which carriers serve each Florida airport?
SELECT dest, array_agg(DISTINCT carrier ORDER BY carrier) AS carriers
FROM flights
WHERE dest IN ('MIA', 'MCO', 'FLL', 'TPA', 'PBI', 'RSW', 'JAX', 'SRQ', 'EYW')
GROUP BY dest
ORDER BY dest;

-- Which planes flew for more than one airline?
SELECT tailnum, string_agg(DISTINCT carrier, '/' ORDER BY carrier) AS carriers, count(*) AS flights
FROM flights
WHERE tailnum IS NOT NULL
GROUP BY tailnum
HAVING count(DISTINCT carrier) > 1
ORDER BY tailnum;

-- What are each carrier's top three destinations, as a list?
WITH c AS (SELECT carrier, dest, count(*) AS n FROM flights GROUP BY ALL)
SELECT carrier, list(dest ORDER BY n DESC, dest)[1:3] AS top3, count(*) AS destinations
FROM c
GROUP BY carrier
ORDER BY carrier;

-- Where do both JetBlue and Delta fly, and who else goes there?
WITH d AS (SELECT dest, list_sort(list(DISTINCT carrier)) AS carriers FROM flights GROUP BY dest)
SELECT dest, list_filter(carriers, lambda c: c NOT IN ('B6', 'DL')) AS others, len(carriers) AS total
FROM d
WHERE list_contains(carriers, 'B6') AND list_contains(carriers, 'DL')
ORDER BY dest;

-- What were the five longest delays at each airport, in hours?
-- Unlike DuckDB, and as in PostgreSQL, 1137 / 60.0 is exactly 18.95, and so rounds up.
SELECT origin, [round(x / 60.0, 1) FOR x IN max(dep_delay, 5)] AS worst_hours
FROM flights
GROUP BY origin
ORDER BY origin;

-- How are each carrier's flights spread over the three airports?
SELECT carrier, histogram(origin) AS by_origin
FROM flights
GROUP BY carrier
ORDER BY carrier;

-- What is the oldest plane of each big manufacturer, as one record?
SELECT manufacturer, first({'tailnum': tailnum, 'model': model, 'built': year} ORDER BY year, tailnum) AS oldest
FROM planes
WHERE year IS NOT NULL
GROUP BY manufacturer
HAVING count(*) >= 100
ORDER BY manufacturer;

-- Can I get each airport's headline numbers as JSON?
SELECT json_object('airport', origin, 'flights', count(*), 'avg_delay', round(avg(dep_delay), 1)) AS doc
FROM flights
GROUP BY origin
ORDER BY origin;

-- Which planes made five or more departures in a day, and where to?
SELECT tailnum, month, day, count(*) AS legs,
       array_to_string(array_agg(dest ORDER BY sched_dep_time, flight, dest), ' -> ') AS itinerary
FROM flights
WHERE dep_time IS NOT NULL
GROUP BY tailnum, month, day
HAVING count(*) >= 5
ORDER BY legs DESC, month, day, tailnum;

-- How many flights has each carrier per airport, one column per airport?
PIVOT flights ON origin USING count(*) GROUP BY carrier ORDER BY carrier;

-- What is the average delay by month, with the big four carriers side by side?
PIVOT (SELECT month, carrier, arr_delay FROM flights)
ON carrier IN ('AA', 'B6', 'DL', 'UA')
USING round(avg(arr_delay), 1)
GROUP BY month
ORDER BY month;

-- What is each carrier's average delay by season?
SELECT carrier,
       ROUND(AVG(CASE WHEN month IN (12, 1, 2) THEN arr_delay END), 1) AS "Winter",
       ROUND(AVG(CASE WHEN month BETWEEN 3 AND 5 THEN arr_delay END), 1) AS "Spring",
       ROUND(AVG(CASE WHEN month BETWEEN 6 AND 8 THEN arr_delay END), 1) AS "Summer",
       ROUND(AVG(CASE WHEN month BETWEEN 9 AND 11 THEN arr_delay END), 1) AS "Fall"
FROM flights
GROUP BY carrier
ORDER BY carrier;

-- What is the range of each weather measure, one row per measure?
WITH readings AS (
    UNPIVOT weather ON temp, dewp, humid, wind_speed, pressure, visib INTO NAME measure VALUE reading
)
SELECT measure, count(*) AS n, min(reading) AS lo, median(reading) AS mid, max(reading) AS hi
FROM readings
GROUP BY measure
ORDER BY measure;

-- What are the flight counts by airport and carrier, with subtotals?
SELECT coalesce(origin, 'All airports') AS airport, coalesce(carrier, 'All carriers') AS airline, count(*) AS flights
FROM flights
GROUP BY ROLLUP (origin, carrier)
ORDER BY grouping(origin), origin, grouping(carrier), carrier;

-- What is the average delay by airport, by month and overall, in one result?
SELECT origin, month, count(*) AS n, round(avg(dep_delay), 2) AS avg_delay
FROM flights
GROUP BY GROUPING SETS ((origin), (month), ())
ORDER BY origin NULLS LAST, month NULLS LAST;

-- How many planes are there by engine type and count, with all the totals?
SELECT engine, engines, count(*) AS planes, sum(seats) AS seats
FROM planes
GROUP BY CUBE (engine, engines)
ORDER BY ALL;

-- Which destinations are served from all three airports?
SELECT dest FROM flights WHERE origin = 'EWR'
INTERSECT
SELECT dest FROM flights WHERE origin = 'JFK'
INTERSECT
SELECT dest FROM flights WHERE origin = 'LGA'
ORDER BY dest;

-- Which routes ran in summer but not in winter?
SELECT origin, dest FROM flights WHERE month IN (6, 7, 8)
EXCEPT
SELECT origin, dest FROM flights WHERE month IN (12, 1, 2)
ORDER BY 1, 2;

-- How many rows has each table?
SELECT 'flights' AS table_name, count(*) AS row_count FROM flights
UNION ALL SELECT 'airlines', count(*) FROM airlines
UNION ALL SELECT 'airports', count(*) FROM airports
UNION ALL SELECT 'planes', count(*) FROM planes
UNION ALL SELECT 'weather', count(*) FROM weather
ORDER BY row_count DESC;

-- What were the five best and five worst days?
WITH daily AS (SELECT make_date(year, month, day) AS d, avg(arr_delay) AS delay FROM flights GROUP BY d)
(SELECT 'best' AS kind, * FROM daily ORDER BY delay, d LIMIT 5)
UNION ALL
(SELECT 'worst' AS kind, * FROM daily ORDER BY delay DESC, d LIMIT 5)
ORDER BY delay;

-- Can I have extreme delays and extreme winds on one timeline?
SELECT time_hour, origin, 'delay' AS event, carrier, dep_delay FROM flights WHERE dep_delay > 800
UNION ALL BY NAME
SELECT 'wind' AS event, origin, time_hour, wind_gust FROM weather WHERE wind_gust > 55
ORDER BY ALL;

-- How many values are missing in each column of flights?
SELECT count(*) - count(COLUMNS(*)) FROM flights;

-- What are the averages of all the delay columns by airport?
SELECT origin, round(avg(COLUMNS('.*_delay')), 2)
FROM flights
GROUP BY origin
ORDER BY origin;

-- What columns and types has the flights table?
-- Unlike DuckDB, it has three columns, and Arrow's names for types.
DESCRIBE flights;

-- Is there more than one weather report for any local hour?
SELECT origin, year, month, day, hour, COUNT(*) AS n
FROM weather
GROUP BY origin, year, month, day, hour
HAVING COUNT(*) > 1
ORDER BY origin, month, day, hour;

-- Which flight numbers were used twice on the same day?
SELECT month, day, carrier, flight, origin, dest, sched_dep_time
FROM flights
QUALIFY count(*) OVER (PARTITION BY year, month, day, carrier, flight) > 1
ORDER BY ALL;

-- Does dep_delay agree with the actual and scheduled clock times?
WITH t AS (
    SELECT dep_delay,
           (dep_time / 100 * 60 + dep_time % 100) - (sched_dep_time / 100 * 60 + sched_dep_time % 100) AS computed
    FROM flights
)
SELECT count(*) FILTER (WHERE computed IS NOT DISTINCT FROM dep_delay) AS same,
       count(*) FILTER (WHERE abs(computed - dep_delay) = 1440) AS crossed_midnight,
       count(*) FILTER (WHERE mod(computed - dep_delay, 1440) <> 0) AS inconsistent
FROM t;

-- Do the weather readings pass basic sanity checks?
SELECT origin,
       bool_and(humid BETWEEN 0 AND 100) AS humidity_ok,
       bool_and(dewp <= temp) AS dew_point_ok,
       bool_or(wind_speed > 200) AS has_impossible_wind,
       sum((pressure IS NULL)::int) AS missing_pressure
FROM weather
GROUP BY origin
ORDER BY origin;

-- Which aircraft models start with a plain number, and which do not?
SELECT TRY_CAST(model[:3] AS INTEGER) AS series, count(*) AS planes, min(model) AS example
FROM planes
GROUP BY ALL
ORDER BY planes DESC, series NULLS FIRST;

-- Where are the gaps in the hourly weather record?
SELECT origin, time_hour AS gap_after, next_hour - time_hour AS gap,
       extract(epoch FROM next_hour - time_hour) / 3600 - 1 AS missing_hours
FROM (
    SELECT origin, time_hour, lead(time_hour) OVER (PARTITION BY origin ORDER BY time_hour) AS next_hour
    FROM weather
) w
WHERE next_hour - time_hour > interval '1 hour'
ORDER BY gap DESC, origin, gap_after;

-- Which planes flew on the most consecutive days?
WITH days AS (
    SELECT DISTINCT tailnum, make_date(year::int, month::int, day::int) AS d
    FROM flights
    WHERE dep_time IS NOT NULL
), islands AS (
    SELECT tailnum, d, d - (row_number() OVER (PARTITION BY tailnum ORDER BY d))::int AS grp
    FROM days
)
SELECT tailnum, min(d) AS streak_start, max(d) AS streak_end, count(*) AS streak_days
FROM islands
GROUP BY tailnum, grp
ORDER BY streak_days DESC, tailnum, streak_start
LIMIT 10;

-- When were the heat waves (three or more days in a row at 90F)?
WITH hot AS (
    SELECT origin, make_date(year, month, day) AS d, max(temp) AS high
    FROM weather
    GROUP BY ALL
    HAVING high >= 90
), flagged AS (
    SELECT *, if(datediff('day', lag(d) OVER (PARTITION BY origin ORDER BY d), d) = 1, 0, 1) AS is_new FROM hot
), waves AS (
    SELECT *, sum(is_new) OVER (PARTITION BY origin ORDER BY d) AS wave FROM flagged
)
SELECT origin, wave, min(d) AS started, count(*) AS days, max(high) AS peak
FROM waves
GROUP BY ALL
HAVING days >= 3
ORDER BY origin, started;

-- Which flight numbers had the longest run of late arrivals?
WITH runs AS (
    SELECT carrier, flight, time_hour, arr_delay > 15 AS late,
           count(*) FILTER (WHERE arr_delay <= 15)
               OVER (PARTITION BY carrier, flight ORDER BY time_hour, minute, origin) AS run_id
    FROM flights
    WHERE arr_delay IS NOT NULL
)
SELECT carrier, flight, min(time_hour) AS started, count(*) AS late_in_a_row
FROM runs
WHERE late
GROUP BY carrier, flight, run_id
ORDER BY late_in_a_row DESC, carrier, flight, started
LIMIT 10;

-- Of the planes first seen in each month, how many are still flying in later months?
WITH activity AS (
    SELECT DISTINCT tailnum, month FROM flights WHERE tailnum IS NOT NULL
), cohorts AS (
    SELECT tailnum, min(month) AS cohort FROM activity GROUP BY tailnum
)
SELECT c.cohort, a.month - c.cohort AS months_later, count(*) AS planes,
       round(100.0 * count(*) / first_value(count(*)) OVER (PARTITION BY c.cohort ORDER BY a.month), 1) AS retained_pct
FROM cohorts c
JOIN activity a USING (tailnum)
GROUP BY c.cohort, a.month
ORDER BY 1, 2;

-- Which planes stayed away from New York the longest?
SELECT tailnum,
       lag(time_hour) OVER (PARTITION BY tailnum ORDER BY time_hour, minute, carrier, flight) AS last_seen,
       time_hour AS back_at,
       date_diff('day', last_seen, back_at) AS days_away
FROM flights
WHERE tailnum IS NOT NULL
QUALIFY days_away > 250
ORDER BY days_away DESC, tailnum
LIMIT 20;

-- What was the peak number of New York departures in the air at once on 11 July?
WITH f AS (
    SELECT time_hour + to_minutes(minute + dep_delay) AS takeoff, takeoff + to_minutes(air_time) AS landing
    FROM flights
    WHERE month = 7 AND day = 11 AND air_time IS NOT NULL
), events AS (
    SELECT takeoff AS ts, 1 AS delta FROM f
    UNION ALL
    SELECT landing, -1 FROM f
)
SELECT ts, sum(sum(delta)) OVER (ORDER BY ts) AS airborne
FROM events
GROUP BY ts
ORDER BY airborne DESC, ts
LIMIT 1;

-- How many flights went to Anchorage in each week of the summer, empty weeks included?
WITH RECURSIVE weeks(week_start) AS (
    SELECT DATE '2013-06-03'
    UNION ALL
    SELECT week_start + 7 FROM weeks WHERE week_start < DATE '2013-09-02'
)
SELECT w.week_start, count(f.flight) AS flights
FROM weeks w
LEFT JOIN flights f ON f.dest = 'ANC' AND f.time_hour >= w.week_start AND f.time_hour < w.week_start + 7
GROUP BY w.week_start
ORDER BY w.week_start;

-- On what day did each carrier pass one million miles?
WITH daily AS (
    SELECT carrier, time_hour::DATE AS d, sum(distance) AS miles FROM flights GROUP BY ALL
), running AS (
    FROM daily SELECT carrier, d, sum(miles) OVER (PARTITION BY carrier ORDER BY d) AS total
)
SELECT carrier, min(d) AS reached_on, min_by(total, d) AS miles_then
FROM running
WHERE total >= 1_000_000
GROUP BY ALL
ORDER BY reached_on, carrier;

-- How many flights make it through each stage, from scheduled to on time?
SELECT origin,
       scheduled: count(*),
       departed: count(dep_time),
       arrived: count(arr_delay),
       on_time: countif(arr_delay < 15),
       on_time_pct: round(100.0 * on_time / scheduled, 1)
FROM flights
GROUP BY origin
ORDER BY origin;

-- What was the weather on the ten days with the most cancellations?
WITH cancelled AS (
    SELECT month, day, count(*) AS cancellations FROM flights WHERE dep_time IS NULL GROUP BY ALL
), wx AS (
    SELECT month, day, min(temp) AS low, min(visib) AS min_visib,
           round(max(ifnull(wind_gust, wind_speed))) AS max_wind, round(sum(precip) / 3, 2) AS precip
    FROM weather
    GROUP BY ALL
)
FROM cancelled LEFT JOIN wx USING (month, day)
ORDER BY cancellations DESC, month, day
LIMIT 10;

-- Which carriers improved from the first half of the year to the second?
WITH halves AS (
    SELECT carrier,
           avg(arr_delay) FILTER (WHERE month <= 6) AS h1,
           avg(arr_delay) FILTER (WHERE month > 6) AS h2
    FROM flights
    GROUP BY carrier
)
SELECT a.name, CAST(h1 AS decimal(6, 2)) AS h1, CAST(h2 AS decimal(6, 2)) AS h2,
       CASE sign(h2 - h1) WHEN -1 THEN 'better' WHEN 1 THEN 'worse' ELSE 'same' END AS trend
FROM halves
JOIN airlines a USING (carrier)
ORDER BY halves.h2 - halves.h1;

-- Which busy destinations had a flight on every day of the year from a single carrier?
SELECT ap.faa, ap.name
FROM airports ap
WHERE EXISTS (
    SELECT 1
    FROM flights f
    WHERE f.dest = ap.faa
    GROUP BY f.carrier
    HAVING count(DISTINCT f.month * 100 + f.day) = 365 AND count(*) > 3000
)
ORDER BY ap.faa;

-- Which busy routes have the most and least predictable air time?
SELECT origin, dest, count(*) AS n, round(stddev_pop(air_time) / avg(air_time), 4) AS cv
FROM flights
WHERE air_time IS NOT NULL
GROUP BY origin, dest
HAVING n >= 1000
QUALIFY row_number() OVER (ORDER BY cv, origin, dest) <= 5
     OR row_number() OVER (ORDER BY cv DESC, origin, dest) <= 5
ORDER BY cv, origin, dest;

-- Which ISO weeks had the worst delay per flight, weighted by seats?
SELECT isoyear(time_hour) AS yr, weekofyear(time_hour) AS wk,
       round(weighted_avg(arr_delay, seats), 2) AS delay_per_seat
FROM flights
JOIN planes USING (tailnum)
WHERE arr_delay IS NOT NULL
GROUP BY ALL
ORDER BY delay_per_seat DESC, yr, wk
LIMIT 10;

-- What share of each carrier's delay minutes comes from its worst 5% of late flights?
WITH cutoff AS (
    SELECT carrier, percentile_disc(0.95) WITHIN GROUP (ORDER BY arr_delay) AS p95
    FROM flights
    WHERE arr_delay > 0
    GROUP BY carrier
)
SELECT f.carrier, c.p95,
       round(sum(f.arr_delay) FILTER (WHERE f.arr_delay >= c.p95)::numeric / sum(f.arr_delay) * 100, 1) AS pct_of_minutes
FROM flights f
JOIN cutoff c ON c.carrier = f.carrier
WHERE f.arr_delay > 0
GROUP BY f.carrier, c.p95
ORDER BY pct_of_minutes DESC, f.carrier;

