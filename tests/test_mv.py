import itertools
import math
import random

import pytest
import torch

from support import ON_GPU
from support import tensors as t
from support.compare import assert_close, assert_equal, assert_slices, with_gradients
from support.contract import Contract, each
from support.tensors import bf16, c64, c128, changed, f16, f32, f64, i32

mv = torch.ops.gems.mv


def shapes(rows, columns):
    return (rows, columns), (columns,)


class TestMv(Contract):
    name = "mv"
    odd = shapes(67, 37)
    aligned = shapes(128, 256)
    large = shapes(100_003, 48)
    long_sums = shapes(33, 4099)

    @each("layout", [t.embedded, t.transposed])
    @each("dtype", [f32, f16])
    @each("sizes", [(1, 1), (1, 61), (61, 1), (1031, 257), (13, 1187), (1, 20_000), (8, 20_000)])
    def test_sizes(self, sizes, dtype, layout):
        self.check_values(changed(self.inputs(shapes(*sizes), dtype), 0, layout))

    @pytest.mark.gpu
    @each("layout", [t.embedded, t.transposed])
    @each("sizes", [(8_400_017, 2), (3, 1_000_003), (64, 1_000_000)])
    def test_long(self, sizes, layout):
        inputs = self.inputs(shapes(*sizes), make=t.whole)
        self.check_values(changed(inputs, 0, layout), assert_equal)

    @each("seed", range(400 if ON_GPU else 40))
    def test_random_shapes_and_layouts(self, seed):
        draw = random.Random(seed)
        bits = 22 if ON_GPU else 16
        row_bits = draw.uniform(0, bits)
        sizes = (2**row_bits, 2 ** draw.uniform(0, bits - row_bits))
        unit = draw.choice([1, 8])
        rows, columns = (unit * math.ceil(size / unit) for size in sizes)
        dtype = draw.choice(t.INEXACT)
        inputs = self.inputs(shapes(rows, columns), dtype, t.whole)
        inputs = [
            draw.choice((t.embedded, t.transposed, draw.choice(t.LAYOUTS)))(x) for x in inputs
        ]
        out = draw.choice(t.WRITABLE)(t.junk(rows, dtype=dtype))
        want = torch.mv(*(x.to(c128 if dtype.is_complex else f64) for x in inputs)).to(dtype)
        assert_equal(mv(*inputs, out=out), want)

    @each("dtype", t.FLOATS)
    def test_special_values(self, dtype):
        for value, which in itertools.product((math.nan, math.inf, -math.inf, -0.0), (0, 1)):
            inputs = self.inputs(dtype=dtype, make=t.whole)
            inputs[which].view(-1)[-1] = value
            self.check_values(inputs, assert_equal)
        matrix, vector = self.inputs(dtype=dtype, make=t.whole)
        smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        want = (torch.mv(matrix.double(), vector.double()) * smallest).to(dtype)
        assert_equal(mv((matrix.double() * smallest).to(dtype), vector), want)

    @each("dtype", [f32, f64, c64, c128])
    @each("which", [0, 1])
    def test_full_precision(self, dtype, which):
        """Low bits that TF32 would drop from fp32, or fp32 from fp64. The true sums are exact."""
        low = 2.0**-12 if dtype in (f32, c64) else 2.0**-40
        inputs = self.inputs(shapes(64, 96), dtype, t.whole)
        inputs[which] += low * t.whole(*inputs[which].shape, dtype=dtype)
        self.check_gradients(inputs, t.whole, check=assert_equal)

    @each("dtype", [f16, bf16])
    @each("layout", [t.embedded, t.transposed])
    def test_16_bit_products_are_summed_in_fp32(self, dtype, layout):
        """1 + 64 + ... + 64 - 64 - ... - 64: a 16-bit sum loses the 1."""
        matrix = t.full(8, 5, 4097, dtype=dtype)
        matrix[:, 0], matrix[:, 2049:] = 1 / 8, -8
        assert_equal(mv(layout(matrix), t.full(8, 4097, dtype=dtype)), t.full(1, 5, dtype=dtype))

    @pytest.mark.gpu
    @each("layout", [t.sliced, t.misaligned, t.expanded_last])
    def test_a_large_matrix_with_an_awkward_vector(self, layout):
        inputs = self.inputs(shapes(4096, 2048), make=t.whole)
        self.check_values(changed(inputs, 1, layout), assert_equal)

    def test_a_long_row_is_split_across_programs(self, launches):
        self.check_values(self.inputs(shapes(1, 100_000), make=t.whole), assert_equal)
        assert (launches.kernels[-1], launches.variants[-1].dtype) == ("reduce_partials", t.f32)

    @each("view", [t.transposed, t.padded, t.misaligned, t.sliced, t.conj, t.neg, t.neg_conj])
    def test_the_matrix_is_never_copied(self, view):
        matrix, vector = self.inputs(self.aligned, c64)
        matrix = view(matrix)
        with torch.profiler.profile(profile_memory=True) as profile:
            result = mv(matrix, vector)
        sizes = [max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events()]
        assert 0 < max(sizes) < matrix.nbytes / 4
        assert_close(result, torch.mv(matrix, vector))

    def test_the_backward_runs_on_our_kernels(self, launches):
        with_gradients(mv, self.inputs(self.aligned))
        assert sum(x in ("mv", "matmul_dots", "matmul_tiny") for x in launches.kernels) == 2
        assert {"kron_tiled", "kron_flat"} & {*launches.kernels}

    @pytest.mark.big
    @each("sizes", [(70_001, 32_771), (65_544, 65_544)])
    def test_more_than_2_to_the_31_elements(self, sizes):
        stored = t.whole(*sizes, dtype=f16)
        for matrix in (stored, stored.T):
            vector = t.whole(matrix.shape[1], dtype=f16)

            def compute(rows, matrix=matrix, vector=vector):
                return torch.mv(matrix[rows].float(), vector.float()).half()

            assert_slices(mv(matrix, vector), compute, assert_equal, width=16)


