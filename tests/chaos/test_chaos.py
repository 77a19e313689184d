"""One fault after another under load, and then Spark reads what Grebe does."""

import contextlib
import os
import random
import time

import pytest
from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, NODES, WORKERS, wait_for
from driver import S3_PASSWORD, S3_USER
from hosts import ETCD, HOSTS, LEASE_SECONDS, fill_with
from load import Load
from pyarrow import fs
from readers import start_spark

SEED = int(os.environ.get("CHAOS_SEED", "0"))
ROUNDS = int(os.environ.get("CHAOS_ROUNDS", "1"))


class Faults:
    """Each says whether writes must go on while it lasts."""

    def __init__(self, cluster, load, rng):
        self.cluster, self.hosts, self.network = cluster, cluster.driver, cluster.network
        self.load, self.rng = load, rng

    def leader(self):
        return self.cluster.leader_and_standby()[0]

    def kill_the_leader_and_a_worker(self):
        self.hosts.kill(self.leader())
        self.hosts.kill(self.rng.choice(WORKERS))
        return True

    def stop_the_leader(self):
        self.hosts.pause(self.leader())
        return True

    def stop_a_worker(self):
        self.hosts.pause(self.rng.choice(WORKERS))
        return True

    def kill_the_etcd_leader(self):
        self.hosts.kill(self.cluster.etcd_leader())
        return True

    def kill_two_etcd_members(self):
        for member in self.rng.sample(ETCD, 2):
            self.hosts.kill(member)
        return False

    def kill_s3(self):
        self.hosts.kill("s3")
        return False

    def isolate_the_leader(self):
        self.network.part(self.leader(), HOSTS)
        return True

    def part_the_leader_from_etcd(self):
        self.network.part(self.leader(), ETCD)
        return True

    def isolate_a_worker(self):
        self.network.part(self.rng.choice(WORKERS), HOSTS)
        return True

    def part_a_worker_from_its_peers(self):
        self.network.part(self.rng.choice(WORKERS), self.rng.sample(NODES, 2))
        return True

    def part_the_leader_from_the_workers(self):
        self.network.part(self.leader(), WORKERS)
        return True

    def part_a_worker_from_s3(self):
        self.network.part(self.rng.choice(WORKERS), ["s3"])
        return False

    def isolate_the_etcd_leader(self):
        self.network.part(self.cluster.etcd_leader(), HOSTS)
        return True

    def fill_the_disk(self):
        fill_with(self.cluster.ballast)
        with pytest.raises(dbapi.Error, match="storage is full.*ResourceExhausted"):
            self.cluster.sql(f"CREATE TABLE t{self.rng.getrandbits(32)} AS SELECT 1 AS id")
        self.load.check_grebe()
        leader, standby = self.cluster.leader_and_standby()
        self.hosts.kill(leader)
        wait_for("a query under the next leader", lambda: self.load.check_grebe(standby))
        return False

    def restart_in_turn(self):
        for node in self.rng.sample(NODES, len(NODES)):
            self.cluster.stop(node)
            self.cluster.start(node)
        return True


FAULTS = [
    Faults.kill_the_leader_and_a_worker,
    Faults.stop_the_leader,
    Faults.stop_a_worker,
    Faults.kill_the_etcd_leader,
    Faults.kill_two_etcd_members,
    Faults.kill_s3,
    Faults.isolate_the_leader,
    Faults.part_the_leader_from_etcd,
    Faults.isolate_a_worker,
    Faults.part_a_worker_from_its_peers,
    Faults.part_the_leader_from_the_workers,
    Faults.part_a_worker_from_s3,
    Faults.isolate_the_etcd_leader,
    Faults.fill_the_disk,
    Faults.restart_in_turn,
]


@contextlib.contextmanager
def spark_on_a_copy(cluster, folder):
    """Spark gets the bucket's objects as files, which spares it Hadoop's S3 jars."""
    keys = {"access_key": S3_USER, "secret_key": S3_PASSWORD, "region": "us-east-1"}
    s3 = fs.S3FileSystem(endpoint_override=cluster.driver.url("s3"), **keys)
    for found in s3.get_file_info(fs.FileSelector("lake/warehouse/default", recursive=True)):
        if found.is_file:
            (folder / found.path).parent.mkdir(parents=True, exist_ok=True)
            with s3.open_input_stream(found.path, compression=None) as stored:
                (folder / found.path).write_bytes(stored.read())
    spark = start_spark(os.environ["HUDI_JAR"], folder / "spark")

    def read(table, columns):
        frame = spark.read.format("hudi").load(f"{folder}/lake/warehouse/default/{table}")
        return [row.asDict() for row in frame.select(columns).collect()]

    try:
        yield read
    finally:
        spark.stop()


def test_no_acknowledged_write_is_lost(cluster, tmp_path):
    rng = random.Random(SEED)
    faults = [it for _ in range(ROUNDS) for it in rng.sample(FAULTS, len(FAULTS))]
    with Load(cluster, "t") as load:
        load.wait_for_writes()
        for fault in faults:
            print(time.strftime("%X"), fault.__name__)
            wait_for(
                "a compaction", lambda: cluster.sql(f"ALTER TABLE {load.keyed} COMPACT 'major'")
            )
            if fault(Faults(cluster, load, rng)):
                load.wait_for_writes()
            else:
                time.sleep(2 * LEASE_SECONDS)
            cluster.heal()
            load.wait_for_writes()
            wait_for("a query", lambda: load.check_grebe(rng.choice(COORDINATORS)))
        load.finish()

    rows = load.check_grebe()
    cluster.stop(*WORKERS, *COORDINATORS)
    with spark_on_a_copy(cluster, tmp_path) as read:
        assert load.check(read) == rows
    acknowledged = sum(it.is_acknowledged for it in load.writes)
    print(f"{len(faults)} faults; {len(load.writes)} writes, {acknowledged} acknowledged")
