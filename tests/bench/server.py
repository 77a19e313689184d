"""`grebe serve` on a warehouse of its own, behind the stock ADBC driver."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from adbc_driver_flightsql import dbapi


class Server:
    def __init__(self, warehouse: Path, flags: Sequence[str] = ()) -> None:
        self.warehouse, self.flags = warehouse, flags
        self.start()

    def start(self) -> None:
        command = [os.environ["GREBE"], "serve", "--warehouse", str(self.warehouse), *self.flags]
        self.process = subprocess.Popen(
            [*command, "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdout is not None
        self.url = self.process.stdout.readline().split()[-1]
        self.connection = self.connect()

    def connect(self) -> dbapi.Connection:
        return dbapi.connect(self.url, autocommit=True)

    def stop(self) -> None:
        self.connection.close()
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


def query(connection: dbapi.Connection, sql: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return pa.table(cursor.fetch_arrow_table())
