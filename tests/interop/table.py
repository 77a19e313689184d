"""A table that Grebe writes and three readers check."""

import shutil

from readers import SNAPSHOT, in_order, read_with_hudi_rs, read_with_spark, rows_of

ID_V_TS = "id INT, v STRING, ts BIGINT"
WITH_PARTITION = f"{ID_V_TS}, p STRING"
PLAIN_FOLDERS = {
    "hoodie.datasource.write.hive_style_partitioning": "false",
    "hoodie.datasource.write.partitionpath.urlencode": "false",
}


def remove_bars(path):
    """Takes out the properties with which Grebe keeps other writers from a table."""
    file = path / ".hoodie" / "hoodie.properties"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text(
        "".join(it for it in lines if not it.startswith(("grebe.owner", "hoodie.write.")))
    )


class Table:
    def __init__(self, server, spark, name):
        self.server, self.spark, self.name = server, spark, name
        self.path = server.warehouse / "default" / name

    def create(self, kind, columns=ID_V_TS, key="id", ordering="ts", partition=None, **properties):
        """`kind` is cow, mor, or compacting: mor with a compaction after every write."""
        self.kind = kind
        properties.update(
            type="cow" if kind == "cow" else "mor",
            primaryKey=key,
            orderingFields=ordering,
            no_auto_compaction="true",
        )
        settings = ", ".join(f"'{name}' = '{text}'" for name, text in properties.items() if text)
        partitioned = f"PARTITIONED BY ({partition})" if partition else ""
        self.query(f"CREATE TABLE {{t}} ({columns}) {partitioned} TBLPROPERTIES ({settings})")
        return self

    def query(self, sql):
        return self.server.query(sql.replace("{t}", self.name))

    def write(self, sql):
        """Runs a statement, and returns its count."""
        count = self.query(sql)["count"][0].as_py()
        self.after_write()
        return count

    def insert(self, values):
        self.write(f"INSERT INTO {{t}} VALUES {values}")

    def ingest(self, data):
        self.server.ingest(self.name, data)
        self.after_write()

    def after_write(self):
        if self.kind == "compacting":
            self.compact()

    def compact(self):
        self.query("ALTER TABLE {t} COMPACT 'major' AND WAIT")

    def timeline(self):
        return self.query("SHOW TIMELINE {t}").to_pylist()

    def last_completion(self):
        return max(instant["completion_time"] for instant in self.timeline())

    def log_count(self):
        return sum(self.query("SHOW FILES {t}")["log_files"].to_pylist())

    def copy_to(self, folder):
        """A copy for Spark to write, or for a test to tamper with."""
        copy = shutil.copytree(self.path, folder / self.name)
        remove_bars(copy)
        return copy

    def expect(self, rows, query=SNAPSHOT, spark_rows=None, hudi_rs_limit=None):
        """Asserts that every reader gives `rows`.

        `hudi_rs_limit` says why hudi-rs cannot. It is then expected to fail, so that the excuse
        goes when the limit does.
        """
        expected = in_order(rows)
        found = rows_of(self.query(f"SELECT * FROM {query.source}").to_batches())
        assert found == expected, f"Grebe read {found}, not {expected}"
        for_spark = expected if spark_rows is None else in_order(spark_rows)
        found = read_with_spark(self.spark, self.path, query)
        assert found == for_spark, f"Spark read {found}, not {for_spark}"
        if hudi_rs_limit:
            assert not self.hudi_rs_reads(expected, query), f"no longer true: {hudi_rs_limit}"
        else:
            found = read_with_hudi_rs(self.path, query)
            assert found == expected, f"hudi-rs read {found}, not {expected}"

    def expect_before_and_after_compaction(self, rows, **options):
        self.expect(rows, **options)
        if self.kind == "mor":
            assert self.log_count() > 0
            self.compact()
            assert self.log_count() == 0
            self.expect(rows, **options)

    def hudi_rs_reads(self, expected, query):
        try:
            return read_with_hudi_rs(self.path, query) == expected
        except KeyboardInterrupt:
            raise
        except BaseException:  # noqa: BLE001, as a Rust panic is no Exception
            return False
