"""Many small commits beside queries, to show that a table that looks after itself stays level.

    GREBE=path/to/release/grebe python tests/bench/soak.py [--commits 20000] [--cow-commits 600]

Needs adbc-driver-flightsql and pyarrow. Prints Markdown, and fails on a wrong answer.
"""

import argparse
import os
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from server import Server, query

ROWS, PARTITIONS, COMMIT_ROWS, COMMIT_DELETES = 200_000, 4, 100, 2
# Counts rise and fall with each service, so each figure is taken over this many commits.
WINDOW, SAMPLE_EVERY, RESTARTS = 1000, 13, 21
QUERY = "SELECT count(*) AS n, sum(ts) AS total FROM t"


def file_sizes(warehouse: Path) -> list[int]:
    sizes = []
    for folder, _, names in os.walk(warehouse):
        for name in names:
            try:
                sizes.append(os.stat(f"{folder}/{name}").st_size)
            except FileNotFoundError:
                continue
    return sizes


def active_instants(warehouse: Path) -> int:
    names = os.listdir(warehouse / "default/t/.hoodie/timeline")
    return len({name[:17] for name in names if name[0].isdigit()})


def run(connection: dbapi.Connection, sql: str) -> list[dict[str, int]]:
    return list(query(connection, sql).to_pylist())


class Writer:
    """Changes random rows, and remembers what the table must hold."""

    def __init__(self, server: Server, properties: str) -> None:
        self.server, self.random = server, random.Random(1)
        self.versions: dict[int, int] = {}
        self.commits = 0
        run(
            server.connection,
            "CREATE TABLE t (id BIGINT, note STRING, ts BIGINT, part INT) PARTITIONED BY (part) "
            f"TBLPROPERTIES (primaryKey = 'id', orderingFields = 'ts', {properties})",
        )
        self.send(list(range(ROWS)), deletes=0)

    def commit(self) -> float:
        self.commits += 1
        return self.send(self.random.sample(range(ROWS), COMMIT_ROWS), COMMIT_DELETES)

    def send(self, ids: list[int], deletes: int) -> float:
        rows = pa.table(
            {
                "id": ids,
                "note": [self.random.randbytes(16).hex() for _ in ids],
                "ts": [self.commits] * len(ids),
                "part": [key % PARTITIONS for key in ids],
                "_hoodie_is_deleted": [at < deletes for at in range(len(ids))],
            }
        )
        started = time.perf_counter()
        with self.server.connection.cursor() as cursor:
            cursor.adbc_ingest("t", rows, mode="append")
        seconds = time.perf_counter() - started
        self.versions.update(dict.fromkeys(ids[deletes:], self.commits))
        for key in ids[:deletes]:
            self.versions.pop(key, None)
        return seconds

    def check(self) -> None:
        expected = [{"n": len(self.versions), "total": sum(self.versions.values())}]
        if (found := run(self.server.connection, QUERY)) != expected:
            raise SystemExit(f"after {self.commits} commits: {found}, not {expected}")


def commit_until(writer: Writer, last: int) -> dict[str, float]:
    """Gives the figures of the last commits."""
    server, done = writer.server, threading.Event()
    samples: dict[str, list[float]] = {}
    failures: list[Exception] = []

    def note(name: str, value: float) -> None:
        if writer.commits > last - WINDOW:
            samples.setdefault(name, []).append(value)

    def keep_querying() -> None:
        try:
            with server.connect() as connection:
                while not done.wait(0.05):
                    started = time.perf_counter()
                    run(connection, QUERY)
                    note("Query, ms", 1000 * (time.perf_counter() - started))
        except dbapi.Error as failure:
            failures.append(failure)

    reader = threading.Thread(target=keep_querying)
    reader.start()
    try:
        while writer.commits < last:
            note("Commit, ms", 1000 * writer.commit())
            if writer.commits > last - WINDOW and writer.commits % SAMPLE_EVERY == 0:
                note("Files", len(file_sizes(Path(server.warehouse))))
                note("Active instants", active_instants(Path(server.warehouse)))
                note("Resident memory, MiB", server.memory_mib("VmRSS"))
    finally:
        done.set()
        reader.join()
    if failures:
        raise failures[0]
    writer.check()
    # A start replays the commits since the last checkpoint, so restarts are spread over that cycle.
    for _ in range(RESTARTS):
        samples.setdefault("Restart, ms", []).append(1000 * server.restart_seconds())
        for _ in range(SAMPLE_EVERY):
            writer.commit()
    writer.check()
    return {name: statistics.median(values) for name, values in sorted(samples.items())}


def merge_on_read(server: Server, commits: int) -> None:
    retention = "'hoodie.clean.commits.retained' = '10', 'grebe.tombstone.retention' = '5s'"
    writer = Writer(server, f"type = 'mor', {retention}")
    early, late = commit_until(writer, commits // 10), commit_until(writer, commits)
    print(f"| Median | At commit {commits // 10:,} | At commit {commits:,} | Ratio |")
    print("|---|---|---|---|")
    for name, value in early.items():
        print(f"| {name} | {value:.1f} | {late[name]:.1f} | {late[name] / value:.2f} |")


def copy_on_write(server: Server, commits: int) -> None:
    writer = Writer(server, "type = 'cow'")
    print("\n| Commits | Live, MiB | Written, MiB | On storage, MiB |\n|---|---|---|---|")
    for last in (commits // 10, commits // 3, commits):
        while writer.commits < last:
            writer.commit()
        writer.check()
        live, written = (
            run(server.connection, f"SELECT sum(bytes) AS n FROM {listing}('t')")[0]["n"] / 2**20
            for listing in ("grebe_files", "grebe_timeline")
        )
        stored = sum(file_sizes(Path(server.warehouse))) / 2**20
        print(f"| {last:,} | {live:.0f} | {written:.0f} | {stored:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=20_000)
    parser.add_argument("--cow-commits", type=int, default=600)
    arguments = parser.parse_args()
    for soak, commits in (merge_on_read, arguments.commits), (copy_on_write, arguments.cow_commits):
        if commits:
            with tempfile.TemporaryDirectory() as warehouse:
                server = Server(Path(warehouse))
                try:
                    soak(server, commits)
                finally:
                    server.stop()


if __name__ == "__main__":
    main()
