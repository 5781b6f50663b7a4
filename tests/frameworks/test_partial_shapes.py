"""What a graph is told of a call's outputs holds for every valid call that it could stand for."""

import contextlib
import os

import hypothesis
import pytest
from hypothesis import strategies as st

import outboard
from outboard._adapters.tensorflow.shape_trials import by_trials
from outboard._adapters.tensorflow.shapes import outputs_of
from outboard._core.call import Call
from outboard._ops import signatures as ops
from outboard._ops.partial_shapes import Known, by_rule
from outboard._ops.rules import RULES, Step, to_save, with_residuals, withheld

EFFORT = float(os.environ.get("OUTBOARD_TEST_EFFORT", "1"))

SIZES = st.one_of(st.integers(1, 9), st.sampled_from([49, 120, 121, 240, 1000]))
BATCHES = st.one_of(st.integers(0, 2), SIZES)
FACTORS = st.one_of(st.integers(1, 4), st.sampled_from([16, 500]))
PADDINGS = st.one_of(st.integers(-3, 6), st.sampled_from([-300, 40]))
TAPS = st.one_of(st.integers(1, 6), st.sampled_from([12, 33, 130]))


def tensor(*shape, dtype="float32"):
    return Known(dtype, shape)


def maybe(draw, value):
    return value if draw(st.booleans()) else None


def image(draw):
    dtype = draw(st.sampled_from(["float32", "float16"]))
    return tensor(draw(BATCHES), draw(SIZES), draw(SIZES), draw(SIZES), dtype=dtype)


def a_filter(draw):
    return maybe(draw, tensor(*draw(st.lists(TAPS, min_size=1, max_size=2))))


def bias_act(draw):
    shape = draw(st.lists(BATCHES, min_size=1, max_size=8).filter(lambda s: sum(s) < 1500))
    dim = draw(st.integers(0, len(shape) - 1))
    act = draw(st.sampled_from(["linear", "lrelu", "swish"]))
    return ops.bias_act(tensor(*shape), maybe(draw, tensor(shape[dim])), dim, act)


def upfirdn2d(draw):
    up, down = draw(st.tuples(FACTORS, FACTORS)), draw(st.tuples(FACTORS, FACTORS))
    return ops.upfirdn2d(image(draw), a_filter(draw), up, down, draw(st.tuples(*[PADDINGS] * 4)))


def filtered_lrelu(draw):
    x, factors = image(draw), (draw(FACTORS), draw(FACTORS))
    b = maybe(draw, tensor(x.shape[1]))
    return ops.filtered_lrelu(x, a_filter(draw), a_filter(draw), b, *factors, draw(PADDINGS))


def resample(draw):
    sizes, points = draw(st.lists(SIZES, min_size=1, max_size=3)), draw(st.lists(SIZES, max_size=3))
    batch, count = draw(BATCHES), draw(SIZES)
    batches = [draw(st.sampled_from([batch, 1])) for _ in range(2)]
    channels, axis = draw(st.sampled_from(["last", "first"])), draw(st.sampled_from([-1, 1]))
    x = tensor(batches[0], *([*sizes, count] if channels == "last" else [count, *sizes]))
    coords = tensor(batches[1], *([*points, len(sizes)] if axis == -1 else [len(sizes), *points]))
    return ops.resample(x, coords, channels=channels, coords_axis=axis)


def convolution(draw, function):
    groups, ins, outs, size = draw(st.integers(1, 3)), draw(SIZES), draw(SIZES), draw(TAPS)
    plane, order = (draw(SIZES), draw(SIZES)), draw(st.sampled_from(["NCHW", "NHWC"]))
    x = tensor(
        draw(BATCHES), *((groups * ins, *plane) if order == "NCHW" else (*plane, groups * ins))
    )
    w, k = tensor(size, size, ins, groups * outs), tensor(*[draw(TAPS)] * draw(st.integers(1, 2)))
    options = {
        "b": maybe(draw, tensor(groups * outs)),
        "act": draw(st.sampled_from(["relu", "elu"])),
    }
    return function(x, w, maybe(draw, k), draw(FACTORS), 1, draw(PADDINGS), order, **options)


def upsample_conv_2d(draw):
    return convolution(draw, ops.upsample_conv_2d)


def conv_downsample_2d(draw):
    return convolution(draw, ops.conv_downsample_2d)


