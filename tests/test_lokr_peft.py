"""gems.lokr beside peft's own layers, option by option."""

import copy
import io
import math
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import gems
from support import DEVICE
from support import tensors as t
from support.adapters import (
    IN,
    MIDDLE,
    Doubling,
    assert_agree,
    assert_near,
    mlp,
    randomise,
    step,
    twins,
    with_peft,
)
from support.compare import assert_close, assert_equal

peft = pytest.importorskip("peft")
each = pytest.mark.parametrize
FACTORS = [{}, {"r": 8}, {"decompose_both": True}, {"decompose_factor": 4}, {"alpha": 2}]


@each("options", FACTORS, ids=str)
def test_factors_and_scales(options, must_launch):
    assert_agree(*twins(with_peft(mlp(), **options)))


@each(
    "options",
    [
        {"rank_dropout": 0.4},
        {"rank_dropout": 0.4, "rank_dropout_scale": True},
        {"module_dropout": 0.5},
        {"module_dropout": 0.5, "rank_dropout": 0.4},
    ],
    ids=str,
)
def test_dropout_draws_as_peft_does(options, must_launch):
    stock, patched = twins(with_peft(mlp(), **options))
    for seed in range(4):
        assert_agree(stock, patched, seed=seed)
    assert_agree(stock.eval(), patched.eval())


def test_a_seeded_run_goes_on_as_before():
    def next_number(model):
        torch.manual_seed(0)
        model(t.normal(IN))
        return torch.rand(1)

    assert_equal(*map(next_number, twins(with_peft(mlp()))))


@each("dtype", [t.f16, t.bf16])
@each("wide", [False, True])
def test_a_16_bit_base(dtype, wide, must_launch):
    stock, patched = twins(with_peft(mlp(dtype), wide=wide))
    assert {x.dtype for x in patched.parameters() if x.requires_grad} == {t.f32 if wide else dtype}
    assert_agree(stock, patched, t.normal(2, 3, IN, dtype=dtype), dtype)


@each("base, input", [(t.f32, t.f32), (t.bf16, t.f32), (t.f32, t.bf16)])
@each("linear", [nn.Linear, Doubling])
def test_autocast(base, input, linear, must_launch):
    x = t.normal(2, 3, IN, dtype=input)
    got, want = (
        step(model, x, call=torch.autocast(DEVICE, t.bf16)(model))
        for model in twins(with_peft(mlp(base, linear)))[::-1]
    )
    assert_near(got, want, t.bf16)


def test_a_base_that_trains_too(must_launch):
    assert_agree(*twins(with_peft(mlp()).requires_grad_(True)))


def test_several_adapters_and_their_switches(must_launch):
    models = twins(with_peft(mlp()))
    for model in models:  # after the patch, and on one of the layers
        torch.manual_seed(2)
        model.add_adapter("other", peft.LoKrConfig(r=8, target_modules=["2"]))
        randomise(model)
    for active in (["default", "other"], ["other"]):
        for model in models:
            model.base_model.set_adapter(active)
            model.base_model.model[2].scale_layer(0.5)
        assert_agree(*models)
    with models[0].disable_adapter(), models[1].disable_adapter():
        assert_agree(*models)
    for model in models:
        model.delete_adapter("other")
    assert_agree(*models)


def test_a_base_layer_of_another_class(must_launch):
    assert_agree(*twins(with_peft(mlp(linear=Doubling))))


@each("change", ["pre_hook", "hook", "backward_hook", "forward", "global_hook"])
def test_what_is_attached_to_a_base_layer_still_runs(change, must_launch, request):
    models = twins(with_peft(mlp()))
    bases = [model.base_model.model[0].base_layer for model in models]
    for base in bases:
        if change == "pre_hook":
            base.register_forward_pre_hook(lambda _, x: x[0].sin())
        elif change == "hook":
            base.register_forward_hook(lambda _, x, y: y.sin())
        elif change == "backward_hook":
            base.register_full_backward_hook(lambda _, dx, dy: (2 * dx[0],))
        elif change == "forward":
            base.forward = lambda x, own=base.forward: own(x).sin()
    if change == "global_hook":
        hook = nn.modules.module.register_module_forward_hook(
            lambda layer, x, y: y.sin() if layer in bases else y
        )
        request.addfinalizer(hook.remove)
    assert_agree(*models)


