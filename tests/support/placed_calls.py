"""A call with one variant forced, and its tensors placed where a test wants them."""

import functools

import torch
from torch.utils._pytree import tree_map

from gems import _C
from support import placings
from support import tensors as t
from support.compare import assert_equal
from support.variants import check_assumptions, leaves_of


class PlacedCall:
    """Its operands are numbered, with `out` last. `moved` maps some numbers to placed tensors, and
    the others lie where `home` puts them.
    """

    def __init__(self, variant, call, launches, home=placings.dense):
        self.variant, self.call, self.launches, self.home = variant, call, launches, home
        self.symbol, self.has_out = variant.symbol, call.operator.has_out
        self.operands = [operand.make(t.DEVICE) for operand in call.operands]
        self.want = call.expected(self.operands, variant.dtype)
        if self.has_out:
            self.operands.append(t.junk(*self.want.shape, dtype=self.want.dtype))
        self.at_home = [*map(home, self.operands)]

    def apply(self, moved):
        tensors = [moved.get(i, x) for i, x in enumerate(self.at_home)]
        _C.force(self.symbol, self.call.programs_per_sm)
        if self.has_out:
            return self.call.ours(*tensors[:-1], out=tensors[-1])
        return self.call.ours(*tensors)

    def rehearse(self, moved):
        """The variant's launches. Whichever variants the plan takes must suit the tensors."""
        planned = _C.rehearse(functools.partial(self.apply, moved))
        assert planned
        for launch in planned:
            if not launch.symbol.startswith("cuBLAS"):  # it may have fp64 and complex matrices
                check_assumptions(launch)
        return [launch for launch in planned if launch.symbol == self.symbol]

    def parameters_for(self, number, tensor):
        """The variant's parameters that get this very tensor as that operand, and not a copy."""
        return {
            leaf.name
            for launch in self.rehearse({number: tensor})
            for leaf in leaves_of(self.symbol)
            if leaf.dtype and launch.words[leaf.word] == tensor.data_ptr()
        }

    def run(self, moved, guard_bands=True):
        """With `guard_bands`, all else in the storage of `out` must stay poisoned."""
        if self.has_out:
            out = moved.get(len(self.call.operands), self.at_home[-1])
            # Left unwritten, a result shows initcheck any element that is skipped. But that tool
            # cannot see TMA's stores.
            stores_by_tma = any(map(self.variant.constants.get, ("TMA", "TMA_STORE")))
            if self.home is placings.bare and not stores_by_tma:
                out = torch.empty_like(out)
            else:
                out.copy_(self.operands[-1])
            moved = moved | {len(self.call.operands): out}
            before = t.storage(out).clone() if guard_bands else None
        self.launches.clear()
        got = self.apply(moved)
        assert self.symbol in self.launches
        assert_equal(tree_map(lambda x: x.to(self.operands[0].device), got), self.want)
        if self.has_out:
            assert not self.launches.last_launched_dependents, "the next may find `out` unwritten"
            if guard_bands:
                out.copy_(self.operands[-1])
                assert_equal(t.storage(out), before)
