"""The race on object storage that is as far away as a cloud's, beside the same on a disk."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from contenders import SUMMARY, Grebe, create_orders
from helpers import Helpers
from isolation import announce, isolated
from options import Options
from orders import Totals, Workload, check, workload_folder
from report import Report, Target
from server import Server, ingest, query
from steps import medians, run_steps, timed

ROUND_TRIP = 0.03


def on_a_disk(auto_compact: bool, folder: Path) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Grebe(Server(Path(home)), "mor", auto_compact)) as grebe,
    ):
        return dict(run_steps(grebe, Workload(folder)))


@contextmanager
def far_server() -> Iterator[Server]:
    # In memory, so that MinIO's syncs do not add to the delay.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        helpers = Helpers(Path(home), ["proxy"])
        with helpers.cleanup:
            key, secret = helpers.start_minio()
            proxy, minio = helpers.addresses["proxy"], helpers.addresses["minio"]
            script = str(Path(__file__).with_name("delay.py"))
            command = [sys.executable, script, str(ROUND_TRIP), proxy, minio]
            helpers.launch("proxy", command, {}, "/minio/health/cluster")
            flags = [
                f"--s3-endpoint=http://{proxy}",
                f"--s3-access-key-id={key}",
                f"--s3-secret-access-key={secret}",
            ]
            yield Server("s3://lake/race", flags)


def far_away(auto_compact: bool, folder: Path) -> dict[str, float]:
    with far_server() as server, closing(Grebe(server, "mor", auto_compact)) as grebe:
        return dict(run_steps(grebe, Workload(folder)))


def with_empty_caches(folder: Path) -> dict[str, float]:
    """The race's first aggregate, on a new server that has loaded the table and read no row."""
    work = Workload(folder)
    with far_server() as server:
        try:
            query(server.connection, create_orders(work.initial.schema, "mor"))
            for rows in work.initial, *work.large:
                ingest(server.connection, "orders", rows)
            server.cache = tempfile.TemporaryDirectory()
            server.restart_seconds()
            query(server.connection, "SHOW FILES orders")
            seconds, groups = timed(query, server.connection, SUMMARY)
        finally:
            server.stop()
    check("the aggregate", Totals.of_summary(groups), work.after_large)
    return {"aggregate_first": seconds}


def measure(options: Options) -> Report:
    folder, rounds, report = workload_folder(options), defaultdict(list), Report()
    settings = {"": False, ", compacting": True}
    for _ in range(options.rounds):
        for suffix, auto_compact in settings.items():
            for place, replay in ("disk", on_a_disk), ("far", far_away):
                announce(f"far: {place}{suffix}")
                rounds[place + suffix].append(isolated(replay, auto_compact, folder))
        rounds["far, empty caches"].append(isolated(with_empty_caches, folder))
    report.tables["Seconds"] = seconds = {name: medians(it) for name, it in rounds.items()}
    for suffix in settings:
        added = seconds[f"far{suffix}"]["commit_100"] - seconds[f"disk{suffix}"]["commit_100"]
        what = f"Round trips that a commit adds to its time on a disk{suffix}"
        report.targets.append(Target(what, added / ROUND_TRIP, 2.5))
    return report
