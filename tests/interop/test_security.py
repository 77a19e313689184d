"""Credentials, rights and secrets, on every port of a cluster."""

import json
import re
import signal
import subprocess
from pathlib import Path

import grpc
import jdbc
import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc
from py4j.protocol import Py4JJavaError
from pyarrow import flight
from raw_flight import RawClient
from server import (
    CLUSTER_SECRET,
    PASSWORDS,
    TOKEN,
    SecureCluster,
    SecureServer,
    basic,
    clean_environment,
    wait_for,
)

ROOT = Path(__file__).parents[2]
HEALTH = "/grpc.health.v1.Health/"
FLIGHT = "/arrow.flight.protocol.FlightService/"
UNSIGNED_TOKEN = f"grebe-session.{1:032x}.false.false.{2**62}.{b'admin'.hex()}.{0:064x}"
BAD_CREDENTIALS = [
    {},
    {"authorization": "Bearer wrong"},
    {"authorization": f"Bearer {CLUSTER_SECRET}"},
    {"authorization": basic("admin", "wrong")},
    {"authorization": f"Bearer {UNSIGNED_TOKEN}"},
    {"grebe-member": "00" * 32, "grebe-forwarded": "1", "grebe-client-host": "127.0.0.1"},
]


def methods_in(folder, scratch):
    """Of every .proto file below `folder`."""
    includes = [f"-I{folder}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    files = map(str, folder.rglob("*.proto"))
    assert protoc.main(["protoc", *includes, f"--descriptor_set_out={scratch}", *files]) == 0
    return {
        f"/{file.package}.{service.name}/{method.name}"
        for file in FileDescriptorSet.FromString(scratch.read_bytes()).file
        for service in file.service
        for method in service.method
    }


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    """Grebe's own, and those of each crate from which it mounts a service."""
    host = subprocess.check_output(["rustc", "--print=host-tuple"], cwd=ROOT, text=True).strip()
    command = ["cargo", "metadata", "--format-version=1", "--locked", f"--filter-platform={host}"]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    crates = {it["name"]: Path(it["manifest_path"]).parent for it in packages}
    folders = [
        crates[name] for name in ("datafusion-distributed", "tonic-health", "tonic-reflection")
    ]
    scratch = tmp_path_factory.mktemp("descriptors") / "set"
    found = set().union(*(methods_in(folder, scratch) for folder in [ROOT / "proto", *folders]))
    # This crate has only the code that was generated from its descriptors.
    generated = (crates["arrow-flight"] / "src" / "arrow.flight.protocol.rs").read_text()
    found |= set(re.findall(rf'"({FLIGHT}\w+)"', generated))
    for known in (
        FLIGHT + "DoPut",
        "/grebe.internal.Worker/Write",
        "/worker.WorkerService/ExecuteTask",
    ):
        assert known in found
    return sorted(found)


def channel_to(node):
    trust = grpc.ssl_channel_credentials(node.ca_file.read_bytes())
    return grpc.secure_channel(f"127.0.0.1:{node.port}", trust, [("grpc.enable_http_proxy", 0)])


def code_of(channel, method, headers):
    call = channel.stream_stream(method)(iter([b""]), timeout=60, metadata=list(headers.items()))
    try:
        next(call, None)
    except grpc.RpcError as error:
        return error.code().name
    call.cancel()
    return "OK"


def test_no_rpc_answers_without_credentials(secure_cluster, methods):
    for node in secure_cluster.nodes:
        with channel_to(node) as channel:
            for method in methods:
                for headers in BAD_CREDENTIALS:
                    expected = "OK" if method.startswith(HEALTH) else "UNAUTHENTICATED"
                    assert code_of(channel, method, headers) == expected, (method, headers)


def test_an_admin_gets_past_that_check_but_not_to_the_nodes_own_services(secure_cluster, methods):
    admin = {"authorization": f"Bearer {TOKEN}"}
    with channel_to(secure_cluster.standby) as channel:
        for method in methods:
            code = code_of(channel, method, admin)
            assert code not in ("UNAUTHENTICATED", "PERMISSION_DENIED", "INTERNAL"), method
            if method.startswith(("/grebe.internal.", "/worker.")):
                assert code == "UNIMPLEMENTED", method
    with channel_to(secure_cluster.workers[0]) as channel:
        codes = {it: code_of(channel, it, admin) for it in methods if not it.startswith(HEALTH)}
    assert codes.pop(FLIGHT + "Handshake") == "OK"
    assert codes.pop(FLIGHT + "DoGet") == "NOT_FOUND"
    assert codes["/grebe.internal.Worker/Write"] == "PERMISSION_DENIED"
    assert codes["/worker.WorkerService/ExecuteTask"] == "PERMISSION_DENIED"
    assert codes[FLIGHT + "DoAction"] == "PERMISSION_DENIED"
    assert set(codes.values()) == {"PERMISSION_DENIED", "UNIMPLEMENTED"}


def test_no_http_route_but_the_health_checks_answers_without_credentials(secure_cluster, name):
    secure_cluster.query(f"CREATE TABLE {name} (n INT)")
    source = "".join(it.read_text() for it in (ROOT / "crates/server/src").rglob("*.rs"))
    routes = set(re.findall(r'\.route\(\s*"(/[^"]*)"', source)) - {"/healthz", "/readyz"}
    routes = {it.format(database="default", table=name) for it in routes}
    assert {"/", "/metrics"} <= routes
    for route in routes:
        assert secure_cluster.http_get(route)[0] == 200, route
    for node in secure_cluster.nodes:
        assert [node.http_get(it)[0] for it in ("/healthz", "/readyz")] == [200, 200]
        assert node.http_get("/metrics", {"authorization": basic("reader")})[0] == 200
        for route in [*routes, "/unknown", "/healthz/../metrics", HEALTH + "../metrics/"]:
            for headers in BAD_CREDENTIALS:
                status, text, reply = node.http_get(route, headers)
                if route.startswith(HEALTH):
                    assert (status, text) == (404, "")
                else:
                    assert (status, reply["www-authenticate"][:5]) == (401, "Basic"), route


def test_a_port_with_tls_refuses_plain_text(secure_cluster):
    for node in secure_cluster.nodes:
        direct = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"127.0.0.1:{node.port}", direct) as channel:
            assert code_of(channel, HEALTH + "Check", {}) == "UNAVAILABLE"


