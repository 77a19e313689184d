from grebe.v1 import common_pb2 as _common_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExecuteRequest(_message.Message):
    __slots__ = ["format", "parameters_arrow_ipc", "sql"]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_ARROW_IPC_FIELD_NUMBER: _ClassVar[int]
    SQL_FIELD_NUMBER: _ClassVar[int]
    format: _common_pb2.RowFormat
    parameters_arrow_ipc: bytes
    sql: str
    def __init__(self, sql: _Optional[str] = ..., parameters_arrow_ipc: _Optional[bytes] = ..., format: _Optional[_Union[_common_pb2.RowFormat, str]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ["affected_rows", "rows"]
    AFFECTED_ROWS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    affected_rows: int
    rows: _common_pb2.Rows
    def __init__(self, rows: _Optional[_Union[_common_pb2.Rows, _Mapping]] = ..., affected_rows: _Optional[int] = ...) -> None: ...
