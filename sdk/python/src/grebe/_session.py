"""The client's session on the server, and which statements it may repeat there."""

import re
from collections.abc import Callable, Generator
from typing import Literal, TypeVar

import grpc

from grebe import _scope
from grebe._errors import Aborted, Error, InvalidArgument, Unavailable, Unknown, from_rpc, header
from grebe._servers import Attempts, Servers
from grebe.v1.common_pb2 import TableName
from grebe.v1.sql_pb2 import ExecuteRequest, ExecuteResponse

T = TypeVar("T")
Replies = Generator[ExecuteResponse, None, None]
# `change` leaves nothing in the session. `other` is SET, LOCK TABLE, or what is not known here.
Kind = Literal["read", "change", "begin", "end", "use", "other"]

_WORDS: dict[Kind, str] = {
    "read": "select values show describe desc",
    "change": (
        "with explain insert update delete merge truncate create alter drop detach call copy kill"
    ),
    "begin": "begin start",
    "end": "commit rollback",
    "use": "use",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
# Dialects differ on where nested comments end, so one of those matches nothing.
_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\n]*\n|/\*(?:(?!/\*|\*/).)*\*/)*+([a-zA-Z]+)", re.DOTALL)
_TEMPORARY_VIEW = re.compile(r"create\s+(or\s+replace\s+)?temp(orary)?\s", re.IGNORECASE)
_SESSION_ENDED = "the session has ended"


def kind_of(sql: str) -> Kind:
    found = _FIRST_WORD.match(sql)
    if not found or _TEMPORARY_VIEW.match(sql, found.start(1)):
        return "other"
    return _KINDS.get(found[1].lower(), "other")


class Session:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        # A channel reconnects unseen. With the cookie, the server can say that the session is gone.
        self._cookie = "grebe_session=new"
        # The kinds of statement whose effects a new session would lack.
        self._state: set[Kind] = set()

    def run(self, request: ExecuteRequest, read: Callable[[Replies], T]) -> T:
        """What `read` makes of the replies. Until it returns, the statement can start again."""
        kind, attempts = kind_of(request.sql), Attempts(self._servers)
        while True:
            try:
                result = read(self._replies(attempts.channel, request, may_write=kind != "read"))
            except Error as error:
                attempts.retry(error, is_safe=self._failed(kind, error))
                continue
            if kind == "end":
                self._state.discard("begin")
            elif kind not in ("read", "change"):
                self._state.add(kind)
            return result

    def _replies(self, channel: grpc.Channel, request: ExecuteRequest, may_write: bool) -> Replies:
        execute = channel.unary_stream(
            "/grebe.v1.SqlService/Execute",
            request_serializer=ExecuteRequest.SerializeToString,
            response_deserializer=ExecuteResponse.FromString,
        )
        headers = (*self._servers.headers, ("cookie", self._cookie))
        call = _scope.watched(execute(request, _scope.seconds_left(), metadata=headers))
        try:
            self._cookie = header(call.initial_metadata(), "set-cookie") or self._cookie
            yield from call
        except grpc.RpcError as failure:
            self._cookie = header(failure.trailing_metadata(), "set-cookie") or self._cookie
            raise from_rpc(failure, may_write=may_write) from None
        finally:
            call.cancel()

    def _failed(self, kind: Kind, error: Error) -> bool:
        """Whether the statement would do just the same if it were sent again, to any session."""
        is_like_new = not self._state
        if isinstance(error, Aborted) and error.message.startswith(_SESSION_ENDED):
            self._state.clear()
            return is_like_new
        if isinstance(error, Aborted) and kind == "end":
            self._state.discard("begin")
        is_repeatable = isinstance(error, Unknown) and kind == "read"
        return is_like_new and (isinstance(error, Unavailable) or is_repeatable)

    def table_name(self, name: str) -> TableName:
        database, _, table = name.rpartition(".")
        if not database and "use" in self._state:
            raise InvalidArgument(f"USE applies only to SQL: name the table as DATABASE.{table}")
        return TableName(database=database, table=table)

    def refuse_in_transaction(self) -> None:
        if "begin" in self._state:
            raise InvalidArgument("this write would commit by itself: in a transaction, use SQL")
