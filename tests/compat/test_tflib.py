"""StyleGAN in TensorFlow: the repository's own Python runs, and Outboard is its plugin."""

import importlib
import pickle
import sys

import numpy as np
import pytest

import outboard
from outboard.compat import _hook
from outboard.compat._tflib import extensions
from support import golden, growth, tflib_repositories
from support.repositories import write_tree

tf = pytest.importorskip("tensorflow")

pytestmark = [
    pytest.mark.usefixtures("server", "repository"),
    pytest.mark.parametrize("device", ["cpu"]),
]

ADA, STYLEGAN2 = "dnnlib.tflib", "dnnlib"
CASES = {
    name: (params, arrays)
    for name, (params, arrays) in golden.load_cases(["bias_act", "upfirdn2d"]).items()
    if params["api"].endswith((".fused_bias_act", ".upfirdn_2d"))
}
ROW = [[-1.0, 2.0]]


def operation(package, name):
    return getattr(importlib.import_module(f"{package}.ops.{name}"), name)


def derivatives(function, tensors):
    """Named as in the golden cases."""
    inputs = {key: tensors[key] for key in ("x", "b") if key in tensors}
    leaves = inputs | {"dy": tensors["dy"]}
    with tf.GradientTape() as outer:
        outer.watch(leaves)
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            y = function(*inputs.values())
        firsts = inner.gradient(y, inputs, tensors["dy"], "zero")
        moved = sum(tf.reduce_sum(g * tensors.get(f"v{key}", 0)) for key, g in firsts.items())
    seconds = outer.gradient(moved, leaves, unconnected_gradients="zero")
    return (
        {"y": y}
        | {f"d{k}": g for k, g in firsts.items()}
        | {f"h{k}": h for k, h in seconds.items()}
    )


def random_tensors():
    rng = np.random.default_rng(0)
    shapes = dict.fromkeys(["x", "dy", "vx"], (2, 3, 4)) | dict.fromkeys(["b", "vb"], (3,))
    return {name: tf.constant(rng.normal(size=shape)) for name, shape in shapes.items()}


@pytest.fixture
def known_version(repository, pass_for):
    digests = {"dnnlib": "1dc04879aae16e38", "dnnlib/tflib": "0034629046464a4f"}
    pass_for({repository / folder / "ops/fused_bias_act.py": d for folder, d in digests.items()})


@pytest.mark.usefixtures("known_version")
@pytest.mark.parametrize("name", CASES)
def test_golden(name):
    params, arrays = CASES[name]
    package = STYLEGAN2 if params["group"] == "sg2_tf_ref" else ADA
    function = operation(package, params["api"].rpartition(".")[2])
    tensors = {key: tf.constant(arrays[key].astype("float64")) for key in params["inputs"]}
    taps = [tensors["f"]] if "f" in tensors else []
    results = derivatives(lambda *given: function(*given, *taps, **params["args"]), tensors)
    golden.check(name, params, arrays, results)


@pytest.mark.parametrize("act", ["linear", "relu", "lrelu", "tanh", "swish"])
@pytest.mark.parametrize(("package", "options"), [(STYLEGAN2, {}), (ADA, {"clamp": 0.75})])
@pytest.mark.parametrize("is_known", [False, True])
def test_second_derivatives_match_the_reference(request, server, is_known, package, options, act):
    if is_known:
        request.getfixturevalue("known_version")
    function, tensors = operation(package, "fused_bias_act"), random_tensors()
    options = options | {"act": act, "gain": -1.5, "alpha": 0.25}
    served = growth(server, "outboard_requests_total", operator="bias_act")
    expected = derivatives(lambda x, b: function(x, b, **options, impl="ref"), tensors)
    assert served() == 0
    found = derivatives(lambda x, b: function(x, b, **options), tensors)
    # A fork's Python cannot pass what a smooth activation's derivatives need.
    assert (served() > 0) == (is_known or act not in ("tanh", "swish"))
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-11, atol=1e-11, err_msg=name)


def test_a_fork_that_insists_on_the_plugin_is_refused_a_wrong_derivative(repository):
    path = repository / "dnnlib/ops/fused_bias_act.py"
    path.write_text(path.read_text().replace("entry.cuda_idx is None", "False"))
    function = operation(STYLEGAN2, "fused_bias_act")
    np.testing.assert_allclose(function(tf.constant(ROW), act="tanh"), np.tanh(ROW), rtol=1e-6)
    with pytest.raises(outboard.Error, match="swish, whose derivatives need more"):
        derivatives(lambda x, b: function(x, b, act="swish"), random_tensors())


