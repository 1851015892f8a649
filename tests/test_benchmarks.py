import json

import pytest
import torch

import gems
from benchmarks import bench, cliffs, compiled, families, figures, report, scaling, sweep, workloads
from gems import _C
from gems._tuning.records import Sweep
from support.processes import python


def test_rows():
    rows = {str(row): row for row in workloads.select(derived=True)}
    assert sum(row.listed and row.op == "kron" for row in rows.values()) == 14
    assert rows["kron/square-64"].bytes(backward=False) == 2 * (4096**2 + 2 * 64**2)
    matrix, vector = rows["mv/spectral-norm+flipped+odd"].make("cpu")
    assert (matrix.shape, matrix.stride(), vector.shape) == ((511, 4095), (1, 511), (4095,))
    positions, frequencies = rows["outer/rope-mixed-strided"].make("cpu")
    assert (positions.stride(), frequencies.dtype) == ((3,), torch.float64)
    scores = rows["baddbmm/alibi-prefill"]
    assert scores.operations(backward=False) == 2 * 16 * 2048 * 2048 * 64
    assert rows["baddbmm/alibi-prefill+odd"].inputs[2].strides == (2047 * 63, 1, 63)
    assert (scores.differentiated, rows["baddbmm/megatron-scores"].differentiated) == (
        [0, 1, 2],
        [1, 2],
    )
    assert rows["gather/token-logprobs"].bytes(backward=False) == 512 * (2 + 8 + 2)
    _, index = rows["gather/kept-patches"].make("cpu")
    assert index.is_contiguous() and (index == index[..., :1]).all() and index.max() == 195
    _, band = rows["gather/relative-positions"].make("cpu")
    assert (band.stride(0), band[0, 0, 0], band[0, 0, -1], band[0, -1, 0]) == (0, 256, 0, 511)
    assert [str(row) for row in workloads.select("^mv/host")] == ["mv/host-cost"]


def test_the_rivals_compute_what_gems_does():
    for row in workloads.select("one-token-3072|batched-vectors|addkron_/lokr-3072|bkron/gates"):
        inputs = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in row.make("cpu")]
        _C.set_hook(None)
        want = row.ours(inputs[0].clone(), *inputs[1:])
        for rival in row.rivals:
            torch.testing.assert_close(rival(inputs[0].clone(), *inputs[1:]), want)


def test_an_enlarged_row_has_ten_times_the_result():
    for row in workloads.select():
        larger = scaling.enlarged(row)
        if row.is_gram:
            assert larger.operations(backward=False) == 10 * row.operations(backward=False)
        else:
            assert larger.result.bytes == 10 * row.result.bytes, row


@pytest.mark.parametrize("error", [1e-2, float("nan")])
def test_a_wrong_result_stops_the_benchmark(error):
    right = torch.ones(100)
    bench.check(workloads.HOST_COST[0], right, right)
    with pytest.raises(SystemExit, match="kron/host-cost: gems differs"):
        bench.check(workloads.HOST_COST[0], (right, right + error), (right, right))


def measured(name, listed, **times):
    return report.Measurement("mv", name, "", listed, False, 40, 0, 1, {}, times, {})


def test_means_are_of_the_listed_rows():
    rows = [
        measured("a", True, gems=40, eager=80, compile=160),
        measured("b", True, gems=20, eager=160, compile=40),
        measured("c", False, gems=160, eager=80),
    ]
    run = report.Run("", "", "", None, report.Limits(2, 1), rows)
    text = report.summary(run)
    assert "gems 4.00, compile 1.41; lead 2.00; lowest of all rows 0.50 (c)" in text
    assert "gems 75%, eager 19%, compile 31%" in text
    assert report.Run.from_json(run.as_json()) == run


def test_every_drawn_row_counts():
    rows = [measured("a", False, gems=1, eager=8), measured("b", False, gems=16, eager=8)]
    assert "gems 2.00" in report.summary(report.Run("", "", "", 0, report.Limits(99, 1), rows))


def test_the_docs_show_the_recorded_runs():
    for path, text in figures.files().items():
        assert path.read_text(encoding="utf-8") == text, "run make figures"


