"""Fast PyTorch operators. Importing this package registers them as `torch.ops.gems.*`."""

from gems import _loader

__version__: str = _loader.load()

from gems._explain import explain  # needs the library that was just loaded

__all__ = ["explain"]
