"""`grebe.connect` with a warehouse: a server that is the client's own, and ends with it."""

import contextlib
import fcntl
import gc
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import grebe
import pyarrow as pa
import pytest
from api import values
from grebe._private import warehouse_in
from server import PATIENCE_SECONDS, clean_environment, free_port, wait_for, write_certificates

CREATE = "CREATE TABLE t (id BIGINT PRIMARY KEY)"


@pytest.fixture(autouse=True)
def lake(binary, tmp_path, monkeypatch):
    """`./lake`, with the binary under test as the only `grebe` on the PATH."""
    for name in set(os.environ) - set(clean_environment()):
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(binary.parent), prepend=":")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "lake"


def is_served(lake):
    with (lake / ".grebe/lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def server_of(db):
    return db._servers.private


@contextlib.contextmanager
def program(code):
    """Starts `code` in a Python that has the warehouse as `db`, and waits until it is ready."""
    code = f"import grebe, os, sys\ndb = grebe.connect('./lake')\n{code}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", code], process_group=0, **pipes) as python:
        assert python.stdout.readline() == "ready\n"
        yield python


def test_each_spelling_opens_the_same_warehouse(lake, monkeypatch):
    monkeypatch.setenv("HOME", str(lake.parent))
    with grebe.connect("./lake") as db:
        db.execute(CREATE)
    spellings = [Path("lake"), str(lake), "~/lake", f"../{lake.parent.name}/lake", lake.as_uri()]
    for count, spelling in enumerate(spellings, 1):
        with grebe.connect(spelling) as db:
            db.upsert("t", pa.table({"id": [count]}))
            assert values(db, "SELECT count(*) FROM t") == [count]
            assert is_served(lake)
        assert not is_served(lake)
    with pytest.raises(grebe.InvalidArgument, match="the client is closed"):
        db.query("SELECT 1")


def test_a_name_stays_text(lake):
    name = "--a b,c:1 %41 on 서울"
    with grebe.connect(Path(name)) as db:
        db.execute(CREATE)
    assert [it.name for it in lake.parent.iterdir()] == [name]


def test_what_names_a_server_is_no_warehouse(lake):
    servers = ["lake", "lake/", "a:1", "a:1/,b:2/", "a:1, grpc://b:2", "[::1]:1", " http://a:1/"]
    assert [it for it in servers if warehouse_in(it)] == []
    assert warehouse_in("data/lake") == str(lake.parent / "data/lake")
    assert warehouse_in("s3://bucket/lake") == "s3://bucket/lake"


def test_nobody_else_can_use_it():
    with grebe.connect("./lake") as db, grebe.connect("./pond") as other:
        server = server_of(db)
        assert server.url.startswith("grpc://127.0.0.1:")
        for token in [None, server_of(other).token]:
            with grebe.connect(server.url, token=token) as it, pytest.raises(grebe.Unauthenticated):
                it.query("SELECT 1")
        for shown in ["cmdline", "environ"]:
            assert server.token not in Path(f"/proc/{server._process.pid}/{shown}").read_text()


def test_settings_for_other_servers_do_not_apply(tmp_path, monkeypatch):
    _, certificate, key = write_certificates(tmp_path)
    monkeypatch.setenv("GREBE_TLS_CERT", str(certificate))
    monkeypatch.setenv("GREBE_TLS_KEY", str(key))
    monkeypatch.setenv("GREBE_USERS", "missing")
    monkeypatch.setenv("GREBE_LISTEN", "nonsense")
    proxy = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("grpc_proxy", f"http://{proxy}")
    monkeypatch.setenv("no_grpc_proxy", "elsewhere")
    with grebe.connect("./lake") as db:
        assert values(db, "SELECT 1") == [1]
    with pytest.raises(grebe.Unavailable, match=f"{proxy}.*if a folder is meant, write ./lake"):
        grebe.connect("lake")


def test_it_lasts_as_long_as_something_uses_it(lake):
    db = grebe.connect("./lake")
    db.execute(CREATE)
    producer = db.producer("t", "importer")
    del db
    gc.collect()
    producer.upsert(pa.table({"id": [1]}), sequence=1)
    del producer
    gc.collect()
    assert not is_served(lake)


def test_it_has_ended_when_python_exits(lake):
    with program(f"db.execute('{CREATE}'); it = db.subscribe('t'); print('ready')") as python:
        assert python.wait(PATIENCE_SECONDS) == 0
    assert not is_served(lake)


def test_it_ends_when_python_is_killed_though_a_forked_child_lives(lake):
    code = f"db.execute('{CREATE}')\nif os.fork() == 0: print('ready')\nsys.stdin.read()"
    with program(code) as python:
        assert is_served(lake)
        python.kill()
        wait_for("the server's end", lambda: not is_served(lake))
    with grebe.connect(lake) as db:
        assert values(db, "SELECT count(*) FROM t") == [0]


def test_neither_a_childs_exit_nor_ctrl_c_ends_it():
    code = """
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
try:
    print('ready')
    sys.stdin.read()
except KeyboardInterrupt:
    print(db.query('SELECT 7')[0][0])
"""
    with program(code) as python:
        os.killpg(python.pid, signal.SIGINT)
        assert python.stdout.readline() == "7\n"


def test_a_warehouse_that_is_served_is_refused(own_server):
    with grebe.connect("./lake") as db:
        for taken in ["./lake", own_server.warehouse]:
            with pytest.raises(grebe.AlreadyExists, match="another Grebe process is using this"):
                grebe.connect(taken)
        assert values(db, "SELECT 1") == [1]


def test_a_failed_start_names_its_cause(lake, monkeypatch):
    with pytest.raises(grebe.InvalidArgument, match="takes no credentials"):
        grebe.connect("./lake", token="sesame")
    Path("file").touch()
    with pytest.raises(grebe.Error, match="file.*(Not a directory|not a folder)"):
        grebe.connect("./file")
    monkeypatch.setenv("GREBE_MEMORY", "lots")
    with pytest.raises(grebe.Unavailable, match="status 2: .*'lots' for '--memory"):
        grebe.connect("./lake")
    monkeypatch.setenv("PATH", str(lake))
    with pytest.raises(grebe.NotFound, match="needs the `grebe` command"):
        grebe.connect("./lake")


def test_calls_say_so_when_it_has_died():
    with grebe.connect("./lake", retry_for=PATIENCE_SECONDS) as db:
        db.execute(CREATE)
        changes = db.subscribe("t")
        server_of(db)._process.kill()
        with pytest.raises(grebe.Unavailable, match="private server ended with status -9"):
            list(changes)
        with pytest.raises(grebe.Unavailable, match="^UNAVAILABLE: the private server ended"):
            db.upsert("t", pa.table({"id": [1]}))


def test_its_log_goes_to_logging(caplog, capfd):
    with caplog.at_level(logging.INFO, "grebe.server"):
        grebe.connect("./lake").close()
        wait_for("the entry", lambda: "stopping" in caplog.text)
    assert "Serving" not in "".join(capfd.readouterr())
