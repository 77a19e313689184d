"""Ingests that create or replace a table, through the stock ADBC driver, with Spark as a reader."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from pyarrow import flight
from raw_flight import RawClient, field
from readers import read_with_spark, rows_of

TABLE = """(id BIGINT, day STRING, ts BIGINT, v STRING) PARTITIONED BY (day)
    TBLPROPERTIES (type = '{kind}', primaryKey = 'id', orderingFields = 'ts')"""
OLD = [(1, "mon", 6, "b"), (2, "tue", 5, "a")]


def read(server, name):
    return rows_of(server.query(f"SELECT * FROM {name}").to_batches())


def fill(server, name, kind="mor"):
    server.query(f"CREATE TABLE {name} {TABLE.format(kind=kind)}")
    server.query(f"INSERT INTO {name} VALUES (1, 'mon', 5, 'a'), (2, 'tue', 5, 'a')")
    server.query(f"INSERT INTO {name} VALUES (1, 'mon', 6, 'b')")


def numbers(ids, ts, v):
    """Rows of the same key, ordering and partitioning, whose `v` is no longer text."""
    count = len(ids)
    return pa.table({"id": ids, "day": ["mon"] * count, "ts": [ts] * count, "v": [v] * count})


def failing_after(data, go_on=lambda: None):
    def batches():
        yield from data.to_batches()
        go_on()
        raise OSError("the source failed")

    return pa.RecordBatchReader.from_batches(data.schema, batches())


def replace_with_options(server, name, data, options):
    """ADBC sends no options, so this spells the command out."""
    create_or_replace, options_tag = b"\x08\x01\x10\x03", b"\xc2\x3e"
    ingest = field(1, create_or_replace) + field(2, name.encode())
    for option, value in options.items():
        entry = field(1, option.encode()) + field(2, value.encode())
        ingest += options_tag + bytes([len(entry)]) + entry
    kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementIngest"
    descriptor = flight.FlightDescriptor.for_command(field(1, kind) + field(2, ingest))
    writer, _ = RawClient(server).flight.do_put(descriptor, data.schema)
    with writer:
        writer.write_table(data)


def test_a_client_that_fails_takes_no_rows_of_another_with_it(deployment, name):
    def ingest(table, data):
        with deployment.connect("writer") as connection, connection.cursor() as cursor:
            return cursor.adbc_ingest(table, data, mode="create_append")

    def succeed(table, barrier):
        barrier.wait()
        return ingest(table, pa.table({"id": [2]}))

    tables = [f"{name}_{attempt}" for attempt in range(20)]
    with ThreadPoolExecutor(2) as pool:
        for table in tables:
            barrier = threading.Barrier(2, timeout=90)
            failure = pool.submit(ingest, table, failing_after(pa.table({"id": [1]}), barrier.wait))
            assert pool.submit(succeed, table, barrier).result() == 1
            assert isinstance(failure.exception(), Error | OSError)
    assert [read(deployment, table) for table in tables] == [[(2,)]] * len(tables)


def test_upserts_go_on_by_the_key_and_ordering_of_a_replaced_table(deployment, name):
    fill(deployment, name)
    definition = deployment.query(f"SHOW TBLPROPERTIES {name}").to_pylist()
    deployment.ingest(name, numbers([1, 3], 2, 1.5), "replace")
    deployment.ingest(name, numbers([1], 3, 2.5))
    deployment.ingest(name, numbers([3], 1, 3.5))
    rows = deployment.query(f"SELECT id, v, _hoodie_partition_path FROM {name} ORDER BY id")
    assert [tuple(it.values()) for it in rows.to_pylist()] == [
        (1, 2.5, "day=mon"),
        (3, 1.5, "day=mon"),
    ]
    after = deployment.query(f"SHOW TBLPROPERTIES {name}").to_pylist()
    assert sorted(after, key=str) == sorted(definition, key=str)


def test_a_replace_that_fails_or_is_rolled_back_leaves_the_table(deployment, name):
    fill(deployment, name)
    for bad in [failing_after(numbers([3], 1, 1.5)), numbers([3, None], 1, 1.5)]:
        with pytest.raises((Error, OSError)):
            deployment.ingest(name, bad, "replace")
        assert read(deployment, name) == OLD

    with deployment.connect("writer", autocommit=False) as connection:
        for end, expected in [
            (connection.rollback, OLD),
            (connection.commit, [(3, "mon", 1, 7), (4, "mon", 2, 8)]),
        ]:
            with connection.cursor() as cursor:
                cursor.adbc_ingest(name, numbers([3, 4], 1, 7), mode="replace")
                cursor.adbc_ingest(name, numbers([4], 2, 8), mode="append")
            assert read(deployment, name) == OLD
            end()
            assert read(deployment, name) == expected


def test_spark_finds_a_replaced_table_in_its_folder(server, spark, name, kind):
    fill(server, name, kind)
    folder = server.warehouse / "default" / name

    def check(expected):
        assert read(server, name) == expected
        assert read_with_spark(spark, folder) == expected

    server.ingest(name, numbers([1, 3], 1, 7), "replace")
    server.ingest(name, numbers([3], 2, 8))
    check([(1, "mon", 1, 7), (3, "mon", 2, 8)])

    server.ingest(name, pa.table({"id": ["x", "y"], "n": [1, 2]}), "replace")
    server.ingest(name, pa.table({"id": ["y"], "n": [3]}))
    check([("x", 1), ("y", 3)])

    server.query(f"DETACH TABLE {name}")
    server.query(f"CREATE TABLE {name} USING hudi LOCATION '{folder}'")
    server.ingest(name, pa.table({"id": ["x"], "n": [4]}))
    check([("x", 4), ("y", 3)])


def test_spark_follows_a_change_of_type_and_partitioning(server, spark, name, kind):
    other = {"cow": "mor", "mor": "cow"}[kind]
    server.query(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY) TBLPROPERTIES (type = '{kind}')")
    for _ in range(2):
        server.query(f"INSERT INTO {name} VALUES (1), (2)")
    options = {"type": other, "grebe.partitioned_by": "day"}
    replace_with_options(server, name, numbers([1, 3], 1, 7), options)
    server.ingest(name, numbers([3], 2, 8))
    expected = [(1, "mon", 1, 7), (3, "mon", 2, 8)]
    assert read(server, name) == expected
    assert read_with_spark(spark, server.warehouse / "default" / name) == expected
