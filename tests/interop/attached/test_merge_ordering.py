"""The same MERGE statements, with late rows, run by Spark and by Grebe."""

COLUMNS = "id INT, ts INT, v STRING"
FILL = "INSERT INTO {t} VALUES " + ", ".join(f"({key}, 5, 'old')" for key in range(1, 7))


def merge(rows, clauses, columns="id, ts, v"):
    source = f"SELECT * FROM (VALUES {rows}) AS given ({columns})"
    return f"MERGE INTO {{t}} t USING ({source}) s ON t.id = s.id {clauses}"


def run_on_both(new_table, our_kind, sparks_kind, statements):
    ours = new_table().create_in_grebe(our_kind, COLUMNS)
    theirs = new_table().create_in_spark(sparks_kind, COLUMNS)
    for sql in [FILL, *statements]:
        ours.in_grebe(sql)
        theirs.in_spark(sql)
    return ours.agreed_rows(), theirs.spark_rows()


def test_a_late_update_leaves_the_newer_row(new_table, kind):
    upsert = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    computed = "WHEN MATCHED THEN UPDATE SET v = 'computed', ts = s.ts + s.step"
    statements = [
        merge("(1, 4, 'late'), (2, 5, 'tie'), (3, 6, 'new'), (7, 1, 'added')", upsert),
        merge("(4, 4, 10), (5, 9, -8)", computed, "id, ts, step"),
    ]
    ours, theirs = run_on_both(new_table, kind, kind, statements)
    assert ours == theirs
    assert [v for _, _, v in ours] == ["old", "tie", "new", "computed", "old", "old", "added"]


DELETE = "WHEN MATCHED THEN DELETE"


def test_a_late_delete_leaves_the_newer_row_as_on_sparks_merge_on_read(new_table, kind):
    renamed = (
        "WHEN MATCHED AND s.op = 'set' THEN UPDATE SET v = s.op, ts = s.seen "
        "WHEN MATCHED AND s.op = 'del' THEN DELETE"
    )
    statements = [
        merge("(1, 4, ''), (2, 5, ''), (3, 6, ''), (4, NULL, '')", DELETE),
        merge("(5, 4, 'del'), (6, 6, 'del')", renamed, "id, seen, op"),
    ]
    ours, theirs = run_on_both(new_table, kind, "mor", statements)
    assert ours == theirs == [(1, 5, "old"), (5, 5, "old")]


def test_sparks_copy_on_write_lets_a_late_delete_through(new_table):
    """Spark's two table types disagree. Grebe's must not, so it follows the one that keeps rows."""
    ours, theirs = run_on_both(new_table, "cow", "cow", [merge("(1, 4, '')", DELETE)])
    assert ours == [(1, 5, "old"), *theirs]
