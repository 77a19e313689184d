"""Arrow data as the IPC streams that the gRPC API carries."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from grebe._errors import InvalidArgument

# Half of what every server accepts.
_PIECE_BYTES = 8 << 20


@runtime_checkable
class ArrowData(Protocol):
    """A pyarrow table, batch or reader, a pandas or Polars frame, or anything else like them."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Rows = ArrowData | Sequence[Mapping[str, Any]]


def to_table(data: Rows, *, needs_all_keys: bool = False) -> pa.Table:
    if not isinstance(data, ArrowData):
        return _of_dicts(data, needs_all_keys)
    table = (
        data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()
    )
    # pandas makes columns of an index without a name, which is only a filtered frame's row numbers.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    # Of a named index of evenly spaced numbers, a frame gives only a note.
    for it in index if table is not data else []:
        if isinstance(it, dict) and it["name"] and it["name"] not in table.column_names:
            numbers = range(it["start"], it["stop"], it["step"])
            table = table.append_column(it["name"], pa.array(numbers, pa.int64()))
    unnamed = [it for it in table.column_names if it in index and it.startswith("__index_level_")]
    return table.drop_columns(unnamed) if unnamed else table


def _of_dicts(rows: Sequence[Mapping[str, Any]], needs_all_keys: bool) -> pa.Table:
    if not isinstance(rows, Sequence) or not all(isinstance(it, Mapping) for it in rows):
        raise InvalidArgument("rows are Arrow data, a frame, or a list of dicts")
    # pyarrow would take only the keys of the first row.
    names, columns = dict.fromkeys(name for row in rows for name in row), {}
    if needs_all_keys and any(len(row) < len(names) for row in rows):
        raise InvalidArgument("the dicts of a partial upsert must all have the same keys")
    for name in names:
        try:
            columns[name] = pa.array([row.get(name) for row in rows])
        except (pa.ArrowException, OverflowError) as cause:
            raise InvalidArgument(f"column {name}: {cause}") from None
    return pa.table(columns)


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def decode(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


def pieces(table: pa.Table) -> Iterator[bytes]:
    """The table in order, as streams that each fit in a message if they can."""
    return _split(table, encode(table))


def _split(table: pa.Table, whole: bytes) -> Iterator[bytes]:
    if len(whole) > _PIECE_BYTES and table.num_rows > 1:
        front, back = table.slice(0, table.num_rows // 2), table.slice(table.num_rows // 2)
        first, second = encode(front), encode(back)
        # The slices of a dictionary or a view column may each carry all of its values.
        if len(first) + len(second) < 1.5 * len(whole):
            yield from _split(front, first)
            yield from _split(back, second)
            return
    yield whole
