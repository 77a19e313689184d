"""Runs the services in containers.

Compose creates them. The rest goes through Docker's API, as each compose command is slow to start.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from http import HTTPStatus
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError
from docker.models.containers import Container
from driver import DEPLOY, NODE_PORT, PORTS, Project, free_port


class ComposeDriver:
    """A service keeps its published port, and keeps its IP address until it is told to move."""

    def __init__(self, project: Project, folder: Path, advertise_ips: bool) -> None:
        """With `advertise_ips`, a client on the engine's machine can follow workers' addresses."""
        self.project = project
        self.engine = docker.from_env(timeout=300)
        self.services = project.services()
        self.containers: dict[str, Container] = {}

        subnet = self.free_subnet()
        self.unused_ips = (str(it) for it in ip_network(subnet).hosts())
        next(self.unused_ips)  # the gateway's
        self.ips = {service: next(self.unused_ips) for service in self.services}
        self.addresses = {service: f"127.0.0.1:{free_port()}" for service in self.services}

        services = {service: self.settings(service) for service in self.services}
        services["coordinator1"]["build"] = build_settings()
        for service in self.services:
            if advertise_ips and service.startswith("worker"):
                self.addresses[service] = f"{self.ips[service]}:{NODE_PORT}"
                services[service]["command"] = ["worker", f"--advertise={self.address(service)}"]
        networks = {"default": {"ipam": {"config": [{"subnet": subnet}]}}}
        text = json.dumps({"services": services, "networks": networks})
        overlay = folder / "compose.yaml"
        # JSON is YAML. Without the tag, these ports would be added to the fixed ones.
        overlay.write_text(text.replace('"ports":', '"ports": !override'))
        project.files.append(overlay)

    def free_subnet(self) -> str:
        """Docker lets a container choose its address only in a subnet that was asked for."""
        probe = self.engine.networks.create(f"{self.project.name}_probe")
        probe.remove()
        return str(probe.attrs["IPAM"]["Config"][0]["Subnet"])

    def settings(self, service: str) -> dict[str, Any]:
        return {
            "ports": [f"{self.addresses[service]}:{PORTS.get(service, NODE_PORT)}"],
            "networks": {"default": {"ipv4_address": self.ips[service]}},
            # The engine's verdict is seconds old, so `is_healthy` runs the check itself.
            "healthcheck": {"interval": "24h"},
        }

    def start(self, service: str) -> None:
        if service not in self.containers:
            self.project.run("create", "--no-build", "--no-recreate")
            for it in self.services:
                self.containers[it] = self.engine.containers.get(f"{self.project.name}-{it}-1")
        self.containers[service].start()

    def is_healthy(self, service: str) -> bool:
        _, *check = self.services[service]["healthcheck"]["test"]
        with unless_stopped():
            return self.execute(service, *check)[0] == 0
        return False

    def execute(self, service: str, *command: str) -> tuple[int | None, str]:
        """Runs a command inside the container, and gives its exit code and output."""
        code, output = self.containers[service].exec_run(list(command))
        assert isinstance(output, bytes)
        return code, output.decode()

    def exit_code(self, service: str) -> int | None:
        state = self.state(service)
        return int(state["ExitCode"]) if state["Status"] == "exited" else None

    def terminate(self, service: str) -> None:
        self.containers[service].kill("SIGTERM")

    def kill(self, service: str) -> None:
        with unless_stopped():
            self.containers[service].kill()
        self.containers[service].wait()

    def pause(self, service: str) -> None:
        # A SIGSTOP would stop only the container's init process.
        self.containers[service].pause()

    def wake(self, service: str) -> None:
        if self.state(service)["Paused"]:
            self.containers[service].unpause()
        else:
            with unless_stopped():
                self.containers[service].kill("SIGCONT")

    @contextlib.contextmanager
    def cut_off(self, service: str, back_at: str | None = None) -> Iterator[None]:
        """Takes away its network interface and its name for a while. No peer is told."""
        network = self.engine.networks.get(f"{self.project.name}_default")
        container = self.containers[service]
        network.disconnect(container)
        try:
            yield
        finally:
            self.ips[service] = back_at or self.ips[service]
            network.connect(container, aliases=[service], ipv4_address=self.ips[service])

    def erase(self, service: str) -> None:
        self.containers.pop(service).remove()
        for volume in self.services[service]["volumes"]:
            self.engine.volumes.get(f"{self.project.name}_{volume['source']}").remove()

    def address(self, service: str) -> str:
        return self.addresses[service]

    def log(self, service: str) -> str:
        return self.containers[service].logs().decode(errors="replace")

    def close(self) -> None:
        self.project.run("down", "--volumes", "--timeout=0")
        self.engine.close()

    def state(self, service: str) -> Any:
        self.containers[service].reload()
        return self.containers[service].attrs["State"]


def build_settings() -> dict[str, Any]:
    """The image has the binary that CLUSTER_BINARY names, or is built from source."""
    if not (binary := os.environ.get("CLUSTER_BINARY")):
        return {}
    assert Path(binary).name == "grebe", "the Dockerfile takes a binary by that name"
    return {
        "context": str(Path(binary).resolve().parent),
        "dockerfile": str(DEPLOY / "Dockerfile"),
        "args": {"BINARY": "prebuilt"},
    }


@contextlib.contextmanager
def unless_stopped() -> Iterator[None]:
    """A node may end by itself at any moment, and Docker then answers with a conflict."""
    try:
        yield
    except APIError as error:
        if error.status_code != HTTPStatus.CONFLICT:
            raise
