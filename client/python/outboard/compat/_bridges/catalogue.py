"""Which bridges there are, and for whom. Each is named as FILE.FUNCTION, and loaded when needed."""

# The function patches the library, right after its import.
LIBRARIES = {
    "collections": "for_python.patch_collections",
    "fractions": "for_python.patch_fractions",
    "inspect": "for_python.patch_inspect",
    "matplotlib.cm": "for_matplotlib.patch_colour_maps",
    "numpy": "for_numpy.patch",
    "PIL.Image": "for_pillow.patch_image",
    "PIL.ImageDraw": "for_pillow.patch_draw",
    "PIL.ImageFont": "for_pillow.patch_font",
    "scipy.linalg": "for_scipy.patch_linalg",
    "scipy.misc": "for_scipy.patch_images",
    "skimage.measure": "for_scipy.patch_image_measures",
    "time": "for_python.patch_time",
    "torch": "for_torch.patch",
    "torchvision.utils": "for_torchvision.patch_utils",
}

# Editors write imports from these by themselves.
_NUMPY_INTERNALS = "arraypad arraysetops function_base index_tricks shape_base type_check"

# The function returns the contents of a module that has been removed.
MODULES = {
    "distutils.dir_util": "for_setuptools.dir_util",
    "distutils.spawn": "for_setuptools.spawn",
    "distutils.util": "for_setuptools.util",
    "distutils.version": "for_setuptools.version",
    "imp": "for_python.imp",
    **dict.fromkeys(
        (f"numpy.lib.{name}" for name in _NUMPY_INTERNALS.split()), "for_numpy.public_names"
    ),
    "numpy.core.umath_tests": "for_numpy.umath_tests",
    "pkg_resources": "for_setuptools.pkg_resources",
    "torch._six": "for_torch.six",
    "torchvision.models.utils": "for_torchvision.models_utils",
    "torchvision.transforms.functional_pil": "for_torchvision.functional_pil",
    "torchvision.transforms.functional_tensor": "for_torchvision.functional_tensor",
}

# These have only lost a module. Where one is missing itself, the user has to install it.
LIVING = {"numpy", "torch", "torchvision"}

# An installed package gets bridges if it is one of these, or holds one of these files.
PACKAGES = {"basicsr", "facexlib", "gfpgan", "phi", "realesrgan", "tensorflow_addons"}
OPERATOR_FILES = {
    "bias_act.py",
    "filtered_lrelu.py",
    "fused_act.py",
    "fused_bias_act.py",
    "fused_bias_leakyrelu.py",
    "upfirdn2d.py",
    "upfirdn_2d.py",
}
