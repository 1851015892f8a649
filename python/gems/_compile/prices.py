"""Whether kron_linear beats a built weight, by the library's cost model."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from gems import _C

UNKNOWN_SIZE = 1024  # for one that depends on data


def hint(size: int | torch.SymInt) -> int:
    """A dynamic size's value in the call that is being compiled."""
    known = size.node.hint if isinstance(size, torch.SymInt) else size
    return UNKNOWN_SIZE if known is None else int(known)


def kron_linear_pays(tokens: Tensor, factors: Sequence[Tensor], dtype: torch.dtype) -> bool:
    """For fake tensors. Never where gems has no kernels.

    Other counts of tokens are safe too, since kron_linear builds the weight where that is faster.
    """
    shapes = [[*map(hint, x.shape)] for x in (tokens, *factors)]
    with unset_fake_temporarily(), torch.inference_mode():
        if not _is_served(tokens.device):
            return False
        try:
            with torch.autocast(tokens.device.type, enabled=False):
                return _pays(*(torch.empty(x, dtype=dtype, device=tokens.device) for x in shapes))
        except torch.OutOfMemoryError:  # the built weight would not fit either
            return True


def _is_served(device: torch.device) -> bool:
    """Elsewhere a call that is priced runs, so this one is tiny."""
    x = torch.empty(2, dtype=torch.float32, device=device)
    return bool(_C.list_candidates(lambda: torch.ops.gems.outer(x, x)))


def _pays(tokens: Tensor, *factors: Tensor) -> bool:
    ops, tokens = torch.ops.gems, tokens.view(-1, tokens.shape[-1])
    ours = _C.list_candidates(lambda: ops.kron_linear(tokens, factors))
    if not ours:
        return False
    *krons, product = _C.list_candidates(
        lambda: ops.mm(tokens, functools.reduce(ops.kron, factors).T)
    )
    dense = [*(x.ours[0] for x in krons), product.atens or product.ours[0]]
    return _C.MARGIN * ours[0].ours[0].microseconds < sum(x.microseconds for x in dense)
