"""Grebe on a Hadoop mini-cluster: as the place of one table, and of a whole warehouse."""

import os
import subprocess
from pathlib import Path

import pytest
from adbc_driver_flightsql import dbapi
from hive_files import ALL_COMMITTED, HiveTable, delete, inserts, rows
from server import Server

PARCELS = """
CREATE TABLE `parcels`(`tracking_no` string, `depot` string, `shipped_on` date, `status` string)
CLUSTERED BY (depot) into 3 BUCKETS
ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.orc.OrcSerde'
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.orc.OrcInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat'
LOCATION 'hdfs:///warehouse/parcels/'
TBLPROPERTIES ('transactional'='true', 'transactional_properties'='default')
"""


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    """Its URL. It starts with a Hive table in /hive/orders."""
    if not Path(os.environ.get("HADOOP_JARS", "missing")).is_dir():
        pytest.fail("HADOOP_JARS must name a folder: run this suite with ./x interop")
    folder = tmp_path_factory.mktemp("hdfs")
    hive = HiveTable(folder / "orders")
    for partition in "p=kept", "p=emptied":
        hive.events(f"{partition}/delta_1_1_0/bucket_00000", inserts(1, rows(1, 2, 3)))
    hive.events("p=kept/delete_delta_2_2_0/bucket_00000", delete(2, 1, 1))
    (hive.folder / "p=emptied/base_2").mkdir()
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{os.environ['HADOOP_JARS']}/*"]
    source = Path(__file__).parents[1] / "hdfs/MiniDfs.java"
    command = [*java, source, folder / "data", hive.folder, "/hive/orders"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        port = next(it.split()[1] for it in process.stdout if it.startswith("port "))
        yield f"hdfs://127.0.0.1:{port}"


def values(server, sql):
    return [tuple(row.values()) for row in server.query(sql).to_pylist()]


def test_hives_statement_makes_a_table_that_takes_every_change(hdfs, binary, tmp_path):
    flags = f"--default-fs={hdfs}", "--allow-location=hdfs:///warehouse"
    with Server(binary, tmp_path, *flags) as server:
        assert "Parquet" in str(values(server, PARCELS))
        parcels = ", ".join(f"('p{i}', 'd{i % 6}', DATE '2024-01-31', 'new')" for i in range(12))
        assert values(server, f"INSERT INTO parcels VALUES {parcels}")[0][0] == 12
        assert values(server, "UPDATE parcels SET status = 'sent' WHERE depot = 'd1'")[0][0] == 2
        assert values(server, "DELETE FROM parcels WHERE depot > 'd2'")[0][0] == 6
        merged = server.query(
            "MERGE INTO parcels p USING (VALUES ('p0', 'lost'), ('p99', 'new')) AS s(no, status)"
            " ON p.tracking_no = s.no WHEN MATCHED THEN UPDATE SET status = s.status"
            " WHEN NOT MATCHED THEN INSERT VALUES (s.no, 'd1', DATE '2024-02-01', s.status)"
        )
        assert merged["count"].to_pylist() == [2]
        changed = {"p0": "lost", "p1": "sent", "p7": "sent"}
        expected = dict.fromkeys(["p2", "p6", "p8", "p99"], "new") | changed

        def check():
            """Gives the number of log files of each bucket."""
            assert dict(values(server, "SELECT tracking_no, status FROM parcels")) == expected
            assert values(server, "SELECT count(*) FROM parcels") == [(len(expected),)]
            files = server.query("SHOW FILES parcels").to_pylist()
            assert sorted(int(it["file_id"][:8]) for it in files) == [0, 1, 2]
            return [it["log_files"] for it in files]

        assert max(check()) > 1
        server.query("ALTER TABLE parcels COMPACT 'minor' AND WAIT")
        assert max(check()) <= 1
        server.restart()
        check()
        server.query("ALTER TABLE parcels COMPACT 'major' AND WAIT")
        assert check() == [0, 0, 0]
        server.restart()
        assert check() == [0, 0, 0]
        assert f"{hdfs}/warehouse/parcels" in str(values(server, "SHOW CREATE TABLE parcels"))
        assert not list(server.warehouse.rglob("*.parquet"))
        with pytest.raises(dbapi.Error, match="outside the warehouse"):
            server.query("CREATE TABLE t (id INT) LOCATION 'hdfs:///elsewhere'")


def test_a_hive_table_moves_into_a_warehouse_in_hdfs(hdfs, binary, tmp_path):
    flags = f"--default-fs={hdfs}", f"--allow-location={hdfs}/hive"
    server = Server(binary, tmp_path, *flags)
    server.warehouse = "hdfs:///lake"
    with server:
        server.query(
            "CREATE TABLE old USING hive_acid LOCATION 'hdfs:///hive/orders'"
            f" TBLPROPERTIES ({ALL_COMMITTED})"
        )
        server.query(
            "CREATE TABLE new PARTITIONED BY (p) TBLPROPERTIES (primaryKey = 'id')"
            " AS SELECT * FROM old"
        )
        server.query("INSERT INTO new VALUES (3, 'b', 'kept'), (4, 'b', 'a: b/c')")
        server.restart()
        expected = [(1, "a", "kept"), (3, "b", "kept"), (4, "b", "a: b/c")]
        assert values(server, "SELECT * FROM new ORDER BY id") == expected
        server.query("DROP TABLE new")
        assert values(server, "SELECT count(*) FROM old") == [(2,)]


def test_a_url_without_a_name_node_is_refused_whatever_hadoop_is_set_to(hdfs, binary, tmp_path):
    setting = f"<property><name>fs.defaultFS</name><value>{hdfs}</value></property>"
    (tmp_path / "core-site.xml").write_text(f"<configuration>{setting}</configuration>")
    command = [binary, "sql", "--warehouse=hdfs:///other", "-c", "SELECT 1"]
    environment = {"HADOOP_CONF_DIR": tmp_path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "--default-fs" in done.stderr
