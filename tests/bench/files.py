"""`grebe load` of the race's table as text, against DuckDB turning the same file into Parquet."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import duckdb
from contenders import SUMMARY, create_orders
from isolation import announce
from options import Options
from orders import KEY, Totals, Workload, check, workload_folder
from report import Report, Target
from server import Server, query
from steps import medians, timed

DUCKDB, BOUND = "DuckDB", 1.5


def one_round(file: Path, work: Workload) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home, duckdb.connect() as duck:
        seconds = {DUCKDB: timed(duck.execute, f"COPY (FROM '{file}') TO '{home}/out.parquet'")[0]}
        server = Server(Path(home, "lake"))
        try:
            load = [os.environ["GREBE"], "load", f"--server={server.url}"]
            run = partial(subprocess.run, check=True, capture_output=True)
            query(server.connection, create_orders(work.initial.schema, "mor"))
            seconds["Into a table"] = timed(run, [*load, "orders", file])[0]
            found = Totals.of_summary(query(server.connection, SUMMARY))
            check(f"loading {file.name}", found, Totals.of(work.initial))
            seconds["With --create"] = timed(run, [*load, "--create", f"--key={KEY}", "t", file])[0]
        finally:
            server.stop()
    return seconds


def measure(options: Options) -> Report:
    work, report, columns = Workload(workload_folder(options)), Report(), {}
    for ending in "csv", "jsonl":
        announce(f"files: {ending}")
        with tempfile.TemporaryDirectory() as home, duckdb.connect() as duck:
            file = Path(home, f"orders.{ending}")
            duck.register("orders", work.initial)
            duck.execute(f"COPY orders TO '{file}' (FORMAT {ending.removesuffix('l')})")
            columns[ending] = medians([one_round(file, work) for _ in range(options.rounds)])
        for way in columns[ending].keys() - {DUCKDB}:
            ratio = columns[ending][way] / columns[ending][DUCKDB]
            report.targets.append(Target(f"{ending}: {way} / {DUCKDB}", ratio, BOUND))
    report.tables["Seconds"] = columns
    return report
