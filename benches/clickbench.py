"""Makes up rows for ClickBench's table, 5 million at scale 1. Its columns and queries come from a copy of ClickBench.

Usage: clickbench.py SCALE FOLDER CLICKBENCH
"""

import re
import sys
from pathlib import Path

import answers
import duckdb

ROWS_AT_SCALE_1 = 5_000_000

WORDS = (
    "weather news photo video music recipe hotel ticket flat car job game film book map forum "
    "price review cheap online free new best city school phone dress sport bank law garden travel"
)

MACROS = f"""
    CREATE MACRO word(key, stream) AS {WORDS.split()}[uniform(key, stream, {len(WORDS.split())})];
    CREATE MACRO phrase(key) AS concat_ws(' ', word(key, 901), word(key, 902), word(key, 903), key);
    CREATE MACRO address(key) AS concat(
        'http://', if(key % 2 = 0, 'www.', ''), word(skewed(key, 904, 300), 905), skewed(key, 904, 300), '.example/',
        word(key, 906), '/', word(key, 907), '/index?page=', key, '&from=', if(key % 997 = 996, 'google', 'menu'),
        '&session=', hex(bits(key, 908)));
    CREATE MACRO sometimes(key, stream, share, value, otherwise) AS if(fraction(key, stream) < share, value, otherwise);
"""


def read_columns(rows: int) -> dict[str, str]:
    """The columns that the queries read, in terms of the row's number. The constants are those that they look for."""
    visitor = f"uniform(i // 4, 1, {rows // 4})"
    page = f"sometimes(i, 2, 0.7, skewed(i, 3, {rows}), uniform(i, 3, {rows}))"
    referer = f"sometimes(i, 4, 0.7, skewed(i, 5, {rows}), uniform(i, 5, {rows}))"
    title = f"({page} // 4)"
    time = "TIMESTAMP '2013-07-01' + to_seconds(uniform(i // 4, 6, 30 * 86400) + i % 4 * 20)"
    return {
        "WatchID": "bits(i, 7)",
        "CounterID": f"56 + floor(5000 ** (i::DOUBLE / {rows}))",
        "EventTime": time,
        "EventDate": time,
        "UserID": f"if(i // 4 = 1000, 435090932899640449, bits({visitor}, 8))",
        "ClientIP": f"bits({visitor}, 9) % 2000000000",
        "RegionID": f"skewed({visitor}, 10, 5000)",
        "ResolutionWidth": f"1000 + 20 * skewed({visitor}, 11, 80)",
        "WindowClientWidth": f"600 + skewed({visitor}, 12, 1400)",
        "WindowClientHeight": f"400 + skewed({visitor}, 13, 700)",
        "MobilePhone": f"sometimes({visitor}, 14, 0.06, skewed({visitor}, 15, 40), 0)",
        "MobilePhoneModel": f"sometimes({visitor}, 14, 0.06, 'model ' || skewed({visitor}, 16, 160), '')",
        "URL": f"address({page})",
        "URLHash": f"if({page} = 1, 2868770270353813622, bits({page}, 17))",
        "Title": f"concat(phrase({title}), if({title} % 499 = 498, ' - Google', ' - '), phrase({title} // 100))",
        "Referer": f"sometimes(i, 18, 0.8, address({referer}), '')",
        "RefererHash": f"if({referer} = 1, 3594120000172545465, bits({referer}, 19))",
        "SearchPhrase": f"sometimes(i, 20, 0.13, phrase(skewed(i, 21, {rows * 100})), '')",
        "SearchEngineID": "sometimes(i, 20, 0.13, skewed(i, 22, 90), 0)",
        "AdvEngineID": "sometimes(i, 23, 0.006, skewed(i, 24, 18), 0)",
        "TraficSourceID": "skewed(i, 25, 10) - 2",
        "IsRefresh": "sometimes(i, 26, 0.06, 1, 0)",
        "IsLink": "sometimes(i, 27, 0.07, 1, 0)",
        "IsDownload": "sometimes(i, 28, 0.006, 1, 0)",
        "DontCountHits": "sometimes(i, 29, 0.1, 1, 0)",
    }


def other_column(kind: str, stream: int) -> str:
    if kind == "VARCHAR":
        return f"sometimes(i, {stream}, 0.2, word(i, {stream}), '')"
    if kind == "TIMESTAMP":
        return f"TIMESTAMP '2013-07-01' + to_seconds(uniform(i, {stream}, 30 * 86400))"
    return f"skewed(i // 4, {stream}, {8 if kind == 'SMALLINT' else 100_000})"


def hits(create_table: str, rows: int) -> str:
    columns = duckdb.connect().execute(create_table).execute("DESCRIBE hits").fetchall()
    read = read_columns(rows)
    # In lower case, since the queries do not quote them.
    values = (
        f'CAST({read.get(name) or other_column(kind, stream)} AS {kind}) AS "{name.lower()}"'
        for stream, (name, kind, *_) in enumerate(columns, start=100)
    )
    return f"SELECT {', '.join(values)} FROM range({rows}) t(i)"


def untied(connection: duckdb.DuckDBPyConnection, sql: str) -> answers.Query:
    """Adds every column of the result to its order. No query has a subquery or a window."""
    if not re.search("GROUP BY|ORDER BY", sql):
        return answers.Query(sql)
    start, keyword, limit = sql.partition(" LIMIT ")
    columns = ", ".join(str(index + 1) for index in range(len(connection.sql(sql).columns)))
    joint = "," if "ORDER BY" in start else " ORDER BY"
    return answers.Query(sql, f"{start}{joint} {columns}{keyword}{limit}")


def main() -> None:
    rows, folder = round(float(sys.argv[1]) * ROWS_AT_SCALE_1), Path(sys.argv[2])
    create_table, queries = (Path(sys.argv[3], "duckdb", name).read_text() for name in ["create.sql", "queries.sql"])
    connection = answers.connect()
    answers.add_random_numbers(connection)
    connection.execute(MACROS)
    answers.write_table(connection, folder, "hits", hits(create_table, rows))
    lines = (line.strip("; ") for line in queries.splitlines())
    answers.write_answers(connection, folder, [untied(connection, sql) for sql in lines if sql])


if __name__ == "__main__":
    main()
