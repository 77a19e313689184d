"""Changes of schema by either engine, as both then read them."""

from decimal import Decimal

from readers import as_of
from shared_table import SCHEMA_ON_READ

OPTION = "hoodie.schema.on.read.enable"


def alter(table, change):
    """Gives the text of the statement's result."""
    return str(table.in_grebe(f"ALTER TABLE {{t}} {change}").to_pylist())


def test_a_widened_decimal(table, kind):
    table.create_in_grebe(kind, "id INT, ts BIGINT, v DECIMAL(10,2)")
    table.in_grebe("INSERT INTO {t} VALUES (1, 1, 345.67), (2, 1, 0), (3, 1, 7.5)")
    table.in_grebe("INSERT INTO {t} VALUES (2, 1, -0.05)")
    assert OPTION not in alter(table, "ALTER COLUMN v TYPE DECIMAL(20,4)")
    table.in_grebe("INSERT INTO {t} VALUES (1, 2, 345.6789)")
    rows = [(1, 2, Decimal("345.6789")), (2, 1, Decimal("-0.0500")), (3, 1, Decimal("7.5000"))]
    table.expect(rows)
    table.detach()
    table.write_in_spark("SELECT 4 id, 1L ts, CAST(1 AS DECIMAL(20,4)) v")
    table.attach().expect([*rows, (4, 1, Decimal("1.0000"))])


def test_a_rename_to_a_dropped_name(table, kind):
    table.create_in_grebe(kind, "id INT, ts BIGINT, a STRING, b STRING, at TIMESTAMP_NTZ")
    table.in_grebe("INSERT INTO {t} (id, ts, a, b) VALUES (1, 1, 'keep', 'gone'), (2, 1, '', '')")
    table.in_grebe("UPDATE {t} SET a = 'logged' WHERE id = 2")
    before, _ = table.commits()[-1]
    assert OPTION not in alter(table, "DROP COLUMN b")
    result = alter(table, "RENAME COLUMN a TO b")
    assert OPTION in result
    assert "REWRITE" in result
    rows = [(None, "keep", 1, 1), (None, "logged", 2, 1)]
    table.expect(rows, **SCHEMA_ON_READ)
    assert table.grebe_rows(where="b = 'keep'") == rows[:1]
    table.expect([("keep", None, "gone", 1, 1), ("logged", None, "", 2, 1)], as_of(before))

    table.detach()
    table.attach().in_grebe("INSERT INTO {t} (id, ts, b) VALUES (3, 1, 'new')")
    table.expect([*rows, (None, "new", 3, 1)], **SCHEMA_ON_READ)
    alter(table, "REWRITE")
    table.expect([*rows, (None, "new", 3, 1)])


def test_a_rename_outlives_the_archival_of_its_commit(table):
    keep = {"hoodie.keep.min.commits": "2", "hoodie.keep.max.commits": "3"}
    table.create_in_grebe("cow", "id INT, ts BIGINT, a STRING, p INT", partition="p", **keep)
    table.in_grebe("INSERT INTO {t} VALUES (1, 1, 'old', 1)")
    alter(table, "RENAME COLUMN a TO b")
    renamed, _ = table.commits()[-1]
    for ts in range(5):
        table.in_grebe(f"INSERT INTO {{t}} VALUES (2, {ts}, 'new', 2)")
    table.in_grebe("CALL run_clean(table => '{t}', retain_commits => 1)")
    assert not table.files(f"{renamed}*commit")
    table.expect([("old", 1, 1, 1), ("new", 2, 2, 4)], **SCHEMA_ON_READ)
    table.detach()
    table.write_in_spark("SELECT 3 id, 1L ts, 'spark' b, 1 p", **SCHEMA_ON_READ)
    rows = [("old", 1, 1, 1), ("new", 2, 2, 4), ("spark", 3, 1, 1)]
    table.attach().expect(rows, **SCHEMA_ON_READ)


def test_every_widening_and_nested_changes_over_logs(table):
    table.create_in_grebe(
        "mor",
        "id INT, ts INT, a INT, b INT, c INT, d BIGINT, e FLOAT, f BIGINT, "
        "s STRUCT<x: INT, y: STRING>, u ARRAY<STRUCT<x: INT>>",
    )
    row = "1, 2, 3, 4, 5, 1.1, 6, named_struct('x', 7, 'y', 'y'), array(named_struct('x', 8))"
    table.in_grebe(f"INSERT INTO {{t}} VALUES (1, {row}), (2, {row})")
    table.in_grebe(f"INSERT INTO {{t}} VALUES (2, {row})")
    widened = {"ts": "BIGINT", "a": "DOUBLE", "b": "STRING", "c": "DECIMAL(12,2)", "d": "STRING"}
    widened |= {"e": "DOUBLE", "f": "DECIMAL(20,0)", "s.x": "BIGINT"}
    changes = [f"ALTER COLUMN {name} TYPE {to}" for name, to in widened.items()]
    changes += ["ADD COLUMNS (s.z STRING, u.element.w INT, z STRING)", "DROP COLUMN s.y"]
    for change in changes:
        assert OPTION not in alter(table, change)

    def rows(field):
        front = (2.0, "3", Decimal("4.00"), "5", 1.1, Decimal(6))
        return [
            (*front, key, {field: 7, "z": None}, 1, [{"x": 8, "w": None}], None) for key in [1, 2]
        ]

    table.expect(rows("x"))
    assert OPTION in alter(table, "RENAME COLUMN s.x TO y")
    table.expect(rows("y"), **SCHEMA_ON_READ)
    table.in_grebe("ALTER TABLE {t} COMPACT 'major' AND WAIT")
    table.expect(rows("y"), **SCHEMA_ON_READ)


def test_sparks_own_changes_are_followed_and_carried_on(table):
    table.create_in_spark("mor", "id INT, ts BIGINT, a STRING, b STRING, n INT").attach()
    table.in_spark("INSERT INTO {t} VALUES (1, 1, 'keep', 'gone', 1), (2, 1, '', '', 2)")
    table.write_in_spark("SELECT 2 id, 2L ts, 'logged' a, 'gone' b, 3 n, nullif('added', '') c")
    by_name = [("keep", "gone", None, 1, 1, 1), ("logged", "gone", "added", 2, 3, 2)]
    table.expect(by_name)
    (first, _), (second, _) = table.commits()

    table.register_in_spark()
    dropping = {"hoodie.datasource.write.schema.allow.auto.evolution.column.drop": "true"}
    table.in_spark(
        "ALTER TABLE {t} DROP COLUMN b",
        "ALTER TABLE {t} RENAME COLUMN a TO b",
        "ALTER TABLE {t} ALTER COLUMN n TYPE BIGINT",
        **SCHEMA_ON_READ | dropping,
    )
    table.expect([row[:1] + row[2:] for row in by_name], **SCHEMA_ON_READ)
    table.expect([("keep", "gone", 1, 1, 1), ("", "", 2, 2, 1)], as_of(first))
    table.expect(by_name, as_of(second))

    alter(table, "RENAME COLUMN c TO a")
    table.in_grebe("UPDATE {t} SET a = 'grebe' WHERE id = 1")
    rows = [("grebe", "keep", 1, 1, 1), ("added", "logged", 2, 3, 2)]
    table.expect(rows, **SCHEMA_ON_READ)
