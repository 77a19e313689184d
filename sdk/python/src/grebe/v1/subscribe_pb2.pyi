from grebe.v1 import common_pb2 as _common_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SubscribeRequest(_message.Message):
    __slots__ = ["after_time", "format", "resume_token", "table", "typed"]
    AFTER_TIME_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    RESUME_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TYPED_FIELD_NUMBER: _ClassVar[int]
    after_time: str
    format: _common_pb2.RowFormat
    resume_token: str
    table: _common_pb2.TableName
    typed: bool
    def __init__(self, table: _Optional[_Union[_common_pb2.TableName, _Mapping]] = ..., resume_token: _Optional[str] = ..., after_time: _Optional[str] = ..., format: _Optional[_Union[_common_pb2.RowFormat, str]] = ..., typed: bool = ...) -> None: ...

class SubscribeResponse(_message.Message):
    __slots__ = ["caught_up", "changes", "completion_time", "end_of_commit", "requested_time", "resume_token"]
    CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TIME_FIELD_NUMBER: _ClassVar[int]
    END_OF_COMMIT_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_TIME_FIELD_NUMBER: _ClassVar[int]
    RESUME_TOKEN_FIELD_NUMBER: _ClassVar[int]
    caught_up: bool
    changes: _common_pb2.Rows
    completion_time: str
    end_of_commit: bool
    requested_time: str
    resume_token: str
    def __init__(self, changes: _Optional[_Union[_common_pb2.Rows, _Mapping]] = ..., resume_token: _Optional[str] = ..., requested_time: _Optional[str] = ..., completion_time: _Optional[str] = ..., end_of_commit: bool = ..., caught_up: bool = ...) -> None: ...
