"""The Rust and Go examples, and the examples of every README."""

import re
import sys

import pytest
from api import ROOT, run_program, rust_example
from server import PASSWORDS, write_certificates
from terminal import Terminal, blocks_of

TOUR = """\
write 1: duplicate false
write 2: duplicate false
write 2: duplicate true
write 3: duplicate false
last sequence: 3
snapshot: Busan Oslo
read-optimized: Seoul Lima
time travel: Busan Lima Oslo
incremental: Busan Oslo
changes: i i
changes: i u
changes: d
create again: AlreadyExists
missing table: NotFound
null key: InvalidArgument
"""
PAGES = ["README.md", "crates/client/README.md", "sdk/python/README.md", "sdk/go/README.md"]
PAGES += ["docs/reference/api.md", "docs/reference/clients.md", "docs/reference/sdks.md"]
# These build Grebe or install something. Running this suite has done the like.
SETUP = ("./x ", "cargo ", "pip install ", "protoc ")


@pytest.fixture(scope="module", params=["rust", "go"])
def tour(request, tmp_path_factory):
    if request.param == "rust":
        return rust_example("tour")
    program = tmp_path_factory.mktemp("go") / "tour"
    for command in (["go", "generate"], ["go", "build", "-o", program]):
        outcome = run_program(command, {}, ROOT / "sdk/go")
        assert outcome.returncode == 0, outcome.stderr
    return program


def test_the_tour(tour, deployment, name):
    outcome = run_program([tour, name], deployment.client_env)
    assert (outcome.stdout, outcome.stderr) == (TOUR, "")


def test_the_tour_needs_credentials_rights_and_trust(tour, secure_cluster, name, tmp_path):
    for cause, variables in [
        ("Unauthenticated", {"GREBE_PASSWORD": "wrong"}),
        ("PermissionDenied", {"GREBE_USER": "reader", "GREBE_PASSWORD": PASSWORDS["reader"]}),
        ("certificate", {"GREBE_TLS_CA": str(write_certificates(tmp_path)[0])}),
    ]:
        outcome = run_program([tour, name], secure_cluster.client_env | variables)
        assert outcome.returncode == 1
        assert cause in outcome.stderr


def examples_in(page):
    """The language and code of each block, and the `text` block that follows it, if any."""
    blocks = blocks_of(ROOT / page)
    for (language, code), (following, output) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if language != "text":
            yield language, code, output if following == "text" else None


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run_in_order(page, own_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(own_server.binary.parent), prepend=":")
    folder = ROOT / "sdk/go" if "sdk/go" in page else tmp_path

    def aimed(code):
        return re.sub(r"(127\.0\.0\.1|localhost):\d+", f"127.0.0.1:{own_server.port}", code)

    def run(command):
        outcome = run_program(command, own_server.client_env, folder)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout

    examples = list(examples_in(page))
    assert examples
    for language, code, expected in examples:
        match language:
            case "python":
                output = run([sys.executable, "-c", aimed(code)])
            case "rust":
                assert code == (ROOT / "crates/client/examples/quickstart.rs").read_text()
                output = run([rust_example("quickstart")])
            case "sh":
                script = [it for it in aimed(code).splitlines() if not it.startswith(SETUP)]
                output = run(["sh", "-ec", "\n".join(script)])
            case "console":
                with Terminal(own_server.binary, folder) as terminal:
                    terminal.play(code)
                continue
            case _:
                pytest.fail(f"{page} has a block of {language!r}, which nothing here runs")
        assert expected in (None, output)
