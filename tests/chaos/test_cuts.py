"""Two nodes that cannot reach each other, while both still reach etcd and storage."""

from cluster import WORKERS, wait_for
from load import Load


def states(cluster, coordinator):
    listed = cluster.sql("SHOW WORKERS", coordinator)
    return {cluster.service_at(it["address"]): it["state"] for it in listed}


def owners(cluster, table, coordinator):
    return {it["file_id"]: it["worker"] for it in cluster.sql(f"SHOW FILES {table}", coordinator)}


def check_a_shuffle(cluster, load, coordinator):
    join = f"SELECT count(*) = count(DISTINCT a.id) AS same FROM {load.keyed} a JOIN {load.keyed} b"
    assert cluster.sql(f"{join} USING (id)", coordinator) == [{"same": True}]


def test_file_groups_leave_a_worker_that_is_cut_off_and_come_back(cluster):
    leader, _ = cluster.leader_and_standby()
    with Load(cluster, "t") as load:
        load.wait_for_writes(count=3)
        before = owners(cluster, load.keyed, leader)
        for other, suspects in (leader, {"worker1"}), ("worker2", {"worker1", "worker2"}):
            cluster.network.part("worker1", [other])
            check_a_shuffle(cluster, load, leader)
            load.wait_for_writes(count=2)
            wait_for("a verdict", lambda: "unreachable" in states(cluster, leader).values())
            [aside] = [it for it, state in states(cluster, leader).items() if state != "active"]
            assert aside in suspects
            load.check_grebe()

            cluster.heal()
            assert before.items() <= owners(cluster, load.keyed, leader).items()
        load.finish()
    assert not load.errors()
    assert cluster.leader_and_standby()[0] == leader


def test_a_write_that_meets_a_dead_worker_goes_on(cluster):
    with Load(cluster, "t") as load:
        load.wait_for_writes()
        cluster.driver.kill("worker1")
        # Too large for the leader to keep, and spread over all three workers.
        cluster.sql(
            "CREATE TABLE large AS SELECT value, repeat('x', 1000) AS text FROM range(50000)"
        )
        load.wait_for_writes(count=2)
        load.finish()
    assert not load.errors()
    assert cluster.sql("SELECT count(DISTINCT value) AS n FROM large") == [{"n": 50000}]


def test_a_leader_that_reaches_no_worker_gives_way(cluster):
    leader, standby = cluster.leader_and_standby()
    with Load(cluster, "t") as load:
        load.wait_for_writes()
        cluster.network.part(leader, WORKERS)
        wait_for("the standby to lead", lambda: cluster.leader_and_standby()[0] == standby)
        load.wait_for_writes(count=2)
        wait_for("a query through the former leader", lambda: load.check_grebe(leader))
        assert states(cluster, leader) == dict.fromkeys(WORKERS, "active")
        load.finish()


def test_a_standby_that_is_cut_off_from_the_leader_calls_it_through_a_worker(cluster):
    leader, standby = cluster.leader_and_standby()
    with Load(cluster, "t", coordinators=[standby]) as load:
        load.wait_for_writes()
        cluster.network.part(standby, [leader, "worker1"])
        load.wait_for_writes(count=3)
        assert cluster.driver.is_healthy(standby)
        large = "SELECT value, repeat('x', 1000) AS text FROM range(20000)"
        assert [it["value"] for it in cluster.sql(large, standby)] == list(range(20000))
        load.finish(standby)
    assert cluster.leader_and_standby()[0] == leader
