"""Files in, in place and out, with pyarrow, DuckDB and MinIO as the other side."""

import datetime as dt
import io
import json
import subprocess
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import dataset, parquet
from s3 import minio, server_on
from server import Server, clean_environment

ROWS = pa.table({
    "Order Id": [1, 2, 3],
    "price": pa.array([Decimal("19.99"), Decimal("0.10"), None], pa.decimal128(10, 2)),
    "at": pa.array([dt.datetime(2024, 1, 31, 10, 30)] * 3, pa.timestamp("us")),
    "tags": [["a"], [], None],
    "day": ["2024-01-01", "2024-01-02", "2024-01-02"],
})  # fmt: skip


def run(server, *arguments, fails=False):
    environment = clean_environment() | server.client_env
    done = subprocess.run(
        [server.binary, *arguments], env=environment, capture_output=True, check=False
    )
    assert done.returncode == int(fails), done.stderr
    return done.stderr.decode() if fails else done.stdout


def write_by_day(folder, **options):
    dataset.write_dataset(
        ROWS,
        str(folder),
        format="parquet",
        partitioning=["day"],
        partitioning_flavor="hive",
        **options,
    )


def test_folders_and_patterns(server, name, tmp_path):
    write_by_day(tmp_path)
    (tmp_path / "_SUCCESS").write_text("no rows")
    run(server, "load", name, tmp_path, "--create", "--key", "order_id")
    assert (
        server.query(f"SELECT * EXCEPT (day) FROM {name} ORDER BY 1").to_pylist()
        == ROWS.drop("day").to_pylist()
    )
    run(server, "load", name, tmp_path / "*-02" / "*.parquet", "--op", "delete")
    assert server.query(f"SELECT day FROM {name}")["day"].to_pylist() == [dt.date(2024, 1, 1)]
    assert "no file to load" in run(server, "load", name, tmp_path / "*.csv", fails=True)
    assert "Hudi table" in run(
        server, "load", name, server.warehouse / "default" / name, fails=True
    )


def test_parquet_is_renamed_retyped_and_matched(server, name, tmp_path):
    file = tmp_path / "rows.parquet"
    parquet.write_table(pa.table({"Order Id": [1], "cost": [0.1], "day": ["2024-01-31"]}), file)
    flags = [
        "--rename",
        "cost=price",
        "--column-type",
        "price=DECIMAL(5,2)",
        "--column-type",
        "day=DATE",
    ]
    run(server, "load", name, file, "--create", *flags)
    parquet.write_table(pa.table({"order_id": [2], "PRICE": [0.125]}), file)
    assert "does not fit DECIMAL(5,2)" in run(server, "load", name, file, fails=True)
    parquet.write_table(pa.table({"order_id": [2], "PRICE": [0.5]}), file)
    run(server, "load", name, file)
    assert server.query(f"SELECT * FROM {name} ORDER BY 1").to_pydict() == {
        "Order Id": [1, 2],
        "price": [Decimal("0.10"), Decimal("0.50")],
        "day": [dt.date(2024, 1, 31), None],
    }


def test_a_footer_that_miscounts_its_rows(server, name, tmp_path):
    file = tmp_path / "old.parquet"
    parquet.write_table(pa.table({"n": range(50)}), file, row_group_size=25)
    # In Thrift, the field `num_rows` holding 50, and then the list of two row groups.
    content, counted = file.read_bytes(), b"\x16\x64\x19\x2c"
    assert content.count(counted) == 1
    file.write_bytes(content.replace(counted, b"\x16\x00\x19\x2c"))
    assert (parquet.ParquetFile(file).metadata.num_rows, parquet.read_table(file).num_rows) == (
        0,
        50,
    )
    run(server, "load", name, file, "--create")
    assert server.query(f"SELECT sum(n) AS n FROM {name}")["n"].to_pylist() == [1225]


def test_duckdbs_uuids_and_times(server, name, tmp_path):
    value = uuid.uuid4()
    duckdb.sql(f"COPY (SELECT UUID '{value}' AS u, TIME '10:30' AS t) TO '{tmp_path}/a.parquet'")
    run(server, "load", name, tmp_path, "--create")
    assert server.query(f"SELECT * FROM {name}").to_pylist() == [{"u": value, "t": dt.time(10, 30)}]
    assert (
        run(server, "sql", "--format=csv", "-c", f"SELECT u FROM {name}").decode()
        == f"u\n{value}\n"
    )


def test_scripts_print_only_their_queries(server, name):
    script = (
        f"CREATE TABLE {name} (s STRING); SET dialect = 'spark'; INSERT INTO {name}"
        f" VALUES ('a\\';b'); SELECT * FROM {name}"
    )
    assert run(server, "sql", "--format=csv", "-c", script) == b"s\na';b\n"
    alone = run(server, "sql", "--format=json", "-c", f"DELETE FROM {name} WHERE false")
    assert json.loads(alone)["count"] == 0
    file = run(server, "sql", "--format=parquet", "-c", f"USE default; SELECT * FROM {name}")
    assert parquet.read_table(io.BytesIO(file)).to_pylist() == [{"s": "a';b"}]
    assert "one query" in run(
        server, "sql", "--format=parquet", "-c", "SELECT 1; SELECT 2", fails=True
    )


def test_a_servers_dialect_is_that_of_its_sessions(binary, tmp_path):
    with Server(binary, tmp_path, "--dialect=spark") as server:
        printed = run(server, "sql", "--format=csv", "-c", "SELECT 7 / 2 AS n, 'a\\';' AS s")
        assert printed == b"n,s\n3.5,a';\n"


