"""The coordinators that a client knows, and trying a call again on the next one."""

import base64
import threading
import time
from collections.abc import Sequence

import grpc

from grebe import _scope
from grebe._errors import Aborted, Error, InvalidArgument, Unavailable, Unknown
from grebe._private import PrivateServer

Headers = tuple[tuple[str, str], ...]

_CONNECT_SECONDS = 10
_FIRST_PAUSE = 0.025
_LONGEST_PAUSE = 1.0
_CHANNEL_OPTIONS = (
    # The server keeps messages small, except that it cannot split a row.
    ("grpc.max_receive_message_length", -1),
    # A session goes with its connection, so clients must not share one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A frozen server keeps its connections open, so only pings find it out.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def authorization(user: str | None, password: str | None, token: str | None) -> Headers:
    if user is None and password is None:
        if token is None:
            return ()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("the token holds a character that no token has")
        return (("authorization", f"Bearer {token}"),)
    if user is None or password is None or token is not None:
        raise InvalidArgument("give a user and a password, or else a token")
    if ":" in user:
        raise InvalidArgument("a user's name cannot hold a colon")
    pair = base64.b64encode(f"{user}:{password}".encode()).decode()
    return (("authorization", f"Basic {pair}"),)


def _open_channel(url: str, ca_pem: bytes | None, *, may_use_proxy: bool) -> grpc.Channel:
    if "@" in url:
        raise InvalidArgument("credentials do not go in a server's URL")
    scheme, _, address = url.rpartition("://")
    # Without a scheme of gRPC's own, a host named `unix` would be taken for one.
    target = f"dns:///{address.rstrip('/')}"
    options = (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(may_use_proxy)))
    if scheme in ("grpc+tls", "https") or (not scheme and ca_pem is not None):
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(ca_pem), options)
    if scheme not in ("", "grpc", "grpc+tcp", "http"):
        raise InvalidArgument(f"server {url}: the scheme must be grpc, or for TLS grpc+tls")
    if ca_pem is not None:
        raise InvalidArgument(f"server {url}: a CA is given, so the scheme must be grpc+tls")
    return grpc.insecure_channel(target, options)


class Servers:
    def __init__(
        self,
        urls: Sequence[str],
        ca_pem: bytes | None,
        headers: Headers,
        retry_for: float,
        private: PrivateServer | None = None,
    ) -> None:
        """Starts with the first that answers."""
        if not urls:
            raise InvalidArgument("no server is given")
        self.private = private
        self.channels = [_open_channel(url, ca_pem, may_use_proxy=private is None) for url in urls]
        self.headers = headers
        self.retry_for = retry_for
        self.closed = threading.Event()
        failures = []
        for index, channel in enumerate(self.channels):
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                check(b"", timeout=_CONNECT_SECONDS)
            except grpc.RpcError as failure:
                failures.append(f"cannot reach {urls[index]}: {failure.details()}")
            else:
                self.current = index
                return
        self.close()
        if len(urls) == 1 and ":" not in urls[0]:
            failures.append(f"if a folder is meant, write ./{urls[0]}")
        raise Unavailable("; ".join(failures))

    def cause_of_loss(self) -> str | None:
        """Why the private server is gone, if it is. Its port may then be anybody's."""
        if self.private and self.private.has_ended and not self.closed.is_set():
            return self.private.cause_of_end().message
        return None

    def close(self) -> None:
        self.closed.set()
        for channel in self.channels:
            channel.close()
        if self.private:
            self.private.stop()


class Attempts:
    """The attempts at one call."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._server = servers.current
        self._first_failure: float | None = None
        self._pause = _FIRST_PAUSE
        if cause := servers.cause_of_loss():
            raise Unavailable(cause)

    @property
    def channel(self) -> grpc.Channel:
        if self._servers.closed.is_set():
            raise InvalidArgument("the client is closed")
        return self._servers.channels[self._server]

    def retry(self, error: Error, *, is_safe: bool) -> None:
        """Waits for the next attempt if that is safe and there is time left. Else raises."""
        servers = self._servers
        if _scope.has_ended():
            raise error from None
        # Calls that fail together move on once.
        if isinstance(error, Unavailable | Unknown) and servers.current == self._server:
            servers.current = (self._server + 1) % len(servers.channels)
        self._server = servers.current
        if self._first_failure is None:
            self._first_failure = time.monotonic()
        has_time = time.monotonic() - self._first_failure < servers.retry_for
        if not (is_safe and has_time) or servers.closed.wait(self._pause):
            raise error from None
        if cause := servers.cause_of_loss():
            raise type(error)(f"{error.message}; {cause}") from None
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def retry_if_passing(self, error: Error) -> None:
        """For a call that can be repeated whatever became of it."""
        self.retry(error, is_safe=isinstance(error, Unavailable | Unknown | Aborted))

    def progressed(self) -> None:
        """A long call that has got somewhere has its full time again."""
        self._first_failure, self._pause = None, _FIRST_PAUSE
