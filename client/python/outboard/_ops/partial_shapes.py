"""What is known of a built-in operator's outputs, when only a part of the inputs' shapes is.

An operator's plan takes only whole shapes. So the rules here say which size of an output is equal
to which of the inputs'. They hold no formula for a resized image: that comes from the plan of a
stand-in call, which has all the sizes that the result depends on, and nothing else of the real one.

A rule has to be right for every valid call. For any other it may say anything, but must not fail.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from outboard._core.call import Call

InputAxis = tuple[int, int]  # An input, and one of its axes.
Shape = tuple[int | None, ...]


class Known(NamedTuple):
    """What is known of a tensor.

    Attributes:
        shape: None if even the rank is unknown.
        sources: For each axis of an output, unknown sizes of the inputs whose largest it is.
    """

    dtype: str
    shape: Shape | None
    sources: tuple[tuple[InputAxis, ...], ...] = ()


# Gives the outputs of a call whose inputs are whole `Known`s, or None if it is refused.
TryPlan = Callable[[Call], Sequence[Known] | None]

_Size = int | tuple[InputAxis, ...]  # Or else its sources, of which there may be none.
_Sizes = Sequence[_Size]
_UNKNOWN: _Size = ()
_LARGE = 1 << 16  # For an unknown height or width, so that cropping leaves something.
_INTEGERS = ("signs", "count")
_OF_ONE_CHANNEL = dict.fromkeys(("groups", "demodulate", "keep_y"))


class _Given:
    """One call, whose inputs are `Known`s."""

    def __init__(self, call: Call, try_plan: TryPlan) -> None:
        self.call, self._try_plan = call, try_plan
        self.first = next(iter(call.inputs))

    def sizes(self, name: str) -> _Sizes | None:
        """None if the input is absent, or its rank unknown."""
        if name not in self.call.inputs or (shape := self.call.inputs[name].shape) is None:
            return None
        index = list(self.call.inputs).index(name)
        return [((index, axis),) if size is None else size for axis, size in enumerate(shape)]

    def ranked(self, name: str, rank: int) -> _Sizes:
        sizes = self.sizes(name)
        return sizes if sizes is not None and len(sizes) == rank else [_UNKNOWN] * rank

    def integer(self, name: str, default: int | None = None) -> _Size:
        value = self.call.attributes.get(name)
        return _number(default if value is None else value)

    def stand_in(
        self,
        operator: str,
        outputs: tuple[str, ...],
        shapes: Mapping[str, _Sizes | None],
        **changes: Any,
    ) -> list[_Sizes]:
        """The shapes of its images. They are unknown unless all of `shapes` are known."""
        inputs = {n: Known("float32", _known(sizes)) for n, sizes in shapes.items()}
        whole = all(x.shape is not None and None not in x.shape for x in inputs.values())
        call = Call(operator, {**self.call.attributes, **changes}, inputs, outputs)
        planned = self._try_plan(call) if whole else None
        shapes_found = [y.shape or () for y in planned] if planned else [[None] * 4] * len(outputs)
        return [list(map(_number, shape)) for shape in shapes_found]


def _number(value: Any) -> _Size:
    return value if type(value) is int and value >= 0 else _UNKNOWN


def _known(sizes: _Sizes | None) -> Shape | None:
    return None if sizes is None else tuple(n if isinstance(n, int) else None for n in sizes)


def _same(*sizes: _Size) -> _Size:
    """For sizes that have to be equal."""
    return next((n for n in sizes if isinstance(n, int)), next(filter(None, sizes), _UNKNOWN))


def _or_large(size: _Size) -> int:
    return size if isinstance(size, int) else _LARGE


def _if_known(resized: _Sizes, originals: _Sizes) -> _Sizes:
    pairs = zip(resized, originals, strict=True)
    return [size if isinstance(original, int) else _UNKNOWN for size, original in pairs]


_Outputs = Sequence[_Sizes | None]  # In the operator's own order.


def _bias_act(given: _Given) -> _Outputs:
    sizes, dim = given.sizes(given.first), given.integer("dim", 1)
    (channels,) = given.ranked("b", 1)
    return [sizes and [_same(n, channels) if axis == dim else n for axis, n in enumerate(sizes)]]


def _colours(given: _Given) -> _Outputs:
    sizes = given.sizes(given.first)
    return [sizes and [*sizes[:-1], 3]]


def _beams(given: _Given) -> _Outputs:
    steps, batch, beams = map(_same, given.ranked("step_ids", 3), given.ranked("parent_ids", 3))
    return [[steps, _same(batch, *given.ranked("max_sequence_lengths", 1)), beams]]


def _filtered(given: _Given) -> _Outputs:
    batch, channels, *plane = given.ranked(given.first, 4)
    channels = _same(channels, *given.ranked("b", 1), *given.ranked("vb", 1))
    shapes = {name: given.sizes(name) for name in ("f", "fu", "fd") if name in given.call.inputs}
    shapes = {"x": [1, 1, *map(_or_large, plane)], **shapes}
    operator = given.call.operator.removesuffix("_grad2")
    y, *signs = given.stand_in(operator, ("y", "signs")[: len(given.call.outputs)], shapes)
    transposed = [[batch, channels, *_if_known(words[2:], plane[::-1])] for words in signs]
    return [[batch, channels, *_if_known(y[2:], plane)], *transposed]


def _sized(given: _Given) -> _Outputs:
    """An adjoint, which is told its result's height and width."""
    size = given.call.attributes.get("size") or (None, None)
    return [[*given.ranked("dy", 4)[:2], *map(_number, size)]]


