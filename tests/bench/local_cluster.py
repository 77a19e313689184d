"""etcd, MinIO, a coordinator and three workers, as processes on loopback."""

import os
from pathlib import Path

from adbc_driver_flightsql import dbapi
from helpers import Helpers
from server import cpu_seconds, query

COORDINATOR, WORKERS = "coordinator", ["worker1", "worker2", "worker3"]
# Six processes share the cores, and a lease that lapsed under load would fail the run.
LEASE_SECONDS = 20


class LocalCluster(Helpers):
    def __init__(self, home: Path) -> None:
        super().__init__(home, ["etcd", "etcd-peer", COORDINATOR, *WORKERS])
        with self.cleanup:
            self.start()
            url = f"grpc://{self.addresses[COORDINATOR]}"
            self.connection = self.cleanup.enter_context(dbapi.connect(url, autocommit=True))
            self.wait_for(COORDINATOR, lambda: len(self.worker_names()) == len(WORKERS))
            self.cleanup = self.cleanup.pop_all()

    def start(self) -> None:
        etcd, peer, s3 = (f"http://{self.addresses[it]}" for it in ("etcd", "etcd-peer", "minio"))
        etcd_flags = [
            f"--data-dir={self.home}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        self.launch("etcd", ["etcd", *etcd_flags], {}, "/health")

        user, password = self.start_minio()
        settings = {
            "GREBE_ETCD": etcd,
            "GREBE_LEASE_SECONDS": str(LEASE_SECONDS),
            "GREBE_S3_ENDPOINT": s3,
            "GREBE_S3_ACCESS_KEY_ID": user,
            "GREBE_S3_SECRET_ACCESS_KEY": password,
        }
        for name in COORDINATOR, *WORKERS:
            role = ["worker"] if name in WORKERS else [name, "--warehouse=s3://lake/warehouse"]
            command = [os.environ["GREBE"], *role, f"--listen={self.addresses[name]}"]
            self.launch(name, command, settings, "/readyz")

    def worker_names(self) -> dict[str, str]:
        """Our names for the workers, by the names that they gave themselves."""
        ours = {address: name for name, address in self.addresses.items()}
        listed = query(self.connection, "SHOW WORKERS").to_pylist()
        return {it["worker"]: ours[it["address"]] for it in listed}

    def cpu_seconds(self) -> dict[str, float]:
        return {name: cpu_seconds(process.pid) for name, process in self.processes.items()}
