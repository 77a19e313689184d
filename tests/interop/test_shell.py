"""The shell, on a real terminal of 60 columns."""

import contextlib
import os
import pty
import select
import subprocess
import termios

import pytest
from server import clean_environment, wait_for


@pytest.fixture
def type_in(binary, tmp_path):
    """Gives a function that types some keys, and waits for some text."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    command = [
        binary,
        "sql",
        f"--warehouse={tmp_path / 'lake'}",
        f"--history={tmp_path / 'history'}",
    ]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    environment = clean_environment() | {"TERM": "xterm"}

    def send(keys, expected):
        screen = bytearray()

        def shows_it():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            # Keys that come before the next prompt would only be echoed.
            return b"grebe> " in screen.partition(expected.encode())[2]

        os.write(ours, keys.encode())
        with contextlib.suppress(AssertionError):
            wait_for(expected, shows_it)
        assert shows_it(), screen.decode()
        return screen.decode()

    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as shell:
        try:
            yield send
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)


def test_completion_describing_and_wide_rows(type_in):
    type_in("", "had no warehouse, so this is a new one")
    type_in("CREATE TABLE trips AS SELECT 7 AS fare, repeat('x', 70) AS remark;\r", "Done")
    assert "│ trips " in type_in("\\d\r", "1 row")
    assert "remark" in type_in("\\d trips\r", "2 rows")
    assert "│   14 │" in type_in("sele\t 2 * far\t AS fare FROM tr\t;\r", "1 row")
    assert f"fare   │ 7\r\nremark │ {'x' * 70}" in type_in("SELECT * FROM trips;\r", "── row 1 ──")
