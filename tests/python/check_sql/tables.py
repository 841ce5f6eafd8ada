"""Random tables. All have the same columns, with few values each, so that joins and groups find matches."""

import base64
import datetime as dt
import math
import random
import subprocess
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MOMENT = dt.datetime(2024, 2, 28, 23, 30)
PLACE = pa.struct([pa.field("x", pa.int64(), nullable=False), pa.field("label", pa.string())])

# Each column's type, its usual values, and its extreme ones.
COLUMNS = {
    "i": (pa.int32(), range(-2, 6), [2**31 - 1, -(2**31)]),
    "n": (pa.int64(), range(8), [2**40, -(2**40)]),
    "d": (pa.decimal128(9, 2), [Decimal(each) / 4 for each in range(-4, 14)], [Decimal("9999999.99")]),
    "f": (pa.float64(), [0.0, -0.0, 0.5, 1.0, 2.0, 8.2, -3.25], [math.nan, -math.nan, math.inf, -math.inf]),
    "s": (pa.string(), ["", "a", "ab", "b", "A", "a text of over twelve bytes"], ["é", "%", "a\nb"]),
    "b": (pa.bool_(), [False, True], [True]),
    "day": (pa.date32(), [MOMENT.date() + dt.timedelta(days) for days in range(4)], [dt.date(9999, 12, 31)]),
    "ts": (
        pa.timestamp("us"),
        [MOMENT + dt.timedelta(minutes=30 * step) for step in (0, 1, 2, 49, 50)],
        [dt.datetime(9999, 12, 31), dt.datetime(1600, 1, 1, 0, 0, 0, 1)],
    ),
    "u": (pa.uint16(), range(5), [2**16 - 1]),
    "short": (pa.decimal32(5, 1), [Decimal(each) / 2 for each in range(8)], [Decimal("9999.9")]),
    "items": (pa.list_(pa.int64()), [[], [1], [1, 2], [2, None]], [[None]]),
    "place": (PLACE, [{"x": 1, "label": "a"}, {"x": 2, "label": None}], [{"x": 0, "label": ""}]),
    "tiny": (pa.int8(), range(-2, 6), [127, -128]),
    "huge": (pa.uint64(), range(8), [2**64 - 1]),
    "single": (pa.float32(), [0.0, -0.0, 0.5, 1.0, 8.2], [math.nan, math.inf]),
    "wide": (pa.decimal128(20, 3), [Decimal(each) / 8 for each in range(-4, 14)], [Decimal("9" * 12)]),
    "tag": (
        pa.large_string(),
        ["", "a", "ab", "a text of over twelve bytes"],
        ["a text of over twelve bytes, and more"],
    ),
    "clock": (pa.time64("us"), [dt.time(0), dt.time(12), dt.time(18, 30)], [dt.time(23, 59, 59, 999_999)]),
    "stamp": (
        pa.timestamp("ms"),
        [MOMENT + dt.timedelta(minutes=30 * step) for step in range(3)],
        [dt.datetime(1, 1, 1)],
    ),
    "raw": (pa.binary(), [b"", b"a"], [b"\x00\xff"]),
    "pairs": (pa.map_(pa.string(), pa.int64()), [[("k", 1)], [("j", 2), ("k", 3)], []], [[("k", None)]]),
}

# Each table's files: their rows, and the share of their cells that are null.
TABLES = {
    "none": [(0, 0.0)],
    "one": [(1, 0.0)],
    "whole": [(9, 0.0)],
    "small": [(12, 0.2)],
    "parts": [(14, 0.1), (1, 0.9), (8, 0.0), (6, 0.3)],
}

# The files of the table `adopted`, as pyarrow writes them. Each has several row groups, of several pages each.
DELTAS = dict.fromkeys(["i", "n", "day", "ts", "tiny", "huge", "stamp"], "DELTA_BINARY_PACKED")
OTHER_ENCODINGS = {"s": "DELTA_BYTE_ARRAY", "tag": "DELTA_LENGTH_BYTE_ARRAY", "f": "BYTE_STREAM_SPLIT"}
ADOPTED = [
    {"use_dictionary": True, "compression": "zstd", "store_decimal_as_integer": True},
    {"use_dictionary": False, "compression": "snappy"},
    {"use_dictionary": False, "column_encoding": DELTAS | OTHER_ENCODINGS, "data_page_version": "2.0"},
]
MASTER_KEY = bytes(range(16))


