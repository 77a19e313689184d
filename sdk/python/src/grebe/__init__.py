"""The Python SDK for Grebe: SQL, exactly-once writes and subscriptions, in Arrow."""

from grebe._arrow import ArrowData
from grebe._client import Client, connect
from grebe._errors import (
    Aborted,
    AlreadyExists,
    DataLoss,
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
    "Error",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "Producer",
    "ResourceExhausted",
    "Subscription",
    "Unauthenticated",
    "Unavailable",
    "Unknown",
    "Write",
    "Written",
    "connect",
]
