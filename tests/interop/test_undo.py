"""RESTORE and UNDROP, as Grebe, its change feed, Spark and hudi-rs see them."""

import random
import time

import grebe
import pytest
from api import connect, events, until_caught_up, values
from readers import as_of, incremental, read_with_spark
from s3 import server_on_minio
from server import SecureCluster, wait_for

ORDERED = "TBLPROPERTIES (type = '{}', primaryKey = 'id', orderingFields = 'ts')"


def instant_of(db, sql):
    return db.query(sql)["instant"][0].as_py()


def active_commits(path):
    names = [it.name for it in (path / ".hoodie/timeline").iterdir()]
    return [it for it in names if it.endswith("commit") and "_" in it]


@pytest.mark.parametrize("kind", ["cow", "mor", "compacting"])
def test_a_restore_is_a_commit_that_ignores_ordering(create, kind):
    table = create(kind)
    table.insert("(1, 'a', 5), (2, 'b', 5), (3, 'c', 5)")
    good = table.last_completion()
    table.insert("(1, 'wrong', 9), (4, 'wrong', 9)")
    table.write("DELETE FROM {t} WHERE id = 2")
    bad = table.last_completion()

    assert table.write(f"RESTORE TABLE {{t}} TO TIMESTAMP AS OF '{good}'") == 3
    table.expect([(1, "a", 5), (2, "b", 5), (3, "c", 5)])
    table.expect([(1, "wrong", 9), (3, "c", 5), (4, "wrong", 9)], as_of(bad))
    changed = incremental(bad, table.last_completion())
    assert sorted(table.query(f"SELECT id FROM {changed.source}")["id"].to_pylist()) == [1, 2]
    with connect(table.server) as db, db.subscribe(table.name, after=bad) as subscription:
        assert sorted(events(until_caught_up(subscription))) == [("d", 4), ("i", 2), ("u", 1)]


def test_a_restore_brings_back_the_tombstones_of_its_time(deployment, name, kind):
    delete = f"INSERT INTO {name} (id, ts, _hoodie_is_deleted) VALUES ({{}}, 7, true)"
    with connect(deployment) as db:
        db.query(f"CREATE TABLE {name} (id INT, ts INT) {ORDERED.format(kind)}")
        good = instant_of(db, delete.format(1))
        db.query(f"TRUNCATE TABLE {name}")
        db.query(delete.format(2))
        db.query(f"RESTORE TABLE {name} TO TIMESTAMP AS OF ?", [good])
        db.query(f"INSERT INTO {name} VALUES (1, 6), (2, 6)")
        assert values(db, f"SELECT id FROM {name}") == [2]


SHAPES = [
    "(id INT, p STRING, ts INT) PARTITIONED BY (p) " + ORDERED.format("mor"),
    "(id INT, p STRING, ts INT) CLUSTERED BY (id) INTO 2 BUCKETS " + ORDERED.format("mor"),
    "(id INT PRIMARY KEY, p STRING, ts INT) PARTITIONED BY (p) TBLPROPERTIES (type = 'mor')",
    "(id INT PRIMARY KEY, p STRING, ts INT) PARTITIONED BY (p)",
    "(id INT, p STRING, ts INT) PARTITIONED BY (p) TBLPROPERTIES (type = 'mor')",
    "(id INT, p STRING, ts INT)",
]


@pytest.mark.parametrize("shape", SHAPES)
def test_any_version_of_a_random_history_can_be_restored(deployment, spark, name, shape):
    luck, versions = random.Random(shape), {}
    with connect(deployment) as db:
        db.query(f"CREATE TABLE {name} {shape}")

        def rows():
            return sorted(values(db, f"SELECT id, p, ts FROM {name}"))

        for step in range(45):
            id_, ts = luck.randrange(6), luck.randrange(9)
            row = f"({id_}, '{luck.choice('ab')}', {ts})"
            if step % 5 == 4:
                time_, expected = luck.choice(list(versions.items()))
                db.query(f"RESTORE TABLE {name} TO TIMESTAMP AS OF '{time_}'")
                assert rows() == expected
            elif step % 14 == 13:
                db.query(f"CALL run_clustering(table => '{name}', order => 'ts')")
            else:
                statements = {
                    f"INSERT INTO {name} VALUES {row}": 6,
                    f"UPDATE {name} SET ts = {ts} WHERE id <= {id_}": 2,
                    f"DELETE FROM {name} WHERE id = {id_}": 2,
                    f"INSERT OVERWRITE {name} VALUES {row}": 1,
                }
                db.query(*luck.choices(list(statements), list(statements.values())))
            versions[
                values(db, f"SELECT max(completion_time) FROM grebe_timeline('{name}')")[0]
            ] = rows()
        columns = spark.read.format("hudi").load(str(deployment.warehouse / "default" / name))
        assert sorted(map(tuple, columns.select("id", "p", "ts").collect())) == rows()


def test_a_restore_keeps_every_type_and_the_present_columns(server, name):
    row = "1, UUID 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', TIME '10:00:00', map(1, array('x')), 1.5"
    with connect(server) as db:
        columns = "id INT PRIMARY KEY, u UUID, t TIME, m MAP<INT, ARRAY<STRING>>, f FLOAT"
        db.query(f"CREATE TABLE {name} ({columns})")
        good = instant_of(db, f"INSERT INTO {name} VALUES ({row})")
        (before,) = values(db, f"SELECT * FROM {name}")
        db.query(f"ALTER TABLE {name} ADD COLUMN extra INT")
        db.query(f"ALTER TABLE {name} RENAME COLUMN t TO `the time`")
        db.query(f"UPDATE {name} SET u = NULL, `the time` = NULL, m = NULL, f = 0, extra = 3")
        db.query(f"RESTORE TABLE {name} TO TIMESTAMP AS OF '{good}'")
        assert values(db, f"SELECT * FROM {name}") == [(*before, None)]


