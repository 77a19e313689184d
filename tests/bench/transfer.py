"""Every row of the race's table to the ADBC driver, against a server that has them in memory."""

import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from contenders import create_orders
from isolation import new_processes
from options import Options
from orders import Totals, Workload, check, workload_folder
from pyarrow import flight
from report import Report, Target
from server import Server, ingest, query
from steps import medians, timed

RUNS, BOUND, FLOOR = 7, 1.2, "From memory"
running: list[flight.FlightServerBase] = []


class MemoryServer(flight.FlightServerBase):
    """Answers any query with its rows. It prepares no statement, so the driver does without."""

    def __init__(self, rows: pa.Table) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self.rows = pa.Table.from_batches(rows.combine_chunks().to_batches(8192))

    def get_flight_info(self, context: Any, descriptor: Any) -> flight.FlightInfo:
        if b"SELECT" not in descriptor.command:
            raise NotImplementedError("only queries are answered")
        return flight.FlightInfo(self.rows.schema, descriptor, [flight.FlightEndpoint(b"all", [])])

    def do_get(self, context: Any, ticket: Any) -> flight.RecordBatchStream:
        return flight.RecordBatchStream(self.rows)


def serve_from_memory(file: Path) -> int:
    running.append(MemoryServer(pa.ipc.open_file(pa.py_buffer(file.read_bytes())).read_all()))
    return running[0].port


def stop_serving() -> None:
    while running:
        running.pop().shutdown()


def measure(options: Options) -> Report:
    work = Workload(workload_folder(options))

    def fetch(connection: dbapi.Connection) -> float:
        with connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query("SELECT * FROM orders")
            seconds, rows = timed(
                lambda: pa.RecordBatchReader.from_stream(
                    cursor.adbc_statement.execute_query()[0]
                ).read_all()
            )
        check("the scan", Totals.of(rows), work.after_large)
        return seconds

    with tempfile.TemporaryDirectory() as home, new_processes(1) as process:
        server, file = Server(Path(home, "lake")), Path(home, "rows.arrow")
        try:
            query(server.connection, create_orders(work.initial.schema, "mor"))
            for rows in work.initial, *work.large:
                ingest(server.connection, "orders", rows)
            rows = query(server.connection, "SELECT * FROM orders")
            with pa.ipc.new_file(str(file), rows.schema) as writer:
                writer.write_table(rows)
            port = process.submit(serve_from_memory, file).result()
            with dbapi.connect(f"grpc://127.0.0.1:{port}", autocommit=True) as floor:
                sides = {"Grebe": server.connection, FLOOR: floor}
                seconds = medians([{it: fetch(sides[it]) for it in sides} for _ in range(RUNS)])
        finally:
            process.submit(stop_serving).result()
            server.stop()
    target = Target(f"Grebe / {FLOOR.lower()}", seconds["Grebe"] / seconds[FLOOR], BOUND)
    return Report(tables={"Seconds": {"All rows": seconds}}, targets=[target])
