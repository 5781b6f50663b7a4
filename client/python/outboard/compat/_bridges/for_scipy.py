"""What SciPy and scikit-image have removed."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .patching import mend_calls, restore_names


def _with_error_estimate(sqrtm: Any, *arguments: Any, **options: Any) -> Callable[[], Any] | None:
    """Every FID script calls sqrtm(matrix, disp=False), and takes the first of two results."""
    if len(arguments) != 1 or options != {"disp": False}:
        return None

    def retry() -> tuple[Any, float]:
        from numpy.linalg import norm

        root = sqrtm(matrix := arguments[0])
        return root, float(norm(root @ root - matrix) ** 2 / norm(matrix))

    return retry


def patch_linalg(linalg: ModuleType) -> None:
    mend_calls(
        linalg,
        "sqrtm",
        "the disp argument of scipy.linalg.sqrtm",
        _with_error_estimate,
        about="disp",
    )


def _imread(name: Any, flatten: bool = False, mode: str | None = None) -> Any:
    import numpy as np
    from PIL import Image

    with Image.open(name) as image:
        if mode is None and image.mode == "P":
            mode = "RGBA" if "transparency" in image.info else "RGB"
        converted = image.convert(mode or image.mode)
    if flatten or converted.mode == "1":
        converted = converted.convert("F" if flatten else "L")
    return np.array(converted)


def _imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> Any:
    """`size` is a percentage, a fraction or (height, width)."""
    import numpy as np
    from PIL import Image

    arr = np.asarray(arr)
    is_plain = arr.ndim == 2 or (arr.ndim == 3 and arr.shape[2] == 3 and 3 not in arr.shape[:2])
    if arr.dtype != np.uint8 or mode is not None or not is_plain:
        # The original stretched other types over 0 to 255, and guessed the channels' axis.
        raise NotImplementedError("Outboard's imresize takes only grey or RGB uint8 images")
    if np.ndim(size) == 0:
        scale = size / 100 if isinstance(size, (int, np.integer)) else size
        size = [int(extent * scale) for extent in arr.shape[:2]]
    method = Image.Resampling["BICUBIC" if interp == "cubic" else interp.upper()]
    return np.array(Image.fromarray(arr).resize((size[1], size[0]), method))


def patch_images(misc: ModuleType) -> None:
    restore_names(misc, {"imread": lambda: _imread, "imresize": lambda: _imresize})


def _compare_ssim(
    im1: Any, im2: Any, *, data_range: Any = None, multichannel: bool = False, **options: Any
) -> Any:
    """Its successor would ignore `multichannel`, and no longer takes the range from the type."""
    from skimage.metrics import structural_similarity
    from skimage.util import dtype_limits

    if data_range is None:
        lowest, highest = dtype_limits(im1, clip_negative=False)
        data_range = highest - lowest
    axis = -1 if multichannel else None
    return structural_similarity(im1, im2, data_range=data_range, channel_axis=axis, **options)


def _compare_psnr(im_true: Any, im_test: Any, data_range: Any = None) -> Any:
    from skimage.metrics import peak_signal_noise_ratio

    return peak_signal_noise_ratio(im_true, im_test, data_range=data_range)


def patch_image_measures(measure: ModuleType) -> None:
    makers = {"compare_psnr": lambda: _compare_psnr, "compare_ssim": lambda: _compare_ssim}
    restore_names(measure, makers)
