"""The operator behind gems.lokr, in each of its ways."""

import math
from functools import partial

import pytest
import torch

from gems import _C
from support import DEVICE
from support import tensors as t
from support.candidates import candidates, taking
from support.compare import assert_equal, assert_within_rounding, references, with_gradients
from support.launches import on_a_whole_gpu
from support.tensors import bf16, f16, f32, f64

each = pytest.mark.parametrize
lokr_linear = torch.ops.gems._lokr_linear
A, B, RANK = (4, 8), (12, 20), 3  # neither of b's sides is aligned, so both can fold
OUT, IN = A[0] * B[0], A[1] * B[1]
WAYS = ["the second factor whole", "a with down", "a with up"]
WAYS += ["a with down and 2 rows at a time", "a with up and 2 rows at a time"]


class Layer:
    """Its values are such that no sum rounds."""

    def __init__(self, lead=(2, 3), dtypes=(f16, f16), weight=True, addend=None, parts=(1, 2)):
        tokens, parameters = dtypes
        self.parts = parts
        self.tensors = {"input": t.sparse(*lead, IN, dtype=tokens)}
        if weight:
            self.tensors["weight"] = t.one_a_row(OUT, IN, dtype=tokens)
        if addend is not None:
            self.tensors["addend"] = t.whole(*addend, dtype=tokens)
        for name, (rows, columns), count in zip("ab", (A, B), parts, strict=True):
            shapes = [(rows, RANK), (RANK, columns)] if count == 2 else [(rows, columns)]
            for i, shape in enumerate(shapes):
                self.tensors[f"{name}{i}"] = t.one_a_row(*shape, dtype=parameters)
        self.inputs = list(self.tensors.values())

    def through(self, function, *tensors, scale=-2.0):
        named = dict(zip(self.tensors, tensors or self.inputs, strict=True))
        factors = (
            [named[f"{x}{i}"] for i in range(n)] for x, n in zip("ab", self.parts, strict=True)
        )
        return function(named["input"], named.get("weight"), named.get("addend"), *factors, scale)

    def exactly(self, *tensors, scale=-2.0):
        wide = (x.double() for x in tensors)
        return self.through(references._lokr_linear, *wide, scale=scale).to(tensors[0].dtype)

    def check(self, scale=-2.0, layout=None):
        functions = partial(self.through, lokr_linear), self.exactly
        assert_equal(
            *(
                with_gradients(partial(f, scale=scale), self.inputs, t.sparse, layout)
                for f in functions
            )
        )


@each("way", WAYS)
@each("dtypes", [(f16, f16), (bf16, f32), (f32, f32)], ids=str)
def test_each_way(way, dtypes, launches):
    for options in ({}, {"weight": False, "addend": (2, 3, OUT), "parts": (2, 2)}):
        layer = Layer(dtypes=dtypes, **options)
        assert way in [x.label for x in candidates(partial(layer.through, lokr_linear))]
        with taking(way):
            layer.check()
    assert "small_products" in launches.kernels


@each("way", WAYS[:3])
@each("addend", [(), (OUT,), (3, 1), (2, 1, OUT)], ids=str)
def test_the_addend_broadcasts(way, addend, must_launch):
    with taking(way):
        Layer(addend=addend).check()


@each("dtypes", [(f16, bf16), (f32, bf16), (f16, f64), (f64, f32)], ids=str)
def test_parameters_of_another_dtype(dtypes, must_launch):
    Layer(dtypes=dtypes).check()


def test_parameters_of_several_dtypes(must_launch):
    layer = Layer(dtypes=(f16, f32))
    layer.inputs[-1] = layer.inputs[-1].half()
    layer.check()


@each("way", WAYS[::2])
@each("layout", [t.transposed, t.embedded])
def test_strided_tensors(way, layout, must_launch):
    layer = Layer(addend=(2, 3, OUT))
    layer.inputs = [*map(layout, layer.inputs)]
    with taking(way):
        layer.check(scale=1.0, layout=layout)


@each("lead", [(), (0,), (2, 0)])
def test_a_vector_and_no_tokens(lead):
    Layer(lead, addend=(OUT,)).check()


