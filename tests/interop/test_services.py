"""What other readers see after each table service, and Spark's own services on the result."""

import json

import pytest
from readers import READ_OPTIMIZED, as_of, in_order, incremental, read_with_spark
from table import WITH_PARTITION

BY_HAND = {"hoodie.clean.automatic": "false", "hoodie.archive.automatic": "false"}
SHORT_TIMELINE = {
    "hoodie.clean.automatic": "false",
    "hoodie.keep.min.commits": "1",
    "hoodie.keep.max.commits": "2",
}
CLEANED = "Cleaner cleaned up the timestamp of interest"
IGNORES_HISTORY = "hudi-rs does not read archived instants"


def minor(table):
    table.query("ALTER TABLE {t} COMPACT 'minor' AND WAIT")


def call(table, procedure, arguments=""):
    return table.query(f"CALL {procedure}(table => '{{t}}'{arguments and ', '}{arguments})")


def clean(table, commits=1):
    """Also archives, if that is due."""
    call(table, "run_clean", f"retain_commits => {commits}")


def commits(table):
    return [it for it in table.timeline() if it["action"].endswith("commit")]


def last_commit(table):
    return commits(table)[-1]["requested_time"]


def on_storage(table, pattern):
    return [path for path in table.path.rglob(pattern) if ".hoodie" not in path.parts]


def is_archived(table, instant):
    return not any((table.path / ".hoodie" / "timeline").glob(f"{instant}*"))


def history_levels(table):
    history = table.path / ".hoodie" / "timeline" / "history"
    manifest = history / f"manifest_{(history / '_version_').read_text()}"
    names = [file["fileName"] for file in json.loads(manifest.read_text())["files"]]
    return [int(name.removesuffix(".parquet")[-1]) for name in names]


def write_history(table):
    """Updates, deletes and lowered ordering values, of keys in the base file and in logs."""
    table.insert("(1, 'base', 1), (2, 'base', 1), (3, 'base', 1), (4, 'base', 1)")
    table.insert("(1, 'high', 9), (5, 'high', 9), (6, 'brief', 1), (7, 'log', 1)")
    table.write("UPDATE {t} SET v = 'low', ts = 2 WHERE id IN (1, 5)")
    table.write("DELETE FROM {t} WHERE id IN (2, 6)")
    return [(1, "low", 2), (3, "base", 1), (4, "base", 1), (5, "low", 2), (7, "log", 1)]


class SparkCopy:
    """A copy of a table, for Spark's procedures."""

    def __init__(self, table, folder):
        self.spark, self.name, self.path = table.spark, table.name, table.copy_to(folder)
        self.spark.sql(f"CREATE TABLE {self.name} USING hudi LOCATION '{self.path}'")

    def call(self, procedure, arguments=""):
        sql = f"CALL {procedure}(table => '{self.name}'{arguments and ', '}{arguments})"
        return self.spark.sql(sql).collect()

    def expect(self, rows):
        assert read_with_spark(self.spark, self.path) == in_order(rows)


def test_minor_compaction(create):
    table = create("mor", **BY_HAND)
    rows = write_history(table)
    _, first, second, *_ = commits(table)
    end = table.last_completion()
    minor(table)
    assert table.log_count() == 1
    table.expect(rows)
    table.expect([(id, "base", 1) for id in range(1, 5)], READ_OPTIMIZED)
    table.expect(rows, as_of(last_commit(table)))
    table.expect([], incremental(end, table.last_completion()))
    logged = [(1, "low", 2), (5, "low", 2), (7, "log", 1)]
    table.expect(logged, incremental(first["completion_time"], table.last_completion()))
    written = [(1, "high", 9), (5, "high", 9), (6, "brief", 1), (7, "log", 1)]
    table.expect(written, incremental(first["completion_time"], second["completion_time"]))
    base = [(id, "base", 1) for id in [2, 3, 4]]
    table.expect(written + base, as_of(second["requested_time"]))

    table.insert("(1, 'between', 3), (2, 'back', 1), (6, 'back', 0)")
    table.write("DELETE FROM {t} WHERE id IN (3, 7)")
    rows = [(1, "between", 3), (2, "back", 1), (4, "base", 1), (5, "low", 2), (6, "back", 0)]
    table.expect(rows)
    minor(table)
    table.expect(rows)

    assert len(on_storage(table, "*.log.*")) == 7
    table.insert("(8, 'last', 1)")
    clean(table)
    assert len(on_storage(table, "*.log.*")) == 2
    table.expect_before_and_after_compaction([*rows, (8, "last", 1)])


def test_a_merged_log_is_right_with_any_one_older_log_left(create, spark, tmp_path):
    table = create("mor", **BY_HAND)
    rows = write_history(table)
    older = [path.name for path in on_storage(table, "*.log.*")]
    minor(table)
    assert len(older) == 3
    for number, kept in enumerate(older):
        copy = table.copy_to(tmp_path / str(number))
        for name in set(older) - {kept}:
            (copy / name).unlink()
        assert read_with_spark(spark, copy) == in_order(rows)


