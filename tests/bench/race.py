"""One stream of changes, replayed on Grebe and its peers, with every answer checked.

    GREBE=path/to/release/grebe python tests/bench/race.py [--peers delta-rs,lance,ducklake]

Prints Markdown. Each contender runs in a process of its own, one after another.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from contenders import CONTENDERS, Contender
from orders import KEY, Totals, Workload, make_workload


def median_seconds(
    step: Callable[..., Any],
    runs: Iterable[tuple[Any, ...]],
    is_right: Callable[..., bool] = lambda *_: True,
) -> float:
    seconds = []
    for arguments in runs:
        started = time.perf_counter()
        answer = step(*arguments)
        seconds.append(time.perf_counter() - started)
        if not is_right(answer, *arguments):
            raise SystemExit(f"{step.__qualname__} gave a wrong answer")
    return statistics.median(seconds)


def totals_of(summary: pa.Table) -> Totals:
    rows, versions, price = (pc.sum(summary[name]).as_py() for name in ("n", "versions", "price"))
    return Totals(int(rows), int(versions), int(price * 100))


def run_steps(contender: Contender, work: Workload) -> dict[str, float]:
    def write(step: Callable[[Any], None], batches: list[pa.Table]) -> float:
        return median_seconds(step, [(contender.prepare(rows),) for rows in batches])

    def aggregate(times: int, expected: Totals) -> float:
        return median_seconds(contender.summary, [()] * times, lambda it: totals_of(it) == expected)

    return {
        "load": write(contender.load, [work.initial]),
        "upsert_1pct": write(contender.upsert, work.large),
        "aggregate_first": aggregate(1, work.after_large),
        "aggregate": aggregate(3, work.after_large),
        "scan": median_seconds(
            contender.scan, [()] * 3, lambda it: Totals.of(it) == work.after_large
        ),
        "lookup": median_seconds(
            contender.lookup,
            [(key,) for key in work.probes],
            lambda found, key: bool(found[KEY].to_pylist() == [key]),
        ),
        "commit_100": write(contender.upsert, work.small),
        "compact": median_seconds(contender.compact, [()]),
        "aggregate_compacted": aggregate(3, work.after_small),
    }


def compete(name: str, folder: Path) -> None:
    work = Workload.load(folder / "workload")
    with tempfile.TemporaryDirectory() as home:
        contender = CONTENDERS[name](Path(home))
        try:
            (folder / name).write_text(json.dumps(run_steps(contender, work)))
        finally:
            contender.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is 1.5 million rows")
    parser.add_argument("--uuid-keys", action="store_true", help="text keys in no order")
    parser.add_argument("--peers", default="", help=f"of {', '.join(list(CONTENDERS)[2:])}")
    parser.add_argument("--compete", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.compete:
        compete(arguments.compete[0], Path(arguments.compete[1]))
        return
    names = ["grebe-mor", "grebe-cow", *filter(None, arguments.peers.split(","))]
    if unknown := set(names) - set(CONTENDERS):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as folder:
        make_workload(arguments.scale, arguments.uuid_keys).save(Path(folder) / "workload")
        for name in names:
            subprocess.run([sys.executable, __file__, "--compete", name, folder], check=True)
        results = [json.loads((Path(folder) / name).read_text()) for name in names]
    print(f"| Seconds | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for step in results[0]:
        print(f"| `{step}` | {' | '.join(f'{times[step]:.3g}' for times in results)} |")


if __name__ == "__main__":
    main()
