"""A `grebe serve` that only this process can use, and that does not outlive it.

The server knows one user, whose token never leaves this process. Its standard input is a pipe that
only this process holds, and it stops when that pipe closes.
"""

import contextlib
import hashlib
import json
import logging
import os
import secrets
import shutil
import subprocess
import sysconfig
import tempfile
import threading
import weakref
from collections import deque
from pathlib import Path
from typing import IO, cast

from grebe._errors import Error, NotFound, Unavailable, from_text

_STORAGE_SCHEMES = ("file", "s3", "s3a", "gs", "az", "abfs", "abfss", "hdfs")
# Well above the 20 s that a stopping server gives to statements under way.
_STOP_SECONDS = 60
_LOG = logging.getLogger("grebe.server")
_PIPES: weakref.WeakSet[IO[str]] = weakref.WeakSet()


def warehouse_in(target: str | os.PathLike[str]) -> str | None:
    """The warehouse that `target` names, or None if it names servers."""
    if isinstance(target, str) and not target.startswith((".", "/", "~")):
        scheme, is_url, _ = target.partition("://")
        if is_url:
            return target if scheme.lower() in _STORAGE_SCHEMES else None
        # An address may end in a slash, but has none inside.
        if "/" not in target.split(",")[0].strip().rstrip("/"):
            return None
    return str(Path(os.path.expanduser(target)).absolute())


class PrivateServer:
    def __init__(self, warehouse: str) -> None:
        """Returns when it serves, or raises what kept it from that."""
        self.token = secrets.token_hex(32)
        self._last_words: deque[str] = deque(maxlen=20)
        with tempfile.NamedTemporaryFile("w", prefix="grebe-users-") as users:
            digest = hashlib.sha256(self.token.encode()).hexdigest()
            print(f"owner admin token-sha256:{digest}", file=users, flush=True)
            self._process = _start(warehouse, users.name)
            pipes = self._process.stdin, self._process.stdout, self._process.stderr
            stdin, stdout, stderr = (cast(IO[str], it) for it in pipes)
            _PIPES.add(stdin)
            # Also runs when this object is collected, and when Python exits.
            self.stop = weakref.finalize(self, _stop, self._process, stdin)
            self._reader = threading.Thread(
                target=_forward_log, args=(stderr, self._last_words), daemon=True
            )
            self._reader.start()
            try:
                with stdout:
                    announcement = stdout.readline()
                if not announcement:
                    raise self.cause_of_end()
            except BaseException:
                self.stop()
                raise
        self.url = announcement.split()[-1]

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def cause_of_end(self) -> Error:
        status = self._process.wait()
        self._reader.join()
        said = "".join(self._last_words).strip()
        ended = f"the private server ended with status {status}"
        return from_text(said) or Unavailable(f"{ended}: {said}" if said else ended)


def _find_command() -> str:
    """Prefers the one from this SDK's wheel, whether or not its environment is activated."""
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    own, users = (sysconfig.get_path("scripts", scheme) for scheme in schemes)
    command = shutil.which("grebe", path=os.pathsep.join([own, *os.get_exec_path(), users]))
    if command is None:
        raise NotFound(
            f"opening a warehouse needs the `grebe` command, which is neither in {own} nor on the "
            "PATH: install the wheel that `./x wheel` builds, or the command with `cargo install`"
        )
    return command


def _start(warehouse: str, users_file: str) -> subprocess.Popen[str]:
    command = [_find_command(), "serve", f"--warehouse={warehouse}", f"--users={users_file}"]
    command += ["--listen=127.0.0.1:0", "--stop-on-eof", "--log-format=json"]
    # A certificate in the environment is meant for some other server.
    variables = {name: it for name, it in os.environ.items() if not name.startswith("GREBE_TLS_")}
    try:
        return subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Ctrl-C goes to a whole process group, and is meant only for Python.
            start_new_session=True,
        )
    except (OSError, ValueError) as cause:
        raise Unavailable(f"cannot start {command[0]}: {cause}") from None


def _forward_log(stderr: IO[str], other_lines: deque[str]) -> None:
    """What is no entry of the log, such as why the server cannot start, goes to `other_lines`."""
    levels = logging.getLevelNamesMapping()
    with stderr:
        for line in stderr:
            try:
                entry = json.loads(line)
                level, message = levels.get(entry.pop("level"), logging.DEBUG), entry.pop("message")
            except (ValueError, KeyError, AttributeError, TypeError):
                other_lines.append(line)
                continue
            fields = (f"{k}={v}" for k, v in entry.items() if k not in ("timestamp", "target"))
            _LOG.log(level, " ".join([str(message), *fields]))


def _stop(process: subprocess.Popen[str], stdin: IO[str]) -> None:
    """Waits for the end, so that the warehouse can be opened again at once."""
    stdin.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    process.kill()
    process.wait()


def _close_pipes() -> None:
    """A forked child would otherwise keep its parent's servers running."""
    for pipe in list(_PIPES):
        pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_pipes)
