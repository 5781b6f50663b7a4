"""Whether the engine that would get the layers can run them.

The operators alone need less of it. So a server without cuDNN, or one of the first release, must
leave the convolutions to PyTorch, and a layer has to know that before it draws its noise.
"""

import torch

import outboard.torch as ops
from outboard._core.errors import Error
from outboard._dispatch import connection
from outboard.compat._notices import say_once

_TRANSIENT = ConnectionError, MemoryError, TimeoutError
_answers: dict[torch.device, tuple[int, bool]] = {}  # With the connections' generation.


def can_run_layers(device: torch.device) -> bool:
    generation, answer = _answers.get(device, (None, False))
    if generation == connection.generation.value:
        return answer
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return True  # The call runs embedded, beside PyTorch's cuDNN.
    if obstacle := _obstacle_on(device):
        say_once(f"leaves the layers to PyTorch, because {obstacle}")
    _answers[device] = connection.generation.value, not obstacle
    return not obstacle


def _obstacle_on(device: torch.device) -> str | None:
    operator, gpu = "conv2d_resample", device.index if device.type == "cuda" else None
    if gpu is not None and connection.current()._engine_for(operator, gpu, False).device == "cpu":
        return "the server has no GPU"
    x = torch.zeros(8, 8, 3, 3, dtype=torch.float16, device=device)
    try:
        ops.conv2d_resample(x, x, padding=1)
    except _TRANSIENT:
        raise
    except Error as error:
        return f"a trial failed: {error}"
    return None
