"""The TPC-H queries, on merge-on-read tables whose logs hold updates, deletes and new rows."""

import re
import subprocess
from importlib import resources

import pyarrow.parquet as pq
import pytest
from cluster import run
from load import QUIET
from oracle import assert_same_answer, open_duckdb

SCALE = "0.1"
# Each table's key and partition columns. With the 28 partitions of lineitem, all three workers
# own one but for a chance of 1 in 28,000.
TABLES = {
    "lineitem": ("l_orderkey,l_linenumber", "l_shipmode, l_shipinstruct"),
    "orders": ("o_orderkey", "o_orderpriority"),
    "partsupp": ("ps_partkey,ps_suppkey", None),
    "part": ("p_partkey", "p_mfgr"),
    "customer": ("c_custkey", "c_mktsegment"),
    "supplier": ("s_suppkey", None),
    "nation": ("n_nationkey", None),
    "region": ("r_regionkey", None),
}
CHANGES = [
    "UPDATE lineitem SET l_quantity = l_quantity + 1, l_discount = 0.06 WHERE l_orderkey % 41 = 0",
    "DELETE FROM lineitem WHERE l_partkey % 97 = 0",
    (
        "INSERT INTO lineitem SELECT * REPLACE (l_linenumber + 7 AS l_linenumber) FROM lineitem"
        " WHERE l_orderkey % 211 = 0"
    ),
    "UPDATE orders SET o_orderstatus = 'F', o_totalprice = 1 WHERE o_custkey % 29 = 0",
    "UPDATE partsupp SET ps_supplycost = ps_supplycost + 10 WHERE ps_partkey % 31 = 0",
    "UPDATE part SET p_size = 15 WHERE p_partkey % 37 = 0",
    "UPDATE customer SET c_acctbal = -c_acctbal WHERE c_custkey % 13 = 0",
    "DELETE FROM supplier WHERE s_suppkey % 101 = 0",
]


@pytest.fixture(scope="module")
def duck():
    with open_duckdb() as duck:
        version = duck.execute("SELECT version()").fetchone()[0]
        package = resources.files("duckdb_extension_tpch")
        duck.load_extension(str(package / "extensions" / version / "tpch.duckdb_extension"))
        yield duck


@pytest.fixture(scope="module")
def grebe(new_cluster, duck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    generate = ["tpchgen-cli", "parquet", "--scale-factor", SCALE, "--output-dir", folder]
    subprocess.run(generate, check=True, capture_output=True)
    with new_cluster(lease_seconds=20) as cluster:
        cluster.heal()
        with cluster.connect(cluster.leader_and_standby()[0], patience_seconds=600) as grebe:
            for table, (key, parts) in TABLES.items():
                load(grebe, duck, table, key, parts, pq.read_table(folder / f"{table}.parquet"))
            for change in CHANGES:
                [(count,)] = duck.execute(change).fetchall()
                assert run(grebe, change)[0]["count"] == count > 0
            assert all(it["log_files"] > 0 for it in run(grebe, "SHOW FILES lineitem"))
            yield grebe


def load(grebe, duck, table, key, parts, rows):
    duck.from_arrow(rows).create(table)
    columns = ", ".join(f"{it[0]} {it[1]}" for it in duck.execute(f"DESCRIBE {table}").fetchall())
    partitioning = f"PARTITIONED BY ({parts})" if parts else ""
    run(
        grebe,
        f"CREATE TABLE {table} ({columns}) {partitioning}"
        f" TBLPROPERTIES (type = 'mor', primaryKey = '{key}', {QUIET})",
    )
    with grebe.cursor() as cursor:
        batches = rows.to_reader(max_chunksize=16384)
        assert cursor.adbc_ingest(table, batches, mode="append") == len(rows)


def query(duck, number):
    text = duck.execute("SELECT query FROM tpch_queries() WHERE query_nr = ?", [number])
    return text.fetchone()[0].strip().rstrip(";")


@pytest.mark.parametrize("number", range(1, 23))
def test_a_query_gives_duckdbs_answer(grebe, duck, number):
    assert assert_same_answer(grebe, duck, query(duck, number), in_order=True) > 0


@pytest.mark.parametrize("number", [1, 3])
def test_every_worker_scans_and_shuffles(grebe, duck, number):
    [analysis] = run(grebe, f"EXPLAIN ANALYZE {query(duck, number)}")
    plan = analysis["plan"]
    scans = re.findall(
        r"table=default.lineitem,.* worker=([\w-]+).*output_rows=\{\d:([\d.]+)", plan
    )
    assert all(float(rows) > 0 for _, rows in scans), plan
    workers = [it["worker"] for it in run(grebe, "SHOW WORKERS")]
    assert sorted(worker for worker, _ in scans) == workers, plan
    assert len(workers) == 3
    shuffled = r"NetworkShuffleExec.*output_rows=\{0:[^,]+, 1:[^,]+, 2:"
    assert re.search(shuffled, plan), plan
