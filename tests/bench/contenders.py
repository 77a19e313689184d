"""Grebe and its peers behind one interface. A peer's package is imported only if it runs."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from orders import KEY, PARTITION, VERSION
from server import Deployment, Server, create_table, ingest

SUMMARY = f"""SELECT count(*) AS n, sum({VERSION}) AS versions, sum(o_totalprice) AS price
    FROM orders GROUP BY o_orderstatus"""
SAME_ROW = f"old.{KEY} = new.{KEY} AND old.{PARTITION} = new.{PARTITION}"
IS_NEWER = f"new.{VERSION} >= old.{VERSION}"


class Contender(ABC):
    has_compaction = True

    def prepare(self, rows: pa.Table) -> Any:
        """Rows in the form that `load` and `upsert` take. It is not timed."""
        return rows

    @abstractmethod
    def load(self, rows: Any) -> None: ...

    @abstractmethod
    def upsert(self, rows: Any) -> None: ...

    @abstractmethod
    def compact(self) -> None: ...

    @abstractmethod
    def summary(self) -> pa.Table:
        """The columns of SUMMARY."""

    @abstractmethod
    def scan(self) -> pa.Table: ...

    @abstractmethod
    def lookup(self, key: int | str) -> pa.Table: ...

    def close(self) -> None:
        return None


class SqlContender(Contender):
    @abstractmethod
    def query(self, sql: str) -> pa.Table: ...

    def summary(self) -> pa.Table:
        return self.query(SUMMARY)

    def scan(self) -> pa.Table:
        return self.query("SELECT * FROM orders")

    def lookup(self, key: int | str) -> pa.Table:
        return self.query(f"SELECT * FROM orders WHERE {KEY} = {key!r}")


def create_orders(schema: pa.Schema, table_type: str, auto_compact: bool = False) -> str:
    properties = {
        "type": table_type,
        "primaryKey": KEY,
        "orderingFields": VERSION,
        "no_auto_compaction": str(not auto_compact).lower(),
    }
    return create_table("orders", schema, properties, PARTITION)


class Grebe(SqlContender):
    """Behind the stock ADBC driver. Closing it stops the deployment."""

    def __init__(self, deployment: Deployment, table_type: str, auto_compact: bool = False) -> None:
        self.deployment, self.cursor = deployment, deployment.connection.cursor()
        self.table_type, self.has_compaction = table_type, table_type == "mor"
        self.auto_compact = auto_compact

    def load(self, rows: pa.Table) -> None:
        self.query(create_orders(rows.schema, self.table_type, self.auto_compact))
        self.upsert(rows)

    def upsert(self, rows: pa.Table) -> None:
        ingest(self.deployment.connection, "orders", rows)

    def query(self, sql: str) -> pa.Table:
        self.cursor.execute(sql)
        rows: pa.Table = self.cursor.fetch_arrow_table()
        return rows

    def compact(self) -> None:
        self.query("ALTER TABLE orders COMPACT 'major' AND WAIT")

    def close(self) -> None:
        try:
            self.cursor.close()
        finally:
            self.deployment.stop()


class DeltaRs(SqlContender):
    """It has one setting: its MERGE rewrites files even on a table with deletion vectors."""

    def __init__(self, home: Path) -> None:
        import deltalake

        self.library, self.path = deltalake, home / "orders"

    def load(self, rows: pa.Table) -> None:
        self.library.write_deltalake(self.path, rows, partition_by=PARTITION)
        self.table = self.library.DeltaTable(self.path)

    def upsert(self, rows: pa.Table) -> None:
        merger = self.table.merge(rows, SAME_ROW, source_alias="new", target_alias="old")
        merger.when_matched_update_all(IS_NEWER).when_not_matched_insert_all().execute()

    def query(self, sql: str) -> pa.Table:
        session = self.library.QueryBuilder().register("orders", self.table)
        return pa.table(session.execute(sql).read_all())

    def compact(self) -> None:
        self.table.optimize.compact()


class Lance(Contender):
    """It has no SQL, so Arrow sums its columns. Loading includes an index on the key."""

    def __init__(self, home: Path, merges_by_index: bool = True) -> None:
        import lance

        self.library, self.path, self.merges_by_index = lance, home / "orders", merges_by_index

    def load(self, rows: pa.Table) -> None:
        self.dataset = self.library.write_dataset(rows, self.path)
        self.dataset.create_scalar_index(KEY, index_type="BTREE")

    def upsert(self, rows: pa.Table) -> None:
        is_newer = f"source.{VERSION} >= target.{VERSION}"
        merger = self.dataset.merge_insert(KEY).when_not_matched_insert_all()
        merger.when_matched_update_all(is_newer).use_index(self.merges_by_index).execute(rows)

    def read(self, columns: list[str] | None = None, condition: str | None = None) -> pa.Table:
        return pa.table(self.dataset.to_table(columns, filter=condition))

    def summary(self) -> pa.Table:
        rows = self.read(["o_orderstatus", VERSION, "o_totalprice"])
        sums: Any = [([], "count_all"), (VERSION, "sum"), ("o_totalprice", "sum")]
        groups = rows.group_by("o_orderstatus").aggregate(sums).drop_columns("o_orderstatus")
        return pa.table(groups).rename_columns(["n", "versions", "price"])

    def scan(self) -> pa.Table:
        return self.read()

    def lookup(self, key: int | str) -> pa.Table:
        return self.read(condition=f"{KEY} = {key!r}")

    def compact(self) -> None:
        self.dataset.optimize.compact_files(materialize_deletions_threshold=0.01)


class LanceLog(Lance):
    """Lance's write-ahead log: no ordering column, and the dataset's readers miss its rows."""

    has_compaction = False

    def prepare(self, rows: pa.Table) -> pa.Table:
        key = rows.field(KEY).with_nullable(False)
        key = key.with_metadata({"lance-schema:unenforced-primary-key": "true"})
        return rows.cast(rows.schema.set(rows.schema.get_field_index(KEY), key))

    def load(self, rows: pa.Table) -> None:
        super().load(rows)
        self.dataset.initialize_mem_wal()
        # Each write is flushed at once, and all of the race's changes stay in memory.
        self.writer = self.dataset.mem_wal_writer(
            str(uuid.uuid4()), max_wal_flush_interval_ms=1, max_memtable_rows=len(rows)
        )

    def upsert(self, rows: pa.Table) -> None:
        self.writer.put(rows)

    def read(self, columns: list[str] | None = None, condition: str | None = None) -> pa.Table:
        scanner = self.writer.lsm_scanner()
        scanner = scanner.project(columns) if columns else scanner
        return pa.table((scanner.filter(condition) if condition else scanner).to_table())

    def close(self) -> None:
        self.writer.close()


class DuckLake(SqlContender):
    """A change of up to `inlined_rows` goes into its catalog, and writes no Parquet file."""

    def __init__(self, home: Path, inlined_rows: int) -> None:
        import duckdb
        import duckdb_extensions

        offline = {"autoinstall_known_extensions": "false", "extension_directory": f"{home}/ext"}
        self.duck = duckdb.connect(config=offline)
        duckdb_extensions.import_extension("ducklake", con=self.duck)
        settings = f"DATA_PATH '{home}/data', DATA_INLINING_ROW_LIMIT {inlined_rows}"
        self.duck.sql(f"ATTACH 'ducklake:{home}/meta.db' AS lake ({settings})")
        self.duck.sql("USE lake")

    def load(self, rows: pa.Table) -> None:
        self.duck.register("incoming", rows)
        self.duck.sql("CREATE TABLE orders AS SELECT * FROM incoming WHERE false")
        self.duck.sql(f"ALTER TABLE orders SET PARTITIONED BY ({PARTITION})")
        self.duck.sql("INSERT INTO orders SELECT * FROM incoming")

    def upsert(self, rows: pa.Table) -> None:
        self.duck.register("incoming", rows)
        self.duck.execute(
            f"MERGE INTO orders AS old USING incoming AS new ON {SAME_ROW} "
            f"WHEN NOT MATCHED THEN INSERT WHEN MATCHED AND {IS_NEWER} THEN UPDATE"
        )

    def query(self, sql: str) -> pa.Table:
        return pa.table(self.duck.execute(sql).to_arrow_table())

    def compact(self) -> None:
        self.query("CALL ducklake_flush_inlined_data('lake')")
        self.query("CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.01)")


class HudiOnSpark(SqlContender):
    """At its best: a warm JVM, input from Parquet, the bucket index, and no metadata table."""

    def __init__(self, home: Path, table_type: str) -> None:
        from pyspark.sql import SparkSession

        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        builder = SparkSession.builder.master("local[*]")
        for name, value in {
            "jars": os.environ["HUDI_JAR"],
            "driver.memory": "8g",
            "driver.maxResultSize": "0",
            "kryo.registrator": "org.apache.spark.HoodieSparkKryoRegistrar",
            "log.level": "ERROR",
            "serializer": "org.apache.spark.serializer.KryoSerializer",
            "sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
            "sql.extensions": "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
            "sql.shuffle.partitions": str(os.cpu_count()),
            "sql.warehouse.dir": f"{home}/catalog",
            "ui.enabled": "false",
            "ui.showConsoleProgress": "false",
        }.items():
            builder = builder.config(f"spark.{name}", value)
        self.spark, self.home, self.inputs = builder.getOrCreate(), home, 0
        self.table_type, self.path = table_type, home / "rehearsal"
        self.has_compaction = table_type == "MERGE_ON_READ"
        self.tuning = {
            "hoodie.compact.inline.max.delta.commits": "1",
            "hoodie.metadata.enable": "false",
            "hoodie.parquet.compression.codec": "snappy",
        }

    def prepare(self, rows: pa.Table) -> Any:
        self.inputs += 1
        file = self.home / f"input{self.inputs}.parquet"
        pq.write_table(rows, file, row_group_size=200_000)
        frame = self.spark.read.parquet(str(file))
        if self.inputs == 1:
            self.load(frame.limit(50_000))
            for _ in range(3):
                self.upsert(frame.limit(5_000))
                self.summary()
            self.path = self.home / "orders"
        return frame

    def write(self, rows: Any, operation: str) -> None:
        source = {
            "operation": operation,
            "partitionpath.field": PARTITION,
            "recordkey.field": KEY,
            "table.type": self.table_type,
        }
        options = {f"hoodie.datasource.write.{name}": value for name, value in source.items()} | {
            "hoodie.bucket.index.num.buckets": "2",
            "hoodie.compact.inline": "false",
            "hoodie.embed.timeline.server": "false",
            "hoodie.index.type": "BUCKET",
            "hoodie.table.name": "orders",
            "hoodie.table.ordering.fields": VERSION,
        }
        rows.write.save(str(self.path), "hudi", "append", **options, **self.tuning)

    def load(self, rows: Any) -> None:
        self.write(rows, "bulk_insert")

    def upsert(self, rows: Any) -> None:
        self.write(rows, "upsert")

    def query(self, sql: str) -> pa.Table:
        table = self.spark.read.load(str(self.path), "hudi", **self.tuning)
        own_columns = [name for name in table.columns if not name.startswith("_hoodie_")]
        table.select(own_columns).createOrReplaceTempView("orders")
        return pa.Table.from_batches(self.spark.sql(sql)._collect_as_arrow())

    def compact(self) -> None:
        options = ",".join(f"{name}={value}" for name, value in self.tuning.items())
        arguments = f"op => 'scheduleandexecute', path => '{self.path}', options => '{options}'"
        self.spark.sql(f"CALL run_compaction({arguments})").collect()

    def close(self) -> None:
        self.spark.stop()


@dataclass(frozen=True)
class Entry:
    start: Callable[[Path], Contender]
    modules: tuple[str, ...] = ()
    # The peer of which this is one setting. Grebe is compared with each step's fastest.
    setting_of: str | None = None


def ducklake(inlined_rows: int) -> Entry:
    modules = "duckdb_extensions", "duckdb_extension_ducklake"
    return Entry(lambda home: DuckLake(home, inlined_rows), modules, "ducklake")


ENTRIES = {
    "grebe-mor": Entry(lambda home: Grebe(Server(home), "mor")),
    "grebe-mor-auto": Entry(lambda home: Grebe(Server(home), "mor", auto_compact=True)),
    "grebe-cow": Entry(lambda home: Grebe(Server(home), "cow")),
    "delta-rs": Entry(DeltaRs, ("deltalake",)),
    "lance": Entry(Lance, ("lance",)),
    "lance-scanning": Entry(lambda home: Lance(home, merges_by_index=False), ("lance",), "lance"),
    "lance-log": Entry(LanceLog, ("lance",)),
    # Its default, and a limit between the two sizes of upsert: many rows are slow to inline.
    "ducklake": ducklake(10),
    "ducklake-inlined": ducklake(1_000),
    "spark-mor": Entry(lambda home: HudiOnSpark(home, "MERGE_ON_READ"), ("pyspark",)),
    "spark-cow": Entry(lambda home: HudiOnSpark(home, "COPY_ON_WRITE"), ("pyspark",)),
}
