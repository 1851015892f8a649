import pytest
import torch

from gems import _C
from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import candidates
from support.compare import assert_equal, assert_slices, exactly
from support.contract import each
from support.launches import on_a_whole_gpu
from support.processes import python
from support.products import BatchedProductContract
from support.tensors import f16

bmm = torch.ops.gems.bmm


def shapes(batches, rows, size_k, columns):
    return (batches, rows, size_k), (batches, size_k, columns)


class TestBmm(BatchedProductContract):
    name = "bmm"
    shapes = staticmethod(shapes)
    odd = shapes(3, 19, 37, 23)
    aligned = shapes(2, 64, 128, 32)
    large = shapes(24, 256, 256, 256)
    long_sums = shapes(2, 9, 4099 if ON_GPU else 515, 7)

    @pytest.mark.big
    @each(
        "sizes",
        [
            (4_203, 1024, 1024, 8),
            (4_203, 1024, 16, 1024),
            (4_203, 1023, 9, 1023),
            (1, 65_544, 8, 65_544),
            (1, 65_545, 9, 65_543),
            (1, 65_544, 65_544, 8),
            (4_203, 1024, 1024, 1),
            (2**29 + 3, 3, 2, 3),
        ],
    )
    def test_more_than_2_to_the_32_elements(self, sizes):
        a, b = self.sized(sizes, f16)
        result = bmm(a, b)
        if len(a) > 1:
            assert_slices(result, lambda s: exactly(torch.bmm, a[s], b[s]), assert_equal, width=1)
        else:
            assert_slices(result[0], lambda s: exactly(torch.mm, a[0, s], b[0]), assert_equal)


def error(product, a, b):
    """The largest, in units of what one term of the sum is worth."""
    a64, b64 = a.double(), b.double()
    scale = torch.bmm(a64.abs(), b64.abs())
    return ((product(a, b).double() - torch.bmm(a64, b64)).abs() / scale).max().item()


@pytest.mark.usefixtures("must_launch")
class TestFp32:
    """It runs on bf16 tensor cores, yet must be as exact as fused multiply-adds."""

    @pytest.fixture
    def split(self, launches):
        """A plan might prefer fused multiply-adds for so small a product."""
        symbol = "gems_matmul_f32_nn_32x32x32_sss"
        _C.force(symbol)
        yield
        assert symbol in launches

    @each("positive", [False, True])
    @each("size_k", [64, 16_384 if ON_GPU else 1024])
    def test_as_exact_as_pytorch(self, size_k, positive):
        """With terms of one sign, truncation in the tensor cores would add up."""
        inputs = [t.normal(*shape) for shape in shapes(2, 128, size_k, 128)]
        a, b = (x.abs() if positive else x for x in inputs)
        assert error(bmm, a, b) <= max(error(torch.bmm, a, b), 4 * torch.finfo().eps)

    @each(
        "scales", [(1e37, 1e-3), (1e-3, 1e37), (1e-36, 1e30), (1e30, 1e-40), (1e15, 1e15)], ids=str
    )
    def test_at_the_ends_of_the_range(self, scales, split):
        inputs = [
            t.normal(*shape)
            for shape in (shapes(2, 70, 96, 70) if ON_GPU else shapes(1, 30, 64, 30))
        ]
        a, b = ((x.double() * scale).float() for x, scale in zip(inputs, scales, strict=True))
        assert error(bmm, a, b) < 4 * torch.finfo().eps

    def test_the_largest_value_stays_finite(self, split):
        a = t.full(torch.finfo().max, 1, 64, 64).tril_().triu_()
        b = t.full(1e-3, 1, 64, 64)
        assert_equal(bmm(a, b), exactly(torch.bmm, a, b))

    def test_results_may_be_denormal(self, split):
        a, b = (t.whole(*shape) * 2.0**-72 for shape in shapes(2, 64, 64, 64))
        assert_equal(bmm(a, b), exactly(torch.bmm, a, b))


@on_a_whole_gpu
@each("dtype, name", [(t.f16, "fp16"), (t.bf16, "bf16")])
@each("columns", [1, 64])
def test_k_is_not_split_where_pytorch_forbids_it(dtype, name, columns):
    settings, setting = torch.backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction"
    a, b = (t.junk(*shape, dtype=dtype) for shape in shapes(1, 16, 16384, columns))

    def labels():
        return " ".join(x.label for x in candidates(lambda: bmm(a, b)))

    assert "splits" in labels()
    try:
        setattr(settings, setting, (False, False))
        assert "splits" not in labels()
    finally:
        setattr(settings, setting, (False, True))


def test_tf32_only_where_pytorch_allows_it():
    """Each in a process of its own: PyTorch refuses a mix of the two spellings."""
    settings = {
        "pass": False,
        "torch.backends.cuda.matmul.allow_tf32 = True": True,
        "torch.set_float32_matmul_precision('high')": True,
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'": True,
        "torch.backends.fp32_precision = 'tf32'": True,
        "torch.backends.cuda.matmul.fp32_precision = 'ieee'": False,
        "torch.backends.fp32_precision = 'tf32'; os.environ['NVIDIA_TF32_OVERRIDE'] = '0'": False,
    }
    script = f"""
import multiprocessing, os, torch, gems
from gems import _C

def check(setting, tf32):
    exec(setting)
    if torch.cuda.is_available():
        a, b = torch.randn(2, 8, 512, 512, device="cuda")
        want = a.double() @ b.double()
        error = (torch.ops.gems.bmm(a, b) - want).norm() / want.norm()
        assert (1e-5 < error < 3.5e-4) if tf32 else error < 1e-6, error
    else:
        _C.set_hook(print, 2, {ARCH}, 2**17 + 2**16)
        a, b = torch.empty(2, 8, 512, 512)
    assert ("tf32" in gems.explain("bmm", a, b)) == tf32

for setting, allowed in {settings}.items():
    child = multiprocessing.get_context("fork").Process(
        target=check, args=(setting, allowed and {ARCH == 90})
    )
    child.start()
    child.join()
    assert child.exitcode == 0, setting
"""
    python("-c", script)
