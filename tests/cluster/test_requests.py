"""What a commit and a query ask of storage and etcd, by those servers' own counters."""

from collections import Counter

import pytest
from cluster import NODES, run, wait_for
from load import QUIET

SAMPLES = 5
HISTORY = 150
S3_KINDS = {
    "GetObject": "get",
    "HeadObject": "head",
    "ListObjectsV2": "list",
    "PutObject": "put",
    "DeleteMultipleObjects": "delete",
}


@pytest.fixture(scope="module")
def cluster(new_cluster):
    """With a lease so long that no heartbeat falls into a count."""
    with new_cluster(lease_seconds=3600) as cluster:
        cluster.heal()
        yield cluster


def storage_requests(cluster):
    served = cluster.metric(
        "s3", "/minio/metrics/v3/api/requests", "minio_api_requests_total", "name"
    )
    return Counter({S3_KINDS.get(name, name): count for name, count in served.items()})


def etcd_requests(cluster):
    calls = cluster.metric("etcd", "/metrics", "grpc_server_started_total", "grpc_method")
    return Counter({f"etcd {name}": count for name, count in calls.items()})


def own_count(cluster):
    counts = (
        cluster.metric(it, "/metrics", "grebe_storage_requests_total", "kind") for it in NODES
    )
    return sum(map(Counter, counts), Counter())


def cost(cluster, connection, sql):
    def totals():
        return storage_requests(cluster) + etcd_requests(cluster)

    def wait_for_unlock():
        """A commit lock lingers, and its release belongs to the commit. Looking is no request."""
        at_rest = f"\netcd_debugging_mvcc_keys_total {1 + len(NODES)}\n"
        wait_for("the lock to go", lambda: at_rest in cluster.http("etcd", "/metrics"))

    wait_for_unlock()
    before = totals()
    run(connection, sql)
    wait_for_unlock()
    return totals() - before


def usual(costs):
    """The median of each kind, which leaves out a checkpoint and other background work."""
    medians = {
        it: sorted(cost[it] for cost in costs)[len(costs) // 2] for it in sum(costs, Counter())
    }
    return {kind: count for kind, count in sorted(medians.items()) if count}


@pytest.mark.parametrize("kind", ["cow", "mor"])
def test_requests_stay_flat_as_history_grows(cluster, name, kind, record_property):
    properties = f"type = '{kind}', primaryKey = 'id', {QUIET}"
    cluster.sql(f"CREATE TABLE {name} (id INT, v INT) TBLPROPERTIES ({properties})")
    upsert, query = f"INSERT INTO {name} VALUES (1, 1)", f"SELECT sum(v) FROM {name}"

    with cluster.connect() as connection:

        def measure():
            statements = [upsert, query] * SAMPLES
            costs = [cost(cluster, connection, it) for it in statements]
            return {"commit": usual(costs[0::2]), "query": usual(costs[1::2])}

        run(connection, f"INSERT INTO {name} VALUES (1, 0), (2, 0)")
        young = measure()
        before, own_before = storage_requests(cluster), own_count(cluster)
        for _ in range(HISTORY):
            run(connection, upsert)
        wait_for(
            "the nodes' counts to match the server's",
            lambda: storage_requests(cluster) - before == own_count(cluster) - own_before,
        )
        history = storage_requests(cluster) - before
        old = measure()

    record_property("requests", old)
    record_property(f"storage_requests_of_{HISTORY}_commits", dict(history))
    assert young == old
    assert old["commit"]["put"] == 5, "requested, inflight, data, decision, completed"
    assert old["commit"]["etcd Txn"] == 2, "the lock and its release"
    assert not old["query"], "the worker has kept what it wrote"
    assert not {"get", "list"} & set(old["commit"])
