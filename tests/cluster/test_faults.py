"""A node is killed or paused at each step of a commit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import WORKERS, check_time, wait_for
from load import QUIET, Load

LEADER_STEPS = ["staged", "begun", "placed", "written", "locked", "decided", "published"]
WORKER_STEPS = ["stage", "place", "write", "finish", "written"]
POINTS = [f"commit.{it}" for it in LEADER_STEPS] + [f"worker.{it}" for it in WORKER_STEPS]
RECOVERY_SECONDS = 3


@pytest.mark.parametrize("action", ["kill", "stop"])
@pytest.mark.parametrize("point", POINTS)
def test_a_fault_under_load(cluster, name, point, action, record_property):
    leader, standby = cluster.leader_and_standby()
    with Load(cluster, name) as load:
        load.wait_for_writes()
        fired = cluster.fire(point, action)
        assert fired.service in ([leader] if point.startswith("commit.") else WORKERS)
        # Nobody has tidied up yet, since the victim's lease has not lapsed.
        load.check_hudi_rs()

        resumed_after = load.wait_for_writes(since=fired.unix_time) - fired.unix_time
        load.check_grebe(standby)
        cluster.heal()
        load.wait_for_writes()
        load.finish()
    record_property("resumed_after_seconds", round(resumed_after, 2))
    check_time(resumed_after, cluster.lease_seconds + RECOVERY_SECONDS)


@pytest.mark.parametrize("point", ["worker.write", "worker.finish"])
@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_a_worker_that_wakes_after_its_write_was_redone_adds_no_rows(cluster, name, kind, point):
    cluster.sql(f"CREATE TABLE {name} (id BIGINT) TBLPROPERTIES (type = '{kind}', {QUIET})")
    cluster.sql(f"INSERT INTO {name} VALUES (1)")

    # Enough rows for a file that the worker stores itself.
    end = 10_000

    def expect(end):
        for rows in cluster.sql(f"SELECT id FROM {name}"), cluster.read_with_hudi_rs(name, ["id"]):
            assert sorted(it["id"] for it in rows) == list(range(1, end))

    with ThreadPoolExecutor() as pool:
        writes = []
        insert = f"INSERT INTO {name} SELECT * FROM range(2, {end})"
        fired = cluster.fire(point, "stop", lambda: writes.append(pool.submit(cluster.sql, insert)))
        # The coordinator itself does it again elsewhere.
        assert writes[0].result()[0]["count"] == end - 2
    assert fired.service not in cluster.workers().values()
    expect(end)

    cluster.heal()
    expect(end)
    cluster.sql(f"INSERT INTO {name} VALUES ({end})")
    expect(end + 1)


@pytest.mark.parametrize("action", ["kill", "stop"])
def test_a_compaction_outlives_its_worker_and_runs_once(cluster, name, action):
    properties = f"type = 'mor', primaryKey = 'id', {QUIET}"
    cluster.sql(f"CREATE TABLE {name} (id BIGINT, v INT) TBLPROPERTIES ({properties})")
    for version in range(2):
        cluster.sql(f"INSERT INTO {name} VALUES (1, {version}), (2, {version})")
    compact = f"ALTER TABLE {name} COMPACT 'major'"
    cluster.fire("worker.compact", action, lambda: cluster.sql(compact))
    wait_for("a write", lambda: cluster.sql(f"INSERT INTO {name} VALUES (2, 2)"))

    def compactions():
        timeline = cluster.sql(f"SHOW TIMELINE {name}")
        return [it["state"].lower() for it in timeline if it["action"] in ("commit", "compaction")]

    wait_for("the compaction", lambda: "completed" in compactions())
    cluster.heal()
    assert compactions() == ["completed"]
    for rows in cluster.sql(f"SELECT * FROM {name}"), cluster.read_with_hudi_rs(name, ["id", "v"]):
        assert sorted((it["id"], it["v"]) for it in rows) == [(1, 1), (2, 2)]
