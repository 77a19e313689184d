"""What drivers share whose services are processes of this machine."""

import os
import signal
import subprocess
from pathlib import Path


class ProcessDriver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def launch(self, service: str, command: list[str], variables: dict[str, str]) -> None:
        assert service not in self.processes or self.exit_code(service) is not None
        (self.folder / service).mkdir(exist_ok=True)
        environment = self.environment(service, variables)
        with (self.folder / f"{service}.log").open("ab") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.processes[service] = process

    def environment(self, service: str, variables: dict[str, str]) -> dict[str, str]:
        """Like a container, it inherits nothing: no credentials, and no proxy."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder / service)} | variables

    def exit_code(self, service: str) -> int | None:
        return self.processes[service].poll()

    def terminate(self, service: str) -> None:
        self.processes[service].terminate()

    def kill(self, service: str) -> None:
        self.processes[service].kill()
        self.processes[service].wait()

    def pause(self, service: str) -> None:
        self.processes[service].send_signal(signal.SIGSTOP)

    def wake(self, service: str) -> None:
        self.processes[service].send_signal(signal.SIGCONT)

    def log(self, service: str) -> str:
        return (self.folder / f"{service}.log").read_text(errors="replace")
