"""Arrow data as the IPC streams that the gRPC API carries."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

# Half of what every server accepts.
_PIECE_BYTES = 8 << 20


@runtime_checkable
class ArrowData(Protocol):
    """A pyarrow table, batch or reader, a pandas or Polars frame, or anything else like them."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def to_table(data: ArrowData) -> pa.Table:
    return data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()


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
