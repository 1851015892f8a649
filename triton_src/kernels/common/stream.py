"""Ordering against the stream's other kernels."""

from __future__ import annotations

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def wait_for_stream(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Every program calls this before it touches memory.

    With dependent launch (sm_90 on) a kernel starts while its predecessor drains, which hides
    the launch latency. It blocks here until that work is visible.
    """
    if DEPENDENT_LAUNCH:
        gdc_wait()
        gdc_launch_dependents()
