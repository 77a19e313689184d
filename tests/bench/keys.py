"""A hundred million keys for each unit of scale, in 1 GiB: load, restart, upsert and look up."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from isolation import announce
from numpy.typing import NDArray
from options import Options
from orders import check
from report import Report, Target
from server import Server, allowed_mib, create_table, ingest, query
from steps import timed

MEMORY_MIB, KEYS, RUNS = 1024, 100_000_000, 9
BATCH_ROWS = 1 << 16


def rows(numbers: NDArray[np.int64], value: int) -> pa.RecordBatch:
    """Their keys are in no order."""
    keys = numbers * 2_654_435_761 % 2**32
    return pa.record_batch({"id": keys, "v": np.full(len(keys), value)})


def play(server: Server, count: int) -> tuple[dict[str, float], float]:
    """Each step's seconds, and the peak of resident memory."""
    random, schema = np.random.default_rng(1), rows(np.arange(0), 0).schema
    query(server.connection, create_table("t", schema, {"type": "mor", "primaryKey": "id"}))

    def load() -> None:
        starts = range(0, count, BATCH_ROWS)
        batches = (rows(np.arange(it, min(it + BATCH_ROWS, count)), 1) for it in starts)
        with server.connection.cursor() as cursor:
            cursor.adbc_ingest("t", pa.RecordBatchReader.from_batches(schema, batches), "append")

    def upsert(run: int) -> float:
        changes = rows(np.arange(run, count, count // 100)[:100], 2)
        return timed(ingest, server.connection, "t", pa.Table.from_batches([changes]))[0]

    def look_up() -> float:
        key = rows(random.integers(count, size=1), 0)["id"][0]
        seconds, found = timed(query, server.connection, f"SELECT * FROM t WHERE id = {key}")
        check("a lookup", len(found), 1)
        return seconds

    seconds = {"Load": timed(load)[0]}
    peak = server.memory_mib("VmHWM")
    seconds["Restart"] = server.restart_seconds()
    seconds["First upsert of 100"] = upsert(0)
    seconds["Upsert 100"] = statistics.median(upsert(1 + run) for run in range(RUNS))
    seconds["One row by key"] = statistics.median(look_up() for _ in range(RUNS))
    seconds["Sum"], total = timed(query, server.connection, "SELECT count(*), sum(v) FROM t")
    check("the sum", [it[0].as_py() for it in total.columns], [count, count + 100 * (RUNS + 1)])
    return seconds, max(peak, server.memory_mib("VmHWM"))


def measure(options: Options) -> Report:
    count = int(KEYS * options.scale)
    announce(f"keys: {count:,}")
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home), [f"--memory={MEMORY_MIB}MiB"])
        try:
            seconds, peak = play(server, count)
        finally:
            server.stop()
    target = Target("Peak resident memory, MiB", peak, allowed_mib(MEMORY_MIB))
    return Report(tables={"Seconds": {f"{count:,} keys": seconds}}, targets=[target])
