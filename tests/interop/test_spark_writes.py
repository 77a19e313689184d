"""What only Spark's writers, or a tampered file, can show. Each works on a copy of the table."""

import base64
import struct
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from readers import in_order, read_with_spark
from table import WITH_PARTITION

BLOOM_INDEX = {"hoodie.index.type": "BLOOM"}
FILTER_KEY = b"org.apache.hudi.bloomfilter"
FILTER_HEADER_BYTES = 13


def upsert(spark, path, select, **options):
    writer = spark.sql(select).write.format("hudi").mode("append")
    writer.options(**options, **{"hoodie.embed.timeline.server": "false"}).save(str(path))


def replace_once(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))


def position_header(row):
    """A portable 64-bit Roaring bitmap of one row, in base64."""
    return base64.b64encode(struct.pack("<QIIIHHIH", 1, 0, 12346, 1, 0, 0, 16, row))


@pytest.mark.parametrize(
    ("statement", "changed"),
    [("UPDATE {t} SET v = 'B' WHERE id = 2", [(2, "B", 1)]), ("DELETE FROM {t} WHERE id = 2", [])],
)
def test_spark_merges_by_our_record_positions(create, spark, tmp_path, statement, changed):
    table = create("mor")
    table.insert("(1, 'a', 1), (2, 'b', 1), (3, 'c', 1)")
    table.write(statement)
    table.expect([(1, "a", 1), (3, "c", 1), *changed])

    # If Spark goes by position, pointing the block at another row makes it replace that one.
    copy = table.copy_to(tmp_path)
    (base,), (log,) = copy.glob("*.parquet"), copy.glob(".*.log.*")
    ids = pq.read_table(base)["id"].to_pylist()
    replace_once(log, position_header(ids.index(2)), position_header(ids.index(3)))
    assert read_with_spark(spark, copy) == in_order([(1, "a", 1), (2, "b", 1), *changed])


def test_sparks_bloom_index_finds_keys_by_our_filters(create, spark, tmp_path):
    table = create("cow", "id STRING, ts INT")
    # Every length of tail, signed bytes in it, and a range that differs between UTF-8 and UTF-16.
    keys = ["a", "ab", "abc", "abcd", "é", "abcé", "서", "\uffff", "😀"]
    table.ingest(pa.table({"id": keys[:4], "ts": [1] * 4}))
    table.ingest(pa.table({"id": keys[4:], "ts": [1] * 5}))
    update = "SELECT * FROM VALUES " + ", ".join(f"('{key}', 2)" for key in keys) + " AS v (id, ts)"

    copy = table.copy_to(tmp_path / "intact")
    upsert(spark, copy, update, **BLOOM_INDEX)
    assert read_with_spark(spark, copy) == in_order((key, 2) for key in keys)

    # With the bits cleared it finds none, and so doubles each key: the filter is what it goes by.
    copy = table.copy_to(tmp_path / "cleared")
    for base in copy.glob("*.parquet"):
        encoded = pq.read_metadata(base).metadata[FILTER_KEY]
        bits = base64.b64decode(encoded)
        cleared = bits[:FILTER_HEADER_BYTES].ljust(len(bits), b"\0")
        replace_once(base, encoded, base64.b64encode(cleared))
    no_small_files = {"hoodie.parquet.small.file.limit": "0"}
    upsert(spark, copy, update, **BLOOM_INDEX, **no_small_files)
    assert len(read_with_spark(spark, copy)) == 2 * len(keys)


def test_a_spark_upsert_carries_decimals_and_lists_over(create, spark, tmp_path, kind):
    table = create(kind, "id INT, fare DECIMAL(10,2), tips ARRAY<DECIMAL(5,1)>", ordering=None)
    rows = [(key, Decimal("345.67"), [Decimal("-0.5"), Decimal("12.0")]) for key in [1, 2, 3]]
    for written in [rows[:2], rows[1:]]:
        table.ingest(pa.table(list(zip(*written, strict=True)), ["id", "fare", "tips"]))
    if kind == "mor":
        table.compact()

    copy = table.copy_to(tmp_path)
    columns = "CAST(-0.05 AS DECIMAL(10,2)) AS fare, array(CAST(1 AS DECIMAL(5,1))) AS tips"
    upsert(spark, copy, f"SELECT explode(array(3, 4)) AS id, {columns}")
    upserted = [(key, Decimal("-0.05"), [Decimal("1.0")]) for key in [3, 4]]
    assert read_with_spark(spark, copy) == in_order(rows[:2] + upserted)
    assert not (copy / ".hoodie" / "metadata").exists()


def test_spark_keeps_a_table_wide_key_unique(create, spark, tmp_path):
    table = create("cow", f"{WITH_PARTITION}, PRIMARY KEY (id)", key=None, partition="p")
    table.insert("(1, 'a', 1, 'x/y'), (2, 'b', 1, 'x/y')")
    copy = table.copy_to(tmp_path)
    upsert(spark, copy, "SELECT 1 AS id, 'A' AS v, 2L AS ts, 'z' AS p")
    assert read_with_spark(spark, copy) == [(1, "A", 2, "z"), (2, "b", 1, "x/y")]


def test_spark_compacts_and_archives_our_history(create, spark, tmp_path):
    table = create("mor", "id INT, ts INT, p STRING, q INT", partition="p, q")
    table.write("INSERT OVERWRITE {t} VALUES (1, 1, 'x', 0), (2, 1, 'x', 0)")
    table.insert("(3, 1, 'x', 0)")
    table.compact()
    table.insert("(1, 2, 'x', 0), (4, 1, 'x', 0)")
    table.write("DELETE FROM {t} WHERE id = 2")
    ours = {path.name for path in (table.path / ".hoodie" / "timeline").iterdir()}

    copy = table.copy_to(tmp_path)
    eager = {
        "hoodie.compact.inline.max.delta.commits": "1",
        "hoodie.clean.commits.retained": "1",
        "hoodie.keep.min.commits": "2",
        "hoodie.keep.max.commits": "3",
        "hoodie.commits.archival.batch": "1",
    }
    for ts in [2, 3]:
        upsert(spark, copy, f"SELECT 3 AS id, {ts} AS ts, 'x' AS p, 0 AS q", **eager)
    assert read_with_spark(spark, copy) == [(1, 2, "x", 0), (3, 3, "x", 0), (4, 1, "x", 0)]
    assert ours.isdisjoint(path.name for path in (copy / ".hoodie" / "timeline").iterdir())
