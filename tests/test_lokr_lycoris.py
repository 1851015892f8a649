"""gems.lokr beside LyCORIS's own layers, option by option."""

import copy
import os
import pickle

import pytest
import torch
from torch import nn

import gems
from support import DEVICE, ON_GPU
from support import tensors as t
from support.adapters import IN, Doubling, assert_agree, assert_near, mlp, randomise, step, twins
from support.compare import assert_close

os.environ["LYCORIS_KERNEL_BACKEND"] = "torch"  # or it compiles and tunes kernels for each shape
lycoris = pytest.importorskip("lycoris")
each = pytest.mark.parametrize
each_mode = each("bypass_mode", [False, True])


class Adapted(nn.Module):
    def __init__(self, base, networks=1, dtype=t.f32, applied=True, **options):
        super().__init__()
        options = {"lora_dim": 2, "alpha": 3, "network_module": "lokr"} | options
        self.base = base
        self.networks = nn.ModuleList(
            lycoris.LycorisNetwork(base, **options) for _ in range(networks)
        )
        for network in self.networks if applied else ():
            network.apply_to()
            randomise(network).to(DEVICE, dtype)

    def forward(self, x):
        return self.base(x)


@each_mode
@each(
    "options",
    [
        {},
        {"full_matrix": True},
        {"decompose_both": True},
        {"factor": 4, "unbalanced_factorization": True},
        {"multiplier": 0.5, "rs_lora": True},
        {"use_scalar": True},
        {"networks": 2},
        {"module_dropout": 0.5},
        {"dropout": 0.3},
    ],
    ids=str,
)
def test_options(options, bypass_mode, must_launch):
    stock, patched = twins(Adapted(mlp(), bypass_mode=bypass_mode, **options))
    for seed in range(3 if "module_dropout" in options else 1):
        assert_agree(stock, patched, seed=seed)


@pytest.mark.skipif(ON_GPU, reason="LyCORIS's own mask stays on the CPU, and so it raises")
@each_mode
@each("rescales", [False, True])
def test_rank_dropout(rescales, bypass_mode, must_launch):
    model = Adapted(mlp(), bypass_mode=bypass_mode, rank_dropout=0.4)
    for layer in model.networks[0].loras:
        layer.rank_dropout_scale = rescales
    stock, patched = twins(model)
    assert_agree(stock, patched)
    assert_agree(stock.eval(), patched.eval())


@each_mode
@each("adapters", [t.bf16, t.f32])
@each("linear", [nn.Linear, Doubling])
def test_a_16_bit_base(adapters, linear, bypass_mode, must_launch):
    models = twins(Adapted(mlp(t.bf16, linear), dtype=adapters, bypass_mode=bypass_mode))
    assert_agree(*models, t.normal(2, 3, IN, dtype=t.bf16), t.bf16)


@each("shape", [(), (3, 1)])
def test_a_multiplier_that_is_trained(shape):
    models = twins(Adapted(mlp(), bypass_mode=True))
    for model in models:
        model.strength = nn.Parameter(t.full(0.5, *shape))
        for layer in model.networks[0].loras:
            vars(layer)["multiplier"] = model.strength
    assert_agree(*models)


@each_mode
def test_autocast(bypass_mode, must_launch):
    x, models = t.normal(2, 3, IN), twins(Adapted(mlp(), bypass_mode=bypass_mode))
    want, got = (step(model, x, call=torch.autocast(DEVICE, t.bf16)(model)) for model in models)
    assert_near(got, want, t.bf16)


@each("options", [{}, {"full_matrix": True}, {"use_scalar": True}], ids=str)
@each("precise", [False, True])
def test_merging(options, precise, launches):
    models = twins(Adapted(mlp(), **options))
    for model in models:
        model.networks[0].restore()
        model.networks[0].merge_to(0.5, precise=precise)
    assert any(variant.constants.get("ADDS") for variant in launches.variants) != precise
    assert_close(*([*model.base.parameters()] for model in models))
    assert_agree(*models)


def test_what_is_left_alone_is_reported(must_launch):
    base = nn.Sequential(nn.Conv1d(3, 4, 1), mlp())
    stock = Adapted(base.to(DEVICE))
    stock.networks[0].loras[1].scalar.fill_(0.5)
    report = gems.lokr.patch(patched := copy.deepcopy(stock))
    assert [x.split(",")[0] for x in report.left.values()] == [
        "a convolution",
        "its scalar is a buffer that is not 1",
    ]
    assert len(report.taken) == 1
    assert_agree(stock, patched)


def test_dora_is_left_alone():
    report = gems.lokr.patch(Adapted(mlp(), networks=2, weight_decompose=True).base)
    assert str(report).splitlines() == [
        "gems took 0 of 4 LoKr layers",
        "  left lycoris_0 and 3 more: DoRA needs the norms of the whole weight",
    ]


def test_before_it_is_applied_and_through_its_base(launches):
    model = Adapted(mlp(), applied=False)
    assert len(gems.lokr.patch(model.networks[0]).taken) == 2
    model.networks[0].apply_to()
    model.to(DEVICE)(t.normal(IN))
    assert launches
    gems.lokr.unpatch(model.base)
    launches.clear()
    model(t.normal(IN))
    assert not launches


def test_checkpoints_and_pickles(must_launch):
    stock, patched = twins(Adapted(mlp(), use_scalar=True))
    assert_close(*([*model.state_dict().values()] for model in (patched, stock)))
    pickled = pickle.dumps(patched)
    assert b"gems" not in pickled
    assert_agree(pickle.loads(pickled), copy.deepcopy(patched))


@each_mode
def test_compiled_with_no_graph_break(bypass_mode, must_launch):
    stock, patched = twins(Adapted(mlp(), bypass_mode=bypass_mode))
    torch.compiler.reset()
    assert_agree(stock, torch.compile(patched, backend="aot_eager", fullgraph=True))
