"""CPU tensors, for which gems has no kernels."""

from functools import partial

import pytest
import torch

from gems import _C
from support import tensors as t
from support.compare import assert_close, references, with_gradients

CASES = [
    ("kron", (2, 3, 4), (5, 2)),
    ("kron", (), ()),
    ("kron", (3, 1), (1, 4)),
    ("outer", (5,), (7,)),
    ("mv", (5, 7), (7,)),
    ("bmm", (2, 5, 7), (2, 7, 3)),
]


@pytest.fixture(autouse=True)
def no_hook(launches):
    _C.set_hook(None)


@pytest.mark.parametrize("dtype", [t.f32, t.bf16, t.c128])
@pytest.mark.parametrize("name, a, b", CASES)
def test_cpu_tensors_go_to_aten(name, a, b, dtype):
    op = getattr(torch.ops.gems, name)
    inputs = [t.whole(*shape, dtype=dtype).cpu() for shape in (a, b)]
    inputs[0] = t.column_major(inputs[0]).cpu()

    def cotangent(*shape, dtype):
        return t.whole(*shape, dtype=dtype).cpu()

    want = with_gradients(getattr(references, name), inputs, cotangent)
    assert_close(with_gradients(op, inputs, cotangent), want)
    assert_close(op(*inputs, out=torch.empty(0, dtype=dtype)), want[0])


def test_baddbmm_on_the_cpu():
    inputs = [torch.randn(shape) for shape in [(2, 5, 3), (2, 5, 7), (2, 7, 3)]]
    functions = (partial(f, beta=2, alpha=3) for f in (torch.ops.gems.baddbmm, torch.baddbmm))
    got, want = (with_gradients(f, inputs, torch.randn) for f in functions)
    assert_close(got, want)
    assert_close(torch.ops.gems.baddbmm_(*inputs, beta=2, alpha=3), want[0])
    with torch.autocast("cpu"):
        assert torch.ops.gems.baddbmm(*inputs).dtype == t.bf16


@pytest.mark.parametrize("dtype", [t.f32, t.bf16, t.c64, t.c128])
def test_gather_on_the_cpu(dtype):
    inputs = torch.randn(3, 5, dtype=dtype), torch.randint(5, (2, 9), dtype=t.i32)

    def along_rows(function):
        return with_gradients(lambda x, index: function(x.conj(), 1, index), inputs, torch.randn)

    assert_close(along_rows(torch.ops.gems.gather), along_rows(torch.gather))
    assert torch.ops.gems.gather(inputs[0].real.to(torch.float8_e5m2), 1, inputs[1]).shape == (2, 9)
    for bad in (-1, 5):
        with pytest.raises(RuntimeError, match=r"(?s)out of bounds.*in gems::gather"):
            torch.ops.gems.gather(inputs[0], 1, inputs[1].fill_(bad))
        for sparse in (False, True):
            with pytest.raises(RuntimeError, match="gems::gather_backward"):
                torch.ops.gems.gather_backward(torch.ones(2, 9), inputs[0], 1, inputs[1], sparse)


def test_an_expanded_int32_index_on_the_cpu():
    """torch 2.11's CPU kernels read such an index as int64."""
    table, index = torch.randn(448, 64), torch.randint(448, (300, 1), dtype=t.i32).expand(-1, 64)
    got, want = (
        with_gradients(lambda x, f=f: f(x, 0, index), [table], torch.randn)
        for f in (torch.ops.gems.gather, references.gather)
    )
    assert_close(got, want)


@pytest.mark.parametrize("name", ["kron", "outer"])
def test_cpu_operands_are_cast_first(name):
    threes, single = torch.full((5,), 3, dtype=t.f16), torch.tensor([2049], dtype=t.i32)
    assert getattr(torch.ops.gems, name)(threes, single).unique() == 3 * 2048


def test_cpu_tensors_get_our_checks():
    with pytest.raises(RuntimeError, match="gems::mv: size mismatch"):
        torch.ops.gems.mv(torch.ones(2, 3), torch.ones(2))
