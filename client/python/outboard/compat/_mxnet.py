"""MXNet's operators under its names, for its own arrays and for any other that Outboard takes."""

from typing import Any

from outboard._errors import invalid
from outboard._filters import Ints
from outboard._frameworks import operators_of


def BilinearSampler(  # noqa: N802
    data: Any, grid: Any, cudnn_off: bool | None = None, out: Any = None, name: str | None = None
) -> Any:
    """Samples data[N, C, H, W] at grid[N, 2, height, width], which runs from -1 to 1."""
    layout = {"channels": "first", "coords_axis": 1, "order": "reversed", "units": "corners"}
    return operators_of(data).resample(data, grid, **layout, out=out)


def AdaptiveAvgPooling2D(  # noqa: N802
    data: Any, output_size: Ints = (), out: Any = None, name: str | None = None
) -> Any:
    """`outboard.adaptive_avg_pool2d`."""
    return operators_of(data).adaptive_avg_pool2d(data, output_size, out=out)


def DeformablePSROIPooling(  # noqa: N802
    data: Any,
    rois: Any,
    trans: Any = None,
    spatial_scale: float | None = None,
    output_dim: int | None = None,
    group_size: int | None = None,
    pooled_size: int | None = None,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """`outboard.deformable_psroi_pooling`."""
    required = {
        "spatial_scale": spatial_scale,
        "output_dim": output_dim,
        "group_size": group_size,
        "pooled_size": pooled_size,
    }
    for argument, value in required.items():
        if value is None:
            raise invalid(argument, "is missing; give it, as MXNet requires")
    if trans is None and not no_trans:
        raise invalid("trans", "is missing; give it, or no_trans=True")
    return operators_of(data).deformable_psroi_pooling(
        data,
        rois,
        None if no_trans else trans,
        **required,
        part_size=part_size,
        sample_per_part=sample_per_part,
        trans_std=trans_std,
        out=out,
    )
