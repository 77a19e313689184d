"""The SDKs when a server dies between deciding a commit and acknowledging it."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import grebe
import pyarrow as pa
import pytest
from api import connect, events, rust_example, until_caught_up, values, with_faults
from server import PATIENCE_SECONDS, SecureCluster, Server, clean_environment

# Without a key, a write that is applied twice shows twice.
KEYLESS = "CREATE TABLE t (id BIGINT) TBLPROPERTIES (type = 'mor')"


def batch(key):
    return pa.table({"id": [key]})


def assert_4_was_applied_once(db):
    producer = db.producer("t", "p")
    assert producer.last_sequence() == 4
    assert producer.upsert(batch(4), sequence=4).duplicate
    assert producer.upsert(batch(3), sequence=3).duplicate
    assert values(db, "SELECT id FROM t WHERE id > 0 ORDER BY id") == [3, 4]


def test_a_producer_is_remembered_across_a_restart_and_an_archival(own_server):
    with connect(own_server) as db:
        db.execute(KEYLESS)
        assert db.producer("t", "p").last_sequence() == 0
        db.producer("t", "p").upsert(batch(3), sequence=3)
        written = db.producer("t", "p").upsert(batch(4), sequence=4)
        own_server.restart()
        assert_4_was_applied_once(db)

        for _ in range(35):
            db.execute("INSERT INTO t VALUES (0)")
        db.execute("CALL run_compaction(table => 't')")
        db.execute("CALL run_clean(table => 't', retain_commits => 1)")
        timeline = own_server.warehouse / "default/t/.hoodie/timeline"
        assert list(timeline.glob("*.deltacommit"))
        assert not list(timeline.glob(f"{written.requested_time}*"))
        own_server.restart()
        assert_4_was_applied_once(db)
        assert not db.producer("t", "q").upsert(batch(0), sequence=1).duplicate


def test_sql_in_doubt_is_not_sent_again_but_a_write_is(binary, tmp_path):
    command, die_at = with_faults(binary, tmp_path)
    with Server(command, tmp_path) as server, connect(server) as db, ThreadPoolExecutor() as aside:
        db.execute(KEYLESS)
        die_at("commit.decided")
        with pytest.raises(grebe.Unknown, match="may have committed"):
            db.execute("INSERT INTO t VALUES (1)")
        server.restart()

        die_at("commit.decided")
        write = aside.submit(db.upsert, "t", batch(2))
        server.process.wait(PATIENCE_SECONDS)
        server.restart()
        assert write.result().requested_time
        assert values(db, "SELECT id FROM t ORDER BY id") == [1, 2]

        db.execute("BEGIN")
        server.restart()
        for _ in range(2):
            with pytest.raises((grebe.Aborted, grebe.Unknown, grebe.Unavailable)):
                db.execute("INSERT INTO t VALUES (3)")
        assert server.query("SELECT * FROM t").num_rows == 2

        die_at("commit.decided")
        with connect(server, retry_for=0.5) as hasty, pytest.raises(grebe.Unknown):
            hasty.upsert("t", batch(4))


@pytest.fixture
def doomed(binary, tmp_path):
    """A cluster, the URLs of its leader and its standby, and a way to have the leader die."""
    command, die_at = with_faults(binary, tmp_path)
    with SecureCluster(command, tmp_path, lease_seconds=8) as cluster:
        nodes = cluster.leader, cluster.standby
        yield cluster, ",".join(f"grpc+tls://127.0.0.1:{it.port}" for it in nodes), die_at


def test_python_writes_and_subscriptions_cross_a_failover(doomed):
    cluster, urls, die_at = doomed
    with connect(cluster, servers=urls) as db, connect(cluster) as through_standby:
        db.execute(KEYLESS)
        subscriptions = [it.subscribe("t") for it in (db, through_standby)]
        db.producer("t", "p").upsert(batch(3), sequence=3)
        die_at("commit.decided")
        assert db.producer("t", "p").upsert(batch(4), sequence=4).duplicate
        assert cluster.leader.process.poll() is not None
        assert_4_was_applied_once(db)

        through_standby.upsert("t", batch(5))
        for subscription in subscriptions:
            seen = []
            while ("i", 5) not in seen:
                seen += events(until_caught_up(subscription))
            assert seen == [("i", 3), ("i", 4), ("i", 5)]


def test_writes_in_flight_cross_a_failover(doomed):
    cluster, urls, die_at = doomed

    def writes():
        for n in range(1, 501):
            if n == 200:
                die_at("commit.decided")
            yield grebe.Write(batch(n), n)

    with connect(cluster, servers=urls) as db:
        db.execute(KEYLESS)
        answers = list(db.producer("t", "p").write_all(writes(), in_flight=50))
        assert cluster.leader.process.poll() is not None
        assert len(answers) == 500
        assert any(it.duplicate for it in answers)
        assert values(db, "SELECT id FROM t ORDER BY id") == list(range(1, 501))


def test_rust_writes_and_subscriptions_cross_a_failover(doomed):
    cluster, urls, die_at = doomed
    variables = clean_environment() | cluster.client_env | {"GREBE_SERVER": urls}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([rust_example("echo"), "t"], env=variables, **pipes) as echo:
        echo.stdin.write("before\n")
        assert echo.stdout.readline() == '{"line":"before"}\n'
        die_at("commit.decided")
        output, _ = echo.communicate("during\nafter\n", timeout=PATIENCE_SECONDS)
    assert output.splitlines() == ['{"line":"during"}', '{"line":"after"}', "3 lines"]
    assert cluster.leader.process.poll() is not None
