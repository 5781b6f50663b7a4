"""Programs and resident arrays: many calls for one upload and one download."""

from __future__ import annotations

import contextvars
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from outboard import _arrays, _connection, _execute, _protocol, _transport
from outboard._call import Call
from outboard._errors import invalid
from outboard._link import Link
from outboard._resident import Described, ResidentArray
from outboard._signature import Signature
from outboard._view import Spec, View

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Pending(Described):
    """The result of a call in a program that has not run yet."""

    def __init__(self, spec: Spec, recording: _Recording, index: int, like: Any) -> None:
        super().__init__(spec)
        # A cycle would keep the operands' memory, on the server too, until the next collection.
        self.recording = weakref.ref(recording)
        self.index, self.like = index, like

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        problem = "has no values until the program has run"
        raise invalid("program", f"a call's result {problem}; return it, or pass it to Outboard")


class _Output(NamedTuple):
    message: Any
    pending: _Pending


class _Recording:
    def __init__(self, link: Link, use_reference: bool = False) -> None:
        self._link = link
        self._use_reference = use_reference
        self._request = _transport.Request(link)
        self._tensors = 0
        self._uploads: dict[tuple[int, Spec], int] = {}
        self._operands: list[Any] = []  # Alive until the request is sent.
        self._outputs: list[_Output] = []
        self._calls: list[Any] = []

    def add(self, call: Call) -> tuple[_Pending, ...]:
        operands = [self._operand(name, value) for name, value in call.inputs.items()]
        signature = Signature.of(call, map(self._spec_as_used, operands), None)
        specs = self._link.prepare(signature).outputs
        message = self._request.add_call(signature._replace(layouts=specs))
        message.use_reference = self._use_reference
        self._calls.append(message)
        self._operands += operands
        call_start = self._tensors
        for tensor, operand in zip(message.inputs, operands, strict=True):
            self._bind(tensor, operand, call_start)
            self._tensors += 1
        like = next(iter(call.inputs.values()))
        like = like.like if isinstance(like, _Pending) else like
        results = tuple(_Pending(s, self, i, like) for i, s in enumerate(specs, self._tensors))
        self._tensors += len(results)
        self._outputs += map(_Output, message.outputs, results)
        return results

    def run(self, wanted: dict[_Pending, Any]) -> dict[_Pending, Any]:
        """Gives each wanted result its array: the one given, or a new one in place of None."""
        for message, pending in self._outputs:
            if pending in wanted:
                wanted[pending] = self._receive(message, pending, wanted[pending])
            else:
                message.temporary = True
        for message in self._calls:
            message.attachment = self._link.token()
        if self._calls:
            self._request.send()
        return wanted

    def _operand(self, name: str, value: Any) -> _Pending | ResidentArray | View:
        if isinstance(value, _Pending) and value.recording() is not self:
            raise invalid(name, "is from another program; return it from that one")
        if isinstance(value, ResidentArray):
            value._region_on(self._link, name)
        return (
            value if isinstance(value, _Pending | ResidentArray) else _arrays.view_of(name, value)
        )

    def _spec_as_used(self, operand: Described | View) -> Spec:
        if isinstance(operand, Described):
            return operand._spec
        return operand.spec if self._link.reaches_on_host(operand) else operand.spec.densified()

    def _bind(
        self, message: Any, operand: _Pending | ResidentArray | View, call_start: int
    ) -> None:
        if isinstance(operand, _Pending):
            message.same_as = operand.index
        elif isinstance(operand, ResidentArray):
            message.slice.region = operand._region_on(self._link, message.name)
        elif (first := self._uploads.get((operand.address, operand.spec), call_start)) < call_start:
            message.same_as = first
        else:
            self._uploads[operand.address, operand.spec] = self._tensors
            self._request.carry(message, operand, is_output=False)

    def _receive(self, message: Any, pending: _Pending, out: Any) -> Any:
        spec, like = pending._spec, pending.like
        if out is None and isinstance(like, ResidentArray):
            out = ResidentArray._allocate(self._link, spec)
        elif out is None:
            out = _arrays.kind_of("x", like).empty(spec, like)
        elif not isinstance(out, ResidentArray):
            _execute.check_out(out, _arrays.view_of("out", out), spec)
        if isinstance(out, ResidentArray):
            _execute.check_out(out, View(out._spec, 0, None), spec)
            _protocol.write_spec(message.spec, out._spec)
            message.slice.region = out._region_on(self._link, "out")
        else:
            self._request.carry(message, _arrays.view_of("out", out), is_output=True)
        return out


