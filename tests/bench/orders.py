"""TPC-H's `orders` and a stream of changes to it, with the answers that follow from them."""

import hashlib
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

KEY, VERSION, PARTITION = "o_orderkey", "ts", "o_year"
LARGE_UPSERTS, SMALL_UPSERTS, SMALL_ROWS, LOOKUPS = 10, 20, 100, 10


@dataclass(frozen=True)
class Totals:
    rows: int
    versions: int
    cents: int

    @staticmethod
    def of(table: pa.Table) -> "Totals":
        price = pc.sum(table["o_totalprice"]).as_py()
        return Totals(len(table), pc.sum(table[VERSION]).as_py(), int(price * 100))


@dataclass
class Workload:
    initial: pa.Table
    large: list[pa.Table]
    after_large: Totals
    small: list[pa.Table]
    after_small: Totals
    probes: list[Any]

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(self, file, protocol=5)

    @staticmethod
    def load(path: Path) -> "Workload":
        with path.open("rb") as file:
            workload: Workload = pickle.load(file)
        return workload


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def generate_orders(scale: float) -> pa.Table:
    with tempfile.TemporaryDirectory() as folder:
        tool = Path(sys.executable).parent / "tpchgen-cli"
        flags = ["--tables=orders", f"--scale-factor={scale}", f"--output-dir={folder}"]
        subprocess.run([tool, "parquet", *flags], check=True, capture_output=True)
        orders = pq.read_table(Path(folder) / "orders.parquet")
    columns: dict[str, Any] = {
        name: column.cast(pa.string()) if column.type == pa.string_view() else column
        for name, column in zip(orders.column_names, orders.columns, strict=True)
    }
    columns[VERSION] = pa.repeat(0, len(orders))
    columns[PARTITION] = pc.year(orders["o_orderdate"]).cast(pa.int32())
    return pa.table(columns).combine_chunks()


class Changes:
    """Nine rows in ten change a random order's status and price, and the tenth is a new order."""

    def __init__(self, orders: pa.Table) -> None:
        self.orders, self.random = orders, np.random.default_rng(1)
        self.next_key = pc.max(orders[KEY]).as_py() + 1
        self.made: list[pa.Table] = []

    def batch(self, size: int) -> pa.Table:
        chosen = self.random.choice(len(self.orders), size, replace=False)
        rows, new = self.orders.take(chosen), size // 10
        new_keys = np.arange(self.next_key, self.next_key + new)
        self.next_key += new
        for name, values in {
            KEY: np.concatenate([new_keys, rows[KEY].to_numpy()[new:]]),
            "o_orderstatus": self.random.choice(["F", "O", "P"], size),
            "o_totalprice": rows["o_totalprice"].take(self.random.permutation(size)),
            VERSION: np.full(size, len(self.made) + 1),
        }.items():
            rows = with_column(rows, name, pa.array(values))
        self.made.append(rows)
        return rows

    def totals(self) -> Totals:
        versions = pa.concat_tables(
            table.select([KEY, VERSION, "o_totalprice"]).cast(
                self.orders.select([KEY, VERSION, "o_totalprice"]).schema
            )
            for table in [*reversed(self.made), self.orders]
        )
        _, newest = np.unique(versions[KEY].to_numpy(), return_index=True)
        return Totals.of(versions.take(newest))


def make_workload(scale: float, uuid_keys: bool) -> Workload:
    def keyed(table: pa.Table) -> pa.Table:
        if not uuid_keys:
            return table
        digests = (hashlib.md5(str(key).encode()).hexdigest() for key in table[KEY].to_numpy())
        return with_column(table, KEY, pa.array(digests, pa.string(), size=len(table)))

    orders = generate_orders(scale)
    changes = Changes(orders)
    large = [keyed(changes.batch(len(orders) // 100)) for _ in range(LARGE_UPSERTS)]
    after_large = changes.totals()
    small = [keyed(changes.batch(SMALL_ROWS)) for _ in range(SMALL_UPSERTS)]
    probes = keyed(orders.take(changes.random.choice(len(orders), LOOKUPS)))[KEY].to_pylist()
    return Workload(keyed(orders), large, after_large, small, changes.totals(), probes)
