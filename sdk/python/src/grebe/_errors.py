"""An exception for each status that the server gives."""

from typing import Any

import grpc

# gRPC makes up statuses of its own when a connection fails. Grebe's carry this trailer.
_FROM_GREBE = "grebe-error"
_NEVER_SENT = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
_TRANSPORT_CODES = ("UNAVAILABLE", "UNKNOWN", "INTERNAL", "CANCELLED")


class Error(Exception):
    """A failed call. Unless its code is UNKNOWN or INTERNAL, a write has changed nothing."""

    code = "INTERNAL"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidArgument(Error):
    """The input is wrong, or asks for something that Grebe does not do."""

    code = "INVALID_ARGUMENT"


class NotFound(Error):
    code = "NOT_FOUND"


class AlreadyExists(Error):
    code = "ALREADY_EXISTS"


class Aborted(Error):
    """A conflict, a lock time-out, or a session that has ended. Try again."""

    code = "ABORTED"


class Unavailable(Error):
    """A node or its storage failed, and nothing changed. Try again."""

    code = "UNAVAILABLE"


class ResourceExhausted(Error):
    code = "RESOURCE_EXHAUSTED"


class DataLoss(Error):
    code = "DATA_LOSS"


class Unauthenticated(Error):
    code = "UNAUTHENTICATED"


class PermissionDenied(Error):
    code = "PERMISSION_DENIED"


class DeadlineExceeded(Error):
    """A query has passed its time-out. A write that does so is `Unknown`."""

    code = "DEADLINE_EXCEEDED"


class Unknown(Error):
    """A write may or may not have committed. Look before sending it again."""

    code = "UNKNOWN"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_text(text: str) -> Error | None:
    """The error that the `grebe` command printed as `CODE: message`, if that is what it is."""
    code, _, message = text.partition(": ")
    return _BY_CODE[code](message) if code in _BY_CODE else None


def header(metadata: Any, name: str) -> str | None:
    return next((str(value) for key, value in metadata or () if key == name), None)


def from_rpc(failure: grpc.RpcError, *, may_write: bool) -> Error:
    code, message = failure.code().name, failure.details() or ""
    if code in _TRANSPORT_CODES and not header(failure.trailing_metadata(), _FROM_GREBE):
        if message.startswith(_NEVER_SENT):
            return Unavailable(f"cannot reach the server: {message}")
        lost = f"the connection was lost ({message})"
        return Unknown(f"{lost}: a write may have committed") if may_write else Unavailable(lost)
    if code == DeadlineExceeded.code and may_write:
        return Unknown("the time-out has passed: a write may have committed, or may still")
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
