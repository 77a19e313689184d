"""`grebe serve` on a warehouse of its own, behind the stock ADBC driver."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Protocol

import pyarrow as pa
from adbc_driver_flightsql import dbapi

SQL_TYPES = {
    pa.int64(): "BIGINT",
    pa.int32(): "INT",
    pa.string(): "STRING",
    pa.date32(): "DATE",
    pa.decimal128(15, 2): "DECIMAL(15,2)",
}


class Deployment(Protocol):
    connection: dbapi.Connection

    def stop(self) -> None: ...


class Server:
    def __init__(self, warehouse: Path | str, flags: Sequence[str] = ()) -> None:
        self.warehouse, self.flags = warehouse, flags
        self.cache = tempfile.TemporaryDirectory()
        self.start()

    def start(self) -> None:
        command = [os.environ["GREBE"], "serve", "--warehouse", str(self.warehouse), *self.flags]
        self.process = subprocess.Popen(
            [*command, "--listen", "127.0.0.1:0"],
            stdout=subprocess.PIPE,
            text=True,
            env={"GREBE_LOG": "warn", "GREBE_CACHE_DIR": self.cache.name, **os.environ},
        )
        assert self.process.stdout is not None
        if not (greeting := self.process.stdout.readline()):
            raise RuntimeError(f"grebe serve ended with status {self.process.wait()}")
        self.url = greeting.split()[-1]
        self.connection = self.connect()

    def connect(self) -> dbapi.Connection:
        return dbapi.connect(self.url, autocommit=True)

    def stop(self) -> None:
        try:
            self.connection.close()
        finally:
            self.process.terminate()
            self.process.wait()

    def restart_seconds(self) -> float:
        self.stop()
        started = time.perf_counter()
        self.start()
        return time.perf_counter() - started

    def memory_mib(self, field: str) -> float:
        """`VmRSS` is what is resident now, and `VmHWM` its peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def metrics(self) -> dict[str, float]:
        lines = http_get(self.url.removeprefix("grpc://"), "/metrics").splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


def allowed_mib(memory_mib: int) -> float:
    """The resident memory that the docs allow a node with this `--memory`."""
    return 1.25 * memory_mib + 100


def http_get(address: str, path: str) -> str:
    with closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{address}{path} gave status {response.status}")
        return response.read().decode()


def cpu_seconds(pid: int) -> float:
    """User and system time of all the threads that the process has had."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def query(connection: dbapi.Connection, sql: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return pa.table(cursor.fetch_arrow_table())


def ingest(connection: dbapi.Connection, table: str, rows: pa.Table) -> None:
    with connection.cursor() as cursor:
        cursor.adbc_ingest(table, rows.to_reader(16_384), mode="append")


def create_table(
    name: str, schema: pa.Schema, properties: Mapping[str, str], partition: str | None = None
) -> str:
    columns = ", ".join(f"{it.name} {SQL_TYPES[it.type]}" for it in schema)
    partitioning = f"PARTITIONED BY ({partition})" if partition else ""
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    return f"CREATE TABLE {name} ({columns}) {partitioning} TBLPROPERTIES ({pairs})"
