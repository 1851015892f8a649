"""What the tests share."""

import os

import torch

from aot.archs import serving
from gems import _C

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read as Triton is imported


def _arch():
    """The GPU's. Without one, Hopper's if it was built, since it has every kernel family."""
    if not ON_GPU:
        return 90 if 90 in _C.archs() else _C.archs()[0]
    major, minor = torch.cuda.get_device_capability()
    return 80 if _C.archs() == [80] else serving(10 * major + minor)  # see test-ampere


ARCH = _arch()
