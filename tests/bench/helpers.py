"""The processes that a deployment needs, on loopback."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from server import http_get

SECONDS_TO_START = 120


def free_addresses(names: list[str]) -> dict[str, str]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = [it.getsockname()[1] for it in sockets]
    return {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}


class Helpers:
    def __init__(self, home: Path, names: list[str]) -> None:
        self.home, self.addresses = home, free_addresses(["minio", *names])
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.cleanup = ExitStack()

    def start_minio(self) -> tuple[str, str]:
        """Gives the key and the secret of the bucket `lake`."""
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
        return user, password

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

    def stop(self) -> None:
        self.cleanup.close()