def test_each_right_allows_its_statements(secure_cluster, name):
    secure_cluster.query(f"CREATE TABLE {name} (n INT)")
    least_user = {
        f"SELECT * FROM {name}": "reader",
        f"SHOW TIMELINE {name}": "reader",
        f"INSERT INTO {name} VALUES (1)": "writer",
        f"DELETE FROM {name} WHERE n = 2": "writer",
        f"LOCK TABLE {name} SHARED": "writer",
        f"CREATE TABLE {name}_copy AS SELECT * FROM {name}": "writer",
        f"CREATE DATABASE {name}": "admin",
        f"DETACH TABLE {name}_copy": "admin",
    }
    users = list(PASSWORDS)[1:]
    for sql, allowed in least_user.items():
        for user in users[: users.index(allowed) + 1]:
            with secure_cluster.connect(user) as connection, connection.cursor() as cursor:
                if user == allowed:
                    cursor.execute(sql)
                    continue
                with pytest.raises(Error, match=f"user {user} has only") as failure:
                    cursor.execute(sql)
                assert failure.value.status_code == AdbcStatusCode.UNAUTHORIZED
    reader = secure_cluster.connect("reader", autocommit=False)
    with reader, reader.cursor() as cursor, pytest.raises(Error, match="needs the write right"):
        cursor.adbc_ingest(name, pa.table({"n": [2]}), mode="append")
    assert secure_cluster.query(f"SELECT n FROM {name}")["n"].to_pylist() == [1]


