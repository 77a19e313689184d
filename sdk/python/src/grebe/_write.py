"""Writes that carry a producer id and a sequence number, and so can be sent again."""

import threading
from contextlib import suppress
from dataclasses import dataclass

import grpc

from grebe import _arrow
from grebe._arrow import ArrowData
from grebe._errors import Error, InvalidArgument, Unknown, from_rpc
from grebe._servers import Attempts, Servers
from grebe._session import Session
from grebe.v1.write_pb2 import GetProducerRequest, GetProducerResponse, WriteRequest, WriteResponse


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

    def upsert(self, data: ArrowData, *, sequence: int, partial: bool = False) -> Written:
        """As `Client.upsert`, unless this id has reached `sequence`."""
        whole, part = WriteRequest.OPERATION_UPSERT, WriteRequest.OPERATION_PARTIAL_UPSERT
        return self._write(part if partial else whole, data, sequence)

    def delete(self, data: ArrowData, *, sequence: int) -> Written:
        """As `Client.delete`, unless this id has reached `sequence`."""
        return self._write(WriteRequest.OPERATION_DELETE, data, sequence)

    def _write(self, operation: WriteRequest.Operation, data: ArrowData, sequence: int) -> Written:
        self._session.refuse_in_transaction()
        with self._one_at_a_time:
            parts = [
                WriteRequest(
                    table=self._table,
                    operation=operation,
                    arrow_ipc=piece,
                    producer_id=self._id,
                    sequence=sequence,
                    more=True,
                )
                for piece in _arrow.pieces(_arrow.to_table(data))
            ]
            parts[-1].more = False
            reply = self._send_until_answered(parts)
        times = reply.instant.requested_time or None, reply.instant.completion_time or None
        return Written(*times, reply.duplicate)

    def _send_until_answered(self, parts: list[WriteRequest]) -> WriteResponse:
        attempts, is_in_doubt = Attempts(self._servers), False
        while True:
            write = attempts.channel.stream_stream(
                "/grebe.v1.WriteService/Write",
                request_serializer=WriteRequest.SerializeToString,
                response_deserializer=WriteResponse.FromString,
            )
            replies = write(iter(parts), metadata=self._servers.headers)
            try:
                reply = next(replies)
            except grpc.RpcError as failure:
                error = from_rpc(failure, may_write=True)
            else:
                # Reading on to the end spares the connection a reset.
                with suppress(grpc.RpcError):
                    next(replies, None)
                return reply
            is_in_doubt |= isinstance(error, Unknown)
            try:
                attempts.retry_if_passing(error)
            except Error:
                if is_in_doubt and not isinstance(error, Unknown):
                    raise Unknown(f"an attempt may have committed; the last gave {error}") from None
                raise
