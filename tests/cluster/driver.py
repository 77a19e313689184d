"""What the scenarios need from whatever runs the services of the compose file."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import uuid
from pathlib import Path
from typing import Any, Protocol

HERE = Path(__file__).parent
DEPLOY = HERE.parent.parent / "deploy"
GREBE_IMAGE = "grebe-test"
PORTS = {"etcd": 2379, "s3": 9000}
NODE_PORT = 50051
S3_USER, S3_PASSWORD = "grebe", "grebe-secret"
# Below the ports of outgoing connections, one of which could take a port during a restart.
UNUSED_PORTS = iter(random.sample(range(20000, 32000), 12000))


class Driver(Protocol):
    def start(self, service: str) -> None:
        """Starts it alone, with the data that it had, and does not wait for it."""

    def is_healthy(self, service: str) -> bool:
        """By its health check in the compose file."""

    def exit_code(self, service: str) -> int | None:
        """None while it runs, or is paused."""

    def terminate(self, service: str) -> None: ...

    def kill(self, service: str) -> None: ...

    def pause(self, service: str) -> None: ...

    def wake(self, service: str) -> None:
        """Also if it paused itself at a fault point."""

    def erase(self, service: str) -> None:
        """Deletes the data of a service that is down."""

    def address(self, service: str) -> str:
        """The `host:port` at which a test reaches it."""

    def log(self, service: str) -> str:
        """Of all its runs."""

    def close(self) -> None:
        """Ends every service."""


class Project:
    """deploy/compose.yaml under a name of its own, with a file laid over it."""

    def __init__(self, overlay: Path, variables: dict[str, str]) -> None:
        self.name = f"grebe-test-{uuid.uuid4().hex[:8]}"
        self.files = [DEPLOY / "compose.yaml", overlay]
        self.variables = variables

    def run(self, *arguments: str) -> str:
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        files = [f"--file={file}" for file in self.files]
        command = [*program, f"--project-name={self.name}", *files, *arguments]
        done = subprocess.run(
            command, env=os.environ | self.variables, check=False, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{' '.join(command)}:\n{done.stderr}"
        return done.stdout

    def services(self) -> Any:
        return json.loads(self.run("config", "--format=json"))["services"]


def scenario_project(faults: Path, lease_seconds: int, query_seconds: int) -> Project:
    variables = {
        "FAULTS": str(faults),
        "GREBE_IMAGE": GREBE_IMAGE,
        "GREBE_LEASE_SECONDS": str(lease_seconds),
        "GREBE_MEMORY": "256MiB",
        "QUERY_SECONDS": str(query_seconds),
        "S3_USER": S3_USER,
        "S3_PASSWORD": S3_PASSWORD,
    }
    return Project(HERE / "compose.test.yaml", variables)


def free_port() -> int:
    """One on loopback, which no other service of this run is given."""
    while True:
        port = next(UNUSED_PORTS)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
