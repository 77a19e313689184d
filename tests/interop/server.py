"""A real `grebe serve` on loopback, driven through the stock ADBC driver."""

import socket
import subprocess
import time

from adbc_driver_flightsql import dbapi

START_SECONDS = 60


class Server:
    def __init__(self, binary, folder):
        self.binary = binary
        self.warehouse = folder / "warehouse"
        self.log = folder / "server.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.connection.close()

    def start(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        command = ["serve", "--warehouse", self.warehouse, "--listen", f"127.0.0.1:{self.port}"]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([self.binary, *command], stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"the server did not start:\n{self.log.read_text()}")
            time.sleep(0.05)
        self.connection = self.connect()

    def is_ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as link:
                link.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return link.makefile("rb").readline().startswith(b"HTTP/1.1 200")
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.connection.close()
        self.start()

    def connect(self):
        return dbapi.connect(f"grpc://127.0.0.1:{self.port}", autocommit=True)

    def query(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

    def ingest(self, table, data, mode="append"):
        with self.connection.cursor() as cursor:
            return cursor.adbc_ingest(table, data, mode=mode)
