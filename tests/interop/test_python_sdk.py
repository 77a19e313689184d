"""The Python SDK, against `grebe serve` and through the standby of a TLS cluster."""

import asyncio
import importlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import grebe
import pandas
import polars
import pyarrow as pa
import pytest
from api import MOR, ROOT, connect, events, until_caught_up, values
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from server import free_port, write_certificates


@pytest.fixture
def db(deployment):
    with connect(deployment) as client:
        yield client


def test_the_four_kinds_of_query(db, name, kind):
    db.execute(
        f"CREATE TABLE {name} (id BIGINT, v STRING) TBLPROPERTIES (type='{kind}', primaryKey='id')"
    )
    first = db.upsert(name, pa.table({"id": [1, 2], "v": ["a", "b"]}))
    second = db.upsert(name, pa.record_batch({"id": [1, 3], "v": ["A", "c"]}))
    db.delete(name, pa.table({"id": [2]}))

    def seen(source):
        return "".join(values(db, f"SELECT v FROM {source} ORDER BY id"))

    assert seen(name) == "Ac"
    assert seen(f"hudi_query('{name}', 'read_optimized')") == {"cow": "Ac", "mor": "ab"}[kind]
    assert seen(f"{name} TIMESTAMP AS OF '{second.requested_time}'") == "Abc"
    assert seen(f"hudi_table_changes('{name}', 'latest_state', '{first.completion_time}')") == "Ac"
    stamp = values(db, f"SELECT _hoodie_commit_time FROM {name} WHERE id = 3")
    assert stamp == [second.requested_time]


def test_partial_upserts_and_deletes_obey_ordering(db, name):
    db.execute(
        f"CREATE TABLE {name} (id BIGINT, a STRING, b STRING, ts BIGINT) "
        "TBLPROPERTIES (type = 'mor', primaryKey = 'id', orderingFields = 'ts')"
    )
    db.upsert(name, pa.table({"id": [1, 2, 3], "a": ["a"] * 3, "b": ["b"] * 3, "ts": [5] * 3}))
    db.upsert(name, pa.table({"id": [1], "b": ["B"], "ts": [6]}), partial=True)
    db.delete(name, pa.table({"id": [2, 3], "ts": [4, 6]}))
    assert values(db, f"SELECT * FROM {name} ORDER BY id") == [(1, "a", "B", 6), (2, "a", "b", 5)]


def test_frames_are_taken_as_they_are(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT, v STRING) {MOR}")
    db.upsert(name, pandas.DataFrame({"id": [1], "v": ["a"]}))
    db.upsert(name, polars.DataFrame({"id": [2], "v": ["b"]}))
    assert values(db, f"SELECT * FROM {name} ORDER BY id") == [(1, "a"), (2, "b")]


def test_parameters_stay_values(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT, v STRING, fare DECIMAL(10,2)) {MOR}")
    insert, text = f"INSERT INTO {name} VALUES (?, ?, ?)", "'); DROP TABLE x; --"
    assert db.execute(insert, [1, text, Decimal("1.50")]) == 1
    assert db.execute(insert, pa.table({"a": [2, 3], "b": ["x", None], "c": [None, None]})) == 2
    found = db.query(f"SELECT id, fare FROM {name} WHERE v = $1", (text,))
    assert found.to_pylist() == [{"id": 1, "fare": Decimal("1.50")}]
    assert db.query(f"SELECT id FROM {name} WHERE id = ?", [9]).schema.names == ["id"]
    with pytest.raises(grebe.InvalidArgument):
        db.execute(insert, [4])


def test_a_write_larger_than_a_message_is_one_commit(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT, v STRING) {MOR}")
    rows = {"id": list(range(20)), "v": [chr(97 + it) * (1 << 20) for it in range(20)]}
    with pytest.raises(grebe.InvalidArgument):
        db.upsert(name, pa.table(rows | {"id": [*range(19), None]}))
    assert values(db, f"SELECT count(*) FROM {name}") == [0]

    written = db.upsert(name, pa.table(rows))
    stamps = values(db, f"SELECT DISTINCT _hoodie_commit_time FROM {name}")
    assert stamps == [written.requested_time]
    batches = list(db.stream(f"SELECT * FROM {name} ORDER BY id"))
    assert len(batches) > 4
    assert pa.Table.from_batches(batches).to_pydict() == rows


def test_threads_share_a_client_and_lose_no_write(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT) TBLPROPERTIES (type = 'mor')")
    with db.subscribe(name) as subscription, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda it: db.upsert(name, pa.table({"id": [it]})), range(24)))
        seen = []
        while len(seen) < 24:
            seen += events(until_caught_up(subscription))
    assert sorted(seen) == [("i", it) for it in range(24)]
    assert values(db, f"SELECT id FROM {name} ORDER BY id") == list(range(24))


def test_the_session_holds_a_database_and_a_transaction(db, name):
    db.execute(f"CREATE DATABASE {name}")
    db.execute(f"USE {name}")
    db.execute(f"CREATE TABLE t (id BIGINT) {MOR}")
    row = pa.table({"id": [1]})
    with pytest.raises(grebe.InvalidArgument, match="USE applies only to SQL"):
        db.upsert("t", row)
    db.execute("BEGIN")
    db.execute("INSERT INTO t VALUES (2)")
    with pytest.raises(grebe.InvalidArgument, match="would commit by itself"):
        db.upsert(f"{name}.t", row)
    db.execute("ROLLBACK")
    db.upsert(f"{name}.t", row)
    assert values(db, "SELECT id FROM t") == [1]


