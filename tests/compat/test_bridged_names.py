"""Each bridge gives what the old library gave. This file counts as a repository's code."""

import collections
import collections.abc
import fractions
import inspect
import sys
import time

import numpy as np
import pytest
import torch

from outboard.compat import _bridges
from outboard.compat._bridges import for_numpy, for_python, for_setuptools

pytestmark = pytest.mark.usefixtures("repository")


def test_python():
    assert collections.MutableMapping is collections.abc.MutableMapping
    assert (fractions.gcd(12, 18), fractions.gcd(12, -18)) == (6, -6)
    spec = inspect.getargspec(lambda a, b=1, *c, **d: None)
    assert (spec.args, spec.varargs, spec.keywords, spec.defaults) == (["a", "b"], "c", "d", (1,))
    with pytest.raises(ValueError, match="keyword-only"):
        inspect.getargspec(lambda *, a: None)
    assert inspect.getargspec(torch.optim.Adam.__init__).args[:3] == ["self", "params", "lr"]
    assert time.clock in (time.process_time, time.perf_counter)


def test_imp(tmp_path, monkeypatch):
    (tmp_path / "settings.cfg").write_text("size = 4")
    monkeypatch.setattr(sys, "modules", dict(sys.modules))
    module = for_python.imp()["load_source"]("settings", str(tmp_path / "settings.cfg"))
    assert (module.size, sys.modules["settings"]) == (4, module)


def test_distutils(tmp_path):
    assert [for_setuptools.strtobool(text) for text in ("Yes", "off")] == [1, 0]
    with pytest.raises(ValueError, match="invalid truth value 'maybe'"):
        for_setuptools.strtobool("maybe")
    version = for_setuptools.LooseVersion
    assert version("2.11.0+cu130").version == [2, 11, 0, "+", "cu", 130]
    assert version("1.9") < version("1.10") <= "1.10" < version("1.10.0a0")
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir(), (tmp_path / "a/x").write_text("x")
    copied = for_setuptools.dir_util()["copy_tree"](str(tmp_path / "a"), str(tmp_path / "b"))
    assert (copied, (tmp_path / "b/x").read_text()) == ([str(tmp_path / "b/x")], "x")


def test_pkg_resources():
    names = for_setuptools.pkg_resources()
    parse = names["parse_version"]
    assert parse("1.9") < parse("1.11.0a") < parse("1.11.0") < parse(torch.__version__)
    assert names["get_distribution"]("numpy").version == np.__version__
    with pytest.raises(names["DistributionNotFound"]):
        names["get_distribution"]("no-such-distribution")


@pytest.mark.parametrize("name", [name for name in for_numpy._RENAMED if name not in vars(np)])
def test_every_numpy_name_has_its_successor(name):
    assert eval(f"np.{name}") is eval(f"np.{for_numpy._RENAMED[name]}")


def test_numpy():
    import numpy.core.umath_tests as ut
    from numpy.lib.type_check import imag

    assert (np.float, np.int, np.object, np.str, imag) == (float, int, object, str, np.imag)
    assert np.in1d([[1, 2], [3, 4]], [2, 3]).tolist() == [False, True, True, False]
    assert (np.asfarray([1]).dtype, np.asfarray([1], "f4").dtype) == (np.float64, np.float32)
    assert ut.inner1d([[1, 2], [3, 4]], [5, 6]).tolist() == [17, 39]
    assert np.cast["uint8"]([1.9]).tolist() == [1]
    assert np.array([[1, 5], [2, 3]]).ptp(axis=1).tolist() == [4, 1]


def test_numpy_bytes():
    transposed = np.uint8([[1, 2], [3, 4]]).T
    assert (transposed.tostring(), transposed.tostring("F")) == (b"\1\3\2\4", b"\1\2\3\4")
    array = np.fromstring(b"\1\0\2\0\3\0", dtype="<u2", count=2)
    array += 1  # Unlike frombuffer's, it is a copy.
    assert array.tolist() == [2, 3]
    assert np.fromstring("1 2", int, sep=" ").tolist() == [1, 2]
    with pytest.raises(ValueError, match="multiple of element size"):
        np.fromstring(b"abc", np.uint16)


