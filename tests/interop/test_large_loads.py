"""A load past memory spills each row once and stores it once, whatever the table's layout."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from server import Server

# With this memory, the hashes of so many keys do not fit either.
MEMORY, ROWS = "--memory=32MiB", 1_200_000
VALUES = [f"v{number}" for number in range(12)]
KEY = "primaryKey = 'id'"
LAYOUTS = {
    "keyless": "TBLPROPERTIES (type = 'mor')",
    "keyed": f"TBLPROPERTIES ({KEY})",
    "partitioned": f"PARTITIONED BY (part) TBLPROPERTIES ({KEY})",
    "table-wide key": f"PARTITIONED BY (part) TBLPROPERTIES ({KEY}, "
    "'hoodie.index.type' = 'GLOBAL_SIMPLE')",
    "buckets": f"CLUSTERED BY (id) INTO 4 BUCKETS TBLPROPERTIES ({KEY})",
}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    ids = random.permutation(ROWS)
    values = {name: random.integers(0, 1 << 40, ROWS) for name in VALUES}
    return pa.table({"id": ids, "part": ids % 4, **values})


def bytes_written(server):
    lines = Path(f"/proc/{server.process.pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["wchar"])


def load(server, layout, rows):
    columns = ", ".join(f"{name} BIGINT" for name in rows.column_names)
    server.query(f"CREATE TABLE t ({columns}) {LAYOUTS[layout]}")
    server.ingest("t", rows.to_reader(max_chunksize=8192))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_load_writes_each_byte_at_most_twice(binary, tmp_path, rows, layout):
    with Server(binary, tmp_path, MEMORY) as server:
        load(server, layout, rows)
        stored = sum(it.stat().st_size for it in tmp_path.rglob("*") if it.is_file())
        # A staged row also has its key and partition as text.
        assert 0.5 * rows.nbytes < bytes_written(server) - stored < 1.5 * rows.nbytes
        totals = "SELECT count(*) AS n, sum(v0) AS v FROM t WHERE part = id % 4"
        assert server.query(totals).to_pylist() == [{"n": ROWS, "v": rows["v0"].to_numpy().sum()}]
        assert server.query("SELECT v1 FROM t WHERE id = 7")["v1"].to_pylist() == [
            rows["v1"].to_numpy()[rows["id"].to_numpy() == 7][0]
        ]


@pytest.mark.parametrize("distance", [1, ROWS - 50_000])
def test_of_two_rows_with_one_key_the_later_wins(binary, tmp_path, rows, distance):
    ids, parts = rows["id"].to_numpy().copy(), rows["part"].to_numpy().copy()
    first, second = 40_000, 40_000 + distance
    ids[second], parts[first], parts[second] = ids[first], 3, 0
    with Server(binary, tmp_path, MEMORY) as server:
        load(server, "table-wide key", pa.table({"id": ids, "part": parts}))
        assert server.query("SELECT count(*) AS n FROM t")["n"].to_pylist() == [ROWS - 1]
        assert server.query(f"SELECT part FROM t WHERE id = {ids[first]}")["part"].to_pylist() == [
            0
        ]