PADDED_ROWS = 540_000
PADDED = "CREATE VIEW parts AS SELECT * EXCEPT (pad) FROM padded WHERE pad % 2 = 0"


def rows(chance: random.Random, count: int, nulls: float) -> pa.Table:
    def cell(usual, extreme):
        return None if chance.random() < nulls else chance.choice(extreme if chance.random() < 0.1 else usual)

    return pa.table(
        {name: pa.array([cell(*values) for _ in range(count)], kind) for name, (kind, *values) in COLUMNS.items()}
    )


def run_command(command: Path, folder: Path, *arguments: str) -> None:
    subprocess.run([command, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def publish(chance: random.Random, command: Path, folder: Path) -> dict[str, pa.Table]:
    """Publishes the tables in a new owner's folder, and returns their rows."""

    run_command(command, folder, "init", "--simulate")
    published = {}
    for name, files in TABLES.items():
        pieces = []
        for index, (count, nulls) in enumerate(files):
            piece = rows(chance, count, nulls)
            flags = ["--append", "--merge-columns"] if index else []
            # One file has a partition's value in place of a column, and lacks another column.
            if index == 2:
                piece = piece.drop_columns(["n", "d"])
                flags += ["--partition", "n=9"]
            pq.write_table(piece, folder / "input.parquet")
            run_command(command, folder, "publish", name, "input.parquet", *flags)
            pieces.append(piece.append_column("n", pa.array([9] * count)) if index == 2 else piece)
        published[name] = pa.concat_tables(pieces, promote_options="default")
    published["adopted"] = adopt(chance, command, folder)
    pq.write_table(padded(chance, published["parts"]), folder / "input.parquet")
    run_command(command, folder, "publish", "padded", "input.parquet")
    return published


class LocalKms(pe.KmsClient):
    def wrap_key(self, key, key_id):
        nonce = random.randbytes(12)
        return base64.b64encode(nonce + AESGCM(MASTER_KEY).encrypt(nonce, key, key_id.encode()))


def adopt(chance: random.Random, command: Path, folder: Path) -> pa.Table:
    (folder / "lake").mkdir()
    (folder / "lake.key").write_bytes(MASTER_KEY)
    keys = pe.CryptoFactory(lambda _: LocalKms())
    uniform = pe.EncryptionConfiguration(footer_key="lake", uniform_encryption=True)
    pieces = [rows(chance, 7, 0.15) for _ in ADOPTED]
    for index, (piece, layout) in enumerate(zip(pieces, ADOPTED, strict=True)):
        encryption = keys.file_encryption_properties(pe.KmsConnectionConfig(), uniform)
        sizes = {"row_group_size": 4, "write_batch_size": 2, "data_page_size": 1}
        pq.write_table(piece, folder / f"lake/{index}.parquet", encryption_properties=encryption, **sizes, **layout)
    run_command(command, folder, "key", "import", "lake", "--file", "lake.key")
    run_command(command, folder, "adopt", "adopted", "lake", "--key", "lake")
    return pa.concat_tables(pieces)


def padded(chance: random.Random, kept: pa.Table) -> pa.Table:
    """The same rows, scattered among enough others to be worth workers. `PADDED` finds them again."""
    others = rows(chance, 1000, 0.1)
    indexes = chance.choices(range(len(kept), len(kept) + len(others)), k=PADDED_ROWS)
    pad = [2 * place + 1 for place in range(PADDED_ROWS)]
    for index, place in enumerate(chance.sample(range(PADDED_ROWS), len(kept))):
        indexes[place], pad[place] = index, 2 * place
    return pa.concat_tables([kept, others]).take(indexes).append_column("pad", pa.array(pad))
