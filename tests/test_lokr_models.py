"""Patched models of transformers and diffusers, under what a training job turns on."""

import pytest
import torch

from support import DEVICE
from support import tensors as t
from support.adapters import IN, assert_agree, mlp, randomise, step, twins, with_peft
from support.compare import assert_close, assert_equal

peft = pytest.importorskip("peft")
each = pytest.mark.parametrize
pytestmark = pytest.mark.usefixtures("must_launch")
WIDTH = 16


@pytest.fixture(autouse=True)
def plain_settings():
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def language_model():
    """With transformers' own way to add an adapter."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=32)
    model = transformers.LlamaForCausalLM(config).to(DEVICE)
    model.add_adapter(peft.LoKrConfig(r=1, alpha=1, target_modules="all-linear"))
    return randomise(model).train()


@each("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    models, text = twins(language_model()), t.indices(32, 1, 4)
    models[1].gradient_checkpointing_enable({"use_reentrant": reentrant})
    for model in models:
        model(text, labels=text, use_cache=False).loss.backward()
    assert_close(*([x.grad for x in model.parameters() if x.requires_grad] for model in models))


def test_generate():
    options = {"max_new_tokens": 3, "do_sample": False, "output_logits": True}
    text = t.indices(32, 1, 3)
    want, got = (
        model.eval().generate(text, **options, return_dict_in_generate=True)
        for model in twins(language_model())
    )
    assert_equal(got.sequences, want.sequences)
    assert_close(got.logits, want.logits)


@pytest.fixture(scope="module")
def diffusers():
    """Its scope makes it skip a test before `must_launch` starts to watch."""
    return pytest.importorskip("diffusers")


def test_a_diffusers_transformer(diffusers):
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=8, num_layers=1, sample_size=4, norm_num_groups=1
    ).to(DEVICE)
    targets = ["to_q", "to_out.0", "ff.net.0.proj", "ff.net.2"]
    models = twins(with_peft(model, targets, decompose_factor=2))
    x, number = t.normal(1, 4, 4, 4), t.indices(10, 1)
    assert_close(*(step(m, x, call=lambda x, m=m: m(x, number, number).sample) for m in models))


def test_a_diffusers_unet(diffusers):
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(WIDTH,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        cross_attention_dim=12,
        norm_num_groups=2,
    ).to(DEVICE)
    targets = r"mid_block.*(to_k|proj_in|conv1)"
    config = peft.LoKrConfig(r=1, alpha=1, target_modules=targets, use_effective_conv2d=True)
    models = twins(randomise(peft.inject_adapter_in_model(config, model)))
    x, context = t.normal(1, 4, 2, 2), t.normal(1, 3, 12)
    assert_close(*(step(m, x, call=lambda x, m=m: m(x, 5, context).sample) for m in models))


def test_compiled_with_no_graph_break_and_no_stale_scale():
    stock, patched = twins(with_peft(mlp()))
    compiled = torch.compile(patched, fullgraph=True)
    for tokens, scale in [(3, 1.0), (5, 0.3), (7, 0.6)]:
        for model in (stock, patched):
            model.base_model.model[0].set_scale("default", scale)
        assert_agree(stock, compiled, t.normal(tokens, IN))


def test_a_compiled_convolution_has_no_graph_break():
    base = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3)).to(DEVICE)
    stock, patched = twins(with_peft(base, ["0"], r=1))
    compiled = torch.compile(patched, backend="aot_eager", fullgraph=True)
    assert_agree(stock, compiled, t.normal(1, 16, 4, 4))


@pytest.mark.gpu
def test_cuda_graphs():
    stock, patched = twins(with_peft(mlp()))
    graphed = torch.cuda.make_graphed_callables(patched, (t.normal(6, IN).requires_grad_(),))
    for model in (stock, patched):  # the graphs must read the parameters anew
        torch.manual_seed(3)
        randomise(model)
    assert_agree(stock, graphed, t.normal(6, IN))
