"""The protocol's message classes, and conversions to and from them.

The classes come from a descriptor set in a private pool. Unlike generated code, that works under
every protobuf runtime, whichever one a framework pins.
"""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from outboard._built_files import built_file
from outboard._errors import Error, error_for, invalid
from outboard._view import Spec

# With its envelope, either stays under gRPC's default message limit of 4 MiB.
UNARY_BYTES_LIMIT = 3 << 20
CHUNK_BYTES = 1 << 20

_DTYPES = ("", "float16", "bfloat16", "float32", "float64")
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    built_file("protocol.binpb").read_bytes()
).file:
    _pool.AddSerializedFile(_file.SerializeToString())


def message_class(name: str) -> Any:
    descriptor = _pool.FindMessageTypeByName(f"outboard.v1.{name}")
    factory: Any = message_factory
    if hasattr(factory, "GetMessageClass"):  # Since protobuf 4.22.
        return factory.GetMessageClass(descriptor)
    return factory.MessageFactory(_pool).GetPrototype(descriptor)


AttachmentRequest = message_class("AttachmentRequest")
AttachmentResponse = message_class("AttachmentResponse")
CallMessage = message_class("Call")
ExecuteStreamRequest = message_class("ExecuteStreamRequest")
_BadRequest = message_class("BadRequest")
_Status = message_class("Status")


class Stub:
    """OperatorService on one channel."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._methods: dict[str, tuple[Any, Any]] = {}
        service = _pool.FindServiceByName("outboard.v1.OperatorService")
        for name in service.methods_by_name:
            request = message_class(f"{name}Request")
            bind = channel.stream_stream if name == "ExecuteStream" else channel.unary_unary
            method = bind(
                f"/{service.full_name}/{name}",
                request_serializer=request.SerializeToString,
                response_deserializer=message_class(f"{name}Response").FromString,
            )
            self._methods[name] = request, method

    def unary(self, name: str, timeout: float | None = None, **fields: Any) -> Any:
        request, method = self._methods[name]
        return method(request(**fields), timeout=timeout)

    def execute_stream(self, requests: Iterable[Any]) -> Any:
        return self._methods["ExecuteStream"][1](iter(requests))


def write_spec(message: Any, spec: Spec) -> None:
    message.dtype = _DTYPES.index(spec.dtype)
    message.shape[:] = spec.shape
    message.strides[:] = spec.strides


def read_spec(message: Any) -> Spec:
    return Spec(_DTYPES[message.dtype], tuple(message.shape), tuple(message.strides))


def write_attribute(message: Any, name: str, value: Any) -> None:
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        if isinstance(value, bool):
            message.bool_value = value
        elif isinstance(value, str):
            message.string_value = value
        elif isinstance(value, numbers.Integral):
            message.int_value = int(value)
        elif isinstance(value, numbers.Real):
            message.float_value = float(value)
        elif len(value) > 0 and all(isinstance(item, str) for item in value):
            message.strings.values.extend(value)
        else:
            message.ints.SetInParent()
            message.ints.values.extend([operator.index(item) for item in value])
    except TypeError:
        remedy = "give a number, a string, or a list of integers or of strings"
        raise invalid(name, f"is {value!r}; {remedy}") from None
    except ValueError:
        remedy = "give integers that fit in 64 bits, and valid text"
        raise invalid(name, f"is {value!r}; {remedy}", "OUT_OF_RANGE") from None


def error_of_status(status: Any) -> Error:
    fields = [
        violation.field
        for detail in status.details
        if detail.type_url.endswith("/google.rpc.BadRequest")
        for violation in _BadRequest.FromString(detail.value).field_violations
    ]
    return error_for(_CODE_NAMES[status.code], status.message, fields[0] if fields else None)


def error_of_rpc(failure: Any) -> Error:
    details = dict(failure.trailing_metadata() or ()).get("grpc-status-details-bin")
    if details is None:
        return error_for(failure.code().name, failure.details())
    return error_of_status(_Status.FromString(details))
