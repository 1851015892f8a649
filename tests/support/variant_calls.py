"""For each variant, calls that it can take, with sizes that end inside its tiles.

The values are whole numbers, so that every order of summation gives the same answer.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from support import ON_GPU, compositions
from support import tensors as t
from support.compare import exactly
from support.symbols import dtypes_of, tile_of

ops = torch.ops.gems
SCALARS = {"beta": 2, "alpha": -3}
MANY = 64  # programs a multiprocessor, which splits a loop as far as it goes


class Call(NamedTuple):
    ours: Callable
    theirs: Callable  # of float64 tensors where the first is inexact
    inputs: tuple
    has_out: bool = True
    programs_per_sm: int = 0


def on_gpu(*cases):
    """For sizes that would take the interpreter too long."""
    return list(cases) if ON_GPU else []


def by_columns(x):
    return x.mT.contiguous().mT


def gradients_of(function, inputs, grad):
    leaves = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*leaves), leaves, grad)


def kron_shapes(symbol):
    shapes = [((11, 8), (5, 48)), ((35, 3), (7, 5))]
    if "rank4" in symbol:
        shapes.append(((2, 3, 2, 3), (3, 2, 2, 16)))
    if re.search("rank6|general", symbol):
        shapes.append(((2,) * 6, (2,) * 6))
    return shapes + on_gpu(((5, 19), (9, 208)), ((31, 9), (13, 67)))


def kron(symbol):
    first, last = dtypes_of(symbol)
    for a, b in kron_shapes(symbol):
        if symbol.endswith("add"):
            shape = [x * y for x, y in zip(a, b, strict=True)]
            inputs = t.whole(*shape, dtype=last), t.whole(*a, dtype=first), t.whole(*b, dtype=first)
            ours, theirs = (functools.partial(x.addkron, **SCALARS) for x in (ops, compositions))
            yield Call(ours, lambda *x, f=theirs: f(*x).to(x[0].dtype), inputs)
        else:
            inputs = t.whole(*a, dtype=first), t.whole(*b, dtype=last)
            yield Call(ops.kron, compositions.dense_kron, inputs)
    if "downward" in symbol:
        for a, b in [((70, 67), (2, 2)), *on_gpu(((1001, 999), (3, 1)))]:
            inputs = by_columns(t.whole(*a, dtype=first)), t.whole(*b, dtype=last)
            yield Call(ops.kron, compositions.dense_kron, inputs)
    if not symbol.endswith("add"):
        for count, a, b in [(3, (2, 3), (3, 16)), *on_gpu((700, (3, 5), (7, 3)))]:
            inputs = t.whole(count, *a, dtype=first), t.whole(count, *b, dtype=last)
            yield Call(ops.bkron, compositions.bkron, inputs)


def kron_backward(symbol):
    dtype, _ = dtypes_of(symbol)
    for a, b in kron_shapes(symbol):
        product = [x * y for x, y in zip(a, b, strict=True)]
        yield Call(
            lambda grad, a, b: ops._kron_backward(grad, a, b, a.shape, b.shape),
            lambda grad, *factors: gradients_of(compositions.dense_kron, factors, grad),
            tuple(t.whole(*shape, dtype=dtype) for shape in (product, a, b)),
            has_out=False,
            programs_per_sm=MANY,
        )


def layers(symbol):
    """Factors that fill the tile, then ones that leave parts of it and of a group."""
    dtype, _ = dtypes_of(symbol)
    rows, columns, slab = tile_of(symbol)
    less = 5 if "scalar" in symbol else 8
    more = 0 if "backward" in symbol else slab
    sizes = [
        (2, (rows, rows), (slab, columns)),
        (7, (11, 19), (slab - less + more, columns - less)),
    ]
    sizes += on_gpu((1501, (rows // 2, 3), (16, 8)))  # so many that the pipeline wraps around
    for number, (tokens, a, b) in enumerate(sizes):
        x, grad = (t.sparse(tokens, a[d] * b[d], dtype=dtype) for d in (1, 0))
        # With one entry a row, every sum is small enough for bf16.
        factors = [t.one_a_row(*shape, dtype=dtype) for shape in (a, b)]
        yield grad, x, *(map(by_columns, factors) if number % 2 else factors)


def kron_linear(symbol):
    for grad, *inputs in layers(symbol):
        yield Call(
            lambda x, a, b, *bias, out: ops.kron_linear(x, [a, b], *bias, out=out),
            lambda x, a, b, *bias: sum(bias, compositions.kron_linear_by_steps(x, [a, b])),
            (*inputs, *([] if "unbiased" in symbol else [grad[0]])),
            programs_per_sm=1,
        )


def kron_linear_backward(symbol):
    def theirs(grad, x, *factors):
        return gradients_of(lambda *each: compositions.kron_linear_by_steps(x, each), factors, grad)

    for inputs in layers(symbol):
        ours = lambda grad, x, *factors: ops._kron_linear_backward(grad, x, factors, [1, 2])  # noqa: E731
        yield Call(ours, theirs, inputs, has_out=False, programs_per_sm=1)


def mv(symbol):
    dtype, _ = dtypes_of(symbol)
    sizes = [(24, 1040), (37, 301), *on_gpu((1032, 520), (71, 9001))]
    for rows, columns in [(3, 20_000)] if "sum" in symbol else sizes:
        matrix, vector = t.whole(rows, columns, dtype=dtype), t.whole(columns, dtype=dtype)
        inputs = by_columns(matrix) if "columns" in symbol else matrix, vector
        for programs_per_sm in (1, MANY):
            yield Call(ops.mv, torch.mv, inputs, programs_per_sm=programs_per_sm)


def product_sizes(symbol):
    """(batches, rows, depth, columns)."""
    if not tile_of(symbol):
        return [(70, 3, 5, 4)] if "tiny" in symbol else [(2, 67, 35, 65)]
    m, n, k = tile_of(symbol)
    depth = k - 8 if "strips" in symbol else k + 8
    # On a GPU the pipeline wraps around, and a persistent program takes several tiles.
    if "strips" in symbol:
        larger = on_gpu((3, 4 * m + 8, k, 8), (270, 4 * m + 8, 8, 8))
    else:
        larger = on_gpu((1, m, 6 * k + 8, n), (1, m - 1, 6 * k + 3, n - 1))
        larger += on_gpu((600, 8, k + 8, 8)) if "tma" in symbol else []
    if "_pp" in symbol:
        larger.append((2, m + 2, depth - 6, n + 2))
    return [(2, m + 8, depth, n + 8), (2, m + 3, depth - 5, n + 1), *larger]


def matmul(symbol):
    dtype, _ = dtypes_of(symbol)
    letters = re.search(r"_([nt][nt])_|$", symbol)[1] or "nn"
    ours, theirs = (functools.partial(x.baddbmm, **SCALARS) for x in (ops, torch))

    def operands(batches, rows, depth, columns):
        both = (
            t.whole(batches, *shape, dtype=dtype) for shape in [(rows, depth), (depth, columns)]
        )
        return [by_columns(x) if c == "t" else x for x, c in zip(both, letters, strict=True)]

    for batches, rows, depth, columns in product_sizes(symbol):
        a, b = operands(batches, rows, depth, columns)
        biases = [(batches, 1, columns), (batches, rows, columns)]
        biases = biases[::-1] if symbol.endswith("bias") else biases
        yield Call(ours, theirs, (t.whole(*biases[rows % 2], dtype=dtype), a, b))
        if ON_GPU and batches == 2:
            yield Call(ours, theirs, (t.whole(*biases[1 - rows % 2], dtype=dtype), a, b))
            yield Call(ops.bmm, torch.bmm, (a, b))
    if splits_its_depth(symbol):
        inputs = t.whole(2, 16, 24, dtype=dtype), *operands(2, 16, 1000, 24)
        yield Call(ours, theirs, inputs, programs_per_sm=MANY)


def splits_its_depth(symbol):
    tiles = r"_64x64x(32|64)_(vvv|sss)|f32_.._32x32x(32|64)_sss|tn_128x128x32_vvv"
    return re.search(rf"{tiles}|matmul_b?f\d\d_general", symbol)


def gather(symbol):
    dtype, index_dtype = dtypes_of(symbol)
    rank = int(re.search(r"rank(\d)|$", symbol)[1] or 6)
    shapes = [(5, 2050), (5, 2049), (*[2] * (rank - 2), 3, 258), *on_gpu((5, 40_002))]
    for *lead, length in shapes:
        stored = [1, *lead[1:]] if "repeated" in symbol else lead
        index = t.indices(37, *stored, length, dtype=index_dtype).expand(*lead, length)
        yield Call(
            lambda source, index, out: ops.gather(source, -1, index, out=out),
            lambda source, index: source.gather(-1, index),
            (t.normal(*lead, 37, dtype=dtype), index),
        )


def scattering(dtypes, shape, dim, index_shape, stored_shape=None):
    index = t.indices(shape[dim], *(stored_shape or index_shape), dtype=dtypes[1])
    return Call(
        lambda grad, i: ops.gather_backward(grad, grad.new_empty(()).expand(shape), dim, i, False),
        lambda grad, i: grad.new_zeros(shape).scatter_add_(dim, i, grad),
        (t.whole(*index_shape, dtype=dtypes[0]), index.expand(index_shape)),
        has_out=False,
    )


def scatter_lines(symbol):
    """Along and across lines: whole, in windows, with their terms split, and with some left out."""
    cases = [((5, 36), 1, (5, 300)), ((2, 13_000), 1, (2, 70)), ((1, 8), 1, (1, 9000))]
    cases += [((37, 44), 0, (50, 44)), ((500, 36), 0, (9, 36)), ((6, 4), 0, (3000, 4))]
    cases += [((3, 20, 8), 1, (2, 31, 4)), ((3, 3, 3, 8), 3, (2, 2, 2, 9))]
    return (scattering(dtypes_of(symbol), *case) for case in cases)


def scatter(symbol):
    """With many indices, with few, with one a line, and in as many dimensions as any takes."""
    for size, terms in [(37, 301), (900, 7), (37, 1)]:
        yield scattering(dtypes_of(symbol), (size, 12), 0, (terms, 12), (terms, 1))
    yield scattering(dtypes_of(symbol), (3, 3, 5, 8), 2, (2, 2, 7, 4), (2, 2, 7, 1))


def scatter_fill(symbol):
    """A result of several whole blocks and a part of one, whose lines are too long for the chip."""
    dtype, _ = dtypes_of(symbol)
    for terms in (1, 2**14):
        yield scattering((dtype, t.i64), (2, 2**16 + 3), 1, (2, terms))


CALLS = {"kron_tiled": kron, "kron_flat": kron}
CALLS |= {f.__name__: f for f in (kron_backward, kron_linear, kron_linear_backward, mv, matmul)}
CALLS |= {f.__name__: f for f in (gather, scatter, scatter_lines, scatter_fill)}


def expected(call):
    """In the dtypes that ours gives."""
    dtypes = {x.dtype for x in call.inputs}
    if call.inputs[0].dtype not in t.INEXACT or len(dtypes & {*t.INEXACT}) > 1:
        return call.theirs(*call.inputs)
    return exactly(call.theirs, *call.inputs)