def _pooled(given: _Given) -> _Outputs:
    (y,) = given.stand_in(given.call.operator, ("y",), {"x": [1, 1, 1, 1]})
    return [[*given.ranked("x", 4)[:2], *y[2:]]]


def _convolved(given: _Given) -> _Outputs:
    """The padding makes up for the filter, so no size depends on that."""
    last = given.call.attributes.get("data_format") == "NHWC"
    x, w = given.ranked("x", 4), given.ranked("w", 4)
    plane, size = x[1:3] if last else x[2:], _same(*w[:2])
    shapes: dict[str, _Sizes] = {"x": [1, 1, *map(_or_large, plane)], "w": [size, size, 1, 1]}
    images = given.stand_in(given.call.operator, given.call.outputs, shapes, data_format="NCHW")
    channels = _same(w[3], *given.ranked("b", 1)), x[3] if last else x[1]
    return [
        [x[0], *_if_known(y[2:], plane), n] if last else [x[0], n, *_if_known(y[2:], plane)]
        for y, n in zip(images, channels, strict=False)
    ]


def _layer(given: _Given) -> _Outputs:
    batch, _, *plane = given.ranked("x", 4)
    w = given.ranked("w", 4)
    shapes: dict[str, _Sizes | None] = {"x": [1, 1, *map(_or_large, plane)], "w": [1, 1, *w[2:]]}
    if "f" in given.call.inputs:
        shapes["f"] = given.sizes("f")
    (y,) = given.stand_in("conv2d_resample", ("y",), shapes, **_OF_ONE_CHANNEL)
    batch = _same(batch, given.ranked("styles", 2)[0])
    return [[batch, _same(w[0], *given.ranked("b", 1)), *_if_known(y[2:], plane)]]


def _deformed(given: _Given) -> _Outputs:
    """The offsets have the result's size."""
    batch, _, *plane = map(_same, given.ranked("offset", 4), given.ranked("mask", 4))
    channels = _same(given.ranked("weight", 4)[0], *given.ranked("bias", 1))
    return [[_same(given.ranked("input", 4)[0], batch), channels, *plane]]


def _boxes(given: _Given) -> _Outputs:
    boxes = _same(given.ranked("rois", 2)[0], given.ranked("trans", 4)[0])
    maps, groups = given.ranked("x", 4)[1], given.integer("group_size", 1)
    usual = (
        maps // groups**2 if groups and isinstance(groups, int) and isinstance(maps, int) else None
    )
    channels = given.integer("output_dim", usual)
    return [[boxes, channels, *[given.integer("pooled_size", 1)] * 2]] * len(given.call.outputs)


