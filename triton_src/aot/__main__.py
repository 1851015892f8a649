"""`python -m aot`: runs build.py where no variable of the user's can change a cubin."""

import os

# Triton, LLVM and ptxas read dozens of variables, and some as they are imported. TRITON_PTXAS_PATH
# alone, which many machines set, could raise the driver that the kernels need.
KEPT = ("HOME", "LD_LIBRARY_PATH", "MAX_JOBS", "PATH", "TMPDIR")

if __name__ == "__main__":
    for name in set(os.environ).difference(KEPT):
        del os.environ[name]
    os.environ["TRITON_BACKENDS_IN_TREE"] = "1"  # another installed Triton's plug-ins stay out

    from aot.build import main

    main()
