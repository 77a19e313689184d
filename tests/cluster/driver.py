"""What the scenarios need from whatever runs the services of the compose file."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path
from typing import Protocol

HERE = Path(__file__).parent
COMPOSE_FILES = [HERE.parent.parent / "deploy" / "compose.yaml", HERE / "compose.test.yaml"]
PORTS = {"etcd": 2379, "s3": 9000}
NODE_PORT = 50051
S3_USER, S3_PASSWORD = "grebe", "grebe-secret"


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
        """The `host:port` at which a test reaches it. A restart may change it."""

    def log(self, service: str) -> str:
        """Of all its runs."""

    def close(self) -> None:
        """Ends every service."""


class Project:
    """The compose files, with their variables set."""

    def __init__(self, faults: Path, lease_seconds: int, query_seconds: int) -> None:
        self.name = f"grebe-test-{uuid.uuid4().hex[:8]}"
        self.variables = {
            "FAULTS": str(faults),
            "GREBE_LEASE_SECONDS": str(lease_seconds),
            "GREBE_MEMORY": "256MiB",
            "QUERY_SECONDS": str(query_seconds),
            "S3_USER": S3_USER,
            "S3_PASSWORD": S3_PASSWORD,
        }

    def run(self, *arguments: str) -> str:
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        files = [f"--file={file}" for file in COMPOSE_FILES]
        command = [*program, f"--project-name={self.name}", *files, *arguments]
        done = subprocess.run(
            command, env=os.environ | self.variables, check=False, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{' '.join(command)}:\n{done.stderr}"
        return done.stdout