def test_drawn_rows_follow_their_seed_and_are_valid_calls():
    first, again, other = (workloads.drawn("", 200, seed) for seed in (0, 0, 1))
    assert first == again != other and len(first) == 200
    assert {row.op for row in first} == {row.op for row in workloads.select()}
    for row in first:
        assert row.eager(*row.make("meta")).shape == row.result.shape, row
    operands = [row.inputs[-1] for row in workloads.drawn("^bmm", 1200, 0)]
    assert {x.dtype for x in operands} == set(families.DTYPES)
    assert {x.shape[1] % 2 for x in operands} == {0, 1}
    assert any(x.strides and x.strides[1] == 1 for x in operands)


def test_every_row_can_be_swept():
    found = {problem.op for row in workloads.select() for problem in sweep.problems(row)}
    gradients = {"_kron_backward", "_bkron_backward", "_kron_linear_backward", "gather_backward"}
    assert found == {row.op for row in workloads.select()} | gradients | {"addkron_linear"}


def test_the_cliffs_are_calls_on_which_gems_and_its_rivals_agree_in_shape():
    known, drawn = list(cliffs.known("meta")), list(cliffs.drawn(range(100), "meta"))
    drawn += cliffs.drawn(range(40), "meta", ["mm", "addmm"])
    assert len(known) == 35
    for case in (x for x in known + drawn if x.ours):
        shapes = {function(*case.tensors).shape for function in (case.ours, *case.rivals)}
        assert len(shapes) == 1, case.name


def test_the_summary_of_cliffs_counts_each_way_apart():
    results = [cliffs.Times("a", 8, 2, 16), cliffs.Times("b", 8, None, 10)]
    assert list(cliffs.summary(results, shown=1)) == [
        "enable  0.25 times      8 us  a",
        "enable: 1 calls, mean speed-up 4.00; 0 over 1.15, 0 over 1.5, 0 over 2",
        "direct  2.00 times      8 us  a",
        "direct: 2 calls, mean speed-up 0.63; 2 over 1.15, 1 over 1.5, 0 over 2",
    ]


def test_each_compiled_graph_is_the_same_on_gems_and_on_pytorch():
    assert len(compiled.GRAPHS) >= 12
    for graph in compiled.GRAPHS:
        inputs = graph.inputs("meta")
        ours, plain = (graph.function(each, *inputs) for each in (gems, compiled.PLAIN))
        assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype), graph.name


@pytest.mark.gpu
def test_the_benchmark_runs(tmp_path):
    file = tmp_path / "figures.json"
    python("-m", "benchmarks.bench", "--rows", "kron/tiny", "--json", file, "--no-compile")
    assert len(json.loads(file.read_text())["rows"]) == 2


@pytest.mark.gpu
def test_the_cliffs_run():
    assert "direct: 5 calls" in python("-m", "benchmarks.cliffs", "--drawn", "0", "5").stdout


@pytest.mark.gpu
def test_the_sweep_runs(tmp_path):
    file = tmp_path / "sweep.json.xz"
    python("-m", "benchmarks.sweep", file, "--rows", "kron/tiny", "--minutes", "0.01")
    assert Sweep.load(file).fitted[0].weight == sweep.LISTED_WEIGHT


def test_every_way_to_run_lokr_takes_the_same_step(monkeypatch):
    monkeypatch.setenv("LYCORIS_KERNEL_BACKEND", "torch")
    pytest.importorskip("lycoris")
    from benchmarks import lokr

    _C.set_hook(None)
    monkeypatch.setattr(lokr, "RANK", 2)
    base = lokr.base_model("llama", (256, 512, 4, 4), layers=1)
    input, grad = (torch.randn(1, 4, 256, dtype=torch.bfloat16, device=lokr.DEVICE) for _ in "ig")
    first = {}
    for name, make in lokr.contenders(base):
        torch.manual_seed(0)
        contender = make()
        torch.manual_seed(0)
        for parameter in contender.trained:
            parameter.data.copy_(torch.randn(parameter.shape) / 10)
        lokr.step(contender, input.requires_grad_(), grad)
        if "factor" in name:
            got = torch.cat([x.grad.float().flatten() for x in contender.trained])
            want = first.setdefault((name[:4], name.split()[-1]), got)
            assert (got - want).norm() < 0.05 * want.norm(), name
