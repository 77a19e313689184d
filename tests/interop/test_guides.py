"""The guides' own commands give the output that they show. test_backup.py has one more guide."""

from decimal import Decimal

from api import ROOT
from hive_files import HiveTable, inserts, rows
from postgres import Postgres
from readers import in_order, read_with_spark
from s3 import KEY, SECRET, minio
from terminal import Terminal

GUIDES = ROOT / "docs/guides"


def follow(guide, binary, folder, variables=None):
    with Terminal(binary, folder, variables) as terminal:
        terminal.follow(GUIDES / guide)


def test_streaming(binary, tmp_path):
    follow("streaming.md", binary, tmp_path)


def test_mirroring_postgres(binary, tmp_path):
    with Postgres() as postgres, Terminal(binary, tmp_path) as terminal:
        terminal.ports["5432"] = str(postgres.port)
        terminal.follow(GUIDES / "postgres.md")


def test_reading_from_duckdb(binary, tmp_path):
    follow("duckdb.md", binary, tmp_path)


def test_undoing_a_mistake(binary, tmp_path):
    follow("undo.md", binary, tmp_path)


def test_erasing_a_person(binary, tmp_path):
    follow("erasure.md", binary, tmp_path)


def test_giving_an_analyst_access(binary, tmp_path):
    follow("grants.md", binary, tmp_path)


def test_running_a_cluster(binary, tmp_path):
    follow("cluster.md", binary, tmp_path)


def test_moving_from_hive(binary, tmp_path):
    orders = HiveTable(tmp_path / "hive/orders")
    orders.events("day=2026-01-30/base_0000002/bucket_00000", inserts(1, rows(1, 2)))
    orders.events("day=2026-01-31/base_0000002/bucket_00000", inserts(2, rows(3)))
    follow("hive.md", binary, tmp_path)


def test_moving_from_spark_and_back(binary, spark, tmp_path):
    path = tmp_path / "spark/trips"

    def upsert(values):
        frame = spark.sql(f"SELECT * FROM VALUES {values} AS t(id, city, fare, ts)")
        options = {
            "hoodie.table.name": "trips",
            "hoodie.datasource.write.table.type": "MERGE_ON_READ",
            "hoodie.datasource.write.recordkey.field": "id",
            "hoodie.table.ordering.fields": "ts",
        }
        frame.write.save(str(path), "hudi", "append", **options)

    upsert("(1, 'Seoul', 12.50, 10), (2, 'Lima', 8.00, 10)")
    follow("spark.md", binary, tmp_path, {"TZ": "UTC"})
    upsert("(2, 'Lima', 10.00, 12)")
    expected = [(1, "Seoul", Decimal("14.00"), 11), (2, "Lima", Decimal("10.00"), 12)]
    assert read_with_spark(spark, path) == in_order(expected)


def test_running_on_s3(binary, tmp_path):
    with minio(tmp_path) as port:
        credentials = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            # It would come first, if the environment had it.
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        }
        follow("s3.md", binary, tmp_path, credentials)
