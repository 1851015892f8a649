"""Which kernels the plans choose, and gems.explain, which shows it."""

import pytest
import torch

import gems
from gems import _C
from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import avoiding, candidates
from support.compare import assert_equal
from support.launches import on_a_whole_gpu, stand_in
from support.placings import unbacked
from support.plans import empty, planned
from support.variants import VARIANTS

ops = torch.ops.gems
pytestmark = on_a_whole_gpu


def vectors(variant):
    """The elements in one access of a matmul variant's a, b and result."""
    return [variant.constants[f"{name}_VECTOR"] for name in ("A", "B", "OUT")]


@pytest.mark.skipif(ARCH != 90, reason="the prices are Hopper's")
@pytest.mark.parametrize(
    "op, a, b, expected",
    [
        ("kron", (16, 16), (192, 192), "kron_tiled_bf16_16x256"),
        ("kron", (32, 32, 1, 1), (40, 40, 3, 3), "kron_tiled_bf16_16x256"),
        ("kron", (2, 2), (2048, 2048), "kron_tiled_bf16_4x1024"),
        ("kron", (4, 8, 2, 4), (4, 8, 16, 32), "kron_tiled_bf16_16x256_rank4"),
        ("kron", (511, 511), (7, 7), "kron_flat_bf16"),
        ("kron", (1024, 1024), (2, 2), "kron_flat_bf16"),
        ("kron", (3, 3), (1001, 1001), "kron_odd_bf16_256"),
        ("outer", (4096,), (1024,), "kron_tiled_bf16_16x256"),
        ("outer", (2**17,), (32,), "kron_tiled_bf16_64x32"),
        ("outer", (16383,), (1023,), "kron_odd_bf16_256"),
        ("mv", (4096, 4096), (4096,), "mv_bf16_rows_4x1024"),
        ("mv", (4095, 4095), (4095,), "mv_bf16_rows_4x512_scalar"),
    ],
)
def test_one_launch_of_the_variant_meant_for_the_shape(op, a, b, expected):
    (variant,) = planned(op, empty(*a), empty(*b))
    assert variant.symbol == f"gems_{expected}"


@pytest.mark.parametrize(
    "a, b", [((127, 127), (101, 101)), ((4, 8, 16, 32),) * 2, ((128, 128), (128, 128))]
)
def test_ten_times_the_size_takes_the_same_variants(a, b):
    def symbols(times):
        x, y = empty(times * a[0], *a[1:]), empty(*b)
        grad = empty(*(m * n for m, n in zip(x.shape, b, strict=True)))
        calls = lambda: (ops.kron(x, y, out=grad), ops._kron_backward(grad, x, y, x.shape, b))  # noqa: E731
        return {launch.symbol for launch in _C.rehearse(calls)}

    assert symbols(10) == symbols(1)


SCALAR_ACCESSES = {"A_VECTOR": 1, "B_VECTOR": 1, "OUT_VECTOR": 1, "STRIDED": 0}
SCALAR_STORES = {"A_VECTOR": 8, "B_VECTOR": 8, "OUT_VECTOR": 1}
ANY_OPERANDS = {"A_VECTOR": 1, "B_VECTOR": 1, "STRIDED": 1, "B_TRANSPOSED": 0}
COLUMNS_32_BY_64 = {"BY_ROWS": 0, "BLOCK_K": 32, "BLOCK_M": 64, "VECTOR": 8, "UNROLL": 2}