@each("sizes", [(0, 4), (0, 0), (9, 0)])
@each("dtype", [f32, f16])
def test_empty(sizes, dtype):
    inputs = [t.normal(*shape, dtype=dtype) for shape in shapes(*sizes)]
    zeros = [t.full(0, *shape, dtype=dtype) for shape in (sizes[:1], *shapes(*sizes))]
    assert_equal(with_gradients(mv, inputs), zeros)
    assert_equal(mv(*inputs, out=t.junk(sizes[0], dtype=dtype)), zeros[0])


def refused(error, message, *inputs, out_dtype=f32):
    out = t.junk(7, dtype=out_dtype)
    for kwargs in ({}, {"out": out})[out_dtype != f32 :]:
        with pytest.raises(error, match=f"gems::mv: {message}"):
            mv(*inputs, **kwargs)
    assert_equal(out, t.junk(7, dtype=out_dtype))


@each(
    "matrix, vector", [((4, 3), (3, 1)), ((4, 3), ()), ((3,), (3,)), ((2, 4, 3), (3,)), ((), (3,))]
)
def test_bad_ranks(matrix, vector):
    refused(RuntimeError, "expected a matrix and a vector", t.normal(*matrix), t.normal(*vector))


def test_what_aten_throws_names_the_operator():
    with pytest.raises(RuntimeError, match=r"(?s)overflow.*in gems::mv"):
        mv(t.junk(2**62, 0), t.junk(0))


@each("length", [1, 4])
def test_bad_sizes(length):
    message = rf"size mismatch, got matrix \(4, 3\) and vector \({length}\)"
    refused(RuntimeError, message, t.normal(4, 3), t.normal(length))


@each("pair", [(f32, f64), (f32, f16), (f16, bf16), (f32, c64)])
def test_mixed_dtypes(pair):
    for a, b in (pair, pair[::-1]):
        refused(RuntimeError, "expected one dtype", t.normal(4, 3, dtype=a), t.normal(3, dtype=b))


@each("dtype", t.INTEGRAL)
def test_integers(dtype):
    inputs = [t.normal(*shape, dtype=dtype) for shape in shapes(4, 3)]
    refused(NotImplementedError, "not implemented for dtype", *inputs)


@each("pair", [(f32, f64), (f32, f16), (f32, c64), (f16, bf16), (f32, i32)])
def test_out_of_another_dtype(pair):
    inputs = [t.normal(*shape, dtype=pair[0]) for shape in shapes(4, 3)]
    refused(RuntimeError, "expected out of dtype", *inputs, out_dtype=pair[1])
