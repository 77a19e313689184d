"""etcd, MinIO, a coordinator and three workers, as processes on loopback."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from adbc_driver_flightsql import dbapi
from server import cpu_seconds, http_get, query

COORDINATOR, WORKERS = "coordinator", ["worker1", "worker2", "worker3"]
SECONDS_TO_START = 120
# Six processes share the cores, and a lease that lapsed under load would fail the run.
LEASE_SECONDS = 20


def free_addresses(names: list[str]) -> dict[str, str]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = [it.getsockname()[1] for it in sockets]
    return {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}


class LocalCluster:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.addresses = free_addresses(["etcd", "etcd-peer", "minio", COORDINATOR, *WORKERS])
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.cleanup = ExitStack()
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

        # MinIO takes a folder for a bucket.
        (self.home / "s3/lake").mkdir(parents=True)
        user, password = "bench", secrets.token_hex(16)
        minio = ["minio", "server", f"{self.home}/s3", f"--address={self.addresses['minio']}"]
        settings = {
            "MINIO_ROOT_USER": user,
            "MINIO_ROOT_PASSWORD": password,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self.launch("minio", minio, settings, "/minio/health/cluster")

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

    def launch(self, name: str, command: list[str], settings: dict[str, str], health: str) -> None:
        """The process inherits no credentials and no proxy."""
        places = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.home)}
        with (self.home / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, env=places | settings, stdout=log, stderr=log)
        self.processes[name] = process
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        self.wait_for(name, lambda: http_get(self.addresses[name], health) is not None)

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + SECONDS_TO_START
        while self.processes[name].poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.1)
        log = (self.home / f"{name}.log").read_text(errors="replace")
        raise RuntimeError(f"{name} did not get ready. Its log ends:\n{log[-2000:]}")

    def worker_names(self) -> dict[str, str]:
        """Our names for the workers, by the names that they gave themselves."""
        ours = {address: name for name, address in self.addresses.items()}
        listed = query(self.connection, "SHOW WORKERS").to_pylist()
        return {it["worker"]: ours[it["address"]] for it in listed}

    def cpu_seconds(self) -> dict[str, float]:
        return {name: cpu_seconds(process.pid) for name, process in self.processes.items()}

    def stop(self) -> None:
        self.cleanup.close()
