"""Traced and compiled in-place operators stay in place, and keep their tensor's strides."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.testing._internal.two_tensor import TwoTensor

import gems
from gems._calls import OPERATORS
from support import tensors as t
from support.compare import assert_close, assert_equal
from support.operators import EXAMPLES, OURS, each_public, inputs

each = pytest.mark.parametrize
IN_PLACE = [name for name, operator in OPERATORS.items() if operator.in_place]
pytestmark = pytest.mark.usefixtures("fresh_compiler")

# The shape of a buffer, and the view of it that is changed.
PLACES = {
    "whole": (lambda shape: shape, lambda x: x),
    "transposed": (lambda shape: (*shape[:-2], shape[-1], shape[-2]), lambda x: x.mT),
    "slice": (lambda shape: (2, *shape[:-1], shape[-1] + 3), lambda x: x[1, ..., 2:-1]),
}


def update(name, *tensors, **scalars):
    return getattr(torch.ops.gems, name)(*EXAMPLES[name].arrange(*tensors), **scalars)


@each("place", PLACES)
def test_inductor_copies_nothing(place):
    shape_of, view = PLACES[place]

    def update_all(groups, alpha):
        for name, (buffer, *others) in groups.items():
            update(name, view(buffer), *others, alpha=alpha)

    got = {name: inputs(name) for name in IN_PLACE}
    for group in got.values():
        group[0] = t.normal(*shape_of(group[0].shape), dtype=t.f64)
    want = {name: [x.clone() for x in group] for name, group in got.items()}
    compiled = torch.compile(update_all, fullgraph=True, dynamic=place == "whole")
    _, (code,) = run_and_get_code(compiled, got, 0.5)
    update_all(want, 0.5)
    assert_equal([*got.values()], [*want.values()])
    assert code.count("torch.ops.gems._") == len(IN_PLACE)
    assert "= empty_strided" not in code


@pytest.mark.gpu
def test_a_compiled_merge_allocates_nothing():
    weight, a, b = t.normal(2048, 2048), t.normal(32, 32), t.normal(64, 64)
    compiled = torch.compile(lambda alpha: gems.addkron_(weight, a, b, alpha=alpha), fullgraph=True)
    for alpha in (0.5, 0.5, 0.25, 0.125):
        torch.cuda.reset_peak_memory_stats()
        assert compiled(alpha) is weight
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2**20


@each("name", IN_PLACE)
def test_an_intermediate_keeps_its_strides(name):
    def changed(first, *others):
        own = first.mT.contiguous().mT * 1
        update(name, own, *others)
        return own, own.mT.view(-1)

    tensors = inputs(name)
    want = changed(*tensors)
    compiled = torch.compile(changed, backend="aot_eager", fullgraph=True)
    for traced in (compiled, torch.func.functionalize(changed)):
        got = traced(*tensors)
        assert_equal(got, want)
        assert got[0].stride() == want[0].stride()


@each_public
def test_out_keeps_its_strides(name):
    tensors = inputs(name)
    want = OURS[name](*tensors)

    def into(*tensors):
        out = tensors[0].new_empty(want.shape[::-1]).permute(*reversed(range(want.dim()))) * 1
        OURS[name](*tensors, out=out)
        return out + 1

    got = torch.func.functionalize(into)(*tensors)
    assert_close(got, want + 1)
    assert got.stride() == into(*tensors).stride()


def test_a_subclass_is_changed_through_its_tensors():
    weight, a, b = inputs("addkron_")
    want, pair = gems.addkron(weight, a, b), TwoTensor(weight, weight.clone())
    torch.compile(lambda x: gems.addkron_(x, a, b), backend="aot_eager", fullgraph=True)(pair)
    assert_equal((pair.a, pair.b), (want, want))


@each("strict", [True, False])
def test_an_exported_program_has_only_public_operators(strict):
    class Merge(torch.nn.Module):
        def forward(self, weight, a, b):
            return gems.addkron_(weight * 2, a, b)

    program = torch.export.export(Merge(), tuple(inputs("addkron_")), strict=strict)
    code = program.run_decompositions().graph_module.code
    assert "gems.addkron.default" in code and "gems._" not in code
