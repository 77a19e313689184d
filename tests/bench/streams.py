"""Long streams of 100-row upserts to `orders`, and a merge-on-read table for them to go to."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from cache import cached
from contenders import SUMMARY, create_orders
from options import Options
from orders import SMALL_ROWS, UNUSED_KEYS, Changes, Totals, Workload, check, workload_folder
from server import Server, ingest, query

STREAMS, STREAM_WRITES = 16, 1000


def generate(folder: Path, workload: Path) -> None:
    """No two streams share a key, so that no row is dropped as late however they interleave."""
    orders = Workload(workload).initial.combine_chunks()
    for number in range(STREAMS):
        share = orders.take(np.arange(number, len(orders), STREAMS))
        changes = Changes(share, first_new_key=UNUSED_KEYS * (number + 1), seed=number)
        with pa.ipc.new_file(f"{folder}/{number}.arrow", orders.schema) as file:
            for _ in range(STREAM_WRITES):
                file.write_table(changes.batch(SMALL_ROWS).combine_chunks())


def stream_files(options: Options) -> list[Path]:
    workload = workload_folder(options)
    folder = cached(workload / "streams", generate, workload)
    return [folder / f"{number}.arrow" for number in range(STREAMS)]


def read_writes(files: list[Path]) -> list[pa.Table]:
    tables = (pa.ipc.open_file(pa.py_buffer(file.read_bytes())).read_all() for file in files)
    return [pa.Table.from_batches([batch]) for it in tables for batch in it.to_batches()]


@contextmanager
def serving_orders(initial: pa.Table, flags: Sequence[str] = ()) -> Iterator[Server]:
    """The table compacts itself, as one that takes thousands of commits has to."""
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home), flags)
        try:
            query(server.connection, create_orders(initial.schema, "mor", auto_compact=True))
            ingest(server.connection, "orders", initial)
            yield server
        finally:
            server.stop()


def check_table(server: Server, initial: pa.Table, writes: list[pa.Table]) -> None:
    found = Totals.of_summary(query(server.connection, SUMMARY))
    check("the final table", found, Totals.after(initial, writes))
