"""Images in the form that train.py reads."""

import gzip
import io
import zipfile

import numpy as np
import PIL.Image

# Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf: photographs of Zalando's articles.
# © 2017 Zalando SE, under the MIT licence. Debian's dataset-fashion-mnist puts it here.
PHOTOGRAPHS = "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"
CREDIT = "Fashion-MNIST (Xiao, Rasul and Vollgraf; © 2017 Zalando SE)"
_HEADER_BYTES, _SIDE = 16, 28


def photographs(path):
    """At 32², with three equal channels, as [N, 32, 32, 3]."""
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=_HEADER_BYTES)
    return np.pad(pixels.reshape(-1, _SIDE, _SIDE, 1), [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(
        3, 3
    )


def blotches(side, count=16):
    """For timing, which does not depend on what they show."""
    for coarse in np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8):
        yield np.asarray(PIL.Image.fromarray(coarse).resize((side, side)))


def write(images, path):
    """Without compression, as dataset_tool.py does."""
    with zipfile.ZipFile(path, "w") as archive:
        for i, image in enumerate(images):
            PIL.Image.fromarray(image).save(file := io.BytesIO(), "png", compress_level=0)
            archive.writestr(f"{i:06}.png", file.getvalue())
    return path
