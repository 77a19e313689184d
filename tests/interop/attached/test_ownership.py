"""Spark's writers on a table that Grebe has."""

import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from server import Server
from shared_table import QUIET, SharedTable
from table import remove_bars

COLUMNS = "id INT, ts BIGINT, v STRING"
REFUSAL = "GREBE_OWNS_THIS_TABLE_DETACH_IT_FIRST"
SPARKS_ROW = "SELECT 1 id, 9L ts, 'spark' v"


def properties(table):
    text = (table.path / ".hoodie" / "hoodie.properties").read_text()
    return {line.replace("\\ ", " ") for line in text.splitlines() if not line.startswith("#")}


def assert_barred(table, write, message=REFUSAL):
    before = table.digests()
    with pytest.raises((PySparkException, Py4JJavaError), match=message):
        write()
    assert table.digests() == before


def test_spark_cannot_write_a_table_that_grebe_made_until_it_is_detached(table, kind):
    table.create_in_grebe(kind, COLUMNS)
    table.in_grebe("INSERT INTO {t} VALUES (1, 1, 'a'), (2, 1, 'b')")
    table.in_grebe("UPDATE {t} SET v = 'B' WHERE id = 2")
    table.register_in_spark()
    # A write that is under way, which Spark would roll back.
    pending = table.path / ".hoodie/timeline/29990101000000000.deltacommit.inflight"
    pending.touch()
    assert_barred(table, lambda: table.write_in_spark(SPARKS_ROW))
    assert_barred(table, lambda: table.write_in_spark(SPARKS_ROW, operation="bulk_insert"))
    for sql in [f"INSERT INTO {{t}} {SPARKS_ROW}", "DELETE FROM {t} WHERE id = 1"]:
        assert_barred(table, lambda sql=sql: table.in_spark(sql))
    for setting in [
        {"hoodie.write.concurrency.mode": "SINGLE_WRITER"},
        {"hoodie.write.auto.upgrade": "true"},
    ]:
        assert_barred(table, lambda it=setting: table.write_in_spark(SPARKS_ROW, **it), "conflict")
    pending.unlink()
    table.expect([(1, 1, "a"), (2, 1, "B")])

    table.detach()
    table.in_spark("UPDATE {t} SET v = 'spark' WHERE id = 1")
    table.attach().expect([(1, 1, "spark"), (2, 1, "B")])


def test_a_claimed_table_is_neither_written_nor_upgraded_and_gets_its_properties_back(table):
    version_8 = {"hoodie.write.table.version": "8"}
    table.define_for_spark("cow", {})
    table.write_in_spark("SELECT 1 id, 1L ts, 'a' v", **version_8)
    before = properties(table)
    table.attach().in_grebe("INSERT INTO {t} VALUES (2, 1, 'b')")
    assert_barred(table, lambda: table.write_in_spark(SPARKS_ROW))
    table.expect([(1, 1, "a"), (2, 1, "b")])
    owned = properties(table)
    table.detach()
    assert properties(table) == before

    # To a table of version 8, this Spark is a newer one. Grebe's other lines hold it back alone.
    file = table.path / ".hoodie" / "hoodie.properties"
    file.write_text("\n".join(line for line in owned if REFUSAL not in line))
    table.write_in_spark(SPARKS_ROW)
    assert "hoodie.table.version=8" in properties(table)
    file.write_text("\n".join(before))
    table.write_in_spark(SPARKS_ROW)
    assert "hoodie.table.version=9" in properties(table)


@pytest.mark.parametrize("service", ["clustering", "compaction"])
def test_a_restart_leaves_sparks_pending_plan_alone(binary, spark, tmp_path, service):
    with Server(binary, tmp_path) as server:
        table = SharedTable(server, spark, server.warehouse / "planned")
        table.create_in_grebe("mor", COLUMNS).spark_options = dict(QUIET)
        table.in_grebe("INSERT INTO {t} VALUES (1, 1, 'a'), (2, 1, 'b')")
        table.in_grebe("UPDATE {t} SET v = 'B' WHERE id = 2")
        # As a job would that began before the table was barred.
        remove_bars(table.path)
        if service == "compaction":
            table.compact_in_spark("schedule")
        else:
            table.in_spark(f"CALL run_clustering(path => '{table.path}', op => 'schedule')")
        (plan,) = table.files(f"*.{service}.requested")
        table.in_grebe("INSERT INTO {t} VALUES (3, 1, 'c')")

        server.restart()
        table.refuses("DELETE FROM {t} WHERE id = 1", f"another program .*{plan.name}")
        assert table.files(f"{plan.name[:17]}*") == [plan]
        table.expect([(1, 1, "a"), (2, 1, "B"), (3, 1, "c")])


def test_a_write_that_crossed_one_of_grebes_is_reported(binary, spark, tmp_path):
    with Server(binary, tmp_path) as server:
        table = SharedTable(server, spark, server.warehouse / "crossed")
        table.create_in_grebe("cow", COLUMNS).spark_options = dict(QUIET)
        table.in_grebe("INSERT INTO {t} VALUES (1, 1, 'a'), (2, 1, 'b')")
        remove_bars(table.path)
        table.write_in_spark(SPARKS_ROW)
        table.in_grebe("UPDATE {t} SET v = 'B' WHERE id = 2")
        server.restart()
        table.refuses("SELECT * FROM {t}", "overlapped one of Grebe's")
