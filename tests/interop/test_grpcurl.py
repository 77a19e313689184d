"""The rest of the gRPC API, through reflection and stock grpcurl."""

import base64
import json
import re

import grpc
import pyarrow as pa
import pytest
from api import MOR, ROOT, BareClient, connect, grpcurl, ipc, values

SOURCES = "\n".join(it.read_text() for it in (ROOT / "proto/grebe/v1").glob("*.proto"))


def call(server, method, **request):
    """The one reply."""
    outcome = grpcurl(server, f"grebe.v1.{method}", request=request)
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


def code_of(server, method, user="admin", **request):
    outcome = grpcurl(server, f"grebe.v1.{method}", request=request, user=user)
    return re.search(r"Code: (\w+)", outcome.stderr)[1] if outcome.returncode else "OK"


def as_json(rows):
    return base64.b64encode(ipc(rows)).decode()


def test_reflection_and_health(deployment):
    listed = set(grpcurl(deployment, "list").stdout.split())
    declared = {f"grebe.v1.{it}" for it in re.findall(r"^service (\w+)", SOURCES, re.MULTILINE)}
    assert declared | {"grpc.health.v1.Health"} <= listed
    assert "Commits each write" in grpcurl(deployment, "describe", "grebe.v1.WriteService").stdout
    for service in ["", *declared]:
        health = grpcurl(deployment, "grpc.health.v1.Health/Check", request={"service": service})
        assert json.loads(health.stdout) == {"status": "SERVING"}
    other = grpcurl(deployment, "grpc.health.v1.Health/Check", request={"service": "other"})
    assert "NotFound" in other.stderr

    list_services = b"\x3a\x00"
    with BareClient(deployment) as bare:
        for version in ("v1", "v1alpha"):
            path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            (reply,) = bare.channel.stream_stream(path)(iter([list_services]), **bare.call)
            assert b"grebe.v1.TableService" in reply


def test_a_health_watch_hears_of_a_shutdown(own_server):
    serving, not_serving = b"\x08\x01", b"\x08\x02"
    with BareClient(own_server) as bare:
        watch = bare.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", **bare.call)
        assert next(watch) == serving
        own_server.process.terminate()
        assert list(watch) == [not_serving]
        assert watch.code() == grpc.StatusCode.OK


def test_a_table_from_its_creation_to_its_drop(deployment, name):
    table = {"table": name}
    rows = pa.table({"id": [1, 2], "city": ["Seoul", "Lima"], "fare": [1.5, float("nan")]})
    definition = {
        "schemaArrowIpc": as_json(rows.schema.empty_table()),
        "partitionColumns": ["city"],
        "buckets": {"columns": ["id"], "count": 2},
        "properties": {"type": "mor", "primaryKey": "id"},
    }
    created = call(deployment, "TableService/CreateTable", table=table, **definition)["table"]
    assert call(deployment, "TableService/GetTable", table=table)["table"] == created
    assert (created["type"], created["keyColumns"]) == ("TYPE_MERGE_ON_READ", ["id"])
    assert created["buckets"] == definition["buckets"]
    assert [it["sqlType"] for it in created["columns"]] == ["BIGINT", "STRING", "DOUBLE"]
    schema = pa.ipc.open_stream(base64.b64decode(created["schemaArrowIpc"])).schema
    assert schema.types == rows.schema.types
    assert "default" in call(deployment, "TableService/ListDatabases")["databases"]
    assert created["name"] in call(deployment, "TableService/ListTables")["tables"]

    write = {"table": table, "operation": "OPERATION_UPSERT", "arrowIpc": as_json(rows)}
    instants = [call(deployment, "WriteService/Write", **write)["instant"] for _ in range(2)]
    entries = call(deployment, "TableService/ListInstants", table=table, includeArchived=True)
    counts = [(it["instant"], it["insertedRows"], it["updatedRows"]) for it in entries["entries"]]
    assert counts[-2:] == [(instants[0], "2", "0"), (instants[1], "0", "2")]
    groups = call(deployment, "TableService/ListFileGroups", table=table)["fileGroups"]
    assert [it["partitionPath"] for it in groups] == ["city=Lima", "city=Seoul"]
    workers = [it["name"] for it in call(deployment, "ClusterService/GetCluster")["workers"]]
    for group in groups:
        assert group["worker"] in workers
        for file, instant in zip([group["baseFile"], *group["logFiles"]], instants, strict=True):
            path = deployment.warehouse / "default" / name / group["partitionPath"] / file["name"]
            assert path.stat().st_size == int(file["sizeBytes"])
            assert file["requestedTime"] == instant["requestedTime"]

    query = {"sql": f"SELECT id, fare FROM {name} ORDER BY id", "format": "ROW_FORMAT_JSON"}
    result = call(deployment, "SqlService/Execute", **query)
    assert result["rows"]["json"] == ['{"id":1,"fare":1.5}', '{"id":2,"fare":"NaN"}']
    query["sql"] = "SELECT map([1], ['a key that is no text'])"
    assert code_of(deployment, "SqlService/Execute", **query) == "InvalidArgument"
    call(deployment, "TableService/DropTable", table=table)
    assert code_of(deployment, "TableService/GetTable", table=table) == "NotFound"


