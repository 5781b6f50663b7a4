"""adjust_hsv_in_yiq and gather_tree."""

import numpy as np
import pytest
import torch

import outboard
import outboard.torch as ops

pytestmark = pytest.mark.usefixtures("engine")


def test_bytes_saturate(device):
    image = torch.tensor([[[200, 100, 10], [255, 0, 0]]], dtype=torch.uint8, device=device)
    exact = ops.adjust_hsv_in_yiq(image / 255, 2, 3, 1.5) * 255.5
    assert (exact.min() < 0) & (exact.max() > 256)
    assert torch.equal(ops.adjust_hsv_in_yiq(image, 2, 3, 1.5), exact.clamp(0, 255).byte())


@pytest.mark.parametrize("shape", [(4, 4, 4), (3, 4, 4), (4, 3)])
def test_image_needs_three_channels_last(shape):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^image: .* height, width, 3\]"):
        outboard.adjust_hsv_in_yiq(np.ones(shape))


@pytest.mark.parametrize("parent", [-1, 2, 2**31 - 1])
def test_bad_parent_marks_its_beam(device, parent):
    steps = torch.tensor([[[1, 2]], [[3, 4]], [[5, 6]]], dtype=torch.int32, device=device)
    parents = [[[parent, parent]], [[1, 0]], [[0, parent]]]
    assert ops.gather_tree(steps, parents, [3], 9)[:, 0].T.tolist() == [[2, 3, 5], [-1, -1, 6]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step_ids": np.zeros((3, 1, 2), np.int64)}, "step_ids: is int64; .* int32"),
        ({"parent_ids": np.zeros((3, 1, 3), np.int32)}, r"parent_ids: .*\[3, 1, 2\]"),
        ({"max_sequence_lengths": [3, 3]}, r"max_sequence_lengths: .*\[1\]"),
        ({"max_sequence_lengths": [2.5]}, "max_sequence_lengths: .*int32"),
        ({"end_token": 2**31}, "end_token: "),
    ],
)
def test_refusals(changes, message):
    ids = np.zeros((3, 1, 2), np.int32)
    good = {"step_ids": ids, "parent_ids": ids, "max_sequence_lengths": [3], "end_token": 1}
    with pytest.raises(outboard.InvalidArgumentError, match=message):
        outboard.gather_tree(**good | changes)


def test_only_these_take_integers():
    with pytest.raises(outboard.InvalidArgumentError, match=r"^x: is uint8"):
        outboard.bias_act(np.ones((2, 2), np.uint8))
