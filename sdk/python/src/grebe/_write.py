"""Writes that carry a producer id and a sequence number, and so can be sent again."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import grpc
import pyarrow as pa

from grebe import _arrow
from grebe._arrow import Rows
from grebe._errors import InvalidArgument, from_rpc
from grebe._pipeline import Window, answers
from grebe._servers import Attempts, Servers
from grebe._session import Session
from grebe.v1.write_pb2 import GetProducerRequest, GetProducerResponse, WriteRequest

_OPERATIONS = {
    "upsert": WriteRequest.OPERATION_UPSERT,
    "partial_upsert": WriteRequest.OPERATION_PARTIAL_UPSERT,
    "delete": WriteRequest.OPERATION_DELETE,
}


@dataclass(frozen=True)
class Write:
    """One write of a producer. Its rows commit together."""

    data: Rows
    sequence: int
    operation: Literal["upsert", "partial_upsert", "delete"] = "upsert"


@dataclass(frozen=True)
class Written:
    """A write that is durable.

    The times are those of its commit. They are `None` if there were no rows, and for a duplicate
    that is not its producer's last write.
    """

    requested_time: str | None
    completion_time: str | None
    duplicate: bool
    """The producer had already reached this sequence number, perhaps in an attempt of this call."""


class Producer:
    """Writes to one table under an id that outlives the process.

    Sequence numbers count from 1. A write whose number is not above the last changes nothing.
    """

    def __init__(self, servers: Servers, session: Session, table: str, producer_id: str) -> None:
        if not producer_id:
            raise InvalidArgument("a producer's id cannot be empty")
        self._servers, self._session = servers, session
        self._table, self._id = session.table_name(table), producer_id
        # A number that overtook another would turn that one into a duplicate.
        self._one_at_a_time = threading.Lock()
        self._writer: threading.Thread | None = None

    def last_sequence(self) -> int:
        """The last number that this id committed to the table, or 0."""
        request = GetProducerRequest(table=self._table, producer_id=self._id)
        attempts = Attempts(self._servers)
        while True:
            get = attempts.channel.unary_unary(
                "/grebe.v1.WriteService/GetProducer",
                request_serializer=GetProducerRequest.SerializeToString,
                response_deserializer=GetProducerResponse.FromString,
            )
            try:
                return get(request, metadata=self._servers.headers).last_sequence
            except grpc.RpcError as failure:
                attempts.retry_if_passing(from_rpc(failure, may_write=False))

    def upsert(self, data: Rows, *, sequence: int, partial: bool = False) -> Written:
        """As `Client.upsert`, unless this id has reached `sequence`."""
        return self._write(Write(data, sequence, "partial_upsert" if partial else "upsert"))

    def delete(self, data: Rows, *, sequence: int) -> Written:
        """As `Client.delete`, unless this id has reached `sequence`."""
        return self._write(Write(data, sequence, "delete"))

    def write_all(self, writes: Iterable[Write], *, in_flight: int = 1024) -> Iterator[Written]:
        """Commits `writes` in order and once each, with up to `in_flight` of them unanswered.

        Those may share an instant. The answers come in the same order, and end with the first
        failure; after that no later write has committed, unless the failure is `Unknown`.
        `writes` is read on another thread, so that answers arrive while it waits for its source.
        """
        window = Window(in_flight)
        with self._turn():
            parts = map(self._parts, writes)
            threading.Thread(target=window.fill, args=(parts,), daemon=True).start()
            yield from self._answers(window)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self._writer is threading.current_thread():
            raise InvalidArgument("this producer's write_all is still open: finish or close it")
        with self._one_at_a_time:
            self._writer = threading.current_thread()
            try:
                yield
            finally:
                self._writer = None

    def _write(self, write: Write) -> Written:
        window = Window(1)
        with self._turn():
            window.add(self._parts(write))
            window.end()
            [written] = self._answers(window)
        return written

    def _answers(self, window: Window) -> Iterator[Written]:
        try:
            for reply in answers(self._servers, window):
                times = reply.instant.requested_time or None, reply.instant.completion_time or None
                yield Written(*times, reply.duplicate)
        finally:
            window.close()

    def _parts(self, write: Write) -> list[WriteRequest]:
        self._session.refuse_in_transaction()
        if write.operation not in _OPERATIONS:
            raise InvalidArgument(f"a write's operation is one of {', '.join(_OPERATIONS)}")
        rows = _arrow.to_table(write.data, needs_all_keys=write.operation == "partial_upsert")
        operation = _OPERATIONS[write.operation]
        if isinstance(write.data, Sequence) and not write.data:
            # A write needs some column, and an upsert to any table takes this one.
            rows = pa.table({"_hoodie_is_deleted": pa.array([], pa.bool_())})
            operation = WriteRequest.OPERATION_UPSERT
        parts = [
            WriteRequest(
                table=self._table,
                operation=operation,
                arrow_ipc=piece,
                producer_id=self._id,
                sequence=write.sequence,
                more=True,
            )
            for piece in _arrow.pieces(rows)
        ]
        parts[-1].more = False
        return parts
