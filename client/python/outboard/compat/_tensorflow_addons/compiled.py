"""Stands in for Addons' compiled libraries. Addons' own Python calls them."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from outboard._adapters.tensorflow.private import hide_from_autograph
from outboard._core.errors import error_for
from outboard.compat import _addons
from outboard.compat._notices import say_once
from outboard.compat._standard_operations import are_required
from outboard.compat._tensorflow_addons.correlation_cost import correlation_cost
from outboard.compat._tensorflow_addons.coverage import MISSING


def _adjust_hsv_in_yiq(image: Any, *changes: Any) -> Any:
    is_image = image.shape.rank is None or (image.shape.rank >= 3 and image.shape[-1] in (3, None))
    if are_required() or not is_image:  # Addons then refuses it in its own words.
        theirs = sys.modules["tensorflow_addons.image.distort_image_ops"]
        return theirs._adjust_hsv_in_yiq(image, *changes)
    return _addons.adjust_hsv_in_yiq(image, *changes)


def _gather_tree(*arguments: Any) -> Any:
    if are_required():
        theirs = sys.modules["tensorflow_addons.seq2seq.beam_search_decoder"]
        return theirs._gather_tree(*(tf.convert_to_tensor(ids, tf.int32) for ids in arguments))
    return _addons.gather_tree(*arguments)


class _Library:
    """Our operations, and for the others and CorrelationCost the real library, if it loads."""

    addons_resampler = staticmethod(_addons.resampler)
    addons_adjust_hsv_in_yiq = staticmethod(_adjust_hsv_in_yiq)
    addons_gather_tree = staticmethod(_gather_tree)

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return getattr(self._load(), name)
        except tf.errors.NotFoundError as error:
            if name == "addons_correlation_cost":
                say_once("stands in for Addons' CorrelationCost, whose library does not load")
                setattr(_Library, name, staticmethod(correlation_cost))  # Trying again is slow.
                return correlation_cost
            raise error_for(
                "UNIMPLEMENTED",
                f"Outboard has no operator for Addons' {MISSING.get(name, name)}, and Addons' own "
                f"library does not load in TensorFlow {tf.__version__}",
            ) from error


def stand_in_for_libraries(resource_loader: ModuleType) -> None:
    if lazy := getattr(resource_loader, "LazySO", None):
        load = lazy.ops.fget
        lazy.ops = property(lambda library: _Library(functools.partial(load, library)))
        say_once("stands in for the compiled resampler, HSV and gather_tree of tensorflow_addons")


def register_what_loads(register: ModuleType) -> None:
    """Programs call `register_all` before loading any model, though few models need a library."""
    original = register.register_custom_kernels

    @functools.wraps(original)
    def register_custom_kernels() -> None:
        try:
            original()
        except RuntimeError as error:
            if not isinstance(error.__cause__, tf.errors.NotFoundError):
                raise
            say_once("Addons' libraries do not load, so a model saved with their operations won't")

    vars(register)["register_custom_kernels"] = register_custom_kernels


def saturate_integer_images(colours: ModuleType) -> None:
    """Addons casts colours that leave the type's range, and so turns the brightest ones black."""
    original = colours.adjust_hsv_in_yiq

    @functools.wraps(original)
    def adjust_hsv_in_yiq(image: Any, *arguments: Any, **options: Any) -> Any:
        image = tf.convert_to_tensor(image)
        if image.dtype.is_floating or colours.options.is_custom_kernel_disabled():
            return original(image, *arguments, **options)
        adjusted = original(tf.image.convert_image_dtype(image, tf.float32), *arguments, **options)
        return tf.image.convert_image_dtype(adjusted, image.dtype, saturate=True)

    hide_from_autograph([adjust_hsv_in_yiq])
    vars(colours)["adjust_hsv_in_yiq"] = adjust_hsv_in_yiq


hide_from_autograph([_adjust_hsv_in_yiq, _gather_tree])
