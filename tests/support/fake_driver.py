"""A process whose driver describes GPUs that a test makes up."""

from support.processes import ROOT, python, run


def ask(folder, question, gpus, options=()):
    """Prints `question`, an expression in `index`, for each dict of the driver's variables."""
    source, library = ROOT / "tests" / "native" / "fake_driver.cpp", folder / "libcuda.so.1"
    run("c++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *options, source, "-o", library)
    script = f"""
import ctypes, os
from gems import _C
driver = ctypes.CDLL({str(library)!r})
for index, gpu in enumerate({gpus}):
    (ctypes.c_char * 64).in_dll(driver, "name").value = gpu.pop("name", "Made-up GPU").encode()
    os.environ["GEMS_PROFILE"] = gpu.pop("GEMS_PROFILE", "")
    for name, value in gpu.items():
        ctypes.c_int.in_dll(driver, name).value = value
    print({question})
"""
    return python("-c", script)
