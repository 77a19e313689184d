"""Tables that Spark makes here, for the features of Hudi that the samples lack."""

from decimal import Decimal

import pytest
from readers import READ_OPTIMIZED, as_of, incremental
from shared_table import ARCHIVE_EAGERLY

COLUMNS = "id INT, ts BIGINT, v STRING"
THREE_ROWS = "INSERT INTO {t} VALUES (1, 5, 'a'), (2, 5, 'b'), (3, 5, 'c')"
BUCKET_INDEX = {"hoodie.index.type": "BUCKET", "hoodie.bucket.index.num.buckets": "1"}


def values(*rows, columns="id, ts, v"):
    return f"SELECT * FROM VALUES {', '.join(rows)} AS given ({columns})"


def merge(select, assignments):
    return (
        f"MERGE INTO {{t}} t USING ({select}) s ON t.id = s.id "
        f"WHEN MATCHED THEN UPDATE SET {assignments}"
    )


def uncomplete(table, requested):
    """Takes a commit back to where its writer had written every data file."""
    (completed,) = table.files(f"{requested}_*")
    completed.rename(table.path.with_suffix(".completed"))
    return lambda: table.path.with_suffix(".completed").rename(completed)


def test_a_followed_table_shows_sparks_commits_and_pending_ones_hold_off_writes(table):
    table.create_in_spark("mor", COLUMNS).attach()
    assert table.grebe_rows() == []
    table.in_spark(THREE_ROWS)
    table.expect([(1, 5, "a"), (2, 5, "b"), (3, 5, "c")])
    table.write_in_spark(values("(1, 6L, 'A')"), **{"hoodie.logfile.data.block.format": "parquet"})
    table.compact_in_spark("schedule")
    table.in_spark("DELETE FROM {t} WHERE id = 2")
    table.expect([(1, 6, "A"), (3, 5, "c")])
    table.refuses("DELETE FROM {t} WHERE id = 1", "compaction .* is pending")

    table.compact_in_spark("run")
    table.expect([(1, 6, "A"), (3, 5, "c")])
    table.expect([(1, 6, "A"), (2, 5, "b"), (3, 5, "c")], READ_OPTIMIZED)
    table.check_every_past_query()

    table.in_spark("CALL run_clustering(table => '{t}', op => 'schedule')")
    table.expect([(1, 6, "A"), (3, 5, "c")])
    table.refuses("DELETE FROM {t} WHERE id = 1", "clustering .* is pending")
    table.in_spark("CALL run_clustering(table => '{t}', op => 'execute')")
    table.in_spark("INSERT OVERWRITE {t} VALUES (9, 1, 'z')")
    table.expect([(9, 1, "z")])
    uncomplete(table, table.commits()[-1][0])
    table.expect([(1, 6, "A"), (3, 5, "c")])
    table.refuses("DELETE FROM {t} WHERE id = 1", "replacecommit .* is pending")


def test_a_log_that_completes_after_a_compaction_is_planned_stays_on_its_result(table):
    table.create_in_spark("mor", COLUMNS).attach()
    table.in_spark(THREE_ROWS, "UPDATE {t} SET v = 'A' WHERE id = 1")
    table.in_spark("UPDATE {t} SET v = 'B' WHERE id = 2")
    requested, _ = table.commits()[-1]
    (completed,) = table.files(f"{requested}_*")
    content = completed.read_bytes()
    completed.unlink()
    table.spark_options["hoodie.clean.failed.writes.policy"] = "NEVER"
    table.compact_in_spark()
    planned, _ = table.commits()[-1]
    completed.with_name(f"{requested}_{planned[:-3]}999.deltacommit").write_bytes(content)
    table.expect([(1, 5, "A"), (2, 5, "b"), (3, 5, "c")], READ_OPTIMIZED)
    table.expect([(1, 5, "A"), (2, 5, "B"), (3, 5, "c")])


