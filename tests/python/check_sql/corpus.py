"""Runs the query files of SQLite's sqllogictest corpus in the enclave, and compares with the answers in them."""

import argparse
import collections
import hashlib
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from engines import Enclave
from tables import run_command

# The files mark what each engine does differently by design. Ours is nearest to this one.
DIALECT = "postgresql"
TYPES = {"INT": pa.int32(), "FLO": pa.float64(), "REA": pa.float64(), "TEX": pa.string(), "VAR": pa.string()}


def records(path: Path) -> Iterator[tuple[list[str], str, list[str]]]:
    """The heading, the SQL and the answer of each record that is meant for us."""
    for text in path.read_text().split("\n\n"):
        lines = [line for line in text.splitlines() if line and not line.startswith("#")]
        applies = True
        while lines and lines[0].startswith(("skipif", "onlyif")):
            condition, engine, *_ = lines.pop(0).split()
            applies &= (engine == DIALECT) == (condition == "onlyif")
        if applies and lines:
            sql, _, answer = "\n".join(lines[1:]).partition("\n----")
            yield lines[0].split(), sql, answer.splitlines()[1:]


def publish(database: sqlite3.Connection, command: Path, folder: Path) -> None:
    for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        columns = database.execute("SELECT name, type FROM pragma_table_info(?)", [name]).fetchall()
        schema = pa.schema((column, TYPES[kind.upper()[:3]]) for column, kind in columns)
        rows = [dict(zip(schema.names, row, strict=True)) for row in database.execute(f'SELECT * FROM "{name}"')]
        pq.write_table(pa.Table.from_pylist(rows, schema), folder / "input.parquet")
        run_command(command, folder, "publish", name, "input.parquet")


def spelled(text: str, kind: str) -> str:
    """A value as the files write it, under a column's type: integer, real or text."""
    if text == "NULL" or kind == "T":
        return text or "(empty)"
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
    except InvalidOperation:
        # The files have SQLite's reading of a text as a number.
        number = Decimal(0)
    return str(int(number)) if kind == "I" else f"{float(number) + 0.0:.3f}"


def agree(rows: list[list[str]], kinds: str, order: str, answer: list[str]) -> bool:
    rows = [[spelled(text, kind) for text, kind in zip(row, kinds, strict=True)] for row in rows]
    values = [value for row in (sorted(rows) if order == "rowsort" else rows) for value in row]
    if order == "valuesort":
        values.sort()
    digest = hashlib.md5("".join(f"{value}\n" for value in values).encode()).hexdigest()
    return answer in (values, [f"{len(values)} values hashing to {digest}"])


def check(path: Path, command: Path, probe: Path, folder: Path, every: int) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    database = sqlite3.connect(":memory:")
    run_command(command, folder, "init", "--simulate")
    enclave = None
    for number, (heading, sql, answer) in enumerate(records(path)):
        if heading[0] == "halt":
            break
        if heading[0] == "statement" and enclave:
            counts["files cut short, where they change their tables"] += 1
            break
        if heading == ["statement", "ok"]:
            database.execute(sql)
        if heading[0] != "query" or number % every:
            continue
        if not enclave:
            publish(database, command, folder)
            enclave = Enclave(command, probe, folder, "warm", [])
        found = enclave.run(sql)
        counts["compared"] += 1
        if found.error and not found.is_bug:
            counts["refused"] += 1
            counts[f"refused: {found.error[:60]}"] += 1
        elif found.error or not agree(found.rows, heading[1], heading[2], answer):
            counts["different"] += 1
            print(f"# {path}: {found.error or found.rows[:8]}", sql, "----", *answer[:8], sep="\n", flush=True)
    if enclave:
        enclave.close()
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask check-corpus", description=__doc__)
    parser.add_argument("command", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("probe", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("corpus", type=Path, help="a folder with .test files, at any depth")
    parser.add_argument("--every", type=int, default=1, help="run only one query in so many")
    arguments = parser.parse_args()

    counts: collections.Counter[str] = collections.Counter()
    for path in sorted(arguments.corpus.rglob("*.test")):
        with tempfile.TemporaryDirectory() as folder:
            counts += check(path, arguments.command, arguments.probe, Path(folder), arguments.every)
    for what, count in counts.most_common(25):
        print(f"{count:8} {what}")
    return 0 if counts["compared"] and not counts["different"] else 1


sys.exit(main())
