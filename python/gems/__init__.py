"""Fast PyTorch operators. Importing this package registers them as `torch.ops.gems.*`."""

import typing

from gems import _loader

__version__: str = _loader.load()

# These need the library that was just loaded.
from gems import _functions
from gems import lokr as lokr
from gems import nn as nn  # kept out of __all__, where it would hide torch.nn
from gems._enable import disable as disable
from gems._enable import enable as enable
from gems._enable import enabled as enabled
from gems._explain import explain as explain
from gems._functions import *  # noqa: F403
from gems._precision import get_fp32_precision as get_fp32_precision
from gems._precision import set_fp32_precision as set_fp32_precision
from gems._preload import preload as preload

if not typing.TYPE_CHECKING:  # mypy cannot read a computed list, and goes by the imports instead
    __all__ = ["disable", "enable", "enabled", "get_fp32_precision", "set_fp32_precision"]
    __all__ = sorted([*__all__, "explain", "preload", *_functions.__all__])
