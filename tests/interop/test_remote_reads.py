"""What a query or an upsert fetches from object storage, and what the local cache keeps."""

import re
import shutil
import stat

import pyarrow as pa
import pytest
from s3 import Proxy, minio, server_on
from server import wait_for

ROWS = 100_000
TOTAL = "SELECT count(*), sum(v), max(note) FROM t"


@pytest.fixture(scope="module")
def store_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def store(store_folder):
    with minio(store_folder) as port:
        yield port


@pytest.fixture
def proxy(store):
    with Proxy(store) as proxy:
        yield proxy


@pytest.fixture
def start(binary, tmp_path, proxy):
    return lambda *flags: server_on(proxy.url, binary, tmp_path, "--lease-seconds=2", *flags)


def fill(server, kind="mor"):
    properties = f"TBLPROPERTIES (type = '{kind}', primaryKey = 'id', no_auto_compaction = 'true')"
    server.query(f"CREATE TABLE t (id BIGINT, p INT, v BIGINT, note STRING) {properties}")
    server.query(
        f"INSERT INTO t SELECT value, value % 50, 1, md5(value::STRING) FROM range({ROWS})"
    )
    server.query("UPDATE t SET v = 2 WHERE id < 10")


@pytest.fixture
def wait_for_key_file(store_folder, tmp_path):
    """Its writing reads the base file."""
    warehouse = store_folder / "minio/bucket" / tmp_path.name
    return lambda: wait_for("a key file", lambda: list(warehouse.rglob("*.keys/xl.meta")))


def row(server, sql):
    return [column[0].as_py() for column in server.query(sql).columns]


def fetches(proxy, action, of=r"\.parquet |\.log\.|\.keys "):
    """The requests for data files that an action makes."""
    before = len(proxy.requests)
    action()
    return [it for it in proxy.requests[before:] if it.startswith("GET") and re.search(of, it)]


def cached_files(folder):
    return [it for it in (folder / "cache").rglob("*") if it.is_file()]


def cached_bytes(folder):
    return sum(it.stat().st_size for it in cached_files(folder))


def counted(server, sql, name):
    plan = server.query(f"EXPLAIN ANALYZE {sql}")["plan"][0].as_py()
    return re.search(rf"\b{name}=([\d.]+)", plan)[1] != "0"


def test_what_was_written_is_not_fetched_again_even_after_a_restart(start, proxy, kind):
    with start() as server:
        fill(server, kind=kind)
        assert fetches(proxy, lambda: row(server, TOTAL)) == []
        assert counted(server, TOTAL, "columns_from_memory")
        server.restart()
        assert fetches(proxy, lambda: row(server, TOTAL)) == []
        server.restart()
        assert counted(server, TOTAL, "bytes_from_cache")
        assert row(server, TOTAL)[:2] == [ROWS, ROWS + 10]


def test_a_deleted_or_damaged_cache_is_filled_again(start, proxy, tmp_path, wait_for_key_file):
    def flip_bits():
        for file in cached_files(tmp_path):
            content = bytearray(file.read_bytes())
            content[100::1000] = bytes(it ^ 1 for it in content[100::1000])
            file.write_bytes(content)

    def cut_short():
        for file in cached_files(tmp_path):
            file.write_bytes(file.read_bytes()[:9])

    with start() as server:
        fill(server)
        wait_for_key_file()
        expected = row(server, TOTAL)
        for harm in flip_bits, cut_short, lambda: shutil.rmtree(tmp_path / "cache"):
            server.restart()
            harm()
            answers = []
            assert fetches(proxy, lambda into=answers: into.append(row(server, TOTAL)))
            assert answers == [expected]
            server.restart()
            assert fetches(proxy, lambda: row(server, TOTAL)) == []


def test_the_cache_is_private_and_bounded(start, tmp_path):
    with start("--cache-size=1MiB") as server:
        fill(server)
        server.restart()
        assert row(server, TOTAL)[:2] == [ROWS, ROWS + 10]
    assert 0 < cached_bytes(tmp_path) <= 1 << 20
    for file in cached_files(tmp_path):
        assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (
            0o600,
            0o700,
        )


def test_cleaned_and_dropped_files_leave_the_cache(start, tmp_path):
    with start() as server:
        fill(server)
        assert cached_bytes(tmp_path) > 1 << 20
        server.query("INSERT OVERWRITE t VALUES (1, 1, 1, 'a')")
        server.query("INSERT INTO t VALUES (2, 2, 2, 'b')")
        server.query("CALL run_clean(table => 't', retain_commits => 1)")
        wait_for("the old files to leave", lambda: 0 < cached_bytes(tmp_path) < 100_000)
        server.query("DROP TABLE t")
        wait_for("an empty cache", lambda: not cached_files(tmp_path))


def test_a_cold_upsert_reads_the_key_file_and_not_the_base_file(start, proxy, wait_for_key_file):
    with start("--cache-size=0") as server:
        fill(server)
        wait_for_key_file()
        server.query("INSERT INTO t VALUES (-1, 0, 0, '')")
        server.restart()
        changes = pa.table({"id": [5, 77_777, -2], "v": [0, 0, 0]})
        read = fetches(proxy, lambda: server.ingest("t", changes))
        assert [it for it in read if ".keys " in it]
        assert not [it for it in read if ".parquet " in it]
        assert row(server, TOTAL)[:2] == [ROWS + 2, ROWS + 7]


def test_a_lookup_among_many_partitions_reads_one_of_them(start, proxy):
    with start("--cache-size=0") as server:
        server.query(
            "CREATE TABLE t (id BIGINT PRIMARY KEY, p INT, v BIGINT) PARTITIONED BY (p) "
            "TBLPROPERTIES (type = 'mor')"
        )
        server.query("INSERT INTO t SELECT value, value % 50, value FROM range(5000)")
        server.query("UPDATE t SET p = 3, v = -1 WHERE id = 7")
        server.query("DELETE FROM t WHERE id = 8")
        server.restart()
        for id, expected in (7, [{"p": 3, "v": -1}]), (8, []), (9, [{"p": 9, "v": 9}]), (-1, []):
            assert server.query(f"SELECT p, v FROM t WHERE id = {id}").to_pylist() == expected
        read = fetches(proxy, lambda: server.query("SELECT * FROM t WHERE id = 4020"))
        assert all("/p%3D20/" in it or "/p=20/" in it for it in read)