def test_partial_updates(table):
    table.create_in_spark("mor", "id INT, ts BIGINT, v STRING, w STRING").attach()
    table.in_spark(
        "INSERT INTO {t} VALUES (1, 5, 'a', 'x'), (2, 5, 'b', 'y'), (3, 5, 'c', 'z')",
        merge(values("(1, 7L, 'A')", "(2, 4L, 'late')", "(3, 6L, 'C')"), "ts = s.ts, v = s.v"),
        merge(values("(1, 8L, 'X')", "(3, 8L, NULL)"), "ts = s.ts, w = s.v"),
    )
    assert all(b'"name":"id"' not in log.read_bytes() for log in table.logs())
    rows = table.agreed_rows()
    assert rows == [(1, 8, "A", "X"), (2, 5, "b", "y"), (3, 8, "C", None)]
    # Spark's JVM crashed in the queries of this table's past, so it is not asked.
    earlier = [(1, 7, "A", "x"), (2, 5, "b", "y"), (3, 6, "C", "z")]
    assert table.grebe_rows(as_of(table.commits()[-2][0])) == earlier
    assert table.grebe_rows(where="id = 1 AND w = 'X'") == rows[:1]
    for service in ["minor", "major"]:
        table.in_grebe(f"ALTER TABLE {{t}} COMPACT '{service}' AND WAIT")
        assert table.agreed_rows() == rows


def test_a_null_keeps_the_older_value_under_the_partial_update_payload(table):
    payload = {"payloadClass": "org.apache.hudi.common.model.PartialUpdateAvroPayload"}
    table.create_in_spark("mor", "id INT, ts BIGINT, v STRING, w STRING", **payload)
    table.in_spark("INSERT INTO {t} VALUES (1, 5, 'a', 'x'), (2, 5, NULL, 'y')")
    table.write_in_spark(values("(1, 6L, NULL, 'X')", "(2, 4L, 'b', 'Y')", columns="id, ts, v, w"))
    table.attach().expect([(1, 6, "a", "X"), (2, 5, "b", "y")])
    table.refuses("DELETE FROM {t} WHERE id = 1", "IGNORE_DEFAULTS")


@pytest.mark.parametrize(
    ("kind", "ordering"),
    [("BIGINT", "ts"), ("DECIMAL(9,2)", "ts"), ("TIMESTAMP", "ts,v")],
)
def test_deletes_with_ordering_values_in_a_log_only_group(table, kind, ordering):
    def events(*rows):
        given = values(*rows, columns="id, ts, gone")
        return f"SELECT id, CAST(ts AS {kind}) ts, 'v' v, gone _hoodie_is_deleted FROM ({given})"

    table.define_for_spark(
        "mor", {"hoodie.table.ordering.fields": ordering, "hoodie.index.type": "INMEMORY"}
    )
    table.write_in_spark(events("(1, 5, false)", "(2, 5, false)", "(3, 5, false)"))
    table.write_in_spark(events("(1, 4, true)", "(2, 7, true)", "(3, 5, true)"))
    table.write_in_spark(events("(2, 6, false)", "(3, 6, false)"))
    assert not table.files("*.parquet")
    rows = table.attach().agreed_rows()
    assert [row[0] for row in rows] == [1, 3]
    table.in_grebe("UPDATE {t} SET v = 'w' WHERE id = 1")
    rows = table.agreed_rows()
    assert [(row[0], row[2]) for row in rows] == [(1, "w"), (3, "v")]
    for service in ["minor", "major"]:
        table.in_grebe(f"ALTER TABLE {{t}} COMPACT '{service}' AND WAIT")
        assert table.agreed_rows() == rows


def test_log_compaction(table):
    table.create_in_spark("mor", COLUMNS).attach()
    table.in_spark(THREE_ROWS, "DELETE FROM {t} WHERE id = 2")
    merging = {
        "hoodie.log.compaction.enable": "true",
        "hoodie.log.compaction.inline": "true",
        "hoodie.log.compaction.blocks.threshold": "2",
    }
    table.write_in_spark(values("(1, 6L, 'A')"), **merging)
    assert len(table.logs()) == 3
    table.expect([(1, 6, "A"), (3, 5, "c")])
    table.in_grebe("UPDATE {t} SET v = 'C' WHERE id = 3")
    table.in_grebe("CALL run_clean(table => '{t}', retain_commits => 1)")
    table.detach()
    table.attach().expect([(1, 6, "A"), (3, 5, "C")])


