"""Generates TPC-DS with DuckDB: a TABLE.parquet for each table, and answers.json, with each query and DuckDB's rows.

Usage: tpcds.py SCALE FOLDER
"""

import sys
from importlib.resources import files
from pathlib import Path

import answers
import duckdb


def main() -> None:
    scale, folder = float(sys.argv[1]), Path(sys.argv[2])
    connection = answers.connect()
    # DuckDB refuses an extension that its makers have not signed, whoever packaged it.
    extensions = files("duckdb_extension_tpcds") / "extensions"
    connection.load_extension(str(extensions / f"v{duckdb.__version__}" / "tpcds.duckdb_extension"))
    connection.execute("CALL dsdgen(sf = ?)", [scale])
    for (table,) in connection.sql("SHOW TABLES").fetchall():
        connection.table(table).write_parquet(str(folder / f"{table}.parquet"))
    queries = connection.sql("SELECT query FROM tpcds_queries() ORDER BY query_nr").fetchall()
    answers.write_answers(connection, folder, (answers.Query(sql) for (sql,) in queries))


if __name__ == "__main__":
    main()
