"""`USING hive_acid`, on tables that Hive wrote and on the layouts that those lack."""

import datetime as dt
import os
import re
import shutil
import struct
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from hive_files import (
    ALL_COMMITTED,
    ROW,
    UPDATE,
    HiveTable,
    bucket_field,
    delete,
    inserts,
    rows,
    write_ids,
)
from pyarrow import orc, parquet
from readers import read_with_hudi_rs
from server import Server

FAILURE = (dbapi.Error, OSError)


@pytest.fixture(scope="module")
def lake(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hive")
    with Server(binary, folder, f"--allow-location={folder / 'hive'}") as running:
        yield running


class Attached(HiveTable):
    def __init__(self, lake, name):
        super().__init__(lake.folder / "hive" / name)
        self.lake, self.name = lake, name

    def attach(self, properties=ALL_COMMITTED, columns="", clauses=""):
        self.lake.query(f"DROP TABLE IF EXISTS {self.name}")
        self.lake.query(
            f"CREATE TABLE {self.name} {columns} USING hive_acid {clauses}"
            f" LOCATION '{self.folder}' TBLPROPERTIES ({properties})"
        )
        return self

    def select(self, what="*", rest=""):
        found = self.lake.query(f"SELECT {what} FROM {self.name} {rest}").to_pylist()
        return sorted((tuple(row.values()) for row in found), key=repr)

    def ids(self):
        return sorted(it for (it,) in self.select("id"))

    def columns(self):
        described = self.lake.query(f"DESCRIBE {self.name}").to_pylist()
        return ", ".join(" ".join(list(it.values())[:2]) for it in described)


@pytest.fixture
def hive(lake, name):
    return Attached(lake, name)


def refused(*words):
    return pytest.raises(FAILURE, match="(?s)" + "".join(f"(?=.*{re.escape(it)})" for it in words))


NATIONS = (
    "count(*), count(CASE WHEN n_nationkey = 5 THEN 1 END),"
    " count(CASE WHEN n_nationkey = 19 THEN 1 END)"
)
STREAMED = [("a1", "b2"), ("a3", "b4"), ("a5", "b6"), ("a7", "b8")]
SAMPLES = [
    ("compacted_no_footer_keys", ALL_COMMITTED, "i", [(1,), (2,), (3,)]),
    ("delete_deltas_only", ALL_COMMITTED, "count(col)", [(0,)]),
    ("nation_deletes", ALL_COMMITTED, NATIONS, [(23000, 0, 0)]),
    ("nation_deletes", write_ids(2), NATIONS, [(25000, 1000, 1000)]),
    ("nation_deletes", write_ids(3), NATIONS, [(24000, 0, 1000)]),
    ("nation_deletes", write_ids(4, aborted=[3]), NATIONS, [(24000, 1000, 0)]),
    ("nation_original_files", ALL_COMMITTED, "count(*), max(n_nationkey)", [(24, 23)]),
    ("partitioned", write_ids(2), "fld, fld1", [(1, 1), (1, 2)]),
    (
        "snappy_5k",
        ALL_COMMITTED,
        "count(*), sum(i), sum(j), sum(k)",
        [(5000, 2494802, 2461178, 2539635)],
    ),
    ("streaming_two_writes", write_ids(0), "a, b", []),
    ("streaming_two_writes", write_ids(1), "a, b", STREAMED[:2]),
    ("streaming_two_writes", write_ids(2), "a, b", STREAMED),
    ("three_inserts", write_ids(3), "fld", [(1,), (1,), (1,)]),
]


@pytest.fixture
def samples():
    if "GREBE_SAMPLE_TABLES" not in os.environ:
        pytest.skip("GREBE_SAMPLE_TABLES does not name the folder of sample tables")
    return Path(os.environ["GREBE_SAMPLE_TABLES"]) / "hive-acid"


def test_every_sample_is_tested(samples):
    assert {it.parent.name for it in samples.glob("*/table")} == {it[0] for it in SAMPLES}


@pytest.mark.parametrize(("sample", "properties", "what", "expected"), SAMPLES)
def test_a_table_of_hives_gives_its_rows_and_becomes_a_hudi_table(
    samples, lake, hive, sample, properties, what, expected
):
    shutil.copytree(samples / sample / "table", hive.folder)
    files = sorted(hive.folder.rglob("*"))
    assert hive.attach(properties).select(what) == expected

    copy = Attached(lake, f"{hive.name}_hudi")
    lake.query(f"CREATE TABLE {copy.name} AS SELECT * FROM {hive.name}")
    assert copy.select(what) == expected
    assert copy.select() == hive.select()
    if hive.select():
        assert len(read_with_hudi_rs(lake.warehouse / "default" / copy.name)) == len(hive.select())
    lake.query(f"DROP TABLE {hive.name}")
    assert sorted(hive.folder.rglob("*")) == files


def test_updates_across_buckets_statements_and_attempts(hive):
    hive.events("delta_0000001_0000001_0000/bucket_00000_0", inserts(1, rows(1, 2)))
    hive.events("delta_0000001_0000001_0000/bucket_00001_1", inserts(1, rows(3, 4), bucket=1))
    hive.events("delta_0000001_0000001_0001/bucket_00000", inserts(1, rows(5, 6), statement=1))
    hive.events("delete_delta_0000002_0000002_0000/bucket_00001_0", delete(2, 1, 0, bucket=1))
    hive.events("delete_delta_0000002_0000002_0001/bucket_00000", delete(2, 1, 1, statement=1))
    hive.events("delta_0000002_0000002_0002/bucket_00001", inserts(2, rows(3, v="b"), 1, 2))
    hive.file("delta_0000002_0000002_0002/bucket_00002").touch()
    hive.events("_tmp.delta_0000003_0000003_0000/bucket_00000", inserts(3, rows(9)))
    assert hive.attach().select() == [(1, "a"), (2, "a"), (3, "b"), (4, "a"), (5, "a")]
    for ids in write_ids(2, opened=[2]), write_ids(2, aborted=[2]), write_ids(1):
        assert hive.attach(ids).select() == [(it, "a") for it in range(1, 7)]

    hive.events("delta_0000001_0000001_0000/bucket_00000_1", inserts(1, rows(1, 2)))
    with refused("bucket_00000_1", "attempt"):
        hive.select()


def test_compactions_hide_their_inputs_only_if_they_committed(hive):
    hive.plain("000000_0", rows(90))
    hive.events("delta_0000001_0000001_0000/bucket_00000", inserts(1, rows(91)))
    hive.events("base_0000002_v0000010/bucket_00000", inserts(1, rows(1)) + inserts(2, rows(2)))
    for write in 3, 4:
        folder = f"delta_000000{write}_000000{write}_0000"
        hive.events(f"{folder}/bucket_00000", inserts(write, rows(write, v="input")))
    hive.events("delete_delta_0000004_0000004_0000/bucket_00000", delete(4, 1, 0))
    merged = inserts(3, rows(3)) + inserts(4, rows(4))
    hive.events("delta_0000003_0000004_v0000020/bucket_00000", merged)
    hive.events("delete_delta_0000003_0000004_v0000020/bucket_00000", delete(4, 1, 0))

    for ids in ALL_COMMITTED, write_ids(4):
        assert hive.attach(ids).select() == [(2, "a"), (3, "a"), (4, "a")]
    assert hive.attach(write_ids(4, opened=[4])).ids() == [1, 2, 3]
    aborted = f"{write_ids(4)}, 'hive.txn.valid.txns' = '20:9223372036854775807::20'"
    assert hive.attach(aborted).select() == [(2, "a"), (3, "input"), (4, "input")]
    with refused("base_0000002_v0000010", "history is gone"):
        hive.attach(write_ids(1))

    hive.file("base_0000004_v0000030/_orc_acid_version").write_text("2")
    with refused("base_0000004_v0000030", "hive.txn.valid.txns"):
        hive.attach(write_ids(4))


def test_an_overwrite_with_nothing_leaves_nothing(hive):
    hive.events("delta_0000001_0000001_0000/bucket_00000", inserts(1, rows(1)))
    (hive.folder / "base_0000002").mkdir()
    assert hive.attach().ids() == []
    assert hive.attach(write_ids(2, aborted=[2])).ids() == [1]


def test_original_files_are_numbered_in_the_order_of_their_paths(hive):
    many = range(1000, 41000)
    hive.plain(
        "000000_0", rows(*many), stripe_size=1024, batch_size=5000, compression="uncompressed"
    )
    assert orc.ORCFile(hive.file("000000_0")).nstripes > 1
    hive.plain("000000_0_copy_2", rows(4, 5))
    hive.plain("000000_0_copy_10", rows(2, 3))
    hive.plain("000001_0", rows(6, 7))
    hive.plain("delta_10000001_10000001_0003/000000_0", rows(8, 9))
    folder, write = "delete_delta_10000002_10000002_0000", 10000002
    gone = delete(write, 0, 39000) + delete(write, 0, 40001)
    hive.events(f"{folder}/bucket_00000", gone + delete(write, 10000001, 0, statement=3))
    hive.events(f"{folder}/bucket_00001", delete(write, 0, 1, bucket=1))
    assert hive.attach().ids() == [2, 4, 5, 6, 9, *(it for it in many if it != 40000)]
    assert hive.select("count(*)") == [(40004,)]


def test_a_streaming_file_ends_where_its_side_file_says(hive):
    events = inserts(1, rows(1)) + inserts(2, rows(2)) + inserts(3, rows(3))
    data = hive.events("delta_0000001_0000010/bucket_00000", events)
    flushed = data.stat().st_size
    data.write_bytes(data.read_bytes() + b"half a stripe")
    side = hive.file("delta_0000001_0000010/bucket_00000_flush_length")
    side.write_bytes(struct.pack(">qq", 0, flushed) + b"\0\0\0")
    hive.file("delta_0000001_0000010/bucket_00001").write_bytes(b"ORC")
    hive.file("delta_0000001_0000010/bucket_00001_flush_length").write_bytes(bytes(8))
    assert hive.attach(write_ids(10, opened=range(4, 11), aborted=[2])).ids() == [1, 3]
    for damaged in b"\0", struct.pack(">q", flushed + 99), struct.pack(">q", -1):
        side.write_bytes(damaged)
        with refused("bucket_00000", "DataLoss"):
            hive.ids()


def test_partitions_are_typed_pruned_and_keep_their_own_deletes(lake, hive):
    paths = [
        "day=2024-01-31/zip=007/n=1",
        "day=2024-02-01/zip=a%2Fb%3A/n=2",
        "day=__HIVE_DEFAULT_PARTITION__/zip=1/n=3",
    ]
    for path in paths:
        hive.events(f"{path}/delta_0000001_0000001_0000/bucket_00000", inserts(1, rows(1, 2)))
    hive.events(f"{paths[0]}/delete_delta_0000002_0000002_0000/bucket_00000", delete(2, 1, 0))
    assert hive.attach().columns() == "id INT, v STRING, day DATE, zip STRING, n INT"
    assert hive.select("n, day, zip, count(*)", "GROUP BY 1, 2, 3") == [
        (1, dt.date(2024, 1, 31), "007", 1),
        (2, dt.date(2024, 2, 1), "a/b:", 2),
        (3, None, "1", 2),
    ]
    assert lake.query(f"SHOW PARTITIONS {hive.name}").column(0).to_pylist() == paths

    hive.attach(clauses="PARTITIONED BY (day STRING, zip STRING, n BIGINT)")
    assert hive.columns() == "id INT, v STRING, day STRING, zip STRING, n BIGINT"
    hive.file(f"{paths[1]}/delta_0000001_0000001_0000/bucket_00000").write_bytes(b"never read")
    assert hive.select("id", "WHERE day IS NULL AND id > 1") == [(2,)]
    assert hive.select("id, zip", "WHERE n + 1 = 2") == [(2, "007")]
    hive.plain("000000_0", rows(9))
    with refused("000000_0", "not in a partition"):
        hive.select()


@pytest.mark.parametrize("write", [orc.write_table, parquet.write_table])
def test_insert_only_tables(hive, write):
    for path, ids in {
        "delta_0000001_0000001_0000/000000_0": [91],
        "base_0000002/000000_0": [1, 2],
        "delta_0000003_0000003_0000/HIVE_UNION_SUBDIR_1/000000_0": [3],
        "delta_0000003_0000003_0001/part-00000": [4],
        "delta_0000004_0000004_0000/000000_0": [94],
    }.items():
        write(pa.Table.from_pylist(rows(*ids), pa.schema(ROW)), hive.file(path))
    hive.attach(f"{write_ids(4, aborted=[4])}, 'transactional_properties' = 'insert_only'")
    assert hive.ids() == [1, 2, 3, 4]
    assert hive.select("count(*)") == [(4,)]


def test_parquet_timestamps_outside_the_range_of_nanoseconds(hive):
    table = pa.table({"at": pa.array([dt.datetime(9999, 12, 31, 1, 2, 3, 4)])})
    parquet.write_table(table, hive.file("base_1/000000_0"), use_deprecated_int96_timestamps=True)
    assert hive.attach().select() == [(dt.datetime(9999, 12, 31, 1, 2, 3, 4, dt.UTC),)]


def test_columns_that_were_added_widened_or_renamed(hive):
    hive.plain("000000_0", pa.table({"_col0": pa.array([1], pa.int16())}))
    hive.events("delta_1_1_0/bucket_00000", inserts(1, rows(2)))
    wider = pa.struct([("ID", pa.int64()), ("v", pa.string()), ("w", pa.float64())])
    hive.events("delta_2_2_0/bucket_00000", inserts(2, [{"ID": 2**40, "w": 0.5}]), wider)
    expected = [(1, None, None), (2**40, None, 0.5), (2, "a", None)]
    assert hive.attach().select() == expected
    assert hive.columns() == "ID BIGINT, v STRING, w DOUBLE"
    hive.attach(columns="(id BIGINT, v STRING, w DOUBLE, later DATE)")
    assert hive.select("later, w", "WHERE id > 2") == [(None, 0.5)]
    with refused("delta_2_2_0", "column id", "cannot be read as"):
        hive.attach(columns="(id INT, v STRING)")

    renamed = pa.struct([("id", pa.int64()), ("label", pa.string())])
    hive.events("delta_3_3_0/bucket_00000", inserts(3, [{"id": 3, "label": "b"}]), renamed)
    with refused("delta_3_3_0", "label", "orc.force.positional.evolution"):
        hive.attach()
    hive.attach(f"{ALL_COMMITTED}, 'orc.force.positional.evolution' = 'true'")
    assert hive.select("id, label", "WHERE label IS NOT NULL") == [(2, "a"), (3, "b")]


TYPES = {
    "b": (pa.bool_(), True),
    "i8": (pa.int8(), -128),
    "f": (pa.float32(), 1.5),
    "d": (pa.decimal128(38, 9), Decimal("-12345678901234567890.123456789")),
    "bin": (pa.binary(), b"\0\xff"),
    "day": (pa.date32(), dt.date(1, 1, 1)),
    "wall": (pa.timestamp("us"), dt.datetime(9999, 12, 31, 23, 59, 59, 999999)),
    "instant": (pa.timestamp("us", "UTC"), dt.datetime(2024, 1, 31, 1, 2, 3, 4, dt.UTC)),
    "list": (pa.list_(pa.struct([("at", pa.timestamp("us"))])), [{"at": dt.datetime(1960, 1, 2)}]),
    "map": (pa.map_(pa.string(), pa.int32()), [("k", 1), ("l", None)]),
}


@pytest.mark.parametrize("codec", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_every_type_and_codec(lake, hive, codec):
    row = pa.struct([(name, kind) for name, (kind, _) in TYPES.items()])
    full, empty = {name: value for name, (_, value) in TYPES.items()}, dict.fromkeys(TYPES)
    hive.events("delta_1_1_0/bucket_00000", inserts(1, [full, empty, full]), row, compression=codec)
    hive.events("delete_delta_2_2_0/bucket_00000", delete(2, 1, 0), row, compression=codec)
    assert hive.attach().select() == [tuple(empty.values()), tuple(full.values())]
    assert hive.select("map, i8", "WHERE b") == [(full["map"], -128)]
    lake.query(f"CREATE TABLE {hive.name}_hudi AS SELECT * FROM {hive.name}")
    assert Attached(lake, f"{hive.name}_hudi").select() == hive.select()


def test_a_wall_clock_follows_the_rules_of_the_writers_zone(hive):
    """A file holds the seconds since 2015 began in that zone, and summer time adds an hour."""
    times = pa.array([dt.datetime(2024, 1, 1, 12), dt.datetime(2024, 7, 1, 12)])
    data = hive.plain("000000_0", pa.table({"at": times, "id": [1, 2]}), compression="uncompressed")
    written = data.read_bytes()
    data.write_bytes(re.sub(b"GMT|UTC", b"CET", written))
    assert hive.attach().select("id, date_part('hour', at)") == [(1, 12), (2, 13)]
    data.write_bytes(re.sub(b"GMT|UTC", b"XYZ", written))
    assert hive.ids() == [1, 2]
    with refused("000000_0", "unknown time zone"):
        hive.select()


def test_nanoseconds_are_kept_as_text_or_refused(hive):
    hive.plain("000000_0", pa.table({"at": pa.array([1706697000_000000001], pa.timestamp("ns"))}))
    with refused("000000_0", "nanoseconds", "STRING"):
        hive.attach().select()
    assert hive.attach(columns="(at STRING)").select() == [("2024-01-31 10:30:00.000000001",)]


def test_what_cannot_be_read_right_is_refused_by_name(lake, hive):
    with refused("missing or empty"):
        hive.attach()
    hive.events("delta_1_1_0/bucket_00000", inserts(1, rows(1)))
    with refused("hive.txn.valid.writeids", "assume_committed"):
        hive.attach("'transactional' = 'true'")
    with refused("outside the warehouse"):
        lake.query(
            f"CREATE TABLE {hive.name} USING hive_acid LOCATION '{lake.folder / 'other'}'"
            f" TBLPROPERTIES ({ALL_COMMITTED})"
        )
    hive.attach()
    for sql in (
        "INSERT INTO {} VALUES (2, 'b')",
        "DELETE FROM {}",
        "SELECT _hoodie_file_name FROM {}",
    ):
        with refused("Hive"):
            lake.query(sql.format(hive.name))

    version_1 = [(UPDATE, 1, bucket_field(), 0, 2, rows(1, v="b")[0])]
    for make, cause in [
        (lambda: hive.events("delta_2_2/bucket_00000", version_1), "major compaction"),
        (lambda: hive.plain("delta_2.bak/000000_0", rows(2)), "is named neither"),
        (lambda: hive.plain("data/delta_2_2/000000_0", rows(2)), "further down"),
    ]:
        path = make()
        for attempt in hive.select, hive.attach:
            with refused(path.parent.name, cause):
                attempt()
        shutil.rmtree(path.parent)
        hive.attach()
    hive.file("delta_2_2/000000_0").write_text("2\x01b\n")
    with refused("000000_0", "only ORC and Parquet"):
        hive.select()


@pytest.mark.parametrize("codec", ["uncompressed", "zlib"])
def test_damage_is_named_and_never_costs_a_row(hive, codec):
    row = pa.struct([("v", pa.string()), ("l", pa.list_(pa.int32()))])
    values = [{"v": f"v{it % 3}", "l": list(range(it))} for it in range(9)]
    data = hive.events("delta_1_1_0/bucket_00000", inserts(1, values), row, compression=codec)
    whole = data.read_bytes()
    hive.attach(write_ids(1))
    for length in 1, 3, len(whole) // 2, len(whole) - 1:
        data.write_bytes(whole[:length])
        with refused(str(data), "DataLoss"):
            hive.select()

    # ORC has no checksums, so some damage only changes a value.
    errors = []
    for place in range(0, len(whole), int(os.environ.get("HIVE_DAMAGE_STEP", "5"))):
        data.write_bytes(whole[:place] + bytes([whole[place] ^ 0x7F]) + whole[place + 1 :])
        try:
            assert len(hive.select()) == len(values), place
        except FAILURE as error:
            errors.append(str(error))
    assert len(errors) > 10
    assert "panicked" not in hive.lake.log.read_text()
    assert [it for it in errors if str(data) not in it] == []
    shutil.rmtree(hive.folder)
    with refused(str(hive.folder), "DataLoss"):
        hive.select()


def test_a_file_of_several_pieces_is_read_once(lake, hive):
    count = 600_000
    table = pa.table({"id": range(count), "pad": pa.repeat(os.urandom(64), count)})
    data = hive.plain("000000_0", table, compression="uncompressed", stripe_size=4 << 20)
    assert data.stat().st_size > 32 << 20
    hive.events("delete_delta_1_1_0/bucket_00000", delete(1, 0, 5) + delete(1, 0, count - 2))
    total = count * (count - 1) // 2 - 5 - (count - 2)
    assert hive.attach().select("count(*), sum(id)") == [(count - 2, total)]
    assert "pieces=1," not in str(lake.query(f"EXPLAIN SELECT id FROM {hive.name}").to_pylist())
