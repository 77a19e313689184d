from grebe.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetProducerRequest(_message.Message):
    __slots__ = ["producer_id", "table"]
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    producer_id: str
    table: _common_pb2.TableName
    def __init__(self, table: _Optional[_Union[_common_pb2.TableName, _Mapping]] = ..., producer_id: _Optional[str] = ...) -> None: ...

class GetProducerResponse(_message.Message):
    __slots__ = ["instant", "last_sequence"]
    INSTANT_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    instant: _common_pb2.Instant
    last_sequence: int
    def __init__(self, last_sequence: _Optional[int] = ..., instant: _Optional[_Union[_common_pb2.Instant, _Mapping]] = ...) -> None: ...

class WriteRequest(_message.Message):
    __slots__ = ["arrow_ipc", "more", "operation", "producer_id", "sequence", "table"]
    class Operation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ARROW_IPC_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    OPERATION_DELETE: WriteRequest.Operation
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    OPERATION_PARTIAL_UPSERT: WriteRequest.Operation
    OPERATION_UNSPECIFIED: WriteRequest.Operation
    OPERATION_UPSERT: WriteRequest.Operation
    PRODUCER_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    arrow_ipc: bytes
    more: bool
    operation: WriteRequest.Operation
    producer_id: str
    sequence: int
    table: _common_pb2.TableName
    def __init__(self, table: _Optional[_Union[_common_pb2.TableName, _Mapping]] = ..., operation: _Optional[_Union[WriteRequest.Operation, str]] = ..., arrow_ipc: _Optional[bytes] = ..., producer_id: _Optional[str] = ..., sequence: _Optional[int] = ..., more: bool = ...) -> None: ...

class WriteResponse(_message.Message):
    __slots__ = ["duplicate", "instant", "rows", "sequence"]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    INSTANT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    duplicate: bool
    instant: _common_pb2.Instant
    rows: int
    sequence: int
    def __init__(self, sequence: _Optional[int] = ..., instant: _Optional[_Union[_common_pb2.Instant, _Mapping]] = ..., rows: _Optional[int] = ..., duplicate: bool = ...) -> None: ...
