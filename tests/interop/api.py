"""Ways to a server's gRPC API: the Python SDK, bare calls, grpcurl, and the example programs."""

import contextlib
import json
import os
import subprocess
import threading
from pathlib import Path

import grebe
import grpc
import pyarrow as pa
from grebe.v1.common_pb2 import TableName
from grebe.v1.subscribe_pb2 import SubscribeRequest, SubscribeResponse
from grebe.v1.write_pb2 import WriteRequest, WriteResponse
from server import PASSWORDS, PATIENCE_SECONDS, basic, clean_environment

ROOT = Path(__file__).parents[2]
MOR = "TBLPROPERTIES (type = 'mor', primaryKey = 'id', no_auto_compaction = 'true')"


def connect(server, user="admin", servers=None, **options):
    """`user` counts only on a server that has users."""
    login = {"user": user, "password": PASSWORDS[user]} if server.user else {}
    options = {"retry_for": PATIENCE_SECONDS, "tls_ca": server.ca_file, **login, **options}
    return grebe.connect(servers or server.url, **options)


def values(db, sql):
    """The rows as tuples, or as plain values if there is one column."""
    rows = [tuple(row.values()) for row in db.query(sql).to_pylist()]
    return [row[0] if len(row) == 1 else row for row in rows]


def until_caught_up(subscription):
    """Fails, rather than hangs, if the subscription goes silent."""
    watchdog = threading.Timer(PATIENCE_SECONDS, subscription.close)
    watchdog.start()
    try:
        for changes in subscription:
            yield changes
            if changes.caught_up:
                return
        raise AssertionError("the subscription did not catch up")
    finally:
        watchdog.cancel()


def events(messages):
    """The operation and the id of each change."""
    rows = (row for changes in messages for row in changes.rows.to_pylist())
    return [(row["op"], json.loads(row["after"] or row["before"])["id"]) for row in rows]


def ipc(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def write_request(table, rows, **fields):
    arrow_ipc = rows if isinstance(rows, bytes) else ipc(pa.table(rows))
    fields = {"operation": WriteRequest.OPERATION_UPSERT, **fields}
    return WriteRequest(table=TableName(table=table), arrow_ipc=arrow_ipc, **fields)


class BareClient(contextlib.AbstractContextManager):
    """The two streams with gRPC's own defaults, and no retries."""

    def __init__(self, server, options=()):
        address = f"127.0.0.1:{server.port}"
        options = [("grpc.use_local_subchannel_pool", 1), *options]
        if server.ca_file:
            trust = grpc.ssl_channel_credentials(server.ca_file.read_bytes())
            self.channel = grpc.secure_channel(address, trust, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        headers = [("authorization", basic(server.user))] if server.user else []
        self.call = {"metadata": headers, "timeout": 2 * PATIENCE_SECONDS}

    def __exit__(self, *_):
        self.channel.close()

    def write(self, requests):
        codec = WriteRequest.SerializeToString, WriteResponse.FromString
        method = self.channel.stream_stream("/grebe.v1.WriteService/Write", *codec)
        return method(iter(requests), **self.call)

    def subscribe(self, table, **fields):
        codec = SubscribeRequest.SerializeToString, SubscribeResponse.FromString
        method = self.channel.unary_stream("/grebe.v1.SubscribeService/Subscribe", *codec)
        return method(SubscribeRequest(table=TableName(table=table), **fields), **self.call)


def grpcurl(server, *arguments, request=None, user="admin"):
    command = ["grpcurl", "-max-time", str(PATIENCE_SECONDS), "-emit-defaults"]
    command += ["-cacert", server.ca_file] if server.ca_file else ["-plaintext"]
    command += ["-H", f"authorization: {basic(user)}"] if server.user else []
    command += [] if request is None else ["-d", json.dumps(request)]
    command += [f"127.0.0.1:{server.port}", *arguments]
    return subprocess.run(command, check=False, capture_output=True, text=True)


def rust_example(name):
    path = Path(os.environ["GREBE"]).parent / "examples" / name
    assert path.is_file(), f"{path} is not built: run this suite with ./x interop"
    return path


def run_program(command, variables, folder=None, typed=None):
    return subprocess.run(
        command,
        env=clean_environment() | variables,
        check=False,
        cwd=folder,
        input=typed,
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE_SECONDS,
    )


def with_faults(binary, folder):
    """A command like the binary, and a function that has one of its processes die at a step."""
    faults, wrapper = folder / "faults", folder / "grebe-with-faults"
    faults.mkdir()
    wrapper.write_text(f"#!/bin/sh\nGREBE_FAULT_DIR='{faults}' exec '{binary}' \"$@\"\n")
    wrapper.chmod(0o755)
    return wrapper, lambda step: (faults / step).write_text("kill")
