"""Runs a call on the server: has it planned, makes its outputs, and hands it to the transport."""

from typing import Any, NamedTuple

from outboard import _arrays, _protocol, _transport
from outboard._call import Call
from outboard._connection import Link, current_link
from outboard._errors import invalid
from outboard._view import View


class Prepared(NamedTuple):
    message: Any
    inputs: list[View]
    outputs: list[View]
    results: list[Any]


def describe(link: Link, call: Call, inputs: list[View]) -> Any:
    """The call's message, without data."""
    message = _protocol.CallMessage(operator=call.operator)
    if link.attachment:
        message.attachment = link.attachment.token
    for name, value in call.attributes.items():
        if value is not None:
            _protocol.write_attribute(message.attributes[name], name, value)
    for name, view in zip(call.inputs, inputs, strict=True):
        spec = view.spec if min(view.spec.strides, default=0) >= 0 else view.spec.densified()
        _protocol.write_spec(message.inputs.add(name=name).spec, spec)
    for name in call.outputs:
        message.outputs.add(name=name)
    return message


def prepare(link: Link, call: Call, out: Any = None, use_reference: bool = False) -> Prepared:
    inputs = [_arrays.view_of(name, array) for name, array in call.inputs.items()]
    message = describe(link, call, inputs)
    message.use_reference = use_reference
    specs = link.plan(message.SerializeToString(deterministic=True))
    name, like = next(iter(call.inputs.items()))
    kind = _arrays.kind_of(name, like)
    results = [] if out is None else [out]
    results += [kind.empty(spec, like) for spec in specs[len(results) :]]
    outputs = [_arrays.view_of("out", result) for result in results]
    if out is not None:
        given, needed = outputs[0].spec, specs[0]
        if (given.dtype, given.shape) != (needed.dtype, needed.shape):
            remedy = f"pass {needed.dtype} {list(needed.shape)}"
            raise invalid("out", f"is {given.dtype} {list(given.shape)}; {remedy}")
        repeats = any(n > 1 and not step for n, step in zip(*given[1:], strict=True))
        if not outputs[0].writable or (repeats and given.nbytes):
            problem = f"this {type(out).__name__} is read-only, misaligned or broadcast"
            raise invalid("out", f"{problem}; pass a plain NumPy, CuPy or PyTorch array")
    return Prepared(message, inputs, outputs, results)


def apply(call: Call, out: Any = None, *, use_reference: bool = False) -> tuple[Any, ...]:
    name, data = next(iter(call.inputs.items()))
    inputs = {name: _arrays.as_array(name, value, data) for name, value in call.inputs.items()}
    like = inputs[name]
    link = current_link()
    with link.translating_errors():
        prepared = prepare(link, call._replace(inputs=inputs), out, use_reference)
        _transport.execute(link, prepared.message, prepared.inputs, prepared.outputs)
    kind = _arrays.kind_of(name, like)
    return tuple(r if r is out else kind.finish(r, like) for r in prepared.results)
