"""Runs the services in containers."""

import json
from typing import Any

from driver import NODE_PORT, PORTS, Project


class ComposeDriver:
    def __init__(self, project: Project) -> None:
        self.compose = project.run
        self.addresses: dict[str, str] = {}
        self.compose("build", "coordinator1")

    def start(self, service: str) -> None:
        self.addresses.pop(service, None)
        self.compose("up", "--detach", "--no-deps", "--no-build", "--no-recreate", service)

    def is_healthy(self, service: str) -> bool:
        return bool(self.container(service)["Health"] == "healthy")

    def exit_code(self, service: str) -> int | None:
        container = self.container(service)
        return int(container["ExitCode"]) if container["State"] == "exited" else None

    def terminate(self, service: str) -> None:
        self.compose("kill", "--signal=SIGTERM", service)

    def kill(self, service: str) -> None:
        if self.exit_code(service) is None:
            self.compose("kill", service)

    def pause(self, service: str) -> None:
        # A SIGSTOP would stop only the container's init process.
        self.compose("pause", service)

    def wake(self, service: str) -> None:
        if self.container(service)["State"] == "paused":
            self.compose("unpause", service)
        else:
            self.compose("kill", "--signal=SIGCONT", service)

    def erase(self, service: str) -> None:
        self.compose("down", "--volumes", service)

    def address(self, service: str) -> str:
        if service not in self.addresses:
            port = str(PORTS.get(service, NODE_PORT))
            self.addresses[service] = self.compose("port", service, port).strip()
        return self.addresses[service]

    def log(self, service: str) -> str:
        return self.compose("logs", "--no-color", "--no-log-prefix", service)

    def close(self) -> None:
        self.compose("down", "--volumes", "--timeout=0")

    def container(self, service: str) -> Any:
        return json.loads(self.compose("ps", "--all", "--format=json", service))
