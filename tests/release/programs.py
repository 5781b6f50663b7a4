"""Users' programs, for a released client to run: programs.py PACKAGES ADDRESS NAME [ARGUMENT...].

Every release that is held must be able to run them.
"""

import sys
from pathlib import Path

import numpy as np

import outboard

# More than the 1024 slots of a ring, whose counter also overflows on the way.
MANY_CALLS = 1500


def every_operator(release, device):
    import outboard.torch  # noqa: F401
    from release import cases

    found = cases.numbers(cases.load(Path(release, "functions.pkl")), device)
    cases.assert_as_recorded(found, Path(release, "functions.npz"))


def large_array():
    x = np.arange(2 << 20, dtype=np.float32)
    np.testing.assert_array_equal(outboard.bias_act(x, gain=2), 2 * x)


def shared_array():
    x = outboard.shared_empty((1, 3))
    x[:] = 0
    for _ in range(MANY_CALLS):
        outboard.bias_act(x, np.float32([1, 2, 3]), out=x)
    assert x.tolist() == [[MANY_CALLS, 2 * MANY_CALLS, 3 * MANY_CALLS]]


def program_and_resident_array():
    @outboard.program
    def times_six(x):
        return outboard.bias_act(outboard.bias_act(x, gain=2), gain=3)

    kept = times_six(outboard.resident(np.float32([1, 2])))
    assert kept.numpy().tolist() == [6, 12]
    kept.free()
    x = outboard.shared_empty(2)
    x[:] = 3, 4
    assert times_six(x).tolist() == [18, 24]


def refused_call():
    try:
        outboard.bias_act([1.0], act="unknown")
    except outboard.InvalidArgumentError as error:
        print(error.code, error.field)
    print(outboard.bias_act([1.0], gain=2).tolist())


def own_operators(*names):
    for name in names:
        try:
            getattr(outboard.ops, name)(np.ones(3, np.float32))
        except outboard.Error as error:
            print(error)


def dropped_array():
    """Waits for a line before it drops the array, and before it ends."""
    x = outboard.shared_empty(1 << 20)
    outboard.bias_act(x, out=x)
    outboard.bias_act([1.0])  # Through a second region, which the client keeps.
    input("mapped\n")
    del x
    outboard.bias_act([1.0])
    input("dropped\n")


def queued_on_two_streams():
    import torch

    import outboard.torch as ops

    x, one = torch.zeros(1, 3, device="cuda"), torch.ones(3, device="cuda")
    for stream in torch.cuda.Stream(), torch.cuda.Stream():
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(MANY_CALLS):
                x = ops.bias_act(x, one).add_(1)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert x.tolist() == [[4 * MANY_CALLS] * 3]


if __name__ == "__main__":
    packages, address, name, *arguments = sys.argv[1:]
    assert Path(outboard.__file__).is_relative_to(packages), f"imported {outboard.__file__}"
    outboard.connect(address)
    globals()[name](*arguments)
