"""The kinds of query, as Grebe, Hudi on Spark and hudi-rs each ask for them."""

import os
import sys
from dataclasses import dataclass, field

import hudi
import pyarrow as pa
from pyspark.sql import SparkSession


@dataclass
class Query:
    source: str
    spark: dict = field(default_factory=dict)
    hudi_rs: dict = field(default_factory=dict)


SNAPSHOT = Query("{t}")
READ_OPTIMIZED = Query(
    "hudi_query('{t}', 'read_optimized')",
    {"hoodie.datasource.query.type": "read_optimized"},
    {"hoodie.read.use.read_optimized.mode": "true"},
)


def as_of(instant):
    return Query(
        f"{{t}} TIMESTAMP AS OF '{instant}'",
        {"as.of.instant": instant},
        {"hoodie.read.as.of.timestamp": instant},
    )


def incremental(after, until):
    return Query(
        f"hudi_table_changes('{{t}}', 'latest_state', '{after}', '{until}')",
        {
            "hoodie.datasource.query.type": "incremental",
            "hoodie.datasource.read.begin.instanttime": after,
            "hoodie.datasource.read.end.instanttime": until,
        },
        {
            "hoodie.read.query.type": "incremental",
            "hoodie.read.start.timestamp": after,
            "hoodie.read.end.timestamp": until,
        },
    )


def start_spark(hudi_jar, folder):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TZ="UTC", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.jars": str(hudi_jar),
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.kryo.registrator": "org.apache.spark.HoodieSparkKryoRegistrar",
        "spark.sql.extensions": "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.shuffle.partitions": "1",
        "spark.default.parallelism": "1",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def read_with_spark(spark, path, query=SNAPSHOT, **options):
    # Hudi turns it off for the whole session at times, and a user's new session has it on.
    spark.conf.set("spark.sql.parquet.enableVectorizedReader", "true")
    frame = spark.read.format("hudi").options(**query.spark, **options).load(str(path))
    # The public ways out of Spark pass through pandas or Python's time zone.
    return rows_of(frame._collect_as_arrow())


def read_with_hudi_rs(path, query=SNAPSHOT):
    options = hudi.HudiReadOptions(hudi_options=query.hudi_rs)
    return rows_of(hudi.HudiTable(str(path)).read(options))


def rows_of(batches):
    """The user's columns as sorted tuples."""
    rows = []
    for batch in batches:
        names = [name for name in batch.schema.names if not name.startswith("_hoodie_")]
        rows += zip(*(plain_values(batch[name]) for name in names), strict=True)
    return in_order(rows)


def plain_values(array: pa.Array):
    return array.to_pylist(maps_as_pydicts="strict")


def in_order(rows):
    """Sorted, with each value in a form in which equal values compare equal."""
    return sorted((tuple(map(comparable, row)) for row in rows), key=repr)


def comparable(value):
    if isinstance(value, float):
        return value.hex()  # so that NaN equals NaN, and -0.0 is not 0.0
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(value[key]) for key in sorted(value)}
    return value.isoformat() if hasattr(value, "isoformat") else value
