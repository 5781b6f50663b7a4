"""The examination on Windows, where the kernels run embedded or on another machine."""

from outboard._commands.doctor.kernels import report_kernels
from outboard._commands.doctor.rows import report_address, report_driver, row
from outboard._core import cuda
from outboard._core.errors import Error


def examine() -> None:
    report_address()
    report_driver()
    try:
        cuda.visible_gpus()
        name = cuda.name_of(0)
    except (OSError, Error) as reason:
        row("GPU", f"none usable as cuda:0 ({reason})", "check nvidia-smi; the CPU works without")
        return
    row("GPU", name)
    report_kernels()