def _attended(given: _Given) -> _Outputs:
    batch, _, heads, channels = given.ranked("value", 4)
    places, weights = given.ranked("sampling_locations", 6), given.ranked("attention_weights", 5)
    heads = _same(heads, places[2], weights[2])
    width = heads * channels if isinstance(heads, int) and isinstance(channels, int) else _UNKNOWN
    return [[_same(batch, places[0], weights[0]), _same(places[1], weights[1]), width]]


def _signals(given: _Given) -> _Outputs:
    batch, channels, samples = given.ranked("x", 3)
    return [[batch, _same(channels, *given.ranked("alpha", 1), *given.ranked("beta", 1)), samples]]


def _cost_volume(given: _Given) -> _Outputs:
    batch, _, *plane = map(_same, given.ranked("a", 4), given.ranked("b", 4))
    # Together, two unknown sizes must stay within the limit on a plane.
    sizes = [size if isinstance(size, int) else _LARGE // 4 for size in plane]
    (y,) = given.stand_in("correlation", ("y",), dict.fromkeys("ab", (1, 1, *sizes)))
    _, *patch, height, width = y if len(y) == 5 else [_UNKNOWN] * 5
    return [[batch, *patch, *_if_known([height, width], plane)]]


def _broadcast(first: _Size, second: _Size) -> _Size:
    if isinstance(first, int):
        return second if first == 1 else first
    if isinstance(second, int):
        return first if second == 1 else second
    return first + second if first and second else _UNKNOWN


def _sampled(given: _Given) -> _Outputs:
    attributes, coords = given.call.attributes, given.sizes("coords")
    if not coords:
        return [None]
    x = given.sizes("x") or [_UNKNOWN]
    batch = _broadcast(x[0], coords[0])
    points = coords[2:] if attributes.get("coords_axis") == 1 else coords[1:-1]
    if attributes.get("channels") == "first":
        return [[batch, _same(*x[1:2]), *points]]
    return [[batch, *points, x[-1]]]


# For the outputs that are not the gradient of one of the call's own inputs.
_RULES: dict[str, Callable[[_Given], _Outputs]] = {
    "adaptive_avg_pool2d": _pooled,
    "adaptive_avg_pool2d_grad": _sized,
    "adjust_hsv_in_yiq": _colours,
    "adjust_hsv_in_yiq_grad": _colours,
    "bias_act": _bias_act,
    "bias_act_grad": _bias_act,
    "conv2d_resample": _layer,
    "conv_downsample_2d": _convolved,
    "correlation": _cost_volume,
    "deform_conv2d": _deformed,
    "deformable_psroi_pooling": _boxes,
    "deformable_psroi_pooling_curvature": _boxes,
    "filtered_lrelu": _filtered,
    "filtered_lrelu_grad": _sized,
    "filtered_lrelu_grad2": _filtered,
    "filtered_snake": _signals,
    "gather_tree": _beams,
    "modulated_conv2d": _layer,
    "modulated_conv2d_curvature": _layer,
    "ms_deform_attn": _attended,
    "resample": _sampled,
    "resample_curvature": _sampled,
    "upfirdn2d": _filtered,
    "upfirdn2d_grad": _sized,
    "upsample_conv_2d": _convolved,
}


def has_rule(operator: str) -> bool:
    return operator in _RULES or operator.removesuffix("2").removesuffix("_grad") in _RULES


def by_rule(call: Call, try_plan: TryPlan) -> tuple[Known, ...]:
    """The call's inputs are `Known`s."""
    given = _Given(call, try_plan)
    ruled = iter(_RULES[call.operator](given) if call.operator in _RULES else ())

    def output(name: str) -> Known:
        sizes, like = next(ruled, None), given.first
        if name[0] in "dh" and name[1:] in call.inputs:
            sizes = given.sizes(like := name[1:])
        dtype = "int32" if name in _INTEGERS else call.inputs[like].dtype
        sources = tuple(() if isinstance(size, int) else size for size in sizes or ())
        return Known(dtype, _known(sizes), sources)

    return tuple(map(output, call.outputs))
