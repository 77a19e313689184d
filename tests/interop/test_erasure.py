"""After `purge_history`, a deleted or replaced value is in no file, however that is encoded."""

import base64
import contextlib
import re
import uuid

import grebe
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from api import connect, until_caught_up, values
from pyarrow import fs
from readers import read_with_spark
from s3 import KEY, SECRET, minio, server_on
from server import SecureCluster, wait_for

PROPERTIES = "TBLPROPERTIES (type = '{}', primaryKey = 'email', orderingFields = 'ts')"


def decodings(content):
    """The bytes themselves, and what Parquet's codecs and JSON's base64 hide in them."""
    yield content
    # A cached segment has checksums before the file.
    if (start := content.find(b"PAR1")) >= 0 and content.endswith(b"PAR1"):
        file = pq.ParquetFile(pa.BufferReader(content[start:]))
        yield repr(file.read().to_pydict()).encode()
        yield repr((file.metadata.to_dict(), file.metadata.metadata)).encode()
    elif content.startswith(b'{"format"'):
        for text in re.findall(rb'"([A-Za-z0-9+/]{24,}={0,2})"', content):
            with contextlib.suppress(ValueError):
                yield from decodings(base64.b64decode(text))


def traces(folders, secrets):
    """The kinds of file that hold any of the values."""
    found = set()
    for path in (it for folder in folders for it in folder.rglob("*") if it.is_file()):
        with contextlib.suppress(FileNotFoundError):
            texts = decodings(path.read_bytes())
            if any(secret.encode() in text for text in texts for secret in secrets):
                kinds = "cache", "decisions", "tombstones", "replaced", ".log.", ".parquet"
                found.add(
                    next(
                        (it for it in kinds if it in str(path.relative_to(path.parents[3]))),
                        str(path),
                    )
                )
    return found


class People:
    """A table from which values have left in every way."""

    def __init__(self, db, name, kind):
        self.db, self.name, self.secrets = db, name, []
        run = self.run
        columns = "email STRING, note STRING, ssn STRING, ts INT"
        run(f"CREATE TABLE {{t}} ({columns}) {PROPERTIES.format(kind)}")
        run(f"INSERT INTO {{t}} VALUES ('{self.secret()}', '{self.secret()}', NULL, 1)")
        run("TRUNCATE TABLE {t}")
        # Enough rows for a key file, whose greatest and least keys are to be deleted.
        run("INSERT INTO {t} SELECT 'k' || value, 'kept', NULL, 1 FROM range(20000)")
        self.deleted, self.by_event = self.secret("z"), self.secret("a")
        for key in self.deleted, self.by_event, "k1":
            run(f"INSERT INTO {{t}} VALUES ('{key}', '{self.secret()}', NULL, 1)")
        run(f"INSERT INTO {{t}} VALUES ('k2', 'kept', '{self.secret()}', 2)")
        if kind == "mor":
            run("ALTER TABLE {t} COMPACT 'major' AND WAIT")
        run(f"UPDATE {{t}} SET note = '{self.secret()}' WHERE email = 'k1'")
        for _ in range(35):
            run("UPDATE {t} SET note = 'kept' WHERE email = 'k1'")
        run(f"DELETE FROM {{t}} WHERE email = '{self.deleted}'")
        run(
            f"INSERT INTO {{t}} (email, ts, _hoodie_is_deleted) VALUES ('{self.by_event}', 5, true)"
        )
        run("ALTER TABLE {t} DROP COLUMN ssn")

    def secret(self, prefix="s"):
        self.secrets.append(f"{prefix}{uuid.uuid4().hex}@example.org")
        return self.secrets[-1]

    def run(self, sql):
        return values(self.db, sql.replace("{t}", self.name))

    def purge(self):
        self.run("CALL purge_history(table => '{t}')")

    def check_the_rest_is_whole(self):
        self.run(f"INSERT INTO {{t}} VALUES ('{self.by_event}', 'late', 4)")
        assert self.run("SELECT note, count(*) FROM {t} GROUP BY note") == [("kept", 20000)]


def test_no_trace_is_left_on_a_disk(own_server, spark, kind):
    with connect(own_server) as db:
        people, folders = People(db, "people", kind), [own_server.warehouse]
        wait_for("the move", lambda: "replaced" in traces(folders, people.secrets))
        assert {"decisions", "tombstones", ".parquet"} <= traces(folders, people.secrets)
        people.purge()
        assert traces(folders, people.secrets) == set()
    own_server.restart()
    with connect(own_server) as people.db:
        people.check_the_rest_is_whole()
        assert len(read_with_spark(spark, own_server.warehouse / "default/people")) == 20000
        people.run(f"INSERT INTO {{t}} VALUES ('{people.by_event}', 'again', 6)")
        assert people.run("SELECT note FROM {t} WHERE ts = 6") == ["again"]


