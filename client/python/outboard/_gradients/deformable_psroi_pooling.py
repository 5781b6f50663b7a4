from outboard._call import present
from outboard._gradients.rule import LAST_ORDER, Rule, Step, Tensors, by_names

_NAME = "deformable_psroi_pooling"
_INPUTS = ("x", "rois", "trans", "dy")


def _second_order(step: Step) -> Tensors:
    moved = present(vx=step.cotangents.get("dx"), vtrans=step.cotangents.get("dtrans"))
    gradients = {"x": "hx", "trans": "htrans", "dy": "hdy"}
    return step.call(f"{_NAME}_grad2", step.saved | moved, gradients)


RULES = {
    _NAME: by_names(f"{_NAME}_grad", _INPUTS, ("dx", "dtrans", "drois")),
    f"{_NAME}_grad": Rule(lambda _: _INPUTS, _second_order),
    f"{_NAME}_grad2": LAST_ORDER,
}