def layer(draw, groups):
    ins, outs = draw(SIZES), draw(SIZES)
    x = tensor(draw(BATCHES), groups * ins, draw(SIZES), draw(SIZES))
    options = {
        "f": a_filter(draw),
        "b": maybe(draw, tensor(groups * outs)),
        "up": draw(st.integers(1, 3)),
        "down": draw(st.integers(1, 3)),
        "padding": draw(st.tuples(*[PADDINGS] * 4)),
        "act": draw(st.sampled_from(["linear", "relu", "elu"])),
    }
    return x, tensor(groups * outs, ins, draw(st.integers(1, 3)), draw(st.integers(1, 3))), options


def conv2d_resample(draw):
    x, w, options = layer(draw, groups := draw(st.integers(1, 3)))
    return ops.conv2d_resample(x, w, groups=groups, **options)


def modulated_conv2d(draw):
    x, w, options = layer(draw, 1)
    noise = maybe(draw, tensor(x.shape[0], 1, 1, 1))
    return ops.modulated_conv2d(x, w, tensor(*x.shape[:2]), noise, **options)


def adaptive_avg_pool2d(draw):
    return ops.adaptive_avg_pool2d(image(draw), (draw(SIZES), draw(SIZES)))


def deform_conv2d(draw):
    groups, offset_groups, taps, stride = (draw(st.integers(1, 3)) for _ in range(4))
    batch, plane, outputs = draw(BATCHES), (draw(SIZES), draw(SIZES)), groups * draw(SIZES)
    inputs, slots = offset_groups * draw(SIZES), offset_groups * taps**2
    return ops.deform_conv2d(
        tensor(batch, groups * inputs, *((size - 1) * stride + taps for size in plane)),
        tensor(batch, 2 * slots, *plane),
        tensor(outputs, inputs, taps, taps),
        maybe(draw, tensor(outputs)),
        stride,
        mask=maybe(draw, tensor(batch, slots, *plane)),
    )


def deformable_psroi_pooling(draw):
    classes, groups, bins = (draw(st.integers(1, 7)) for _ in range(3))
    outputs, boxes, parts = (
        classes * draw(st.integers(1, 3)),
        draw(BATCHES),
        draw(st.integers(0, 7)),
    )
    return ops.deformable_psroi_pooling(
        tensor(draw(SIZES), outputs * groups**2, draw(SIZES), draw(SIZES)),
        tensor(boxes, 5),
        maybe(draw, tensor(boxes, 2 * classes, parts or bins, parts or bins)),
        output_dim=maybe(draw, outputs),
        group_size=groups,
        pooled_size=bins,
        part_size=parts,
    )


def ms_deform_attn(draw):
    value, levels = image(draw), draw(st.integers(1, 4))
    samples = value.shape[0], draw(SIZES), value.shape[2], levels, draw(SIZES)
    tables = tensor(levels, 2, dtype="int64"), tensor(levels, dtype="int32")
    return ops.ms_deform_attn(value, *tables, tensor(*samples, 2), tensor(*samples))


def filtered_snake(draw):
    x, f = tensor(draw(BATCHES), draw(SIZES), draw(SIZES)), tensor(2 * draw(TAPS))
    return ops.filtered_snake(x, tensor(x.shape[1]), tensor(x.shape[1]), f, f)


def correlation(draw):
    window, patch, stride, *dilations = (
        draw(st.tuples(*[st.integers(1, 3)] * 2)) for _ in range(5)
    )
    return ops.correlation(a := image(draw), a, window, patch, stride, draw(PADDINGS), *dilations)


def adjust_hsv_in_yiq(draw):
    shape = draw(st.lists(st.integers(0, 5), min_size=2, max_size=7))
    return ops.adjust_hsv_in_yiq(
        tensor(*shape, 3, dtype=draw(st.sampled_from(["float32", "uint8"])))
    )


def gather_tree(draw):
    ids = tensor(draw(SIZES), draw(BATCHES), draw(SIZES), dtype="int32")
    return ops.gather_tree(ids, ids, tensor(ids.shape[1], dtype="int32"), 0)


def planned(call):
    return outputs_of(call, list(call.inputs.values()))


def derivatives_of(call):
    """The calls that its gradient makes."""
    made = []

    def apply(inner, _out):
        made.append(with_residuals(inner))
        return planned(inner)

    outputs, rule = planned(call), RULES[call.operator]
    named = zip(call.outputs, outputs, strict=True)
    cotangents = {name: y for name, y in named if name not in rule.residuals}
    real = {name for name, x in call.inputs.items() if "float" in x.dtype}
    shapes = {name: x.shape for name, x in call.inputs.items()}
    if needed := frozenset(real - withheld(call).keys()):
        saved = to_save(call, outputs)
        rule.backward(Step(apply, call.attributes, shapes, saved, cotangents, needed, max))
    return made


