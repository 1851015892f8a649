"""Fits a profile's rates to recorded times.

Each rate is the old one times a factor for every group that its name belongs to, such as all that
run, a kernel, and a variant with its twins in other dtypes. The factors are drawn towards 1, so a
name that was seldom timed follows its wider groups, and a short sweep cannot do much harm.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gems import _C
from gems._tuning import profiles, regret
from gems._tuning.profiles import Rates
from gems._tuning.records import Record
from gems._variants import variants

RESOURCES = [_C.TERMS.index(first) for first in ("read_bytes", "programs", "waves")]
SHRINKAGE = 1.0  # of a factor's logarithm, against one problem's loss
ROUGH = 0.1  # past this error in its logarithm, a time pulls no harder
BLUR = 0.05  # the difference in the prices' logarithms within which a choice is still uncertain
CHOICE_WEIGHT = 0.6  # of the regret, against the errors
SLOWDOWN_WEIGHT = 24.0  # of what a routed call loses to PyTorch, against what it might gain
ATEN_EXCESS_WEIGHT = 20.0  # of pricing PyTorch too high, against too low
STEPS = "step"  # ends the names of PyTorch's kernels within an operator, whose prices have no bias


def microseconds(work: Tensor, rates: Tensor) -> Tensor:
    """As csrc/runtime/work.cpp does, for each row."""
    launches, *resources = (x.sum(1) for x in (work * rates).tensor_split(RESOURCES, 1))
    total: Tensor = launches + torch.linalg.vector_norm(torch.stack(resources, 1), dim=1)
    return total


def _groups(name: str) -> list[Hashable]:
    if variant := variants().get(name):
        return [profiles.DEFAULT, f"gems_{variant.kernel}", variant.twins]
    if name.startswith("gems_"):
        return [profiles.DEFAULT, name]
    return [*profiles.fallbacks(name), *[STEPS] * name.endswith(f"_{STEPS}")]


class _Trial(NamedTuple):
    launches: list[tuple[str, Sequence[float]]]  # the name of each one's rates, and its work
    microseconds: float
    cost: float
    markup: float = 1
    is_atens: bool = False


def _rows(records: Iterable[Record], device: str) -> Iterator[tuple[float, list[_Trial]]]:
    """Each problem's weight and trials.

    cuBLAS's time for a plain product also has a row of its own, as a step. A chain's time cannot
    teach those rates alone, for it does not say which of its steps cuBLAS took.
    """
    for record in records:
        choice = record.choice(device)
        costs, trials = regret.costs(record, choice), []
        for x in record.timed(choice):
            launches: Any = [(step.name, step.work) for step in x.steps]
            time, is_atens = record.microseconds[x.label], x.label == _C.ATEN_LABEL
            # The fit does not see PyTorch's margin, which so stays spare.
            markup = 1 if is_atens else x.price / x.microseconds
            trials.append(_Trial(launches, time, costs[x.label], markup, is_atens))
            if is_atens and record.problem.op in ("mm", "bmm") and len(launches) == 1:
                ((name, work),) = launches
                yield record.weight, [_Trial([(f"{name}_{STEPS}", work)], time, time)]
        yield record.weight, trials


class _Trials:
    """The timed candidates, with a row for each problem and a column for each candidate."""

    def __init__(self, records: Iterable[Record], device: str) -> None:
        self.names: dict[str, int] = {}
        steps: list[list[float]] = []
        cells: list[list[float]] = []
        weights = []
        for row, (weight, trials) in enumerate(_rows(records, device)):
            for column, (launches, *figures) in enumerate(trials):
                for name, work in launches:
                    steps.append([len(cells), self.names.setdefault(name, len(self.names)), *work])
                cells.append([row, column, *figures])
            weights.append(weight)
        table, facts = (torch.tensor(x, dtype=torch.float32, device=device) for x in (steps, cells))
        (self._cell, self._name), self._work = table[:, :2].long().T, table[:, 2:]
        self._places = tuple(facts[:, :2].long().T)
        self._shape = len(weights), int(facts[:, 1].max()) + 1
        self._weight = torch.tensor(weights, dtype=torch.float32, device=device)
        self._time, cost, self._markup = (self._spread(facts[:, i].log()) for i in (2, 3, 4))
        self._timed = self._spread(torch.ones_like(facts[:, 0])) > 0
        self._atens = self._spread(facts[:, 5]) > 0
        self._ours = self._timed & ~self._atens
        self._regret = cost - cost.where(self._ours, math.inf).amin(1, keepdim=True).nan_to_num(
            posinf=0
        )
        atens_time = cost.where(self._atens, math.inf).amin(1, keepdim=True)
        slowdown = (cost - atens_time - math.log(1.05)).relu()
        self._routed_regret = (self._regret + SLOWDOWN_WEIGHT * slowdown) * atens_time.isfinite()

    def _spread(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape).index_put(self._places, values)

    def loss(self, rates: Tensor) -> Tensor:
        """`rates` has a row for each of the names."""
        each = microseconds(self._work, rates.index_select(0, self._name))
        priced = self._spread(
            each.new_zeros(len(self._places[0])).index_add(0, self._cell, each).log()
        )
        error = priced - self._time
        # The error of a slow candidate matters less, and of PyTorch's as much as all of gems'.
        own = self._ours * (-self._regret).exp().clamp(0.2, 1)
        weight = own / own.sum(1, keepdim=True).clamp(min=1)
        weight = weight + self._atens * torch.where(error > 0, ATEN_EXCESS_WEIGHT, 1) / 2
        errors = weight * ((error**2 + ROUGH**2).sqrt() - ROUGH)

        def expected(regrets: Tensor, among: Tensor) -> Tensor:
            chances = (-(priced + self._markup) / BLUR).where(among, -1e9).softmax(1)
            return chances * regrets * among

        choices = (
            expected(self._regret, self._ours) + expected(self._routed_regret, self._timed) / 2
        )
        total: Tensor = (errors + CHOICE_WEIGHT * choices).sum(1) @ self._weight
        return total


def fit(records: Sequence[Record], start: Rates, device: str, iterations: int = 1000) -> Rates:
    """`device` is where the problems are rehearsed, and where the fit runs."""
    trials = _Trials(records, device)
    kernels = {f"gems_{variant.kernel}" for variant in variants().values()}
    others = (name for name in trials.names if not name.startswith("gems_"))
    wider = {x for name in others for x in profiles.fallbacks(name)}
    kept = {name for name in start if name in variants() or not name.startswith("gems_")}
    names = [*trials.names, *sorted((kernels | kept | wider) - trials.names.keys())]
    numbers: dict[Hashable, int] = {}
    members = [[numbers.setdefault(x, len(numbers)) for x in _groups(name)] for name in names]
    membership = torch.zeros(len(names), len(numbers))
    for row, groups in zip(membership, members, strict=True):
        row[groups] = 1
    membership = membership.to(device)
    old = torch.tensor([profiles.look_up(start, name) for name in names], device=device)
    # A wide group's factor moves many prices. Scaling it down evens out the optimiser's steps.
    scale = membership.sum(0)[:, None] ** -0.5
    factors = torch.zeros(len(numbers), len(_C.TERMS), device=device, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [factors], max_iter=iterations, history_size=30, line_search_fn="strong_wolfe"
    )

    def rates() -> Tensor:
        return old * (membership @ (scale * factors)).clamp(-12, 12).exp()

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = trials.loss(rates()) + SHRINKAGE * (scale * factors).square().sum()
        loss.backward()
        return loss

    optimiser.step(objective)
    return dict(zip(names, rates().tolist(), strict=True))