def test_drivers_report_a_wrong_password(secure_cluster, jvm):
    with pytest.raises(Error, match="password is wrong") as failure:
        secure_cluster.connect(None, options={"username": "admin", "password": "wrong"})
    assert failure.value.status_code == AdbcStatusCode.UNAUTHENTICATED
    with pytest.raises(Py4JJavaError, match="password is wrong"):
        jvm.connect(secure_cluster, password="wrong")


def test_a_lock_shows_its_user_and_not_what_a_client_claims(secure_cluster, name):
    secure_cluster.query(f"CREATE TABLE {name} (n INT)")
    claims = {"grebe-client-host": "claimed", "cookie": "grebe_session=new"}
    for node in secure_cluster.leader, secure_cluster.standby:
        client = RawClient(secure_cluster, node.port, authorization=basic("writer"), **claims)
        client.run(f"LOCK TABLE {name} SHARED")
        (lock,) = secure_cluster.query(f"SHOW LOCKS {name}").to_pylist()
        assert {"writer", "127.0.0.1"} <= set(lock.values())
        client.run(f"UNLOCK TABLE {name}")


def test_a_session_and_its_tickets_are_of_no_use_to_another_user(secure_cluster):
    owner = RawClient(secure_cluster)
    _, bearer = owner.flight.authenticate_basic_token("admin", PASSWORDS["admin"])
    bearer = bearer.decode()
    owner = RawClient(secure_cluster, authorization=bearer)
    ticket = owner.info("SELECT 1").endpoints[0].ticket
    cookie = f"grebe_session={bearer.split('.')[1]}"

    other = RawClient(secure_cluster, authorization=basic("reader"), cookie=cookie)
    for refusal in "session has ended", "another session's":
        with pytest.raises(pa.ArrowException, match=refusal):
            other.fetch(ticket)
    renamed = bearer.replace(b"admin".hex(), b"robot".hex())
    with pytest.raises(flight.FlightUnauthenticatedError):
        RawClient(secure_cluster, authorization=renamed).fetch(ticket)
    same_user = RawClient(secure_cluster, authorization=basic("admin"), cookie=cookie)
    assert same_user.fetch(ticket).num_rows == 1


def test_a_workers_ticket_is_good_for_its_user_alone(secure_cluster, jvm, name):
    secure_cluster.ingest(name, pa.table({"n": [1, 2]}), "create")
    client = RawClient(secure_cluster, authorization=basic("reader"))
    client.run("SET worker_endpoints = true")
    (endpoint,) = client.info(f"SELECT n FROM {name}").endpoints
    scheme, port = endpoint.locations[0].uri.decode().split("://127.0.0.1:")
    assert scheme == "grpc+tls"

    def fetch(ticket, **headers):
        return RawClient(secure_cluster, port, **headers).fetch(flight.Ticket(ticket))

    ticket = endpoint.ticket.ticket
    with pytest.raises(flight.FlightUnauthenticatedError):
        fetch(ticket)
    for user, sent in ("admin", ticket), ("admin", ticket.split(b".")[0] + b"."):
        with pytest.raises(pa.ArrowException, match="another user's"):
            fetch(sent, authorization=basic(user))
    assert fetch(ticket, authorization=basic("reader")).num_rows == 2

    with secure_cluster.connect("reader") as connection, connection.cursor() as cursor:
        cursor.execute("SET worker_endpoints = true")
        cursor.execute(f"SELECT n FROM {name}")
        assert sorted(cursor.fetchall()) == [(1,), (2,)]
    connection = jvm.connect(secure_cluster, "reader")
    jdbc.run(connection, "SET worker_endpoints = true")
    assert sorted(jdbc.run(connection, f"SELECT n FROM {name}")) == [("1",), ("2",)]
    connection.close()


