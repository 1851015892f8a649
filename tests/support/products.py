"""What the matrix products must do. Sizes are (batches, rows, K, columns)."""

import itertools
import math
import random

import pytest
import torch

import gems
from gems import _C
from support import ON_GPU
from support import tensors as t
from support.compare import assert_close, assert_equal, exactly
from support.contract import Contract, each
from support.tensors import bf16, c64, c128, changed, f16, f32, f64, i32

EDGES = [(1, 1, 1, 1), (1, 1, 67, 1), (3, 1, 17, 131), (3, 131, 17, 1), (2, 5, 3, 7)]
EDGES += [(2, 131, 257, 67), (2, 40, 1, 56), (2, 1, 5000, 3)]
EMPTY = [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 4, 0), (0, 0, 0, 0), (3, 17, 0, 5), (3, 1, 0, 1)]


class MatrixContract(Contract):
    @pytest.fixture
    def must_launch(self, launches):
        """But for the wide dtypes, whose larger products are cuBLAS's. Their oracle's are not."""
        yield
        assert launches or self.reaches_cublas

    reaches_cublas = False

    def inputs(self, shapes=None, dtype=f32, make=t.normal):
        self.reaches_cublas |= dtype.itemsize > 4
        return super().inputs(shapes, dtype, make)


class BatchedProductContract(MatrixContract):
    @staticmethod
    def shapes(batches, rows, size_k, columns):
        raise NotImplementedError

    def sized(self, sizes, dtype=f32, make=t.whole):
        return self.inputs(self.shapes(*sizes), dtype, make)

    def check_exactly(self, inputs, out=None):
        got = self.op(*inputs) if out is None else self.op(*inputs, out=out)
        assert_equal(got, exactly(self.oracle, *inputs))

    @each("dtype", t.INEXACT)
    @each("sizes", EDGES)
    def test_sizes(self, sizes, dtype):
        self.check_exactly(self.sized(sizes, dtype))

    @each("sizes", [(1, 3, 300, 37), (1, 37, 300, 3)])
    @each("layout", t.WRITABLE)
    def test_a_few_rows_or_columns_as_a_batch_of_vectors(self, sizes, layout, launches):
        _C.force("gems_mv_f32_general", programs_per_sm=64)
        out = layout(t.junk(1, sizes[1], sizes[3]))
        self.check_exactly([layout(x) for x in self.sized(sizes)], out)
        assert launches[0] == "gems_mv_f32_general" and launches.kernels[1] == "reduce_partials"

    @pytest.mark.gpu
    @each("dtype", [f16, bf16, f32])
    @each("sizes", [(2, 512, 384, 640), (1, 521, 389, 647), (70_001, 2, 3, 4), (66_001, 24, 8, 40)])
    def test_many_tiles_and_batches(self, sizes, dtype):
        self.check_gradients(self.sized(sizes, dtype), t.whole)

    @pytest.mark.gpu
    @each("sizes", [(1, 8_400_017, 2, 2), (1, 2, 2, 8_400_017), (2, 3, 200_003, 2)])
    def test_long(self, sizes):
        self.check_exactly(self.sized(sizes))

    @each("seed", range(600 if ON_GPU else 60))
    def test_random_shapes_and_layouts(self, seed):
        draw = random.Random(seed)
        unit, most = draw.choice([1, 8]), 10 if ON_GPU else 7
        lengths = [unit * math.ceil(2 ** draw.uniform(0, most) / unit) for _ in range(3)]
        sizes = [draw.randint(1, 3), *(draw.choice([1, *[n] * 7]) for n in lengths)]
        dtype = draw.choice([*t.INEXACT, f16, bf16, f32])
        usual = (t.embedded, t.transposed) * 2
        inputs = [
            draw.choice((*usual, draw.choice(t.LAYOUTS)))(x) for x in self.sized(sizes, dtype)
        ]
        out = t.junk(sizes[0], sizes[1], sizes[3], dtype=dtype)
        self.check_exactly(inputs, draw.choice((*usual, draw.choice(t.WRITABLE)))(out))

    def test_empty_and_zero_k(self):
        for sizes, dtype in itertools.product(EMPTY, (f32, f16, c128)):
            inputs = self.sized(sizes, dtype)
            self.check_gradients(inputs, t.whole, check=assert_equal)
            self.check_exactly(inputs, t.junk(sizes[0], sizes[1], sizes[3], dtype=dtype))

    @each("dtype", t.FLOATS)
    @each("sizes", [(3, 19, 37, 23), (2, 64, 128, 64), (5, 3, 3, 3)])
    def test_special_values(self, sizes, dtype):
        for value, which in itertools.product((math.nan, math.inf, -math.inf, -0.0), self.operands):
            inputs = self.sized(sizes, dtype)
            inputs[which].view(-1)[-1] = value
            self.check_exactly(inputs)
        smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        *scaled, last = self.sized(sizes, dtype)
        self.check_exactly([*((x.double() * smallest).to(dtype) for x in scaled), last])

    @each("dtype", [f32, f64, c64, c128])
    def test_full_precision(self, dtype, data):
        """Low bits that TF32 would drop from fp32, or fp32 from fp64. The true sums are exact."""
        low = 2.0**-12 if dtype in (f32, c64) else 2.0**-40
        inputs = self.sized((2, 64, 96, 64), dtype)
        inputs[data] += low * t.whole(*inputs[data].shape, dtype=dtype)
        self.check_gradients(inputs, t.whole, check=assert_equal)

    @each("dtype", [f16, bf16])
    @each("sizes", [(2, 5, 4097, 3), (2, 64, 4097, 64), (2, 1, 4097, 3)])
    def test_16_bit_products_are_summed_in_fp32(self, sizes, dtype):
        """1 + 64 + ... + 64 - 64 - ... - 64: a 16-bit sum loses the 1."""
        inputs = [x.fill_(8) for x in self.sized(sizes, dtype)]
        inputs[-2][..., 0], inputs[-2][..., 2049:] = 1 / 8, -8
        self.check_exactly(inputs)

    @each("sizes", [(2, 9, 17, 5), (3, 2, 3, 2), (2, 1, 70, 33), (2, 33, 70, 1)])
    def test_adjoint_operands(self, sizes):
        for which in (*self.operands, "all"):
            self.check_exactly(
                changed(self.sized(sizes, c64), which, lambda x: t.transposed(x).conj())
            )

    @each("rows", [1, 24])
    def test_a_matrix_that_every_batch_shares(self, rows):
        for which, layout in itertools.product((-2, -1), (t.embedded, t.padded, t.channels_last)):
            inputs = [layout(x) for x in self.sized((5, rows, 32, 48), f16)]
            inputs[which] = t.expanded_first(inputs[which])
            self.check_gradients(inputs, t.whole, check=assert_equal)

    @each("dtype", [bf16, f32])
    def test_nothing_is_copied(self, dtype, launches):
        """Queries and keys from one packed buffer, forward and backward."""
        *bias, _, _ = self.sized((4, 128, 64, 128), dtype)
        packed = t.whole(128, 4, 3, 64, dtype=dtype).permute(2, 1, 0, 3)
        inputs = [*bias, packed[0].requires_grad_(), packed[1].mT.requires_grad_()]
        grad = t.whole(4, 128, 128, dtype=dtype)
        with torch.profiler.profile() as profile:
            got = torch.autograd.grad(self.op(*inputs), inputs[-2:], grad)
        assert not {"aten::copy_", "aten::mul", "aten::bmm"} & {e.name for e in profile.events()}
        assert len(launches) == 3
        assert got[1].mT.is_contiguous()
        assert_close(got, torch.autograd.grad(self.oracle(*inputs), inputs[-2:], grad))

    @each("sizes", [(5, 3, 4, 2), (2, 1, 70, 33), (2, 33, 70, 1)])
    def test_wide_dtypes_on_our_own_kernels(self, sizes, combinations, launches):
        """At the other tests' sizes they are cuBLAS's. The low bits need the dtype's precision."""
        views = t.embedded, t.transposed, t.sliced, t.conj, t.neg
        for dtype, view, data in combinations((f64, c64, c128), views, self.operands):
            low = 2.0**-12 if dtype == c64 else 2.0**-40
            inputs = self.sized(sizes, dtype)
            inputs[data] = view(inputs[data] + low * t.whole(*inputs[data].shape, dtype=dtype))
            launches.clear()
            self.check_values(inputs, assert_equal)
            assert launches
            self.check_gradients(inputs, t.whole, check=assert_equal)

    @each("dtype", [f64, c64, c128])
    def test_only_larger_wide_matrices_go_to_cublas(self, dtype):
        def explained(*sizes):
            return gems.explain(self.name, *self.sized(sizes, dtype))

        assert explained(2, 512, 512, 512).startswith("cuBLAS")
        for sizes in [(2, 1, 640, 64), (2, 64, 640, 1), (99, 3, 3, 3), (2, 64, 0, 64)]:
            assert explained(*sizes).startswith("gems_")

    def refused(self, error, message, inputs, out_dtype=f32, **kwargs):
        out = t.junk(7, dtype=out_dtype)
        for extra in ({}, {"out": out})[out_dtype != f32 :]:
            with pytest.raises(error, match=f"gems::{self.name}: {message}"):
                self.op(*inputs, **kwargs, **extra)
        assert_equal(out, t.junk(7, dtype=out_dtype))

    def test_bad_shapes(self):
        *bias, a, b = inputs = self.sized((2, 3, 4, 5))
        self.check_exactly(inputs)
        for shape in [(), (4,), (3, 4), (1, 2, 3, 4)]:
            for pair in [(t.normal(*shape), b), (a, t.normal(*shape))]:
                self.refused(RuntimeError, "expected two 3-D batches", [*bias, *pair])
        for shape in [(1, 3, 4), (3, 3, 4)]:
            self.refused(RuntimeError, "batch size mismatch", [*bias, t.normal(*shape), b])
        for size_k in (0, 1, 6):
            message = rf"size mismatch, cannot multiply shapes \(2, 3, {size_k}\) and \(2, 4, 5\)"
            self.refused(RuntimeError, message, [*bias, t.normal(2, 3, size_k), b])

    def test_bad_dtypes(self):
        self.check_exactly(self.sized((2, 3, 4, 5)))
        pairs = [(f32, f64), (f32, f16), (f16, bf16), (f32, c64), (f32, i32)]
        for dtype, other in pairs:
            inputs = self.sized((2, 3, 4, 5), dtype)
            self.refused(RuntimeError, "expected out of dtype", inputs, out_dtype=other)
            for which in self.operands:
                mixed = [x.to(other) if i == which else x for i, x in enumerate(inputs)]
                self.refused(RuntimeError, "expected one dtype", mixed)
        for dtype in t.INTEGRAL:
            inputs = self.sized((2, 3, 4, 5), dtype, t.normal)
            self.refused(NotImplementedError, "not implemented for dtype", inputs)
