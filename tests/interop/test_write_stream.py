"""WriteService as any gRPC client sees it."""

import queue
import random

import grpc
import pyarrow as pa
import pytest
from api import MOR, BareClient, connect, ipc, values, write_request
from grebe.v1.write_pb2 import WriteRequest

INVALID = grpc.StatusCode.INVALID_ARGUMENT


@pytest.fixture
def db(deployment, name):
    with connect(deployment) as client:
        client.execute(f"CREATE TABLE {name} (id BIGINT, v STRING) {MOR}")
        yield client


@pytest.fixture
def bare(deployment):
    with BareClient(deployment) as client:
        yield client


def outcome(call):
    """The answers, and the code that ended them."""
    answers = []
    try:
        answers.extend(call)
    except grpc.RpcError as error:
        return answers, error.code()
    return answers, grpc.StatusCode.OK


def test_each_write_is_answered_before_the_next_is_sent(db, bare, name):
    outbox = queue.Queue()
    answers = bare.write(iter(outbox.get, None))
    for key in range(3):
        outbox.put(write_request(name, {"id": [key, key + 10]}))
        answer = next(answers)
        assert (answer.rows, answer.instant.action) == (2, "deltacommit")
        stamp = values(db, f"SELECT _hoodie_commit_time FROM {name} WHERE id = {key}")
        assert stamp == [answer.instant.requested_time]
    outbox.put(None)
    assert list(answers) == []


def test_nothing_commits_after_a_failed_write(db, bare, name):
    keys = enumerate([1, None, 3], 1)
    requests = [write_request(name, {"id": [it]}, producer_id="p", sequence=n) for n, it in keys]
    answers, code = outcome(bare.write(requests))
    assert ([it.sequence for it in answers], code) == ([1], INVALID)
    assert db.producer(name, "p").last_sequence() == 1
    assert values(db, f"SELECT id FROM {name}") == [1]


def test_parts_commit_together_or_not_at_all(db, bare, name):
    db.upsert(name, pa.table({"id": [1]}))
    first = write_request(name, {"id": [2]}, more=True)
    stranger = write_request(name, {"id": [3]}, producer_id="p", sequence=1)
    assert outcome(bare.write([first])) == ([], INVALID)
    assert outcome(bare.write([first, stranger])) == ([], INVALID)
    assert values(db, f"SELECT id FROM {name}") == [1]

    last = write_request(name, {"id": [1]}, operation=WriteRequest.OPERATION_DELETE)
    assert [it.rows for it in bare.write([first, last])] == [2]
    assert values(db, f"SELECT id FROM {name}") == [2]


def test_a_duplicate_is_answered_with_its_commit(db, bare, name):
    def part(value, **fields):
        return write_request(name, {"id": [1], "v": [value]}, producer_id="p", **fields)

    empty = write_request(name, {"id": pa.array([], pa.int64())}, producer_id="p", sequence=9)
    requests = [part("a", sequence=4), part("b", sequence=4, more=True), part("c", sequence=4)]
    first, again, older, nothing = bare.write([*requests, part("d", sequence=3), empty])
    assert (first.duplicate, again.duplicate, again.instant) == (False, True, first.instant)
    assert (older.duplicate, older.HasField("instant")) == (True, False)
    assert (nothing.duplicate, nothing.HasField("instant")) == (False, False)
    assert values(db, f"SELECT v FROM {name}") == ["a"]
    assert db.producer(name, "p").last_sequence() == 4


def test_compressed_and_dictionary_batches_are_read(db, bare, name):
    rows = pa.table({"id": [1, 2], "v": pa.array(["x", "x"]).dictionary_encode()})
    streams = [ipc(rows, compression=codec) for codec in ("lz4", "zstd")]
    assert [it.rows for it in bare.write(write_request(name, it) for it in streams)] == [2, 2]
    assert values(db, f"SELECT * FROM {name} ORDER BY id") == [(1, "x"), (2, "x")]


def test_bad_requests_are_refused_by_name(db, bare, name):
    row, whole = {"id": [1]}, ipc(pa.table({"id": [1]}))
    marked = row | {"_hoodie_is_deleted": [False]}
    for cause, request in [
        ("operation", write_request(name, row, operation=WriteRequest.OPERATION_UNSPECIFIED)),
        ("operation", write_request(name, row, operation=99)),
        ("needs a producer_id", write_request(name, row, sequence=1)),
        ("start at 1", write_request(name, row, producer_id="p")),
        ("start at 1", write_request(name, row, producer_id="p", sequence=-1)),
        ("128", write_request(name, row, producer_id="p" * 129, sequence=1)),
        ("names no table", write_request("", row)),
        ("no schema", write_request(name, b"")),
        ("no columns", write_request(name, {})),
        ("file format", write_request(name, b"ARROW1\0\0" + whole)),
        ("past the end", write_request(name, whole[:-12])),
        ("follows the end", write_request(name, whole + whole)),
        ("typo", write_request(name, {"typo": pa.array([], pa.int64())})),
        ("leave it out", write_request(name, marked, operation=WriteRequest.OPERATION_DELETE)),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            list(bare.write([request]))
        assert refusal.value.code() == INVALID, cause
        assert cause in refusal.value.details()
    assert values(db, f"SELECT count(*) FROM {name}") == [0]


def test_damaged_arrow_is_bad_input_and_no_more(server, name):
    server.query(f"CREATE TABLE {name} (id BIGINT, v STRING) {MOR}")
    whole, dice = ipc(pa.table({"id": [1, 2], "v": ["a", None]})), random.Random(1)
    codes = set()
    with BareClient(server) as bare:
        for _ in range(300):
            damaged = bytearray(whole)
            damaged[dice.randrange(len(whole))] = dice.choice([0x01, 0x7F, 0x80, 0xFF])
            # Unfinished, so that damage which leaves valid rows is refused too.
            codes.add(outcome(bare.write([write_request(name, bytes(damaged), more=True)]))[1])
    assert codes - {grpc.StatusCode.RESOURCE_EXHAUSTED} == {INVALID}
    assert server.query(f"SELECT * FROM {name}").num_rows == 0
