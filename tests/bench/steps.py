"""The steps of the race, timed on one contender, with every answer checked."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from contenders import Contender
from orders import KEY, Totals, Workload, check

T = TypeVar("T")


def timed(work: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    started = time.perf_counter()
    answer = work(*arguments)
    return time.perf_counter() - started, answer


def medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.median(it[name] for it in rounds) for name in rounds[0]}


def run_steps(contender: Contender, work: Workload) -> Iterator[tuple[str, float]]:
    """Yields each step's seconds as it ends, so that the caller can look at the server."""

    def write(step: Callable[[Any], None], batches: list[pa.Table]) -> float:
        prepared = [contender.prepare(rows) for rows in batches]
        return statistics.median(timed(step, rows)[0] for rows in prepared)

    def aggregate(expected: Totals) -> float:
        seconds, groups = timed(contender.summary)
        check("the aggregate", Totals.of_summary(groups), expected)
        return seconds

    def scan() -> float:
        seconds, rows = timed(contender.scan)
        check("the scan", sorted(rows.column_names), sorted(work.initial.column_names))
        check("the scan", Totals.of(rows), work.after_large)
        return seconds

    def lookup(key: int | str) -> float:
        seconds, rows = timed(contender.lookup, key)
        check("a lookup", rows[KEY].to_pylist(), [key])
        return seconds

    yield "load", write(contender.load, [work.initial])
    yield "upsert_1pct", write(contender.upsert, work.large)
    yield "aggregate_first", aggregate(work.after_large)
    yield "aggregate", statistics.median(aggregate(work.after_large) for _ in range(3))
    yield "scan", statistics.median(scan() for _ in range(3))
    yield "lookup", statistics.median(lookup(key) for key in work.probes)
    yield "commit_100", write(contender.upsert, work.small)
    if contender.has_compaction:
        yield "compact", timed(contender.compact)[0]
    yield "aggregate_compacted", statistics.median(aggregate(work.after_small) for _ in range(3))