def test_errors_have_their_kind_and_cause(db, name):
    create = f"CREATE TABLE {name} (id BIGINT, small INT) {MOR}"
    db.execute(create)
    too_big = pa.table({"id": [1], "small": [1 << 40]})
    for kind, cause, call in [
        (grebe.AlreadyExists, name, lambda: db.execute(create)),
        (grebe.NotFound, "nowhere", lambda: db.query("SELECT * FROM nowhere")),
        (grebe.NotFound, "nowhere", lambda: db.upsert("nowhere", too_big)),
        (grebe.NotFound, "nowhere", lambda: db.subscribe("nowhere")),
        (grebe.NotFound, "nowhere", lambda: db.producer("nowhere", "p").last_sequence()),
        (grebe.InvalidArgument, "syntax", lambda: db.stream("SELEC 1")),
        (grebe.InvalidArgument, "small", lambda: db.upsert(name, too_big)),
        (
            grebe.InvalidArgument,
            "typo",
            lambda: db.upsert(name, pa.table({"id": [1], "typo": [1]})),
        ),
        (grebe.InvalidArgument, "token", lambda: db.subscribe(name, resume_token="x")),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    assert values(db, f"SELECT count(*) FROM {name}") == [0]


def test_credentials_and_trust(secure_cluster, name, tmp_path):
    url, ca = secure_cluster.url, secure_cluster.ca_file
    with grebe.connect(url, tls_ca=ca, token=secure_cluster.token) as robot:
        robot.execute(f"CREATE TABLE {name} (id BIGINT) {MOR}")
    with connect(secure_cluster, "reader") as reader:
        assert events(until_caught_up(reader.subscribe(name, after="earliest"))) == []
        with pytest.raises(grebe.PermissionDenied):
            reader.upsert(name, pa.table({"id": [1]}))
        with pytest.raises(grebe.PermissionDenied):
            reader.execute(f"INSERT INTO {name} VALUES (1)")
    with connect(secure_cluster, password="wrong") as other, pytest.raises(grebe.Unauthenticated):
        other.query("SELECT 1")
    with pytest.raises(grebe.Unavailable):
        connect(secure_cluster, tls_ca=write_certificates(tmp_path)[0])
    with pytest.raises(grebe.InvalidArgument, match="the scheme must be grpc\\+tls"):
        connect(secure_cluster, servers=url.replace("+tls", ""))


def test_a_server_that_is_down_is_passed_over(deployment):
    down = deployment.url.replace(str(deployment.port), str(free_port()))
    with connect(deployment, servers=[down, deployment.url]) as db:
        assert values(db, "SELECT 1") == [1]
    with pytest.raises(grebe.Unavailable, match="cannot reach"):
        connect(deployment, servers=down)


def test_retries_end_and_say_that_nothing_was_sent(own_server):
    with connect(own_server, retry_for=0.5) as db:
        own_server.kill()
        with pytest.raises(grebe.Unavailable):
            db.query("SELECT 1")
        with pytest.raises(grebe.Unavailable):
            db.upsert("t", pa.table({"id": [1]}))


@pytest.mark.parametrize("file", ["common", "sql", "subscribe", "write"])
def test_the_generated_messages_are_those_of_proto(file, tmp_path):
    output = tmp_path / "descriptors"
    command = ["protoc", f"-I{ROOT / 'proto'}", f"-o{output}", f"grebe/v1/{file}.proto"]
    subprocess.run(command, check=True)
    (expected,) = FileDescriptorSet.FromString(output.read_bytes()).file
    for message in expected.message_type:
        for field in message.field:
            field.ClearField("json_name")
    generated = importlib.import_module(f"grebe.v1.{file}_pb2").DESCRIPTOR.serialized_pb
    assert type(expected).FromString(generated) == expected


def test_lists_of_dicts_and_filtered_frames(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, v STRING, price DECIMAL(6,2))")
    db.upsert(name, [{"id": 1}, {"id": 2, "v": "b", "price": Decimal("1.5")}])
    frame = pandas.DataFrame({"id": [3, 4, 5, 6], "v": list("cdef")})
    db.upsert(name, frame[frame.id != 4])
    db.upsert(name, frame.set_index("id").head(2).assign(v="x"))
    db.delete(name, [{"id": 5}, {"id": 6}])
    db.upsert(name, [])
    db.upsert(name, [], partial=True)
    db.delete(name, [])
    expected = [(1, None, None), (2, "b", Decimal("1.50")), (3, "x", None), (4, "x", None)]
    assert values(db, f"SELECT * FROM {name} ORDER BY id") == expected
    with pytest.raises(grebe.InvalidArgument, match="same keys"):
        db.upsert(name, [{"id": 1, "v": "a"}, {"id": 2}], partial=True)
    with pytest.raises(grebe.InvalidArgument, match="column id"):
        db.upsert(name, [{"id": 1}, {"id": "x"}])


def test_asyncio(server, name):
    async def play():
        async with await grebe.aio.connect(server.url) as db:
            await db.execute(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY)")
            async with await db.subscribe(name) as feed:
                await anext(feed)
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(feed), 0.2)
                await asyncio.gather(*(db.upsert(name, [{"id": n}]) for n in range(40)))
                seen = 0
                while seen < 40:
                    seen += (await anext(feed)).rows.num_rows
            await db.producer(name, "p").delete([{"id": 0}], sequence=3)
            assert await db.producer(name, "p").last_sequence() == 3
            return [batch.num_rows async for batch in db.stream(f"SELECT * FROM {name}")]

    assert sum(asyncio.run(play())) == 39
