"""Where an iteration's time goes: on a GPU its kernels and pauses, and on the CPU its steps."""

import collections
import re
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.training import pacing

ROWS = 24
SHORTEST_PAUSE = 30  # µs
_NAMESPACES = re.compile(r"void |outboard::|\(anonymous namespace\)::|at::native::")


def _tell_largest(kind, totals, counts, iterations, rows):
    for name, total in totals.most_common(rows):
        figures = {"ms": total / iterations / 1e3, "times": counts[name] / iterations}
        pacing.tell(kind, **figures, **{kind: name})


class GpuProfile:
    """A served call appears as one kernel, which waits for the server."""

    def start(self):
        # Outboard names its calls for a profiler, which would lengthen the pauses.
        for name in "calls", "functions":
            if module := sys.modules.get(f"outboard._adapters.torch.{name}"):
                module.is_profiling = bool
        self._profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self._profiler.start()

    def finish(self, iterations):
        self._profiler.stop()
        events = self._profiler.events()
        on_gpu = [event for event in events if event.device_type.name == "CUDA"]
        on_gpu.sort(key=lambda event: event.time_range.start)
        busy, launches, idle, pauses = (collections.Counter() for _ in range(4))
        end, before = on_gpu[0].time_range.start, ""
        for event in on_gpu:
            name, span = _NAMESPACES.sub("", event.name)[:90], event.time_range
            busy[name] += max(span.end - max(span.start, end), 0)
            launches[name] += 1
            pause = max(span.start - end, 0)
            place = f"{before[:45]} -> {name[:45]}" if pause >= SHORTEST_PAUSE else "short ones"
            idle[place] += pause
            pauses[place] += 1
            end, before = max(end, span.end), name
        pacing.tell(
            "profile",
            busy_ms=busy.total() / iterations / 1e3,
            idle_ms=idle.total() / iterations / 1e3,
            launches=len(on_gpu) / iterations,
            synchronisations=sum("Synchronize" in event.name for event in events) / iterations,
        )
        _tell_largest("kernel", busy, launches, iterations, ROWS)
        _tell_largest("pause", idle, pauses, iterations, ROWS // 3)


class StepCounts(TorchDispatchMode):
    """Counts PyTorch's operations apart from views and allocations, and Outboard's calls."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        name = function.__name__.partition(".")[0]
        is_free = function.is_view or "empty" in name or name in ("_unsafe_view", "promote_types")
        # The optimiser goes through the parameters one by one only on the CPU.
        if function.namespace == "aten" and not is_free and not self._is_stepping:
            self._operations[name] += 1
        return function(*arguments, **options or {})

    def start(self):
        from torch.optim import optimizer

        self._operations, self._calls, self._is_stepping = collections.Counter(), 0, False
        optimizer.register_optimizer_step_pre_hook(lambda *_: setattr(self, "_is_stepping", True))
        optimizer.register_optimizer_step_post_hook(lambda *_: setattr(self, "_is_stepping", False))
        if eager := sys.modules.get("outboard._adapters.torch.eager"):
            run = eager.TorchShortcut.run

            def counted(shortcut, inputs):
                self._calls += 1
                return run(shortcut, inputs)

            eager.TorchShortcut.run = counted
            eager.private._has_dispatch_modes = bool  # Or the drop-ins would step aside.
        self.__enter__()

    def finish(self, iterations):
        self.__exit__(None, None, None)
        each = {name: count / iterations for name, count in self._operations.most_common()}
        pacing.tell("profile", operations=sum(each.values()), calls=self._calls / iterations)
        pacing.tell("operations", **dict(list(each.items())[:ROWS]))


Profile = GpuProfile if torch.cuda.is_available() else StepCounts
