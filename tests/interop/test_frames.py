"""The names, types and partitions that Hudi lacks: they come back whole, and Spark reads them."""

import datetime as dt
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from readers import read_with_spark
from table import Table

UUID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")


def spark_frame(spark, table):
    return spark.read.format("hudi").load(str(table.path))


def test_any_name(create, kind, spark):
    columns = "`the id` INT, `360p` STRING, größe STRUCT<`a b`: INT>, `t s` INT, 도시 STRING"
    table = create(kind, columns, key="the id", ordering="t s", partition="도시")
    table.insert("(1, 'a', named_struct('a b', 1), 1, '서울'), (2, 'b', NULL, 1, 'x')")
    table.insert("(1, 'new', named_struct('a b', 2), 2, '서울')")
    ours = table.query("SELECT * FROM {t} ORDER BY 1")
    assert ours.column_names == ["the id", "360p", "größe", "t s", "도시"]
    assert ours["größe"].to_pylist() == [{"a b": 2}, None]

    safe = ["the_x20id", "_360p", "gr_xF6_xDFe", "t_x20s", "_xB3C4_xC2DC"]
    roles = table.query("DESCRIBE {t}")["role"].to_pylist()
    assert all(f"stored as {name}" in role for name, role in zip(safe, roles, strict=True))
    for _ in range(2):
        rows = spark_frame(spark, table).where("_xB3C4_xC2DC = '서울'").select(*safe).collect()
        assert [tuple(row) for row in rows] == [(1, "new", (2,), 2, "서울")]
        if kind == "mor":
            table.compact()


def test_other_types(server, spark, name, kind):
    rows = pa.table({
        "id": [1, 2],
        "at": [dt.time(10, 30, 0, 5), None],
        "took": [dt.timedelta(days=-1, microseconds=1), None],
        "every": [pa.MonthDayNano([1, -2, 3000]), None],
        "u": pa.array([UUID.bytes, None], pa.uuid()),
        "m": pa.array([[(1, "a"), (2, None)], None], pa.map_(pa.int32(), pa.string())),
        "nothing": pa.nulls(2),
    })  # fmt: skip
    server.ingest(f"{name}_new", rows, mode="create")
    properties = f"type = '{kind}', primaryKey = 'id', no_auto_compaction = 'true'"
    server.query(f"CREATE TABLE {name} TBLPROPERTIES ({properties}) AS SELECT * FROM {name}_new")
    server.ingest(name, rows)
    table = Table(server, spark, name)
    assert table.query("SELECT * FROM {t} ORDER BY id").to_pylist() == rows.to_pylist()
    assert table.query("SELECT u FROM {t}").schema.field("u").type == pa.uuid()
    with server.connection.cursor() as cursor:
        cursor.execute(f"SELECT id FROM {name} WHERE u = ?", rows.select(["u"]).slice(0, 1))
        assert cursor.fetchall() == [(1,)]

    entries = [{"key": 1, "value": "a"}, {"key": 2, "value": None}]
    every = "1 months -2 days 0.000003000 seconds"
    assert read_with_spark(spark, table.path) == [
        (1, 37_800_000_005, -86_399_999_999, every, str(UUID), entries, None),
        (2, *[None] * 6),
    ]


def test_frames_come_back(deployment, name):
    values = {
        "Order Date": [dt.date(2024, 1, 31)],
        "at": [dt.time(23, 59, 59)],
        "took": [dt.timedelta(minutes=90)],
        "nothing": [None],
        "tags": [["a", "b"]],
    }
    pandas = pd.DataFrame(values | {"kind": pd.Categorical(["x"])})
    polars = pl.DataFrame(values | {"kind": pl.Series(["x"], dtype=pl.Categorical)})
    for suffix, frame in [("a", pa.Table.from_pandas(pandas)), ("b", polars.to_arrow())]:
        deployment.ingest(name + suffix, frame, mode="create")
        assert deployment.query(f"SELECT * FROM {name}{suffix}").to_pydict() == values | {
            "kind": ["x"]
        }


@pytest.mark.parametrize(
    "partition", ["hours(made)", "days(made)", "months(made), p", "years(made)", "made"]
)
def test_partitions_by_time(create, kind, spark, partition):
    table = create(kind, "id INT, made TIMESTAMP, ts INT, p STRING", partition=partition)
    times = [
        "2024-01-05 10:30:00",
        "2024-01-05 23:59:59.5",
        "2024-02-01 00:00:00",
        "1969-12-31 12:00:00",
    ]
    table.insert(
        ", ".join(f"({n}, '{at}', 1, 'a')" for n, at in enumerate(times)) + ", (4, NULL, 1, 'a')"
    )
    table.write("UPDATE {t} SET ts = 2 WHERE id = 1")
    frame = spark_frame(spark, table)
    for condition, ids in [
        ("true", [0, 1, 2, 3, 4]),
        ("made > '2024-01-05 10:45:00'", [1, 2]),
        ("made = '2024-01-05 23:59:59.5' AND ts = 2 AND p = 'a'", [1]),
        ("made IS NULL OR made < '1970-01-01'", [3, 4]),
    ]:
        assert sorted(row.id for row in frame.where(condition).collect()) == ids
        assert (
            table.query(f"SELECT id FROM {{t}} WHERE {condition} ORDER BY id")["id"].to_pylist()
            == ids
        )
    plan = table.query("EXPLAIN SELECT * FROM {t} WHERE made < '2000-01-01'")["plan"]
    assert "partitions=1/" in str(plan.to_pylist())


def test_a_key_with_a_null_part_is_hudis(create, kind, spark):
    table = create(kind, "a INT, b STRING, ts INT", key="a,b")
    table.insert("(1, NULL, 1)")
    table.insert("(1, NULL, 2)")
    rows = spark_frame(spark, table).select("_hoodie_record_key", "ts").collect()
    assert [tuple(row) for row in rows] == [("a:1,b:__null__", 2)]


def test_spark_follows_a_replaced_and_renamed_table(create, kind, spark):
    table = create(kind)
    table.insert("(1, 'a', 1)")
    table.query(
        "CREATE OR REPLACE TABLE {t} PARTITIONED BY (p) AS SELECT id + 1 AS n, v AS p FROM {t}"
    )
    table.query("ALTER TABLE {t} RENAME TO {t}_new")
    table.query("INSERT INTO {t}_new VALUES (3, 'b')")
    assert read_with_spark(spark, table.path) == [(2, "a"), (3, "b")]


def test_views_and_defaults_through_a_driver(deployment, name):
    deployment.query(f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, city STRING DEFAULT 'Oslo')")
    deployment.query(f"CREATE VIEW {name}_v AS SELECT upper(city) AS Place FROM {name}")
    deployment.ingest(name, pa.table({"id": [1]}))
    found = deployment.connection.adbc_get_objects(table_name_filter=f"{name}_v").read_all()
    [view] = [
        it
        for schema in found.to_pylist()[0]["catalog_db_schemas"]
        for it in schema["db_schema_tables"]
    ]
    assert (view["table_type"], view["table_columns"][0]["column_name"]) == ("VIEW", "Place")

    with deployment.connection.cursor() as cursor:
        select = f"SELECT * FROM {name}_v WHERE place <> ?"
        cursor.execute(select, ("",))
        assert cursor.fetchall() == [("OSLO",)]
        deployment.query(
            f"CREATE OR REPLACE VIEW {name}_v AS SELECT lower(city) AS Place FROM {name}"
        )
        cursor.execute(select, ("",))
        assert cursor.fetchall() == [("oslo",)]
