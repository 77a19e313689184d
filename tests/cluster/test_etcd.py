"""etcd goes away, comes back, forgets its history, or forgets everything."""

import time

import pytest
from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, NODES, check_time, close, wait_for
from load import Load

# A call waits three seconds for a leader.
REFUSAL_SECONDS = 3 + 2


def replace_etcd(cluster):
    cluster.driver.kill("etcd")
    cluster.driver.erase("etcd")
    cluster.start("etcd")


def test_a_cluster_started_on_an_empty_etcd_has_every_table_and_row(cluster, name):
    cluster.sql(f"CREATE DATABASE {name}")
    cluster.sql(f"CREATE TABLE {name}.other AS SELECT 7 AS n")
    with Load(cluster, name) as load:
        load.wait_for_writes(count=5)
        for node in NODES:
            cluster.driver.kill(node)
        load.stop()
        replace_etcd(cluster)
        assert cluster.etcd_keys() == []
        cluster.heal()
        load.finish()
    assert cluster.sql(f"SELECT n FROM {name}.other") == [{"n": 7}]
    cluster.sql(f"DROP DATABASE {name} CASCADE")


@pytest.mark.parametrize("point", ["commit.locked", "commit.decided"])
def test_a_leader_that_wakes_to_an_empty_etcd_and_a_successor_does_no_harm(cluster, name, point):
    leader, standby = cluster.leader_and_standby()
    with Load(cluster, name) as load:
        load.wait_for_writes(count=2)
        assert cluster.fire(point, "stop").service == leader
        replace_etcd(cluster)
        load.wait_for_writes(count=2)
        assert cluster.leader_and_standby()[0] == standby

        certain = len(load.acknowledged(load.counter))
        cluster.driver.wake(leader)
        counts = wait_for("an answer", lambda: cluster.sql(f"SELECT n FROM {load.counter}", leader))
        assert counts[0]["n"] >= certain, "the old leader served its old snapshot"
        cluster.heal()
        load.wait_for_writes(count=2)
        load.finish()


@pytest.mark.parametrize("outage", ["kill", "pause"])
def test_writes_fail_quickly_while_etcd_is_down(cluster, name, outage):
    cluster.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    # A table that still has its commit lock is written for as long as the lease lasts.
    wait_for("the lock to go", lambda: len(cluster.etcd_keys()) == 1 + len(NODES))
    # Connecting and closing are calls too, each with a wait of its own.
    connections = [cluster.connect(it) for it in COORDINATORS]
    getattr(cluster.driver, outage)("etcd")

    def expect_refusals(seconds):
        for connection in connections:
            cursor, began = connection.cursor(), time.monotonic()
            with pytest.raises(dbapi.Error, match=r"\(Unavailable;"):
                cursor.execute(f"INSERT INTO {name} VALUES (2)")
            check_time(time.monotonic() - began, seconds)
            close(cursor)

    expect_refusals(cluster.lease_seconds + REFUSAL_SECONDS)
    wait_for("the lease's end", lambda: not any(map(cluster.driver.is_healthy, COORDINATORS)))
    expect_refusals(REFUSAL_SECONDS)

    cluster.heal()
    for connection in connections:
        close(connection)
    cluster.sql(f"INSERT INTO {name} VALUES (3)")
    for rows in cluster.sql(f"SELECT id FROM {name}"), cluster.read_with_hudi_rs(name, ["id"]):
        assert sorted(it["id"] for it in rows) == [1, 3]


def test_leases_and_watches_survive_a_compaction_and_a_restart(cluster, name):
    with Load(cluster, name) as load:
        # The standby misses revisions, which are gone when it comes back.
        standby = cluster.leader_and_standby()[1]
        cluster.driver.pause(standby)
        cluster.stop("worker3")
        load.wait_for_writes()
        revision = cluster.etcd("maintenance/status")["header"]["revision"]
        cluster.etcd("kv/compaction", revision=revision, physical=True)
        cluster.driver.kill("etcd")
        cluster.heal()
        load.wait_for_writes()

        # Only a live watch tells the leader of a new worker, and the standby of its turn.
        cluster.start("worker4")
        wait_for("the new worker", lambda: "worker4" in cluster.workers().values())
        leader, standby = cluster.leader_and_standby()
        cluster.driver.kill(leader)
        load.wait_for_writes()
        load.finish(standby)


def test_keys_do_not_grow_with_commits_or_file_groups(cluster, name):
    # One for the cluster and one for each node. A commit lock lingers for a moment.
    def is_at_rest():
        return len(cluster.etcd_keys()) == 1 + len(NODES)

    wait_for("only the members' keys", is_at_rest)
    with Load(cluster, name, pause_seconds=0.1) as load:
        for _ in range(4):
            load.wait_for_writes(count=5)
            assert len(cluster.etcd_keys()) <= 1 + len(NODES) + len(load.tables)
    wait_for("only the members' keys", is_at_rest)