@pytest.mark.parametrize("version", ["6", "8"])
def test_archived_and_cleaned_history(table, version):
    table.create_in_spark("cow", COLUMNS, **{"hoodie.write.table.version": version})
    table.spark_options |= {"hoodie.write.table.version": version}
    table.in_spark(THREE_ROWS)
    (first, _), *_ = table.attach().commits()
    for ts in range(6, 10):
        options = ARCHIVE_EAGERLY | {"hoodie.clean.automatic": "true"}
        table.write_in_spark(values(f"(1, {ts}L, 'A')"), **options)
    assert not table.files(f"{first}*commit")
    table.expect([(1, 9, "A"), (2, 5, "b"), (3, 5, "c")])
    assert table.grebe_rows(as_of(table.commits()[-2][0]))[0] == (1, 8, "A")
    table.refuses(f"SELECT * FROM {as_of(first).source}", "oldest")


def test_grebe_adds_to_sparks_history_and_keeps_its_savepoint(table):
    table.create_in_spark("mor", COLUMNS)
    table.in_spark(THREE_ROWS)
    (first, _), *_ = table.attach().commits()
    for ts in range(6, 9):
        table.write_in_spark(values(f"(1, {ts}L, 'A')"), **ARCHIVE_EAGERLY)
    table.compact_in_spark()
    table.write_in_spark(values("(2, 6L, 'B')"), **ARCHIVE_EAGERLY)
    assert not table.files(f"{first}*commit")
    table.expect([(1, 5, "a"), (2, 5, "b"), (3, 5, "c")], as_of(first))
    saved, _ = table.commits()[-1]
    table.in_spark(f"CALL create_savepoint(table => '{{t}}', commit_time => '{saved}')")

    table.in_grebe("DELETE FROM {t} WHERE id = 3")
    table.in_grebe("CALL rollback_to_savepoint(table => '{t}')")
    table.expect([(1, 8, "A"), (2, 6, "B"), (3, 5, "c")])
    table.in_grebe("CALL delete_savepoint(table => '{t}')")
    history = set(table.files("manifest_*"))
    table.in_grebe(
        "ALTER TABLE {t} SET TBLPROPERTIES "
        "('hoodie.keep.min.commits' = '2', 'hoodie.keep.max.commits' = '3')"
    )
    for ts in range(6, 10):
        table.in_grebe(f"INSERT INTO {{t}} VALUES (3, {ts}, 'C')")
    table.in_grebe("CALL run_clean(table => '{t}', retain_commits => 1)")
    assert set(table.files("manifest_*")) - history
    table.detach()
    table.write_in_spark(values("(1, 9L, 'again')"), **ARCHIVE_EAGERLY)
    table.attach().expect([(1, 9, "again"), (2, 6, "B"), (3, 9, "C")])


def test_a_change_acts_on_every_copy_of_a_key(table, kind):
    table.create_in_spark(kind, COLUMNS).attach()
    table.in_spark(THREE_ROWS, THREE_ROWS.replace("5", "6"), "INSERT INTO {t} VALUES (4, 1, 'd')")
    table.in_spark("INSERT INTO {t} VALUES (4, 2, 'e'), (5, 1, 'f'), (5, 1, 'f')")
    assert len(table.agreed_rows()) == 10
    assert table.grebe_rows(where="id = 1") == [(1, 5, "a"), (1, 6, "a")]
    table.in_spark("DELETE FROM {t} WHERE id = 4", "UPDATE {t} SET v = 'C' WHERE id = 3")
    untouched = [row for row in table.agreed_rows() if row[0] > 2]
    for service in ["minor"] if kind == "mor" else []:
        table.in_grebe(f"ALTER TABLE {{t}} COMPACT '{service}' AND WAIT")
        assert table.agreed_rows()[4:] == untouched

    table.in_grebe("INSERT INTO {t} VALUES (1, 7, 'A')")
    table.in_grebe("DELETE FROM {t} WHERE id = 2")
    table.expect([(1, 7, "A"), *untouched])
    table.in_grebe(
        "MERGE INTO {t} AS t USING (SELECT 5 AS id) AS s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET v = 'F'"
    )
    table.expect([(1, 7, "A"), *(row for row in untouched if row[0] != 5), (5, 1, "F")])


