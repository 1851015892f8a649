"""Import this module to have `FlopCounterMode` count gems' operators.

Matrix products count as PyTorch's do. PyTorch leaves the others out; here a multiplication or
an addition counts as one. It is a module of its own because the counter is slow to import.
"""

from torch.utils.flop_counter import flop_registry, register_flop_formula

from gems import _rules

__all__: list[str] = []

for _op, _formula in _rules.flops.items():
    flop_registry.pop(_op, None)  # from an earlier import
    register_flop_formula(_op)(_formula)
