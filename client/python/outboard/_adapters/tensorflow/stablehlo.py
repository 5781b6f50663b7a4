"""Writes the module through which XLA makes one call.

XLA learns the unknown sizes only when it compiles. The module therefore computes each result's
shape from the inputs' shapes, and XLA folds that into constants.
"""

from collections.abc import Sequence

from outboard._dispatch.native_calls import XLA_TARGET
from outboard._ops.partial_shapes import InputAxis, Known

_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}


def _type(tensor: Known) -> str:
    sizes = ["?" if size is None else str(size) for size in tensor.shape or ()]
    return f"tensor<{'x'.join([*sizes, _TYPES[tensor.dtype]])}>"


def _types(tensors: Sequence[Known]) -> str:
    return ", ".join(map(_type, tensors))


def _row_major(tensors: Sequence[Known]) -> str:
    ranks = [len(tensor.shape or ()) for tensor in tensors]
    layouts = [f"dense<{[*reversed(range(n))] or ''}> : tensor<{n}xindex>" for n in ranks]
    return f"[{', '.join(layouts)}]"


def _quoted(text: str) -> str:
    plain = [32 <= byte < 127 and byte not in b'"\\' for byte in text.encode()]
    pairs = zip(text.encode(), plain, strict=True)
    return '"' + "".join(chr(byte) if safe else f"\\{byte:02X}" for byte, safe in pairs) + '"'


class _Body:
    def __init__(self, inputs: Sequence[Known]) -> None:
        self._inputs = inputs
        self.lines: list[str] = []

    def _value(self, operation: str) -> str:
        self.lines.append(f"{(name := f'%v{len(self.lines)}')} = stablehlo.{operation}")
        return name

    def _input_size(self, which: InputAxis) -> str:
        index, axis = which
        types = f"({_type(self._inputs[index])}) -> tensor<i32>"
        return self._value(f"get_dimension_size %x{index}, dim = {axis} : {types}")

    def _size(self, size: int | None, sources: Sequence[InputAxis]) -> str:
        if size is not None:
            return self._value(f"constant dense<{size}> : tensor<1xi32>")
        largest, *others = map(self._input_size, sources)
        for other in others:  # One of them may be a broadcast 1.
            largest = self._value(f"maximum {largest}, {other} : tensor<i32>")
        return self._value(f"reshape {largest} : (tensor<i32>) -> tensor<1xi32>")

    def shape_of(self, output: Known) -> str:
        if not (shape := output.shape):
            return self._value("constant dense<> : tensor<0xi32>")
        sizes = list(map(self._size, shape, output.sources or [()] * len(shape)))
        types = f"({', '.join(['tensor<1xi32>'] * len(shape))}) -> tensor<{len(shape)}xi32>"
        return self._value(f"concatenate {', '.join(sizes)}, dim = 0 : {types}")


def module_for(description: str, inputs: Sequence[Known], outputs: Sequence[Known]) -> str:
    """All ranks must be known, and each unknown size of an output must have a source."""
    body = _Body(inputs)
    names = [f"%x{i}" for i in range(len(inputs))]
    arguments = ", ".join(f"{n}: {_type(t)}" for n, t in zip(names, inputs, strict=True))
    operands = list(inputs)
    attributes = [
        f"api_version = 4 : i32, backend_config = {{description = {_quoted(description)}}}"
    ]
    if any(None in (output.shape or ()) for output in outputs):
        names += map(body.shape_of, outputs)
        operands += [Known("int32", (len(output.shape or ()),)) for output in outputs]
        indices = f"dense<{[*range(len(inputs), len(names))]}> : tensor<{len(outputs)}xi64>"
        attributes.append(f"indices_of_shape_operands = {indices}")
    attributes.append(f"operand_layouts = {_row_major(operands)}")
    attributes.append(f"result_layouts = {_row_major(outputs)}")
    results = ", ".join(f"%y{i}" for i in range(len(outputs)))
    return "\n".join(
        [
            "module @outboard attributes {jax.uses_shape_polymorphism = true} {",
            f"func.func public @main({arguments}) -> ({_types(outputs)}) {{",
            *body.lines,
            f"{results} = stablehlo.custom_call @{XLA_TARGET}({', '.join(names)})",
            f"{{{', '.join(attributes)}}} : ({_types(operands)}) -> ({_types(outputs)})",
            f"return {results} : {_types(outputs)}",
            "}}",
        ]
    )
