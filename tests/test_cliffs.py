"""Each known cliff gets the kind of candidate that avoids it, at the built-in prices."""

from functools import partial

import pytest
import torch

from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import candidates
from support.launches import on_a_whole_gpu
from support.plans import empty, kernels, planned

each = pytest.mark.parametrize
ops = torch.ops.gems
pytestmark = [on_a_whole_gpu, pytest.mark.skipif(ARCH != 90, reason="the prices are Hopper's")]


@each(
    "operand",
    [
        lambda: empty(768, 768, 16).permute(2, 0, 1),
        lambda: empty(16, 768, 1536)[..., ::2],
        lambda: empty(16, 768, 1).expand(-1, -1, 768),
        lambda: empty().expand(16, 768, 768),
    ],
)
def test_an_operand_with_no_unit_stride_is_packed(operand):
    assert kernels("bmm", operand(), empty(16, 768, 768))[0] == "pack"
    first, second = planned("bmm", empty(16, 768, 768), operand())
    assert first.kernel == "pack" and not second.constants.get("STRIDED")


@each("dtype, batches, length", [(t.f32, 1024, 128), (t.bf16, 16384, 768)])
def test_a_batch_of_dot_products(dtype, batches, length):
    a, b = empty(batches, 1, length, dtype=dtype), empty(batches, length, 1, dtype=dtype)
    assert kernels("bmm", a, b) == ["matmul_dots"]


def test_a_shared_matrix_by_many_vectors_is_one_product():
    matrices = empty(1024, 1024).expand(512, -1, -1)
    assert kernels("bmm", matrices, empty(512, 1024, 1)) == ["matmul_tma"]


def test_a_gather_of_many_dimensions_is_two_launches():
    source = empty(*[2] * 22, dtype=t.f32).permute(*range(22)[::-1])
    assert kernels("gather", source, 0, empty(*[2] * 22, dtype=t.i64)) == ["pack", "gather"]


def test_tiny_complex_factors_and_rows():
    (kron,) = planned("kron", empty(35, 2, 37, 2, dtype=t.c64), empty(8, 44, 7, 1, dtype=t.c64))
    assert (kron.kernel, kron.index32) == ("kron_flat", True)
    assert kernels("mv", empty(2**23, 3, dtype=t.c64), empty(3, dtype=t.c64)) == ["matmul_tiny"]


@each("dtype", [t.bf16, t.f64, t.c64, t.i32])
@each("layout", [lambda x: x, lambda x: x[0], torch.t, lambda x: x.new_empty(2048, 2056)[:, 8:]])
def test_addkron_with_a_tiny_second_factor(layout, dtype):
    addend = layout(empty(2048, 2048, dtype=dtype))
    last = planned("addkron", addend, empty(1024, 1024, dtype=dtype), empty(2, 2, dtype=dtype))[-1]
    assert (last.kernel, last.index32) == ("kron_flat", True)


def gradient_call(shape, dim, picks, stored=None, dtype=t.bf16):
    index = empty(*stored or picks, dtype=t.i64).expand(picks)
    like = empty(dtype=dtype).expand(shape)
    return partial(ops.gather_backward, empty(*picks, dtype=dtype), like, dim, index, False)


def test_the_gradient_of_many_short_lines_with_one_index_each():
    call = gradient_call((1520640, 15), 1, (1520640, 1), dtype=t.f32)
    assert kernels("gather_backward", *call.args) == ["scatter_fill", "scatter"]


def test_the_gradient_of_whole_rows_is_written_once():
    call = gradient_call((2**16, 1024), 0, (2**16, 1024), (2**16, 1))
    assert kernels("gather_backward", *call.args)[-1] == "scatter_rows"


LARGE_GRADIENTS = [
    ((2048, 128256), 1, (2048, 32), None),
    ((2048, 128256), 1, (2048, 8192), None),
    ((128256, 2048), 0, (8192, 2048), (8192, 1)),
    ((128256, 2048), 0, (32, 2048), None),
    ((2**28,), 0, (2**18,), None),
]


@each("shape, dim, picks, stored", LARGE_GRADIENTS)
def test_a_large_16_bit_gradient_takes_a_tenth_more_memory_at_most(shape, dim, picks, stored):
    call = gradient_call(shape, dim, picks, stored)
    result_bytes = 2 * torch.Size(shape).numel()
    assert candidates(call)[0].scratch_bytes <= 0.1 * result_bytes
    if ON_GPU:
        call.args[3].untyped_storage().fill_(0)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        assert torch.cuda.max_memory_allocated() - before <= 1.1 * result_bytes
