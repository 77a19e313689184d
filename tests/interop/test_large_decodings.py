"""Small files that stand for very much are read in bounded memory, or refused by name."""

import gzip
import re
import subprocess

import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from hive_files import ALL_COMMITTED
from processes import peak_mib
from pyarrow import compute, orc, parquet
from server import Server, clean_environment

MEMORY_MIB = 256
CAP_MIB = MEMORY_MIB * 1.25 + 100
MIB = 1 << 20


@pytest.fixture
def lake(binary, tmp_path):
    flags = f"--memory={MEMORY_MIB}MiB", f"--allow-location={tmp_path / 'hive'}"
    with Server(binary, tmp_path, *flags) as server:
        (tmp_path / "hive").mkdir()
        server.file = tmp_path / "hive" / "000000_0"
        yield server
        assert 0 < peak_mib(server.process) < CAP_MIB
        assert server.query("SELECT 1").num_rows == 1


def total(lake, expression):
    assert lake.file.stat().st_size < 2 * MIB
    lake.query(
        f"CREATE TABLE t USING hive_acid LOCATION '{lake.file.parent}' "
        f"TBLPROPERTIES ({ALL_COMMITTED})"
    )
    return lake.query(f"SELECT sum({expression}) FROM t")[0][0].as_py()


def repeats(text, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, count).cast(pa.int32()), [text])


def write_parquet(path, column, **options):
    parquet.write_table(pa.table({"v": column}), path, store_schema=False, **options)


def test_a_parquet_dictionary_that_repeats_a_long_value_is_read(lake):
    write_parquet(lake.file, repeats("x" * (MIB // 4), 4000))
    assert total(lake, "octet_length(v)") == 1000 * MIB


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_pages_that_compress_well_are_read(lake, encoding, version):
    column = pa.chunked_array([pa.array(["x" * (MIB // 8), None] * 8)] * 500)
    options = {"use_dictionary": False, "column_encoding": encoding, "write_batch_size": 16}
    write_parquet(lake.file, column, compression="zstd", data_page_version=version, **options)
    assert total(lake, "octet_length(v)") == 500 * MIB


@pytest.mark.parametrize(
    "column",
    [
        lambda: pa.array(["x" * (200 * MIB)]),
        lambda: pa.ListArray.from_arrays([0, 1000], repeats("x" * MIB, 1000)),
        lambda: pa.ListArray.from_arrays([0, 30 * MIB], pa.nulls(30 * MIB, pa.int8())),
    ],
    ids=["page", "texts", "nulls"],
)
def test_a_parquet_row_that_cannot_fit_is_refused(lake, column):
    write_parquet(lake.file, column(), compression="zstd")
    with pytest.raises(Error, match=r"(?s)(?=.*ResourceExhausted).*000000_0.*--memory"):
        total(lake, "CAST(v IS NULL AS INT)")


def test_another_writers_base_file_that_repeats_a_long_value_is_read(lake):
    folder = lake.file.parent
    lake.query(f"CREATE TABLE t (id BIGINT PRIMARY KEY, v STRING) LOCATION '{folder}'")
    lake.ingest("t", pa.table({"id": range(4000)}))
    lake.query("DETACH TABLE t")
    (file,) = folder.glob("*.parquet")
    rows = parquet.read_table(file).drop_columns("v")
    rows = rows.append_column("v", repeats("x" * (MIB // 4), 4000))
    parquet.write_table(rows, file, store_schema=False)
    lake.query(f"CREATE TABLE t USING hudi LOCATION '{folder}'")
    with lake.connection.cursor() as cursor:
        cursor.execute("SELECT v FROM t")
        lengths = [compute.binary_length(it["v"]) for it in cursor.fetch_record_batch()]
    assert pa.concat_arrays(lengths).to_pylist() == [MIB // 4] * 4000


@pytest.mark.parametrize("dictionary", [0.0, 1.0])
def test_orc_texts_that_compress_well_are_read(lake, dictionary):
    column = pa.chunked_array([pa.array(["x" * (MIB // 8)] * 8)] * 500)
    options = {"dictionary_key_size_threshold": dictionary, "stripe_size": 1 << 30}
    orc.write_table(pa.table({"v": column}), lake.file, compression="zstd", **options)
    assert total(lake, "octet_length(v)") == 500 * MIB


@pytest.mark.parametrize("version", ["0.11", "0.12"])
def test_orc_lengths_of_every_kind_of_run_are_read(lake, version):
    lengths = [*range(600), *range(600, 0, -3), *[7] * 600]
    lengths += [row * row % 13 + 9000 * (row % 401 == 0) for row in range(3000)]
    lengths += [row * row // 50 for row in range(300)]
    column = [["x" * length] * (length % 3) for length in lengths]
    options = {"file_version": version, "compression": "zlib"}
    orc.write_table(pa.table({"v": column}), lake.file, **options)
    expected = sum(length * (length % 3) for length in lengths)
    assert total(lake, "octet_length(array_to_string(v, ''))") == expected


def test_an_orc_row_that_cannot_fit_is_refused(lake):
    column = pa.ListArray.from_arrays([0, 30 * MIB], pa.nulls(30 * MIB, pa.int8()))
    orc.write_table(pa.table({"v": column}), lake.file, compression="zlib")
    with pytest.raises(Error, match=r"(?s)(?=.*ResourceExhausted).*000000_0.*--memory"):
        total(lake, "CAST(v IS NULL AS INT)")


def test_an_orc_chunk_cannot_be_larger_than_the_format_allows(lake):
    noise = bytes(row * row * 2654435761 >> 13 & 255 for row in range(60_000))
    orc.write_table(pa.table({"v": [noise]}), lake.file, compression="zstd")
    content = bytearray(lake.file.read_bytes())
    # The chunks follow the magic. That of the value becomes 1 GiB of zeros, and a frame to skip.
    start = 3
    while (length := int.from_bytes(content[start : start + 3], "little") >> 1) < 40_000:
        start += 3 + length
    zeros = pa.compress(bytes(64 * MIB), "zstd", asbytes=True) * 16
    rest = length - len(zeros) - 8
    chunk = zeros + b"\x50\x2a\x4d\x18" + rest.to_bytes(4, "little") + bytes(rest)
    content[start : start + 3 + length] = (length << 1).to_bytes(3, "little") + chunk
    lake.file.write_bytes(content)
    with pytest.raises(Error, match="longer than ORC allows"):
        total(lake, "CAST(v IS NULL AS INT)")


@pytest.mark.parametrize(
    ("write", "refusal"),
    [
        (lambda it: write_parquet(it, ["x" * (200 * MIB)], compression="zstd"), "its pages"),
        (lambda it: it.write_bytes(gzip.compress(b'{"v":[' + b"0," * 10**7 + b"0]}")), "values"),
    ],
    ids=["parquet", "json"],
)
def test_a_load_keeps_to_its_memory_too(binary, tmp_path, write, refusal):
    write(tmp_path / "file")
    flags = "--create", f"--warehouse={tmp_path / 'lake'}", f"--memory={MEMORY_MIB}MiB"
    command = [binary, "load", "t", tmp_path / "file", *flags]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, check=False)
    assert re.search(f"{refusal}.*--memory", done.stderr.decode()), done.stderr
