from outboard._call import present
from outboard._gradients.rule import Rule, Step, Tensors


def _filtered_lrelu(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    gradients = {"x": "dx", "b": "db"}
    return step.also_needing("x").call(
        "filtered_lrelu_grad", inputs, gradients, size=step.shapes["x"][2:]
    )


def _filtered_lrelu_grad(step: Step) -> Tensors:
    inputs = present(vx=step.cotangents["dx"], vb=step.cotangents.get("db"), **step.saved)
    return step.call("filtered_lrelu_grad2", inputs, {"dy": "hdy"}, size=None)


def _filtered_lrelu_grad2(step: Step) -> Tensors:
    saved = {"b" if name == "vb" else name: tensor for name, tensor in step.saved.items()}
    inputs, size = {"dy": step.cotangents["hdy"], **saved}, step.shapes["vx"][2:]
    return step.also_needing("vx").call(
        "filtered_lrelu_grad", inputs, {"vx": "dx", "vb": "db"}, size=size
    )


RULES = {
    "filtered_lrelu": Rule(lambda _: ("b", "fu", "fd", "signs"), _filtered_lrelu, ("signs",)),
    "filtered_lrelu_grad": Rule(lambda _: ("fu", "fd", "signs"), _filtered_lrelu_grad),
    "filtered_lrelu_grad2": Rule(lambda _: ("vb", "fu", "fd", "signs"), _filtered_lrelu_grad2),
}
