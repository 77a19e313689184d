"""The wheel and a git URL, each installed into a new environment outside the checkout."""

import re
import shutil
import sys

import pytest
from api import ROOT, run_program

PRIVATE_SERVER = """
import grebe, pyarrow

with grebe.connect("./lake") as db:
    db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY)")
    db.upsert("t", pyarrow.table({"id": [1, 2, 1]}))
    print(db.query("SELECT count(*) FROM t")[0][0])
"""


def run(*command, folder=None, **variables):
    outcome = run_program(command, variables, folder)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


def install(folder, *requirement):
    """Gives the `bin` of a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--no-compile", "--only-binary=:all:", *requirement, folder=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def wheel(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "x", "wheel", binary.absolute(), folder)
    (made,) = folder.iterdir()
    return made


def test_the_wheel_gives_the_command_and_the_sdk(wheel, tmp_path):
    programs = install(tmp_path, wheel)
    alone = {"folder": tmp_path, "PATH": str(tmp_path / "nothing")}
    assert "merge-on-read" in run(programs / "grebe", "demo", **alone).lower()
    assert run(programs / "python", "-c", PRIVATE_SERVER, **alone) == "2\n"
    version = wheel.name.split("-")[1]
    assert run(programs / "grebe", "--version", **alone) == f"grebe {version}\n"


def test_the_wheel_claims_no_older_glibc_than_the_binary_needs(wheel, binary):
    needed = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", binary))
    claimed = re.findall(r"manylinux_2_(\d+)_", wheel.name)
    assert min(map(int, claimed)) >= max(map(int, needed))


def test_the_sdk_installs_from_a_git_url(binary, tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "sdk", repository / "sdk")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in ["init", "add .", "commit --no-gpg-sign --message=test"]:
        run(*git, *arguments.split(), folder=repository)
    programs = install(tmp_path, f"git+{repository.as_uri()}#subdirectory=sdk/python")
    on_path = {"folder": tmp_path, "PATH": str(binary.parent)}
    assert run(programs / "python", "-c", PRIVATE_SERVER, **on_path) == "2\n"
