"""Small versions of the examples. Two run other people's code under gems.enable()."""

import importlib

import pytest
import torch

import comparison
from gems._calls import OPERATORS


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