def test_pillow():
    from PIL import Image, ImageDraw, ImageFont

    assert (Image.ANTIALIAS, Image.LINEAR, Image.CUBIC) == (1, 2, 3)
    font, draw = ImageFont.load_default_imagefont(), ImageDraw.Draw(Image.new("L", (1, 1)))
    assert font.getsize("abc") == draw.textsize("abc", font) == (18, 11)


def test_png_of_32_bit_integers(tmp_path):
    from PIL import Image

    Image.fromarray(np.int32([[-5, 300, 70000]])).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image).tolist() == [[0, 300, 65535]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scipys_images(tmp_path):
    from PIL import Image
    from scipy.misc import imread, imresize

    pixels = np.uint8([[[255, 0, 0], [0, 0, 255]]])
    Image.fromarray(pixels).quantize(2).save(tmp_path / "a.png")
    assert imread(tmp_path / "a.png").tolist() == pixels.tolist()
    assert imread(tmp_path / "a.png", flatten=True).round().tolist() == [[76, 29]]
    for size in 200, 2.0, (2, 4):
        assert np.array_equal(imresize(pixels, size, "nearest"), pixels.repeat(2, 0).repeat(2, 1))
    with pytest.raises(NotImplementedError, match="uint8"):
        imresize(pixels / 255, 200)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scipy(monkeypatch):
    import scipy.linalg

    from outboard.compat._bridges import for_scipy

    current = scipy.linalg.sqrtm
    monkeypatch.setattr(scipy.linalg, "sqrtm", lambda matrix: current(matrix))  # As from 1.18.
    for_scipy.patch_linalg(scipy.linalg)
    root, error = scipy.linalg.sqrtm(np.diag([4.0, 9.0]), disp=False)
    assert (root.tolist(), error) == ([[2, 0], [0, 3]], 0)


def test_scikit_image():
    from skimage.measure import compare_psnr, compare_ssim

    dark, light = np.zeros((7, 7, 3)), np.full((7, 7, 3), 0.1)
    c1 = (0.01 * 2) ** 2  # Floats were taken to range from -1 to 1.
    assert compare_ssim(dark, light, multichannel=True) == pytest.approx(c1 / (0.01 + c1))
    assert compare_psnr(dark, light) == pytest.approx(20)


def test_matplotlib():
    from matplotlib import cm, colormaps

    assert cm.get_cmap("viridis") == colormaps["viridis"]
    assert cm.get_cmap("gray", 3)(1) == (0.5, 0.5, 0.5, 1)


def test_torch_names():
    from torch._six import container_abcs, inf
    from torch._utils import _accumulate

    assert (container_abcs, inf, [*_accumulate([1, 2])]) == (collections.abc, np.inf, [1, 3])
    assert iter(torch.utils.data.DataLoader([5])).next().item() == 5


@pytest.mark.parametrize("adam", [torch.optim.Adam, torch.optim.AdamW])
def test_optimisers(adam):
    weights = torch.nn.Linear(1, 1).parameters
    for optimiser in (adam(weights(), betas=[0, 0.99]), adam(weights(), 0.1, (0, 0.99))):
        (group,) = optimiser.param_groups
        assert (group["betas"], len(group["params"])) == ((0, 0.99), 2)
    with pytest.raises(ValueError, match="beta parameter at index 0"):
        adam(weights(), betas=[2, 0.99])
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, patience=3, verbose=True)
    assert scheduler.patience == 3


def test_sampler():
    class Old(torch.utils.data.Sampler):
        def __init__(self, dataset):
            super().__init__(dataset)
            self.dataset = dataset

    class Sized:
        def __init__(self, size):
            self.size = size

    class Mixed(torch.utils.data.Sampler, Sized):
        pass

    assert (Old([1]).dataset, Mixed(3).size) == ([1], 3)
    with pytest.raises(TypeError):
        torch.utils.data.Sampler([], [])


def test_torch_load_stays_strict(tmp_path):
    torch.save(fractions.Fraction(1), tmp_path / "old.pt")
    assert _bridges.is_repository_file(__file__)
    with pytest.raises(Exception, match="weights_only"):
        torch.load(tmp_path / "old.pt")
