from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
ROW_FORMAT_ARROW: RowFormat
ROW_FORMAT_JSON: RowFormat
ROW_FORMAT_UNSPECIFIED: RowFormat

class Instant(_message.Message):
    __slots__ = ["action", "completion_time", "requested_time", "state"]
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ACTION_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TIME_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_TIME_FIELD_NUMBER: _ClassVar[int]
    STATE_COMPLETED: Instant.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_INFLIGHT: Instant.State
    STATE_REQUESTED: Instant.State
    STATE_UNSPECIFIED: Instant.State
    action: str
    completion_time: str
    requested_time: str
    state: Instant.State
    def __init__(self, requested_time: _Optional[str] = ..., completion_time: _Optional[str] = ..., action: _Optional[str] = ..., state: _Optional[_Union[Instant.State, str]] = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ["arrow_ipc", "json"]
    ARROW_IPC_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    arrow_ipc: bytes
    json: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, arrow_ipc: _Optional[bytes] = ..., json: _Optional[_Iterable[str]] = ...) -> None: ...

class TableName(_message.Message):
    __slots__ = ["database", "table"]
    DATABASE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    database: str
    table: str
    def __init__(self, database: _Optional[str] = ..., table: _Optional[str] = ...) -> None: ...

class RowFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