@each("way", WAYS[:3])
def test_each_gradient_alone(way, must_launch):
    layer = Layer((2,), addend=(2, OUT), parts=(2, 2))
    _, *want = with_gradients(layer.exactly, layer.inputs, t.sparse)
    for which, expected in enumerate(want):
        leaves = [x.detach().requires_grad_(i == which) for i, x in enumerate(layer.inputs)]
        with taking(way):
            result = layer.through(lokr_linear, *leaves)
            torch.manual_seed(1)
            result.backward(t.sparse(*result.shape, dtype=f16))
        assert_equal(leaves[which].grad, expected)


@each("way", WAYS)
def test_a_nan_spoils_no_other_token(way, must_launch):
    layer = Layer((5,), weight=False)
    want, others = layer.exactly(*layer.inputs), torch.arange(5) != 3
    layer.inputs[0][3, 7] = math.nan
    with taking(way):
        assert_equal(layer.through(lokr_linear)[others], want[others])


def test_only_the_arguments_are_saved():
    layer, saved = Layer(dtypes=(bf16, f32)), []
    leaves = [x.requires_grad_(name != "weight") for name, x in layer.tensors.items()]
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x), taking(WAYS[1]):
        layer.through(lokr_linear)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in leaves]


def test_casts_and_small_products_share_a_launch(launches):
    layer = Layer(dtypes=(bf16, f32))
    with taking(WAYS[0]):
        layer.check()
    assert launches.kernels.count("small_products") == 3  # the factors, again, and their gradients


def test_autocast_under_vmap(must_launch):
    layer = Layer(dtypes=(f32, f32), addend=(OUT,))
    x, *others = layer.inputs
    with torch.autocast(DEVICE, bf16):
        got = torch.vmap(lambda own: layer.through(lokr_linear, own, *others))(x.bfloat16())
    assert_equal(got, layer.exactly(*layer.inputs).bfloat16())


@on_a_whole_gpu
def test_a_wide_second_factor_of_low_rank_stays_factored(multiprocessors):
    empty = partial(torch.empty, dtype=bf16, device=DEVICE)
    adapter = [empty(8, 8)], [empty(1792, 16), empty(16, 512)], 1.0
    call = partial(lokr_linear, empty(4096, 4096), None, None, *adapter)
    assert _C.list_candidates(call)[0].ours[0].label in WAYS[1:3]


@pytest.mark.gpu
@each("parameters", [bf16, f32])
@each(
    "a, b",
    [((64, 64), (64, 64)), ((128, 56), (148, 64)), ((56, 128), (64, 148)), ((8, 8), (1792, 512))],
)
def test_layers_of_real_models(a, b, parameters):
    shapes = (a[0] * b[0], a[1] * b[1]), a, (b[0], 16), (16, b[1])
    weight, *parts = (t.normal(*x) / x[1] ** 0.5 for x in shapes)
    inputs = [t.normal(1031, weight.shape[1], dtype=bf16), *(x.to(parameters) for x in parts)]

    def layer(function, x, first, *second):
        return function(x, weight.bfloat16().to(x.dtype), None, [first], list(second), 0.5)

    def exactly(*tensors):
        return layer(references._lokr_linear, *(x.double() for x in tensors)).bfloat16()

    want = with_gradients(exactly, inputs)
    for way in candidates(partial(layer, lokr_linear, *inputs)):
        with taking(way.label):
            assert_within_rounding(with_gradients(partial(layer, lokr_linear), inputs), want, bf16)


@each(
    "changes, message",
    [
        (
            {0: (2, IN + 1)},
            r"an input of shape \(2, 161\) does not fit an adapter of shape \(48, 160\)",
        ),
        ({1: (IN, OUT)}, r"a weight of shape \(160, 48\) does not fit"),
        ({2: (5,)}, r"an addend of shape \(5\) does not broadcast"),
        ({3: (2, *A)}, "expected matrices"),
        ({4: (B[0], RANK + 1)}, r"matrices of shapes \(12, 4\) and \(3, 20\) cannot be multiplied"),
    ],
)
def test_bad_shapes(changes, message):
    layer = Layer(addend=(OUT,))
    tensors = [x.new_ones(changes.get(i, x.shape)) for i, x in enumerate(layer.inputs)]
    with pytest.raises(RuntimeError, match=f"gems::_lokr_linear: {message}"):
        layer.through(lokr_linear, *tensors)


@each("which", [1, 2])
def test_the_base_layer_has_the_inputs_dtype(which):
    layer = Layer(addend=(OUT,))
    with pytest.raises(RuntimeError, match="gems::_lokr_linear: expected one dtype, got a Half"):
        layer.through(lokr_linear, *t.changed(layer.inputs, which, torch.Tensor.float))
