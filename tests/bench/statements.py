"""Everyday statements on the race's table, on one node and on a cluster, against DuckDB's table."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
from adbc_driver_flightsql import dbapi
from contenders import create_orders
from isolation import announce, isolated
from local_cluster import LocalCluster
from options import Options
from orders import KEY, Workload, check, workload_folder
from report import Report
from server import Server, ingest, query
from steps import timed

RUNS = 5
# `{run}` keeps a write from repeating the last.
STATEMENTS = {
    "A month's revenue by day": "SELECT o_orderdate, sum(o_totalprice) FROM orders"
    " WHERE o_orderdate >= DATE '1995-03-01' AND o_orderdate < DATE '1995-04-01' GROUP BY 1",
    "Two text keys": "SELECT o_orderstatus, o_orderpriority, count(*), max(o_totalprice)"
    " FROM orders GROUP BY 1, 2",
    "One clerk's latest": "SELECT * FROM orders WHERE o_clerk = 'Clerk#00000012{run}'"
    " ORDER BY o_orderdate DESC, o_orderkey LIMIT 20",
    "A deep page": "SELECT * FROM orders ORDER BY o_orderkey LIMIT 50 OFFSET 5000",
    "Extremes": "SELECT min(o_orderdate), max(o_orderdate), max(o_totalprice) FROM orders",
    "A sum of CASEs": "SELECT o_year, sum(CASE WHEN o_orderpriority = '1-URGENT' THEN 1 ELSE 0 END)"
    " FROM orders GROUP BY 1",
    "Each customer's last": "SELECT count(*), sum(o_totalprice) FROM (SELECT o_totalprice,"
    " row_number() OVER (PARTITION BY o_custkey ORDER BY o_orderdate DESC, o_orderkey) AS n"
    " FROM orders WHERE o_year >= 1997) WHERE n = 1",
    "Customers who left": "SELECT count(DISTINCT o_custkey) FROM orders a WHERE o_year = 1992"
    " AND NOT EXISTS (SELECT 1 FROM orders b WHERE b.o_custkey = a.o_custkey AND b.o_year = 1998)",
    "Above the mean": "SELECT count(*) FROM orders"
    " WHERE o_totalprice > (SELECT 2 * avg(o_totalprice) FROM orders)",
    "Delete a day": "DELETE FROM orders WHERE o_orderdate = DATE '1994-05-1{run}'",
}

Query = Callable[[str], pa.Table]
# Each statement's milliseconds, and all the answers.
Outcome = tuple[dict[str, float], list[object]]


def play(ask: Query) -> Outcome:
    milliseconds, answers = {}, list[object]()
    for name, sql in {"SELECT 1": "SELECT 1", **STATEMENTS}.items():
        runs = [timed(ask, sql.format(run=run)) for run in range(RUNS)]
        milliseconds[name] = 1000 * statistics.median(seconds for seconds, _ in runs)
        for _, answer in runs:
            columns = answer.columns[:1] if sql.startswith("DELETE") else answer.columns
            answers.append(sorted(zip(*(it.to_pylist() for it in columns), strict=True)))
    return milliseconds, answers


def on_duckdb(folder: Path) -> Outcome:
    work = Workload(folder)
    with tempfile.TemporaryDirectory() as home, duckdb.connect(f"{home}/orders.db") as duck:
        duck.register("initial", work.initial)
        duck.register("changes", work.large[0])
        unchanged = f"FROM initial WHERE {KEY} NOT IN (SELECT {KEY} FROM changes)"
        duck.execute(f"CREATE TABLE orders AS {unchanged} UNION ALL FROM changes; CHECKPOINT")
        return play(lambda sql: duck.execute(sql).to_arrow_table())


def on_grebe(connection: dbapi.Connection, work: Workload) -> Outcome:
    query(connection, create_orders(work.initial.schema, "mor"))
    for rows in work.initial, work.large[0]:
        ingest(connection, "orders", rows)
    return play(partial(query, connection))


def on_a_node(folder: Path) -> Outcome:
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            return on_grebe(server.connection, Workload(folder))
        finally:
            server.stop()


def on_a_cluster(folder: Path) -> Outcome:
    with tempfile.TemporaryDirectory() as home:
        cluster = LocalCluster(Path(home))
        with cluster.cleanup:
            return on_grebe(cluster.connection, Workload(folder))


def measure(options: Options) -> Report:
    folder, columns, expected = workload_folder(options), {}, None
    for name, engine in {"DuckDB": on_duckdb, "Node": on_a_node, "Cluster": on_a_cluster}.items():
        announce(f"statements: {name}")
        columns[name], answers = isolated(engine, folder)
        expected = expected or answers
        for found, right in zip(answers, expected, strict=True):
            check(name, found, right)
    note = f"Medians of {RUNS}, with 1% of the rows in logs. The cluster shares the cores."
    return Report([note], {"Milliseconds": columns})
