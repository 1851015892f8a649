"""What a variant's name says about the calls that it is for."""

import contextlib
import re

import torch

from support import tensors as t

NAMES = ["f16", "bf16", "f32", "f64", "c64", "c128", "i8", "i16", "i32", "i64"]
DTYPES = {name: getattr(t, name) for name in NAMES}
DTYPES |= {"tf32": t.f32, "b8": t.u8, "b16": t.f16, "b32": t.f32, "b64": t.f64, "b128": t.c128}


def dtypes_of(symbol):
    """The first and the last that it names."""
    found = [DTYPES[word] for word in symbol.split("_") if word in DTYPES]
    return found[0], found[-1]


def tile_of(symbol):
    found = re.search(r"_(\d+)x(\d+)x(\d+)", symbol)
    return found and tuple(map(int, found.groups()))


def for_kernel(symbol, table):
    """The entry of `table` whose key is the longest start of the symbol's name."""
    return table[max((key for key in table if symbol.startswith(f"gems_{key}_")), key=len)]


@contextlib.contextmanager
def precision_of(symbol):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if "tf32" in symbol else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
