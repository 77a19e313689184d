"""Which worker has which file group."""

from collections import Counter

from cluster import wait_for
from load import QUIET

GROUPS = 60


def test_a_worker_that_joins_or_leaves_moves_only_its_share(cluster, name):
    cluster.sql(
        f"CREATE TABLE {name} (id INT, part INT, n INT) PARTITIONED BY (part)"
        f" TBLPROPERTIES (type = 'mor', primaryKey = 'id', {QUIET})"
    )
    cluster.sql(f"INSERT INTO {name} VALUES {', '.join(f'({i}, {i}, 0)' for i in range(GROUPS))}")

    def owners(worker_count):
        wait_for(
            f"{worker_count} workers", lambda: len(cluster.sql("SHOW WORKERS")) == worker_count
        )
        files = cluster.sql(f"SHOW FILES {name}")
        shares = {it["worker"]: it["file_groups"] for it in cluster.sql("SHOW WORKERS")}
        assert Counter(it["worker"] for it in files) == shares
        assert cluster.sql(f"UPDATE {name} SET n = n + 1")[0]["count"] == GROUPS
        services = cluster.workers()
        return {it["file_id"]: services[it["worker"]] for it in files}

    three = owners(3)
    assert len(three) == GROUPS
    cluster.start("worker4")
    four = owners(4)
    moved = [group for group in three if three[group] != four[group]]
    assert {four[group] for group in moved} == {"worker4"}
    assert len(moved) <= GROUPS * 0.55  # a quarter, give or take five standard deviations

    cluster.stop("worker1")
    after = owners(3)
    moved = {group for group in four if four[group] != after[group]}
    assert moved == {group for group in four if four[group] == "worker1"}
    assert cluster.sql(f"SELECT n, count(*) AS c FROM {name} GROUP BY n") == [{"n": 3, "c": GROUPS}]