def objects_of(port, folder):
    """MinIO splits and frames objects on its disk, so they are fetched."""
    s3 = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        endpoint_override=f"http://127.0.0.1:{port}",
        region="us-east-1",
    )
    target = folder / uuid.uuid4().hex
    for file in s3.get_file_info(fs.FileSelector("bucket", recursive=True)):
        with contextlib.suppress(FileNotFoundError):
            if file.is_file:
                (target / file.path).parent.mkdir(parents=True, exist_ok=True)
                (target / file.path).write_bytes(s3.open_input_stream(file.path).read())
    return target


def test_no_trace_is_left_in_a_bucket_or_in_the_cache(binary, tmp_path):
    with (
        minio(tmp_path) as port,
        server_on(f"http://127.0.0.1:{port}", binary, tmp_path) as server,
        connect(server) as db,
    ):
        people = People(db, "people", "mor")
        assert {"cache", ".log."} <= traces(
            [objects_of(port, tmp_path), tmp_path / "cache"], people.secrets
        )
        people.purge()
        assert traces([objects_of(port, tmp_path), tmp_path / "cache"], people.secrets) == set()
        people.check_the_rest_is_whole()


def test_a_worker_that_was_stopped_clears_its_cache_when_it_is_back(binary, tmp_path):
    with minio(tmp_path) as port:
        keys = f"--s3-access-key-id={KEY}", f"--s3-secret-access-key={SECRET}"
        cluster = SecureCluster(
            binary, tmp_path, f"--s3-endpoint=http://127.0.0.1:{port}", *keys, lease_seconds=3
        )
        cluster.warehouse, cache = "s3://bucket/lake", [tmp_path / "cache"]
        with cluster, connect(cluster) as db:
            secret = uuid.uuid4().hex
            db.query("CREATE TABLE t (id INT, v STRING) CLUSTERED BY (id) INTO 16 BUCKETS")
            db.query(f"INSERT INTO t SELECT value, '{secret}' FROM range(200)")
            assert values(db, "SELECT max(v) FROM t") == [secret]
            away = cluster.workers[0]
            away.kill()
            wait_for("one worker", lambda: db.query("SHOW WORKERS").num_rows == 1)
            db.query("UPDATE t SET v = 'kept'")
            db.query("CALL purge_history('t')")
            assert traces([objects_of(port, tmp_path)], [secret]) == set()
            assert traces(cache, [secret]) == {"cache"}
            away.launch()
            wait_for("the erasure", lambda: not traces(cache, [secret]))


def test_it_names_what_holds_it_back(own_server):
    with connect(own_server) as db:
        db.query("CREATE TABLE t (id INT PRIMARY KEY)")
        db.query("INSERT INTO t VALUES (1), (2)")
        db.query("CALL create_savepoint('t')")
        (savepoint,) = db.query("CALL show_savepoints('t')")["savepoint_time"].to_pylist()
        with (
            own_server.connect(autocommit=False) as reader,
            reader.cursor() as cursor,
            db.subscribe("t", typed=True) as subscription,
        ):
            cursor.execute("SELECT * FROM t")
            cursor.fetchall()
            db.query("DELETE FROM t WHERE id = 1")
            with pytest.raises(grebe.InvalidArgument, match=f"the savepoint {savepoint}"):
                db.query("CALL purge_history('t')")
            db.query("CALL delete_savepoint('t')")
            with pytest.raises(grebe.Aborted, match="SHOW TRANSACTIONS"):
                db.query("CALL purge_history('t')")
            reader.rollback()
            # A subscriber that keeps up neither holds it back nor misses anything.
            db.query("CALL purge_history('t')")
            db.query("INSERT INTO t VALUES (3)")
            rows = []
            while len(rows) < 2:
                rows += [row for it in until_caught_up(subscription) for row in it.rows.to_pylist()]
            assert [(it["before"], it["after"]) for it in rows] == [
                ({"id": 1}, None),
                (None, {"id": 3}),
            ]


def test_purging_a_dropped_table_leaves_no_trace(own_server):
    with connect(own_server) as db:
        secret = uuid.uuid4().hex
        db.query(f"CREATE TABLE t AS SELECT '{secret}' AS v")
        db.query("DROP TABLE t")
        assert traces([own_server.warehouse], [secret]) == {"decisions", ".parquet"}
        db.query("DROP TABLE t PURGE")
        assert traces([own_server.warehouse], [secret]) == set()
