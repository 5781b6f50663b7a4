"""The compiled operation behind Addons' CorrelationCost."""

from typing import Any

import tensorflow as tf

import outboard.tensorflow as ops
from outboard._adapters.tensorflow.private import hide_from_autograph
from outboard._core.errors import invalid


def correlation_cost(
    input_a: Any,
    input_b: Any,
    kernel_size: int,
    max_displacement: int,
    stride_1: int,
    stride_2: int,
    pad: int,
    data_format: str = "NHWC",
) -> Any:
    """The result is [N, shifts, H, W] in either format."""
    if kernel_size % 2 == 0:
        raise invalid("kernel_size", f"is {kernel_size}; give an odd number")
    if stride_2 < 1:
        raise invalid("stride_2", f"is {stride_2}; give 1 or more")
    if stride_1 != 1 and pad != 0:
        # Addons' CPU kernel then pads one side by pad * stride_1, against its own description.
        remedy = "Addons' result is then in doubt. Pad the inputs yourself, and give pad=0"
        raise invalid("pad", f"is {pad} with stride_1={stride_1}; {remedy}")
    a, b = tf.convert_to_tensor(input_a), tf.convert_to_tensor(input_b)
    if data_format == "NHWC":
        a, b = tf.transpose(a, [0, 3, 1, 2]), tf.transpose(b, [0, 3, 1, 2])
    patch = 2 * (max_displacement // stride_2) + 1
    # Addons leaves out a border as wide as the largest displacement.
    y = ops.correlation(a, b, kernel_size, patch, stride_1, pad - max_displacement, 1, stride_2)
    sizes = tf.shape(y)
    merged = tf.reshape(y, [sizes[0], patch**2, sizes[3], sizes[4]])
    merged.set_shape([y.shape[0], patch**2, *y.shape[3:]])
    return merged / tf.cast(tf.shape(a)[1] * kernel_size**2, y.dtype)


hide_from_autograph([correlation_cost])
