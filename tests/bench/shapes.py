"""How a statement's time grows with ten times the columns, the tombstones or the unchanged rows."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from isolation import announce
from numpy.typing import NDArray
from options import Options
from orders import check
from report import Report, Target
from server import Server, create_table, ingest, query
from steps import timed

RUNS, WIDE_ROWS = 9, 5_000
PROPERTIES = {"type": "mor", "primaryKey": "id", "no_auto_compaction": "true"}

Figures = dict[str, float]


def milliseconds(step: Callable[[int], object], runs: int = RUNS) -> float:
    return 1000 * statistics.median(timed(step, run)[0] for run in range(runs))


def rows_of(server: Server, sql: str, count: int) -> None:
    check(sql, len(query(server.connection, sql)), count)


def columns(server: Server, count: int) -> Figures:
    def rows(ids: NDArray[np.int64]) -> pa.Table:
        return pa.table({"id": ids} | {f"c{it}": ids for it in range(count - 1)})

    def select(sql: str, count: int) -> float:
        return milliseconds(lambda run: rows_of(server, sql.format(run * 500), count))

    # The driver sends at most 16 MiB at a time.
    initial = pa.Table.from_batches(rows(np.arange(WIDE_ROWS)).to_batches(500))
    query(server.connection, create_table("t", initial.schema, PROPERTIES))
    ingest(server.connection, "t", initial)
    changes = [rows(np.arange(10) * 100 + run) for run in range(RUNS)]
    return {
        "All columns: upsert 10 rows": milliseconds(
            lambda run: ingest(server.connection, "t", changes[run])
        ),
        "All columns: one key": select("SELECT * FROM t WHERE id = {}", 1),
        "All columns: every row": select("SELECT * FROM t", WIDE_ROWS),
        "One column: one key": select("SELECT c7 FROM t WHERE id = {}", 1),
        "One column: sum": select("SELECT sum(c7) FROM t", 1),
    }


def tombstones(server: Server, count: int) -> Figures:
    def events(ids: NDArray[np.int64], version: int, deletes: bool) -> pa.Table:
        marks = {"_hoodie_is_deleted": pa.repeat(deletes, len(ids))}
        return pa.table({"id": ids, "ts": pa.repeat(version, len(ids))} | marks)

    def upsert(run: int) -> None:
        ingest(server.connection, "t", events(np.array([run * 997]), 1 + 8 * (run % 2), False))

    everything = events(np.random.default_rng(1).permutation(count), 5, True)
    schema = everything.select(["id", "ts"]).schema
    query(server.connection, create_table("t", schema, PROPERTIES | {"orderingFields": "ts"}))
    ingest(server.connection, "t", everything)
    server.restart_seconds()
    figures = {"First upsert after a start": milliseconds(upsert, 1)}
    figures["One key: upsert"] = milliseconds(upsert)
    rows_of(server, "SELECT * FROM t", RUNS // 2)
    return figures


def unchanged_rows(server: Server, count: int) -> Figures:
    def rows(ids: NDArray[np.int64], version: int) -> pa.Table:
        return pa.table({"id": ids, "v": pa.repeat(version, len(ids)), "s": ids.astype(str)})

    def feed(changed: int, version: int) -> float:
        timeline = "SELECT max(completion_time) FROM grebe_timeline('t')"
        start = query(server.connection, timeline)[0][0].as_py()
        ids = np.random.default_rng(version).choice(count, changed, replace=False)
        ingest(server.connection, "t", rows(ids, version))
        sql = f"SELECT * FROM hudi_table_changes('t', 'cdc', '{start}')"
        return 1000 * timed(rows_of, server, sql, changed)[0]

    initial = rows(np.arange(count), 0)
    query(server.connection, create_table("t", initial.schema, PROPERTIES))
    ingest(server.connection, "t", initial)
    return {
        f"Change feed of {changed:,} rows": statistics.median(
            feed(changed, changed + run) for run in range(RUNS)
        )
        for changed in (100, 10_000)
    }


def measure(options: Options) -> Report:
    report = Report()
    for shape, small in (columns, 200), (tombstones, 200_000), (unchanged_rows, 200_000):
        name, figures = shape.__name__.replace("_", " "), {}
        for count in small, 10 * small:
            announce(f"shapes: {count} {name}")
            with tempfile.TemporaryDirectory() as home:
                server = Server(Path(home))
                try:
                    figures[f"{count:,}"] = shape(server, count)
                finally:
                    server.stop()
        report.tables[f"Milliseconds, by {name}"] = figures
        few, many = figures.values()
        for step, taken in few.items():
            bound = 12 if step.startswith("All") else 2
            report.targets.append(
                Target(f"{step}, ten times the {name}", many[step] / taken, bound)
            )
    return report
