"""A disk or a bucket that is really full, under one node and under a cluster."""

import contextlib
import hashlib
import json
import os
import random
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from cluster import DIRECT
from driver import S3_PASSWORD, S3_USER
from hosts import fill_with
from network import shell
from server import SecureCluster, Server, free_port, wait_for

KEYED = "(id BIGINT, version BIGINT, noise BINARY) TBLPROPERTIES (primaryKey = 'id')"
ROWS = 100


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    shell("ip", "link", "set", "lo", "up")
    shell("mount", "--types=tmpfs", "--options=size=48m", "tmpfs", str(folder))
    yield folder
    shell("umount", str(folder))


@contextlib.contextmanager
def minio_on(disk):
    (disk / "minio" / "lake").mkdir(parents=True)
    address = f"127.0.0.1:{free_port()}"
    keys = {"MINIO_ROOT_USER": S3_USER, "MINIO_ROOT_PASSWORD": S3_PASSWORD}
    variables = os.environ | keys | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with (disk.parent / "minio.log").open("w") as log:
        command = ["minio", "server", disk / "minio", "--address", address]
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
    try:
        wait_for("MinIO", lambda: DIRECT.open(f"http://{address}/minio/health/cluster", timeout=5))
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["disk", "bucket"])
def endpoint(request, disk, monkeypatch):
    if request.param == "disk":
        yield None
        return
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_PASSWORD)
    with minio_on(disk) as url:
        yield url


@pytest.fixture(params=["serve", "cluster"])
def server(request, tmp_path, disk, endpoint):
    binary, flags = Path(os.environ["GREBE"]), [f"--s3-endpoint={endpoint}"] if endpoint else []
    if request.param == "serve":
        server = Server(binary, tmp_path, *flags, "--lease-seconds=5")
    else:
        server = SecureCluster(binary, tmp_path, *flags, lease_seconds=5)
    server.warehouse = "s3://lake/warehouse" if endpoint else disk / "warehouse"
    with server:
        for table in ["kept", "large"]:
            server.query(f"CREATE TABLE {table} {KEYED}")
        write(server, "kept", 0, row_bytes=10)
        yield server
    assert "panicked" not in server.log.read_text()


def write(server, table, version, row_bytes=10_000):
    noise = [random.randbytes(row_bytes) for _ in range(ROWS)]
    server.ingest(table, pa.table({"id": range(ROWS), "version": [version] * ROWS, "noise": noise}))


def write_until_refused(server):
    for version in range(100):
        try:
            write(server, "large", version)
        except dbapi.Error as refusal:
            return version, refusal
    pytest.fail("the disk never filled up")


def version_of(server, table):
    (found,) = server.query(f"SELECT version, count(*) AS n FROM {table} GROUP BY 1").to_pylist()
    assert found["n"] == ROWS
    return found["version"]


def assert_names_the_cause(error):
    assert "ResourceExhausted" in str(error)
    assert any(it in str(error) for it in ["No space left", "storage is full", "QuotaExceeded"])


def assert_takes_only_queries(server, version):
    for sql in [
        "UPDATE kept SET version = 99",
        "CREATE TABLE more AS SELECT 1 AS id",
        "ALTER TABLE kept ADD COLUMNS (more INT)",
    ]:
        with pytest.raises(dbapi.Error) as refusal:
            server.query(sql)
        assert_names_the_cause(refusal.value)
    assert (version_of(server, "kept"), version_of(server, "large")) == (0, version)


def restart_all(server):
    server.connection.close()
    for node in server.nodes:
        node.kill()
    for node in server.nodes:
        node.launch()
    for node in server.nodes:
        node.wait_until_ready()
    server.use(server.front)
    wait_for("a query", lambda: server.query("SELECT * FROM kept"))


def assert_takes_writes(server):
    wait_for("a write", lambda: server.query("UPDATE kept SET version = 1"))
    server.query("CREATE TABLE more AS SELECT 1 AS id")
    assert version_of(server, "kept") == 1


def test_a_clean_makes_room_when_grebe_has_taken_it_all(server):
    version, refusal = write_until_refused(server)
    assert_names_the_cause(refusal)
    assert version_of(server, "large") == version - 1

    server.query("CALL run_clean(table => 'large', retain_commits => 1)")
    wait_for("a large write", lambda: write(server, "large", 100) is None)
    assert version_of(server, "large") == 100


def test_a_drop_makes_room_when_another_program_has_taken_it_all(server, disk):
    for version in range(5):
        write(server, "large", version)
    fill_with(disk / "ballast")
    assert_takes_only_queries(server, version)
    restart_all(server)
    assert_takes_only_queries(server, version)

    server.query("DROP TABLE large")
    assert_takes_writes(server)


@pytest.mark.parametrize("endpoint", ["bucket"], indirect=True)
def test_queries_outlast_a_quota_that_admits_nothing(server, endpoint):
    def set_quota(size):
        quota = json.dumps({"quota": size, "size": size, "quotatype": "hard"})
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{S3_USER}:{S3_PASSWORD}"]
        digest = f"x-amz-content-sha256: {hashlib.sha256(quota.encode()).hexdigest()}"
        url = f"{endpoint}/minio/admin/v3/set-bucket-quota?bucket=lake"
        request = ["--request", "PUT", "--header", digest, "--data", quota, url]
        shell("curl", "--silent", "--fail", "--noproxy", "*", *signed, *request)

    write(server, "large", 0)
    set_quota(1)
    assert_takes_only_queries(server, 0)
    restart_all(server)
    assert_takes_only_queries(server, 0)
    set_quota(0)
    assert_takes_writes(server)
