"""Low-pass filters like StyleGAN3's."""

import torch


def low_pass(shape, device="cpu"):
    """A windowed sinc: separable for one size, radial for two. None for no shape."""
    if shape is None:
        return None
    positions = torch.meshgrid(
        [torch.linspace(-3, 3, taps + 2)[1:-1] for taps in shape], indexing="ij"
    )
    radius = torch.stack(positions).norm(dim=0)
    taps = torch.sinc(0.9 * radius) * torch.exp(-radius.square() / 5)
    return (taps / taps.sum()).to(device)
