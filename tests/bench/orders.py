"""TPC-H's `orders` and a stream of changes to it, with the answers that follow from them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cache import cached, generate_tpch
from options import Options

KEY, VERSION, PARTITION, PRICE = "o_orderkey", "ts", "o_year", "o_totalprice"
LARGE_UPSERTS, SMALL_UPSERTS, SMALL_ROWS, LOOKUPS = 10, 20, 100, 10
# Above TPC-H's keys at any scale that fits in memory.
UNUSED_KEYS = 10**10


class WrongAnswer(Exception):
    pass


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongAnswer(f"{what} gave {found}, not {expected}")


@dataclass(frozen=True)
class Totals:
    rows: int
    versions: int
    cents: int

    @staticmethod
    def of(table: pa.Table) -> "Totals":
        price = pc.sum(table[PRICE]).as_py()
        return Totals(len(table), pc.sum(table[VERSION]).as_py(), int(price * 100))

    @staticmethod
    def of_summary(groups: pa.Table) -> "Totals":
        rows, versions, price = (pc.sum(groups[it]).as_py() for it in ("n", "versions", "price"))
        return Totals(int(rows), int(versions), int(price * 100))

    @staticmethod
    def after(initial: pa.Table, upserts: Iterable[pa.Table]) -> "Totals":
        """The versions of a key must rise from one upsert to the next."""
        columns = [KEY, VERSION, PRICE]
        changes = pa.concat_tables(rows.select(columns) for rows in upserts)
        changes = changes.append_column("at", pa.array(np.arange(len(changes))))
        last = changes.group_by(KEY).aggregate([("at", "max")])
        kept = initial.select(columns).filter(pc.invert(pc.is_in(initial[KEY], last[KEY])))
        return Totals.of(pa.concat_tables([kept, changes.select(columns).take(last["at_max"])]))


class Workload:
    """Reads a folder that `generate` filled."""

    def __init__(self, folder: Path) -> None:
        self.initial = pq.read_table(folder / "initial.parquet")
        self.large = [pq.read_table(folder / f"large{n}.parquet") for n in range(LARGE_UPSERTS)]
        self.small = [pq.read_table(folder / f"small{n}.parquet") for n in range(SMALL_UPSERTS)]
        answers = json.loads((folder / "answers.json").read_text())
        self.after_large, self.after_small = Totals(**answers["large"]), Totals(**answers["small"])
        self.probes: list[int | str] = answers["probes"]


def workload_folder(options: Options, growth: int = 1) -> Path:
    scale = options.scale * growth
    name = f"orders-{scale:g}{'-uuid' if options.uuid_keys else ''}"
    return cached(options.data / name, generate, scale, options.uuid_keys)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def as_text(keys: Any) -> Any:
    """32 hexadecimal digits each, in no order."""
    digests = (hashlib.md5(str(key).encode()).hexdigest() for key in keys)
    return pa.array(digests, pa.string(), size=len(keys))


def without_views(table: pa.Table) -> pa.Table:
    """With plain strings and nullable columns, which every contender takes."""
    kinds = [pa.string() if it == pa.string_view() else it for it in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


class Changes:
    """Nine rows in ten change a random order's status and price, and the tenth is a new order."""

    def __init__(self, orders: pa.Table, first_new_key: int, seed: int) -> None:
        self.orders, self.random = orders.combine_chunks(), np.random.default_rng(seed)
        self.next_key, self.version = first_new_key, 0

    def batch(self, size: int) -> pa.Table:
        chosen = self.random.choice(len(self.orders), size, replace=False)
        rows, new = self.orders.take(chosen), size // 10
        numbers = np.arange(self.next_key, self.next_key + new)
        new_keys = as_text(numbers) if rows[KEY].type == pa.string() else pa.array(numbers)
        self.next_key += new
        self.version += 1
        for name, values in {
            KEY: pa.concat_arrays([new_keys, *rows[KEY][new:].chunks]),
            "o_orderstatus": pa.array(self.random.choice(["F", "O", "P"], size)),
            PRICE: rows[PRICE].take(self.random.permutation(size)),
            VERSION: pa.array(np.full(size, self.version)),
        }.items():
            rows = with_column(rows, name, values)
        return rows


def generate(folder: Path, scale: float, uuid_keys: bool) -> None:
    generate_tpch(folder, scale, ["orders"])
    orders = without_views(pq.read_table(folder / "orders.parquet"))
    (folder / "orders.parquet").unlink()
    orders = orders.append_column(VERSION, pa.repeat(0, len(orders)))
    orders = orders.append_column(PARTITION, pc.year(orders["o_orderdate"]).cast(pa.int32()))
    first_new_key = pc.max(orders[KEY]).as_py() + 1
    if uuid_keys:
        orders = with_column(orders, KEY, as_text(orders[KEY].to_numpy()))
    pq.write_table(orders, folder / "initial.parquet")

    changes = Changes(orders, first_new_key, seed=1)
    large = [changes.batch(len(orders) // 100) for _ in range(LARGE_UPSERTS)]
    small = [changes.batch(SMALL_ROWS) for _ in range(SMALL_UPSERTS)]
    for kind, batches in ("large", large), ("small", small):
        for number, rows in enumerate(batches):
            pq.write_table(rows, folder / f"{kind}{number}.parquet")
    probed = changes.random.choice(len(orders), LOOKUPS, replace=False)
    answers = {
        "large": asdict(Totals.after(orders, large)),
        "small": asdict(Totals.after(orders, large + small)),
        "probes": orders[KEY].take(probed).to_pylist(),
    }
    (folder / "answers.json").write_text(json.dumps(answers))
