"""Keeping many writes in flight on one call, and sending the unanswered ones again on the next."""

import threading
from collections import deque
from collections.abc import Iterator

import grpc

from grebe import _scope
from grebe._errors import Error, Unknown, from_rpc
from grebe._servers import Attempts, Servers
from grebe.v1.write_pb2 import WriteRequest, WriteResponse

# No further write is taken while the unanswered ones are this large.
_MOST_BYTES = 64 << 20

Parts = list[WriteRequest]


class Window:
    """The writes that have no answer yet. One thread adds them, and gRPC's sends them."""

    def __init__(self, in_flight: int) -> None:
        self._in_flight = max(in_flight, 1)
        self._changed = threading.Condition()
        self._unanswered: deque[tuple[Parts, int]] = deque()
        self._unsent: deque[Parts] = deque()
        self._bytes = 0
        self._call = 0
        self._has_ended = False
        self.failure: BaseException | None = None
        """What ended the input."""

    def __len__(self) -> int:
        return len(self._unanswered)

    def fill(self, writes: Iterator[Parts]) -> None:
        try:
            while self._wait_for_room() and (parts := next(writes, None)):
                self.add(parts)
        except BaseException as failure:  # noqa: BLE001 - the reader of the answers raises it
            self.failure = failure
        self.end()

    def _wait_for_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    self._has_ended or (len(self) < self._in_flight and self._bytes < _MOST_BYTES)
                )
            )
            return not self._has_ended

    def add(self, parts: Parts) -> None:
        size = sum(part.ByteSize() for part in parts)
        with self._changed:
            self._unanswered.append((parts, size))
            self._unsent.append(parts)
            self._bytes += size
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def close(self) -> None:
        """Nothing more is taken or sent."""
        with self._changed:
            self._call += 1
            self.end()

    def wait_for_write(self) -> bool:
        """False if all are answered, and no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._unanswered or self._has_ended)
            return bool(self._unanswered)

    def answer_first(self) -> None:
        with self._changed:
            self._bytes -= self._unanswered.popleft()[1]
            self._changed.notify_all()

    def new_call(self) -> Iterator[WriteRequest]:
        """The requests of a call, which ends those of the one before it."""
        with self._changed:
            self._call += 1
            self._unsent = deque(parts for parts, _ in self._unanswered)
            self._changed.notify_all()
            return self._requests(self._call)

    def _requests(self, call: int) -> Iterator[WriteRequest]:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._unsent or self._has_ended or self._call != call
                )
                if self._call != call or not self._unsent:
                    return
                parts = self._unsent.popleft()
            yield from parts


def answers(servers: Servers, window: Window) -> Iterator[WriteResponse]:
    attempts = Attempts(servers)
    # How many of the first writes an earlier call may have committed.
    in_doubt = 0
    while window.wait_for_write():
        write = attempts.channel.stream_stream(
            "/grebe.v1.WriteService/Write",
            request_serializer=WriteRequest.SerializeToString,
            response_deserializer=WriteResponse.FromString,
        )
        error: Error = Unknown("the server did not answer the write")
        try:
            call = write(window.new_call(), _scope.seconds_left(), metadata=servers.headers)
            for reply in _scope.watched(call):
                window.answer_first()
                attempts.progressed()
                in_doubt = max(in_doubt - 1, 0)
                yield reply
        except grpc.RpcError as failure:
            error = from_rpc(failure, may_write=True)
        if not window:
            continue
        if isinstance(error, Unknown):
            in_doubt = len(window)
        try:
            attempts.retry_if_passing(error)
        except Error:
            if in_doubt and not isinstance(error, Unknown):
                raise Unknown(f"an attempt may have committed; the last gave {error}") from None
            raise
    if window.failure:
        raise window.failure
