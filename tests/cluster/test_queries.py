"""Where a query runs, and what happens when a worker, a file or the client goes away."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from adbc_driver_manager import AdbcStatement
from cluster import COORDINATORS, WORKERS, wait_for
from driver import S3_PASSWORD, S3_USER
from load import QUIET
from pyarrow.fs import S3FileSystem

ROWS, GROUPS = 9000, 36


@pytest.fixture
def table(cluster, name):
    cluster.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part)"
        f" TBLPROPERTIES (type = 'mor', primaryKey = 'id', {QUIET}) AS"
        f" SELECT i AS id, i % {GROUPS} AS part, md5(CAST(i AS STRING)) AS text"
        f" FROM range({ROWS}) AS r(i)"
    )
    return name


def endless(table):
    return f"SELECT a.id + b.id + c.id AS n, c.text FROM {table} a, {table} b, {table} c"


def task_counts(cluster):
    return [it["query_tasks"] for it in cluster.sql("SHOW WORKERS")]


def reads(cluster, services):
    """Of remote files, whether the local cache had them or not."""
    counter = re.compile(r"^grebe_file_cache_(?:hits|misses)_total (\d+)", re.MULTILINE)
    return [sum(map(int, counter.findall(cluster.http(it, "/metrics")))) for it in services]


def test_a_slice_is_read_by_its_owner_alone(cluster, table):
    services = cluster.workers()
    files = cluster.sql(f"SHOW FILES {table}")[:16]
    read_elsewhere = []
    for file in files:
        others = [it for it in WORKERS + COORDINATORS if it != services[file["worker"]]]
        sql = f"SELECT count(text) AS n FROM {table} WHERE {file['partition']}"
        before = reads(cluster, others)
        assert cluster.sql(sql) == [{"n": ROWS // GROUPS}]
        if reads(cluster, others) != before:
            read_elsewhere.append(file["partition"])
        plan = cluster.sql(f"EXPLAIN ANALYZE {sql}")[0]["plan"]
        assert re.findall(r"worker=([\w-]+).*output_rows", plan) == [file["worker"]]
    # The counters also see what nodes read in the background, which meets a query now and then.
    assert len(read_elsewhere) <= len(files) // 4


@pytest.mark.parametrize("action", ["kill", "stop"])
def test_a_query_that_has_sent_no_row_runs_again_on_its_snapshot(cluster, table, action):
    sql = f"SELECT count(*) AS n FROM {table} a JOIN {table} b USING (text)"
    with ThreadPoolExecutor() as pool:
        answers = []
        cluster.fire("worker.query", action, lambda: answers.append(pool.submit(cluster.sql, sql)))
        # While a frozen worker holds the query up, this waits for the same lease to end.
        wait_for("a write", lambda: cluster.sql(f"INSERT INTO {table} VALUES (-1, 0, 'late')"))
        assert answers[0].result() == [{"n": ROWS}]
    assert cluster.sql(sql) == [{"n": ROWS + 1}]


def test_the_query_of_a_write_runs_again(cluster, table):
    with ThreadPoolExecutor() as pool:
        update = f"UPDATE {table} SET text = 'top' WHERE id = (SELECT max(id) FROM {table})"
        writes = []
        # A killed worker would own its groups for a while yet, and could fail the write itself.
        cluster.fire(
            "worker.query", "stop", lambda: writes.append(pool.submit(cluster.sql, update))
        )
        assert writes[0].result()[0]["count"] == 1
    assert cluster.sql(f"SELECT id FROM {table} WHERE text = 'top'") == [{"id": ROWS - 1}]


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_worker_lost_after_the_first_row_is_an_error(cluster, table, fault):
    with cluster.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT a.id, b.text FROM {table} a, {table} b")
        batches = cursor.fetch_record_batch()
        assert len(batches.read_next_batch()) > 0
        getattr(cluster.driver, fault)("worker2")
        with pytest.raises((dbapi.Error, OSError), match=r"worker-.*Unavailable"):
            for _ in batches:
                pass
    wait_for("the other workers to stop", lambda: task_counts(cluster) == [0, 0])


def test_a_client_that_stops_reading_and_leaves_stops_every_task(cluster, table):
    with cluster.connect() as connection, connection.cursor() as cursor:
        cursor.execute(endless(table))
        cursor.fetchone()
        assert all(task_counts(cluster))
    wait_for("no task", lambda: task_counts(cluster) == [0, 0, 0])


@pytest.mark.parametrize("end", ["cancel", "kill the leader"])
def test_a_query_that_ends_before_its_first_row_leaves_no_task(cluster, table, end):
    leader, standby = cluster.leader_and_standby()
    sql = f"SELECT n % 7, max(text) FROM ({endless(table)}) GROUP BY n % 7"
    with cluster.connect(standby) as connection, ThreadPoolExecutor() as pool:
        # Unlike a cursor, it prepares nothing that a new leader would refuse to close.
        statement = AdbcStatement(connection.adbc_connection)
        statement.set_sql_query(sql)
        answer = pool.submit(lambda: pa.table(statement.execute_query()[0]))
        wait_for("tasks on every worker", lambda: all(task_counts(cluster)))
        if end == "cancel":
            statement.cancel()
        else:
            cluster.driver.kill(leader)
        assert answer.exception() is not None
        statement.close()
        cluster.heal()
        wait_for("no task", lambda: task_counts(cluster) == [0, 0, 0])


def test_workers_read_no_faster_than_the_client(cluster, table):
    """Each slice of the table turns into about 3 MB of the result."""
    cluster.sql(f"CREATE TABLE {table}_fan AS SELECT i FROM range(300) AS r(i)")
    start = sum(reads(cluster, WORKERS))

    def at_rest():
        before = reads(cluster, WORKERS)
        time.sleep(3)
        return reads(cluster, WORKERS) == before and sum(before) - start

    with cluster.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT i, text FROM {table}_fan, {table}")
        batches = cursor.fetch_record_batch()
        batches.read_next_batch()
        stalled_at = wait_for("the workers to wait", at_rest)
        # Had they run to the end, no read would be left for them to go on with.
        for count, _ in enumerate(batches):
            if count % 100 == 0 and sum(reads(cluster, WORKERS)) - start > stalled_at:
                return
    pytest.fail("the workers had read every slice before the client wanted it")


def test_a_missing_file_is_data_loss_with_its_path(cluster, table):
    file = cluster.sql(f"SHOW FILES {table}")[0]
    path = f"lake/warehouse/default/{table}/{file['partition']}/{file['base_file']}"
    S3FileSystem(
        access_key=S3_USER,
        secret_key=S3_PASSWORD,
        region="us-east-1",
        endpoint_override=f"http://{cluster.driver.address('s3')}",
    ).delete_file(path)
    # Its owner still has a copy.
    cluster.stop(cluster.workers()[file["worker"]])
    wait_for("two workers", lambda: len(cluster.sql("SHOW WORKERS")) == 2)
    with pytest.raises((dbapi.Error, OSError), match=f"{re.escape(path)}.*DataLoss"):
        cluster.sql(f"SELECT text, count(*) FROM {table} GROUP BY text ORDER BY 1")
