"""The race on a cluster, and how its work divides among the nodes."""

import statistics
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from contenders import Grebe
from isolation import announce, isolated
from local_cluster import COORDINATOR, WORKERS, LocalCluster
from options import Options
from orders import Workload, workload_folder
from report import Report, Target
from steps import run_steps

# Every other step is a query.
PHASES = {
    "load": "Load",
    "upsert_1pct": "Upserts",
    "commit_100": "Upserts",
    "compact": "Compaction",
}
SHARE, SPREAD = "Coordinator's share, %", "Workers' spread, max / mean"


@dataclass(frozen=True)
class Outcome:
    seconds: dict[str, float]
    cpu_by_phase: dict[str, dict[str, float]]
    file_groups: dict[str, float]


def replay(table_type: str, folder: Path) -> Outcome:
    work, seconds = Workload(folder), {}
    cpu: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as home:
        cluster = LocalCluster(Path(home))
        with closing(Grebe(cluster, table_type)) as grebe:
            before = cluster.cpu_seconds()
            for step, taken in run_steps(grebe, work):
                seconds[step], after = taken, cluster.cpu_seconds()
                phase = cpu.setdefault(PHASES.get(step, "Queries"), defaultdict(float))
                for node in after:
                    phase[node] += after[node] - before[node]
                before = after
            names = cluster.worker_names()
            files = grebe.query("SHOW FILES orders").to_pylist()
    owned = Counter(names[it["worker"]] for it in files)
    return Outcome(seconds, cpu, {worker: owned[worker] for worker in WORKERS})


def division(cpu: dict[str, float]) -> dict[str, float]:
    workers = [cpu[name] for name in WORKERS]
    # A short phase can pass within one tick of the kernel's accounting.
    if not any(workers):
        return {}
    return {
        SHARE: 100 * cpu[COORDINATOR] / (cpu[COORDINATOR] + sum(workers)),
        SPREAD: max(workers) / statistics.mean(workers),
    }


def measure(options: Options) -> Report:
    folder, outcomes, report = workload_folder(options), {}, Report()
    for table_type in "mor", "cow":
        announce(f"cluster: grebe-{table_type}")
        outcomes[f"grebe-{table_type}"] = isolated(replay, table_type, folder)
    report.notes.append(
        "All processes share this machine. The coordinator's share is of the CPU time of Grebe's "
        "four nodes, without etcd's and MinIO's."
    )
    report.tables["Seconds"] = {name: it.seconds for name, it in outcomes.items()}
    for name, outcome in outcomes.items():
        phases = {phase: dict(cpu) | division(cpu) for phase, cpu in outcome.cpu_by_phase.items()}
        report.tables[f"CPU seconds, {name}"] = phases
        share = phases["Load"].get(SHARE)
        report.targets.append(Target(f"{SHARE}: load, {name}", share, 25, "under"))
    report.tables["File groups owned"] = {name: it.file_groups for name, it in outcomes.items()}
    return report
