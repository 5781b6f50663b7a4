"""The protocol's message classes, and conversions to and from them.

The classes come from a descriptor set in a private pool. Unlike generated code, that works under
every protobuf runtime, whichever one a framework pins.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from outboard._core.built_files import built_file
from outboard._core.call import Declaration
from outboard._core.errors import Error, error_for, invalid
from outboard._core.signature import Signature
from outboard._core.view import DTYPES, Spec
from outboard._engines.interface import UserOperators

# With its envelope, either stays under gRPC's default message limit of 4 MiB.
UNARY_BYTES_LIMIT = 3 << 20
CHUNK_BYTES = 1 << 20

Requests = Callable[[], Iterable[Any]]  # A stream's messages, from the start each time.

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
Program = message_class("Program")
_BadRequest = message_class("BadRequest")
_Status = message_class("Status")


class Stub:
    """OperatorService on one channel."""

    def __init__(self, channel: grpc.Channel, token: str | None = None) -> None:
        self._metadata = token and (("authorization", f"Bearer {token}"),)
        self._methods: dict[str, tuple[Any, Any]] = {}
        service = _pool.FindServiceByName("outboard.v1.OperatorService")
        streams = {"ExecuteStream": channel.stream_stream, "Attach": channel.unary_stream}
        for name in service.methods_by_name:
            request = message_class(f"{name}Request")
            bind: Any = streams.get(name, channel.unary_unary)
            method = bind(
                f"/{service.full_name}/{name}",
                request_serializer=request.SerializeToString,
                response_deserializer=message_class(f"{name}Response").FromString,
            )
            self._methods[name] = request, method

    def unary(self, name: str, timeout: float | None = None, **fields: Any) -> Any:
        request, method = self._methods[name]
        return method(request(**fields), timeout=timeout, metadata=self._metadata)

    def start(self, name: str, timeout: float | None = None, **fields: Any) -> Any:
        """As `unary`, but returns a future."""
        request, method = self._methods[name]
        return method.future(request(**fields), timeout=timeout, metadata=self._metadata)

    def execute_stream(self, requests: Iterable[Any], timeout: float | None = None) -> Any:
        return self._methods["ExecuteStream"][1](iter(requests), timeout, self._metadata)


def write_spec(message: Any, spec: Spec) -> None:
    message.dtype = DTYPES.index(spec.dtype) + 1
    message.shape[:] = spec.shape
    message.strides[:] = spec.strides


def specs_of(plan: Any) -> tuple[Spec, ...]:
    specs = [output.spec for output in plan.outputs]
    return tuple(Spec(DTYPES[s.dtype - 1], tuple(s.shape), tuple(s.strides)) for s in specs)


def check_first_revision_knows(signature: Signature) -> None:
    """Such a server would call a newer type by its number, and a list of floats no value."""
    remedy = "upgrade the server, if the operator takes that"
    for name, spec in signature.inputs:
        if DTYPES.index(spec.dtype) >= DTYPES.index("int64"):
            usual = "convert it to a type such as float32 or int32"
            raise invalid(name, f"is {spec.dtype}, which this server lacks; {usual}, or {remedy}")
    for name, kind, value in signature.attributes:
        if kind == "floats":
            problem = f"is {value}, and this server takes no lists of floats"
            raise invalid(name, f"{problem}; give integers, or {remedy}")


def call_message(signature: Signature, token: bytes) -> Any:
    """Without data."""
    message = CallMessage(operator=signature.operator, attachment=token, prefer_built_in=True)
    for name, kind, value in signature.attributes:
        attribute = message.attributes[name]
        if isinstance(value, tuple):
            getattr(attribute, kind).SetInParent()
            getattr(attribute, kind).values.extend(value)
        else:
            setattr(attribute, kind, value)
    for name, spec in signature.inputs:
        write_spec(message.inputs.add(name=name).spec, spec)
    for name in signature.outputs:
        message.outputs.add(name=name)
    for output, spec in zip(message.outputs, signature.layouts, strict=False):
        write_spec(output.spec, spec)
    return message


def user_operators_of(listing: Any) -> UserOperators:
    return UserOperators(
        tuple(op.name for op in listing.operators if op.user_defined),
        {name: text.decode(errors="replace") for name, text in sorted(listing.broken.items())},
        {
            op.name: Declaration(
                op.name,
                tuple(op.inputs),
                tuple(op.outputs),
                tuple(op.attributes),
                op.gradient,
                op.fingerprint,
            )
            for op in listing.operators
        },
        os.fsdecode(listing.folder),
    )


def error_of_status(status: Any) -> Error:
    fields = [
        violation.field
        for detail in status.details
        if detail.type_url.endswith("/google.rpc.BadRequest")
        for violation in _BadRequest.FromString(detail.value).field_violations
    ]
    return error_for(status.code, status.message, fields[0] if fields else None)


def error_of_rpc(failure: Any) -> Error:
    details = dict(failure.trailing_metadata() or ()).get("grpc-status-details-bin")
    if details is None:
        return error_for(failure.code().name, failure.details())
    return error_of_status(_Status.FromString(details))
