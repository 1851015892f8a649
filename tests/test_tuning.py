"""The fitter, and the built-in profiles against the sweeps that they were fitted to."""

import itertools
import random
from statistics import geometric_mean

import pytest
import torch

from benchmarks import refit
from benchmarks.idle import idle
from benchmarks.sweep import DERIVED_WEIGHT
from gems import _C
from gems._tuning import draws, fit, profiles
from gems._tuning.extremes import Extreme
from gems._tuning.problems import Problem
from gems._tuning.records import Record, Sweep
from gems._tuning.regret import Regret, costs
from gems._tuning.sweeper import worth_timing
from gems._variants import variants
from support import ARCH, DEVICE
from support.candidates import DEVICE_INDEX, altered_profile
from support.launches import on_a_whole_gpu
from support.processes import python

each = pytest.mark.parametrize


def attainable_speed_up(records):
    """Of an enable() that knew every candidate's time."""
    times = (costs(x, x.choice("cpu")) for x in records)
    return geometric_mean(x[_C.ATEN_LABEL] / min(x.values()) for x in times if _C.ATEN_LABEL in x)


@each("name, share", [("h200", 0.924), ("h100", 0.911), ("sm80", 0.909)])
def test_the_regret_on_the_recorded_sweep(name, share):
    sweep = refit.load(name)
    if sweep.gpu.arch not in _C.archs():
        pytest.skip("its architecture was not built")
    with refit.replaying(sweep, refit.profile_path(name).read_text()):
        unseen = Regret.of(sweep.held_out, "cpu")
        assert unseen.speed_up > share * attainable_speed_up(sweep.held_out)
        rows = Regret.of((x for x in sweep.fitted if x.weight > DERIVED_WEIGHT), "cpu")
    count = len(sweep.held_out)
    assert unseen.mean < 1.04 and unseen.untimed < 0.08 * count, "run make profiles"
    assert sum(x > 1.15 for x in unseen.direct) < 0.07 * count
    assert sum(x > 1.15 for x in unseen.routed) < 0.01 * count
    assert rows.mean < 1.01 and max(rows.routed) < 1.05
    assert sum(x > 1.07 for x in rows.direct) <= 2


def drawn(count, seed=0):
    own = [variants()[symbol] for symbol in _C.symbols(ARCH)]
    return list(itertools.islice(draws.problems(own, seed), count))


def test_drawn_problems_follow_their_seed_and_cover_the_operators():
    first = drawn(400)
    assert first == drawn(400) != drawn(400, seed=1)
    gradients = {"_kron_backward", "_kron_linear_backward", "gather_backward"}
    assert {x.op for x in first} >= {*_C.switches(), "addkron", "bkron", "kron_linear", *gradients}
    assert max(x.bytes for x in first) <= draws.MOST_BYTES


def test_drawn_problems_have_each_precision_and_no_promotion():
    found = drawn(2000)
    assert all(sum(x.precision == name for x in found) > 30 for name in draws.PRECISIONS)
    assert sum(x.is_gram for x in found) > 30 and not any(map(draws.converts, found))


def test_a_sparse_gather_moves_only_the_sectors_that_it_picks():
    source, index = torch.empty(2**20, device="meta"), torch.empty(10, dtype=torch.int64)
    assert Problem.of("gather", source, 0, index).moved_bytes == 10 * (32 + 8 + 4)
    assert Problem.of("gather", source[:4], 0, index).moved_bytes == 16 + 10 * (8 + 4)


def test_the_extremes_of_a_seed_never_change():
    """The benchmark's figures name their seeds."""
    assert str(Extreme(3).problem) == "baddbmm float32 (96, 1, 2080) (96, 50, 1) (96, 1, 2080)"


def offered(problem):
    choice = Record(problem).choice(DEVICE)
    return filter(None, [*choice.ours, choice.atens])


@on_a_whole_gpu
def test_the_fitter_prices_as_the_library_does():
    rates = _C.profile(DEVICE_INDEX).rates
    for problem in drawn(60):
        for candidate in offered(problem):
            work = torch.tensor([step.work for step in candidate.steps])
            own = torch.tensor([profiles.look_up(rates, step.name) for step in candidate.steps])
            assert fit.microseconds(work, own).sum() == pytest.approx(candidate.microseconds, 1e-4)


