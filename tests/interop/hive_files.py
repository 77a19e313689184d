"""Writes the directory of a Hive ACID table, with pyarrow's ORC writer."""

import pyarrow as pa
from pyarrow import orc

INSERT, UPDATE, DELETE = 0, 1, 2
ROW = pa.struct([("id", pa.int32()), ("v", pa.string())])
ALL_COMMITTED = "'assume_committed' = 'true'"


def write_ids(mark, opened=(), aborted=()):
    ids = f"{min(opened, default=2**63 - 1)}:{','.join(map(str, opened))}"
    return f"'hive.txn.valid.writeids' = 'db.t:{mark}:{ids}:{','.join(map(str, aborted))}'"


def bucket_field(bucket=0, statement=0):
    return 1 << 29 | bucket << 16 | statement


def rows(*ids, v="a"):
    return [{"id": it, "v": v} for it in ids]


def inserts(write, values, bucket=0, statement=0):
    field = bucket_field(bucket, statement)
    return [(INSERT, write, field, place, write, row) for place, row in enumerate(values)]


def delete(write, original_write, row_id, bucket=0, statement=0):
    return [(DELETE, original_write, bucket_field(bucket, statement), row_id, write, None)]


class HiveTable:
    def __init__(self, folder):
        self.folder = folder

    def file(self, path):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / path

    def events(self, path, events, row=ROW, **options):
        schema = pa.schema(
            [
                ("operation", pa.int32()),
                ("originalTransaction", pa.int64()),
                ("bucket", pa.int32()),
                ("rowId", pa.int64()),
                ("currentTransaction", pa.int64()),
                ("row", row),
            ]
        )
        columns = [[event[place] for event in events] for place in range(len(schema))]
        return self.plain(path, pa.table(columns, schema=schema), **options)

    def plain(self, path, table, **options):
        if isinstance(table, list):
            table = pa.Table.from_pylist(table, pa.schema(ROW))
        orc.write_table(table, self.file(path), **{"compression": "zlib", **options})
        return self.file(path)
