"""A worker that pauses in mid-write and wakes after a compaction and an archival."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from server import Server, wait_for
from table import Table

# A worker stores only large files itself.
LARGE = "repeat('b', 200000)"
SHORT_TIMELINE = {"hoodie.keep.min.commits": "2", "hoodie.keep.max.commits": "3"}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Cluster(Server):
    """etcd, a coordinator and two workers, on a local warehouse that Spark can read."""

    def __init__(self, folder, grace_seconds):
        super().__init__(os.environ["GREBE"], folder)
        self.folder, self.grace_seconds = folder, grace_seconds
        self.faults = folder / "faults"
        self.processes = []

    def launch(self, *command):
        environment = os.environ | {"GREBE_FAULT_DIR": str(self.faults)}
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.processes.append(process)

    def start(self):
        self.faults.mkdir()
        etcd, address = f"http://{free_address()}", free_address()
        self.port = address.split(":")[1]
        self.launch(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://{free_address()}",
        )
        common = [f"--etcd={etcd}", "--lease-seconds=4"]
        self.launch(
            self.binary,
            "coordinator",
            *common,
            f"--listen={address}",
            f"--warehouse={self.warehouse}",
            f"--pause-grace-seconds={self.grace_seconds}",
        )
        for _ in range(2):
            self.launch(self.binary, "worker", *common, "--listen=127.0.0.1:0")
        self.connection = self.connect()

    def kill(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def wait_for_workers(self):
        wait_for("two workers", lambda: len(self.query("SHOW WORKERS")) == 2)

    def stop_a_worker_in(self, write):
        """Gives the stopped worker's process id, once the write has been done elsewhere."""
        (self.faults / "worker.finish").write_text("stop")
        with ThreadPoolExecutor() as pool:
            pool.submit(write).result(timeout=90)
        [fired] = self.faults.glob("worker.finish.fired.*")
        return int(fired.suffix[1:])


def active_commits(table):
    names = [file.name for file in (table.path / ".hoodie/timeline").iterdir()]
    return sorted(name[:17] for name in names if name.endswith("commit"))


@pytest.mark.parametrize("grace_seconds", [600, 0])
def test_the_rows_appear_once(tmp_path: Path, spark, grace_seconds):
    with Cluster(tmp_path, grace_seconds) as cluster:
        cluster.wait_for_workers()
        table = Table(cluster, spark, "t")
        table.create("mor", "id INT, v STRING, ts BIGINT, p INT", partition="p", **SHORT_TIMELINE)
        table.insert("(1, 'a', 1, 1)")
        # It starts a file group, so a leftover would be a second one with the same key.
        stopped = cluster.stop_a_worker_in(lambda: table.insert(f"(2, {LARGE}, 1, 2)"))
        last_before = table.timeline()[1]["requested_time"]
        assert "rollback" in [instant["action"] for instant in table.timeline()]

        for ts in range(2, 8):
            table.insert(f"(1, 'a', {ts}, 1), (2, 'b', {ts}, 2)")
        table.compact()
        table.query("CALL run_clean(table => '{t}', retain_commits => 1)")
        assert list((table.path / ".hoodie/timeline/history").glob("*.parquet"))
        # Within the grace, archival stops short of the instant that was rolled back.
        assert (active_commits(table)[0] == last_before) == (grace_seconds > 0)

        os.kill(stopped, signal.SIGCONT)
        cluster.wait_for_workers()
        table.insert("(2, 'b', 8, 2)")
        table.expect([(1, "a", 7, 1), (2, "b", 8, 2)])