@on_a_whole_gpu
def test_a_fit_learns_another_gpu():
    """One on which 16-bit products are slow, and so are mv and PyTorch's gather."""
    start, source, records = _C.profile(DEVICE_INDEX), random.Random(0), []
    slow = ("gems_matmul_tma", "gems_matmul_bf16", "gems_matmul_f16", "gems_mv", "aten_gather")
    with altered_profile(
        lambda x, rates: [4 * rate for rate in rates] if x.startswith(slow) else rates
    ):
        for problem in drawn(1000):
            records.append(Record(problem, {x.label: x.microseconds for x in offered(problem)}))
    for record in records[:800]:
        labels = worth_timing(record.choice(DEVICE), 8, source)
        record.microseconds = {label: record.microseconds[label] for label in labels}
    before = Regret.of(records[800:], DEVICE)
    rates = fit.fit(records[:800], start.rates, DEVICE, iterations=120)
    with profiles.in_force(profiles.text(start.gpu, rates), start.gpu):
        after = Regret.of(records[800:], DEVICE)
    assert before.mean > 1.08 and after.mean < 1.03


@pytest.mark.skipif(90 not in _C.archs(), reason="Hopper's code was not built")
def test_cublas_is_priced_as_a_step_at_its_own_recorded_times():
    """Or kron_linear would give it products that gems' kernels do faster."""
    sweep, text = refit.load("h200"), refit.profile_path("h200").read_text()
    with refit.replaying(sweep, text):
        rates, ratios = _C.profile(-1).rates, []
        for record in (x for x in sweep.held_out if x.problem.op in ("mm", "bmm")):
            time, atens = record.microseconds.get(_C.ATEN_LABEL), record.choice("cpu").atens
            if time and len(atens.steps) == 1 and "16_odd" in (step := atens.steps[0]).name:
                own = torch.tensor([profiles.look_up(rates, f"{step.name}_step")])
                ratios.append(float(fit.microseconds(torch.tensor([step.work]), own)) / time)
    assert len(ratios) > 50 and 0.9 < geometric_mean(ratios) < 1.1


def test_a_sweep_survives_its_file(tmp_path):
    records = [
        Record(x, {"a": 1.5, f"b{i}": 20}, i, i == 3, i == 4) for i, x in enumerate(drawn(50))
    ]
    Sweep(_C.profile(DEVICE_INDEX).gpu, records[:40], records[40:]).save(tmp_path / "sweep")
    loaded = Sweep.load(tmp_path / "sweep")
    assert loaded.fitted + loaded.held_out == records


def test_a_variant_is_idle_if_others_come_within_five_percent():
    symbols = ("gems_mv_f32_rows_1x2048", "gems_mv_f32_rows_4x512", "gems_mv_f32_general")
    first, second, general = symbols
    level = [{first: 10, second: 10.2, general: 30}] * 30
    assert idle([*level, {first: 10, second: 11}], symbols) == [second]
    assert idle([*level, {first: 10, second: 11}, {first: 11, second: 10}], symbols) == []
    assert len(idle(level, symbols)) == 1 and idle(level[:5], symbols) == []


@each(
    "arguments, message",
    [
        (["tune", "--minutes", "0"], "expected a positive number"),
        (["tune", "--output", "no/such/folder"], "cannot write a file at no/such/folder"),
        (["tune", "--device", "99"], "gems tune: there is no cuda:99"),
        (["check", "--device", "99"], "gems check: there is no cuda:99"),
    ],
)
def test_bad_arguments_write_nothing(arguments, message, tmp_path):
    done = python("-m", "gems", *arguments, cwd=tmp_path, check=False)
    assert done.returncode and message in done.stderr and not any(tmp_path.iterdir())


@pytest.mark.gpu
def test_tune_writes_a_profile_that_the_library_uses(tmp_path):
    done = python("-m", "gems", "tune", "--minutes", "0.02", cwd=tmp_path)
    (path,) = tmp_path.iterdir()
    assert (
        f"GEMS_PROFILE={path}" in done.stdout and "before" in done.stdout and "100%" in done.stderr
    )
    assert f"profile: {path}\n" in python("-m", "gems", GEMS_PROFILE=path).stdout
