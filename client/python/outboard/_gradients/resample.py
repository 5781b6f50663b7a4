from outboard._call import present
from outboard._gradients.rule import LAST_ORDER, Rule, Step, Tensors


def _resample(step: Step) -> Tensors:
    inputs = {**step.saved, "dy": step.cotangents["y"]}
    return step.call("resample_grad", inputs, {"x": "dx", "coords": "dcoords"})


def _resample_grad(step: Step) -> Tensors:
    vx, vcoords = step.cotangents.get("dx"), step.cotangents.get("dcoords")
    if "coords" not in step.needed and vcoords is None:
        # With constant coordinates the operator is linear in x, to any order.
        inputs = {"x": vx, "coords": step.saved["coords"]}
        return step.call("resample", inputs, {"dy": "y"}, cval=0)
    inputs = present(**step.saved, vx=vx, vcoords=vcoords)
    return step.call("resample_grad2", inputs, {"x": "hx", "coords": "hcoords", "dy": "hdy"})


RULES = {
    "resample": Rule(lambda _: ("x", "coords"), _resample, shape_unless=("x", "coords")),
    "resample_grad": Rule(lambda _: ("x", "coords", "dy"), _resample_grad),
    "resample_grad2": LAST_ORDER,
}
