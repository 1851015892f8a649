"""Rows that are not 16-byte aligned are moved by vectors, yet no neighbour reaches a result."""

import itertools
import math
from functools import partial

import pytest
import torch

import gems
from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import candidates, taking
from support.compare import assert_equal, assert_exact, exactly, references
from support.launches import on_a_whole_gpu
from support.plans import empty, kernels

each = pytest.mark.parametrize
on_hopper = pytest.mark.skipif(ARCH != 90, reason="only Hopper has these kernels")
ATTENTION = ("matmul_odd_out", "matmul_odd_rows", "matmul_odd_columns")  # Q Kᵀ, P V and Pᵀ G
STARTS = range(8) if ON_GPU else (0, 3)


def operands(kernel, make, batches, length, head, place=lambda x: x):
    widths = head if kernel == "matmul_odd_out" else length, head
    a, b = (make(batches, length, width, dtype=t.bf16) for width in widths)
    if kernel == "matmul_odd_out":
        return a, b.mT
    return place(a).mT if kernel == "matmul_odd_columns" else place(a), b


def labels_of(kernel, call):
    found = [x.label for x in candidates(call) if x.label.startswith(f"gems_{kernel}_")]
    assert found
    return found if ON_GPU else found[:1]


@on_hopper
@each("kernel", ATTENTION)
@each("length", [17, 36, 70, *[127, 258, 577] * ON_GPU])
def test_products_at_every_misalignment_among_nans(kernel, length):
    """An infinity makes a NaN of any padding that it meets."""
    for start, pad in zip(STARTS, itertools.cycle([0, 0, 1, 2]), strict=False):
        place = partial(t.embedded, start=64 + start, pad=pad if (length + pad) % 8 else 0)
        a, b = operands(kernel, t.whole, 2, length, 24, place)
        a[0, 1, -1] = a[1, -1, 0] = b[0, 0, 2] = b[1, -1, 3] = b[1, -9, 4] = math.inf
        want = exactly(torch.bmm, a, b)
        frame = place if kernel == "matmul_odd_out" else t.embedded
        out = frame(t.junk(*want.shape, dtype=t.bf16))
        for label in labels_of(kernel, partial(gems.bmm, a, b, out=out)):
            with taking(label):
                gems.bmm(a, b, out=out.fill_(7))
            assert_equal(t.storage(out), t.storage(frame(want)))


@on_hopper
@each("kernel", ATTENTION)
@each("head", [33, 63])
def test_an_odd_head_is_packed_with_zeros(kernel, head):
    a, b = operands(kernel, t.whole, 2, 37, head)
    call = partial(gems.bmm, a, b)
    labels = [x.label for x in candidates(call) if f"gems_{kernel}_" in x.label]
    assert labels
    for label in labels if ON_GPU else labels[:1]:
        with taking(label):
            assert_equal(call(), exactly(torch.bmm, a, b))


@on_hopper
@each("kernel", ["matmul_odd_rows", "matmul_odd_columns"])
def test_the_odd_operand_may_be_the_second(kernel):
    a, b = (x.mT for x in operands(kernel, t.whole, 2, 37, 24)[::-1])
    for label in labels_of(kernel, partial(gems.bmm, a, b)):
        with taking(label):
            assert "transposed" in label
            assert_equal(gems.bmm(a, b), exactly(torch.bmm, a, b))


@each("dtype", [t.f16, t.bf16])
@each("shapes", [[(5, 1), (1, 301)], [(3, 5), (2, 17)], [(2, 3, 2), (2, 2, 43)]], ids=str)
def test_kronecker_products_at_every_misalignment(shapes, dtype):
    a, b = (t.extreme(*shape, dtype=dtype) for shape in shapes)
    want = references.kron(a, b)
    for start in STARTS:
        place = partial(t.embedded, start=64 + start)
        out = place(t.junk(*want.shape, dtype=dtype))
        for label in labels_of("kron_odd", partial(gems.kron, a, b, out=out)):
            with taking(label):
                gems.kron(a, b, out=out.fill_(7))
            assert_exact(t.storage(out), t.storage(place(want)))


@on_hopper
@on_a_whole_gpu
@each("kernel", ATTENTION)
def test_attention_over_an_odd_length_copies_nothing(kernel):
    assert kernels("bmm", *operands(kernel, empty, 32, 2047, 128)) == [kernel]


@on_hopper
@on_a_whole_gpu
def test_a_deep_product_is_packed_first():
    assert kernels("mm", empty(4095, 4095), empty(4095, 4095)) == ["pack", "pack", "matmul_deep"]