def test_parquet_in_place(deployment, name):
    folder = deployment.warehouse / f"plain_{name}"
    write_by_day(folder)
    deployment.query(f"CREATE TABLE {name} USING parquet LOCATION '{folder}'")
    assert (
        deployment.query(f"SELECT * EXCEPT (day) FROM {name} ORDER BY 1").to_pylist()
        == ROWS.drop("day").to_pylist()
    )
    # A later file is seen, and may lack columns.
    parquet.write_table(
        pa.table({"Order Id": [4]}), folder / "day=2024-01-01" / "delta_late.parquet"
    )
    select = f"SELECT sum(`Order Id`) AS n FROM {name} WHERE day = '2024-01-01'"
    assert deployment.query(select)["n"].to_pylist() == [5]
    with pytest.raises(dbapi.Error, match="read-only"):
        deployment.query(f"INSERT INTO {name} SELECT * FROM {name}")
    deployment.query(f"DROP TABLE {name}")
    assert len(list(folder.rglob("*.parquet"))) == 3


def test_parquet_in_place_skips_the_row_groups_that_a_filter_rules_out(binary, tmp_path):
    folder, first = tmp_path / "plain", dt.datetime(2024, 1, 1)
    folder.mkdir()
    times = [None if n % 7 == 0 else first + dt.timedelta(hours=n) for n in range(1000)]
    parquet.write_table(pa.table({"n": range(1000), "at": times}), folder / "a.parquet", 100)
    with Server(binary, tmp_path, f"--allow-location={folder}") as server:
        server.query(f"CREATE TABLE p USING parquet LOCATION '{folder}'")
        for condition, count, read in [
            ("n BETWEEN 199 AND 300", 102, 300),
            ("999 = n", 1, 100),
            ("at < '2024-01-01 03:00:00'", 2, 100),
            ("n < 5 OR n > 994", 10, "1.00 K"),
        ]:
            sql = f"SELECT * FROM p WHERE {condition}"
            assert server.query(sql).num_rows == count
            plan = server.query(f"EXPLAIN ANALYZE {sql}")["plan"][0].as_py()
            assert f"output_rows={read}" in plan[plan.index("HiveScanExec") :]


def test_copy_to(binary, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "way out").symlink_to(tmp_path)
    with Server(binary, tmp_path, f"--allow-location={out}") as server:
        server.ingest("t", ROWS, mode="create")
        server.query(f"CREATE TABLE outside (n INT) LOCATION '{out}/table'")
        for ending in ["parquet", "csv", "json"]:
            copied = server.query(f"COPY (SELECT * FROM t) TO '{out}/a/rows.{ending}'")
            assert copied["count"].to_pylist() == [3]
            total = duckdb.sql(
                f"SELECT sum(\"Order Id\"), count(price) FROM '{out}/a/rows.{ending}'"
            )
            assert total.fetchall() == [(6, 2)]
        assert (
            parquet.read_table(out / "a/rows.parquet").to_pylist()
            == server.query("SELECT * FROM t").to_pylist()
        )

        for target, refusal in [
            (f"{out}/a/rows.csv", "already exists"),
            (f"{tmp_path}/rows.csv", "outside the warehouse and every"),
            (f"{out}/../rows.csv", "outside the warehouse and every"),
            (f"{out}/way out/rows.csv", "outside the warehouse and every"),
            (f"{out}/table/rows.csv", "overlaps the folder of table"),
            ("default/t/rows.csv", "is in the warehouse"),
        ]:
            with pytest.raises(dbapi.Error, match=refusal):
                server.query(f"COPY t TO '{target}'")
        with pytest.raises(dbapi.Error, match="Divide by zero"):
            server.query(
                f"COPY (SELECT 1 / (value - 99999) FROM range(100000)) TO '{out}/a/rows.csv'"
                f" (OVERWRITE)"
            )
        assert len((out / "a/rows.csv").read_text().splitlines()) == 4
        server.query(
            f"COPY (SELECT 1 AS n) TO '{out}/a/rows.csv' (FORMAT csv, HEADER false, OVERWRITE)"
        )
        assert (out / "a/rows.csv").read_text() == "1\n"


def test_object_storage_out_and_in(binary, tmp_path):
    with (
        minio(tmp_path) as port,
        server_on(
            f"http://127.0.0.1:{port}", binary, tmp_path, "--allow-location=s3://bucket/out"
        ) as server,
    ):
        for n in range(3):
            server.query(f"COPY (SELECT {n} AS n) TO 's3://bucket/out/rows/day={n}/part.csv'")
        server.query("COPY (SELECT 7 AS n) TO 's3://bucket/out/plain/' (FORMAT parquet)")
        server.query("CREATE TABLE plain USING parquet LOCATION 's3://bucket/out/plain'")
        assert server.query("SELECT * FROM plain").to_pylist() == [{"n": 7}]

        storage = [it for it in server.flags if it.startswith("--s3-")]
        for table, url, days in [
            ("folder", "rows/", [0, 1, 2]),
            ("pattern", "*/day=[12]/*.csv", [1, 2]),
            ("one", "rows/day=1/part.csv", [1]),
        ]:
            run(server, "load", table, f"s3://bucket/out/{url}", "--create", *storage)
            assert server.query(f"SELECT * FROM {table} ORDER BY n").to_pydict() == {
                "n": days,
                "day": days,
            }
        assert "no file to load" in run(
            server, "load", "one", "s3://bucket/out/row", *storage, fails=True
        )
