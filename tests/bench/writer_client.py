"""A client that sends one upsert after another, each once the last is acknowledged."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Barrier, BrokenBarrierError

import grpc
import pyarrow as pa
from adbc_driver_flightsql import dbapi
from grebe.v1.common_pb2 import TableName
from grebe.v1.write_pb2 import WriteRequest, WriteResponse
from orders import SMALL_ROWS, check
from streams import read_writes

# Sends the write with this number, and gives the count of rows that the server acknowledged.
Send = Callable[[int], int]


@contextmanager
def adbc_ingest(url: str, writes: list[pa.Table]) -> Iterator[Send]:
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        yield lambda number: cursor.adbc_ingest("orders", writes[number], mode="append")


def encode(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    request = WriteRequest(
        table=TableName(table="orders"),
        operation=WriteRequest.OPERATION_UPSERT,
        arrow_ipc=sink.getvalue().to_pybytes(),
    )
    return bytes(request.SerializeToString())


@contextmanager
def write_stream(url: str, writes: list[pa.Table]) -> Iterator[Send]:
    """One call for all writes, with the SDK's messages. Its `upsert` would make a call for each."""
    messages = [encode(rows) for rows in writes]
    outbox: SimpleQueue[bytes | None] = SimpleQueue()
    direct = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(url.removeprefix("grpc://"), direct) as channel:
        write: grpc.StreamStreamMultiCallable[bytes, WriteResponse] = channel.stream_stream(
            "/grebe.v1.WriteService/Write", response_deserializer=WriteResponse.FromString
        )
        replies = write(iter(outbox.get, None))

        def send(number: int) -> int:
            outbox.put(messages[number])
            return int(next(replies).rows)

        try:
            yield send
        finally:
            outbox.put(None)


TRANSPORTS = {"ADBC ingest": adbc_ingest, "Write stream": write_stream}


@dataclass(frozen=True)
class Effort:
    # Of the timed writes. One more came before them.
    latencies: list[float]
    # By the monotonic clock, which all processes share.
    started: float
    ended: float
    cpu_seconds: float


def write_for(seconds: float, transport: str, url: str, files: list[Path], gate: Barrier) -> Effort:
    """Stops early if it runs out of writes."""
    try:
        writes, latencies = read_writes(files), []
        with TRANSPORTS[transport](url, writes) as send:
            # Connecting, and building the key index, are not timed.
            send(0)
            # If another client failed, its error is the one to show.
            with suppress(BrokenBarrierError):
                gate.wait()
            cpu_before = time.process_time()
            started = now = time.monotonic()
            for number in range(1, len(writes)):
                check("a write's count of rows", send(number), SMALL_ROWS)
                sent, now = now, time.monotonic()
                latencies.append(now - sent)
                if now - started >= seconds:
                    break
            return Effort(latencies, started, now, time.process_time() - cpu_before)
    except BaseException:
        gate.abort()
        raise
