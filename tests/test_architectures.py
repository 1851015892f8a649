"""Each architecture's plans give the right answers, on a small GPU and on a large one."""

import pytest
import torch

from gems import _C
from support import ON_GPU
from support import tensors as t
from support.compare import assert_equal, exactly, with_gradients
from support.launches import MULTIPROCESSORS
from support.pairwise import each_pair

ops = torch.ops.gems
pytestmark = pytest.mark.skipif(ON_GPU, reason="stands in for other GPUs")


@each_pair(
    arch=_C.archs(),
    multiprocessors=MULTIPROCESSORS,
    sizes=[(64, 72, 80), (37, 41, 43)],
    dtype=[t.f16, t.f32],
    layout=t.LAYOUTS,
)
def test_a_product_and_a_gather(arch, sizes, dtype, layout, launches):
    rows, size_k, columns = sizes
    shapes = [(2, rows, columns), (2, rows, size_k), (2, size_k, columns)]
    inputs = [layout(t.whole(*shape, dtype=dtype)) for shape in shapes]
    assert_equal(ops.baddbmm(*inputs), exactly(torch.baddbmm, *inputs))
    index = layout(t.indices(size_k, rows, 9))
    got, want = (
        with_gradients(lambda x, f=f: f(x, 1, index), [inputs[1][0]], t.whole)
        for f in (ops.gather, torch.gather)
    )
    assert_equal(got, want)
    assert launches and set(launches) <= set(_C.symbols(arch))
