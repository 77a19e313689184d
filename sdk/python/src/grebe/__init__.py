"""The Python SDK for Grebe: SQL, exactly-once writes and subscriptions, in Arrow."""

from grebe import aio
from grebe._arrow import ArrowData, Rows
from grebe._client import Client, connect
from grebe._errors import (
    Aborted,
    AlreadyExists,
    DataLoss,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unknown,
)
from grebe._subscribe import Changes, Subscription
from grebe._write import Producer, Write, Written

__all__ = [
    "Aborted",
    "AlreadyExists",
    "ArrowData",
    "Changes",
    "Client",
    "DataLoss",
    "DeadlineExceeded",
    "Error",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "Producer",
    "ResourceExhausted",
    "Rows",
    "Subscription",
    "Unauthenticated",
    "Unavailable",
    "Unknown",
    "Write",
    "Written",
    "aio",
    "connect",
]
