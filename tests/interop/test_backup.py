"""Each way of the backup guide gives a warehouse that opens, whole, and can be written."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from api import ROOT, connect, values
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