def tile(m, n, k, **others):
    return {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, **others}


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
@pytest.mark.parametrize(
    "dtype, sizes, b_layout, kernel, facts",
    [
        (t.bf16, (4, 4096, 4096, 4096), "n", "matmul_tma", tile(128, 256, 64, TMA_STORE=1)),
        (t.bf16, (32, 2048, 128, 2048), "t", "matmul_tma", tile(128, 128, 64, TMA_STORE=1)),
        (t.f16, (16, 4096, 40, 4096), "t", "matmul_strips", tile(64, 256, 64, TMA_STORE=0)),
        (t.f16, (16, 2360, 24, 2360), "n", "matmul_tma", {"BLOCK_K": 64}),
        (t.bf16, (3500, 112, 112, 208), "n", "matmul_tma", {"BLOCK_M": 128}),
        (t.bf16, (10, 5125, 30, 5125), "t", "matmul", {"BLOCK_K": 16, **SCALAR_ACCESSES}),
        (t.bf16, (448, 1, 128, 512), "n", "mv", COLUMNS_32_BY_64),
        (t.f16, (64, 197, 64, 197), "t", "matmul", {"BLOCK_M": 64, **SCALAR_STORES}),
        (t.bf16, (512, 127, 127, 127), "n", "matmul", SCALAR_ACCESSES),
        (t.bf16, (256, 1, 128, 1023), "t", "mv", {"BY_ROWS": 1}),
        (t.f32, (96, 1024, 64, 1024), "t", "matmul_strips", tile(64, 64, 64)),
        (t.f32, (32, 1024, 3, 1024), "t", "matmul", {"BLOCK_K": 1, **ANY_OPERANDS}),
        (t.f32, (8192, 3, 3, 3), "n", "matmul_tiny", {}),
        (t.f32, (8192, 9, 4, 1), "n", "matmul_tiny", {}),
    ],
)
def test_each_family_of_products_gets_its_shapes(dtype, sizes, b_layout, kernel, facts):
    batches, rows, size_k, columns = sizes
    a, b = empty(batches, rows, size_k, dtype=dtype), empty(batches, size_k, columns, dtype=dtype)
    b = b.view(batches, columns, size_k).mT if b_layout == "t" else b
    (variant,) = planned("bmm", a, b)
    assert (variant.kernel, variant.dtype, variant.index32) == (kernel, dtype, True)
    if kernel not in ("mv", "matmul_tiny"):
        facts = {"A_TRANSPOSED": 0, "B_TRANSPOSED": int(b_layout == "t"), **facts}
    assert facts.items() <= variant.constants.items()


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
@pytest.mark.spacious
@pytest.mark.parametrize("dtype, size_k", [(t.bf16, 512), (t.f16, 40), (t.f32, 64)])
def test_tma_takes_a_matrix_too_large_for_32_bit_offsets(dtype, size_k):
    rows, columns = 2**15 + 8, 2**15 + 8
    out = (empty(rows * columns, dtype=dtype) if ON_GPU else unbacked(rows * columns, dtype)).view(
        1, rows, columns
    )
    a, b = empty(1, rows, size_k, dtype=dtype), empty(1, size_k, columns, dtype=dtype)
    (launch,) = _C.rehearse(lambda: ops.bmm(a, b, out=out))
    assert VARIANTS[launch.symbol].constants["TMA_STORE"]


@pytest.mark.parametrize(
    "dtype, shape, downward",
    [(t.f32, (2048, 2048), True), (t.i32, (2048, 2048), False), (t.f32, (2**20, 2), False)],
)
def test_a_transposed_factor_is_read_down_its_columns(dtype, shape, downward):
    a, b = empty(*shape[::-1], dtype=dtype).T, empty(2, 2, dtype=dtype)
    (variant,) = planned("kron", a, b)
    assert (variant.kernel, variant.constants["DOWNWARD"]) == ("kron_flat", downward)


def test_a_factor_that_is_wider_than_the_others_gets_its_gradient_by_vectors():
    x, factors = empty(512, 168 * 160), [empty(168, 168), empty(160, 160)]
    with avoiding("cublas"):
        variants = planned("_kron_linear_backward", x, x, factors, [1])
    assert {variant.kernel for variant in variants} & {"matmul", "matmul_tma"}
    for variant in variants:
        assert variant.index32 and (variant.kernel != "matmul" or min(vectors(variant)[:2]) > 1)


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
@pytest.mark.parametrize(
    "first, second, expected",
    [
        (8, 40, "64x64x64"),
        (16, 192, "64x64x64"),
        (47, 55, "64x64x64_scalar"),
        (112, 128, "128x128x128_single"),
        (111, 127, "128x128x128_scalar_single"),
    ],
)
def test_the_tile_of_fused_gradients_follows_the_factors(first, second, expected):
    x, factors = empty(4608, first * second), [empty(first, first), empty(second, second)]
    launch = _C.rehearse(lambda: ops._kron_linear_backward(x, x, factors, [1, 2]))[0]
    assert launch.symbol == f"gems_kron_linear_backward_bf16_{expected}"


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
def test_only_a_layer_with_a_bias_gets_the_branch_for_it():
    x, factors = empty(8192, 112 * 128), [empty(112, 112), empty(128, 128)]
    for bias in (None, empty(112 * 128)):
        (variant,) = planned("kron_linear", x, factors, bias)
        assert variant.constants["BIAS"] == (bias is not None)


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
@pytest.mark.parametrize("layout", [torch.detach, torch.adjoint])
def test_a_variant_that_can_split_k_keeps_its_occupancy(layout):
    a, b = layout(empty(2047, 27, 27, dtype=t.f32)), empty(2047, 27, 127, dtype=t.f32)
    (step,) = candidates(lambda: ops.bmm(a, b))[0].steps
    assert VARIANTS[step.name].constants["SPLIT_K"]
    assert step.work[_C.TERMS.index("waves")] <= 4


