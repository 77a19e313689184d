"""deploy/compose.yaml as a user runs it, with only its name, its ports and its tag changed."""

import contextlib
import json

import docker
import pytest
from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, NODES, run
from compose_driver import build_settings
from docker.errors import ImageNotFound
from driver import Project, free_port

OVERLAY = """
services:
  s3:
    ports: !override ["127.0.0.1:{s3}:9000"]
  coordinator1:
    ports: !override ["127.0.0.1:{coordinator1}:50051"]
    build: {build}
  coordinator2:
    ports: !override ["127.0.0.1:{coordinator2}:50051"]
"""


@pytest.fixture
def ports():
    return {it: free_port() for it in ["s3", *COORDINATORS]}


@pytest.fixture
def compose(tmp_path, ports):
    overlay = tmp_path / "compose.yaml"
    overlay.write_text(OVERLAY.format(build=json.dumps(build_settings()), **ports))
    project = Project(overlay, {})
    # A tag that does not exist yet, as at a first try.
    project.variables["GREBE_IMAGE"] = project.name
    yield project.run
    print(project.run("logs", "--tail=10"))  # pytest shows it if the test failed
    project.run("down", "--volumes", "--timeout=0")
    with contextlib.closing(docker.from_env()) as engine, contextlib.suppress(ImageNotFound):
        engine.images.remove(project.name)


@pytest.mark.smoke
def test_the_cluster_comes_up_at_the_first_try_and_keeps_its_rows(compose, ports):
    def sql(service, statement):
        with dbapi.connect(f"grpc://127.0.0.1:{ports[service]}", autocommit=True) as connection:
            return run(connection, statement)

    compose("up", "--build", "--wait")
    assert [it["state"] for it in sql("coordinator1", "SHOW WORKERS")] == ["active"] * 3
    sql("coordinator1", "CREATE TABLE t AS SELECT 1 AS id")
    sql("coordinator2", "INSERT INTO t VALUES (2)")
    assert compose("exec", "worker1", "id", "--user") == "10001\n"

    compose("stop")
    ended = map(json.loads, compose("ps", "--all", "--format=json", *NODES).splitlines())
    assert {it["Service"]: it["ExitCode"] for it in ended} == dict.fromkeys(NODES, 0)

    compose("down")
    compose("up", "--wait")
    assert sql("coordinator2", "SELECT id FROM t ORDER BY id") == [{"id": 1}, {"id": 2}]
