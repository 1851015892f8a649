import copy
import io

import pytest
import torch

import gems
from gems.nn import KronLinear
from support import DEVICE, torchscript
from support import tensors as t
from support.compare import assert_close, assert_equal

each = pytest.mark.parametrize


@each(
    "features, factors, expected",
    [
        ((4096, 14336), 2, [(112, 64), (128, 64)]),
        ((3584, 18944), 2, [(128, 56), (148, 64)]),
        ((1000, 64), 3, [(4, 10)] * 3),
        ((2**24, 2**24), 24, [(2, 2)] * 24),
        ((7, 12), 2, [(3, 1), (4, 7)]),
        ((6, 5), 1, [(5, 6)]),
        ((0, 4), 2, [(2, 1), (2, 0)]),
        ((4096, 4096), [(8, 8), (512, 512)], [(8, 8), (512, 512)]),
    ],
)
def test_the_shapes_of_the_factors(features, factors, expected):
    layer = KronLinear(*features, device="meta", factors=factors)
    assert [x.shape for x in layer.factors] == expected
    assert layer.weight.shape == features[::-1]


@each("bias", [True, False])
def test_it_is_a_linear_layer_with_its_weight(bias, must_launch):
    layer, x = KronLinear(24, 30, bias, DEVICE), t.normal(2, 5, 24)
    assert list(layer.state_dict()) == ["bias"] * bias + ["factors.0", "factors.1"]
    results = layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), layer.parameters())] for y in results))
    assert layer(x.bfloat16()).dtype == t.bf16


@each("factors", [1, 2, 3])
def test_it_starts_with_the_variance_of_a_linear_layer(factors):
    torch.manual_seed(0)
    ours, theirs = KronLinear(1728, 1728, factors=factors), torch.nn.Linear(1728, 1728)
    variance = torch.stack([x.square().mean() for x in ours.factors]).prod()
    assert 0.75 < variance / theirs.weight.var() < 1.33
    assert 0.9 < ours.bias.var() / theirs.bias.var() < 1.1


def test_it_is_copied_saved_scripted_compiled_and_exported(must_launch):
    layer, x = KronLinear(24, 30, device=DEVICE), t.normal(5, 24)
    torch.save(layer, file := io.BytesIO())
    loaded = torch.nn.utils.skip_init(KronLinear, 24, 30, device=DEVICE)
    loaded.load_state_dict(layer.state_dict())
    for other in (
        copy.deepcopy(layer),
        loaded,
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        torchscript.script(layer),
        torch.compile(layer, backend="aot_eager", fullgraph=True),
        torch.export.export(layer, (x,)).module(),
    ):
        assert_equal(other(x), layer(x))


@each(
    "features, factors, message",
    [
        ((6, 8), 0, "at least one factor, got 0"),
        ((6, 8), [], r"at least one factor, got \[\]"),
        ((-6, 8), 2, r"negative size in a weight of shape \(8, -6\)"),
        ((6, 8), [(2, 3), (2, 4)], r"\(2, 4\)\] do not make a weight of shape \(8, 6\)"),
        ((6, 8), [(-2, 3), (-4, 2)], "do not make a weight"),
        ((4, 4), (2, 2), "do not make a weight"),
        ((6, 8), [(8,), (6,)], "do not make a weight"),
    ],
)
def test_bad_arguments(features, factors, message):
    with pytest.raises(ValueError, match=f"gems.nn.KronLinear: .*{message}"):
        KronLinear(*features, factors=factors)


def test_a_star_import_leaves_torchs_nn_alone():
    assert "nn" not in gems.__all__