@each("hooked_first", [False, True])
def test_accelerates_hooks_before_or_after_the_patch(hooked_first):
    hooks = pytest.importorskip("accelerate.hooks")
    stock = with_peft(mlp())
    model = copy.deepcopy(stock)
    layer = model.base_model.model[0]
    steps = [
        lambda: gems.lokr.patch(model),
        lambda: hooks.add_hook_to_module(layer, hooks.ModelHook()),
    ]
    for change in steps[:: -1 if hooked_first else 1]:
        change()
    with Calls() as calls:
        layer(torch.empty(IN, device=DEVICE).fill_(1))
    assert "aten::addmm" not in calls.names
    assert_agree(stock, model)
    kept = layer._old_forward
    gems.lokr.unpatch(model)
    assert_agree(stock, model)
    assert_close(kept(x := t.normal(IN)), layer(x))


def test_a_scale_that_is_trained(must_launch):
    models = twins(with_peft(mlp()))
    for model in models:
        model.strength = nn.Parameter(t.full(0.5))

    def scaled(model, x):
        model.base_model.model[0].set_scale("default", model.strength)
        return model(x)

    x = t.normal(3, IN)
    assert_close(*(step(model, x, call=partial(scaled, model)) for model in models))


def test_sparse_tokens():
    x = t.sparse(3, IN).to_sparse()
    assert_close(*(model(x) for model in twins(with_peft(mlp()))))


def test_jagged_tokens():
    rows, offsets = t.normal(5, IN), torch.tensor([0, 2, 5], device=DEVICE)
    x = torch.nested.nested_tensor_from_jagged(rows, offsets)
    assert_close(*(model(x).values() for model in twins(with_peft(mlp()))))


class Calls(TorchDispatchMode):
    def __enter__(self):
        self.names = []
        return super().__enter__()

    def __torch_dispatch__(self, op, types, args, kwargs=None):
        self.names += [] if op.is_view else [op.name()]
        return op(*args, **kwargs or {})


def test_a_layer_is_one_call_each_way():
    layer = twins(with_peft(mlp(t.bf16)))[1].base_model.model[0]
    x, grad = t.normal(3, IN, dtype=t.bf16).requires_grad_(), t.normal(3, MIDDLE, dtype=t.bf16)
    with Calls() as calls:
        layer(x).backward(grad)
    assert calls.names == ["aten::rand", "gems::_lokr_linear", "gems::_lokr_linear_backward"]


def convolution(rank, size, **options):
    layer = (nn.Conv1d, nn.Conv2d)[rank - 1](32, 36, size, padding=1, **options)
    return nn.Sequential(layer).to(DEVICE).requires_grad_(False)


@each("rank", [1, 2])
@each(
    "size, layer, options",
    [
        (1, {}, {}),
        (3, {"stride": 2}, {}),
        (3, {"groups": 2}, {"r": 8}),
        (3, {"padding_mode": "reflect"}, {"use_effective_conv2d": True}),
        (3, {}, {"rank_dropout": 0.4, "module_dropout": 0.1}),
    ],
    ids=str,
)
def test_convolutions(rank, size, layer, options, must_launch):
    models = twins(with_peft(convolution(rank, size, **layer), ["0"], **options))
    x = t.normal(2, 32, *[5] * rank)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_agree(*models, x)
    for model in models:
        model.to(memory_format=torch.channels_last).merge_adapter()
    assert_close(*([*model.parameters()] for model in models))


@each("options", FACTORS[:3], ids=str)
@each("safe", [False, True])
def test_merging(options, safe, launches):
    models = twins(with_peft(mlp(), **options))
    before = copy.deepcopy([*models[0].parameters()])
    for model in models:
        model.merge_adapter(safe_merge=safe)
    assert any(variant.constants.get("ADDS") for variant in launches.variants)
    assert_close(*([*model.parameters()] for model in models))
    assert_agree(*models)
    with models[1].disable_adapter():  # which unmerges
        models[1](t.normal(IN))
        assert_close([*models[1].parameters()], before)
    with pytest.warns(UserWarning, match="Already unmerged"):
        models[1].unmerge_adapter()
    assert_close(*([*model.merge_and_unload().parameters()] for model in models))


@each("dtype", [t.f32, torch.float8_e4m3fn])
def test_a_safe_merge_of_nans_changes_nothing(dtype):
    layer = twins(with_peft(mlp()))[1].base_model.model[0]
    layer.base_layer.to(dtype)
    layer.lokr_w1["default"].data[0, 0], before = math.nan, layer.base_layer.weight.float().clone()
    with pytest.raises(ValueError, match="NaNs detected"):
        layer.merge(safe_merge=True)
    assert not layer.merged and torch.equal(layer.base_layer.weight.float(), before)


