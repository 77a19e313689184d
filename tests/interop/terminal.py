"""Follows a page of the manual as a reader would, and compares what comes out with the page.

In a `console` block, `$ ` starts a command and `grebe> ` a statement for the last `grebe sql`.
The lines after one are its whole output. If the page shows none, it only has to succeed.
A `python` block that starts with `# NAME.py` is a file that the reader saves.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import urllib.request

from api import run_program
from markdown_it import MarkdownIt
from server import clean_environment, free_port, wait_for

DEFAULT_PORT = "50051"
PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+")
# Instants and file ids, which differ in every run.
VARYING = re.compile(r"(?<!\d)20\d{15}(?!\d)|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
SERVER = re.compile(r"etcd |grebe (serve|mirror|coordinator|worker) ")


def blocks_of(page):
    """The language and the text of each block of code."""
    blocks = MarkdownIt().parse(page.read_text())
    return [(it.info, it.content) for it in blocks if it.type == "fence"]


def is_complete(command):
    """False inside quotes or a here-document, and after a backslash."""
    check = subprocess.run(["bash", "-nc", command], check=False, capture_output=True)
    return not check.stderr and not command.endswith("\\")


def steps_of(transcript):
    """The prompt, the input and the shown output of each step."""
    for prompt, text in re.findall(r"(?ms)^(\$ |grebe> )(.*?)(?=^\$ |^grebe> |\Z)", transcript):
        typed, *rest = text.splitlines()
        if prompt == "$ ":
            while not is_complete(typed):
                typed += "\n" + rest.pop(0)
        else:
            while rest and rest[0].startswith("   ... "):
                typed += "\n" + rest.pop(0).removeprefix("   ... ")
        yield prompt, typed, "".join(line + "\n" for line in rest)


class Terminal(contextlib.ExitStack):
    """The servers that a page starts run on free ports, until this is closed."""

    def __init__(self, binary, folder, variables=None):
        super().__init__()
        self.folder = folder
        self.ports, self.values, self.shell, self.compared = {}, {}, None, 0
        address = self.translated(f"127.0.0.1:{DEFAULT_PORT}")
        programs = [str(binary.parent), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.variables = {
            "PATH": ":".join(programs),
            "LC_ALL": "C",
            "GREBE_LISTEN": address,
            "GREBE_SERVER": address,
            **(variables or {}),
        }

    def follow(self, page):
        for language, text in blocks_of(page):
            if language == "console":
                self.play(text)
            elif language == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
                (self.folder / name[1]).write_text(self.translated(text))
        assert self.compared, f"{page} shows no output"

    def play(self, transcript):
        for prompt, typed, shown in steps_of(transcript):
            printed = self.enter(prompt, self.translated(typed))
            if shown:
                self.compare(typed, printed, shown)

    def enter(self, prompt, typed):
        if prompt == "grebe> ":
            return "" if typed == "quit" else self.run(f"{self.shell} -c {shlex.quote(typed)}")
        if SERVER.match(typed):
            return self.start(typed.removesuffix(" &"))
        if typed.startswith("grebe sql"):
            self.shell = typed
        return self.run(typed)

    def compare(self, typed, printed, shown):
        # The first value to appear in a place is the one that the page's value stands for.
        for on_page, actual in zip(VARYING.findall(shown), VARYING.findall(printed), strict=False):
            self.values.setdefault(on_page, actual)
        assert printed.rstrip() == self.translated(shown).rstrip(), typed
        self.compared += 1

    def translated(self, text):
        """With this run's ports, instants and file ids in place of the page's."""
        text = PORT.sub(lambda it: str(self.ports.setdefault(it[0], free_port())), text)
        return VARYING.sub(lambda it: self.values.get(it[0], it[0]), text)

    def run(self, command):
        outcome = run_program(["bash", "-c", command], self.variables, self.folder, typed="")
        assert outcome.returncode == 0, f"{command}\n{outcome.stdout}{outcome.stderr}"
        return outcome.stdout

    def start(self, command):
        """Gives the line with which a node of Grebe greets, once that node is ready."""
        log = self.folder / "servers.log"
        server = subprocess.Popen(
            ["bash", "-c", f"exec {command}"],
            cwd=self.folder,
            env=clean_environment() | self.variables,
            stdout=subprocess.PIPE,
            stderr=self.enter_context(log.open("a")),
            text=True,
        )
        self.enter_context(server)
        self.callback(server.kill)
        if not command.startswith("grebe"):
            return ""
        greeting = server.stdout.readline()
        assert greeting, f"{command}\n{log.read_text()}"
        url = f"http://127.0.0.1:{PORT.search(greeting)[0]}/readyz"
        wait_for(command, lambda: urllib.request.urlopen(url).status == 200)
        return greeting
