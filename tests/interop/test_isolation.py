"""A query that would compute for hours holds up nobody, and can be stopped."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from processes import computing_threads, is_at_rest
from raw_flight import RawClient
from server import PATIENCE_SECONDS, SecureCluster, Server, wait_for

BAND_JOIN = "SELECT count(*) FROM a x JOIN a y ON x.n BETWEEN y.n - 1 AND y.n + 1"
LONG_TEXTS = "repeat('a', 400000), repeat('b', 400000)"
ENDLESS = {
    "nested loop join": BAND_JOIN,
    "anti join": "SELECT count(*) FROM a x WHERE NOT EXISTS "
    "(SELECT 1 FROM a y WHERE x.n + y.n < 0)",
    "full join": "SELECT count(*) FROM a x FULL JOIN a y ON x.n + y.n < 0",
    "hash join": "SELECT count(*) FROM a x JOIN a y ON x.zero = y.zero AND x.n + y.n < 0",
    "hash semi join": "SELECT count(*) FROM a x WHERE EXISTS "
    "(SELECT 1 FROM a y WHERE x.zero = y.zero AND x.n + y.n < 0)",
    "hash join of many rows": "SELECT sum(x.n + y.n) FROM a x JOIN a y ON x.zero = y.zero",
    "cross join": "SELECT sum(x.n + y.n + z.n) FROM a x, a y, a z",
    "sort": "SELECT i FROM range(1000000000000) AS r(i) ORDER BY -i % 1000003 LIMIT 5",
    "aggregate": "SELECT i % 7, count(*) FROM range(1000000000000) AS r(i) GROUP BY 1",
    "window": "SELECT max(m) FROM (SELECT median(n) OVER "
    "(ORDER BY n ROWS BETWEEN 150000 PRECEDING AND UNBOUNDED FOLLOWING) AS m FROM a)",
    "recursion": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT sum(n) FROM r",
    "generator": "SELECT * FROM generate_series(1, 1000000000000) AS r(i) WHERE i % 2 = 2",
    "function": "SELECT levenshtein(repeat('a', 400000 + n), repeat('b', 400000)) FROM a",
    "constant": f"SELECT levenshtein({LONG_TEXTS})",
    "explain": f"EXPLAIN ANALYZE {BAND_JOIN}",
    "insert": f"INSERT INTO kept {BAND_JOIN}",
    "values": f"INSERT INTO kept VALUES (levenshtein({LONG_TEXTS}))",
    "delete": f"DELETE FROM a WHERE n < ({BAND_JOIN})",
}


def fill(server):
    rows = 200_000
    server.ingest("a", pa.table({"n": range(rows), "zero": [0] * rows}), mode="create")
    server.query("CREATE TABLE kept (id BIGINT PRIMARY KEY) TBLPROPERTIES (type = 'mor')")


def assert_serves(server):
    assert server.http_get("/healthz")[0] == 200
    before = server.query("SELECT count(*) FROM kept")[0][0].as_py()
    server.query(f"INSERT INTO kept VALUES ({before})")
    assert server.query(f"SELECT id FROM kept WHERE id = {before}").num_rows == 1
    assert server.query("SELECT count(DISTINCT n) FROM a")[0][0].as_py() == 200_000


def past_the_time_limit():
    return pytest.raises(dbapi.Error, match=r"(?s)(?=.*ResourceExhausted).*--query-seconds")


def run_alone(server, sql):
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_arrow_table()


@pytest.fixture(scope="module")
def impatient(binary, tmp_path_factory):
    with Server(binary, tmp_path_factory.mktemp("impatient"), "--query-seconds=2") as server:
        fill(server)
        yield server
        assert "panicked" not in server.log.read_text()


@pytest.mark.parametrize("case", ENDLESS)
def test_the_time_limit_stops_the_computing(impatient, case):
    with past_the_time_limit():
        impatient.query(ENDLESS[case])
    wait_for("the server to rest", lambda: is_at_rest(impatient.process))
    counts = impatient.query("SELECT count(*) FROM a UNION ALL SELECT count(*) FROM kept")
    assert sorted(counts[0].to_pylist()) == [0, 200_000]


def test_others_go_on_and_a_client_that_leaves_stops_its_query(own_server):
    fill(own_server)
    client, hogs = RawClient(own_server), os.cpu_count() + 1
    tickets = [client.info(BAND_JOIN).endpoints[0].ticket for _ in range(hogs)]
    streams = [client.flight.do_get(ticket) for ticket in tickets]
    wait_for("the joins to run", lambda: computing_threads(own_server.process) >= hogs)
    assert_serves(own_server)
    assert not is_at_rest(own_server.process)
    for stream in streams:
        stream.cancel()
    wait_for("the server to rest", lambda: is_at_rest(own_server.process))


@pytest.mark.parametrize(
    "sql",
    [BAND_JOIN, ENDLESS["insert"], f"SELECT * FROM range(levenshtein({LONG_TEXTS}))"],
    ids=["query", "write", "planning"],
)
def test_sigterm_stops_the_server(own_server, sql):
    fill(own_server)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_alone, own_server, sql)
        wait_for("the statement to run", lambda: computing_threads(own_server.process))
        assert_serves(own_server)
        own_server.process.send_signal(signal.SIGTERM)
        assert own_server.process.wait(PATIENCE_SECONDS) == 0
        assert isinstance(running.exception(), dbapi.Error)
    assert "statements under way" not in own_server.log.read_text()
    own_server.restart()
    assert own_server.query("SELECT id FROM kept")[0].to_pylist() == [0]


class ImpatientCluster(SecureCluster):
    def add_node(self, role, *flags):
        limit = ["--query-seconds=30"] if role == "coordinator" else []
        return super().add_node(role, *flags, *limit)


def test_workers_keep_their_leases_and_stop_with_the_query(binary, tmp_path):
    with ImpatientCluster(binary, tmp_path, lease_seconds=10) as cluster:
        fill(cluster)
        names = cluster.query("SHOW WORKERS")[0]
        with ThreadPoolExecutor(2) as threads:
            joins = [threads.submit(run_alone, cluster, BAND_JOIN) for _ in range(2)]
            processes = [worker.process for worker in cluster.workers]
            wait_for("the joins to run", lambda: sum(map(computing_threads, processes)) >= 2)
            assert_serves(cluster)
            for join in joins:
                with past_the_time_limit():
                    join.result()
        for node in cluster.nodes:
            wait_for("each node to rest", lambda node=node: is_at_rest(node.process))
        assert cluster.query("SHOW WORKERS")[0] == names


def test_a_plan_that_doubles_at_each_step_is_refused(impatient):
    with pytest.raises(dbapi.Error, match="100000 terms"):
        impatient.query(f"SELECT {'coalesce(' * 30}n{', 1)' * 30} FROM a")
