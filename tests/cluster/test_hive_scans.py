"""A Hive ACID table in object storage is read by the workers."""

import time

import pyarrow as pa
from cluster import COORDINATORS, WORKERS
from driver import S3_PASSWORD, S3_USER
from pyarrow import orc
from pyarrow.fs import S3FileSystem

# So many that every worker owns some.
BUCKETS, ROWS = 48, 100


def write_table(storage, folder):
    """An original file for each bucket, and a delete of the first row of each."""

    def write(path, table):
        with storage.open_output_stream(f"{folder}/{path}") as file:
            orc.write_table(table, file)

    for bucket in range(BUCKETS):
        write(f"{bucket:06}_0", pa.table({"id": range(bucket * ROWS, (bucket + 1) * ROWS)}))
        event = {
            "operation": pa.array([2], pa.int32()),
            "originalTransaction": [0],
            "bucket": pa.array([1 << 29 | bucket << 16], pa.int32()),
            "rowId": [0],
            "currentTransaction": [1],
            "row": pa.nulls(1, pa.struct([("id", pa.int64())])),
        }
        write(f"delete_delta_0000001_0000001_0000/bucket_{bucket:05}", pa.table(event))


def test_the_workers_read_and_the_coordinators_only_list(cluster, name):
    storage = S3FileSystem(
        access_key=S3_USER,
        secret_key=S3_PASSWORD,
        region="us-east-1",
        endpoint_override=f"http://{cluster.driver.address('s3')}",
    )
    write_table(storage, f"lake/warehouse/hive/{name}")
    cluster.sql(
        f"CREATE TABLE {name} USING hive_acid LOCATION 's3://lake/warehouse/hive/{name}'"
        " TBLPROPERTIES ('assume_committed' = 'true')"
    )
    live = [it for it in range(BUCKETS * ROWS) if it % ROWS]

    def reads():
        counter = "/metrics", "grebe_storage_requests_total", "kind"
        return {it: cluster.metric(it, *counter).get("get", 0) for it in WORKERS + COORDINATORS}

    # A coordinator that has just started reads for reasons of its own.
    for _ in range(20):
        before = reads()
        time.sleep(1)
        if reads() == before:
            break
    assert cluster.sql(f"SELECT count(*) AS n, sum(id) AS total FROM {name}") == [
        {"n": len(live), "total": sum(live)}
    ]
    readers = {node for node, count in reads().items() if count > before[node]}
    assert readers == set(WORKERS)

    cluster.sql(f"CREATE TABLE {name}_hudi AS SELECT * FROM {name}")
    joined = cluster.sql(f"SELECT id FROM {name} JOIN {name}_hudi USING (id) ORDER BY id")
    assert [row["id"] for row in joined] == live
