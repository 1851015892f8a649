"""Fast PyTorch operators. Importing this package registers them as `torch.ops.gems.*`."""

from gems import _loader

__version__: str = _loader.load()

# These need the library that was just loaded.
from gems import _vmap as _vmap
from gems._enable import disable, enable, enabled
from gems._explain import explain
from gems._functions import (
    addkron,
    addkron_,
    baddbmm,
    baddbmm_,
    bkron,
    bmm,
    gather,
    kron,
    kron_linear,
    mv,
    outer,
)
from gems._preload import preload

__all__ = [
    "addkron",
    "addkron_",
    "baddbmm",
    "baddbmm_",
    "bkron",
    "bmm",
    "disable",
    "enable",
    "enabled",
    "explain",
    "gather",
    "kron",
    "kron_linear",
    "mv",
    "outer",
    "preload",
]
