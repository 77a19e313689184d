"""Whatever is asked, peak resident memory stays within 1.25 times `--memory` and 100 MiB.

What fits gives its answer, and the rest is refused with the limit's name.
"""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_flightsql import dbapi
from processes import temporary_files, within_promise
from pyarrow import flight
from raw_flight import RawClient
from server import SecureCluster, Server, wait_for

MEMORY_MIB = 256
MIB = 1 << 20


@contextlib.contextmanager
def serving(binary, folder, memory_mib=MEMORY_MIB, kind=Server):
    with kind(binary, folder, f"--memory={memory_mib}MiB") as server:
        with within_promise(memory_mib, *(node.process for node in server.nodes)):
            yield server
            assert server.query("SELECT count(*) FROM range(3)")[0][0].as_py() == 3
        assert "panicked" not in server.log.read_text()


@pytest.fixture
def small(binary, tmp_path):
    with serving(binary, tmp_path) as server:
        yield server


def refused():
    return pytest.raises(dbapi.Error, match=r"(?s)(?=.*ResourceExhausted).*--memory")


def numbers(count, name="i"):
    return f"range({count}) AS {name}s({name})"


def doubled(expression, times):
    """A megabyte of text, put through `expression` again and again."""
    query = f"SELECT repeat('x', {MIB} + i) AS s, 0 AS step FROM {numbers(1)}"
    for step in range(times):
        query = f"SELECT {expression} AS s, step + {step} AS step FROM ({query})"
    return query


