"""Element types, as a kernel's pointers see them."""

from __future__ import annotations

from dataclasses import dataclass

VECTOR_BYTES = 16  # the widest load or store of one thread


@dataclass(frozen=True)
class DType:
    name: str
    triton: str  # for a complex type, the type of one part
    size: int  # bytes
    scalar_types: tuple[str, ...]  # the c10::ScalarType values that it stands for
    is_complex: bool = False

    @property
    def vector(self) -> int:
        """Elements in the widest access."""
        return VECTOR_BYTES // self.size

    @property
    def accumulator(self) -> DType:
        return F32 if self in (F16, BF16) else self


F16 = DType("f16", "fp16", 2, ("Half",))
BF16 = DType("bf16", "bf16", 2, ("BFloat16",))
F32 = DType("f32", "fp32", 4, ("Float",))
TF32 = DType("tf32", "fp32", 4, ("Float",))  # which TMA rounds as it loads
F64 = DType("f64", "fp64", 8, ("Double",))
C64 = DType("c64", "fp32", 8, ("ComplexFloat",), is_complex=True)
C128 = DType("c128", "fp64", 16, ("ComplexDouble",), is_complex=True)
# A wrapping product has the same bits whatever the sign, and on 0 and 1 it is AND.
I8 = DType("i8", "i8", 1, ("Char", "Byte", "Bool"))
I16 = DType("i16", "i16", 2, ("Short",))
I32 = DType("i32", "i32", 4, ("Int",))
I64 = DType("i64", "i64", 8, ("Long",))
# Elements that are only moved, by size. The widest is two words, and as aligned as a vector.
BITS = (
    DType("b8", "i8", 1, ("Byte",)),
    DType("b16", "i16", 2, ("Short",)),
    DType("b32", "i32", 4, ("Int",)),
    DType("b64", "i64", 8, ("Long",)),
    DType("b128", "i64", 16, ("ComplexDouble",)),
)

COMMON = (F16, BF16, F32)  # what models are in, and so worth the most variants
FLOATS = (*COMMON, F64)
INEXACT = (*FLOATS, C64, C128)
ALL = (*INEXACT, I8, I16, I32, I64)
