"""Each kind of operator gives DuckDB's answer when its input is spread over the workers."""

import pytest
from adbc_driver_flightsql import dbapi
from cluster import run
from load import QUIET
from oracle import assert_same_answer, open_duckdb

TABLES = {
    "big": "SELECT i AS id, i % 24 AS part, nullif(i % 101, 7) AS k FROM range(150000) AS r(i)",
    "small": "SELECT i AS id, i % 8 AS part, nullif(i * 3, 30) AS k FROM range(60) AS r(i)",
    "lone": "SELECT i AS id, i * 0 AS part, i AS k FROM range(9) AS r(i)",
}
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
TOTALS = "SELECT count(*), sum(a.id), sum(b.id) FROM"
UNORDERED = [
    "SELECT count(*), count(k), count(DISTINCT k), min(k), avg(k) FROM big",
    "SELECT k, count(*), count(DISTINCT part) FROM big GROUP BY k",
    "SELECT part, k % 2 AS odd, count(*) FROM small GROUP BY ROLLUP (part, k % 2)",
    "SELECT DISTINCT k FROM big",
    "SELECT * FROM big WHERE id IN (5, 77777)",
    "SELECT count(*), max(id) FROM big WHERE part = 99",
    *[f"{TOTALS} small a {join} big b ON a.k = b.k" for join in JOINS],
    *[f"{TOTALS} big a {join} big b ON a.id = b.id * 2" for join in JOINS],
    *[f"{TOTALS} small a {join} small b ON a.k < b.id" for join in JOINS],
    f"{TOTALS} small a CROSS JOIN lone b",
    f"{TOTALS} lone a JOIN lone b ON a.id = b.k",
    f"{TOTALS} (SELECT id FROM big ORDER BY id LIMIT 5) a JOIN small b ON a.id = b.id",
    "SELECT count(*) FROM big JOIN (VALUES (1), (2)) v(k) USING (k)",
    "SELECT count(*) FROM big WHERE k NOT IN (SELECT k FROM small)",
    "SELECT count(*) FROM big WHERE k NOT IN (SELECT k FROM lone)",
    "SELECT id FROM small s WHERE NOT EXISTS (SELECT 1 FROM big b WHERE b.k = s.k)",
    "SELECT id, (SELECT count(*) FROM big b WHERE b.k = s.k) FROM small s",
    "SELECT id, (SELECT k FROM lone WHERE id = 99) FROM small WHERE k > (SELECT avg(k) FROM big)",
    "SELECT sum(id + (SELECT max(id) FROM big WHERE k < (SELECT max(k) FROM lone))) FROM small",
    "SELECT id FROM small UNION ALL SELECT id FROM lone UNION ALL SELECT -1",
    "SELECT k FROM big UNION SELECT k FROM small",
    "SELECT k FROM small EXCEPT SELECT k FROM big",
    "SELECT count(*) FROM (SELECT id FROM big LIMIT 100000 OFFSET 60000)",
    "SELECT id, rank() OVER (PARTITION BY id % 5 ORDER BY id), sum(k) OVER () FROM small",
    "SELECT id, lag(k) OVER (ORDER BY id) FROM small",
    "SELECT id, count(*) FILTER (WHERE id % 2 = 0) OVER (PARTITION BY id % 5) FROM small",
    "SELECT id, sum(k) FILTER (WHERE id % 2 = 0) OVER (ORDER BY id ROWS 2 PRECEDING) FROM small",
    "SELECT sum(k) FILTER (WHERE k = 0) OVER (PARTITION BY k) FROM (SELECT k FROM lone LIMIT 9)",
    "SELECT unnest([id, id + 100]) FROM small",
    (
        "WITH RECURSIVE chain AS (SELECT id, k FROM small WHERE id = 1 UNION ALL"
        " SELECT s.id, s.k FROM chain c JOIN small s ON s.id = c.k)"
        " SELECT c.id, count(*) FROM chain c JOIN big b ON b.k = c.k GROUP BY c.id"
    ),
]
ORDERED = [
    "SELECT id, md5(CAST(id AS VARCHAR)) FROM big ORDER BY part, id",
    "SELECT id, k FROM big ORDER BY k DESC NULLS LAST, id LIMIT 7 OFFSET 3",
    "SELECT k FROM lone WHERE k IN (SELECT k FROM small ORDER BY k) GROUP BY k ORDER BY k LIMIT 1",
]


@pytest.fixture(scope="module")
def engines(shared_cluster):
    shared_cluster.heal()
    with shared_cluster.connect() as grebe, open_duckdb() as duck:
        run(grebe, "CREATE DATABASE shapes")
        run(grebe, "USE shapes")
        for table, rows in TABLES.items():
            duck.execute(f"CREATE TABLE {table} AS {rows}")
            properties = f"TBLPROPERTIES (type = 'mor', primaryKey = 'id', {QUIET})"
            run(grebe, f"CREATE TABLE {table} PARTITIONED BY (part) {properties} AS {rows}")
        yield grebe, duck
        run(grebe, "DROP DATABASE shapes CASCADE")


@pytest.mark.parametrize("sql", UNORDERED + ORDERED)
def test_the_answer_is_duckdbs(engines, sql):
    grebe, duck = engines
    assert_same_answer(grebe, duck, sql, in_order=sql in ORDERED)

    plans = {it["plan_type"]: it["plan"] for it in run(grebe, f"EXPLAIN {sql}")}
    # These read nothing, or may read on the coordinator.
    if not any(it in sql for it in ("part = 99", "RECURSIVE", "= 0) OVER")):
        scans = [it for it in plans["distributed_plan"].splitlines() if "HudiScanExec" in it]
        assert scans
        assert all("worker=" in it for it in scans), plans["distributed_plan"]


def test_a_plan_of_any_depth_runs(engines):
    """A worker decodes about fifty levels of operators. The rest must stay on the coordinator."""
    grebe, duck = engines
    sql = "SELECT id, k FROM small"
    for level in range(18):
        sql = f"SELECT id + {level} AS id, max(k) AS k FROM ({sql}) GROUP BY id"
        assert_same_answer(grebe, duck, sql, in_order=False)
        assert_same_answer(grebe, duck, f"{sql} ORDER BY id", in_order=True)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT (SELECT id FROM small) FROM lone", "more than one row"),
        ("SELECT k, sum(1 / (id - 5)) FROM big GROUP BY k", "[Dd]ivide by zero"),
        ("UPDATE small SET k = k + 9223372036854775807", "[Oo]verflow"),
    ],
)
def test_bad_values_are_the_querys_fault_on_a_worker_too(engines, sql, words):
    with pytest.raises(dbapi.Error, match=f"INVALID_ARGUMENT.*{words}"):
        run(engines[0], sql)
