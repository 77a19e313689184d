"""No pruning, cache or side file changes an answer. DuckDB is the judge.

`PRUNING_SEED` picks other statements.
"""

import contextlib
import os
import random

import duckdb
import numpy as np
import pytest
from random_sql.judge import normalized
from random_sql.large_table import COLUMNS, ROWS, Statements, rows
from s3 import server_on_minio
from server import wait_for

SEED = int(os.environ.get("PRUNING_SEED", "0"))
QUERIES_AT_EACH_STEP = 14
ON_OBJECT_STORAGE = {
    "tiny caches": ["--memory=64MiB", "--cache-size=1MiB"],
    "no file cache": ["--memory=64MiB", "--cache-size=0"],
}


@pytest.fixture(params=["own_server", "secure_cluster", *ON_OBJECT_STORAGE])
def grebe(request, binary, tmp_path):
    if request.param not in ON_OBJECT_STORAGE:
        yield request.getfixturevalue(request.param)
        return
    flags = ON_OBJECT_STORAGE[request.param]
    with server_on_minio(binary, tmp_path, *flags) as server:
        yield server


class Twins:
    def __init__(self, cursor, seed):
        self.cursor, self.random, self.names = cursor, random.Random(seed), {}
        self.duck, self.with_rows = duckdb.connect(config={"threads": 1}), 0

    def ours(self, sql):
        self.cursor.execute(sql)
        columns = self.cursor.fetch_arrow_table().columns
        return list(zip(*(it.to_pylist() for it in columns), strict=True))

    def both(self, sql):
        return self.ours(sql), self.duck.execute(sql).fetchall()

    def upsert(self, ids):
        changes = rows(np.array(ids), self.random.randrange(1000))
        changes = changes.rename_columns([self.names.get(it, it) for it in changes.column_names])
        self.cursor.adbc_ingest("t", changes, mode="append")
        self.duck.register("changes", changes)
        self.duck.execute("DELETE FROM t WHERE id IN (SELECT id FROM changes)")
        self.duck.execute("INSERT INTO t FROM changes")

    def change(self):
        self.upsert(self.random.sample(range(ROWS + 500), 900))
        for _ in range(2):
            sql = Statements(self.random, self.names).write()
            ours, theirs = self.both(sql)
            assert ours[0][0] == theirs[0][0], sql

    def compare(self, names=None, past=None):
        """`past` is an earlier time, at which DuckDB's table was copied as `past`."""
        for _ in range(QUERIES_AT_EACH_STEP):
            sql = Statements(self.random, self.names if names is None else names, "§").query()
            table = f"(SELECT * FROM t TIMESTAMP AS OF '{past}')" if past else "t"
            theirs = self.duck.execute(sql.replace("§", "past" if past else "t")).fetchall()
            self.with_rows += bool(theirs)
            # The second run finds in memory what the first has read.
            for _ in range(2):
                ours, in_order = self.ours(sql.replace("§", table)), "ORDER BY" in sql
                assert normalized(ours, in_order) == normalized(theirs, in_order), sql


@pytest.fixture
def twins(grebe, name, request):
    with grebe.connect() as connection, contextlib.closing(connection.cursor()) as cursor:
        twins = Twins(cursor, f"{SEED} {request.node.name}")
        twins.ours(f"CREATE DATABASE {name}")
        twins.ours(f"USE {name}")
        yield twins


def play(twins, kind):
    properties = f"type = '{kind}', primaryKey = 'id', no_auto_compaction = 'true'"
    twins.ours(f"CREATE TABLE t ({COLUMNS}) PARTITIONED BY (part) TBLPROPERTIES ({properties})")
    twins.duck.execute(f"CREATE TABLE t ({COLUMNS})")
    twins.upsert(range(ROWS))
    twins.change()
    twins.compare()
    twins.upsert([0])
    past = twins.ours("SELECT max(_hoodie_commit_time) FROM t")[0][0]
    twins.duck.execute("CREATE TABLE past AS FROM t")

    # Each file then has a column of another type, or of another's name, than the table's.
    twins.both("ALTER TABLE t ALTER COLUMN rising TYPE BIGINT")
    twins.both("ALTER TABLE t ALTER COLUMN price TYPE DECIMAL(20,4)")
    for old, new in ("tag", "label"), ("note", "tag"), ("few", "other"), ("rising", "few"):
        twins.both(f"ALTER TABLE t RENAME COLUMN {old} TO {new}")
        twins.names[old] = new
    twins.change()
    twins.compare()
    if kind == "mor":
        twins.ours("ALTER TABLE t COMPACT 'major' AND WAIT")
    twins.change()
    twins.compare()
    twins.compare(names={}, past=past)
    assert twins.with_rows > 3 * QUERIES_AT_EACH_STEP


def test_merge_on_read(twins):
    play(twins, "mor")


@pytest.mark.parametrize("grebe", ["own_server"], indirect=True)
def test_copy_on_write(twins):
    play(twins, "cow")


def test_a_key_file_that_is_missing_is_written_in_the_background(own_server):
    def key_files():
        return list(own_server.warehouse.glob("default/t/.hoodie/.aux/grebe/index/*.keys"))

    own_server.query(f"CREATE TABLE t ({COLUMNS}) TBLPROPERTIES (type = 'mor', primaryKey = 'id')")
    own_server.ingest("t", rows(np.arange(20_000), 0))
    [first] = wait_for("a key file", key_files)
    content = first.read_bytes()
    first.unlink()
    own_server.restart()
    assert own_server.query("SELECT id FROM t WHERE id = 77").to_pylist() == [{"id": 77}]
    assert wait_for("the key file", key_files) == [first]
    assert first.read_bytes() == content
    own_server.query("TRUNCATE TABLE t")
    wait_for("the key file to go", lambda: not key_files())
