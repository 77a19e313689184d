"""Upserts at full speed in little memory: whether compaction keeps up, and the rate holds."""

import time

from options import Options
from orders import UNUSED_KEYS, VERSION, Changes, Workload, check, workload_folder
from report import Report, Target
from server import ingest, query
from streams import serving_orders

WINDOWS, BATCH_ROWS = 10, 15_000
RATE = "Rows a second"


def measure(options: Options) -> Report:
    initial = Workload(workload_folder(options)).initial.combine_chunks()
    changes, report = Changes(initial, first_new_key=UNUSED_KEYS, seed=1), Report()
    columns: dict[str, dict[str, float]] = {RATE: {}, "Most logs": {}, "Most MiB of logs": {}}
    with serving_orders(initial, ["--memory=256MiB"]) as server:
        for window in range(1, WINDOWS + 1):
            started, rows, backlogs = time.monotonic(), 0, []
            while time.monotonic() - started < options.minutes * 60 / WINDOWS:
                # Without its new orders, so that the table keeps its size.
                batch = changes.batch(BATCH_ROWS).slice(BATCH_ROWS // 10)
                ingest(server.connection, "orders", batch)
                rows += len(batch)
                gauges = {name.split("{")[0]: value for name, value in server.metrics().items()}
                backlogs.append([gauges[f"grebe_log_backlog_{it}"] for it in ("files", "bytes")])
            files, sizes = zip(*backlogs, strict=True)
            figures = rows / (time.monotonic() - started), max(files), max(sizes) / 2**20
            for column, figure in zip(columns.values(), figures, strict=True):
                column[str(window)] = figure
        counts = f"count(*), count(*) FILTER (WHERE {VERSION} = {changes.version})"
        [found] = query(server.connection, f"SELECT {counts} FROM orders").to_pylist()
        check("the final counts", list(found.values()), [len(initial), len(batch)])
        report.notes.append(f"Resident memory peaked at {server.memory_mib('VmHWM'):.0f} MiB.")
    report.tables["Tenth of the time"] = columns
    rates = columns[RATE].values()
    report.targets.append(Target("Fastest tenth / slowest", max(rates) / min(rates), 2))
    return report
