"""The client: one session, on whichever coordinator answers."""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from grebe import _arrow, _scope
from grebe._arrow import ArrowData, Rows
from grebe._errors import InvalidArgument
from grebe._private import PrivateServer, warehouse_in
from grebe._servers import Servers, authorization
from grebe._session import Replies, Session
from grebe._subscribe import Subscription
from grebe._write import Producer, Written
from grebe.v1.sql_pb2 import ExecuteRequest
from grebe.v1.subscribe_pb2 import SubscribeRequest

Parameters = Sequence[Any] | ArrowData | None


def connect(
    servers: str | Sequence[str] | os.PathLike[str] = "grpc://127.0.0.1:50051",
    *,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    retry_for: float = 30.0,
) -> "Client":
    """Connects to the first of these coordinators that answers, or opens a warehouse.

    `servers` is a list, or text with commas, of `grpc://host:port` or `grpc+tls://host:port`.
    `tls_ca` is a PEM file of certificates to trust, in place of gRPC's own. `retry_for` is how many
    seconds after its first failure a call is still tried again, where that is safe.

    In place of servers, give a folder (`./lake`, or a `Path`) or a storage URL (`s3://bucket/lake`)
    to start a server for that warehouse, which only this client can use and which ends with it.
    """
    if isinstance(servers, str | os.PathLike) and (warehouse := warehouse_in(servers)):
        if (user, password, token, tls_ca) != (None, None, None, None):
            raise InvalidArgument(f"{servers} is a warehouse, which takes no credentials or CA")
        server = PrivateServer(warehouse)
        login = authorization(None, None, server.token)
        return Client(Servers([server.url], None, login, retry_for, server))
    assert not isinstance(servers, os.PathLike)
    urls = [url.strip() for url in (servers.split(",") if isinstance(servers, str) else servers)]
    ca_pem = None if tls_ca is None else Path(tls_ca).read_bytes()
    return Client(Servers(urls, ca_pem, authorization(user, password, token), retry_for))


class Client:
    """Made by `connect`. Threads may share it. Tables are named `table` or `database.table`.

    A `timeout` is in seconds, and covers all attempts. Past it, a query raises `DeadlineExceeded`
    and is stopped. Anything that may write raises `Unknown`.
    """

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._session = Session(servers)
        # The producer ids, with their last numbers, that no write is using.
        self._idle_producers: list[tuple[str, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the session and the subscriptions, and rolls back an open transaction.

        A private server has ended by the time that this returns.
        """
        self._servers.close()

    def query(
        self, sql: str, parameters: Parameters = None, *, timeout: float | None = None
    ) -> pa.Table:
        """Runs any one statement. What is not a query gives one row, which starts with its count.

        `parameters` are the values for `?` or `$1`: a list, or Arrow data with a row for each run.
        """
        request = _request(sql, parameters)
        with _scope.within(timeout):
            return self._session.run(request, lambda replies: pa.concat_tables(_tables(replies)))

    def stream(
        self, sql: str, parameters: Parameters = None, *, timeout: float | None = None
    ) -> pa.RecordBatchReader:
        """As `query`, a batch at a time. A failure after the first batch is not retried."""
        with _scope.within(timeout):
            return self._session.run(_request(sql, parameters), _reader)

    def execute(
        self, sql: str, parameters: Parameters = None, *, timeout: float | None = None
    ) -> int:
        """Runs one statement, and returns how many rows it affected."""
        request = _request(sql, parameters)
        with _scope.within(timeout):
            return self._session.run(
                request, lambda replies: max(it.affected_rows for it in replies)
            )

    def upsert(
        self, table: str, data: Rows, *, partial: bool = False, timeout: float | None = None
    ) -> Written:
        """Commits all of `data` together. However often that has to be tried, it is applied once.

        Columns that are left out become NULL, or with `partial` keep their stored values.
        """
        return self._write(
            table, timeout, lambda it, next_: it.upsert(data, sequence=next_, partial=partial)
        )

    def delete(self, table: str, data: Rows, *, timeout: float | None = None) -> Written:
        """Deletes by key. `data` needs the key, partition and ordering columns."""
        return self._write(table, timeout, lambda it, next_: it.delete(data, sequence=next_))

    def producer(self, table: str, producer_id: str) -> Producer:
        """For writes that must be applied once even if this process starts again."""
        return Producer(self._servers, self._session, table, producer_id)

    def subscribe(
        self,
        table: str,
        *,
        after: str | None = None,
        resume_token: str | None = None,
        typed: bool = False,
    ) -> Subscription:
        """Follows a table's changes from now, from `after` (a time or `earliest`), or from a token.

        The start is fixed by the time that this returns. With `typed`, `before` and `after` are
        structs of the table's columns, in place of JSON.
        """
        if after is not None and resume_token is not None:
            raise InvalidArgument("give after or resume_token, not both")
        name = self._session.table_name(table)
        request = SubscribeRequest(
            table=name, after_time=after, resume_token=resume_token, typed=typed
        )
        return Subscription(self._servers, request)

    def _write(
        self, table: str, timeout: float | None, write: Callable[[Producer, int], Written]
    ) -> Written:
        try:
            producer_id, last = self._idle_producers.pop()
        except IndexError:
            # The server soon forgets an id that starts like this.
            producer_id, last = f"~{uuid.uuid4().hex}", 0
        try:
            with _scope.within(timeout):
                written = write(self.producer(table, producer_id), last + 1)
            return replace(written, duplicate=False)
        finally:
            self._idle_producers.append((producer_id, last + 1))


def _request(sql: str, parameters: Parameters) -> ExecuteRequest:
    if isinstance(parameters, ArrowData):
        values = _arrow.to_table(parameters)
    elif isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | None):
        raise InvalidArgument("parameters are a list, a tuple or Arrow data")
    elif parameters:
        values = pa.table({f"${at}": pa.array([it]) for at, it in enumerate(parameters, 1)})
    else:
        return ExecuteRequest(sql=sql)
    return ExecuteRequest(sql=sql, parameters_arrow_ipc=_arrow.encode(values))


def _tables(replies: Replies) -> Iterator[pa.Table]:
    return (_arrow.decode(reply.rows.arrow_ipc) for reply in replies)


def _reader(replies: Replies) -> pa.RecordBatchReader:
    tables = _tables(replies)
    first = next(tables)

    def batches() -> Iterator[pa.RecordBatch]:
        yield from first.to_batches()
        for table in tables:
            yield from table.to_batches()

    return pa.RecordBatchReader.from_batches(first.schema, batches())
