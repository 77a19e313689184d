"""Each kind of key, and each layout of partitions."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from adbc_driver_manager import ProgrammingError
from readers import in_order, read_with_spark
from table import PLAIN_FOLDERS, WITH_PARTITION

COLUMNS = f"{WITH_PARTITION}, q INT"

# Two values of each type that a partition column may have.
PARTITION_VALUES = {
    "STRING": ["a b", "é"],
    "BOOLEAN": [True, False],
    "TINYINT": [-128, 7],
    "SMALLINT": [-1, 300],
    "INT": [0, 2**31 - 1],
    "BIGINT": [-(2**63), 1],
    "DATE": [date(1969, 12, 31), date(2026, 12, 25)],
    "DECIMAL(10,2)": [Decimal("-0.05"), Decimal("100.00")],
}
KEY_VALUES = PARTITION_VALUES | {
    "DECIMAL(20,10)": [Decimal("1.0E-9"), Decimal("0E-10")],
    "TIMESTAMP": [datetime(1969, 12, 31, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 1, UTC)],
}


def typed_table(values_by_type):
    """The declarations of a column for each type, and their values by name."""
    declared = ", ".join(f"c{number} {sql}" for number, sql in enumerate(values_by_type))
    return declared, {f"c{number}": it for number, it in enumerate(values_by_type.values())}


@pytest.mark.parametrize(
    ("key", "partition"),
    [("id", None), ("id", "p"), ("id", "p, q"), ("id,q", None), ("q,id", "p")],
)
def test_upserts_and_deletes(create, kind, key, partition):
    table = create(kind, COLUMNS, key=key, partition=partition)
    table.insert("(1, 'a', 1, 'x', 1), (2, 'b', 1, 'x', 2), (3, 'c', 1, 'y', 1)")
    table.insert("(1, 'A', 2, 'x', 1), (4, 'd', 2, 'y', 1), (5, 'e', 2, 'z', 1)")
    table.write("DELETE FROM {t} WHERE id = 2")
    table.expect_before_and_after_compaction(
        [(1, "A", 2, "x", 1), (3, "c", 1, "y", 1), (4, "d", 2, "y", 1), (5, "e", 2, "z", 1)]
    )


def test_a_key_is_unique_only_in_its_partition(create, kind):
    table = create(kind, WITH_PARTITION, partition="p")
    table.insert("(1, 'a', 1, 'x'), (1, 'b', 1, 'y')")
    table.insert("(1, 'B', 2, 'y')")
    table.expect([(1, "a", 1, "x"), (1, "B", 2, "y")])


@pytest.mark.parametrize("partition", [None, "p"])
def test_generated_keys_keep_equal_rows_apart(create, kind, partition):
    table = create(kind, "v STRING, p STRING", key=None, ordering=None, partition=partition)
    table.insert("('a', 'x'), ('a', 'x'), ('b', 'x'), ('c', 'y')")
    table.insert("('a', 'x')")
    table.write("UPDATE {t} SET v = 'B' WHERE v = 'b'")
    table.write("DELETE FROM {t} WHERE v = 'c'")
    table.expect_before_and_after_compaction([("a", "x")] * 3 + [("B", "x")])


def test_file_groups_split_by_size(create, kind):
    table = create(kind, **{"hoodie.parquet.max.file.size": "20000"})
    rows = {}
    for ts, ids in enumerate([range(3000), range(0, 4000, 7)]):
        written = {key: (key, f"{key * 2654435761 + ts:x}", ts) for key in ids}
        columns = zip(*written.values(), strict=True)
        table.ingest(pa.table(list(columns), ["id", "v", "ts"]))
        rows |= written
    assert table.query("SHOW FILES {t}").num_rows > 1
    table.expect_before_and_after_compaction(rows.values())


def test_one_column_as_nested_folders(create, kind):
    table = create(kind, WITH_PARTITION, partition="p", **PLAIN_FOLDERS)
    brazil, india = "americas/brazil/sao_paulo", "asia/india/chennai"
    table.insert(f"(1, 'a', 1, '{brazil}'), (2, 'b', 1, '{india}'), (3, 'c', 1, 'moon')")
    table.insert(f"(1, 'A', 2, '{brazil}')")
    assert (table.path / brazil / ".hoodie_partition_metadata").is_file()
    with pytest.raises(ProgrammingError, match="inside the other"):
        table.insert("(4, 'd', 1, 'americas/brazil')")
    table.expect([(1, "A", 2, brazil), (2, "b", 1, india), (3, "c", 1, "moon")])


@pytest.mark.parametrize("hive_style", ["true", "false"])
@pytest.mark.parametrize("url_encode", ["true", "false"])
def test_spark_reads_back_every_partition_value_that_is_accepted(create, hive_style, url_encode):
    layout = dict(zip(PLAIN_FOLDERS, [hive_style, url_encode], strict=True))
    table = create("cow", "id INT, p STRING", ordering=None, partition="p", **layout)
    values = ["a b", " a", "a+b", "a:b", "a=b", "a%", "a%41", "a/b", "b/%41", "p=c/d", "a*", "a\\b"]
    values += ["[a]", "{a,b}", "a#b", "a?b", "_a", ".a", "a.parquet", "007", "null", "default"]
    accepted = []
    for key, value in enumerate(values):
        try:
            table.ingest(pa.table({"id": [key], "p": [value]}))
            accepted.append((key, value))
        except ProgrammingError as error:
            if "cannot name a partition" not in str(error):
                raise
    assert len(accepted) >= len(values) - (0 if url_encode == "true" else 4)
    assert read_with_spark(table.spark, table.path) == in_order(accepted)


def test_each_type_of_partition_column(create, kind):
    declared, columns = typed_table(PARTITION_VALUES)
    table = create(kind, f"id INT, ts INT, {declared}", partition=", ".join(columns))
    columns = {name: [*values, None] for name, values in columns.items()}
    for ts in [1, 2]:
        data = pa.table({"id": [1, 2, 3], "ts": [ts] * 3, **columns})
        table.ingest(data)
    table.expect([tuple(row.values()) for row in data.to_pylist()])


def test_spark_builds_the_same_keys_from_each_type(create, spark, tmp_path):
    declared, columns = typed_table(KEY_VALUES)
    table = create("cow", f"ts INT, {declared}", key=",".join(columns))
    table.ingest(pa.table({"ts": [1, 1], **columns}))
    table.expect(zip([1, 1], *columns.values(), strict=True))

    copy = table.copy_to(tmp_path)
    frame = spark.read.format("hudi").load(str(table.path)).selectExpr("2 AS ts", *columns)
    frame.write.format("hudi").mode("append").save(str(copy))
    assert read_with_spark(spark, copy) == in_order(zip([2, 2], *columns.values(), strict=True))
