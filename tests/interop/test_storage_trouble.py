"""Object storage that refuses requests for a while, or leaves one unanswered."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from api import MOR, connect, values
from s3 import Proxy, minio, server_on
from server import wait_for


@pytest.fixture
def proxy(tmp_path):
    with minio(tmp_path) as port, Proxy(port) as proxy:
        yield proxy


@pytest.fixture
def far(binary, tmp_path, proxy):
    with server_on(proxy.url, binary, tmp_path) as server:
        for table in "a", "b":
            run(server, f"CREATE TABLE {table} (id BIGINT) {MOR}")
            run(server, f"INSERT INTO {table} VALUES (1)")
        yield server


def run(server, sql):
    with connect(server, retry_for=0) as db:
        return values(db, sql)


def test_ten_seconds_of_refusals_fail_no_statement_and_no_transaction(far, proxy):
    with connect(far, retry_for=0) as db, ThreadPoolExecutor() as pool:
        db.execute("BEGIN")
        db.execute("INSERT INTO b VALUES (2)")
        proxy.refuse_for(10)
        statements = [
            "INSERT INTO a VALUES (2)",
            "CREATE TABLE c AS SELECT 3 AS id",
            "SELECT id FROM b",
        ]
        assert list(pool.map(lambda sql: run(far, sql), statements))[2] == [1]
        db.execute("COMMIT")
    assert proxy.refused > 10
    everything = "SELECT * FROM a UNION ALL SELECT * FROM b UNION ALL SELECT * FROM c"
    assert sorted(run(far, everything)) == [1, 1, 2, 2, 3]


def test_a_stalled_request_fails_no_statement_and_no_transaction(far, proxy):
    requests = ["claims/", "decisions/", r"\.log\.", r"\.inflight", r"_\d+\.deltacommit "]
    with connect(far, retry_for=0) as db:
        db.execute("BEGIN")
        db.execute("INSERT INTO b VALUES (2)")
        for id, request in enumerate(requests, start=2):
            proxy.to_stall.append(f"^PUT .*{request}")
            run(far, f"INSERT INTO a VALUES ({id})")
            wait_for(f"a put of {request}", lambda: not proxy.to_stall)
        db.execute("COMMIT")
    assert run(far, "SELECT id FROM a ORDER BY id") == [1, 2, 3, 4, 5, 6]
    assert run(far, "SELECT id FROM b ORDER BY id") == [1, 2]
