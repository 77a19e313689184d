"""Snapshot, read-optimized, incremental and time-travel queries of one history."""

from readers import READ_OPTIMIZED, as_of, incremental

# What a step writes, and the snapshot after it.
STEPS = [
    ("A B C D E", "A B C D E"),
    ("A' D'", "A' B C D' E"),
    ("A'' E' F", "A'' B C D' E' F"),
]


def rows(versions):
    """A'' is the row with key A, changed twice."""
    return [(version[0], version.count("'")) for version in versions.split()]


def test_each_kind_of_query_at_each_step(create, kind):
    table = create(kind, "id STRING, ts BIGINT")
    table.expect([])
    history = []
    for written, snapshot in STEPS:
        before = table.last_completion()
        table.insert(", ".join(map(repr, rows(written))))
        changes = incremental(before, table.last_completion())
        table.expect(rows(snapshot))
        table.expect(rows(written), changes)
        table.expect(rows(STEPS[0][1] if kind == "mor" else snapshot), READ_OPTIMIZED)
        history.append((table.timeline()[-1]["requested_time"], changes))

    if kind == "mor":
        before = table.last_completion()
        table.compact()
        table.expect(rows(STEPS[-1][1]))
        table.expect(rows(STEPS[-1][1]), READ_OPTIMIZED)
        table.expect([], incremental(before, table.last_completion()))

    for (written, snapshot), (instant, changes) in zip(STEPS, history, strict=True):
        table.expect(rows(snapshot), as_of(instant))
        table.expect(rows(written), changes)


def test_changes_over_several_commits_are_the_rows_as_they_stand_at_the_end(create, kind):
    table = create(kind)
    table.insert("(1, 'a', 1), (2, 'b', 1), (3, 'c', 1)")
    start = table.last_completion()
    table.insert("(1, 'gone', 2), (2, 'first', 2), (4, 'new', 2)")
    table.insert("(2, 'second', 3)")
    table.write("DELETE FROM {t} WHERE id = 1")
    table.expect([(2, "second", 3), (4, "new", 2)], incremental(start, table.last_completion()))
