"""Runs queries in another engine. Each line of stdin is SQL as a JSON string, and gets a report as a line of JSON."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import answers
import pyarrow as pa

Engine = Callable[[str], pa.Table]


class Tables(NamedTuple):
    files: list[Path]
    codec: Literal["snappy", "lz4", "zstd", "uncompressed"]
    own_layout: bool

    def written_by(self, engine: str, copy: Callable[[Path, Path], object]) -> list[Path]:
        """The files, or for an engine's own layout its copies of them, which are kept for the next run."""
        if not self.own_layout:
            return self.files
        copies = [file.parent / f"{engine}-{self.codec}" / file.name for file in self.files]
        for file, own in zip(self.files, copies, strict=True):
            if not own.exists():
                own.parent.mkdir(exist_ok=True)
                draft = own.with_suffix(".draft.parquet")
                copy(file, draft)
                draft.rename(own)
        return copies


def datafusion(tables: Tables, threads: int) -> Engine:
    os.environ["TOKIO_WORKER_THREADS"] = str(threads)
    from datafusion import SessionConfig, SessionContext

    # Without exact literals, its answer to Q6 is wrong.
    config = SessionConfig({"datafusion.sql_parser.parse_float_as_decimal": "true"})
    context = SessionContext(config.with_target_partitions(threads))
    copies = tables.written_by(
        "datafusion", lambda old, new: context.read_parquet(old).write_parquet(new, tables.codec)
    )
    for file in copies:
        context.register_parquet(file.stem, file)
    return lambda sql: context.sql(sql).to_arrow_table()


def duckdb(tables: Tables, threads: int, is_encrypted: bool) -> Engine:
    connection = answers.connect()
    connection.execute(f"SET threads = {threads}")
    # The key is public, so it does not matter that the built-in cipher draws weak nonces.
    connection.execute("SET force_mbedtls_unsafe = true; PRAGMA add_parquet_key('key', '0123456789012345')")
    encryption = "{footer_key: 'key'}"

    def copy(old: Path, new: Path) -> None:
        options = f"FORMAT parquet, COMPRESSION {tables.codec}"
        if is_encrypted:
            options += f", ENCRYPTION_CONFIG {encryption}"
        connection.execute(f"COPY (FROM read_parquet({quoted(old)})) TO {quoted(new)} ({options})")

    if is_encrypted:
        files = tables._replace(own_layout=True).written_by("duckdb-encrypted", copy)
        options = f", encryption_config = {encryption}"
    else:
        files = tables.written_by("duckdb", copy)
        options = ""
    for file in files:
        connection.execute(f"CREATE VIEW {file.stem} AS FROM read_parquet({quoted(file)}{options})")
    return lambda sql: connection.sql(sql).to_arrow_table()


def polars(tables: Tables, threads: int, in_memory: bool) -> Engine:
    os.environ["POLARS_MAX_THREADS"] = str(threads)
    import polars as pl

    files = tables.written_by(
        "polars", lambda old, new: pl.scan_parquet(old).sink_parquet(new, compression=tables.codec)
    )
    frames = {file.stem: pl.read_parquet(file).lazy() if in_memory else pl.scan_parquet(file) for file in files}
    context = pl.SQLContext(frames)
    return lambda sql: context.execute(sql).collect().to_arrow()


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


ENGINES: dict[str, Callable[[Tables, int], Engine]] = {
    "DataFusion": datafusion,
    "DuckDB": lambda tables, threads: duckdb(tables, threads, is_encrypted=False),
    "DuckDB, encrypted": lambda tables, threads: duckdb(tables, threads, is_encrypted=True),
    "Polars": lambda tables, threads: polars(tables, threads, in_memory=False),
    "Polars, in memory": lambda tables, threads: polars(tables, threads, in_memory=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("threads", type=int)
    parser.add_argument("codec", help="of the copies that an engine writes")
    parser.add_argument("folder", type=Path, help="has a TABLE.parquet for each table")
    parser.add_argument("--own-layout", action="store_true", help="read copies that the engine itself wrote")
    parser.add_argument("--null", default="", help="the text of a null")
    arguments = parser.parse_args()

    files = sorted(arguments.folder.glob("*.parquet"))
    tables = Tables(files, arguments.codec.replace("none", "uncompressed"), arguments.own_layout)
    run = ENGINES[arguments.engine](tables, arguments.threads)
    for line in sys.stdin:
        start = time.perf_counter()
        table = run(json.loads(line))
        seconds = time.perf_counter() - start
        columns = [[answers.text(cell, arguments.null) for cell in column.to_pylist()] for column in table.columns]
        print(json.dumps({"seconds": seconds, "rows": list(zip(*columns, strict=True))}), flush=True)


if __name__ == "__main__":
    main()
