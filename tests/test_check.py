"""`python -m gems check` passes right variants, and names wrong ones."""

import pytest

from gems import _C, _check
from support import ARCH, DEVICE, ON_GPU
from support.launches import stand_in
from support.processes import python
from support.variants import VARIANTS

if not ON_GPU:
    from support import interpreter

OWN = [VARIANTS[symbol] for symbol in _C.symbols(ARCH)]
ONE_OF_EACH_KERNEL = list({variant.kernel: variant for variant in OWN}.values())


@pytest.mark.parametrize("variant", ONE_OF_EACH_KERNEL, ids=lambda variant: variant.kernel)
def test_a_right_variant_passes(variant, launches):
    assert list(_check.faults([variant], DEVICE)) == []
    assert variant.symbol in launches


@pytest.mark.skipif(ON_GPU, reason="the hook cannot stop a GPU's launch")
def test_a_variant_that_writes_nothing_is_named_and_the_others_are_checked():
    broken, right = (VARIANTS[f"gems_matmul_tiny_{dtype}"] for dtype in ("f16", "bf16"))
    stand_in(lambda x: x.symbol == broken.symbol or interpreter.run(x), 2, ARCH)
    (fault,) = _check.faults([broken, right], DEVICE)
    assert fault.startswith(f"{broken.symbol}: gems::baddbmm of shapes (70, 3, 4), ")
    assert "840 of 840 values differ, the first at (0, 0, 0): nan" in fault


def test_an_error_ends_the_check():
    def fail(launch):
        raise RuntimeError("an illegal instruction")

    stand_in(fail, 0 if ON_GPU else 2, ARCH)
    (fault,) = _check.faults(OWN[:2], DEVICE)
    assert fault.startswith(f"{OWN[0].symbol}: an illegal instruction") and "not checked" in fault


@pytest.mark.gpu
def test_every_variant_is_right_on_this_gpu():
    done = python("-m", "gems", "check")
    assert done.stdout.startswith(f"All {len(OWN)} variants are right") and "100%" in done.stderr
