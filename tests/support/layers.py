"""What kron_linear's and addkron_linear's tests add to the contract."""

import pytest
import torch

from support import ARCH
from support import tensors as t
from support.compare import exactly
from support.contract import Contract


class LayerContract(Contract):
    composition: staticmethod  # of PyTorch's operators, which builds the weight
    reaches_cublas = False

    @pytest.fixture
    def must_launch(self, launches):
        """But for the wide dtypes and for other GPUs, where cuBLAS may take every step."""
        yield
        assert launches or self.reaches_cublas or ARCH != 90

    def oracle(self, *inputs, **scalars):
        def function(*tensors):
            return self.composition(*tensors, **scalars)

        is_cast = torch.is_autocast_enabled(inputs[0].device.type)
        return function(*inputs) if is_cast else exactly(function, *inputs)

    def inputs(self, shapes=None, dtype=t.f32, make=t.normal):
        self.reaches_cublas |= dtype.itemsize > 4
        return super().inputs(shapes, dtype, t.sparse if make is t.whole else make)