def test_merging_into_float8(must_launch):
    stock, patched = (model.base_model.model[0] for model in twins(with_peft(mlp())))
    weight = patched.base_layer.to(torch.float8_e4m3fn).weight
    want = weight.float() + stock.get_delta_weight("default")
    patched.merge()
    torch.testing.assert_close(weight.float(), want, rtol=2**-4, atol=2**-10)


def test_a_float8_weight_that_its_layer_scales_is_not_merged_into():
    layer = twins(with_peft(mlp()))[1].base_model.model[0]
    base = layer.base_layer.to(torch.float8_e4m3fn)
    base.forward, before = lambda x: 8 * x @ base.weight.float().T, base.weight.float().clone()
    with pytest.raises(RuntimeError, match="Float8"):
        layer.merge()
    assert not layer.merged and torch.equal(base.weight.float(), before)


def test_a_base_layer_of_another_class_merges_as_before(launches):
    models = twins(with_peft(mlp(linear=Doubling)))
    for model in models:
        model.merge_adapter()
        model.unmerge_adapter()
    assert not launches
    assert_equal(*([*model.parameters()] for model in models))


def classes(model):
    return [type(x) for x in model.modules()]


def test_nothing_changes_but_the_speed(tmp_path, launches):
    model = with_peft(mlp())
    other, before = copy.deepcopy(model), (classes(model), repr(model), [*model.parameters()])
    report = gems.lokr.patch(model)
    assert report == gems.lokr.patch(model)
    assert report.taken == ("base_model.model.0", "base_model.model.2")
    assert repr(model) == before[1] and classes(other) == before[0]
    assert all(x is y for x, y in zip(model.parameters(), before[2], strict=True))
    assert [*model.state_dict()] == [*other.state_dict()]
    for name, saved in {"patched": model, "stock": other}.items():
        saved.save_pretrained(tmp_path / name)
    files = (tmp_path / name / "adapter_model.safetensors" for name in ("patched", "stock"))
    assert len({path.read_bytes() for path in files}) == 1
    model.load_state_dict(randomise(other).state_dict())
    assert_agree(other, model)
    gems.lokr.unpatch(model)
    launches.clear()
    assert_agree(other, model)
    assert classes(model) == before[0] and not launches


def test_a_copy_stays_patched_and_a_pickle_needs_no_gems(must_launch):
    stock, patched = twins(with_peft(mlp()))
    twin = copy.deepcopy(patched)
    assert classes(twin) == classes(patched) and b"gems" not in pickle.dumps(patched)
    torch.save(patched, file := io.BytesIO())
    randomise(patched)
    assert_agree(stock, twin)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert classes(loaded) == classes(stock)
    assert_agree(stock, loaded)


def test_a_subclass_is_left_alone():
    model = with_peft(mlp())
    layer = model.base_model.model[2]
    layer.__class__ = type("Mine", (type(layer),), {})
    assert str(gems.lokr.patch(model)).splitlines() == [
        "gems took 1 of 2 LoKr layers",
        "  left base_model.model.2: its class, Mine, may compute something else",
    ]


def test_a_layer_that_changed_class_again_stops_unpatch():
    model = twins(with_peft(mlp()))[1]
    layer = model.base_model.model[2]
    layer.__class__ = type("Sharded", (type(layer),), {})
    before = classes(model)
    with pytest.raises(RuntimeError, match=r"gems.lokr.unpatch: .*model.2 has become a Sharded"):
        gems.lokr.unpatch(model)
    assert classes(model) == before


def test_what_cannot_be_patched(tmp_path, monkeypatch):
    lora = peft.get_peft_model(mlp(), peft.LoraConfig(target_modules=["0"]))
    with pytest.raises(ValueError, match=r"gems.lokr.patch: this PeftModel has no LoKr layers"):
        gems.lokr.patch(lora)
    with pytest.raises(TypeError, match=r"gems.lokr.patch: expected a torch.nn.Module, got a dict"):
        gems.lokr.patch({})
    model = with_peft(mlp())
    before = classes(model)
    (folder := tmp_path / "peft-0.210.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: peft\nVersion: 0.210.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match=r"needs peft 0.21 or 0.22, but found 0.210.0"):
        gems.lokr.patch(model)
    assert classes(model) == before
