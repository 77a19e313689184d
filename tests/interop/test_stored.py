"""What an earlier version stored opens whole, and takes further writes."""

import json
import subprocess
import tarfile
from pathlib import Path

import grebe
import pyarrow as pa
import pytest
from readers import read_with_spark, rows_of
from server import Server

STORED = Path(__file__).parent.parent / "stored"
VERSIONS = ["0.1.0", "0.1.0-commit.written", "0.1.0-commit.decided"]


@pytest.fixture(params=VERSIONS)
def unpacked(request, tmp_path):
    with tarfile.open(STORED / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def db(binary, unpacked):
    with Server(binary, unpacked) as server, grebe.connect(server.url) as client:
        yield client


def test_it_gives_the_answers_that_it_gave(db, unpacked):
    for sql, expected in json.loads((unpacked / "answers.json").read_text()).items():
        assert sorted(map(repr, db.query(sql).to_pylist())) == expected, sql


def test_a_commit_cut_short_is_whole_if_it_was_decided_and_else_absent(db, request):
    count = int("decided" in request.node.callspec.id)
    assert len(db.query("SELECT 1 FROM ledger WHERE amount = -1")) == count
    assert len(db.query("SELECT 1 FROM other.evolved WHERE count = -1")) == count


def test_its_tombstones_producers_and_savepoints_still_work(db):
    def row(id, ts):
        return pa.table({"id": [id], "part": ["a"], "ts": [ts]})

    def ids():
        return sorted(db.query("SELECT id FROM events")["id"].to_pylist())

    producer = db.producer("events", "sensor")
    assert producer.last_sequence() == 89
    producer.upsert(row(30, 99), sequence=89)
    producer.upsert(row(100, 49), sequence=90)
    producer.upsert(row(31, 99), sequence=91)
    assert ids() == [0, *range(2, 9), 20, 31]
    db.execute("CALL rollback_to_savepoint(table => 'events')")
    assert ids() == list(range(9))


def test_spark_reads_it_after_further_writes(db, unpacked, spark):
    db.execute("UPDATE ledger SET amount = amount + 1 WHERE id % 100 = 0")
    db.execute("INSERT INTO bucketed VALUES (5, 3), (10, 3)")
    db.execute("ALTER TABLE bucketed COMPACT 'major' AND WAIT")
    for table, count in ("ledger", 600), ("bucketed", 11), ("events", 9):
        ours = rows_of(db.query(f"SELECT * FROM {table}").to_batches())
        assert len(ours) == count
        assert read_with_spark(spark, unpacked / "warehouse/default" / table) == ours


def test_spark_cannot_write_it_once_it_is_opened(db, unpacked, spark):
    path = str(unpacked / "warehouse/default/ledger")
    rows = spark.read.format("hudi").load(path).limit(1)
    with pytest.raises(Exception, match="GREBE_OWNS_THIS_TABLE"):
        rows.write.format("hudi").mode("append").save(path)


def test_a_later_format_is_refused_by_name_and_left_alone(binary, unpacked):
    record = max((unpacked / "warehouse/.grebe/decisions").iterdir())
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 1000}))
    tables = sorted((unpacked / "warehouse/default").rglob("*"))
    command = [binary, "sql", f"--warehouse={unpacked / 'warehouse'}"]
    done = subprocess.run(
        command, input="SHOW TABLES;", capture_output=True, text=True, check=False, timeout=90
    )
    assert done.returncode != 0
    assert f"{record.name} has format 1000, which needs a newer Grebe" in done.stderr
    assert sorted((unpacked / "warehouse/default").rglob("*")) == tables