_recording: contextvars.ContextVar[_Recording | None] = contextvars.ContextVar("", default=None)


def _finished(pending: _Pending, array: Any) -> Any:
    if isinstance(array, ResidentArray):
        return array
    return _arrays.kind_of("x", pending.like).finish(array, pending.like)


def apply_in_one_request(
    call: Call, out: Any = None, use_reference: bool = False
) -> tuple[Any, ...]:
    link = _connection.current()._engine()
    if not isinstance(link, Link):
        return _apply_embedded(call, out)
    with link.noticing_loss():
        recording = _Recording(link, use_reference)
        results = recording.add(call)
        arrays = recording.run({**dict.fromkeys(results), results[0]: out})
    return tuple(a if a is out else _finished(pending, a) for pending, a in arrays.items())


def _apply_embedded(call: Call, out: Any) -> tuple[Any, ...]:
    def local(name: str, value: Any) -> Any:
        return value._local_array(name) if isinstance(value, ResidentArray) else value

    inputs = {name: local(name, value) for name, value in call.inputs.items()}
    results, _ = _execute.execute(call._replace(inputs=inputs), local("out", out))
    if isinstance(next(iter(call.inputs.values())), ResidentArray):
        results = tuple(map(ResidentArray._around, results))
    return results if out is None else (out, *results[1:])


def apply(call: Call, out: Any = None) -> tuple[Any, ...]:
    call = _execute.with_arrays(call)
    described = any(isinstance(value, Described) for value in (*call.inputs.values(), out))
    if recording := _recording.get():
        name, first = next(iter(call.inputs.items()))
        # On a GPU the lane is cheaper than any request.
        if described or _arrays.view_of(name, first).gpu is None:
            if out is not None:
                raise invalid("out", "cannot be given inside a program; return the result")
            return recording.add(call)
    return apply_in_one_request(call, out) if described else _execute.execute(call, out)[0]


def _map_pending(function: Callable[[_Pending], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_pending(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_pending(function, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return function(value) if isinstance(value, _Pending) else value


def program(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a function's calls on host and resident arrays go to the server as one request.

    Inside it, their results have only a `shape` and a `dtype`, and can only be passed on to other
    Outboard functions or returned, alone or in tuples, lists and dicts. Only what is returned comes
    back from the server. Arrays are read when the function returns.
    """

    @functools.wraps(function)
    def run(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        link = _connection.current()._engine()
        if _recording.get() or not isinstance(link, Link):
            return function(*arguments, **options)
        token = _recording.set(recording := _Recording(link))
        try:
            returned = function(*arguments, **options)
        finally:
            _recording.reset(token)
        wanted: dict[_Pending, Any] = {}
        _map_pending(wanted.setdefault, returned)
        with link.noticing_loss():
            arrays = recording.run(wanted)
        return _map_pending(lambda pending: _finished(pending, arrays[pending]), returned)

    return run


def resident(array: Any) -> ResidentArray:
    """Copies an array to the server's device, where it stays until it is dropped or freed.

    Any `outboard` function takes it. Results computed from it as the first argument stay too.
    """
    call = _execute.with_arrays(Call("copy", {}, {"x": array}))
    spec = _arrays.view_of("array", call.inputs["x"]).spec.densified()
    link = _connection.current()._engine()
    if isinstance(link, Link):
        with link.noticing_loss():
            target = ResidentArray._allocate(link, spec)
    else:
        target = ResidentArray._around(np.empty(spec.shape, spec.dtype))
    apply_in_one_request(call, target)
    return target
