"""What a session holds does not outlive its leader, and its client is told so."""

import pytest
from adbc_driver_flightsql import dbapi
from cluster import close, run, wait_for


def first_answer(connection, sql):
    """The first error that is more than a wait for the next leader. Success is a failure."""

    def attempt():
        with pytest.raises(dbapi.Error) as failure:
            run(connection, sql)
        return "(Unavailable;" not in str(failure.value) and str(failure.value)

    return wait_for("an answer", attempt)


@pytest.mark.parametrize("through", ["leader", "standby"])
def test_a_former_holder_is_told_after_a_change_of_leader(cluster, name, through):
    leader, standby = cluster.leader_and_standby()
    for table in name, f"{name}_locked":
        cluster.sql(f"CREATE TABLE {table} (id INT) TBLPROPERTIES (type = 'mor')")
    locker, writer = (cluster.connect(leader if through == "leader" else standby) for _ in "lw")
    run(locker, f"LOCK TABLE {name}_locked EXCLUSIVE")
    run(writer, "BEGIN")
    run(writer, f"INSERT INTO {name} VALUES (1)")
    assert [it["lock_type"] for it in cluster.sql("SHOW LOCKS", standby)] == ["EXCLUSIVE"]

    # A paused leader keeps its connections, so its clients go on as if nothing had happened.
    (cluster.driver.pause if through == "leader" else cluster.driver.kill)(leader)
    wait_for("the next leader", lambda: cluster.leader_and_standby()[0] == standby)
    cluster.heal()
    cluster.sql(f"INSERT INTO {name}_locked VALUES (2)")

    for connection, table in (locker, f"{name}_locked"), (writer, name):
        for _ in range(2):
            assert "(Aborted;" in first_answer(connection, f"INSERT INTO {table} VALUES (3)")
        run(connection, "ROLLBACK")
        run(connection, f"INSERT INTO {table} VALUES (4)")
        close(connection)
    assert cluster.sql(f"SELECT id FROM {name}") == [{"id": 4}]
    assert cluster.sql(f"SELECT id FROM {name}_locked ORDER BY id") == [{"id": 2}, {"id": 4}]
