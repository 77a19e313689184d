"""A table's changes, taken up again from the last token after each failure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import grpc
import pyarrow as pa

from grebe import _arrow
from grebe._errors import Error, Unavailable, from_rpc
from grebe._servers import Attempts, Servers
from grebe.v1.subscribe_pb2 import SubscribeRequest, SubscribeResponse


@dataclass(frozen=True)
class Changes:
    """Some changes of one commit, or none when only the token has moved on."""

    rows: pa.Table
    """`op` (`i`, `u` or `d`), `ts_ms`, and `before` and `after` as JSON, or as structs if typed."""
    resume_token: str
    requested_time: str | None
    """Of the commit; `None` without rows."""
    completion_time: str | None
    """Of the commit, or else of the last one passed."""
    end_of_commit: bool
    caught_up: bool
    """The table had no later commit when the server last looked."""


class Subscription:
    """Ends only when it is closed. Its first item has no rows, and says where it starts."""

    def __init__(self, servers: Servers, request: SubscribeRequest) -> None:
        self._servers, self._request = servers, request
        self._call: grpc.Call | None = None
        self._is_closed = False
        self._changes = self._follow()
        self._first = next(self._changes, None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Changes:
        if self._is_closed:
            raise StopIteration
        first, self._first = self._first, None
        return first or next(self._changes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Any thread may call this, which ends the iteration."""
        self._is_closed = True
        if self._call is not None:
            self._call.cancel()

    def _follow(self) -> Iterator[Changes]:
        attempts = Attempts(self._servers)
        while True:
            subscribe = attempts.channel.unary_stream(
                "/grebe.v1.SubscribeService/Subscribe",
                request_serializer=SubscribeRequest.SerializeToString,
                response_deserializer=SubscribeResponse.FromString,
            )
            self._call = replies = subscribe(self._request, metadata=self._servers.headers)
            if self._is_closed:
                replies.cancel()
            error: Error = Unavailable("the subscription was ended")
            try:
                for reply in replies:
                    if reply.caught_up or reply.resume_token != self._request.resume_token:
                        attempts.progressed()
                    self._request.resume_token = reply.resume_token
                    yield _changes_of(reply)
            except grpc.RpcError as failure:
                error = from_rpc(failure, may_write=False)
            if self._is_closed or self._servers.closed.is_set():
                return
            attempts.retry_if_passing(error)


def _changes_of(reply: SubscribeResponse) -> Changes:
    return Changes(
        rows=_arrow.decode(reply.changes.arrow_ipc),
        resume_token=reply.resume_token,
        requested_time=reply.requested_time or None,
        completion_time=reply.completion_time or None,
        end_of_commit=reply.end_of_commit,
        caught_up=reply.caught_up,
    )
