"""What the suites' generators share: DuckDB as the enclave's oracle, and the file of queries and their answers."""

import datetime
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import duckdb

NULL = "NULL"


class Query(NamedTuple):
    sql: str
    untied: str | None = None
    """The same with every tie broken, if `sql` has several right answers."""


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    # The standard leaves both open. These are the choices of PostgreSQL and of the enclave.
    connection.execute("SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    return connection


def add_random_numbers(connection: duckdb.DuckDBPyConnection) -> None:
    """Each takes a key, such as a row's number, and the number of a stream. Equal arguments give equal results."""
    connection.execute("""
        CREATE MACRO bits(key, stream) AS (hash(key::BIGINT * 1000 + stream) >> 1)::BIGINT;
        CREATE MACRO fraction(key, stream) AS bits(key, stream) / 2.0::DOUBLE ** 63;
        CREATE MACRO uniform(key, stream, count) AS 1 + bits(key, stream) % count;
        CREATE MACRO skewed(key, stream, count) AS floor((count + 1) ** fraction(key, stream))::BIGINT;
    """)


def write_table(connection: duckdb.DuckDBPyConnection, folder: Path, table: str, rows: str) -> None:
    file = str(folder / f"{table}.parquet")
    connection.sql(rows).write_parquet(file)
    connection.read_parquet(file).create_view(table)


def write_answers(connection: duckdb.DuckDBPyConnection, folder: Path, queries: Iterable[Query]) -> None:
    """Writes `answers.json`, which also marks the folder as whole."""
    answers = []
    for number, query in enumerate(queries, start=1):
        rows = connection.sql(query.untied or query.sql).fetchall()
        cells = [[text(cell, NULL) for cell in row] for row in rows]
        answers.append({"number": number, **query._asdict(), "rows": cells})
    draft = folder / "answers.draft"
    draft.write_text(json.dumps(answers))
    draft.rename(folder / "answers.json")


def text(cell: object, null: str) -> str:
    """As Arrow prints it."""
    if cell is None:
        return null
    return cell.isoformat() if isinstance(cell, datetime.datetime) else str(cell)