def test_an_activation_that_a_fork_added_is_refused():
    module = importlib.import_module("dnnlib.ops.fused_bias_act")
    module.activation_funcs["mish"] = module.Entry(cuda_idx=10, def_gain=1)
    with pytest.raises(outboard.Error, match="is 10, but Outboard knows"):
        module.fused_bias_act(tf.constant(ROW), act="mish")


@pytest.mark.usefixtures("known_version")
def test_a_known_version_keeps_its_parameters_and_its_name(caplog):
    arguments = tf.constant([[9.0]]), tf.zeros([0]), 1, "linear", None, None
    assert operation(STYLEGAN2, "fused_bias_act")(*arguments, "cuda") == 9
    function = operation(ADA, "fused_bias_act")
    assert function(*arguments, 4) == 4
    assert pickle.loads(pickle.dumps(function)) is function
    assert "replaced dnnlib.tflib.ops.fused_bias_act" in caplog.text


def test_a_port_in_any_folder_keeps_its_own_parameters(repository, server, caplog):
    write_tree(repository, tflib_repositories.files("layers/cuda", ada=False))
    served = growth(server, "outboard_requests_total", operator="upfirdn2d")
    upsample = importlib.import_module("layers.cuda.ops.upfirdn_2d").upsample_2d
    for function in upsample, tf.function(upsample):
        y = function(tf.constant([[[[1.0, 2.0]]]]), gpu=True)
        assert y.numpy().tolist() == [[[[1, 1, 2, 2]] * 2]]
    assert served() == 2
    assert caplog.text.count("stands in for NVIDIA's TensorFlow plugin upfirdn_2d") == 1


def test_unknown_channel_count():
    """As in a fused modulated convolution, where each image of the batch is a group."""
    convolve = importlib.import_module("dnnlib.ops.upfirdn_2d").upsample_conv_2d
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 6, 2, 2)), rng.normal(size=(3, 3, 2, 9))
    specs = tf.TensorSpec([1, None, 2, 2], tf.float64), tf.TensorSpec([3, 3, 2, None], tf.float64)
    found = tf.function(convolve, input_signature=specs, autograph=False)(x, w)
    for group, images, weights in zip(
        np.split(found, 3, 1), np.split(x, 3, 1), np.split(w, 3, 3), strict=True
    ):
        np.testing.assert_allclose(group, outboard.upsample_conv_2d(images, weights), atol=1e-12)


def test_a_changed_kernel_is_left_to_the_compiler(repository, caplog):
    write_tree(repository, {"dnnlib/ops/upfirdn_2d.cu": "int changed;"})
    with pytest.raises(RuntimeError, match="NVCC"):
        operation(STYLEGAN2, "upfirdn_2d")(tf.ones([1, 1, 1, 1]), [[1]])
    assert "upfirdn_2d.cu differs" in caplog.text


def test_install_after_the_build_has_failed(monkeypatch):
    """As in a notebook."""
    unhooked = [finder for finder in sys.meta_path if not isinstance(finder, _hook.Finder)]
    monkeypatch.setattr(sys, "meta_path", unhooked)
    function, x = operation(STYLEGAN2, "upfirdn_2d"), tf.ones([1, 1, 1, 1])
    with pytest.raises(RuntimeError, match="NVCC"):
        function(x, [[3]])
    outboard.compat.install()
    assert function(x, [[3]]) == 3


def test_a_namesake_without_tensorflow_is_left_alone(repository):
    write_tree(repository, {"mine/custom_ops.py": "def get_plugin(name): return name"})
    assert importlib.import_module("mine.custom_ops").get_plugin("upfirdn_2d.cu") == "upfirdn_2d.cu"


def test_a_prebuilt_library(repository, monkeypatch, caplog):
    for api in tf, tf.compat.v1:
        monkeypatch.setattr(api, "load_op_library", api.load_op_library)
    extensions.patch_load_op_library(tf, lambda: None)
    library = str(repository / "prebuilt/build/upfirdn_2d_0123.so")
    plugin = tf.compat.v1.load_op_library(library)
    assert plugin.up_fir_dn2d(x=tf.ones([1, 1, 1, 1]), k=tf.constant([[3.0]])) == 3
    assert "is missing, or was built for another TensorFlow" in caplog.text
    write_tree(repository, {"prebuilt/upfirdn_2d.cu": "int changed;"})
    for other in library, str(repository / "roi_pooling.so"):
        with pytest.raises(tf.errors.NotFoundError):
            tf.load_op_library(other)
