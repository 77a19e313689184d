"""Histories that other systems have got wrong, with and without a compaction between steps."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier

import pyarrow as pa
import pytest
from adbc_driver_manager import ProgrammingError
from readers import as_of, incremental
from table import WITH_PARTITION

MERGE = """
    MERGE INTO {t} AS t USING (SELECT * FROM (VALUES %s) AS v (id, v, ts)) AS s ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET v = 'matched', ts = s.ts
    WHEN NOT MATCHED THEN INSERT *
"""


@pytest.fixture(params=["cow", "mor", "compacting"])
def kind(request):
    return request.param


@pytest.fixture
def table(create, kind):
    return create(kind)


@pytest.fixture
def table_wide(create, kind):
    return create(kind, f"{WITH_PARTITION}, PRIMARY KEY (id)", key=None, partition="p")


def delete_event(key, ts):
    return pa.table({"id": [key], "ts": [ts], "_hoodie_is_deleted": [True]})


def test_a_late_row_is_no_change(table):
    table.insert("(1, 'new', 10)")
    before = table.last_completion()
    table.insert("(1, 'old', 9)")
    table.expect([], incremental(before, table.last_completion()))
    table.expect([(1, "new", 10)])


def test_delete_events_obey_ordering(table):
    table.ingest(delete_event(2, ts=3))
    table.insert("(2, 'b', 1)")
    table.insert("(1, 'a', 3), (3, 'c', 3)")
    table.ingest(delete_event(1, ts=1))
    table.ingest(delete_event(3, ts=4))
    table.expect([(1, "a", 3)])


def test_a_deleted_key_comes_back_with_a_lower_ordering_value(table):
    table.insert("(1, 'in the base file', 5)")
    table.insert("(2, 'in a log', 5)")
    table.write("DELETE FROM {t} WHERE id IN (1, 2)")
    table.insert("(1, 'b', 1), (2, 'b', 1)")
    table.expect([(1, "b", 1), (2, "b", 1)])


def test_update_lowers_an_ordering_value(table):
    table.insert("(1, 'in the base file', 5), (2, 'a', 1), (3, 'a', 5)")
    table.insert("(2, 'over a lower base row', 7), (3, 'over a higher one', 7), (4, 'new', 7)")
    before = table.last_completion()
    assert table.write("UPDATE {t} SET v = 'low', ts = 2") == 4
    lowered = [(key, "low", 2) for key in [1, 2, 3, 4]]
    table.expect(lowered)
    table.expect(lowered, incremental(before, table.last_completion()))
    table.insert("(1, 'next', 3), (2, 'next', 3), (3, 'next', 3), (4, 'late', 1)")
    table.expect([(1, "next", 3), (2, "next", 3), (3, "next", 3), (4, "low", 2)])


def test_merge_does_not_match_a_deleted_row(table):
    table.insert("(1, 'a', 1), (2, 'b', 1)")
    table.write("DELETE FROM {t} WHERE id = 1")
    table.write(MERGE % "(1, 'inserted', 2), (2, 'x', 2)")
    table.expect([(1, "inserted", 2), (2, "matched", 2)])


def test_merge_refuses_two_updates_of_one_row(table):
    table.insert("(1, 'a', 1)")
    with pytest.raises(ProgrammingError, match="INVALID_ARGUMENT"):
        table.write(MERGE % "(1, 'x', 2), (1, 'y', 3), (2, 'z', 3)")
    table.expect([(1, "a", 1)])


def test_a_row_moves_between_partitions_under_a_table_wide_key(table_wide):
    for ts, partition in enumerate("abc"):
        table_wide.insert(f"(1, 'moved', {ts}, '{partition}')")
    table_wide.expect([(1, "moved", 2, "c")])
    table_wide.insert("(1, 'late', 0, 'b')")
    table_wide.write("UPDATE {t} SET v = 'back', p = 'a'")
    table_wide.expect([(1, "back", 2, "a")])


def test_two_clients_write_one_new_key_at_once(table):
    both_ready = Barrier(2)

    def write(ts):
        with table.server.connect() as connection, connection.cursor() as cursor:
            both_ready.wait(timeout=60)
            cursor.execute(f"INSERT INTO {table.name} VALUES (7, 'v{ts}', {ts})")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [2, 1]))
    table.after_write()
    table.expect([(7, "v2", 2)])


def test_composite_keys_are_never_confused(create, kind):
    table = create(kind, "a STRING, b STRING, ts INT", key="a,b")
    table.insert("('1', 'x,y', 1)")
    table.insert("('1', 'x,y', 2)")
    with pytest.raises(ProgrammingError, match="cannot be part of a key"):
        table.insert("('1,b:2', '3', 3)")
    table.insert("('1', '2,b:3', 4)")
    table.expect([("1", "x,y", 2), ("1", "2,b:3", 4)])


def test_awkward_partition_values(create, kind):
    table = create(kind, "id INT, ts INT, p STRING", partition="p")
    values = ["x", "x/", "x/y", "x=", "x%", "x y", "..", "서울", "", None]
    outside = set(table.path.parent.iterdir())
    for ts in [1, 2]:
        table.ingest(pa.table({"id": range(10), "ts": [ts] * 10, "p": values}))
    assert set(table.path.parent.iterdir()) == outside
    rows = [(key, 2, value) for key, value in enumerate(values)]
    # Spark takes the value from the folder, which '' shares with NULL.
    table.expect(rows, spark_rows=[(key, ts, value or None) for key, ts, value in rows])


def test_timestamps_in_two_units_order_as_times(create, kind):
    table = create(kind, "id INT, ts TIMESTAMP")

    def at(micros):
        return datetime(2026, 1, 1, 0, 0, 0, micros, UTC)

    for unit, times in [("ms", [at(2000), at(2000)]), ("us", [at(1999), at(2001)])]:
        table.ingest(pa.table({"id": [1, 2], "ts": pa.array(times, pa.timestamp(unit, "UTC"))}))
    table.expect([(1, at(2000)), (2, at(2001))])


def test_delete_removes_just_the_rows_that_it_names(table):
    table.insert("(1, 'a', 1), (2, 'b', 1), (3, 'b', 1)")
    assert table.write("DELETE FROM {t} WHERE false") == 0
    assert table.write("DELETE FROM {t} WHERE id IN (SELECT id FROM {t} WHERE v = 'b')") == 2
    table.expect([(1, "a", 1)])


@pytest.mark.parametrize("statement", ["DELETE FROM {t}", "TRUNCATE TABLE {t}"])
def test_a_table_is_emptied_and_filled_again(table, statement):
    table.insert("(1, 'a', 5)")
    table.insert("(2, 'b', 5)")
    table.write(statement)
    table.expect([])
    table.insert("(1, 'again', 1)")
    table.expect([(1, "again", 1)])


def test_overwrite_replaces_a_partition_or_the_table(create, kind):
    table = create(kind, WITH_PARTITION, partition="p")
    table.insert("(1, 'a', 5, 'x'), (2, 'b', 5, 'y')")
    table.insert("(3, 'c', 5, 'x')")
    table.write("INSERT OVERWRITE {t} PARTITION (p = 'x') VALUES (1, 'A', 1)")
    rows = [(1, "A", 1, "x"), (2, "b", 5, "y")]
    table.expect(rows)
    before = table.timeline()[-1]["requested_time"]
    table.write("INSERT OVERWRITE {t} VALUES (4, 'd', 1, 'z')")
    table.expect([(4, "d", 1, "z")])
    table.expect(rows, as_of(before))


def test_overwriting_a_partition_takes_a_table_wide_key_from_another(table_wide):
    table_wide.insert("(1, 'a', 1, 'x'), (2, 'b', 1, 'y'), (3, 'c', 1, 'y')")
    table_wide.write("INSERT OVERWRITE {t} PARTITION (p = 'x') VALUES (2, 'B', 2)")
    table_wide.expect([(2, "B", 2, "x"), (3, "c", 1, "y")])
