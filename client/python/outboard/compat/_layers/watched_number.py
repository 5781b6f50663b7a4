"""Reads a number that lies on the GPU and seldom changes, mostly without waiting for the GPU.

PyTorch counts a tensor's changes, except those made through `.data`. So the last value is reused
only once a counted change has been seen, and never after an uncounted one. The GPU checks each
reuse, and the next real reading learns of a mismatch.
"""

import torch

from outboard._adapters.torch import private
from outboard.compat._notices import say_once

_MOST_REUSES = 32


class WatchedNumber:
    def __init__(self, name: str) -> None:
        self._name, self._value = name, 0.0
        self._mark: tuple[int, int] | None = None
        self._has_counted_changes = self._has_hidden_changes = False
        self._mismatches: list[torch.Tensor] = []

    def read(self, number: torch.Tensor) -> float:
        try:
            mark = number.data_ptr(), private.version_of(number)
        except (AttributeError, RuntimeError):
            return float(number)
        is_trusted = self._has_counted_changes and not self._has_hidden_changes
        if is_trusted and mark == self._mark and len(self._mismatches) < _MOST_REUSES:
            self._mismatches.append(number != self._value)
            return self._value

        value = float(number)
        if self._mismatches and torch.stack(self._mismatches).any():
            self._has_hidden_changes = True
            say_once(
                f"{self._name} was changed behind PyTorch's back, so some calls used its old value"
            )
        if mark == self._mark:
            self._has_hidden_changes |= value != self._value
        elif self._mark:
            self._has_counted_changes = True
        self._mark, self._value, self._mismatches = mark, value, []
        return value
