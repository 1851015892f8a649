"""Ordering against the stream's other kernels: programmatic dependent launch."""

from __future__ import annotations

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

LINE_BYTES = tl.constexpr(128)


@triton.jit
def wait_for_stream(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Every program calls this before it touches memory.

    With dependent launch (on Hopper) a kernel is started before its predecessor has completed,
    which hides the launch latency. It blocks here until that work is visible.
    """
    if DEPENDENT_LAUNCH:
        gdc_wait()


@triton.jit
def launch_dependents(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Lets the stream's next kernel start while this one still runs.

    It pays only where this kernel is short, or the next is its small second launch. Started beside
    a long kernel, a one-wave grid piles onto the multiprocessors that drain first.

    Other libraries' kernels may read their weights before their own wait. So call this only after
    `wait_for_stream`, and never in a launch that writes a caller's tensor: a kernel that can do so
    takes the flag `launches_dependents` from `Target::may_launch_dependents`.
    """
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()


@triton.jit
def wait_for_stores(TMA: tl.constexpr) -> None:
    """Before a program writes the same elements again, from other threads or TMA."""
    if TMA:
        tl.inline_asm_elementwise("cp.async.bulk.wait_group 0; // $0", "=r", [], tl.int32, False, 1)
    tl.debug_barrier()


@triton.jit
def prefetch(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> None:
    """Asks for cache lines to be brought into L2. It may come before `wait_for_stream`."""
    code: tl.constexpr = "@$2 prefetch.global.L2 [$1]; // $0"
    tl.inline_asm_elementwise(code, "=r,l,b", [base + offsets, mask], tl.int32, False, 1)


@triton.jit
def prefetch_rows(
    base: tl.tensor, starts: tl.tensor, wanted: tl.tensor, width: tl.tensor, LINES: tl.constexpr = 8
) -> None:
    """Rows of `width` elements, up to their first LINES. Loads would wait for one another."""
    LINE: tl.constexpr = 8 * LINE_BYTES // base.dtype.element_ty.primitive_bitwidth
    k = LINE * tl.arange(0, LINES)[None, :]
    prefetch(base, starts[:, None] + k, wanted[:, None] & (k < width))