TIME_KEYS = {
    "hoodie.keygen.timebased.timestamp.type": "DATE_STRING",
    "hoodie.keygen.timebased.input.dateformat": "yyyy-MM-dd HH:mm",
    "hoodie.keygen.timebased.output.dateformat": "yyyy/MM/dd",
    "hoodie.keygen.timebased.input.timezone": "UTC",
    "hoodie.keygen.timebased.output.timezone": "GMT+9:00",
}
WRITE = "hoodie.datasource.write."
GENERATORS = {
    "complex": {f"{WRITE}partitionpath.field": "v,p", f"{WRITE}partitionpath.urlencode": "true"},
    "complex with bare keys": {
        f"{WRITE}partitionpath.field": "v,q",
        "hoodie.write.table.version": "8",
        "hoodie.write.complex.keygen.validation.enable": "false",
        "hoodie.write.complex.keygen.new.encoding": "true",
    },
    "timestamp": TIME_KEYS
    | {
        f"{WRITE}partitionpath.field": "p",
        f"{WRITE}keygenerator.class": "org.apache.hudi.keygen.TimestampBasedKeyGenerator",
    },
    "custom": {
        f"{WRITE}partitionpath.field": "q:SIMPLE,v:SIMPLE",
        f"{WRITE}keygenerator.class": "org.apache.hudi.keygen.CustomKeyGenerator",
        f"{WRITE}hive_style_partitioning": "true",
    },
    "dropped partition columns": {
        f"{WRITE}partitionpath.field": "q",
        f"{WRITE}drop.partition.columns": "true",
        f"{WRITE}table.type": "COPY_ON_WRITE",
        f"{WRITE}hive_style_partitioning": "true",
    },
}


@pytest.mark.parametrize("generator", GENERATORS)
def test_each_engine_finds_the_others_keys_and_partitions(table, generator):
    def row(key, ts):
        return f"({key}, '2026-0{key}-28 20:30', '{key}', {ts}, 'x y')"

    def upsert_in_spark(*rows):
        table.write_in_spark(values(*rows, columns="id, p, q, ts, v"))

    table.define_for_spark("mor", GENERATORS[generator])
    upsert_in_spark(row(1, 1), row(2, 1))
    table.attach().in_grebe(f"INSERT INTO {{t}} (id, p, q, ts, v) VALUES {row(1, 2)}, {row(3, 2)}")
    assert [(it[0], it[3]) for it in table.agreed_rows()] == [(1, 2), (2, 1), (3, 2)]
    table.detach()
    upsert_in_spark(row(3, 3))
    rows = table.attach().agreed_rows()
    assert [(it[0], it[3]) for it in rows] == [(1, 2), (2, 1), (3, 3)]
    assert table.grebe_rows(where="id = 3 AND p = '2026-03-28 20:30' AND q = '3'") == rows[2:]


def test_a_table_with_both_spellings_of_a_key_is_only_read(table):
    table.define_for_spark("cow", GENERATORS["complex with bare keys"])
    table.write_in_spark(values("(1, 1, 'a', 'x')", columns="id, ts, v, q"))
    labelled = {"hoodie.write.complex.keygen.new.encoding": "false"}
    table.write_in_spark(values("(1, 1, 'b', 'x')", columns="id, ts, v, q"), **labelled)
    assert table.attach().grebe_rows(where="id = 1") == [(1, "x", 1, "a"), (1, "x", 1, "b")]
    table.refuses("DELETE FROM {t}", "some of its keys are field:value")


def test_time_folders_whose_pattern_is_not_recorded_are_only_read(table):
    custom = GENERATORS["custom"] | {f"{WRITE}partitionpath.field": "v:TIMESTAMP"}
    table.define_for_spark("cow", custom | TIME_KEYS)
    table.write_in_spark(values("(1, 1, '2026-01-28 20:30')"))
    assert table.attach().grebe_rows(where="v = '2026-01-28 20:30'") == table.spark_rows() != []
    table.refuses("DELETE FROM {t}", "does not record hoodie.keygen.timebased")


def test_logs_without_meta_fields_merge_by_the_key_columns(table):
    table.create_in_spark("mor", COLUMNS, **{"hoodie.populate.meta.fields": "false"})
    table.in_spark(THREE_ROWS)
    table.write_in_spark(values("(1, 6L, 'A')"))
    table.write_in_spark(values("(2, 6L, 'b')"), operation="delete")
    table.attach().expect([(1, 6, "A"), (3, 5, "c")])
    assert table.logs()
    (_, after), *_, (_, until) = table.commits()
    table.refuses(f"SELECT * FROM {incremental(after, until).source}", "no meta fields")


