"""PyPI's BasicSR and GFPGAN, beside a torchvision that has removed what they import."""

import pytest

from support import growth

pytestmark = pytest.mark.timeout(900)

BASICSR = (
    *("basicsr==1.4.2", "gfpgan==1.3.8", "facexlib==0.3.0", "torchvision==0.26.0"),
    *("opencv-python-headless==4.12.0.88", "tqdm==4.70.2"),
)


def test_gfpgan_matches_its_own_python(check_with, server_on):
    calls = [
        growth(server_on("cpu"), "outboard_requests_total", operator=operator)
        for operator in ("bias_act", "upfirdn2d")
    ]
    said = check_with(BASICSR, "basicsr_1.py", "-p", "no:logging")
    assert all(count() > 0 for count in calls)
    assert "replaced basicsr.ops.upfirdn2d.upfirdn2d" in said
    assert said.count("outboard: bridged torchvision.transforms.functional_tensor\n") == 1


def test_edvr_and_deform_conv2d_match_torchvision(check_with, server_on):
    calls = growth(server_on("cpu"), "outboard_requests_total", operator="deform_conv2d_grad")
    said = check_with(BASICSR, "deform_conv.py")
    assert calls() == 6 + 3 * 4  # The operator's cases, and EDVR's frames times its layers.
    assert "replaced torchvision.ops.deform_conv2d" in said
    assert "stands in for BasicSR's deform_conv extension" in said
