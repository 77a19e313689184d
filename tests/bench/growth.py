"""Grebe on ten times the rows, also in little memory, and its first write after a restart."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow.compute as pc
from contenders import SUMMARY, Grebe, create_orders
from isolation import announce, isolated
from options import Options
from orders import PARTITION, Totals, Workload, check, workload_folder
from report import Report, Target
from server import Server, ingest, query
from steps import medians, run_steps, timed

GROWTH, MEMORY, RESTARTS = 10, "1GiB", 3
BOUNDS, USUAL_BOUND = {"commit_100": 1.5, "lookup": 1.5}, 12
PEAK, INDEX, INDEX_KEYS = "Peak RSS, MiB", "Index, bytes a key", "Index, keys"
START, FIRST_WRITE = "Start", "First write"

Figures = dict[str, float]


def index_size(server: Server) -> Figures:
    metrics = server.metrics()
    keys, size = metrics.get("grebe_index_keys"), metrics.get("grebe_index_bytes")
    return {INDEX_KEYS: keys, INDEX: size / keys} if keys and size else {}


def replay(table_type: str, folder: Path, flags: Sequence[str]) -> tuple[Figures, Figures]:
    """The race's seconds, and the server's memory."""
    work, seconds, index = Workload(folder), {}, {}
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home), flags)
        with closing(Grebe(server, table_type)) as grebe:
            for step, taken in run_steps(grebe, work):
                seconds[step] = taken
                # The index is built on use, so it is fullest after the last write.
                if step == "commit_100":
                    index = index_size(server)
            return seconds, {PEAK: server.memory_mib("VmHWM")} | index


def restart(table_type: str, folder: Path) -> Figures:
    """The large upserts come first, so merge-on-read has a tenth of its rows in logs."""
    work, rounds = Workload(folder), []
    firsts, partitions = work.small[:RESTARTS], pc.count_distinct(work.initial[PARTITION])
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            query(server.connection, create_orders(work.initial.schema, table_type))
            for rows in work.initial, *work.large:
                ingest(server.connection, "orders", rows)
            for rows in firsts:
                check("a write's partitions", pc.count_distinct(rows[PARTITION]), partitions)
                start = server.restart_seconds()
                write, _ = timed(ingest, server.connection, "orders", rows)
                rounds.append({START: start, FIRST_WRITE: write})
            found = Totals.of_summary(query(server.connection, SUMMARY))
        finally:
            server.stop()
    check("the restarted table", found, Totals.after(work.initial, work.large + firsts))
    return medians(rounds)


def growth_targets(name: str, small: Figures, large: Figures) -> Iterator[Target]:
    for step, seconds in small.items():
        what = f"{step}: {name}, growth with {GROWTH} times the rows"
        yield Target(what, large[step] / seconds, BOUNDS.get(step, USUAL_BOUND))


def measure(options: Options) -> Report:
    small_folder, large_folder = workload_folder(options), workload_folder(options, GROWTH)
    seconds, memory, restarts, report = {}, {}, {}, Report()
    for table_type in "mor", "cow":
        name = f"grebe-{table_type}"
        small, large = (f"{name}, scale {options.scale * it:g}" for it in (1, GROWTH))
        announce(f"growth: {small}")
        rounds = [isolated(replay, table_type, small_folder, []) for _ in range(options.rounds)]
        seconds[small], memory[small] = (medians(it) for it in zip(*rounds, strict=True))
        restarts[small] = isolated(restart, table_type, small_folder)
        announce(f"growth: {large}")
        seconds[large], memory[large] = isolated(replay, table_type, large_folder, [])
        tight, flags = f"{large}, in {MEMORY}", ["--memory", MEMORY]
        announce(f"growth: {tight}")
        seconds[tight], memory[tight] = isolated(replay, table_type, large_folder, flags)
        report.targets += [
            *growth_targets(name, seconds[small], seconds[large]),
            Target(f"Seconds for the first write: {small}", restarts[small][FIRST_WRITE], 1),
            Target(f"{PEAK}: {tight}", memory[tight][PEAK], 1536, "under"),
            *(
                Target(f"{INDEX}: {it}", memory[it].get(INDEX), 32, if_absent="not reported")
                for it in (small, large)
            ),
        ]
    report.notes.append(
        f"The larger scale runs once with the defaults, and once with `--memory {MEMORY}`. The "
        "first write after a restart has 100 rows over all partitions, and follows the large "
        f"upserts; median of {RESTARTS}."
    )
    report.tables = {"Seconds": seconds, "Memory": memory, "Seconds after a restart": restarts}
    return report