def test_sparks_types_in_base_files_and_logs_survive_grebes_rewrite(table):
    columns = (
        "id INT, ts BIGINT, small DECIMAL(5,2), wide DECIMAL(30,4), local TIMESTAMP_NTZ, "
        "grid ARRAY<ARRAY<INT>>, ones ARRAY<STRUCT<x: DATE>>, named MAP<STRING, ARRAY<BINARY>>"
    )
    rest = (
        "-1.05, 12345678901234567890.1234, TIMESTAMP_NTZ '2026-03-08 02:30:00.000001', "
        "array(array(1, 2), array()), array(named_struct('x', DATE '2026-01-02')), "
        "map('k', array(X'00ff'))"
    )
    table.create_in_spark("mor", columns)
    table.in_spark(f"INSERT INTO {{t}} VALUES (1, 1, {rest}), (2, 1, {rest})")
    bulk = {"hoodie.spark.sql.insert.into.operation": "bulk_insert"}
    table.in_spark(f"INSERT INTO {{t}} VALUES (3, 1, {rest})", **bulk)
    table.in_spark("UPDATE {t} SET ts = 2 WHERE id = 1")
    rows = table.attach().agreed_rows()
    assert {row[5] for row in rows} == {Decimal("-1.05")}
    table.in_grebe("UPDATE {t} SET ts = ts WHERE id = 3")
    table.in_grebe("ALTER TABLE {t} COMPACT 'major' AND WAIT")
    assert table.agreed_rows() == rows


def test_buckets_are_where_sparks_bucket_writer_looks(table, kind):
    def keys(first, last, ts):
        return f"SELECT CAST(id AS INT) id, 'é:' || id k, {ts}L ts FROM range({first}, {last})"

    def check(count, buckets):
        assert len(table.agreed_rows()) == count
        groups = table.in_grebe("SHOW FILES {t}")["file_id"].to_pylist()
        assert sorted(group[:8] for group in groups) == [f"{n:08}" for n in range(buckets)]
        assert len(table.grebe_rows(where="k = 'é:7'")) == 1

    def upsert_in_grebe(first, last):
        rows = ", ".join(f"({n}, 'é:{n}', 9)" for n in range(first, last))
        table.in_grebe(f"INSERT INTO {{t}} VALUES {rows}")

    clauses = "CLUSTERED BY (k) INTO 3 BUCKETS"
    table.create_in_grebe(kind, "id INT, k STRING, ts BIGINT", clauses=clauses, primaryKey="id,k")
    upsert_in_grebe(0, 20)
    table.detach()
    table.write_in_spark(keys(0, 30, 9))
    table.attach()
    upsert_in_grebe(20, 35)
    check(35, buckets=3)

    table.in_grebe("ALTER TABLE {t} CLUSTERED BY (k) INTO 5 BUCKETS")
    table.detach()
    table.write_in_spark(keys(0, 40, 10))
    table.attach()
    check(40, buckets=5)


def test_sparks_buckets_need_their_count_to_be_told(table):
    table.create_in_spark("mor", COLUMNS)
    table.spark_options |= BUCKET_INDEX | {"hoodie.bucket.index.num.buckets": "4"}
    table.write_in_spark("SELECT CAST(id AS INT) id, 1L ts, 'a' v FROM range(12)")
    upsert = "INSERT INTO {t} SELECT id + 6, 2, 'b' FROM {t}"
    table.attach().refuses(upsert, "CLUSTERED BY")
    table.detach()
    table.attach("CLUSTERED BY (id) INTO 4 BUCKETS").in_grebe(upsert)
    table.detach()
    table.write_in_spark("SELECT CAST(id AS INT) id, 3L ts, 'c' v FROM range(18)")
    table.attach().expect([(key, 3, "c") for key in range(18)])


def test_a_keyless_table_that_spark_wrote_is_no_longer_pruned_by_bucket(table):
    clauses = "CLUSTERED BY (id) INTO 2 BUCKETS"
    table.create_in_grebe("cow", "id INT", clauses=clauses, primaryKey=None, orderingFields=None)
    table.in_grebe("INSERT INTO {t} VALUES (0), (1)")
    table.detach()
    assert "2 BUCKETS" in str(table.attach().in_grebe("SHOW CREATE TABLE {t}").to_pylist())
    table.write_in_spark("SELECT CAST(id AS INT) id FROM range(2, 6)", operation="insert")
    for key in range(6):
        assert table.grebe_rows(where=f"id = {key}") == [(key,)]
