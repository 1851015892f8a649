"""A call's candidates, and ways to take one whatever its price."""

import contextlib

from gems import _C
from gems._tuning import profiles
from gems._tuning.records import FACTS
from support import ON_GPU
from support.variants import VARIANTS, code_path

DEVICE_INDEX = 0 if ON_GPU else -1


def candidates(call):
    """gems' own in the call's first choice, the cheapest first."""
    return _C.list_candidates(call)[0].ours


@contextlib.contextmanager
def taking(label):
    _C.force_candidate(label)
    try:
        yield
    finally:
        _C.force_candidate()


def altered_profile(rates=lambda name, rates: rates, **facts):
    """Puts in force the device's own, with other rates or facts, as if measured on that GPU."""
    own = _C.profile(DEVICE_INDEX)
    gpu = _C.Facts(**{name: getattr(own.gpu, name) for name in FACTS} | facts)
    changed = {name: rates(name, each) for name, each in own.rates.items()}
    return profiles.in_force(profiles.text(gpu, changed), gpu)


def avoiding(*prefixes):
    """The same, with the names that start so a thousand times as slow."""
    return altered_profile(
        lambda name, rates: [x * 1000 for x in rates] if name.startswith(prefixes) else rates
    )


def by_kind(found):
    """Of those that differ only in tiles and counts, a GPU runs all and the interpreter one."""

    def kind(label):
        parts = label.split(", ")
        return tuple(code_path(x)[:2] if x in VARIANTS else x.lstrip("0123456789") for x in parts)

    labels = [x.label for x in found]
    assert len(set(labels)) == len(labels)
    return labels if ON_GPU else list({kind(label): label for label in labels[::-1]}.values())
