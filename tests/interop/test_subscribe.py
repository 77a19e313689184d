"""Subscriptions: every change once, from any token, without holding the server back."""

import json

import grebe
import grpc
import pyarrow as pa
import pytest
from api import MOR, BareClient, connect, events, until_caught_up, values
from grebe.v1.common_pb2 import ROW_FORMAT_JSON
from server import PATIENCE_SECONDS, Server, wait_for

# With a fixed window, the server soon has to wait for a client that reads nothing.
NO_READ_AHEAD = [("grpc.http2.bdp_probe", 0)]


@pytest.fixture
def db(deployment):
    with connect(deployment) as client:
        yield client


def wide_rows(keys, letter, width=1000):
    keys = list(keys)
    return pa.table({"id": keys, "p": [it % 2 for it in keys], "v": [letter * width] * len(keys)})


def test_changes_are_pushed_as_they_commit(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT, v STRING) {MOR}")
    db.execute(f"INSERT INTO {name} VALUES (0, 'before the start')")
    with db.subscribe(name) as subscription:
        assert events(until_caught_up(subscription)) == []
        for write, expected in [
            (f"INSERT INTO {name} VALUES (1, 'a')", ["i", None, '{"id":1,"v":"a"}']),
            (
                f"UPDATE {name} SET v = 'b' WHERE id = 1",
                ["u", '{"id":1,"v":"a"}', '{"id":1,"v":"b"}'],
            ),
            (f"DELETE FROM {name} WHERE id = 1", ["d", '{"id":1,"v":"b"}', None]),
        ]:
            instant = db.query(write)["instant"][0].as_py()
            (changes,) = until_caught_up(subscription)
            (row,) = changes.rows.to_pylist()
            assert [row["op"], row["before"], row["after"]] == expected
            assert (changes.requested_time, changes.end_of_commit) == (instant, True)

        db.execute(f"CALL run_compaction(table => '{name}')")
        (moved_on,) = until_caught_up(subscription)
        assert moved_on.rows.num_rows == 0
        assert moved_on.completion_time > changes.completion_time

        db.execute(f"ALTER TABLE {name} ADD COLUMN extra INT")
        db.execute(f"INSERT INTO {name} VALUES (2, 'c', 7)")
        rows = []
        while not rows:
            rows = [row for it in until_caught_up(subscription) for row in it.rows.to_pylist()]
        assert [json.loads(row["after"]) for row in rows] == [{"id": 2, "v": "c", "extra": 7}]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_any_token_resumes_exactly_even_after_a_restart(own_server, kind, key):
    with connect(own_server) as db:
        db.execute(
            f"CREATE TABLE t (id BIGINT {key}, p BIGINT, v STRING) PARTITIONED BY (p) "
            f"TBLPROPERTIES (type = '{kind}', primaryKey = 'id')"
        )
        # Keys that fall, so that the order of the files is not the order of the keys.
        db.upsert("t", wide_rows(range(19_999, -1, -1), "a", width=10))
        db.upsert("t", wide_rows(range(15_000, 25_000), "b", width=10))
        db.delete("t", wide_rows(range(100), "c"))
        messages = list(until_caught_up(db.subscribe("t", after="earliest")))
        expected = [("i", it) for it in range(25_000)] + [("u", it) for it in range(15_000, 20_000)]
        assert sorted(events(messages)) == [("d", it) for it in range(100)] + expected
        assert sum(it.end_of_commit for it in messages) == 3
        assert sum(it.rows.num_rows > 0 and not it.end_of_commit for it in messages) >= 3

        own_server.restart()
        for at, message in enumerate(messages):
            rest = list(until_caught_up(db.subscribe("t", resume_token=message.resume_token)))
            rows = pa.concat_tables(it.rows for it in rest)
            assert rows == pa.concat_tables(it.rows for it in messages[:1] + messages[at + 1 :])


def test_history_that_is_gone_is_an_error_that_names_a_usable_time(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT) TBLPROPERTIES (primaryKey = 'id')")
    token = next(db.subscribe(name)).resume_token
    for key in range(4):
        db.upsert(name, pa.table({"id": [key]}))
    db.execute(f"CALL run_clean(table => '{name}', retain_commits => 1)")
    with pytest.raises(grebe.InvalidArgument, match="oldest usable time is") as refusal:
        db.subscribe(name, resume_token=token)
    oldest = refusal.value.message.split()[-1]
    assert events(until_caught_up(db.subscribe(name, after=oldest))) == [("i", 3)]

    db.execute(f"CALL create_savepoint(table => '{name}')")
    db.upsert(name, pa.table({"id": [4]}))
    live = db.subscribe(name)
    token = next(live).resume_token
    db.execute(f"CALL rollback_to_savepoint(table => '{name}')")
    with pytest.raises(grebe.InvalidArgument, match="oldest usable time is"):
        list(until_caught_up(live))
    with pytest.raises(grebe.InvalidArgument, match="oldest usable time is"):
        db.subscribe(name, resume_token=token)
    fresh = db.subscribe(name)
    next(fresh)
    db.upsert(name, pa.table({"id": [5]}))
    assert events(until_caught_up(fresh)) == [("i", 5)]


