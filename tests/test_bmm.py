import pytest
import torch

from support import ON_GPU
from support.compare import assert_equal, assert_slices, exactly
from support.contract import each
from support.products import BatchedProductContract
from support.tensors import f16

bmm = torch.ops.gems.bmm


def shapes(batches, rows, size_k, columns):
    return (batches, rows, size_k), (batches, size_k, columns)


class TestBmm(BatchedProductContract):
    name = "bmm"
    shapes = staticmethod(shapes)
    odd = shapes(3, 19, 37, 23)
    aligned = shapes(2, 64, 128, 32)
    large = shapes(24, 256, 256, 256)
    long_sums = shapes(2, 9, 4099 if ON_GPU else 515, 7)

    @pytest.mark.big
    @each(
        "sizes",
        [
            (4_203, 1024, 1024, 8),
            (4_203, 1024, 16, 1024),
            (4_203, 1023, 9, 1023),
            (1, 65_544, 8, 65_544),
            (1, 65_545, 9, 65_543),
            (1, 65_544, 65_544, 8),
            (4_203, 1024, 1024, 1),
            (2**29 + 3, 3, 2, 3),
        ],
    )
    def test_more_than_2_to_the_32_elements(self, sizes):
        a, b = self.sized(sizes, f16)
        result = bmm(a, b)
        if len(a) > 1:
            assert_slices(result, lambda s: exactly(torch.bmm, a[s], b[s]), assert_equal, width=1)
        else:
            assert_slices(result[0], lambda s: exactly(torch.mm, a[0, s], b[0]), assert_equal)
