"""Replaces the small steps around the networks in NVIDIA's training, which cost only host time."""

from typing import Any

import numpy as np
import torch

from outboard.compat._layers import constants, serving
from outboard.compat._layers.serving import Scope, Survey

_EPSILON = 1e-8


def minibatch_std_layer(_scope: Scope, layer: Any, x: Any) -> Any:
    """Appends, as new channels, how much the images of each group differ."""
    if not serving.is_served(x):
        return NotImplemented
    (batch, channels, *plane), features = x.shape, layer.num_channels
    members = batch if layer.group_size is None else min(layer.group_size, batch)
    if min(members, features) < 1 or batch % members or channels % features:
        return NotImplemented
    grouped = x.unflatten(0, (members, -1))
    deviations = (grouped.var(0, correction=0) + _EPSILON).sqrt()
    means = deviations.reshape(batch // members, features, -1, 1).mean(2, keepdim=True)
    appended = means.expand(members, -1, -1, *plane)
    return torch.cat([grouped, appended], 2).contiguous().flatten(0, 1)


def _exponents() -> Any:
    return np.arange(3.0)


def report(scope: Scope, name: str, value: Any) -> Any:
    """Adds the count, the sum and the sum of squares to the counter that the original has made."""
    if not serving.is_served(value, None) or not value.is_floating_point():
        return NotImplemented
    if (counter := scope.names["_counters"].get(name, {}).get(device := value.device)) is None:
        return NotImplemented
    counter.add_((value.detach().reshape(-1, 1) ** constants.on(device, _exponents)).sum(0))
    return value


# Style mixing. Upstream slices at a row that it drew on the GPU, so the host waits for the GPU.


def _rows_to_mix(loss: Any, rows: int, device: torch.device) -> torch.Tensor:
    first = torch.empty((), dtype=torch.int64, device=device).random_(1, rows)
    happens = torch.rand((), device=device) < loss.style_mixing_prob
    return (constants.on(device, np.arange, rows) >= first) & happens  # type: ignore[no-any-return]


def _mixed(rows: torch.Tensor, ws: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    return torch.where(rows.view(-1, *[1] * (ws.ndim - 2)), others, ws)


def _maps_each_latent_alone(mapping: Any) -> bool:
    """And unobserved, so that two calls can be one."""
    survey = Survey()
    return bool(
        survey.scope_of(mapping, "MappingNetwork")
        and mapping.z_dim
        and mapping.num_ws
        and all(survey.scope_of(layer, "FullyConnectedLayer") for layer in mapping.children())
    )


def run_generator(_scope: Scope, loss: Any, z: Any, c: Any, update_emas: bool = False) -> Any:
    if not (loss.style_mixing_prob > 0 and serving.is_served(z, 2)):
        return NotImplemented
    mapping = loss.G.mapping
    if not update_emas and _maps_each_latent_alone(mapping):
        rows = _rows_to_mix(loss, mapping.num_ws, z.device)
        labels = torch.cat([c, c]) if mapping.c_dim else c
        ws, others = mapping(torch.cat([z, torch.randn_like(z)]), labels).chunk(2)
    else:
        ws = mapping(z, c, update_emas=update_emas)
        rows = _rows_to_mix(loss, ws.shape[1], ws.device)
        others = mapping(torch.randn_like(z), c, update_emas=False)
    ws = _mixed(rows, ws, others)
    return loss.G.synthesis(ws, update_emas=update_emas), ws


def run_generator_of_ada(scope: Scope, loss: Any, z: Any, c: Any, sync: bool) -> Any:
    if not (loss.style_mixing_prob > 0 and serving.is_served(z, 2)):
        return NotImplemented
    mapping, synchronising = loss.G_mapping, scope.names["misc"].ddp_sync
    with synchronising(mapping, sync):
        ws = mapping(z, c)
        rows = _rows_to_mix(loss, ws.shape[1], ws.device)
        ws = _mixed(rows, ws, mapping(torch.randn_like(z), c, skip_w_avg_update=True))
    with synchronising(loss.G_synthesis, sync):
        return loss.G_synthesis(ws), ws
