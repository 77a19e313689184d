"""Each way of the backup guide gives a warehouse that opens, whole, and can be written."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grebe
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from api import ROOT, connect, until_caught_up, values
from server import Server, wait_for
from terminal import Terminal

TRIPS = """
$ grebe sql --warehouse lake
grebe> CREATE TABLE trips (id BIGINT, city STRING, fare DECIMAL(10,2), ts BIGINT)
   ... TBLPROPERTIES (type = 'mor', primaryKey = 'id', orderingFields = 'ts');
grebe> INSERT INTO trips VALUES (1, 'Seoul', 12.50, 10), (2, '', NULL, 10);
grebe> INSERT INTO trips VALUES (1, ' Seoul', 14.00, 11), (3, 'Oslo', 30.25, 11);
"""
RESTORED_TRIPS = """
$ grebe sql --warehouse {warehouse} --format json -c "SELECT * FROM trips ORDER BY id"
{{"id":1,"city":" Seoul","fare":14.00,"ts":11}}
{{"id":2,"city":"","fare":null,"ts":10}}
{{"id":3,"city":"Oslo","fare":30.25,"ts":11}}
"""
# Compaction, cleaning and archival run every few commits, so copies fall in the middle of them.
BUSY = """(id BIGINT PRIMARY KEY, version BIGINT) TBLPROPERTIES (type = 'mor',
    'hoodie.compact.inline.max.delta.commits' = '2', 'hoodie.clean.commits.retained' = '2',
    'hoodie.keep.min.commits' = '4', 'hoodie.keep.max.commits' = '5')"""
KEYS, SNAPSHOTS = 20, 8


def test_the_guide(binary, tmp_path):
    with Terminal(binary, tmp_path) as terminal:
        terminal.play(TRIPS)
        terminal.follow(ROOT / "docs/guides/backup.md")
        for warehouse in "restored", "new-lake":
            terminal.play(RESTORED_TRIPS.format(warehouse=warehouse))


def write_version(producer, version):
    rows = pa.table({"id": range(KEYS), "version": [version] * KEYS})
    producer.upsert(rows, sequence=version)


def snapshot(server, folder):
    """What a volume's snapshot would hold: the files while no thread of the server can run."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        shutil.copytree(server.warehouse, folder / "warehouse")
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_snapshot_under_load_has_every_acknowledged_write(own_server, binary, tmp_path):
    acknowledged, snapshots, done = [0], {}, threading.Event()

    def keep_writing(producer):
        while not done.is_set():
            write_version(producer, acknowledged[-1] + 1)
            acknowledged.append(acknowledged[-1] + 1)

    def has_reached(version):
        return lambda: writer.done() or acknowledged[-1] >= version

    with connect(own_server) as db, ThreadPoolExecutor(1) as thread:
        db.execute(f"CREATE TABLE t {BUSY}")
        writer = thread.submit(keep_writing, db.producer("t", "feed"))
        try:
            for number in range(SNAPSHOTS):
                wait_for("more commits", has_reached(acknowledged[-1] + 3))
                folder = tmp_path / f"snapshot{number}"
                snapshots[folder] = acknowledged[-1]
                snapshot(own_server, folder)
        finally:
            done.set()
        writer.result()
        assert {"commit", "clean"} <= set(values(db, "SELECT action FROM grebe_timeline('t')"))

    # The original must not be needed.
    own_server.kill()
    shutil.rmtree(own_server.warehouse)
    for folder, at_least in snapshots.items():
        with Server(binary, folder) as restored, connect(restored) as db:
            producer = db.producer("t", "feed")
            version = producer.last_sequence()
            assert version >= at_least
            assert values(db, "SELECT version FROM t") == [version] * KEYS
            write_version(producer, version + 1)
            assert values(db, "SELECT version FROM t") == [version + 1] * KEYS


def test_a_copy_only_reads_the_tables_outside_the_warehouse(binary, tmp_path):
    outside, live, copy = (tmp_path / it for it in ("outside", "live", "copy"))
    outside.mkdir()
    live.mkdir()
    allowed = f"--allow-location={outside}"
    with Server(binary, live, allowed) as server:
        server.query(f"CREATE TABLE t (id BIGINT PRIMARY KEY) LOCATION '{outside}/t'")
        server.query("INSERT INTO t VALUES (1), (2)")
    shutil.copytree(live, copy)

    def files():
        return {it: it.read_bytes() for it in outside.rglob("*") if it.is_file()}

    before = files()
    with Server(binary, copy, allowed) as server:
        assert server.query("SELECT * FROM t").num_rows == 2
        with pytest.raises(dbapi.Error, match=f"at .*{live}/warehouse owns it"):
            server.query("DELETE FROM t")
        server.query("DROP TABLE t")
    assert files() == before

    with Server(binary, live, allowed) as server:
        server.query("INSERT INTO t VALUES (3)")

    # A warehouse that has really moved takes the table once the line is deleted.
    moved = live.rename(tmp_path / "moved")
    properties = outside / "t/.hoodie/hoodie.properties"
    lines = properties.read_text().splitlines(keepends=True)
    properties.write_text("".join(it for it in lines if not it.startswith("grebe.owner")))
    with Server(binary, moved, allowed) as server:
        server.query("INSERT INTO t VALUES (4)")
        assert server.query("SELECT * FROM t").num_rows == 4


def test_a_subscriber_learns_that_commits_which_it_saw_are_lost(binary, tmp_path):
    def token_after_insert(db, key):
        db.execute(f"INSERT INTO t VALUES ({key})")
        with db.subscribe("t") as subscription:
            return list(until_caught_up(subscription))[-1].resume_token

    live, backup = tmp_path / "live", tmp_path / "backup"
    live.mkdir()
    with Server(binary, live) as server, connect(server) as db:
        db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY)")
        kept = token_after_insert(db, 1)
        snapshot(server, backup)
        lost = token_after_insert(db, 2)

    with Server(binary, backup) as server, connect(server) as db:
        db.execute("INSERT INTO t VALUES (3)")
        with db.subscribe("t", resume_token=kept) as subscription:
            assert sum(it.rows.num_rows for it in until_caught_up(subscription)) == 1
        with (
            pytest.raises(grebe.InvalidArgument, match="restored from a backup"),
            db.subscribe("t", resume_token=lost) as subscription,
        ):
            until_caught_up(subscription)
