"""Grebe's benchmark. Every write is durable, and a wrong answer fails its part.

    pip install -r tests/bench/requirements.txt ./sdk/python
    GREBE=target/release/grebe python tests/bench/run.py [PART...] --out DIR

Each part prints Markdown, and saves that and JSON. A missed target does not fail it.
Tables are written under TMPDIR, which should be on the disk that is to be measured.
"""

import argparse
import json
import logging
import os
import shutil
import sys
import time
from dataclasses import asdict, dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from contenders import ENTRIES
from options import Options
from report import Report


@dataclass(frozen=True)
class Part:
    """Its module has the same name, and a function `measure`."""

    about: str
    modules: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    def missing(self) -> list[str]:
        modules = [name for name in self.modules if not find_spec(name)]
        return modules + [name for name in self.programs if not shutil.which(name)]


PARTS = {
    "race": Part("loads, upserts and queries, against the peers"),
    "growth": Part("ten times the rows in 1 GiB, the key index's size, and restarts"),
    "transfer": Part("every row to the client, against a Flight server that has them in memory"),
    "statements": Part(
        "everyday statements on a node and a cluster, against DuckDB",
        modules=("duckdb",),
        programs=("etcd", "minio"),
    ),
    "shapes": Part("ten times the columns, the tombstones, and the rows beside a change"),
    "keys": Part("a hundred million keys in 1 GiB"),
    "functions": Part("Spark's functions, views and COPY, against DuckDB", modules=("duckdb",)),
    "files": Part("loading CSV and JSON Lines, against DuckDB", modules=("duckdb",)),
    "writers": Part("one client against sixteen", modules=("grebe",)),
    "freshness": Part("from an acknowledgement to a subscriber", modules=("grebe",)),
    "steady": Part("upserts at full speed in 256 MiB"),
    "far": Part("the race on object storage that is 30 ms away", programs=("minio",)),
    "cluster": Part("the race on etcd, MinIO and three workers", programs=("etcd", "minio")),
    "tpch": Part(
        "the 22 queries, against plain DataFusion",
        modules=("datafusion", "duckdb", "duckdb_extension_tpch"),
    ),
    "plot": Part("draws the race's saved figures", modules=("matplotlib",)),
}
PACKAGES = {"adbc-driver-flightsql", "datafusion", "deltalake", "duckdb", "pylance", "pyspark"}


def parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:11}{it.about}" for name, it in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "grebe/bench"
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="all of them if none is named")
    add("--out", type=Path, required=True, help="the folder for results")
    add("--data", type=Path, default=cache, help="keeps generated input (%(default)s)")
    add("--scale", type=float, default=1, help="TPC-H's; 1 is 1.5 million orders (%(default)s)")
    add("--uuid-keys", action="store_true", help="give orders text keys in no order")
    add(
        "--contenders",
        type=lambda names: names.split(","),
        default=",".join(ENTRIES),
        help="of the race (%(default)s)",
    )
    add(
        "--rounds",
        type=int,
        default=1,
        help="of the race but for Spark, of far, of files, and of growth's base (%(default)s)",
    )
    add("--seconds", type=float, default=5, help="for which writers write (%(default)s)")
    add("--minutes", type=float, default=10, help="of steady upserts (%(default)s)")
    add("--commits", type=int, default=1000, help="that a subscriber follows (%(default)s)")
    arguments = vars(parser.parse_args())
    parts = arguments.pop("parts") or list(PARTS)
    options = Options(**arguments)

    for kind, names, known in ("part", parts, PARTS), ("contender", options.contenders, ENTRIES):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no {kind} is called {unknown[0]!r}: choose from {', '.join(known)}")
    if options.scale < 0.01:
        parser.error("--scale must be at least 0.01")
    if min(options.rounds, options.seconds, options.minutes, options.commits) <= 0:
        parser.error("--rounds, --seconds, --minutes and --commits must be positive")
    if not shutil.which(os.environ.get("GREBE", "")):
        parser.error("GREBE must name the grebe binary")
    return parts, options


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((it.split(": ")[1] for it in lines if it.startswith("model name")), "unknown")
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores ({model}), {gib:.0f} GiB"


def run_part(name: str, options: Options) -> None:
    if missing := PARTS[name].missing():
        print(f"## {name}\n\nLeft out. Not installed: {', '.join(missing)}.\n", flush=True)
        return
    started = time.monotonic()
    report: Report = import_module(name).measure(options)
    keys = ", text keys" if options.uuid_keys else ""
    setting = f"Scale {options.scale:g}{keys}; {machine()}; {time.monotonic() - started:.0f} s."
    text = f"## {name}\n\n{setting}\n\n{report.markdown()}\n"
    print(text, flush=True)
    options.result_file(name, "md").write_text(text)
    installed = {it.name.replace("_", "-"): it.version for it in metadata.distributions()}
    context = {
        "options": asdict(options),
        "machine": machine(),
        "packages": {it: installed[it] for it in sorted(PACKAGES & installed.keys())},
    }
    saved = json.dumps(context | report.json(), indent=1, default=str)
    options.result_file(name, "json").write_text(saved)


def main() -> None:
    parts, options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in parts:
        try:
            run_part(name, options)
        except Exception:
            logging.getLogger(__name__).exception("%s failed", name)
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