def test_what_cannot_be_restored_is_refused(server, name):
    with connect(server) as db:
        db.query(f"CREATE TABLE {name} (id INT PRIMARY KEY)")
        first = instant_of(db, f"INSERT INTO {name} VALUES (1)")
        for time_, cause in {"'2999-01-01'": "in the future", "'2001-01-01'": "before"}.items():
            with pytest.raises(grebe.InvalidArgument, match=cause):
                db.query(f"RESTORE TABLE {name} TO TIMESTAMP AS OF {time_}")
        with (
            server.connect(autocommit=False) as other,
            other.cursor() as cursor,
            pytest.raises(Exception, match="part of a transaction"),
        ):
            cursor.execute(f"RESTORE TABLE {name} TO TIMESTAMP AS OF '{first}'")
        db.query(f"CREATE OR REPLACE TABLE {name} AS SELECT 'other' AS kind")
        with pytest.raises(grebe.InvalidArgument, match="oldest usable time"):
            db.query(f"RESTORE TABLE {name} TO TIMESTAMP AS OF '{first}'")
        assert values(db, f"SELECT * FROM {name}") == ["other"]


def test_the_active_timeline_stays_short_behind_a_truncate(create, kind):
    table = create(kind)
    table.insert("(1, 'old', 1)")
    good = table.last_completion()
    table.write("TRUNCATE TABLE {t}")
    for ts in range(70):
        table.insert(f"(2, 'new', {ts})")
    wait_for("archival", lambda: len(active_commits(table.path)) <= 30)
    table.expect([(2, "new", 69)])
    # Spark must not take the moved files for an empty table.
    with pytest.raises(Exception, match="Cleaner cleaned up the timestamp"):
        read_with_spark(table.spark, table.path, as_of(good))

    table.write(f"RESTORE TABLE {{t}} TO TIMESTAMP AS OF '{good}'")
    table.expect([(1, "old", 1)])


def test_moved_files_are_read_on_object_storage(binary, tmp_path):
    with server_on_minio(binary, tmp_path, "--cache-size=0") as server:
        server.query("CREATE TABLE t (id INT PRIMARY KEY) TBLPROPERTIES (type = 'mor')")
        server.query("INSERT INTO t VALUES (1)")
        good = server.query("INSERT INTO t VALUES (2)")["instant"][0]
        server.query("TRUNCATE TABLE t")
        for _ in range(45):
            server.query("INSERT INTO t VALUES (3)")
        moved = tmp_path / "minio/bucket" / tmp_path.name / "default/t/.hoodie/.aux/grebe/replaced"
        wait_for("the move", lambda: len(list(moved.iterdir())) == 2)
        wait_for(
            "the clean", lambda: "clean" in server.query("SHOW TIMELINE t")["action"].to_pylist()
        )
        server.restart()
        server.query(f"RESTORE TABLE t TO TIMESTAMP AS OF '{good}'")
        assert sorted(server.query("SELECT id FROM t")["id"].to_pylist()) == [1, 2]


def test_a_dropped_table_comes_back_until_a_new_one_takes_its_folder(deployment, spark, name):
    path = deployment.warehouse / "default" / name
    with connect(deployment) as db:
        db.query(
            f"CREATE TABLE {name} (id INT, ts INT) PARTITIONED BY (id) {ORDERED.format('mor')}"
        )
        db.query(f"INSERT INTO {name} VALUES (1, 1)")
        db.query(f"DROP TABLE {name}")
        assert name in db.query("SHOW DROPPED TABLES")["table"].to_pylist()
        assert name not in values(db, "SHOW TABLES")
        with pytest.raises(grebe.InvalidArgument):
            db.query(f"CREATE TABLE {name} AS SELECT 1 / (value - 90000) AS n FROM range(100000)")
        db.query(f"UNDROP TABLE {name}")
        db.query(f"INSERT INTO {name} VALUES (2, 1)")
        assert sorted(values(db, f"SELECT id FROM {name}")) == [1, 2]

        db.query(f"DROP TABLE {name}")
        db.query(f"CREATE TABLE {name} AS SELECT 'new' AS word")
        assert read_with_spark(spark, path) == [("new",)]
        assert len(list(path.rglob("*.parquet"))) == 1
        with pytest.raises(grebe.AlreadyExists):
            db.query(f"UNDROP TABLE {name}")
        db.query(f"DROP TABLE {name} PURGE")
        assert not path.exists()
        with pytest.raises(grebe.NotFound, match="no dropped table"):
            db.query(f"UNDROP TABLE {name}")


def test_the_tables_of_a_dropped_database_come_back_after_a_failover(binary, tmp_path):
    with SecureCluster(binary, tmp_path, lease_seconds=3) as cluster, connect(cluster) as db:
        db.query("CREATE DATABASE shop")
        db.query("CREATE TABLE shop.t (id INT PRIMARY KEY)")
        good = instant_of(db, "INSERT INTO shop.t VALUES (1)")
        db.query("DELETE FROM shop.t")
        db.query("DROP DATABASE shop CASCADE")
        cluster.leader.kill()
        time.sleep(3)
        wait_for("a new leader", lambda: values(db, "SHOW DATABASES"))
        db.query("CREATE DATABASE Shop")
        db.query("UNDROP TABLE shop.t")
        db.query(f"RESTORE TABLE shop.t TO TIMESTAMP AS OF '{good}'")
        assert values(db, "SHOW TABLES IN shop") == ["t"]
        assert values(db, "SELECT * FROM shop.t") == [1]
