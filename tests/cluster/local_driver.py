"""Runs the compose file's own commands, environments and health checks as local processes.

Only places change: each service's port becomes a free one on loopback, and each volume a folder.
"""

import re
import shutil
import subprocess
from pathlib import Path

from driver import GREBE_IMAGE, NODE_PORT, PORTS, Project, free_port
from process_driver import ProcessDriver

ADDRESS = re.compile(r"([a-z][a-z0-9]*|0\.0\.0\.0|127\.0\.0\.1):(\d{4,5})\b")


class LocalDriver(ProcessDriver):
    def __init__(self, project: Project, binary: Path, folder: Path) -> None:
        super().__init__(folder)
        self.services = project.services()
        self.binary = binary
        self.ports: dict[tuple[str, int], int] = {}

    def start(self, service: str) -> None:
        spec = self.services[service]
        is_node = spec["image"] == GREBE_IMAGE
        entrypoint = [str(self.binary)] if is_node else spec.get("entrypoint") or []
        command = [self.localise(service, word) for word in spec["command"]]
        self.launch(service, entrypoint + command, self.variables(service))

    def is_healthy(self, service: str) -> bool:
        _, *check = self.services[service]["healthcheck"]["test"]
        command = [self.localise(service, word) for word in check]
        try:
            environment = self.environment(service, self.variables(service))
            done = subprocess.run(
                command, env=environment, check=False, capture_output=True, timeout=30
            )
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == 0

    def erase(self, service: str) -> None:
        shutil.rmtree(self.folder / service)

    def address(self, service: str) -> str:
        return self.on_loopback(service, PORTS.get(service, NODE_PORT))

    def close(self) -> None:
        for service in self.processes:
            self.kill(service)
        for service in self.processes:
            self.erase(service)

    def variables(self, service: str) -> dict[str, str]:
        given = self.services[service].get("environment", {})
        return {name: self.localise(service, value) for name, value in given.items()}

    def localise(self, service: str, text: str) -> str:
        def place(found: re.Match[str]) -> str:
            host = service if found[1][0].isdigit() else found[1]
            assert host in self.services, f"{service} names the unknown host {host}"
            return self.on_loopback(host, int(found[2]))

        text = ADDRESS.sub(place, text)
        for volume in self.services[service].get("volumes", []):
            # A bind mount's source is an absolute path, which replaces what comes before it.
            source = self.folder / service / volume["source"]
            text = re.sub(rf"(?<![\w/]){re.escape(volume['target'])}\b", str(source), text)
        return text

    def on_loopback(self, service: str, port: int) -> str:
        if (service, port) not in self.ports:
            self.ports[service, port] = free_port()
        return f"127.0.0.1:{self.ports[service, port]}"
