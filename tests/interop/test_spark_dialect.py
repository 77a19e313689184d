"""Under `SET dialect = 'spark'`, an expression gives Spark's answer or is refused."""

import datetime
import math
import re
import time
from decimal import Decimal

import pytest
import spark_expressions as cases
from adbc_driver_flightsql import dbapi
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

AT_ONCE = 16
FAILED = "failed"
# Spark 3.5 has no function of this name. Others that run Spark's SQL have.
NOT_IN_SPARK = re.compile(r"\biff\(")


class Engines:
    def __init__(self, spark, cursor):
        self.spark, self.cursor = spark, cursor

    def in_spark(self, sql):
        try:
            return [
                plain(tuple(row)) for row in self.spark.sql(NOT_IN_SPARK.sub("if(", sql)).collect()
            ]
        except (PySparkException, Py4JJavaError, ValueError, OverflowError):
            return None

    def in_grebe(self, sql):
        try:
            self.cursor.execute(sql)
            columns = self.cursor.fetch_arrow_table().columns
            return plain(
                list(zip(*(it.to_pylist(maps_as_pydicts="strict") for it in columns), strict=True))
            )
        except (dbapi.Error, OSError) as error:
            if "InvalidArgument" not in str(error):
                raise AssertionError(sql) from error
            self.refusal = str(error)
        except (ValueError, OverflowError):
            self.refusal = "Python has no such value"
        return None


def typed(value, kind):
    return value if value.startswith(("map(", "named_struct(")) else f"CAST({value} AS {kind})"


@pytest.fixture(scope="module")
def engines(deployment, spark):
    time.tzset()
    rows = []
    for number, row in enumerate(cases.rows()):
        cells = map(typed, row, cases.TYPES.values())
        rows.append(f"({number}, {', '.join(cells)})")
    columns = ", ".join(f"{name} {kind}" for name, kind in cases.TYPES.items())
    spark.sql(
        f"SELECT * FROM VALUES {', '.join(rows)} AS t(id, {', '.join(cases.TYPES)})"
    ).createOrReplaceTempView("v")
    with deployment.connect() as connection, connection.cursor() as cursor:
        for statement in [
            "CREATE DATABASE dialect",
            "USE dialect",
            "SET dialect = 'spark'",
            f"CREATE TABLE v (id INT PRIMARY KEY, {columns})",
            f"INSERT INTO v VALUES {', '.join(rows)}",
        ]:
            cursor.execute(statement)
            cursor.fetchall()
        yield Engines(spark, cursor)
    spark.catalog.dropTempView("v")


def plain(value):
    if isinstance(value, dict):
        return [[plain(key), plain(item)] for key, item in value.items()]
    if hasattr(value, "asDict"):
        return plain(value.asDict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None)
    return bytes(value) if isinstance(value, bytearray) else value


def agree(ours, theirs):
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(ours, float):
        # Java's and Rust's libraries differ in the last digits of `sin` and its like.
        return math.isclose(ours, theirs, rel_tol=1e-14) or (
            math.isnan(ours) and math.isnan(theirs)
        )
    return str(ours) == str(theirs) if isinstance(ours, Decimal) else ours == theirs


def values_by_row(run, expressions):
    """For each expression, its value in each row. A row that fails does not hide the others."""
    if rows := run(f"SELECT id, {', '.join(expressions)} FROM v"):
        return list(zip(*sorted(rows, key=lambda row: row[0]), strict=True))[1:]
    if len(expressions) > 1:
        half = len(expressions) // 2
        return values_by_row(run, expressions[:half]) + values_by_row(run, expressions[half:])

    def between(first, end):
        if rows := run(f"SELECT id, {expressions[0]} FROM v WHERE id >= {first} AND id < {end}"):
            return [value for _, value in sorted(rows, key=lambda row: row[0])]
        middle = (first + end) // 2
        return [FAILED] if middle == first else between(first, middle) + between(middle, end)

    return [between(0, cases.ROWS)]


@pytest.mark.parametrize("group", ["OPERATORS", "FUNCTIONS", "WINDOWS"])
def test_values(engines, group):
    expressions, faults, inputs = getattr(cases, group), [], cases.rows()
    answered = refused = 0
    for start in range(0, len(expressions), AT_ONCE):
        batch = expressions[start : start + AT_ONCE]
        both = values_by_row(engines.in_grebe, batch), values_by_row(engines.in_spark, batch)
        for expression, ours, theirs in zip(batch, *both, strict=True):
            rows = [it for it in zip(inputs, ours, theirs, strict=True) if it[2] != FAILED]
            compared = [it for it in rows if it[1] != FAILED]
            answered, refused = answered + len(compared), refused + len(rows) - len(compared)
            if not compared:
                engines.in_grebe(f"SELECT {expression} FROM v")
                faults.append(f"{expression}: {engines.refusal if rows else 'Spark refuses it'}")
            for row, own, other in [it for it in compared if not agree(it[1], it[2])][:3]:
                used = {
                    name: value
                    for name, value in zip(cases.TYPES, row, strict=True)
                    if re.search(rf"\b{name}\b", expression)
                }
                faults.append(f"{expression} of {used}: {own!r}, and in Spark {other!r}")
    print(f"{len(expressions)} expressions: {answered} values agree, {refused} are refused")
    assert not faults, "\n".join(faults)
    assert refused < answered / 20


def test_aggregates_and_queries(engines):
    grouped = [f"SELECT {it} FROM v GROUP BY b2 ORDER BY b2" for it in cases.AGGREGATES]
    of_nothing = [f"SELECT {it} FROM v WHERE id < 0" for it in cases.AGGREGATES]
    faults = []
    for query in grouped + of_nothing + cases.QUERIES:
        ours, theirs = engines.in_grebe(query), engines.in_spark(query)
        if ours is None or not agree(ours, theirs):
            faults.append(
                f"{query}: {ours or engines.refusal!r:.300}, and in Spark {theirs!r:.300}"
            )
    assert not faults, "\n".join(faults)


def test_every_function_is_compared(engines):
    groups = [cases.OPERATORS, cases.FUNCTIONS, cases.AGGREGATES, cases.WINDOWS, cases.QUERIES]
    called = set(re.findall(r"(\w+)\(", " ".join(" ".join(group) for group in groups)))
    listed = {name for [name] in engines.in_grebe("SHOW FUNCTIONS")}
    assert len(listed) > 200
    assert listed <= called


@pytest.mark.parametrize(
    "expression",
    [
        "2147483647 + 1",
        "CAST(300 AS TINYINT)",
        "a - a2",
        "CAST(r AS STRING)",
        "s RLIKE '(?=a)'",
        "to_char(d, '999')",
        "[1, 2]",
        "i IN (SELECT n FROM v)",
        "if(q IN (SELECT n FROM v), 1, 0)",
        "pmod(CAST(rand() * 10 AS INT), 3)",
    ],
)
def test_what_would_differ_is_refused(engines, expression):
    assert engines.in_grebe(f"SELECT {expression} FROM v") is None
