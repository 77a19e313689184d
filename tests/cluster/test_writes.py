"""Writes with no fault, and with nodes that are asked to stop."""

from cluster import WORKERS
from load import Load


def test_sixteen_writers_lose_nothing_and_count_exactly(cluster, name):
    with Load(cluster, name, pause_seconds=0) as load:
        load.wait_for_writes(count=10)
        load.check_grebe()
        load.check_hudi_rs()
        load.wait_for_writes(count=10)
        load.finish()
    assert not load.errors()
    updates = len(load.acknowledged(load.counter))
    assert cluster.sql(f"SELECT n FROM {load.counter}") == [{"n": updates}] * 2


def test_any_coordinator_takes_any_call(cluster, name):
    leader, standby = cluster.leader_and_standby()
    cluster.sql(f"CREATE TABLE {name} (id BIGINT)", standby)
    for count, (writer, reader) in enumerate([(leader, standby), (standby, leader)], start=1):
        cluster.sql(f"INSERT INTO {name} VALUES ({count})", writer)
        assert cluster.sql(f"SELECT count(*) AS n FROM {name}", reader) == [{"n": count}]


def test_a_worker_drains_without_failing_a_write(cluster, name):
    with Load(cluster, name, pause_seconds=0.1) as load:
        for worker in WORKERS[:2]:
            load.wait_for_writes(count=2)
            cluster.stop(worker)
        load.wait_for_writes(count=2)
        assert list(cluster.workers().values()) == WORKERS[2:]
        load.finish()
    assert not load.errors()


def test_a_leader_that_is_asked_to_stop_hands_over_and_loses_no_write(cluster, name):
    leader, standby = cluster.leader_and_standby()
    with Load(cluster, name, coordinators=[standby]) as load:
        load.wait_for_writes(count=2)
        cluster.stop(leader)
        load.wait_for_writes()
        load.finish(standby)
    # A write that has run, but whose result had yet to be fetched, ends as UNKNOWN.
    failed = [it for it in load.writes if not it.is_acknowledged]
    assert all(it.is_refused or "(Unknown;" in it.error for it in failed), load.errors()
    assert cluster.leader_and_standby()[0] == standby


def test_a_bucket_table_in_object_storage_is_detached_attached_and_written_again(cluster, name):
    cluster.sql(
        f"CREATE TABLE {name} (id BIGINT, ts BIGINT) CLUSTERED BY (id) INTO 4 BUCKETS "
        "TBLPROPERTIES (type = 'mor', primaryKey = 'id', orderingFields = 'ts')"
    )
    cluster.sql(f"INSERT INTO {name} SELECT value, 5 FROM generate_series(1, 100)")
    cluster.sql(f"INSERT INTO {name} VALUES (1, 6), (101, 5)")
    cluster.sql(f"DETACH TABLE {name}")
    cluster.sql(f"CREATE TABLE {name} USING hudi LOCATION 'default/{name}'")
    totals = f"SELECT count(*) AS n, sum(ts) AS ts FROM {name}"
    assert cluster.sql(totals) == [{"n": 101, "ts": 506}]

    cluster.sql(f"UPDATE {name} SET ts = 1 WHERE id <= 10")
    cluster.sql(f"ALTER TABLE {name} CLUSTERED BY (id) INTO 3 BUCKETS")
    assert cluster.sql(totals) == [{"n": 101, "ts": 465}]
    assert len(cluster.sql(f"SHOW FILES {name}")) == 3
