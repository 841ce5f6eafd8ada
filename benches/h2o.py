"""Generates groups, joins and windows in the shape of the H2O benchmark's, with 5 million rows at scale 1.

Usage: h2o.py SCALE FOLDER
"""

import sys
from pathlib import Path

import answers
import duckdb

ROWS_AT_SCALE_1 = 5_000_000

GROUPS = [
    "SELECT shop, sum(items) FROM sales GROUP BY shop",
    "SELECT shop, product, sum(items) FROM sales GROUP BY shop, product",
    "SELECT buyer, sum(items), avg(price) FROM sales GROUP BY buyer",
    "SELECT region, avg(items), avg(days), avg(price) FROM sales GROUP BY region",
    "SELECT account, sum(items), sum(days), sum(price) FROM sales GROUP BY account",
    "SELECT region, channel, median(price), stddev(price) FROM sales GROUP BY region, channel",
    "SELECT buyer, max(items) - min(days) FROM sales GROUP BY buyer",
    "SELECT account, price FROM sales QUALIFY row_number() OVER (PARTITION BY account ORDER BY price DESC) <= 2",
    "SELECT product, region, power(corr(items, days), 2) FROM sales GROUP BY product, region",
    "SELECT shop, product, buyer, region, channel, account, sum(price), count(*) FROM sales GROUP BY 1, 2, 3, 4, 5, 6",
]

JOINS = [
    "SELECT s.shop, s.price, r.name, r.rate FROM sales s JOIN regions r ON s.region = r.id",
    "SELECT s.shop, s.price, a.name, a.rate FROM sales s JOIN accounts a ON s.account = a.id",
    "SELECT s.shop, s.price, a.name, a.rate FROM sales s LEFT JOIN accounts a ON s.account = a.id",
    "SELECT s.shop, s.price, a.id, a.rate FROM sales s JOIN accounts a ON s.buyer = a.name",
    "SELECT s.shop, s.price, p.name, p.rate FROM sales s JOIN payments p ON s.id = p.id",
]

WINDOWS = [
    f"SELECT id, price, {call} FROM sales"
    for call in [
        "sum(price) OVER ()",
        "sum(price) OVER (PARTITION BY shop)",
        "sum(price) OVER (PARTITION BY buyer)",
        "rank() OVER (ORDER BY price)",
        "row_number() OVER (PARTITION BY account ORDER BY id)",
        "price - lag(price) OVER (PARTITION BY account ORDER BY id)",
        "avg(price) OVER (ORDER BY id ROWS 100 PRECEDING)",
        "avg(price) OVER (PARTITION BY region ORDER BY id ROWS 100 PRECEDING)",
        "sum(items) OVER (PARTITION BY region ORDER BY id)",
        "count(*) OVER (PARTITION BY region ORDER BY account RANGE 10 PRECEDING)",
    ]
]


def sales(rows: int) -> str:
    """Its ids are a permutation of the row numbers, so that no column is sorted."""
    accounts = rows // 100
    return f"""
        SELECT i * 2654435761 % {rows} + 1 AS id,
            printf('shop%03d', uniform(i, 1, 100)) AS shop,
            printf('item%03d', uniform(i, 2, 100)) AS product,
            printf('no%010d', uniform(i, 3, {accounts})) AS buyer,
            uniform(i, 4, 100)::INT AS region,
            uniform(i, 5, 100)::INT AS channel,
            uniform(i, 6, {accounts})::INT AS account,
            uniform(i, 7, 5)::INT AS items,
            uniform(i, 8, 15)::INT AS days,
            round(100 * fraction(i, 9), 6) AS price
        FROM range({rows}) t(i)"""


def lookup(rows: int, id_type: str) -> str:
    """A tenth of its ids are past those that `sales` has."""
    return f"""
        SELECT (i * 40503001 % {rows} + 1 + {rows // 10})::{id_type} AS id,
            printf('no%010d', id) AS name,
            round(100 * fraction(i, 10), 6) AS rate
        FROM range({rows}) t(i)"""


def summarized(connection: duckdb.DuckDBPyConnection, sql: str) -> answers.Query:
    """Results have up to millions of rows. So that sending them is not what is timed, each becomes one row."""
    types = connection.sql(sql).types
    names = [f"c{index}" for index in range(len(types))]
    maxima = [f"max({name})" for name in names]
    sums = [f"sum({name})" for name, kind in zip(names, types, strict=True) if kind.id != "varchar"]
    return answers.Query(f"SELECT count(*), {', '.join(maxima + sums)} FROM ({sql}) AS t({', '.join(names)})")


def main() -> None:
    rows, folder = round(float(sys.argv[1]) * ROWS_AT_SCALE_1), Path(sys.argv[2])
    connection = answers.connect()
    answers.add_random_numbers(connection)
    answers.write_table(connection, folder, "sales", sales(rows))
    answers.write_table(connection, folder, "regions", lookup(100, "INT"))
    answers.write_table(connection, folder, "accounts", lookup(rows // 100, "INT"))
    answers.write_table(connection, folder, "payments", lookup(rows, "BIGINT"))
    answers.write_answers(connection, folder, [summarized(connection, sql) for sql in GROUPS + JOINS + WINDOWS])


if __name__ == "__main__":
    main()
