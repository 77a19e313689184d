"""TPC-H's queries with 1% of the rows in logs, against plain DataFusion on Parquet files."""

import math
import tempfile
from decimal import Decimal
from importlib import resources
from pathlib import Path

import datafusion
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from cache import cached, generate_tpch
from isolation import announce, isolated
from options import Options
from orders import WrongAnswer, check, without_views
from report import Report, Target
from server import Server, create_table, ingest, query
from steps import medians, timed

KEYS = {
    "customer": "c_custkey",
    "lineitem": "l_orderkey,l_linenumber",
    "nation": "n_nationkey",
    "orders": "o_orderkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey,ps_suppkey",
    "region": "r_regionkey",
    "supplier": "s_suppkey",
}
GREBE, PLAIN, RATIO = "Grebe", "DataFusion", "Ratio"
RUNS, BOUND = 3, 0.7


def query_texts() -> dict[str, str]:
    """DuckDB's extension has them. It comes from a package, so nothing is fetched."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        folder = resources.files("duckdb_extension_tpch") / "extensions" / f"v{duckdb.__version__}"
        duck.load_extension(str(folder / "tpch.duckdb_extension"))
        listed = duck.sql("SELECT query_nr, query FROM tpch_queries() ORDER BY 1").fetchall()
    return {f"Q{number}": text.strip().removesuffix(";") for number, text in listed}


def load(server: Server, table: str, file: Path) -> None:
    rows = without_views(pq.read_table(file))
    properties = {"type": "mor", "primaryKey": KEYS[table], "no_auto_compaction": "true"}
    query(server.connection, create_table(table, rows.schema, properties))
    ingest(server.connection, table, rows)
    ingest(server.connection, table, rows.take(pa.array(range(0, len(rows), 100))))
    logs = query(server.connection, f"SHOW FILES {table}")["log_files"].to_pylist()
    check(f"counting the logs of {table}", set(logs), {1})


def is_same_value(ours: object, theirs: object) -> bool:
    """Grebe reads a literal such as 0.2 as a decimal, and DataFusion as a float."""
    if isinstance(ours, Decimal | float) and isinstance(theirs, float):
        last_digit = 10.0 ** int(ours.as_tuple().exponent) if isinstance(ours, Decimal) else 0
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=last_digit)
    return ours == theirs


def check_same_rows(name: str, ours: pa.Table, theirs: pa.Table) -> None:
    check(f"the shape of {name}", ours.shape, theirs.shape)
    # ORDER BY leaves ties open. Rows lead with the columns that tell them apart.
    found, expected = (
        sorted(zip(*(column.to_pylist() for column in it.columns), strict=True))
        for it in (ours, theirs)
    )
    for our_row, their_row in zip(found, expected, strict=True):
        if not all(map(is_same_value, our_row, their_row)):
            raise WrongAnswer(f"{name} gave {our_row}, and DataFusion {their_row}")


def compare(
    server: Server, plain: datafusion.SessionContext, name: str, sql: str
) -> dict[str, float]:
    """The two take turns, so that both meet the same noise."""
    rounds = []
    for _ in range(RUNS):
        our_seconds, ours = timed(query, server.connection, sql)
        their_seconds, theirs = timed(lambda: plain.sql(sql).to_arrow_table())
        check_same_rows(name, ours, theirs)
        rounds.append({GREBE: our_seconds, PLAIN: their_seconds})
    return medians(rounds)


def run_queries(folder: Path) -> dict[str, dict[str, float]]:
    plain = datafusion.SessionContext()
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            for table in KEYS:
                load(server, table, folder / f"{table}.parquet")
                plain.register_parquet(table, str(folder / f"{table}.parquet"))
            announce("tpch: querying")
            return {name: compare(server, plain, name, sql) for name, sql in query_texts().items()}
        finally:
            server.stop()


def measure(options: Options) -> Report:
    folder = cached(options.data / f"tpch-{options.scale:g}", generate_tpch, options.scale, [*KEYS])
    announce("tpch: loading")
    seconds = isolated(run_queries, folder)
    seconds["Total"] = {side: sum(it[side] for it in seconds.values()) for side in (GREBE, PLAIN)}
    columns = {side: {name: it[side] for name, it in seconds.items()} for side in (GREBE, PLAIN)}
    columns[RATIO] = {name: it[GREBE] / it[PLAIN] for name, it in seconds.items()}
    note = (
        f"Medians of {RUNS}. Grebe has merge-on-read tables without partitions, behind "
        f"ADBC. DataFusion {datafusion.__version__} runs in the client with its defaults, on one "
        "Parquet file for each table. Both use Snappy."
    )
    target = Target(f"Total: {GREBE} / {PLAIN}", columns[RATIO]["Total"], BOUND)
    return Report([note], {"Seconds": columns}, [target])
