"""`torch.compile(backend="gems")`: Inductor, with two passes. An entry point names `backend`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule
from torch.utils._pytree import tree_leaves

import gems
from gems._compile import fusion, kronecker

_HOOK = "joint_custom_pre_pass"  # before the split into two passes, so backward can recompute


class _Fusion(CustomGraphPass):
    """It takes the hook's place, and so runs the user's own passes too."""

    def __init__(self, others: Any) -> None:
        self._others = [each for each in tree_leaves(others) if each]

    def __call__(self, graph: Graph) -> None:
        for each in (*self._others, fusion.fuse):
            each(graph)

    def uuid(self) -> Any:
        """For Inductor's caches, which skip a pass that has none."""
        others = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._others]
        sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
        return (gems.__version__, get_hash_for_files(sources), *others) if all(others) else None


class _Backend:
    __name__ = "gems"

    def __init__(self) -> None:
        self._resets: dict[object, Callable[[], None]] = {}  # by the one option that they read

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        **others: Any,
    ) -> Any:
        inductor = torch._TorchCompileInductorWrapper(mode, options, None, **others)
        own = inductor.config.get(_HOOK, getattr(torch._inductor.config, _HOOK))
        inductor.config[_HOOK] = _Fusion(own)
        self._resets[inductor.config.get("triton.cudagraphs")] = inductor.reset
        kronecker.rewrite(module)
        return inductor(module, inputs)

    def reset(self) -> None:
        """For `torch.compiler.reset`, which frees CUDA graphs."""
        while self._resets:
            self._resets.popitem()[1]()


backend = _Backend()