def grebe(server, *arguments, stdin="", **variables):
    environment = clean_environment() | server.client_env | variables
    command = [server.binary, *arguments]
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, text=True, check=False
    )


def test_a_node_with_another_secret_cannot_join(secure_cluster):
    flags = [it for it in secure_cluster.flags if "secret" not in it and "--users" not in it]
    for variables in {}, {"GREBE_CLUSTER_SECRET": "another-secret-0123456789"}:
        done = grebe(secure_cluster, "worker", "--listen=127.0.0.1:0", *flags, **variables)
        assert (done.returncode, "differ in --cluster-secret" in done.stderr) == (1, True)
    assert secure_cluster.query("SHOW WORKERS").num_rows == 2


def test_users_are_added_and_changed_while_the_server_runs(binary, tmp_path):
    with SecureServer(binary, tmp_path) as server:

        def add(*arguments, stdin=""):
            done = grebe(server, "user", *arguments, f"--users={server.users_file}", stdin=stdin)
            assert done.returncode == 0, done.stderr
            return done.stdout.strip()

        def error_of(sql, **variables):
            return grebe(server, "sql", "-c", sql, **variables).stderr

        writer = server.connect("writer")
        add("ann", "--right=read", stdin="her sesame\n")
        token = add("writer", "--right=write", "--new-token")
        assert not re.search(f"sesame|{token}", server.users_file.read_text())
        server.process.send_signal(signal.SIGHUP)
        ann = {"GREBE_USER": "ann", "GREBE_PASSWORD": "her sesame"}
        wait_for("ann", lambda: not error_of("SELECT 1", **ann))
        assert "PERMISSION_DENIED" in error_of("CREATE TABLE t (n INT)", **ann)
        assert not error_of("CREATE TABLE t (n INT)", GREBE_USER="writer", GREBE_PASSWORD=token)
        with pytest.raises(Error, match="connect again"):
            writer.cursor().execute("SELECT 1")

        server.users_file.write_text("ann read her-sesame\n")
        server.process.send_signal(signal.SIGHUP)
        wait_for("a complaint", lambda: "line 1" in server.log.read_text())
        assert not error_of("SELECT 1", **ann)
        assert "sesame" not in server.log.read_text()


def test_no_secret_is_logged_or_shown(binary, tmp_path):
    with SecureCluster(binary, tmp_path, "--log=trace", "--log-format=json") as cluster:
        client = RawClient(cluster)
        _, bearer = client.flight.authenticate_basic_token("admin", PASSWORDS["admin"])
        client = RawClient(cluster, authorization=bearer.decode())
        client.run("CREATE TABLE t AS SELECT 1 AS n")
        client.run("LOCK TABLE t SHARED")
        shown = [
            client.run(f"SHOW {it}").to_pylist() for it in ("LOCKS", "WORKERS", "TRANSACTIONS")
        ]
        for header in f"Bearer {TOKEN}", f"Bearer {TOKEN}x", basic("admin", PASSWORDS["reader"]):
            shown += [
                cluster.front.http_get(it, {"authorization": header}) for it in ("/", "/metrics")
            ]
        variables = {"GREBE_CLUSTER_SECRET": CLUSTER_SECRET, "GREBE_TOKEN": TOKEN}
        shown += [grebe(cluster, it, "--help", **variables).stdout for it in ("worker", "sql")]

    lines = [it for it in cluster.log.read_text().splitlines() if not it.startswith("Serving ")]
    entries = [json.loads(line) for line in lines]
    assert any(it.get("user") == "admin" and it["host"] == "127.0.0.1" for it in entries)
    _, session, *_, signature = bearer.decode().split(".")
    key = cluster.key.read_text().splitlines()[1]
    text = "".join(lines) + str(shown)
    for secret in "sesame", TOKEN, CLUSTER_SECRET, basic("admin")[6:], session, signature, key:
        assert secret not in text
