"""The tutorial's own commands give the output that it shows."""

import os
from pathlib import Path

import pytest
from api import ROOT
from terminal import Terminal

TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_tutorial(binary, tmp_path):
    # In place of the page's download.
    jar = Path(os.environ["HUDI_JAR"])
    (tmp_path / jar.name).symlink_to(jar)
    with Terminal(binary, tmp_path, {"SPARK_LOCAL_IP": "127.0.0.1"}) as terminal:
        terminal.follow(TUTORIAL)


@pytest.mark.parametrize(
    "transcript",
    [
        "$ echo 12.50\n14.00\n",
        "$ printf 'a\\nb\\n'\na\n",
        "$ false\n",
        "$ echo 20260101000000001 20260101000000002\n20270104100105120 20270104100105120\n",
    ],
    ids=["a wrong value", "a missing line", "a failure", "two instants shown as one"],
)
def test_a_wrong_page_is_noticed(transcript, binary, tmp_path):
    with Terminal(binary, tmp_path) as terminal, pytest.raises(AssertionError):
        terminal.play(transcript)
