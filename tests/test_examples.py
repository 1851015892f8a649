"""Small versions of the examples. Two run other people's code under gems.enable()."""

import importlib

import pytest
import torch

import comparison
from gems._calls import OPERATORS
from support import ON_GPU


@pytest.mark.parametrize(
    "example, library, operator",
    [("peft_lokr", "peft", "_kron_backward"), ("bloom_prefill", "transformers", "baddbmm")],
)
def test_loss_and_gradients_match(example, library, operator, launches, capsys):
    pytest.importorskip(library)
    importlib.import_module(example).main(["--small"])
    output = capsys.readouterr().out
    assert "loss: match" in output and "gradients: match" in output and "peak, MiB" in output
    assert {*launches.kernels} & {*OPERATORS[operator].kernels}


def test_a_lokr_layer_is_trained_and_merged(launches, capsys):
    importlib.import_module("lokr_layer").main(["--small"])
    *_, theirs, ours = (line.split() for line in capsys.readouterr().out.splitlines())
    assert float(ours[-1]) == pytest.approx(float(theirs[-1]), abs=2e-4)
    assert ("kron_linear", torch.bfloat16) in {(x.kernel, x.dtype) for x in launches.variants}
    assert any(variant.constants.get("ADDS") for variant in launches.variants)


@pytest.mark.parametrize("losses", [(1.001, 1.002, 1.0, 1.0), (1.1, 1.1, 1.0, 1.001)])
def test_a_difference_stops_an_example(losses):
    values = iter(losses)
    with pytest.raises(SystemExit, match="loss: mismatch"):
        comparison.check(
            lambda: {"loss": torch.tensor(next(values))}, torch.nn.ReLU(), torch.float32
        )


def test_a_pretrained_model_trains_as_it_does_unpatched(launches, capsys):
    hub = pytest.importorskip("huggingface_hub")
    example = importlib.import_module("train_lokr")
    try:
        folder = hub.snapshot_download(
            example.MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    example.main(
        ["--model", folder, *([] if ON_GPU else ["--steps=3", "--batch=1", "--length=12"])]
    )
    output = capsys.readouterr().out
    assert "gems took 12 of 12" in output and "losses agree" in output
    assert "small_products" in launches.kernels