def test_gather_copies_rows_and_reuses_an_expanded_index():
    source, index = empty(4096, 512), empty(4096, 512, dtype=t.i64)
    (rows,) = planned("gather", source, 0, index[:, :1].expand(-1, 512))
    assert rows.dtype.itemsize == 16
    (columns,) = planned("gather", source, 1, index[:1].expand(4096, -1))
    assert (columns.constants["REPEAT"] > 1) == (ARCH == 90)


@pytest.mark.parametrize(
    "shape, dim, index_shape, expected",
    [
        ((4096, 512), 1, (4096, 512), ["scatter_lines"]),
        ((64, 196, 1024), 1, (64, 49, 1024), ["scatter_lines"]),
        ((64,), 0, (2**22,), ["scatter_fill", "scatter_lines", "scatter_fill"]),
        ((512, 2**17), 1, (512, 1), ["scatter_fill", "scatter"]),
        ((2**22,), 0, (2**22,), ["scatter_fill", "scatter", "scatter_fill"]),
        ((3 * 2**22,), 0, (2**15,), ["scatter_fill", "scatter", "scatter", "scatter"]),
    ],
)
@pytest.mark.skipif(ARCH != 90, reason="the prices are Hopper's")
def test_the_routes_of_gathers_backward(shape, dim, index_shape, expected):
    grad, index = empty(*index_shape), empty(*index_shape, dtype=t.i64)
    variants = planned("gather_backward", grad, empty(*shape), dim, index, False)
    assert [variant.kernel for variant in variants] == expected
    assert all(x.index32 and x.constants["VECTOR"] == 1 for x in variants if x.kernel == "scatter")


def test_a_column_major_matrix_gets_its_own_kernel():
    assert not planned("mv", empty(4096, 4096).T, empty(4096))[0].constants["BY_ROWS"]


@pytest.mark.skipif(ON_GPU or 90 not in _C.archs(), reason="stands in for an H200")
def test_a_tall_column_major_matrix_is_read_in_many_waves_and_one_launch():
    stand_in(lambda launch: None, 132, 90)
    matrix = unbacked(4096 * 128256, t.bf16).view(4096, 128256).T
    (launch,) = _C.rehearse(lambda: ops.mv(matrix, empty(4096)))
    assert launch.symbol.startswith("gems_mv_bf16_columns_128x64") and launch.grid == [2004, 1]


def test_a_strided_vector_does_not_slow_a_large_matrix():
    matrix = empty(4096, 4096)
    copy, product = planned("mv", matrix, empty(8192)[::2])
    assert (copy.kernel, [product]) == ("pack", planned("mv", matrix, empty(4096)))


@pytest.mark.big
def test_scratch_may_outgrow_a_32_bit_variants_inputs():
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


@pytest.mark.parametrize("view", [t.embedded, t.conj, lambda x: x.requires_grad_().clone()])
def test_explain_leaves_self_alone(view):
    target, other = (
        view(t.whole(2, 4, 4, dtype=t.c64)),
        t.whole(2, 4, 4, dtype=t.c64).requires_grad_(),
    )
    before = target.detach().clone(), target._version, target.grad_fn
    assert gems.explain("baddbmm_", target, target, other).startswith("gems_")
    assert gems.explain("baddbmm_", self=target, batch1=other, batch2=other).startswith("gems_")
    assert_equal(target, before[0])
    assert (target._version, target.grad_fn) == before[1:]


def test_explain_shows_what_is_left_to_aten():
    grad = t.normal(2, 3).requires_grad_()
    text = gems.explain("gather_backward", grad, t.normal(2, 5), 1, t.indices(5, 2, 3), True)
    assert text.splitlines()[-1] == "ATen: a sparse gradient" and grad.is_leaf


def test_explain_says_when_no_kernel_runs():
    _C.set_hook(None)
    assert gems.explain("kron", empty(0), empty(3)).startswith("no kernel" if ON_GPU else "ATen")
    assert gems.explain("kron", torch.ones(2), torch.ones(2)).startswith("ATen")


@pytest.mark.parametrize("op", ["cross", "name", torch.cross, torch.ops.aten.add, None])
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
