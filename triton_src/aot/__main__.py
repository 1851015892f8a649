"""`python -m aot`: runs build.py where no variable of the user's can change a cubin."""

import os
import sys

# Triton, LLVM and ptxas read dozens of variables, and some as they are imported. TRITON_PTXAS_PATH
# alone, which many machines set, could raise the driver that the kernels need.
KEPT = ("HOME", "LD_LIBRARY_PATH", "MAX_JOBS", "PATH", "TMPDIR", "XDG_CACHE_HOME")

if __name__ == "__main__":
    for name in set(os.environ).difference(KEPT):
        del os.environ[name]
    os.environ["TRITON_BACKENDS_IN_TREE"] = "1"  # another installed Triton's plug-ins stay out

    import triton  # noqa: F401 (while it may still use its bytecode)

    # Bytecode outlives an edit that keeps a file's size and the second of its time. What it built
    # would then be cached under the new text.
    sys.pycache_prefix, sys.dont_write_bytecode = os.devnull, True

    import aot.sources  # noqa: F401 (it reads the source before anything else does)
    from aot.build import main

    main()
