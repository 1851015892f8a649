"""The hook that records launches and, where there is no GPU, runs them."""

from aot.archs import SHARED_MEMORY
from gems import _C
from support import ARCH, ON_GPU

if not ON_GPU:
    from support import interpreter

# Few, so that plans split their loops at sizes that the interpreter can afford.
EMULATED_MULTIPROCESSORS = 2


class Launches(list):
    """The symbol of each launch."""

    last_admitted = False  # whether the last let the next kernel start early; unknown on a GPU


def stand_in(hook, multiprocessors, arch):
    """Gives CPU tensors the plans for the smallest GPU that runs an architecture's cubins."""
    warps, programs = (64, 32) if arch in (90, 100) else (48, 16)
    _C.set_hook(hook, multiprocessors, arch, SHARED_MEMORY[arch], warps, programs)


def watch(arch=ARCH):
    """A list that gets each launch from now on."""
    launches = Launches()

    def hook(launch):
        launches.append(launch.symbol)
        if not ON_GPU:
            launches.last_admitted = interpreter.run(launch)

    stand_in(hook, 0 if ON_GPU else EMULATED_MULTIPROCESSORS, arch)
    return launches
