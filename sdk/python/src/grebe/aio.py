"""The client for asyncio. Each call is that of `grebe.Client`, made on a thread of its own.

Cancelling a task stops its query. A write that is cancelled may still commit.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Self, TypeVar

import pyarrow as pa

from grebe import _client, _scope, _subscribe, _write
from grebe._arrow import Rows
from grebe._client import Parameters
from grebe._subscribe import Changes
from grebe._write import Written

T = TypeVar("T")


async def _run(call: Callable[[], T], canceller: _scope.Canceller | None = None) -> T:
    """Not on the loop's executor, whose few threads subscriptions and lock waits would fill."""
    canceller, context = canceller or _scope.Canceller(), contextvars.copy_context()
    context.run(_scope.canceller.set, canceller)
    outcome = Future[T]()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(context.run(call))
        except BaseException as error:  # noqa: BLE001 - the task that awaits it gets it
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        canceller.cancel()
        raise


async def connect(
    servers: str | Sequence[str] | os.PathLike[str] = "grpc://127.0.0.1:50051", **options: Any
) -> "Client":
    """Takes the arguments of `grebe.connect`."""
    return Client(await _run(partial(_client.connect, servers, **options)))


class Client:
    def __init__(self, client: _client.Client) -> None:
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await _run(self._client.close)

    async def query(self, sql: str, parameters: Parameters = None) -> pa.Table:
        return await _run(partial(self._client.query, sql, parameters))

    async def stream(
        self, sql: str, parameters: Parameters = None
    ) -> AsyncIterator[pa.RecordBatch]:
        canceller = _scope.Canceller()
        try:
            batches = iter(await _run(partial(self._client.stream, sql, parameters), canceller))
            while (batch := await _run(lambda: next(batches, None), canceller)) is not None:
                yield batch
        finally:
            canceller.cancel()

    async def execute(self, sql: str, parameters: Parameters = None) -> int:
        return await _run(partial(self._client.execute, sql, parameters))

    async def upsert(self, table: str, data: Rows, *, partial: bool = False) -> Written:
        return await _run(lambda: self._client.upsert(table, data, partial=partial))

    async def delete(self, table: str, data: Rows) -> Written:
        return await _run(partial(self._client.delete, table, data))

    def producer(self, table: str, producer_id: str) -> "Producer":
        return Producer(self._client.producer(table, producer_id))

    async def subscribe(
        self,
        table: str,
        *,
        after: str | None = None,
        resume_token: str | None = None,
        typed: bool = False,
    ) -> "Subscription":
        subscribe = partial(
            self._client.subscribe, table, after=after, resume_token=resume_token, typed=typed
        )
        return Subscription(await _run(subscribe))


class Producer:
    def __init__(self, producer: _write.Producer) -> None:
        self._producer = producer

    async def last_sequence(self) -> int:
        return await _run(self._producer.last_sequence)

    async def upsert(self, data: Rows, *, sequence: int, partial: bool = False) -> Written:
        return await _run(lambda: self._producer.upsert(data, sequence=sequence, partial=partial))

    async def delete(self, data: Rows, *, sequence: int) -> Written:
        return await _run(partial(self._producer.delete, data, sequence=sequence))


class Subscription:
    """A wait for the next item can be cancelled, or time out, without losing that item."""

    def __init__(self, subscription: _subscribe.Subscription) -> None:
        self._subscription = subscription
        self._next: asyncio.Future[Changes | None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Changes:
        if self._next is None:
            self._next = asyncio.ensure_future(_run(lambda: next(self._subscription, None)))
        await asyncio.wait([self._next])
        arrived, self._next = self._next, None
        if (changes := arrived.result()) is None:
            raise StopAsyncIteration
        return changes

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._subscription.close()
