"""The hook that records launches and, where there is no GPU, runs them."""

import pytest

from aot.archs import SHARED_MEMORY
from gems import _C
from support import ARCH, ON_GPU
from support.variants import VARIANTS

if not ON_GPU:
    from support import interpreter

# With few, plans take their large tiles at sizes that the interpreter can afford. With an H200's
# they take smaller ones, and split their loops further.
MULTIPROCESSORS = (2, 132)
on_each_gpu = pytest.mark.parametrize("multiprocessors", [None] if ON_GPU else MULTIPROCESSORS)
# For what follows from the prices, which were fitted with that many.
on_a_whole_gpu = pytest.mark.parametrize("multiprocessors", [None if ON_GPU else 132])


def stand_in(hook, multiprocessors, arch):
    """Gives CPU tensors the plans for the smallest GPU that runs an architecture's cubins."""
    warps, programs = (64, 32) if arch in (90, 100) else (48, 16)
    _C.set_hook(hook, multiprocessors, arch, SHARED_MEMORY[arch], warps, programs)


class Launches(list):
    """The symbol of each launch."""

    last_launched_dependents = False  # unknown on a GPU

    @property
    def variants(self):
        return [VARIANTS[symbol] for symbol in self]

    @property
    def kernels(self):
        return [variant.kernel for variant in self.variants]

    def watch(self, arch, multiprocessors):
        """A real GPU keeps its own plans."""

        def hook(launch):
            self.append(launch.symbol)
            if not ON_GPU:
                self.last_launched_dependents = interpreter.run(launch)

        stand_in(hook, 0 if ON_GPU else multiprocessors, arch)


def multiprocessors_for(seed):
    return MULTIPROCESSORS[seed % len(MULTIPROCESSORS)]


def watch(arch=ARCH, multiprocessors=MULTIPROCESSORS[0]):
    """A list that gets each launch from now on."""
    launches = Launches()
    launches.watch(arch, multiprocessors)
    return launches