def test_table_services(deployment, name):
    def service(method, **request):
        return call(deployment, f"MaintenanceService/{method}", table={"table": name}, **request)

    with connect(deployment) as db:
        db.execute(f"CREATE TABLE {name} (id BIGINT, p STRING) PARTITIONED BY (p) {MOR}")
        for _ in range(3):
            db.upsert(name, pa.table({"id": [1, 2], "p": ["a", "b"]}))
        only_a = [{"column": "p", "value": "a"}]
        minor = service("Compact", kind="COMPACTION_KIND_MINOR", partition=only_a, wait=True)
        assert minor == {"fileGroups": "1"}
        assert service("Compact", kind="COMPACTION_KIND_MAJOR", wait=True) == {"fileGroups": "2"}
        done = [
            (it["state"], it["partitionPaths"]) for it in service("ListCompactions")["compactions"]
        ]
        assert done == [("STATE_SUCCEEDED", ["p=a"]), ("STATE_SUCCEEDED", ["p=a", "p=b"])]
        clustered = service("Cluster", partitionPaths=["p=b"], sortColumns=["id"])
        assert (clustered["inputFileGroups"], clustered["outputFileGroups"]) == ("1", "1")

        written = db.upsert(name, pa.table({"id": [3], "p": ["a"]}))
        assert int(service("Clean", retainCommits=1)["filesDeleted"]) > 0
        saved = service("CreateSavepoint", comment="why")["savepoint"]
        assert (saved["commitTime"], saved["comment"]) == (written.requested_time, "why")
        assert service("ListSavepoints")["savepoints"] == [saved]
        db.execute(f"DELETE FROM {name}")
        service("Restore", commitTime=saved["commitTime"])
        assert values(db, f"SELECT id FROM {name} ORDER BY id") == [1, 2, 3]
        service("DeleteSavepoint", commitTime=saved["commitTime"])
        assert service("ListSavepoints")["savepoints"] == []
    for method in ("Compact", "Restore", "DeleteSavepoint"):
        refused = code_of(deployment, f"MaintenanceService/{method}", table={"table": name})
        assert refused == "InvalidArgument"


def test_cluster_state(deployment, name):
    nodes = call(deployment, "ClusterService/GetCluster")
    workers = [f"127.0.0.1:{it.port}" for it in getattr(deployment, "workers", [])]
    assert sorted(it["address"] for it in nodes["workers"]) == (sorted(workers) or [""])
    assert nodes["leaderAddress"] == (f"127.0.0.1:{deployment.leader.port}" if workers else "")
    with connect(deployment, "writer") as locker, connect(deployment) as db:
        locker.execute(f"CREATE TABLE {name} (id BIGINT)")
        db.execute("BEGIN")
        db.query(f"SELECT * FROM {name}")
        locker.execute(f"LOCK TABLE {name} SHARED")
        locks = call(deployment, "ClusterService/ListLocks")["locks"]
        (lock,) = (it for it in locks if it["table"]["table"] == name and "transactionId" not in it)
        assert (lock["acquired"], lock["user"]) == (True, "writer" if workers else "anonymous")
        listed = call(deployment, "ClusterService/ListTransactions")["transactions"]
        shown = db.query("SHOW TRANSACTIONS").column(0).to_pylist()
        assert [it["id"] for it in listed] == [str(it) for it in shown] != []


def rights_in_proto():
    """Each method with the right that its comment names."""
    for service, body in re.findall(r"(?ms)^service (\w+) \{(.*?)^\}", SOURCES):
        for comment, method in re.findall(r"((?:  //.*\n)+)  rpc (\w+)", body):
            right = re.search(r"Needs the (\w+) right", comment)
            yield f"{service}/{method}", right[1] if right else "read"


@pytest.mark.parametrize(("method", "right"), sorted(rights_in_proto()))
def test_each_method_needs_the_right_that_it_documents(secure_cluster, method, right):
    users = {"read": "reader", "write": "writer", "admin": "admin"}
    # A grant can stand in for that right, so the answer depends on the table.
    request = {"table": {"table": "absent"}} if right == "write" else {}
    codes = [code_of(secure_cluster, method, it, **request) for it in users.values()]
    denied = [code == "PermissionDenied" for code in codes]
    assert denied == [at < list(users).index(right) for at in range(3)]


def test_only_an_admin_gives_a_location(secure_cluster, name):
    request = {"table": {"table": name}, "location": str(secure_cluster.warehouse / name)}
    code = code_of(secure_cluster, "TableService/CreateTable", "writer", **request)
    assert code == "PermissionDenied"