def test_minor_compaction_keeps_positions_and_survives_changes_that_cancel_out(create):
    table = create("mor", WITH_PARTITION, partition="p", **BY_HAND)
    table.insert("(1, 'a', 1, 'x'), (2, 'b', 1, 'x'), (3, 'c', 1, 'x'), (4, 'd', 1, 'y')")
    table.insert("(3, 'C', 2, 'x'), (5, 'brief', 1, 'y')")
    table.insert("(1, 'A', 2, 'x')")
    table.write("DELETE FROM {t} WHERE id IN (2, 5)")
    minor(table)
    table.insert("(6, 'e', 1, 'z')")
    clean(table)
    assert len(on_storage(table, "*.log.*")) == 2
    table.expect([(1, "A", 2, "x"), (3, "C", 2, "x"), (4, "d", 1, "y"), (6, "e", 1, "z")])


@pytest.mark.parametrize("service", ["minor", "major", "clustering"])
def test_spark_reads_past_a_service_that_is_pending(create, spark, tmp_path, service):
    table = create("mor", **BY_HAND)
    rows = write_history(table)
    if service == "clustering":
        call(table, "run_clustering", "order => 'v'")
    else:
        table.query(f"ALTER TABLE {{t}} COMPACT '{service}' AND WAIT")
    instant = last_commit(table)
    if service != "clustering":
        table.insert("(3, 'later', 2)")
        rows[1] = (3, "later", 2)
    copy = table.copy_to(tmp_path)
    (completed,) = (copy / ".hoodie" / "timeline").glob(f"{instant}_*")
    completed.unlink()
    assert read_with_spark(spark, copy) == in_order(rows)


def test_cleaning(create, spark, kind):
    table = create("cow" if kind == "cow" else "compacting", **BY_HAND)
    for ts in range(1, 5):
        table.insert(f"(1, 'v{ts}', {ts}), ({ts + 1}, 'new', 1)")
    files = len(on_storage(table, "*.parquet"))
    clean(table, 2)
    assert len(on_storage(table, "*.parquet")) < files
    *_, cleaned, _, kept, last = commits(table)
    rows = [(1, "v4", 4), *((id, "new", 1) for id in range(2, 6))]
    table.expect(rows)
    table.expect(rows, READ_OPTIMIZED)
    if kind == "cow":
        table.expect([(1, "v3", 3), *rows[1:4]], as_of(kept["requested_time"]))
        changes = incremental(kept["completion_time"], last["completion_time"])
        table.expect([(1, "v4", 4), (5, "new", 1)], changes)
    else:
        table.expect(rows, as_of(kept["requested_time"]))
    with pytest.raises(Exception, match=CLEANED):
        read_with_spark(spark, table.path, as_of(cleaned["requested_time"]))


def test_archival(create, tmp_path, kind):
    table = create(kind, **SHORT_TIMELINE)
    rows = write_history(table)
    start = table.last_completion()
    later = [(id, "later", 1) for id in range(10, 46)]
    for row in later:
        table.insert(repr(row))
        clean(table, 100)
    assert max(history_levels(table)) >= 2
    assert is_archived(table, commits(table)[-4]["requested_time"])
    # On merge-on-read, these rows are in logs whose instants are archived.
    table.expect(rows + later)
    table.expect(later, incremental(start, table.last_completion()), hudi_rs_limit=IGNORES_HISTORY)

    copy = SparkCopy(table, tmp_path)
    everything = "limit => 100, start_ts => '2000', end_ts => '3000'"
    shown = copy.call("show_commits") + copy.call("show_archived_commits", everything)
    assert {it.commit_time for it in shown} == {it["requested_time"] for it in commits(table)}

    if kind == "mor":
        minor(table)
        table.insert("(1, 'over a merged log', 3)")
        table.compact()
        table.insert("(2, 'over a new base file', 1)")
        compaction = commits(table)[-2]["requested_time"]
        for row in later[:3]:
            table.insert(repr(row))
            clean(table, 100)
        assert is_archived(table, compaction)
        table.expect(
            [(1, "over a merged log", 3), (2, "over a new base file", 1), *rows[1:], *later]
        )


def test_clustering(create, kind):
    # Nothing is archived until the commit after the clustering.
    table = create(kind, **{**SHORT_TIMELINE, "hoodie.keep.max.commits": "6"})
    rows = write_history(table)
    before, start = last_commit(table), commits(table)[-3]["completion_time"]
    replaced = on_storage(table, "*.parquet")
    end = table.last_completion()
    call(table, "run_clustering", "order => 'v,id'")
    clustering = last_commit(table)
    table.expect(rows)
    table.expect(rows, READ_OPTIMIZED)
    table.expect(rows, as_of(before))
    table.expect([], incremental(end, table.last_completion()))
    table.expect([(1, "low", 2), (5, "low", 2)], incremental(start, table.last_completion()))

    for ts in range(2, 12):
        table.insert(f"(3, 'later', {ts})")
        clean(table)
    assert is_archived(table, clustering)
    assert not any(path.exists() for path in replaced)
    rows[1] = (3, "later", 11)
    table.expect(rows)


