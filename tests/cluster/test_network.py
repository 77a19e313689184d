"""A container loses its network, or comes back at another address, while sixteen clients write."""

import pytest
from cluster import COORDINATORS, NODES, WORKERS, wait_for
from load import Load

ROLES = ["worker", "leader", "standby"]
SERVER = "--server", "grpc://127.0.0.1:50051"


def service_for(cluster, role):
    leader, standby = cluster.leader_and_standby()
    return {"worker": "worker2", "leader": leader, "standby": standby}.get(role, role)


def expect_recovery(cluster, load, service):
    """With no restart, `service` can do its kind's work alone. No write is lost."""
    assert all(map(cluster.is_running, NODES))
    cluster.heal()
    for kind in COORDINATORS, WORKERS:
        if service in kind:
            cluster.stop(*(it for it in kind if it != service))
    load.wait_for_writes()
    load.finish(next(filter(cluster.is_running, COORDINATORS)))


@pytest.mark.parametrize(
    ("role", "address"),
    [
        pytest.param("worker", "same", marks=pytest.mark.smoke),
        ("leader", "same"),
        ("standby", "same"),
        ("worker", "new"),
        pytest.param("leader", "new", marks=pytest.mark.smoke),
        ("standby", "new"),
    ],
)
def test_a_node_is_cut_off_beyond_its_lease_and_joins_again(cluster, name, role, address):
    victim, driver = service_for(cluster, role), cluster.driver
    back_at = next(driver.unused_ips) if address == "new" else None
    with Load(cluster, name) as load:
        load.wait_for_writes()
        with driver.cut_off(victim, back_at):
            wait_for("its lease to end", lambda: victim not in cluster.members())
            load.wait_for_writes()
            load.check_hudi_rs()
            assert not driver.is_healthy(victim)
            if victim in COORDINATORS:
                # A client on its side of the cut gets no old snapshot, and makes no write.
                for sql in f"SELECT n FROM {load.counter}", f"DELETE FROM {load.counter}":
                    code, said = driver.execute(victim, "grebe", "sql", *SERVER, "-c", sql)
                    assert code != 0, said
                    assert said.startswith("UNAVAILABLE"), said
        expect_recovery(cluster, load, victim)


@pytest.mark.parametrize("role", [*ROLES, "etcd", "s3"])
def test_a_running_service_changes_its_address(cluster, name, role):
    """Its name leads to it again at once, but its connections are dead without a word."""
    service, driver = service_for(cluster, role), cluster.driver
    with Load(cluster, name) as load:
        load.wait_for_writes()
        with driver.cut_off(service, back_at=next(driver.unused_ips)):
            pass
        load.wait_for_writes()
        expect_recovery(cluster, load, service)


@pytest.mark.parametrize("role", ["worker", "leader"])
def test_a_killed_node_restarts_at_another_address(cluster, name, role):
    victim, driver = service_for(cluster, role), cluster.driver
    with Load(cluster, name) as load:
        load.wait_for_writes()
        with driver.cut_off(victim, back_at=next(driver.unused_ips)):
            driver.kill(victim)
        cluster.start(victim)
        expect_recovery(cluster, load, victim)


@pytest.mark.parametrize("roles", [("worker1", "worker2"), ("leader", "worker")], ids="-".join)
def test_two_nodes_exchange_their_addresses(cluster, name, roles):
    """Whoever remembers an address now reaches a live node that is not the one it means."""
    one, other = (service_for(cluster, it) for it in roles)
    driver, ips = cluster.driver, dict(cluster.driver.ips)
    with Load(cluster, name) as load:
        load.wait_for_writes()
        with driver.cut_off(one, back_at=ips[other]), driver.cut_off(other, back_at=ips[one]):
            pass
        load.wait_for_writes()
        expect_recovery(cluster, load, one)