@st.composite
def valid_calls(draw, family):
    call = with_residuals(family(draw)[0])
    try:
        planned(call)
    except (outboard.InvalidArgumentError, outboard.ResourceExhaustedError):
        hypothesis.reject()
    for _ in range(draw(st.sampled_from([0, 0, 1, 2, 3]))):
        call = draw(st.sampled_from(derivatives_of(call) or [call]))
    return call


@st.composite
def partly_hidden(draw, whole):
    how = draw(st.sampled_from(["nothing", "first size", "some sizes", "all sizes", "rank"]))
    hides = {
        "nothing": lambda _: False,
        "first size": lambda axis: axis == 0,
        "some sizes": lambda _: draw(st.booleans()),
    }.get(how, lambda _: True)
    shape = tuple(None if hides(axis) else size for axis, size in enumerate(whole.shape))
    return Known(whole.dtype, None if how == "rank" else shape)


FAMILIES = [
    adaptive_avg_pool2d,
    adjust_hsv_in_yiq,
    bias_act,
    conv2d_resample,
    conv_downsample_2d,
    correlation,
    deform_conv2d,
    deformable_psroi_pooling,
    filtered_lrelu,
    filtered_snake,
    gather_tree,
    modulated_conv2d,
    ms_deform_attn,
    resample,
    upfirdn2d,
    upsample_conv_2d,
]


def test_every_operator_is_drawn():
    built_in = outboard._dispatch.connection.Connection("embedded").operators()
    names = tuple(family.__name__ for family in FAMILIES)
    assert [name for name in built_in if not name.startswith(names)] == ["copy"]


def for_each_family(test):
    settings = hypothesis.settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=round(30 * EFFORT),
        suppress_health_check=hypothesis.HealthCheck,
    )
    drawing = settings(hypothesis.given(data=st.data())(test))
    return pytest.mark.parametrize("family", FAMILIES)(drawing)


@for_each_family
def test_valid_call_is_neither_refused_nor_misjudged(family, data):
    call = data.draw(valid_calls(family))
    wholes, truths = list(call.inputs.values()), planned(call)
    assert [known[:2] for known in by_rule(call, planned)] == [truth[:2] for truth in truths]
    given = [data.draw(partly_hidden(whole)) for whole in wholes]
    for known, truth in zip(outputs_of(call, given), truths, strict=True):
        assert known.dtype == truth.dtype
        if known.shape is not None:
            assert all(k in (None, t) for k, t in zip(known.shape, truth.shape, strict=True))
        for sources, size in zip(known.sources, truth.shape, strict=False):
            sizes = {wholes[index].shape[axis] for index, axis in sources}
            # XLA's handler refuses an empty batch beside a broadcast one, if both were unknown.
            assert max(sizes, default=size) == size or sizes == {0, 1}


@for_each_family
def test_invalid_call_gives_no_other_error_than_outboards(family, data):
    call = with_residuals(family(data.draw)[0])
    name = data.draw(st.sampled_from(sorted(call.attributes)))
    junk = data.draw(st.sampled_from([0, -1, 1.5, "x", (), (1, 2, 3), True, 1 << 62]))
    shapes = st.none() | st.lists(st.sampled_from([None, 0, 1, 3]), max_size=9).map(tuple)
    given = [Known(whole.dtype, data.draw(shapes)) for whole in call.inputs.values()]
    with contextlib.suppress(outboard.InvalidArgumentError):
        found = outputs_of(call._replace(attributes=call.attributes | {name: junk}), given)
        assert len(found) == len(call.outputs)


def sums(call):
    """A user's operator: x[rows, n], w[n] and width give y: int32[rows, ceil(n / width), 2]."""
    x, w = (given.shape for given in call.inputs.values())
    valid = len(x) == 2 and w == x[1:]
    return [tensor(x[0], -(-x[1] // call.attributes["width"]), 2, dtype="int32")] if valid else None


@pytest.mark.parametrize(
    ("x", "w", "width", "y"),
    [
        ((None, None), (7,), 2, (None, 4, 2)),
        ((3, None), (None,), 2, (3, None, 2)),
        ((3, None), (None,), 1000, (3, None, 2)),
        (None, (7,), 2, None),
    ],
)
def test_users_operator_is_tried(x, w, width, y):
    call = Call("sums", {"width": width}, {"x": Known("float32", x), "w": Known("float32", w)})
    assert by_trials(call, sums)[0][:2] == ("int32", y)
