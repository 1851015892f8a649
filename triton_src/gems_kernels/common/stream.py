"""Ordering against the stream's other kernels."""

from __future__ import annotations

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def wait_for_stream(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Every program calls this before it touches memory.

    With dependent launch (on Hopper) a kernel is started before its predecessor has completed,
    which hides the launch latency. It blocks here until that work is visible.
    """
    if DEPENDENT_LAUNCH:
        gdc_wait()


@triton.jit
def admit_next(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Lets the next kernel's programs take their places while this one still runs.

    Only for a kernel that is short, or that a small one finishes. Admitted beside a large kernel, a
    single wave of programs can crowd onto the multiprocessors that happen to drain first.

    Other libraries' kernels may read their weights before their own wait. So call this only after
    `wait_for_stream`, and never in a launch that writes a caller's tensor: a kernel that can do so
    takes a flag, `admits_next`, from `Target::may_admit_next`.
    """
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()


@triton.jit
def wait_for_stores(COPY_ENGINE: tl.constexpr) -> None:
    """Before a program writes the same elements again, from other threads or the copy engine."""
    if COPY_ENGINE:
        tl.inline_asm_elementwise("cp.async.bulk.wait_group 0; // $0", "=r", [], tl.int32, False, 1)
    tl.debug_barrier()


@triton.jit
def prefetch(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> None:
    """Asks for cache lines to be brought into L2. It may come before `wait_for_stream`."""
    code: tl.constexpr = "@$2 prefetch.global.L2 [$1]; // $0"
    tl.inline_asm_elementwise(code, "=r,l,b", [base + offsets, mask], tl.int32, False, 1)
