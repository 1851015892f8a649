"""Reading and adding to Dynamo's graphs, whose nodes are calls as the user spelt them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_eq

_AUGMENTED = {"imul": "mul_", "itruediv": "div_", "iadd": "add_", "isub": "sub_", "truediv": "div"}


def name_of(node: Node) -> str:
    """That of the tensor's method or attribute that does the same. Empty for anything else."""
    target = node.target
    if node.op == "call_method":
        return str(target)
    if node.op != "call_function":
        return ""
    if target is getattr:
        return str(node.args[1])
    if isinstance(target, (OpOverload, OpOverloadPacket)):
        namespace, name, *_ = str(target).split(".")
        return name if namespace in ("aten", "gems") else ""
    name = getattr(target, "__name__", "")
    is_known = any(getattr(x, name, None) is target for x in (torch, torch._C, F, operator))
    return _AUGMENTED.get(name, name) if is_known else ""


def value(argument: object) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def is_real(argument: object) -> bool:
    """Whether it is a plain tensor of floats, with some elements. No subclass or transform is."""
    x = value(argument)
    return (
        type(x) is FakeTensor
        and x.layout == torch.strided
        and x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        and not guard_or_false(x.numel() == 0)
    )


def same(first: Any, second: Any) -> bool:
    """For two shapes, which may be symbolic."""
    return len(first) == len(second) and guard_or_false(sym_eq(tuple(first), tuple(second)))


class Writer:
    """Adds calls before a node, and takes back those that nothing came to use."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._added: list[Node] = []
        self.place: Node

    def call(self, target: str | Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        """Of a tensor's method, or of a function."""
        fakes, fake_kwargs = map_arg(args, value), map_arg(kwargs, value)
        function = getattr(torch.Tensor, target) if isinstance(target, str) else target
        with self._graph.inserting_before(self.place):
            kind = "call_method" if isinstance(target, str) else "call_function"
            node = self._graph.create_node(kind, target, args, kwargs)
        node.meta.update(self.place.meta)
        with value(self.place).fake_mode, torch.no_grad():
            node.meta["example_value"] = function(*fakes, **fake_kwargs)
        self._added.append(node)
        return node

    @contextlib.contextmanager
    def before(self, node: Node) -> Iterator[None]:
        later, self.place = self.place, node
        yield
        self.place = later

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype == dtype else self.call("to", node, dtype)

    def keep(self, node: Node) -> None:
        self._added = [each for each in self._added if each is not node]

    def replace(self, result: Node) -> None:
        self.place.replace_all_uses_with(result)
        self._graph.erase_node(self.place)
        self.keep(result)

    def finish(self) -> None:
        for node in reversed(self._added):
            if not node.users:
                self._graph.erase_node(node)