def test_a_token_fits_only_its_own_table(db, name):
    create = f"CREATE TABLE {name} (id BIGINT) {MOR}"
    db.execute(create)
    live = db.subscribe(name)
    token = next(live).resume_token
    with pytest.raises(grebe.InvalidArgument, match="not one that Grebe gave"):
        db.subscribe(name, resume_token=token[:-1])
    db.execute(f"DROP TABLE {name}")
    db.execute(create)
    with pytest.raises(grebe.NotFound):
        list(until_caught_up(live))
    with pytest.raises(grebe.InvalidArgument, match="another table"):
        db.subscribe(name, resume_token=token)


def test_an_attached_table_is_followed_into_its_first_write(server, name):
    with connect(server) as db:
        db.execute(f"CREATE TABLE {name} (id BIGINT) {MOR}")
        db.upsert(name, pa.table({"id": [1]}))
        db.execute(f"DETACH TABLE {name}")
        db.execute(f"CREATE TABLE {name} USING hudi LOCATION '{server.warehouse}/default/{name}'")
        subscription = db.subscribe(name, after="earliest")
        assert events(until_caught_up(subscription)) == [("i", 1)]
        db.upsert(name, pa.table({"id": [2]}))
        assert wait_for("the change", lambda: events(until_caught_up(subscription))) == [("i", 2)]


def test_an_idle_subscriber_does_not_hold_back_cleaning(db, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT) TBLPROPERTIES (primaryKey = 'id')")
    for _ in range(4):
        db.upsert(name, pa.table({"id": [1]}))
    subscription = db.subscribe(name, after="earliest")
    assert len(events(until_caught_up(subscription))) == 4
    clean = f"CALL run_clean(table => '{name}', retain_commits => 1)"
    wait_for("a clean", lambda: db.execute(clean) > 0)
    db.upsert(name, pa.table({"id": [2]}))
    seen = wait_for("the change", lambda: events(until_caught_up(subscription)))
    assert seen == [("i", 2)]


def test_a_stalled_subscriber_holds_back_neither_cleaning_nor_shutdown(binary, tmp_path):
    with (
        Server(binary, tmp_path, "--query-seconds=3") as server,
        connect(server) as db,
        BareClient(server, NO_READ_AHEAD) as bare,
    ):
        for table in ("kept", "cleaned"):
            columns = "(id BIGINT PRIMARY KEY, p BIGINT, v STRING)"
            db.execute(f"CREATE TABLE {table} {columns}")
            db.upsert(table, wide_rows(range(30_000), "a"))
        calls = [bare.subscribe(it, after_time="earliest") for it in ("kept", "cleaned", "kept")]
        assert all(next(call).resume_token for call in calls)
        for _ in range(3):
            db.execute("INSERT OVERWRITE cleaned VALUES (1, 1, 'b')")
        clean = "CALL run_clean(table => 'cleaned', retain_commits => 1)"
        wait_for("a clean", lambda: db.execute(clean) > 0)
        assert values(db, "SELECT v FROM cleaned") == ["b"]

        keys = []
        for message in calls[0]:
            rows = pa.ipc.open_stream(message.changes.arrow_ipc).read_all()
            keys += [json.loads(it)["id"] for it in rows["after"].to_pylist()]
            if message.caught_up:
                break
        assert sorted(keys) == list(range(30_000))
        with pytest.raises(grpc.RpcError, match="oldest usable time is"):
            list(calls[1])

        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert "stopping with statements under way" not in server.log.read_text()


def test_changes_can_come_as_json(db, deployment, name):
    db.execute(f"CREATE TABLE {name} (id BIGINT) {MOR}")
    written = db.upsert(name, pa.table({"id": [7]}))
    with BareClient(deployment) as bare:
        call = bare.subscribe(name, after_time="earliest", format=ROW_FORMAT_JSON)
        (text,) = next(it for it in call if it.caught_up).changes.json
    change = {"op": "i", "ts_ms": written.requested_time, "before": None, "after": '{"id":7}'}
    assert json.loads(text) == change


def test_typed_changes_have_the_tables_columns_as_they_change(deployment, name, kind):
    columns = "id INT PRIMARY KEY, price DECIMAL(5,2), tags ARRAY<STRING>, made TIMESTAMP"
    with connect(deployment) as db:
        db.query(f"CREATE TABLE {name} ({columns}) TBLPROPERTIES (type = '{kind}')")

        def change_of(sql):
            db.query(sql)
            rows = next(it.rows for it in subscription if it.rows.num_rows)
            now = db.query(f"SELECT * FROM {name}")
            assert [it.type for it in rows["after"].type] == now.schema.types
            (row,) = rows.to_pylist()
            assert row["after"] == next(iter(now.to_pylist()), None)
            return row["op"], row["before"] and row["before"]["price"]

        with db.subscribe(name, typed=True) as subscription:
            assert next(subscription).rows["before"].type.names == ["id", "price", "tags", "made"]
            insert = f"INSERT INTO {name} VALUES (1, 1.25, array('a'), now())"
            assert change_of(insert) == ("i", None)
            db.query(f"ALTER TABLE {name} ADD COLUMN note STRING")
            assert change_of(f"UPDATE {name} SET price = 2.50, note = 'n'") == ("u", 1.25)
            assert change_of(f"DELETE FROM {name}") == ("d", 2.5)
