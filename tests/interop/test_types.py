"""Every column type, with nulls and extremes, in base files and in logs."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

POINT = pa.struct([("x", pa.int32()), ("price", pa.decimal128(5, 2))])
POINT_SQL = "STRUCT<x: INT, price: DECIMAL(5,2)>"
FULL_POINT = {"x": -1, "price": Decimal("-999.99")}
EMPTY_POINT = {"x": None, "price": None}
FLOAT_MAX = 3.4028234663852886e38


def extremes(bits):
    return [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0]


def decimals(precision, scale):
    greatest = Decimal((0, (9,) * precision, -scale))
    values = [greatest, greatest.copy_negate(), Decimal((1, (5,), -scale))]
    return f"DECIMAL({precision},{scale})", pa.decimal128(precision, scale), values


def times(zone):
    return [
        datetime(1, 1, 1, tzinfo=zone),
        datetime(9999, 12, 31, 23, 59, 59, 999999, zone),
        datetime(1969, 12, 31, 23, 59, 59, 999999, zone),
    ]


# Each column is its SQL type, its Arrow type and three values.
SCALARS = [
    ("BOOLEAN", pa.bool_(), [False, True, False]),
    ("TINYINT", pa.int8(), extremes(8)),
    ("SMALLINT", pa.int16(), extremes(16)),
    ("INT", pa.int32(), extremes(32)),
    ("BIGINT", pa.int64(), extremes(64)),
    ("FLOAT", pa.float32(), [FLOAT_MAX, float("nan"), -0.0]),
    ("DOUBLE", pa.float64(), [5e-324, float("-inf"), float("nan")]),
    decimals(1, 0),
    decimals(9, 2),
    decimals(18, 18),
    decimals(38, 10),
    ("STRING", pa.string(), ["", "서울 😀 \0 '\"\\", "x" * 70_000]),
    ("BINARY", pa.binary(), [b"", b"\x00\xff", b"#HUDI#"]),
    ("DATE", pa.date32(), [date(1, 1, 1), date(9999, 12, 31), date(1582, 10, 10)]),
    ("TIMESTAMP", pa.timestamp("us", "UTC"), times(UTC)),
]
NESTED = [
    ("ARRAY<STRING>", pa.list_(pa.string()), [[], [None], ["a", None, ""]]),
    ("ARRAY<ARRAY<INT>>", pa.list_(pa.list_(pa.int32())), [[[]], [None, [1]], [[None, 2], [3]]]),
    (POINT_SQL, POINT, [FULL_POINT, EMPTY_POINT, FULL_POINT]),
    (f"ARRAY<{POINT_SQL}>", pa.list_(POINT), [[], [None, EMPTY_POINT], [FULL_POINT]]),
    ("MAP<STRING, INT>", pa.map_(pa.string(), pa.int32()), [{}, {"": None}, {"b": 1, "a": 2}]),
    (
        f"MAP<STRING, {POINT_SQL}>",
        pa.map_(pa.string(), POINT),
        [{}, {"a": None}, {"é": FULL_POINT}],
    ),
]
LOCAL_TIME = [("TIMESTAMP_NTZ", pa.timestamp("us"), times(None))]


@pytest.mark.parametrize(
    ("columns", "hudi_rs_limit"),
    [
        pytest.param(SCALARS, None, id="scalars"),
        pytest.param(NESTED, None, id="nested"),
        pytest.param(LOCAL_TIME, "it panics on local-timestamp-micros", id="ntz"),
    ],
)
def test_values_come_back_unchanged(create, kind, columns, hudi_rs_limit):
    declared = ", ".join(f"c{number} {sql}" for number, (sql, _, _) in enumerate(columns))
    table = create(kind, f"id INT, {declared}", ordering=None)
    values = [*zip(*(values for _, _, values in columns), strict=True), (None,) * len(columns)]

    def write(ids):
        arrays = {
            f"c{number}": pa.array([*column_values, None], arrow)
            for number, (_, arrow, column_values) in enumerate(columns)
        }
        table.ingest(pa.table({"id": ids, **arrays}))
        return {key: (key, *row) for key, row in zip(ids, values, strict=True)}

    # Every value is then carried over in a base file, and is also an update or a new key.
    rows = write([0, 1, 2, 3]) | write([4, 5, 6, 7])
    if kind == "mor":
        table.compact()
    rows |= write([7, 4, 8, 5])
    table.expect_before_and_after_compaction(rows.values(), hudi_rs_limit=hudi_rs_limit)


def test_not_null_columns(create, kind):
    table = create(kind, "id INT NOT NULL, v STRING NOT NULL, ts BIGINT NOT NULL")
    table.insert("(1, 'a', 1), (2, 'b', 1), (3, 'c', 1)")
    table.insert("(1, '', 2), (4, 'd', 2)")
    table.write("DELETE FROM {t} WHERE id = 2")
    table.expect_before_and_after_compaction([(1, "", 2), (3, "c", 1), (4, "d", 2)])


@pytest.mark.parametrize(
    ("sql", "low", "high"),
    [
        ("BOOLEAN", False, True),
        ("TINYINT", -1, 1),
        ("DOUBLE", -1.5, 0.25),
        ("DECIMAL(10,2)", Decimal("-0.05"), Decimal("0.01")),
        ("STRING", "\uffff", "😀"),  # in Java's own order these are the other way round
        ("DATE", date(1969, 12, 31), date(2026, 1, 1)),
        ("TIMESTAMP", datetime(1969, 12, 31, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC)),
    ],
)
def test_readers_order_by_each_type_as_grebe_does(create, sql, low, high):
    table = create("mor", f"id INT, v STRING, ts {sql}")
    table.ingest(pa.table({"id": [1, 2, 3], "v": ["old"] * 3, "ts": [low, high, high]}))
    table.ingest(pa.table({"id": [1, 2, 3], "v": ["new"] * 3, "ts": [high, low, high]}))
    table.expect([(1, "new", high), (2, "old", high), (3, "new", high)])


def test_several_ordering_fields_compare_left_to_right(create):
    table = create("mor", "id INT, a INT, b STRING", ordering="a,b")
    table.insert("(1, 1, 'z'), (2, 2, 'b'), (3, 2, 'b')")
    table.insert("(1, 2, 'a'), (2, 2, 'a'), (3, 2, 'c')")
    rows = [(1, 2, "a"), (2, 2, "b"), (3, 2, "c")]
    table.expect(rows, hudi_rs_limit="it takes only one ordering field")
