import itertools
import json

import pytest
import torch

from benchmarks import bench, cases, families, figures, report, scaling, survey, workloads
from gems import _C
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
    for row in workloads.select("kron_linear/one-token-3072|addkron_/lokr-3072|gates"):
        inputs = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in row.make("cpu")]
        _C.set_hook(None)
        want = row.ours(inputs[0].clone(), *inputs[1:])
        for rival in row.rivals:
            torch.testing.assert_close(rival(inputs[0].clone(), *inputs[1:]), want)


def test_an_enlarged_row_has_ten_times_the_result():
    for row in workloads.select():
        assert scaling.enlarged(row).result.bytes == 10 * row.result.bytes, row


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
    operands = [row.inputs[-1] for row in first if row.op == "bmm"]
    assert {x.dtype for x in operands} == set(families.DTYPES)
    assert {x.shape[1] % 2 for x in operands} == {0, 1}
    assert any(x.strides and x.strides[1] == 1 for x in operands)


@pytest.mark.parametrize("op", survey.OPERATORS)
def test_random_cases_follow_their_seed(op):
    first, again, other = (list(itertools.islice(cases.draw(op, s), 20)) for s in (0, 0, 1))
    assert first == again != other
    for row in first:
        assert row.eager(*row.make("meta")).shape == row.result.shape
        assert row.differentiated


def test_a_survey_counts_only_the_calls_that_ran_on_gems():
    routes = {"gems_a": 1, "gems_b": 16, "ATen: slower": 100}
    findings = [survey.Finding("mv", "", False, route, us, 8) for route, us in routes.items()]
    assert survey.summary(findings).splitlines()[1].split() == ["mv", "3", "2", "2.00", "0.50", "1"]


@pytest.mark.gpu
def test_the_survey_runs():
    assert "gather +backward" in python("-m", "benchmarks.survey", "--count", "1").stdout


@pytest.mark.gpu
@pytest.mark.parametrize("tool, options", [("bench", ["--no-compile"]), ("sweep", [])])
def test_the_tools_run(tool, options, tmp_path):
    file = tmp_path / "figures.json"
    python("-m", f"benchmarks.{tool}", "--rows", "kron/tiny", "--json", file, *options)
    found = json.loads(file.read_text())
    assert len(found["rows"] if tool == "bench" else found) == 2
