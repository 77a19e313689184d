"""Each message of a topic is applied once, or is named as bad."""

import contextlib
import datetime as dt
import json
import os
import random
import threading
import time
from decimal import Decimal

import pytest
from adbc_driver_flightsql import dbapi
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from kafka import PASSWORD, USER, Broker, Registry
from readers import read_with_spark
from server import SecureCluster, Server, wait_for
from sources import await_status, kill_grebe, status, with_

UNAVAILABLE = "__debezium_unavailable_value"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    jars = os.environ.get("KAFKA_JARS") or pytest.fail("run this suite with ./x interop")
    with Broker(jars, tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def consume(broker, server, name):
    """The source and its table are both called `name`."""

    def create(topic, **options):
        given = with_({"topic": topic, **options})
        server.query(f"CREATE SOURCE {name} FROM KAFKA '{broker.address}' INTO {name} {given}")

    yield create
    server.query(f"DROP SOURCE IF EXISTS {name}")


def await_rows(server, table, expected, columns="*"):
    found = []

    def are_there():
        rows = server.query(f"SELECT {columns} FROM {table} ORDER BY 1").to_pylist()
        found[:] = [tuple(row.values()) for row in rows]
        return found == expected

    with contextlib.suppress(AssertionError):
        wait_for("the rows", are_there)
    assert found == expected, server.query("SHOW SOURCES")["error"]


def test_json_with_new_fields_partitions_and_tombstones(broker, server, name, consume):
    topic = broker.topic()
    broker.send(topic, {"id": 1, "price": 0.25, "later": None, "at": {"x": 1}}, {"id": 2})
    consume(topic, key="id")
    await_rows(server, name, [(1, 0.25, {"x": 1}), (2, None, None)])
    broker.send(
        topic, {"id": 1, "price": 0.125, "later": 7, "at": {"x": 2, "y": "a"}}, (b"2", None)
    )
    await_rows(server, name, [(1, 0.125, {"x": 2, "y": "a"}, 7)])
    broker.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_for(
        "the partition", lambda: len(broker.admin.list_topics(topic).topics[topic].partitions) == 2
    )
    broker.send(topic, {"id": 3}, ({"id": 1}, None), partition=1)
    await_rows(server, name, [(3,)], "id")
    assert status(server, name)["position"] == "0:4,1:2"


def test_a_backlog_of_many_batches(broker, server, name, consume):
    topic, count = broker.topic(), 90_000
    broker.send(topic, *({"n": n} for n in range(count)))
    consume(topic)
    await_rows(server, name, [(count, count)], "count(*) AS a, count(DISTINCT n)")


def test_only_committed_messages_count(broker, server, name, consume):
    topic, producer = broker.topic(), broker.producer(**{"transactional.id": name})
    consume(topic)
    producer.init_transactions()
    for n, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"n": n}))
        producer.flush()
        end()
    await_rows(server, name, [(1,), (3,)])
    wait_for("the last marker", lambda: status(server, name)["position"] == "0:8")


def test_a_bad_message_stops_the_source_or_is_rejected(broker, server, name, consume):
    topic = broker.topic()
    server.query(f"CREATE TABLE {name} (id INT PRIMARY KEY, n INT)")
    bad = [b"{", {"id": 3, "n": "many"}, {"n": 1}, b"\xff", [1], {}, (None, None)]
    broker.send(topic, {"id": 1}, *bad, {"id": 2, "n": 2})
    consume(topic)
    await_status(server, name, "failed", f"topic {topic}, partition 0, offset 1:")
    await_rows(server, name, [(1, None)])
    server.query(f"ALTER SOURCE {name} SET (rejects = '{name}_rejects')")
    await_rows(server, name, [(1, None), (2, 2)])
    await_rows(server, f"{name}_rejects", [(at + 1,) for at in range(len(bad))], "kafka_offset")
    [first] = server.query(f"SELECT * FROM {name}_rejects WHERE kafka_offset = 1").to_pylist()
    assert first["message_value"] == b"{"
    assert "not JSON" in first["error"]


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }


def test_avro_with_logical_types_references_and_a_new_schema(
    broker, registry, server, name, consume
):
    place = registry.register(record("geo.Place", x="double", on="boolean"))
    fields = {
        "id": "long",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "day": {"type": "int", "logicalType": "date"},
        "at": ["null", {"type": "long", "logicalType": "timestamp-micros"}],
        "mood": {"type": "enum", "name": "Mood", "symbols": ["calm", "wild"]},
        "raw": "bytes",
        "tags": {"type": "array", "items": "int"},
        "place": "geo.Place",
    }
    old = registry.register(record("Row", **fields), [place])
    new = registry.register(record("Row", **fields, note="string"), [place])
    at = dt.datetime(2024, 1, 2, 3, 4, 5, 6, dt.UTC)
    values = (Decimal("-1.50"), at.date(), at, "wild", b"\0\xff", [1, 2], {"x": 1e300, "on": True})
    row = dict(zip(fields, (1, *values), strict=True))
    topic, last = broker.topic(), new(row | {"id": 2, "note": "é"})
    broker.send(topic, (b"\0any key", old(row)))
    consume(topic, format="avro", schema_registry=registry.url, rejects=f"{name}_rejects")
    await_rows(server, name, [(1, *values)])
    bad = [last[:-1], last[:-3], last + b"\0", b"\0\0\0\0\x63\0", b"{}"]
    broker.send(topic, *bad, last)
    await_rows(server, name, [(1, *values, None), (2, *values, "é")])
    await_rows(server, f"{name}_rejects", [(len(bad),)], "count(*)")


