"""Spark's functions, views, and files in place and out, against DuckDB on two sizes of table."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
from isolation import announce
from options import Options
from orders import check
from report import Report
from server import Server, ingest, query
from steps import timed

RUNS = 5
SMALL_ROWS = 1000
LARGE_ROWS = 1_000_000
ROWS = """SELECT i AS id, 'user' || hash(i) % 100000 || '@mail' || i % 7 || '.example' AS mail,
    to_json({'id': i, 'tags': ['a', 'b'], 'geo': {'city': 'c' || i % 50}, 'n': i % 9})::TEXT AS doc,
    TIMESTAMP '2024-01-01' + to_seconds(hash(i) % 30000000) AS made,
    strftime(made, '%d.%m.%Y') AS day, (i % 9999 / 100)::DECIMAL(10, 2) AS price,
    (i % 997)::TEXT AS digits, [i % 3, i % 5, i % 11] AS parts FROM range(?) AS r(i)"""
# What Grebe is asked in Spark's dialect, and DuckDB in its own if that differs.
STATEMENTS = {
    "A JSON path": [
        "SELECT max(get_json_object(doc, '$.geo.city')) FROM t",
        "SELECT max(doc ->> '$.geo.city') FROM t",
    ],
    "`from_json`": [
        "SELECT sum(from_json(doc, 'n INT').n) FROM t",
        """SELECT sum(from_json(doc, '{"n": "INT"}').n) FROM t""",
    ],
    "`to_json`": [
        "SELECT sum(length(to_json(struct(id, mail)))) FROM t",
        "SELECT sum(length(to_json({id: id, mail: mail}))) FROM t",
    ],
    "`RLIKE`": [
        "SELECT count_if(mail RLIKE '[0-9]{5}@mail[12]') FROM t",
        "SELECT count_if(regexp_matches(mail, '[0-9]{5}@mail[12]')) FROM t",
    ],
    "`regexp_extract`": ["SELECT max(regexp_extract(mail, '@([a-z0-9]+)', 1)) FROM t"],
    "`split`": ["SELECT max(split(mail, '@')[1]) FROM t", "SELECT max(split(mail, '@')[2]) FROM t"],
    "`sha2`": ["SELECT max(sha2(mail, 256)) FROM t", "SELECT max(sha256(mail)) FROM t"],
    "Parts of dates": ["SELECT month(made), max(dayofyear(made)) FROM t GROUP BY 1"],
    "`to_date`": [
        "SELECT max(to_date(day, 'dd.MM.yyyy')) FROM t",
        "SELECT max(strptime(day, '%d.%m.%Y')::DATE) FROM t",
    ],
    "`date_format`": [
        "SELECT max(date_format(made, 'yyyy-MM-dd HH')) FROM t",
        "SELECT max(strftime(made, '%Y-%m-%d %H')) FROM t",
    ],
    "Casts and rounding": [
        "SELECT sum(CAST(digits AS INT)), max(CAST(round(price / 3, 1) AS DOUBLE)) FROM t"
    ],
    "`max_by`": ["SELECT id % 1000, max_by(mail, id) FROM t GROUP BY 1"],
    "`LATERAL VIEW`": [
        "SELECT sum(id * p) FROM t LATERAL VIEW explode(parts) x AS p",
        "SELECT sum(id * p) FROM (SELECT id, unnest(parts) AS p FROM t)",
    ],
    "A view": ["SELECT sum(n) FROM totals WHERE digits = '7'"],
    "A correlated inequality": [
        (
            "SELECT sum((SELECT count(*) FROM t b WHERE b.digits = a.digits AND b.id < a.id))"
            " FROM t a WHERE a.id % 5000 = 1"
        )
    ],
    "`CREATE OR REPLACE`": ["CREATE OR REPLACE TABLE u AS SELECT id, made, price FROM t"],
    "A rounding `UPDATE`": ["UPDATE u SET price = price * 1.1 WHERE id % 100 = 0"],
    "`COPY` to Parquet": ["COPY t TO '{out}/plain/t.parquet' (FORMAT parquet, OVERWRITE)"],
    "`COPY` to CSV": ["COPY t TO '{out}/t.csv' (FORMAT csv, OVERWRITE)"],
    "`COPY` to JSON": ["COPY t TO '{out}/t.json' (FORMAT json, OVERWRITE)"],
    "Parquet in place": ["SELECT digits, sum(price) FROM plain GROUP BY 1"],
    "A range of it": ["SELECT max(mail) FROM plain WHERE id < 500"],
}
VIEW = "CREATE VIEW totals AS SELECT digits, count(*) AS n FROM t GROUP BY digits"


def play(
    ask: Callable[[str], pa.Table], form: int, out: Path, attach: str
) -> tuple[dict[str, float], list[object]]:
    milliseconds, answers = {}, list[object]()
    (out / "plain").mkdir(parents=True)
    ask(VIEW)
    for name, forms in STATEMENTS.items():
        if name == "Parquet in place":
            ask(attach.replace("{out}", str(out)))
        runs = [timed(ask, forms[form].replace("{out}", str(out))) for _ in range(RUNS)]
        milliseconds[name] = 1000 * statistics.median(seconds for seconds, _ in runs)
        columns = runs[0][1].columns[: None if forms[0].startswith("SELECT") else 1]
        answers.append(sorted(zip(*(it.to_pylist() for it in columns), strict=True)))
    return milliseconds, answers


def compare(rows: int, home: Path) -> dict[str, dict[str, float]]:
    with duckdb.connect(home / "duck.db") as duck:
        duck.execute(f"CREATE TABLE t AS {ROWS}", [rows]).execute("CHECKPOINT")
        table = duck.execute("FROM t").to_arrow_table()
        attach = "CREATE VIEW plain AS FROM '{out}/plain/*.parquet'"
        theirs, expected = play(
            lambda sql: duck.execute(sql).to_arrow_table(), -1, home / "duck", attach
        )
    server = Server(home / "lake", [f"--allow-location={home / 'out'}", "--dialect=spark"])
    try:
        ask = partial(query, server.connection)
        ask(
            "CREATE TABLE t (id BIGINT, mail STRING, doc STRING, made TIMESTAMP_NTZ, day STRING,"
            " price DECIMAL(10,2), digits STRING, parts ARRAY<BIGINT>)"
        )
        ingest(server.connection, "t", table)
        ours, answers = play(
            ask, 0, home / "out", "CREATE TABLE plain USING parquet LOCATION '{out}/plain'"
        )
    finally:
        server.stop()
    for name, found, right in zip(STATEMENTS, answers, expected, strict=True):
        check(name, found, right)
    return {f"DuckDB, {rows:,}": theirs, f"Grebe, {rows:,}": ours}


def measure(options: Options) -> Report:
    columns: dict[str, dict[str, float]] = {}
    for rows in SMALL_ROWS, int(LARGE_ROWS * options.scale):
        announce(f"functions: {rows:,} rows")
        with tempfile.TemporaryDirectory() as home:
            columns |= compare(rows, Path(home))
    return Report([f"Medians of {RUNS}, by the rows in the table."], {"Milliseconds": columns})
