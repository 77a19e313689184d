"""Who may use a warehouse in object storage at the same time."""

from cluster import COORDINATORS, wait_for


def expect_refusal(cluster, service):
    cluster.driver.start(service)
    assert cluster.wait_for_exit(service) != 0
    last_words = cluster.driver.log(service).splitlines()[-1]
    assert "another Grebe process is using this warehouse" in last_words


def test_serve_and_a_cluster_take_turns_but_never_share(cluster, name):
    cluster.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    expect_refusal(cluster, "serve1")

    cluster.stop(*COORDINATORS)
    cluster.start("serve1")
    cluster.sql(f"INSERT INTO {name} VALUES (2)", "serve1")
    expect_refusal(cluster, "serve2")
    expect_refusal(cluster, "coordinator1")

    cluster.stop("serve1")
    cluster.heal()
    assert cluster.sql(f"SELECT id FROM {name} ORDER BY id") == [{"id": 1}, {"id": 2}]


def test_a_restart_after_a_clean_stop_waits_for_no_lease(new_cluster):
    with new_cluster(lease_seconds=3600) as cluster:
        cluster.start("s3")
        cluster.start("serve1")
        cluster.sql("CREATE TABLE t AS SELECT 1 AS id", "serve1")
        cluster.stop("serve1")
        cluster.start("serve1")
        assert cluster.sql("SELECT id FROM t", "serve1") == [{"id": 1}]


def test_a_paused_serve_is_replaced_and_then_serves_no_old_snapshot(new_cluster):
    with new_cluster() as cluster:
        cluster.start("s3")
        cluster.start("serve1")
        cluster.sql("CREATE TABLE t AS SELECT 1 AS id", "serve1")
        cluster.driver.pause("serve1")
        cluster.start("serve2")
        cluster.sql("INSERT INTO t VALUES (2)", "serve2")

        cluster.driver.wake("serve1")
        wait_for("its refusal", lambda: "is using this warehouse" in cluster.driver.log("serve1"))
        cluster.sql("INSERT INTO t VALUES (3)", "serve2")
        cluster.driver.kill("serve2")
        rows = wait_for("its return", lambda: cluster.sql("SELECT id FROM t ORDER BY id", "serve1"))
        assert [it["id"] for it in rows] == [1, 2, 3]
