"""A table outside Grebe's warehouse, which Spark and Grebe take turns to write."""

import hashlib
import itertools

import pytest
from adbc_driver_manager import Error
from readers import SNAPSHOT, as_of, in_order, incremental, plain_values

NUMBERS = itertools.count()
TYPES = {"cow": "COPY_ON_WRITE", "mor": "MERGE_ON_READ"}

# What makes Spark's writes quick, and its table services wait to be called.
QUIET = {
    "hoodie.metadata.enable": "false",
    "hoodie.embed.timeline.server": "false",
    "hoodie.compact.inline": "false",
    "hoodie.clean.automatic": "false",
    "hoodie.bloom.index.filter.type": "DYNAMIC_V0",
    "hoodie.index.bloom.num_entries": "100",
}
ARCHIVE_EAGERLY = {
    "hoodie.keep.min.commits": "2",
    "hoodie.keep.max.commits": "3",
    "hoodie.clean.commits.retained": "1",
    "hoodie.commits.archival.batch": "1",
}
SCHEMA_ON_READ = {"hoodie.schema.on.read.enable": "true"}


class SharedTable:
    def __init__(self, server, spark, path):
        self.server, self.spark, self.path = server, spark, path
        self.name = f"shared{next(NUMBERS)}"
        self.spark_options = {}

    def create_in_spark(self, kind, columns, partition=None, quiet=True, **properties):
        defaults = {"type": kind, "primaryKey": "id", "preCombineField": "ts"}
        self.spark_options = dict(QUIET) if quiet else {}
        settings = defaults | properties
        self.in_spark(create_statement(f"({columns}) USING hudi", partition, self.path, settings))
        return self

    def define_for_spark(self, kind, options):
        """For a table that the first write of a DataFrame creates."""
        definition = {
            "hoodie.table.name": self.name,
            "hoodie.datasource.write.table.type": TYPES[kind],
            "hoodie.datasource.write.recordkey.field": "id",
            "hoodie.table.ordering.fields": "ts",
        }
        self.spark_options = QUIET | definition | options

    def create_in_grebe(self, kind, columns, partition=None, clauses="", **properties):
        defaults = {"type": kind, "primaryKey": "id", "orderingFields": "ts"}
        settings = defaults | {"no_auto_compaction": "true"} | properties
        self.in_grebe(create_statement(f"({columns})", partition, self.path, settings, clauses))
        return self

    def attach(self, clauses=""):
        self.in_grebe(
            f"CREATE TABLE {{t}} USING hudi {clauses} LOCATION '{self.path}' "
            "TBLPROPERTIES ('no_auto_compaction' = 'true')"
        )
        return self

    def detach(self):
        self.in_grebe("DETACH TABLE {t}")

    def register_in_spark(self):
        self.spark.sql(f"DROP TABLE IF EXISTS {self.name}")
        self.in_spark(f"CREATE TABLE {{t}} USING hudi LOCATION '{self.path}'")

    def in_grebe(self, sql):
        return self.server.query(sql.replace("{t}", self.name))

    def in_spark(self, *statements, **options):
        options = self.spark_options | options
        for name, value in options.items():
            self.spark.conf.set(name, value)
        try:
            for sql in statements:
                if self.spark.catalog.tableExists(self.name):
                    self.spark.catalog.refreshTable(self.name)
                result = self.spark.sql(sql.replace("{t}", self.name)).collect()
            return result
        finally:
            for name in options:
                self.spark.conf.unset(name)

    def write_in_spark(self, select, operation="upsert", **options):
        """Through a DataFrame, which needs no catalog."""
        options = self.spark_options | {"hoodie.datasource.write.operation": operation} | options
        writer = self.spark.sql(select).write.format("hudi").options(**options)
        writer.mode("append").save(str(self.path))

    def compact_in_spark(self, op="scheduleandexecute"):
        options = self.spark_options | {"hoodie.compact.inline.max.delta.commits": "1"}
        listed = ",".join(f"{name}={value}" for name, value in options.items())
        self.in_spark(
            f"CALL run_compaction(op => '{op}', path => '{self.path}', options => '{listed}')"
        )

    def grebe_rows(self, query=SNAPSHOT, where="true"):
        found = self.in_grebe(f"SELECT * FROM {query.source} WHERE {where}")
        return rows_by_name(found.to_batches())

    def spark_rows(self, query=SNAPSHOT, **options):
        reader = self.spark.read.format("hudi").options(**query.spark, **options)
        return rows_by_name(reader.load(str(self.path))._collect_as_arrow())

    def agreed_rows(self, query=SNAPSHOT, **options):
        """Asserts that both engines read the same, and gives that."""
        rows, found = self.spark_rows(query, **options), self.grebe_rows(query)
        assert found == rows, f"Grebe read {found}, and Spark {rows}"
        return rows

    def expect(self, rows, query=SNAPSHOT, **options):
        """The values of a row are in the alphabetical order of their columns."""
        found = self.agreed_rows(query, **options)
        assert found == in_order(rows), f"both read {found}, not {rows}"

    def commits(self):
        """The requested and completion time of each completed write on the active timeline."""
        writes = ("commit", "deltacommit", "replacecommit", "compaction", "clustering")
        timeline = self.in_grebe("SHOW TIMELINE {t}").to_pylist()
        done = [it for it in timeline if it["completion_time"] and it["action"] in writes]
        return sorted((it["requested_time"], it["completion_time"]) for it in done)

    def check_every_past_query(self):
        commits = self.commits()
        for requested, _ in commits:
            self.agreed_rows(as_of(requested))
        for after, until in itertools.pairwise(sorted(completed for _, completed in commits)):
            self.agreed_rows(incremental(after, until))

    def refuses(self, sql, message):
        with pytest.raises(Error, match=message):
            self.in_grebe(sql)

    def files(self, pattern):
        found = (path for path in self.path.rglob(pattern) if path.suffix != ".crc")
        return sorted(path for path in found if "metadata" not in path.parts)

    def logs(self):
        return self.files(".*.log.*")

    def digests(self):
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def create_statement(columns, partition, path, properties, clauses=""):
    partitioned = f"PARTITIONED BY ({partition})" if partition else ""
    settings = ", ".join(f"'{name}' = '{text}'" for name, text in properties.items() if text)
    return (
        f"CREATE TABLE {{t}} {columns} {partitioned} {clauses} LOCATION '{path}' "
        f"TBLPROPERTIES ({settings})"
    )


def rows_by_name(batches):
    """Sorted tuples with the columns in alphabetical order, as Spark moves partition columns."""
    rows = []
    for batch in batches:
        names = [name for name in batch.schema.names if not name.startswith("_hoodie_")]
        columns = (plain_values(batch[name]) for name in sorted(names, key=str.lower))
        rows += zip(*columns, strict=True)
    return in_order(rows)
