"""Another library's kernels, with programmatic dependent launch. They need a GPU."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait, globaltimer

SAMPLES = 1024


@triton.jit
def _read_early(seen, weights, count, step, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    values = tl.load(weights + i * step, i < count, volatile=True)
    gdc_wait()
    tl.store(seen + i, values, i < count)


@triton.jit
def _copy_late(out, source, BLOCK: tl.constexpr):
    gdc_launch_dependents()
    deadline = globaltimer() + 100_000  # in nanoseconds
    while globaltimer() < deadline:
        pass
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(source + i))


def read_early(seen, weights, step):
    """Fills `seen` with every `step`-th of the weights, read before the wait for the stream."""
    _read_early[(1,)](seen, weights, len(seen), step, SAMPLES, launch_pdl=True)


def copy_late(out, source):
    """A copy that lets the next kernel start before it has written."""
    _copy_late[(len(out) // SAMPLES,)](out, source, SAMPLES)
