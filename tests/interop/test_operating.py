"""Seeing who runs what, stopping it, and finding out afterwards who did what."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import grebe
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from api import connect
from server import basic, wait_for


def endless(table, mark):
    """It scans the table, so in a cluster the workers run it."""
    tables = f"{table} a, {table} b, {table} c"
    return f"SELECT /* {mark} */ max(md5(concat(a.n, b.n, c.n))) AS most FROM {tables}"


@pytest.fixture
def table(deployment, name):
    deployment.ingest(name, pa.table({"n": range(20_000)}), "create")
    return name


def listed(server, text, state="running"):
    def find():
        rows = server.query("SHOW QUERIES").to_pylist()
        return next((it for it in rows if text in it["sql"] and it["state"] == state), None)

    return wait_for(f"a {state} statement", find)


def run(server, sql, user="admin"):
    with server.connect(user) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_arrow_table()


@contextlib.contextmanager
def running(server, sql, user="admin"):
    """Gives its outcome. A test that fails must not leave it running."""
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(run, server, sql, user)
        try:
            yield outcome
        finally:
            if not outcome.done():
                server.query(f"KILL QUERY {listed(server, sql)['id']}")


def assert_workers_rest(server):
    wait_for(
        "the workers", lambda: not any(server.query("SHOW WORKERS")["query_tasks"].to_pylist())
    )


@pytest.mark.parametrize("form", ["{}", "INSERT INTO {table} SELECT length(most) FROM ({})"])
def test_a_statement_is_seen_and_killed(deployment, table, form):
    sql = form.format(endless(table, table), table=table)
    with running(deployment, sql) as outcome:
        query = listed(deployment, sql)
        assert query["user"] == (deployment.user or "anonymous")
        deployment.query(f"KILL QUERY {query['id']}")
        assert "was killed by" in str(outcome.exception(60))
    assert listed(deployment, sql, "killed")["id"] == query["id"]
    assert_workers_rest(deployment)
    assert deployment.query(f"SELECT count(*) AS n FROM {table}")["n"][0].as_py() == 20_000
    with pytest.raises(dbapi.Error, match="is not running"):
        deployment.query(f"KILL QUERY {query['id']}")


def test_a_wait_for_a_lock_is_named_and_can_be_killed(deployment, table):
    with connect(deployment) as holder, ThreadPoolExecutor() as threads:
        holder.execute(f"LOCK TABLE {table} EXCLUSIVE")
        outcome = threads.submit(run, deployment, sql := f"DELETE FROM {table}")
        query = wait_for("the wait", lambda: (it := listed(deployment, sql))["waiting_for"] and it)
        assert query["waiting_for"] == f"a lock on default.{table}"
        deployment.query(f"KILL QUERY {query['id']}")
        assert "was killed by" in str(outcome.exception(60))


def test_a_kill_frees_the_locks_of_a_client_that_has_stopped_reading(deployment, table):
    with connect(deployment) as reader:
        sql = f"SELECT a.n, b.n AS m FROM {table} a, {table} b"
        batches = reader.stream(sql)
        query = wait_for("the wait", lambda: (it := listed(deployment, sql))["waiting_for"] and it)
        assert (query["waiting_for"], query["rows"] > 0) == ("its client", True)
        deployment.query(f"KILL QUERY {query['id']}")
        deployment.query(f"DROP TABLE {table}")
        with pytest.raises(grebe.Aborted, match="was killed by"):
            batches.read_all()


def test_ended_statements_stay_listed(deployment, table):
    deployment.query(sql := f"SELECT * FROM {table} LIMIT 7")
    assert listed(deployment, sql, "finished")["rows"] == 7
    assert listed(deployment, f"an ingest into default.{table}", "finished")["rows"] == 20_000
    with pytest.raises(dbapi.Error):
        deployment.query(sql := f"SELECT 1 / n FROM {table}")
    assert "zero" in listed(deployment, sql, "failed")["error"]
    sizes = (
        f"SELECT rows, bytes > 0 AS b, log_files FROM information_schema.table_sizes"
        f" WHERE table_name = '{table}'"
    )
    assert deployment.query(sizes).to_pylist() == [{"rows": 20_000, "b": True, "log_files": 0}]


def test_a_user_sees_and_kills_only_their_own(secure_cluster, name):
    server = secure_cluster
    run(server, f"CREATE TABLE {name} AS SELECT value AS n FROM range(20000)", "writer")
    with running(server, sql := endless(name, "hidden"), "writer") as outcome:
        number = listed(server, sql)["id"]
        assert set(run(server, "SHOW QUERIES", "reader")["user"].to_pylist()) == {"reader"}
        with pytest.raises(dbapi.Error, match="is not running"):
            run(server, f"KILL QUERY {number}", "reader")
        assert "hidden" in server.http_get("/")[1]
        assert "hidden" not in server.front.http_get("/", {"authorization": basic("reader")})[1]
        run(server, f"KILL QUERY {number}", "writer")
        assert "killed by writer" in str(outcome.exception(60))

    with connect(server) as admin:
        admin.upsert(name, [{"n": 1}])
    assert server.query(f"SHOW TIMELINE {name}")["user"].to_pylist() == [None, "writer", "admin"]
    [entry] = [it for it in server.log.read_text().splitlines() if f"CREATE TABLE {name} " in it]
    assert '"user":"writer"' in entry


def test_a_time_out_or_a_cancelled_task_stops_its_query(deployment, table):
    with connect(deployment) as db:
        with pytest.raises(grebe.DeadlineExceeded):
            db.query(sql := endless(table, "timed"), timeout=3)
        listed(deployment, sql, "cancelled")
        with connect(deployment) as holder:
            holder.execute(f"LOCK TABLE {table} EXCLUSIVE")
            with pytest.raises(grebe.Unknown, match="time-out"):
                db.upsert(table, [{"n": -1}], timeout=0.3)

        async def give_up():
            async with asyncio.timeout(3):
                await grebe.aio.Client(db).query(endless(table, "awaited"))

        with pytest.raises(TimeoutError):
            asyncio.run(give_up())
        listed(deployment, endless(table, "awaited"), "cancelled")
    assert_workers_rest(deployment)
