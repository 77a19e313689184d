"""One stream of changes, replayed on Grebe and its peers."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from contenders import ENTRIES
from isolation import announce, isolated
from options import Options
from orders import Workload, workload_folder
from report import Columns, Report, Target
from steps import medians, run_steps

MOR, COW = "grebe-mor", "grebe-cow"
SPARK = {MOR: "spark-mor", COW: "spark-cow"}
PEERS = ["delta-rs", "lance", "ducklake", *SPARK.values()]
AT_BEST = "Seconds, at each peer's fastest setting"
# Grebe's time for a step is at most this multiple of the fastest rival's.
BOUNDS = [
    ("commit_100", [MOR], PEERS, 1 / 25),
    ("upsert_1pct", [MOR], PEERS, 1 / 8),
    ("lookup", [MOR, COW], PEERS, 1 / 5),
    ("aggregate", [MOR], PEERS, 1 / 2),
    ("aggregate_first", [MOR], PEERS, 1.5),
    ("compact", [MOR], ["lance", "ducklake"], 1),
    ("load", [MOR, COW], PEERS, 1.2),
    ("upsert_1pct", [COW], ["delta-rs"], 1),
    ("commit_100", [COW], ["delta-rs"], 1 / 2),
]
BOUND_BY_SPARK, BOUND_ON_READ_PENALTY = 1 / 8, 1.25


def compete(name: str, folder: Path) -> dict[str, float]:
    work = Workload(folder)
    with tempfile.TemporaryDirectory() as home, closing(ENTRIES[name].start(Path(home))) as it:
        return dict(run_steps(it, work))


def why_left_out(name: str, options: Options) -> str | None:
    if name not in options.contenders:
        return "not asked for"
    if missing := [module for module in ENTRIES[name].modules if not find_spec(module)]:
        return f"{missing[0]} is not installed"
    if name in SPARK.values() and "HUDI_JAR" not in os.environ:
        return "HUDI_JAR does not name Hudi's Spark bundle"
    return None


def at_best(seconds: Columns) -> Columns:
    best: dict[str, dict[str, float]] = {}
    for name, steps in seconds.items():
        peer = best.setdefault(ENTRIES[name].setting_of or name, {})
        for step, taken in steps.items():
            peer[step] = min(taken, peer.get(step, taken))
    return best


def against(seconds: Columns, step: str, ours: str, rivals: Sequence[str], bound: float) -> Target:
    ran = {name: seconds[name][step] for name in rivals if name in seconds}
    if not ran:
        return Target(f"{step}: {ours} / {rivals[0] if len(rivals) == 1 else 'peer'}", None, bound)
    best = min(ran, key=ran.__getitem__)
    return Target(f"{step}: {ours} / {best}", seconds[ours][step] / ran[best], bound)


def targets(seconds: Columns) -> Iterator[Target]:
    for step, tables, rivals, bound in BOUNDS:
        yield from (against(seconds, step, it, rivals, bound) for it in tables if it in seconds)
    if MOR in seconds:
        penalty = seconds[MOR]["aggregate"] / seconds[MOR]["aggregate_compacted"]
        yield Target(f"{MOR}: aggregate / aggregate_compacted", penalty, BOUND_ON_READ_PENALTY)
    for ours, spark in SPARK.items():
        if ours in seconds and spark in seconds:
            yield from (against(seconds, it, ours, [spark], BOUND_BY_SPARK) for it in seconds[ours])
        else:
            yield Target(f"every step: {ours} / {spark}", None, BOUND_BY_SPARK)


def measure(options: Options) -> Report:
    folder, report = workload_folder(options), Report()
    reasons = {name: why_left_out(name, options) for name in ENTRIES}
    rounds: dict[str, list[dict[str, float]]] = {it: [] for it in ENTRIES if not reasons[it]}
    quick = [name for name in rounds if name not in SPARK.values()]
    for name in quick * options.rounds + [name for name in rounds if name not in quick]:
        announce(f"race: {name}")
        rounds[name].append(isolated(compete, name, folder))

    seconds = {name: medians(runs) for name, runs in rounds.items()}
    if options.rounds > 1:
        report.notes.append(f"Medians of {options.rounds} interleaved rounds; Spark runs once.")
    if left_out := [f"{name} ({reason})" for name, reason in reasons.items() if reason]:
        report.notes.append(f"Left out: {', '.join(left_out)}.")
    report.notes.append("Automatic compaction is on only in grebe-mor-auto.")
    report.tables = {"Seconds": seconds, AT_BEST: at_best(seconds)}
    report.targets += targets(report.tables[AT_BEST])
    report.samples["rounds"] = rounds
    return report
