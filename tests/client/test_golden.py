"""Values that the upstream programs computed, through the server and autograd."""

import pytest
import torch

from support import golden

CASES = golden.load_cases()

pytestmark = pytest.mark.skipif(not CASES, reason="OUTBOARD_GOLDEN names no folder of cases")


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_case(engine, device, name, precision):
    params, arrays = CASES[name]
    results = golden.evaluate(golden.call, params, arrays, getattr(torch, precision), device)
    golden.check(name, params, arrays, results, precision)
