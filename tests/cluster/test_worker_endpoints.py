"""A client that opts in reads from the workers, with the stock ADBC driver."""

import pytest
from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, run, wait_for
from load import QUIET

ROWS, GROUPS = 3600, 36
QUERY_SECONDS = 15


@pytest.fixture(scope="module")
def own_cluster(new_cluster):
    with new_cluster(
        lease_seconds=10, query_seconds=QUERY_SECONDS, clients_call_workers=True
    ) as cluster:
        yield cluster


@pytest.fixture
def cluster(own_cluster):
    own_cluster.heal()
    return own_cluster


@pytest.fixture
def connection(cluster, name):
    with cluster.connect() as connection:
        run(
            connection,
            f"CREATE TABLE {name} PARTITIONED BY (part) TBLPROPERTIES (primaryKey = 'id', {QUIET})"
            f" AS SELECT i AS id, i % {GROUPS} AS part, 0 AS v FROM range({ROWS}) AS r(i)",
        )
        run(connection, "SET worker_endpoints = true")
        yield connection


def endpoints(connection, sql):
    with connection.cursor() as cursor:
        return cursor.adbc_execute_partitions(sql)[0]


def read(connection, endpoint):
    with connection.cursor() as cursor:
        cursor.adbc_read_partition(endpoint)
        return cursor.fetch_arrow_table().to_pylist()


def test_each_worker_gives_the_rows_of_its_own_slices(cluster, connection, name):
    sql = f"SELECT part, id * 2 AS twice FROM {name} WHERE id % 5 <> 0"
    expected = [{"part": it % GROUPS, "twice": it * 2} for it in range(ROWS) if it % 5]
    assert sorted(run(connection, sql), key=lambda it: it["twice"]) == expected

    addresses = {it["worker"]: it["address"] for it in cluster.sql("SHOW WORKERS")}
    files = cluster.sql(f"SHOW FILES {name}")
    owners = {int(it["partition"].removeprefix("part=")): it["worker"] for it in files}
    shares = endpoints(connection, sql)
    assert len(shares) == 3
    # The rows can only come from the workers.
    for coordinator in COORDINATORS:
        cluster.driver.pause(coordinator)
    try:
        rows = [read(connection, share) for share in shares]
    finally:
        cluster.heal()
    assert sum(map(len, rows)) == len(expected)
    for share, its_rows in zip(shares, rows, strict=True):
        [owner] = {owners[row["part"]] for row in its_rows}
        assert addresses[owner].encode() in share
    with pytest.raises(dbapi.Error, match="the ticket is used"):
        read(connection, shares[0])


def test_other_queries_and_other_sessions_get_one_endpoint(cluster, connection, name):
    for sql in [
        f"SELECT id FROM {name} ORDER BY id",
        f"SELECT id FROM {name} LIMIT 5",
        f"SELECT count(*) FROM {name}",
        f"SELECT id FROM {name} WHERE id = (SELECT max(id) FROM {name})",
        f"SELECT id FROM {name} WHERE part = 99",
        "SELECT table_name FROM information_schema.tables",
    ]:
        [endpoint] = endpoints(connection, sql)
        assert b"grpc+tcp" not in endpoint
    with cluster.connect() as other:
        assert len(endpoints(other, f"SELECT id FROM {name}")) == 1
    run(connection, "SET worker_endpoints = false")
    assert len(endpoints(connection, f"SELECT id FROM {name}")) == 1


def test_a_dead_worker_gets_no_endpoint(cluster, connection, name):
    cluster.driver.kill("worker1")
    assert len(run(connection, f"SELECT id FROM {name}")) == ROWS


def test_tickets_pin_their_snapshot_until_they_expire(cluster, connection, name):
    def clean():
        return run(connection, f"CALL run_clean(table => '{name}', retain_commits => 1)")

    first, *others = endpoints(connection, f"SELECT v FROM {name}")
    for version in 1, 2:
        run(connection, f"UPDATE {name} SET v = {version} WHERE id < {GROUPS}")
    clean()
    assert {it["v"] for it in read(connection, first)} == {0}

    def idle():
        return not any(it["query_tasks"] for it in cluster.sql("SHOW WORKERS"))

    assert not idle()
    wait_for("the tickets to expire", idle)
    for endpoint in others:
        with pytest.raises(dbapi.Error, match="has expired"):
            read(connection, endpoint)
    run(connection, "SET lock_timeout = '5s'")
    run(connection, f"DROP TABLE {name}")
