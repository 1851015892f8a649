"""The interpreter's harness catches each kind of false hint, and a kernel that is out of order."""

import pytest

from support import ON_GPU

if ON_GPU:
    pytest.skip("only the interpreter sees a kernel's values", allow_module_level=True)

import torch
import triton.language as tl

from gems_kernels.common import access, stream
from support import interpreter
from support import tensors as t
from support.hints import FalseHint

each = pytest.mark.parametrize


def tile(rows, row_stride, columns, column_stride=1):
    return tl.arange(0, rows)[:, None] * row_stride + tl.arange(0, columns)[None, :] * column_stride


def fp32_at(address):
    return interpreter.typed("*fp32", address)


HINTS = {
    "contiguous": lambda stride: tl.max_contiguous(tile(2, 9, 4, stride), [1, 4]),
    "contiguous down": lambda stride: tl.max_contiguous(tile(2, stride, 4, 9), [2, 1]),
    "contiguous pointers": lambda stride: tl.max_contiguous(
        fp32_at(64) + tile(2, 9, 4, stride), [1, 2]
    ),
    "constant": lambda stride: tl.max_constancy(tl.arange(0, 8) * stride // 4, 4),
    "multiple": lambda stride: tl.multiple_of(tl.arange(0, 4) * 8 // stride, 8),
    "multiple scalar": lambda stride: tl.multiple_of(interpreter.typed("i32", 8 // stride), 8),
    "aligned runs": lambda stride: tl.multiple_of(
        tl.max_contiguous(fp32_at(64) + tile(2, 4 // stride, 4), [1, 4]), [4, 16]
    ),
    "assumed": lambda stride: tl.assume(tl.arange(0, 4) * stride < 4),
}


@each("kind", HINTS)
def test_a_hint_is_held_to_the_values(kind):
    HINTS[kind](1)
    with pytest.raises(FalseHint):
        HINTS[kind](2)


def test_without_contiguity_a_multiple_is_about_every_element():
    with pytest.raises(FalseHint, match=r"multiple_of: \[4\] is false along axis 0: 1"):
        tl.multiple_of(tl.arange(0, 4), 4)


def test_contiguity_that_is_stated_only_for_its_layout_is_caught(monkeypatch):
    """Triton 3.9 derives each pair's second address from its first, and so reads the wrong one."""

    def in_pairs(base, offsets, run):
        return tl.max_contiguous(base + offsets, [1, min(2, offsets.shape[1])]).T

    monkeypatch.setattr(access, "_transposed_pointers", in_pairs)
    with pytest.raises(FalseHint, match=r"max_contiguous: \[1, 2\] is false along axis 1"):
        torch.ops.gems.kron(t.normal(9, 8), t.normal(5, 96)[:, ::2])


def test_a_masked_element_is_held_to_the_hint_too():
    offsets = tl.where(tl.arange(0, 2) == 0, 0, -1)[:, None] + tl.arange(0, 4)[None, :]
    with pytest.raises(FalseHint, match="multiple_of"):
        access.load(fp32_at(64), offsets, offsets < -9, 4)


@each(
    "in_place_of_the_wait, complaint",
    [
        (lambda launch: None, "touches memory before its wait"),
        (lambda launch: stream.launch_dependents(launch), "launches dependents before its wait"),
    ],
)
def test_a_program_must_wait_first(in_place_of_the_wait, complaint, monkeypatch):
    monkeypatch.setattr(stream, "wait_for_stream", in_place_of_the_wait)
    with pytest.raises(AssertionError, match=complaint):
        torch.ops.gems.bmm(t.normal(1, 2, 2), t.normal(1, 2, 2))
