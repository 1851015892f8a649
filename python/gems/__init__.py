"""Fast PyTorch operators. Importing this package registers them as `torch.ops.gems.*`."""

from gems import _loader

__version__: str = _loader.load()

# These need the library that was just loaded.
from gems import _functions
from gems._enable import disable, enable, enabled
from gems._explain import explain
from gems._functions import *  # noqa: F403
from gems._preload import preload

__all__ = ["disable", "enable", "enabled", "explain", "preload"]
__all__ += _functions.__all__