def test_savepoint_and_restore(create, tmp_path, kind):
    table = create(kind, **BY_HAND)
    saved_rows = write_history(table)
    saved = last_commit(table)
    call(table, "create_savepoint")
    table.insert("(1, 'undone', 3), (8, 'undone', 1)")
    if kind == "mor":
        minor(table)
        table.compact()
    call(table, "run_clustering", "order => 'v'")
    table.write("DELETE FROM {t} WHERE id = 3")
    table.expect(saved_rows, as_of(saved))
    clean(table)
    table.expect([(1, "undone", 3), *saved_rows[2:], (8, "undone", 1)])
    # Unlike Grebe, Spark makes no exception for a savepoint.
    with pytest.raises(Exception, match=CLEANED):
        read_with_spark(table.spark, table.path, as_of(saved))

    copy = SparkCopy(table, tmp_path)
    assert [it.savepoint_time for it in copy.call("show_savepoints")] == [saved]
    copy.call("run_clean", "retain_commits => 1")
    copy.call("rollback_to_savepoint", f"instant_time => '{saved}'")
    copy.expect(saved_rows)

    call(table, "rollback_to_savepoint", f"instant_time => '{saved}'")
    table.expect(saved_rows)
    start = table.last_completion()
    table.insert("(8, 'anew', 0)")
    table.expect([*saved_rows, (8, "anew", 0)])
    table.expect([(8, "anew", 0)], incremental(start, table.last_completion()))


def test_drop_partition(create, kind):
    table = create(kind, WITH_PARTITION, partition="p", **SHORT_TIMELINE)
    table.insert("(1, 'a', 1, 'x'), (2, 'b', 1, 'y')")
    table.insert("(1, 'A', 5, 'x')")
    before = last_commit(table)
    table.query("ALTER TABLE {t} DROP PARTITION (p = 'x')")
    drop = last_commit(table)
    table.expect([(2, "b", 1, "y")])
    table.expect([(1, "A", 5, "x"), (2, "b", 1, "y")], as_of(before))

    for ts in range(2, 6):
        table.insert(f"(2, 'B', {ts}, 'y')")
        clean(table)
    assert is_archived(table, drop)
    table.expect([(2, "B", 5, "y")])
    table.insert("(1, 'back', 1, 'x')")
    table.expect([(1, "back", 1, "x"), (2, "B", 5, "y")])


def test_sparks_own_services_work_after_all_of_ours(create, spark, tmp_path, kind):
    """The first round ends up in the history, and the second stays on the active timeline."""
    table = create(kind, WITH_PARTITION, partition="p", **SHORT_TIMELINE)
    for ts in [10, 20]:
        table.insert(f"(1, 'a', {ts}, 'x'), (2, 'b', {ts}, 'x'), (3, 'c', {ts}, 'y')")
        clean(table)
        call(table, "create_savepoint")
        table.insert("(9, 'undone', 1, 'x')")
        call(table, "rollback_to_savepoint")
        table.query("ALTER TABLE {t} DROP PARTITION (p = 'y')")
        call(table, "run_clustering", "order => 'id'")
        table.insert(f"(1, 'A', {ts + 1}, 'x'), (4, 'd', {ts}, 'x')")
        table.write("DELETE FROM {t} WHERE id = 2")
        if kind == "mor":
            minor(table)
        if ts == 10:
            call(table, "delete_savepoint")
    rows = [(1, "A", 21, "x"), (4, "d", 20, "x")]
    table.expect(rows)

    copy = SparkCopy(table, tmp_path)
    active = [it["requested_time"] for it in commits(table)]
    active = [instant for instant in active if not is_archived(table, instant)]
    assert len(active) < len(commits(table))
    assert sorted(it.commit_time for it in copy.call("show_commits", "limit => 100")) == active
    copy.call("delete_savepoint", f"instant_time => '{copy.call('show_savepoints')[0][0]}'")
    if kind == "mor":
        at_once = "options => 'hoodie.compact.inline.max.delta.commits=1'"
        assert copy.call("run_compaction", f"op => 'scheduleandexecute', {at_once}")
        assert read_with_spark(spark, copy.path, READ_OPTIMIZED) == in_order(rows)
    for ts in [30, 31]:
        spark.sql(f"UPDATE {copy.name} SET ts = {ts} WHERE id = 4")
    (cleaned,) = copy.call("run_clean", "retain_commits => 1")
    assert cleaned.total_files_deleted > 0
    keep = "min_commits => 2, max_commits => 3, retain_commits => 1, enable_metadata => false"
    copy.call("archive_commits", keep)
    assert not any((copy.path / ".hoodie" / "timeline").glob(f"{active[0]}*"))
    copy.expect([(1, "A", 21, "x"), (4, "d", 31, "x")])