TOO_LARGE = {
    "repeat": "SELECT length(repeat('x', 2000000000))",
    "repeat by a column": f"SELECT repeat('x', 2000000000 * i) FROM {numbers(2)}",
    "array_repeat": "SELECT cardinality(array_repeat(1, 500000000))",
    "array_repeat, nested": "SELECT array_repeat(array_repeat('some text', 20000), 20000)",
    "generate_series": "SELECT cardinality(generate_series(1, 500000000))",
    "range": "SELECT unnest(range(500000000))",
    "series of times": "SELECT generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2020-01-01', "
    "INTERVAL '1' SECOND)",
    "lpad": "SELECT lpad('x', 2000000000, 'y')",
    "rpad": "SELECT rpad('x', 2000000000)",
    "array_resize": "SELECT array_resize(array(1), 400000000, 0)",
    "replace": "SELECT replace(repeat('x', 40000), 'x', repeat('y', 40000))",
    "regexp_replace": "SELECT regexp_replace(repeat('x', 40000), 'x', repeat('y', 40000), 'g')",
    "array_to_string": "SELECT array_to_string(range(40000), repeat('y', 40000))",
    "concat": doubled("concat(s, s, s, s)", 6),
    "||": doubled("s || s || s || s", 6),
    "many constants": "SELECT " + ", ".join(f"repeat('x', {MIB} + {n})" for n in range(1000)),
    "VALUES": "SELECT * FROM (VALUES "
    + ", ".join(f"(repeat('x', 10000000 + {n}))" for n in range(200))
    + ")",
    "string_agg": f"SELECT string_agg(repeat('x', 1000), '') FROM {numbers(2_000_000)}",
    "string_agg's separator": f"SELECT string_agg('x', repeat('y', {MIB})) FROM {numbers(2000)}",
    "array_agg": f"SELECT array_agg(repeat('x', 1000) || i) FROM {numbers(2_000_000)}",
    "array_agg of a window": f"SELECT array_agg(i) OVER () FROM {numbers(20_000)}",
    "max of a window": f"SELECT max(repeat('x', CASE i WHEN 5 THEN 100000 ELSE 1 END)) OVER () "
    f"FROM {numbers(20_000)}",
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_what_cannot_fit_is_refused(small, case):
    with refused():
        small.query(TOO_LARGE[case])


def test_values_of_an_insert_count_together(small):
    small.query("CREATE TABLE t (s STRING)")
    with refused():
        small.query("INSERT INTO t VALUES " + ", ".join(["(repeat('x', 10000000))"] * 200))
    assert small.query("SELECT * FROM t").num_rows == 0


@pytest.mark.parametrize(
    "window",
    [
        "max(i) OVER (ORDER BY i ROWS BETWEEN 100000000 PRECEDING AND CURRENT ROW)",
        "max(i) OVER (ORDER BY i ROWS BETWEEN CURRENT ROW AND 100000000 FOLLOWING)",
        "max(i) OVER (ORDER BY i RANGE BETWEEN 100000000 PRECEDING AND CURRENT ROW)",
        "max(i) OVER (ORDER BY i GROUPS BETWEEN 100000000 PRECEDING AND CURRENT ROW)",
        "lag(i, 100000000) OVER (ORDER BY i)",
    ],
)
def test_a_frame_counts_and_only_while_it_is_needed(small, window):
    def total(window, count):
        rows = f"SELECT i, repeat('x', 1000 + i % 2) AS s FROM {numbers(count)}"
        framed = f"SELECT s, {window} AS w FROM ({rows})"
        return small.query(f"SELECT max(w), count(s) FROM ({framed})").to_pylist()[0].values()

    with refused():
        total(window, 1_000_000)
    last = 99_989 if window.startswith("lag") else 99_999
    assert list(total(window.replace("100000000", "10"), 100_000)) == [last, 100_000]


# Each builds a gigabyte or more, in values that fit one by one.
WIDE_ROW = f"(SELECT 0 AS k, repeat('x', 500000 + j) AS s FROM {numbers(1, 'j')}) AS w"
STREAMED = {
    "repeat": f"SELECT repeat('x', 500000 + i * 0) AS s FROM {numbers(2000)}",
    "a constant": f"SELECT repeat('x', 500000) AS s FROM {numbers(2000)} WHERE random() < 2",
    "a subquery's value": f"SELECT (SELECT max(s) FROM {WIDE_ROW}) AS s FROM {numbers(2000)}",
    "unnest": f"SELECT s, unnest(range(2000)) FROM {WIDE_ROW}",
    "hash join": f"SELECT s FROM {WIDE_ROW} JOIN {numbers(2000)} ON k = i / 2000",
    "hash join, sides swapped": f"SELECT s FROM {numbers(2000)} JOIN {WIDE_ROW} ON k = i / 2000",
    "nested loop join": f"SELECT s FROM {WIDE_ROW} JOIN {numbers(2000)} ON k <= i",
    "cross join": f"SELECT s FROM {WIDE_ROW} CROSS JOIN {numbers(2000)}",
}


def rows_and_bytes(server, sql):
    client, rows, size = RawClient(server), 0, 0
    for chunk in client.flight.do_get(client.info(sql).endpoints[0].ticket):
        rows += chunk.data.num_rows
        size += pc.sum(pc.binary_length(chunk.data["s"])).as_py()
    return rows, size


@pytest.mark.parametrize("case", STREAMED)
def test_wide_values_stream_in_smaller_batches(small, case):
    assert rows_and_bytes(small, STREAMED[case]) == (2000, 2000 * 500_000)


MANY = f"(SELECT i, md5(i::STRING) AS s FROM {numbers(1_000_000)})"
SPILLED = {
    "NOT IN": (
        f"SELECT count(*) FROM {MANY} WHERE s NOT IN (SELECT s FROM {MANY} WHERE i > 6)",
        [7],
    ),
    "several DISTINCT": (
        f"SELECT count(DISTINCT s), count(DISTINCT s || 'x'), count(DISTINCT i / 2) FROM {MANY}",
        [1_000_000, 1_000_000, 500_000],
    ),
    "OFFSET": (f"SELECT i, length(s) FROM {MANY} ORDER BY -i, s LIMIT 1 OFFSET 999990", [9, 32]),
}


@pytest.mark.parametrize("case", SPILLED)
def test_what_does_not_fit_spills(binary, tmp_path, case):
    sql, expected = SPILLED[case]
    with serving(binary, tmp_path, memory_mib=64) as server:
        assert [column[0].as_py() for column in server.query(sql).columns] == expected


def test_long_lists_are_unnested_side_by_side(small):
    pairs = "SELECT unnest(range(1000000)) AS a, unnest(range(5000)) AS b"
    sums = small.query(f"SELECT count(*), sum(a), count(b), sum(a - b) FROM ({pairs})")
    assert list(sums.to_pylist()[0].values()) == [1_000_000, 499_999_500_000, 5000, 0]


def test_one_wide_row_late_in_a_join_is_no_reason_to_fail(small):
    late = f"repeat('x', CASE i WHEN 90000 THEN {2 * MIB} ELSE 1 END)"
    rows = f"(SELECT i, {late} AS s FROM {numbers(100_000)})"
    sql = f"SELECT s FROM {numbers(1000, 'j')} JOIN {rows} ON j = i % 1000"
    assert rows_and_bytes(small, sql) == (100_000, 99_999 + 2 * MIB)


def test_workers_keep_to_their_memory(binary, tmp_path):
    with serving(binary, tmp_path, kind=SecureCluster) as cluster:
        cluster.ingest("t", pa.table({"i": range(2000)}), mode="create")
        with refused():
            cluster.query("SELECT max(repeat('x', 2000000000 + i * 0)) FROM t")
        wide = "SELECT sum(octet_length(repeat('x', 500000 + i * 0))) FROM t"
        assert cluster.query(wide)[0][0].as_py() == 2000 * 500_000


def orders(keys, version):
    keys = pa.array(keys, pa.int64())
    text = pc.binary_join_element_wise(pc.cast(keys, pa.string()), f"{version}{'x' * 90}", "")
    return pa.table({"id": keys, "version": pa.repeat(version, len(keys)), "text": text})


def create_orders(server, rows, kind="mor"):
    columns = "id BIGINT PRIMARY KEY, version BIGINT, text STRING"
    server.query(f"CREATE TABLE orders ({columns}) TBLPROPERTIES (type = '{kind}')")
    server.ingest("orders", orders(range(rows), 0).to_reader(max_chunksize=16384))


class PausedReader:
    def __init__(self, server, sql):
        self.client = RawClient(server)
        self.stream = self.client.flight.do_get(self.client.info(sql).endpoints[0].ticket)
        self.first = self.stream.read_chunk().data.num_rows

    def read_the_rest(self):
        try:
            return self.first + sum(chunk.data.num_rows for chunk in self.stream)
        except (flight.FlightError, pa.ArrowException) as error:
            return "refused" if "--memory" in str(error) else error


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        pytest.param("SELECT * FROM orders", 300_000, id="scan"),
        pytest.param(f"SELECT repeat('x', 1000) FROM {numbers(10**12)}", None, id="endless"),
    ],
)
def test_200_paused_readers(binary, tmp_path, sql, rows):
    with serving(binary, tmp_path, 512) as server, ThreadPoolExecutor(50) as threads:
        create_orders(server, rows or 10)
        readers = list(threads.map(lambda _: PausedReader(server, sql), range(200)))
        assert server.query("SELECT count(text) FROM orders")[0][0].as_py() == (rows or 10)
        if rows:
            outcomes = {reader.read_the_rest() for reader in readers[::10]}
            assert outcomes <= {rows, "refused"}
        for reader in readers:
            reader.stream.cancel()


def test_paused_results_are_set_aside_for_new_queries(small):
    rows = 120_000
    sql = f"SELECT i, repeat('x', 200) FROM {numbers(rows)}"
    readers = []
    while not temporary_files(small.process):
        assert len(readers) < 200
        readers.append(PausedReader(small, sql))
    assert [reader.read_the_rest() for reader in readers] == [rows] * len(readers)
    wait_for("the files to go", lambda: not temporary_files(small.process))


def test_sustained_upserts(small, kind):
    rows, choose = 500_000, random.Random(1)
    create_orders(small, rows, kind)
    versions = {}
    for version in range(1, 31 if kind == "mor" else 6):
        keys = choose.sample(range(rows + 10_000 * version), 50_000)
        small.ingest("orders", orders(keys, version))
        versions |= dict.fromkeys(keys, version)
    totals = small.query("SELECT count(*), sum(version) FROM orders").to_pylist()[0]
    assert list(totals.values()) == [len(versions.keys() | range(rows)), sum(versions.values())]
