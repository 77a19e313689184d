"""Writes a warehouse with one of everything that Grebe stores.

write.py BINARY ARCHIVE [STEP]: with a step of a commit, the server dies there.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import grebe
import pyarrow as pa

# Time must not change the answers.
FOR_EVER = (
    "'no_auto_compaction' = 'true', 'hoodie.clean.commits.retained' = '8',"
    " 'grebe.tombstone.retention' = '36500d'"
)
KEYED = "primaryKey = 'id', orderingFields = 'ts'"
TABLES = ["events", "ledger", "typed", "bucketed", "other.evolved"]


def rows(*values: tuple[int, str, int]) -> pa.Table:
    return pa.Table.from_pylist([{"id": id, "part": part, "ts": ts} for id, part, ts in values])


def write_events(db: grebe.Client) -> None:
    """Archived history, a checkpoint, tombstones, a producer, a savepoint and pending logs."""
    db.execute(
        "CREATE TABLE events (id BIGINT, part STRING, ts BIGINT) PARTITIONED BY (part)"
        f" TBLPROPERTIES (type = 'mor', {KEYED}, {FOR_EVER})"
    )
    producer = db.producer("events", "sensor")
    producer.delete(rows((100, "a", 50)), sequence=1)
    for step in range(2, 90):
        producer.upsert(rows((step % 9, "a" if step % 9 < 5 else "b/c", step)), sequence=step)
        if step % 20 == 0:
            db.execute("ALTER TABLE events COMPACT 'major' AND WAIT")
    db.execute("CALL run_clean(table => 'events')")
    db.execute("CALL create_savepoint(table => 'events')")
    db.execute("DELETE FROM events WHERE id = 1")
    db.execute("ALTER TABLE events COMPACT 'minor' AND WAIT")
    db.upsert("events", rows((2, "a", 95), (20, "a", 95)))


def write_others(db: grebe.Client) -> None:
    statements = f"""
        CREATE TABLE ledger (id BIGINT PRIMARY KEY, part STRING, amount DECIMAL(12,2))
            PARTITIONED BY (part) TBLPROPERTIES (type = 'cow', {FOR_EVER});
        INSERT INTO ledger SELECT i, 'p' || (i % 2), i % 7 FROM range(600) AS r(i);
        UPDATE ledger SET part = 'moved' WHERE id = 3;
        CALL run_clustering(table => 'ledger', order => 'amount');

        CREATE TABLE typed (flag BOOLEAN, tiny TINYINT, ratio DOUBLE, day DATE, moment TIMESTAMP,
            raw BINARY, tags ARRAY<STRING>, point STRUCT<x: INT, y: INT>, huge DECIMAL(38,10))
            TBLPROPERTIES (type = 'mor', {FOR_EVER});
        INSERT INTO typed VALUES (true, -1, 0.5, '1500-01-02', '2026-01-02 03:04:05.678901', 'ab',
            array('é', NULL), struct(1, 2), -1234567890123456789012345678.0123456789);
        INSERT INTO typed SELECT * FROM typed;
        INSERT INTO typed (flag) VALUES (NULL);

        CREATE TABLE bucketed (id BIGINT, ts BIGINT) CLUSTERED BY (id) INTO 2 BUCKETS
            TBLPROPERTIES (type = 'mor', {KEYED}, {FOR_EVER});
        INSERT INTO bucketed SELECT i, 1 FROM range(10) AS r(i);
        ALTER TABLE bucketed CLUSTERED BY (id) INTO 3 BUCKETS;

        CREATE DATABASE other;
        CREATE TABLE other.evolved (id INT PRIMARY KEY, old STRING, count INT)
            TBLPROPERTIES (type = 'mor', {FOR_EVER});
        INSERT INTO other.evolved VALUES (1, 'base', 1);
        INSERT INTO other.evolved VALUES (2, 'log', 2);
        ALTER TABLE other.evolved RENAME COLUMN old TO new;
        ALTER TABLE other.evolved ALTER COLUMN count TYPE BIGINT;
        ALTER TABLE other.evolved ADD COLUMNS (old DATE);

        BEGIN;
        UPDATE bucketed SET ts = 2 WHERE id < 4;
        INSERT INTO other.evolved VALUES (3, 'later', 3000000000, '2026-12-25');
        COMMIT"""
    for statement in statements.split(";"):
        db.execute(statement)


def answers(db: grebe.Client) -> dict[str, list[str]]:
    timeline = db.query("SHOW TIMELINE events").to_pylist()
    times = [it["completion_time"] for it in timeline if it["action"] == "deltacommit"]
    queries = [f"SELECT * FROM {table}" for table in TABLES] + [
        "SELECT _hoodie_commit_time, _hoodie_record_key FROM events",
        "SELECT * FROM hudi_query('events', 'read_optimized')",
        f"SELECT * FROM events TIMESTAMP AS OF '{sorted(times)[-4]}'",
        f"SELECT * FROM hudi_table_changes('events', 'cdc', '{sorted(times)[-4]}')",
    ]
    return {sql: sorted(map(repr, db.query(sql).to_pylist())) for sql in queries}


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uname = member.gname = ""
    return member


@contextlib.contextmanager
def serving(binary: str, home: str, warehouse: str) -> Iterator[grebe.Client]:
    command = [binary, "serve", f"--warehouse={home}/{warehouse}", "--listen=127.0.0.1:0"]
    variables = os.environ | {"GREBE_FAULT_DIR": home}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            with grebe.connect(server.stdout.readline().split()[-1], retry_for=0) as db:
                yield db
        finally:
            server.kill()


def die_in_a_commit(db: grebe.Client, fault: Path) -> None:
    db.execute("BEGIN")
    db.execute("UPDATE ledger SET amount = -1 WHERE id = 7")
    db.execute("UPDATE other.evolved SET count = -1 WHERE id = 1")
    fault.write_text("kill")
    with contextlib.suppress(grebe.Unknown):
        db.execute("COMMIT")
    assert not fault.exists(), "the commit has no such step"


def main(binary: str, archive: str, step: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as home:
        with serving(binary, home, "warehouse") as db:
            write_events(db)
            write_others(db)
            if step:
                die_in_a_commit(db, Path(home, step))
        shutil.copytree(Path(home, "warehouse"), Path(home, "recovered"))
        with serving(binary, home, "recovered") as db:
            Path(home, "answers.json").write_text(json.dumps(answers(db), indent=1))
        with tarfile.open(archive, "x:xz") as packed:
            for name in "answers.json", "warehouse":
                packed.add(Path(home, name), name, filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
