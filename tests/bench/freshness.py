"""From a write's acknowledgement to its receipt by a subscriber, both through the Python SDK."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from threading import Semaphore

import grebe
import numpy as np
import pyarrow as pa
from isolation import announce
from options import Options
from orders import KEY, VERSION, Workload, check, workload_folder
from report import Report, Target
from streams import check_table, read_writes, serving_orders, stream_files

P99, BOUND_MS, PATIENCE_SECONDS = "p99, ms", 50, 120
# Whether the writer waits for the subscriber. If it does not, a slow subscriber falls ever behind.
PACES = {"Each commit after the last receipt": True, "Commits back to back": False}


@dataclass(frozen=True)
class Receipt:
    at: float
    completion_time: str | None
    changes: pa.Table


def follow(subscription: grebe.Subscription, arrivals: Semaphore) -> list[Receipt]:
    receipts, pieces = [], []
    for item in subscription:
        now = time.perf_counter()
        pieces.append(item.rows)
        if item.end_of_commit and any(pieces):
            receipts.append(Receipt(now, item.completion_time, pa.concat_tables(pieces)))
            pieces = []
            arrivals.release()
    return receipts


def check_changes(changes: pa.Table, written: pa.Table) -> None:
    rows = [json.loads(str(text)) for text in changes["after"].to_pylist()]
    found, expected = (
        sorted((row[KEY], row[VERSION]) for row in it)
        for it in (rows, written.select([KEY, VERSION]).to_pylist())
    )
    check("the subscription", found, expected)


def commit_and_follow(initial: pa.Table, writes: list[pa.Table], waits: bool) -> dict[str, float]:
    arrivals, acknowledgements = Semaphore(0), []
    with (
        serving_orders(initial) as server,
        grebe.connect(server.url) as writer,
        grebe.connect(server.url) as reader,
        ThreadPoolExecutor(1) as thread,
    ):
        with reader.subscribe("orders") as subscription:
            following = thread.submit(follow, subscription, arrivals)

            def await_receipt() -> None:
                if not arrivals.acquire(timeout=PATIENCE_SECONDS):
                    cause = following.exception() if following.done() else None
                    raise TimeoutError("the subscriber did not receive a commit") from cause

            started = time.perf_counter()
            for rows in writes:
                commit = writer.upsert("orders", rows).completion_time
                acknowledgements.append((time.perf_counter(), commit))
                if waits:
                    await_receipt()
            for _ in range(0 if waits else len(writes)):
                await_receipt()
        receipts = following.result()
        check_table(server, initial, writes)
    delays = []
    for rows, (at, commit), receipt in zip(writes, acknowledgements, receipts, strict=True):
        check("the order of commits", receipt.completion_time, commit)
        check_changes(receipt.changes, rows)
        delays.append(1000 * (receipt.at - at))
    return {
        "p50, ms": float(np.percentile(delays, 50)),
        P99: float(np.percentile(delays, 99)),
        "Slowest, ms": max(delays),
        "Commits": len(delays),
        "Commits a second": len(delays) / (acknowledgements[-1][0] - started),
    }


def measure(options: Options) -> Report:
    initial = Workload(workload_folder(options)).initial
    streams = (rows for file in stream_files(options) for rows in read_writes([file]))
    writes, columns = list(islice(streams, options.commits)), {}
    for pace, waits in PACES.items():
        announce(f"freshness: {pace.lower()}")
        columns[pace] = commit_and_follow(initial, writes, waits)
    return Report(
        notes=["Upserts of 100 random rows to a merge-on-read table with automatic compaction."],
        tables={"Delay": columns},
        targets=[
            Target(f"{P99}: {it.lower()}", columns[it][P99], BOUND_MS, "under") for it in PACES
        ],
    )
