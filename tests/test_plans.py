"""Which kernels the plans choose, and gems.explain, which shows it."""

import types

import pytest
import torch

import gems
from gems import _C
from support import DEVICE, ON_GPU
from support import tensors as t
from support.compare import assert_equal

ops = torch.ops.gems


def empty(*shape, dtype=t.bf16):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize(
    "op, a, b, expected",
    [
        ("kron", (16, 16), (192, 192), "kron_tiled_bf16_16x256,"),
        ("kron", (32, 32, 1, 1), (40, 40, 3, 3), "kron_tiled_bf16_16x256,"),
        ("kron", (2, 2), (512, 512), "kron_tiled_bf16_4x1024,"),
        ("kron", (4, 8, 2, 4), (4, 8, 16, 32), "kron_tiled_bf16_16x256_rank4,"),
        ("kron", (127, 127), (31, 31), "kron_flat_bf16,"),
        ("kron", (1024, 1024), (2, 2), "kron_flat_bf16,"),
        ("kron", (3, 3), (1001, 1001), "kron_tiled_bf16_4x512_scalar,"),
        ("kron", (256, 256), (128, 128), "kron_tiled_bf16_16x256_wide,"),
        ("outer", (4096,), (1024,), "kron_tiled_bf16_16x256,"),
        ("outer", (64,), (32,), "kron_tiled_bf16_128x32,"),
        ("outer", (4095,), (1023,), "kron_flat_bf16,"),
        ("mv", (4096, 4096), (4096,), "mv_bf16_rows_1x4096,"),
        ("mv", (4095, 4095), (4095,), "mv_bf16_rows_4x512_scalar,"),
    ],
)
def test_one_launch_of_the_variant_meant_for_the_shape(op, a, b, expected):
    (line,) = gems.explain(op, empty(*a), empty(*b)).splitlines()
    assert line.startswith(f"gems_{expected}")


def test_a_column_major_matrix_gets_its_own_kernel():
    assert "_columns_" in gems.explain("mv", empty(4096, 4096).T, empty(4096))


def test_a_strided_vector_does_not_slow_a_large_matrix():
    matrix = empty(4096, 4096)
    assert gems.explain("mv", matrix, empty(8192)[::2]) == gems.explain("mv", matrix, empty(4096))


@pytest.mark.big
def test_scratch_may_outgrow_a_narrow_variants_inputs():
    """An expanded gradient spans one element, however many partial sums it makes."""
    a, b = t.full(1, 2**29, 1, dtype=t.bf16), t.full(1, 33, dtype=t.bf16)
    grad = t.full(1, dtype=t.bf16).expand(2**29, 33)
    a_grad, b_grad = ops._kron_backward(grad, a, b, a.shape, b.shape)
    assert (a_grad == 33).all() and (b_grad == 2**29).all()


def test_a_forced_variant_is_not_taken_against_its_guards(launches):
    _C.force("gems_kron_tiled_f32_16x128")
    a, b = t.whole(4, 4), t.whole(8, 8)
    assert_equal(ops.kron(a, b, out=t.misaligned(t.junk(32, 32))), torch.kron(a, b))
    ops.kron(a, b)
    assert [symbol == "gems_kron_tiled_f32_16x128" for symbol in launches] == [False, True]


@pytest.mark.parametrize("op", ["kron", "gems::kron", ops.kron, ops.kron.default, ops.kron.out])
def test_explain_names_what_the_call_launches_and_runs_nothing(op, launches):
    a, b = t.normal(4, 4).requires_grad_(), t.normal(8, 8)
    text = gems.explain(op, a, b)
    assert not launches
    ops.kron(a, b)
    assert [line.split(",")[0] for line in text.splitlines()] == launches


@pytest.mark.parametrize("shape, dtype", [((0,), t.f32), ((3, 4), t.f32), ((3, 4), t.f64)])
def test_explain_leaves_out_alone(shape, dtype):
    out = t.junk(*shape, dtype=dtype)
    assert gems.explain("outer", t.normal(3), t.normal(4), out=out).startswith("gems_")
    assert out.shape == shape and out.isnan().all() and out._version == 0


def test_explain_says_when_no_kernel_runs():
    _C.set_hook(None)
    assert gems.explain("kron", empty(0), empty(3)).startswith("no kernel" if ON_GPU else "ATen")
    assert gems.explain("kron", torch.ones(2), torch.ones(2)).startswith("ATen")


@pytest.mark.parametrize("op", ["cross", "name", torch.kron, None])
def test_explain_refuses_other_operators(op):
    with pytest.raises(ValueError, match=r"gems\.explain: expected"):
        gems.explain(op, t.normal(2), t.normal(2))


def test_explain_raises_what_the_call_would(launches):
    with pytest.raises(RuntimeError, match="gems::mv: size mismatch"):
        gems.explain("mv", t.normal(2, 3), t.normal(2))
    with pytest.raises(RuntimeError, match="gems::mv: out= does not support"):
        gems.explain("mv", t.normal(2, 3), t.normal(3), out=t.normal(2).requires_grad_())
    ops.mv(t.normal(2, 3), t.normal(3))
    assert launches


@pytest.mark.skipif(ON_GPU, reason="edits a launch for the interpreter")
def test_the_mv_kernel_takes_a_batch():
    """No operator passes one, so a launch for the first matrix is widened to all."""
    from support import interpreter

    tensors = {"matrix": t.whole(3, 37, 20), "vector": t.whole(3, 20), "out": t.junk(3, 37)}
    matrix, vector, out = tensors.values()
    (launch,) = _C.rehearse(lambda: ops.mv(matrix[0], vector[0], out=out[0]))
    kernel, _ = interpreter.VARIANTS[launch.symbol]
    words, at = launch.words, {parameter.name: parameter.word for parameter in kernel.parameters}
    for name, tensor in tensors.items():
        words[at[name] + 1], words[at[f"{name}_batch_stride"]] = tensor.numel(), tensor.stride(0)
    grid = [3 * launch.grid[0], 1]
    interpreter.run(types.SimpleNamespace(symbol=launch.symbol, grid=grid, words=words))
    assert_equal(out, (matrix * vector[:, None]).sum(2))
