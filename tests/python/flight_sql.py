"""Queries `people` through the proxy at the given address, with the ADBC Flight SQL driver."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions, dbapi

TOKEN = Path("proxy.token").read_text()
MANY = "(SELECT unnest(range(1, 500001)) AS value)"
ENDLESS = "SELECT value FROM (SELECT unnest(range(1000000)) AS value), (SELECT unnest(range(1000000)))"


class Relay:
    """A way to the proxy that can be cut."""

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.tools: list[socket.socket] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        host, port = sys.argv[1].split(":")
        while True:
            tool, _ = self.listener.accept()
            proxy = socket.create_connection((host, int(port)))
            self.tools.append(tool)
            for ends in ((tool, proxy), (proxy, tool)):
                threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def cut(self) -> None:
        while self.tools:
            # A tool that has left needs no cut.
            with suppress(OSError):
                self.tools.pop().shutdown(socket.SHUT_RDWR)


def connect(token: str | None = TOKEN, address: str = sys.argv[1]) -> dbapi.Connection:
    header = {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"} if token else {}
    return dbapi.connect(f"grpc://{address}", db_kwargs=header, autocommit=True)


def rows(connection: dbapi.Connection, sql: str, parameters: object = None) -> list:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


@contextmanager
def fails(reason: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if reason not in str(error):
            raise
    else:
        raise AssertionError(f"nothing failed with {reason}")


for wrong in (None, TOKEN[:-1], TOKEN + "0"):
    with fails("Unauthenticated"), connect(wrong) as stranger:
        rows(stranger, "SELECT * FROM people")

with connect() as connection, connect() as other:
    sql = "SELECT name, salary, hired FROM people WHERE id > 2 ORDER BY id"
    expected = {
        "name": ['Zoë, "Z"', "Lin"],
        "salary": [Decimal("42000.25"), None],
        "hired": [date(2022, 1, 1), date(2023, 1, 1)],
    }
    assert pd.read_sql(sql, connection).to_dict("list") == expected
    assert pl.read_database(sql, connection).to_dict(as_series=False) == expected
    assert list(pd.read_sql("SELECT id FROM people WHERE id > 9", connection).columns) == ["id"]
    large = pl.read_database(f"SELECT value, 'row ' || value AS text FROM {MANY}", connection)
    assert (large["value"].sum(), large["text"].n_unique()) == (125000250000, 500000)

    by_position = "SELECT id FROM people WHERE id < $2 AND name = $1"
    assert rows(connection, by_position, ("O'Brien", 3)) == [(2,)]
    assert rows(connection, by_position, ("' OR true --", 3)) == []
    by_name = pa.record_batch({"id": [3], "day": [date(2020, 6, 30)]})
    assert rows(connection, "SELECT id FROM people WHERE hired > $day AND id < $id", by_name) == [(2,)]
    with fails("do not match the parameters"):
        rows(connection, by_position, ("Ada",))

    with fails("peple"):
        rows(connection, "SELECT * FROM peple")
    with fails("Divide by zero"):
        rows(connection, f"SELECT 1 / (value - 400000) FROM {MANY}")

    # A view is the connection's, also while another result is open, and no other connection's.
    rows(connection, "CREATE VIEW north AS SELECT * FROM people WHERE region = 'north'")
    with connection.cursor() as unfinished:
        unfinished.execute(ENDLESS)
        assert len(unfinished.fetchone()) == 1
        assert rows(connection, "SELECT count(*) FROM north") == [(2,)]
    assert rows(connection, "SELECT count(*) FROM north") == [(2,)]
    with fails("north"):
        rows(other, "SELECT count(*) FROM north")

    assert connection.adbc_get_info()["vendor_name"] == "enclave-query"
    assert connection.adbc_get_table_types() == ["TABLE"]
    assert connection.adbc_get_table_schema("people").names == ["id", "name", "region", "salary", "hired"]
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    [table] = schema["db_schema_tables"]
    full_name = ".".join([catalog["catalog_name"], schema["db_schema_name"], table["table_name"]])
    assert rows(connection, f"SELECT count(*) FROM {full_name}") == [(4,)]

# A second session could not make the same temporary table.
with connect() as connection:
    rows(connection, "CREATE TEMP TABLE lots AS SELECT id, random() AS lot FROM people")
    assert rows(connection, "SELECT count(*) FROM lots") == [(4,)]
    with connection.cursor() as endless:
        endless.execute(ENDLESS)
        with fails("temporary tables is busy"):
            rows(connection, "SELECT count(*) FROM lots")

# gRPC reconnects silently. That is fine only if there was nothing to lose.
relay = Relay()
with connect(address=relay.address) as connection:

    def cut() -> None:
        relay.cut()
        # The first call may still find the broken connection.
        with suppress(dbapi.Error):
            rows(connection, "SELECT 1")

    rows(connection, "SELECT FROM people")
    cut()
    assert rows(connection, "SELECT count(*) FROM people") == [(4,)]
    rows(connection, "CREATE VIEW people AS SELECT 1 AS id")
    assert rows(connection, "SELECT count(*) FROM people") == [(1,)]
    cut()
    with fails("views and settings are lost"):
        rows(connection, "SELECT count(*) FROM people")

with connect(address=relay.address) as connection:
    rows(connection, "SET TIME ZONE = 'Asia/Tokyo'")
    cut()
    with fails("views and settings are lost"):
        rows(connection, "SELECT now()")
