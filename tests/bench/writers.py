"""One client against sixteen, each a process, sending small upserts to one table."""

import multiprocessing
from contextlib import suppress
from pathlib import Path
from threading import BrokenBarrierError

import numpy as np
import pyarrow as pa
from isolation import announce, new_processes, portably
from options import Options
from orders import Workload, workload_folder
from report import Report, Target
from server import cpu_seconds
from streams import STREAMS, check_table, read_writes, serving_orders, stream_files
from writer_client import TRANSPORTS, write_for

RATE, BOUND, SECONDS_TO_GET_READY = "Writes a second", 4, 600


def write_together(
    clients: int, transport: str, seconds: float, initial: pa.Table, files: list[Path]
) -> dict[str, float]:
    shares = [files[number::clients] for number in range(clients)]
    with (
        multiprocessing.get_context("spawn").Manager() as manager,
        serving_orders(initial) as server,
        new_processes(clients) as processes,
    ):
        gate = manager.Barrier(clients + 1, timeout=SECONDS_TO_GET_READY)
        running = [
            processes.submit(portably, write_for, seconds, transport, server.url, share, gate)
            for share in shares
        ]
        with suppress(BrokenBarrierError):
            gate.wait()
        cpu_before = cpu_seconds(server.process.pid)
        efforts = [client.result() for client in running]
        server_cpu = cpu_seconds(server.process.pid) - cpu_before
        if gate.broken:
            raise TimeoutError("the clients did not all get ready")
        acknowledged = [
            rows
            for share, effort in zip(shares, efforts, strict=True)
            for rows in read_writes(share)[: 1 + len(effort.latencies)]
        ]
        check_table(server, initial, acknowledged)
    latencies = np.concatenate([it.latencies for it in efforts])
    elapsed = max(it.ended for it in efforts) - min(it.started for it in efforts)
    return {
        RATE: len(latencies) / elapsed,
        "Writes": len(latencies),
        "Seconds": elapsed,
        "Latency p50, ms": 1000 * float(np.percentile(latencies, 50)),
        "Latency p99, ms": 1000 * float(np.percentile(latencies, 99)),
        "Clients' CPU seconds": sum(it.cpu_seconds for it in efforts),
        "Server's CPU seconds": server_cpu,
    }


def measure(options: Options) -> Report:
    files, initial = stream_files(options), Workload(workload_folder(options)).initial
    columns, report = {}, Report()
    for transport in TRANSPORTS:
        rates = []
        for clients in 1, STREAMS:
            name = f"{transport}, {clients}"
            announce(f"writers: {name}")
            columns[name] = write_together(clients, transport, options.seconds, initial, files)
            rates.append(columns[name][RATE])
        what = f"{RATE} by {transport}: {STREAMS} clients / 1"
        report.targets.append(Target(what, rates[1] / rates[0], BOUND, "at least"))
    report.notes.append(
        "Each client has one 100-row upsert under way at a time. Each column has a new "
        "merge-on-read table, with automatic compaction."
    )
    report.tables["Clients"] = columns
    return report
