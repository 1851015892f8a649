"""Finds Kronecker products in Dynamo's graph, and rewrites what multiplies by them or adds them.

That is before autograd, so the backward pass follows. One walk carries each product through the
steps that keep its structure. What built the weight is left for the compiler to find dead.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from gems._compile.log import describe, log
from gems._compile.nodes import Writer, is_real, name_of, same, value
from gems._compile.prices import hint, kron_linear_pays

ops = torch.ops.gems

# These leave the elements in their order.
RESHAPES = {"reshape", "reshape_as", "view", "view_as", "flatten", "unflatten", "squeeze"}
RESHAPES |= {"unsqueeze", "contiguous", "clone"}
CASTS = {"to", "type", "type_as", "half", "bfloat16", "float", "double"}
TRANSPOSES = {"t", "T", "numpy_T", "mT", "transpose", "permute"}
READ_NO_ELEMENT = {"size", "shape", "dim", "numel", "stride"}
# After one of these, a node's example is no longer what the node gave.
CHANGE_A_SHAPE = {"t_", "transpose_", "squeeze_", "unsqueeze_", "resize_", "as_strided_", "set_"}
CHANGE_GRAD_MODE = {"_set_grad_enabled", "_enter_inference_mode", "_exit_inference_mode"}


@dataclass(frozen=True)
class Product:
    """`scale` times the Kronecker product of some matrices, in any shape and floating dtype."""

    factors: tuple[Node, ...]
    root: Node  # nodes that have one root may share memory
    scale: float = 1

    @property
    def shape(self) -> list[Any]:
        return [math.prod(value(x).shape[d] for x in self.factors) for d in (0, 1)]

    def __str__(self) -> str:
        return describe("kron", *map(value, self.factors))


def _low_rank_source(x: Node) -> Node | None:
    """The product of a tall matrix and a wide one that x is, if nothing can have changed it."""
    while len(x.users) == 1 and name_of(x) == "contiguous":
        x = x.all_input_nodes[0]
    if len(x.users) != 1 or name_of(x) not in ("matmul", "mm") or x.kwargs or len(x.args) != 2:
        return None
    if not all(is_real(part) and value(part).dim() == 2 for part in x.args):
        return None
    return x if hint(value(x.args[0]).shape[1]) < min(map(hint, value(x).shape)) else None


class Rewriter:
    """A step's rule gives its node's Product, and a use's the node to replace it, or else None."""

    def __init__(self, module: GraphModule) -> None:
        self._products: dict[object, Product] = {}
        self._parts: dict[Node, list[Node]] = {}  # of the factors that are low-rank products
        self._writer = Writer(module.graph)
        self._call, self._cast = self._writer.call, self._writer.cast
        self._rules: dict[str, Callable[..., Product | Node | None]] = {
            **dict.fromkeys(RESHAPES | CASTS, self._unchanged),
            **dict.fromkeys(TRANSPOSES, self._transposed),
            **dict.fromkeys(("matmul", "mm", "mv"), self._matmul),
            "kron": self._kron,
            "mul": self._mul,
            "div": self._div,
            "neg": lambda x: self._mul(x, -1),
            "linear": self._linear,
            "addmm": self._addmm,
            "add": self._add,
            "sub": lambda x, y, *, alpha=1: self._add(x, y, alpha=alpha, sign=-1),
        }
        for node in list(module.graph.nodes):
            self._visit(node)
        self._writer.finish()
        module.recompile()

    def _visit(self, node: Node) -> None:
        self._writer.place = node
        self._name = name_of(node)
        if getattr(node.target, "__name__", "") in CHANGE_GRAD_MODE:
            self._products.clear()
        roots = {self._products[x].root for x in node.all_input_nodes if x in self._products}
        if self._name in READ_NO_ELEMENT or not (roots or self._name == "kron"):
            return
        found, first = self._apply(), node.args[0] if node.args else None
        in_place = self._name.endswith("_")
        # An unknown call may write what it is given.
        if found is None or (in_place and first in self._products):
            self._products = {x: own for x, own in self._products.items() if own.root not in roots}
        if isinstance(found, Product):
            self._products |= dict.fromkeys([node, *[first] * in_place], found)
        elif found:
            self._writer.replace(found)

    def _apply(self) -> Product | Node | None:
        node, rule = self._writer.place, self._rules.get(self._name.removesuffix("_"))
        if not rule or not is_real(node) or "out" in node.kwargs:
            return None
        args = node.args[:1] if node.target is getattr else node.args
        try:
            inspect.signature(rule).bind(*args, **node.kwargs)
        except TypeError:
            return None
        return rule(*args, **node.kwargs)

    def _matrix(self, argument: object) -> Product | None:
        """Its Product, if it has that one's own shape."""
        product = self._products.get(argument) if isinstance(argument, Node) else None
        return product if product and same(value(argument).shape, product.shape) else None

    # Steps.

    def _kron(self, a: Node, b: Node) -> Product | None:
        if not (is_real(a) and is_real(b)) or value(a).dim() != value(b).dim():
            return None
        # A convolution's filters are further columns of the second factor.
        extra = value(a).shape[2:]
        if value(a).dim() < 2 or not same(extra, [1] * len(extra)):
            return None
        left, right = (self._matrix(x) or Product((self._factor(x),), x) for x in (a, b))
        return Product(left.factors + right.factors, self._writer.place, left.scale * right.scale)

    def _factor(self, x: Node) -> Node:
        """A copy keeps it as it is now, and likewise its parts. The compiler drops most copies."""
        product = _low_rank_source(x)
        factor = self._call("clone", self._call("flatten", x, 1))
        if product:
            with self._writer.before(product):
                self._parts[factor] = [self._call("clone", part) for part in product.args]
        return factor

    def _unchanged(self, x: Node, *others: Any, **named: Any) -> Product | None:
        old, new = value(x), value(self._writer.place)
        reinterprets = self._name in RESHAPES and new.dtype != old.dtype
        return None if reinterprets or new.device != old.device else self._products.get(x)

    def _transposed(self, x: Node, *dims: Any) -> Product | None:
        product = self._matrix(x)
        dims = tuple(dims[0]) if len(dims) == 1 else dims
        if not product or not all(isinstance(d, int) for d in dims):
            return None
        order = [d % 2 for d in dims]
        if order in ([0, 0], [1, 1]) or (self._name == "permute" and order == [0, 1]):
            return product
        return replace(product, factors=tuple(self._call("t", each) for each in product.factors))

    def _mul(self, x: Any, y: Any, divides: bool = False) -> Product | None:
        if x not in self._products and not divides and not self._name.endswith("_"):
            x, y = y, x
        product, number = self._products.get(x), value(y)
        if not product or not same(value(x).shape, value(self._writer.place).shape):
            return None
        if isinstance(y, (int, float)) and not (divides and y == 0):
            return replace(product, scale=product.scale / y if divides else product.scale * y)
        if is_real(y) and same([number.numel()], [1]):
            y = self._call("reshape", y, ())
        elif not isinstance(number, (torch.SymFloat, torch.SymInt)):
            return None
        return self._with_scaled_factor(product, "div" if divides else "mul", y)

    def _div(self, x: Any, y: Any) -> Product | None:
        return self._mul(x, y, divides=True)

    def _with_scaled_factor(self, product: Product, how: str, number: Any) -> Product:
        first, *others = product.factors
        wide = self._cast(first, torch.promote_types(value(first).dtype, torch.float32))
        return replace(product, factors=(self._call(how, wide, number), *others))

    # Uses.

    def _linear(self, input: Any, weight: Any, bias: Any = None) -> Node | None:
        return self._applied(input, self._matrix(weight), bias)

    def _addmm(self, bias: Any, tokens: Any, weight: Any) -> Node | None:
        product = None if self._name.endswith("_") else self._transposed(weight)
        return self._applied(tokens, product, bias)

    def _matmul(self, left: Any, right: Any) -> Node | None:
        if product := self._transposed(right):
            return self._applied(left, product)
        if not is_real(right) or value(right).dim() == 1:
            return self._applied(right, self._matrix(left))
        result = self._applied(self._call("transpose", right, -1, -2), self._matrix(left))
        return result and self._call("contiguous", self._call("transpose", result, -1, -2))

    def _applied(self, tokens: Any, product: Product | None, bias: Any = None) -> Node | None:
        if not product or not is_real(tokens) or not (bias is None or is_real(bias)):
            return None
        if not value(self._writer.place).is_contiguous():  # as kron_linear's result is
            return None
        dtype, call = (
            value(self._writer.place).dtype,
            describe(self._name, value(tokens), str(product)),
        )
        if not kron_linear_pays(value(tokens), [*map(value, product.factors)], dtype):
            log(call, "unchanged: kron_linear is not priced lower by a safe margin")
            return None

        def operand(x: Node) -> Node:
            """The operators round fp32 ones themselves."""
            is_taken = dtype.itemsize == 2 and value(x).dtype == torch.float32
            return x if is_taken else self._cast(x, dtype)

        tokens = self._cast(tokens, dtype)
        if len(product.factors) == 2 and self._parts.keys() & product.factors:
            log(call, "a LoKr layer")
            parts = ([*map(operand, self._parts.get(x, [x]))] for x in product.factors)
            addend = bias and self._cast(bias, dtype)
            return self._call(ops._lokr_linear.default, tokens, None, addend, *parts, product.scale)
        if product.scale != 1:
            product = self._with_scaled_factor(product, "mul", product.scale)
        terms = tokens, [*map(operand, product.factors)]
        if bias is not None and value(bias).dim() > 1:
            log(call, "addkron_linear")
            return self._call(ops.addkron_linear.default, self._cast(bias, dtype), *terms)
        log(call, "kron_linear")
        return self._call(ops.kron_linear.default, *terms, bias and operand(bias))

    def _add(self, x: Node, y: Node, *, alpha: Any = 1, sign: int = 1) -> Node | None:
        if not (is_real(x) and is_real(y) and isinstance(alpha, (int, float))):
            return None
        in_place, result = self._name.endswith("_"), value(self._writer.place)
        beta, alpha = 1, sign * alpha
        if y not in self._products and not in_place:
            x, y, beta, alpha = y, x, alpha, beta
        product = self._products.get(y)
        if not product or beta == 0 or not all(same(value(z).shape, result.shape) for z in (x, y)):
            return None
        # addkron's result is contiguous, and only a contiguous tensor has a view in every shape.
        is_matrix = same(result.shape, product.shape)
        if value(x).device != value(y).device or not (
            result.is_contiguous() or (in_place and is_matrix)
        ):
            return None
        *firsts, last = product.factors
        first = functools.reduce(functools.partial(self._call, ops.kron.default), firsts)
        dtypes = [value(z).dtype for z in (x, first, last)]
        if result.dtype not in dtypes:  # the product was cast, and the sum must not round sooner
            first = self._cast(first, torch.promote_types(dtypes[1], result.dtype))
        scalars = {"beta": beta, "alpha": alpha * product.scale}
        op = ops.addkron_ if in_place else ops.addkron
        log(describe(self._name, value(x), str(product)), op.__name__)
        own = x if is_matrix else self._call("reshape", x, (-1, self._width(product)))
        total = self._call(op.default, own, first, last, **scalars)
        if in_place:  # a view of x would not do, for one that is made under no_grad has no gradient
            self._writer.keep(total)
            return x
        total = self._cast(total, result.dtype)
        return total if is_matrix else self._call("view_as", total, x)

    def _width(self, product: Product) -> Node:
        sizes = (self._call("size", x, 1) for x in product.factors)
        return functools.reduce(functools.partial(self._call, operator.mul), sizes)


def rewrite(module: GraphModule) -> None:
    """Its inner graphs too, such as a checkpoint's body."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            names = {name_of(node) for node in each.graph.nodes}
            if "kron" in names and not names & CHANGE_A_SHAPE:
                Rewriter(each)