@pytest.mark.parametrize("encoding", ["json", "avro"])
def test_debezium(broker, registry, server, name, consume, encoding):
    micros = "io.debezium.time.MicroTimestamp"
    if encoding == "avro":
        made = ["null", {"type": "long", "connect.name": micros}]
        image = record("Value", id="int", note=["null", "string"], made=made)
        encode = registry.register(
            record("Envelope", before=["null", image], after=["null", "Value"], op="string")
        )
        key, options = registry.register(record("Key", id="int")), {"schema_registry": registry.url}
    else:
        columns = [
            {"field": "id", "type": "int32"},
            {"field": "note", "type": "string", "optional": True},
            {"field": "made", "type": "int64", "name": micros, "optional": True},
        ]
        sides = [{"field": it, "type": "struct", "fields": columns} for it in ("before", "after")]

        def wrapper(fields):
            return lambda payload: {
                "schema": {"type": "struct", "fields": fields},
                "payload": payload,
            }

        encode, key, options = wrapper(sides), wrapper(columns[:1]), {}

    def event(op, number, note=None, made=None):
        row = {"id": number, "note": note, "made": made}
        before, after = (row, None) if op == "d" else (None, row)
        return key({"id": number}), encode({"op": op, "before": before, "after": after})

    topic, time = broker.topic(), dt.datetime(1970, 1, 1, 0, 0, 1)
    broker.send(topic, *(event("r", number, f"note {number}") for number in range(1, 5)))
    consume(topic, format="debezium", **options)
    await_rows(server, name, [(1,), (2,), (3,), (4,)], "id")
    broker.send(
        topic,
        event("u", 1, UNAVAILABLE, 10**6),
        *(event("d", 2), (key({"id": 2}), None), event("c", 5, UNAVAILABLE)),
        # Compaction has left only its tombstone.
        (key({"id": 3}), None),
    )
    await_rows(server, name, [(1, "note 1", time), (4, "note 4", None), (5, "note 2", None)])


def test_messages_that_expired_unread_stop_the_source(broker, server, name, consume):
    topic = broker.topic()
    broker.send(topic, {"n": 0})
    consume(topic)
    await_rows(server, name, [(0,)])
    server.query(f"ALTER SOURCE {name} PAUSE")
    broker.send(topic, {"n": 1}, {"n": 2})
    [deletion] = broker.admin.delete_records([TopicPartition(topic, 0, 2)]).values()
    deletion.result()
    server.query(f"ALTER SOURCE {name} RESUME")
    await_status(server, name, "failed", "from offset 1, but has only 2 to 3")
    server.query(f"ALTER SOURCE {name} RESYNC")
    await_rows(server, name, [(0,), (2,)])


def test_tls_and_scram(broker, binary, tmp_path):
    topic = broker.topic()
    broker.send(topic, {"n": 1})
    (tmp_path / "kafka").write_text(PASSWORD)
    login = {"user": USER, "secret": "kafka", "sasl_mechanism": "SCRAM-SHA-512"}
    with Server(binary, tmp_path, f"--secrets-dir={tmp_path}", "--log=debug") as server:

        def create(**changes):
            options = with_({"topic": topic, "tls_ca": broker.authority, **login, **changes})
            server.query(f"CREATE SOURCE s FROM KAFKA '{broker.secure_address}' INTO t {options}")

        with pytest.raises(dbapi.Error, match="Authentication failed"):
            create(user="bob")
        with pytest.raises(dbapi.Error, match="no topic other"):
            create(topic="other")
        create()
        await_rows(server, "t", [(1,)])
    for path in [server.log, *server.warehouse.rglob("*")]:
        assert path.is_dir() or PASSWORD.encode() not in path.read_bytes()


@pytest.mark.parametrize("deployment_kind", ["serve", "cluster"])
def test_each_message_is_applied_once_under_kills(broker, binary, spark, tmp_path, deployment_kind):
    """The table has no key, so a message that is applied twice shows."""
    topic, done, sent = broker.topic(3), threading.Event(), []

    def produce():
        producer = broker.producer()
        while not done.wait(0.002):
            producer.produce(topic, json.dumps({"n": len(sent)}), partition=len(sent) % 3)
            sent.append((len(sent),))
        producer.flush(90)

    server = Server(binary, tmp_path)
    if deployment_kind == "cluster":
        server = SecureCluster(binary, tmp_path, lease_seconds=5)
    producer = threading.Thread(target=produce)
    with server, contextlib.ExitStack() as cleanup:
        producer.start()
        cleanup.callback(done.set)
        server.query(
            f"CREATE SOURCE s FROM KAFKA '{broker.address}' INTO t WITH (topic = '{topic}')"
        )
        for kill in range(5):
            before = wait_for("the server", lambda: status(server, "s"))["rows"]
            wait_for("new rows", lambda before=before: status(server, "s")["rows"] > before)
            time.sleep(random.random() / 2)
            if kill == 2:
                broker.kill()
                broker.start()
            else:
                kill_grebe(server)
        done.set()
        producer.join()
        await_rows(server, "t", sent)
        server.query("DROP SOURCE s")
        assert sorted(read_with_spark(spark, server.warehouse / "default/t")) == sent
