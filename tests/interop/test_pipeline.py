"""The SDKs with many writes in flight."""

import queue

import grebe
import pyarrow as pa
import pytest
from api import MOR, connect, run_program, rust_example, values

KEYLESS = "(id BIGINT) TBLPROPERTIES (type = 'mor')"


@pytest.fixture
def db(deployment):
    with connect(deployment) as client:
        yield client


def write(sequence, operation="upsert", **columns):
    rows = pa.table({name: [value] for name, value in columns.items()})
    return grebe.Write(rows, sequence, operation)


def test_writes_that_share_an_instant_apply_in_order(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT, a BIGINT, b BIGINT) {MOR}")
    writes, expected = [], {}
    for n in range(1, 601):
        id = n * n % 7
        if n % 50 == 0:
            writes.append(write(n, "delete", id=id))
            expected.pop(id, None)
        elif n % 100 > 80:
            writes.append(write(n, "partial_upsert", id=id, b=n))
            expected[id] = (id, expected.get(id, (id, None))[1], n)
        else:
            writes.append(write(n, id=id, a=n, b=-n))
            expected[id] = (id, n, -n)
    times = [it.completion_time for it in db.producer(name, "p").write_all(writes)]
    assert len(times) == 600
    assert times == sorted(times)
    assert len(set(times)) < 300
    assert values(db, f"SELECT * FROM {name} ORDER BY id") == sorted(expected.values())


def test_nothing_commits_after_a_failed_write(db, name):
    db.execute(f"CREATE TABLE {name} {KEYLESS}")
    producer, answers = db.producer(name, "p"), []
    writes = [write(n, id="text" if n == 150 else n) for n in range(1, 301)]
    with pytest.raises(grebe.InvalidArgument):
        answers.extend(producer.write_all(writes))
    assert len(answers) == producer.last_sequence() == 149

    writes[149] = write(150, id=150)
    assert [it.duplicate for it in producer.write_all(writes)] == [True] * 149 + [False] * 151
    assert values(db, f"SELECT id FROM {name} ORDER BY id") == list(range(1, 301))


def test_answers_arrive_while_the_source_waits_and_its_failure_comes_last(db, name):
    db.execute(f"CREATE TABLE {name} {KEYLESS}")
    producer, go_on = db.producer(name, "p"), queue.Queue()

    def source():
        yield write(1, id=1)
        yield write(go_on.get(), id=2)
        raise KeyError("the source")

    answers = producer.write_all(source())
    assert next(answers).completion_time
    with pytest.raises(grebe.InvalidArgument, match="still open"):
        producer.upsert(pa.table({"id": [3]}), sequence=3)
    go_on.put(2)
    assert next(answers).completion_time
    with pytest.raises(KeyError, match="the source"):
        next(answers)
    assert producer.last_sequence() == 2


def test_the_rust_example_stores_every_batch(server, name):
    done = run_program([rust_example("burst"), name, "2000"], {"GREBE_SERVER": server.url})
    assert done.stdout.startswith("2000 batches"), done.stderr
    with connect(server) as db:
        assert values(db, f"SELECT count(*), max(id) FROM {name}") == [(20_000, 19_999)]
