"""Upserts at full speed in little memory: whether compaction keeps up, and the rate holds."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from options import Options
from orders import UNUSED_KEYS, VERSION, Changes, Workload, check, workload_folder
from report import Report, Target
from server import Server, allowed_mib, ingest, query
from streams import serving_orders

WINDOWS, BATCH_ROWS = 10, 15_000
RATE = "Rows a second"
MEMORY_MIB, CROWD = 256, 4


def updates(changes: Changes) -> pa.Table:
    """Without new orders, so that the table keeps its size."""
    return changes.batch(BATCH_ROWS).slice(BATCH_ROWS // 10)


def crowd(server: Server, initial: pa.Table, seconds: float) -> None:
    """Several writers at once, and a reader that counts the rows."""
    end = time.monotonic() + seconds

    def write(seed: int, first_version: int) -> None:
        changes = Changes(initial, first_new_key=UNUSED_KEYS, seed=seed)
        changes.version = first_version
        with server.connect() as connection:
            while time.monotonic() < end:
                ingest(connection, "orders", updates(changes))

    def totals() -> list[int]:
        sql = f"SELECT count({VERSION}), max({VERSION}) FROM orders"
        return list(query(server.connection, sql).to_pylist()[0].values())

    _, version = totals()
    with ThreadPoolExecutor(CROWD) as pool:
        writers = [pool.submit(write, 2 + number, version) for number in range(CROWD)]
        while time.monotonic() < end:
            check("the count among writers", totals()[0], len(initial))
            time.sleep(0.5)
        for writer in writers:
            writer.result()


def measure(options: Options) -> Report:
    initial = Workload(workload_folder(options)).initial.combine_chunks()
    changes, report = Changes(initial, first_new_key=UNUSED_KEYS, seed=1), Report()
    columns: dict[str, dict[str, float]] = {RATE: {}, "Most logs": {}, "Most MiB of logs": {}}
    with serving_orders(initial, [f"--memory={MEMORY_MIB}MiB"]) as server:
        for window in range(1, WINDOWS + 1):
            started, rows, backlogs = time.monotonic(), 0, []
            while time.monotonic() - started < options.minutes * 60 / WINDOWS:
                batch = updates(changes)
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
        alone = server.memory_mib("VmHWM")
        crowd(server, initial, options.minutes * 60 / WINDOWS)
        crowded = server.memory_mib("VmHWM")
    report.tables["Tenth of the time"] = columns
    rates = columns[RATE].values()
    report.targets.append(Target("Fastest tenth / slowest", max(rates) / min(rates), 2))
    allowed = allowed_mib(MEMORY_MIB)
    report.targets += [
        Target("Peak resident MiB", alone, allowed),
        Target(
            f"The same after a further tenth with {CROWD} writers and a reader", crowded, allowed
        ),
    ]
    return report
