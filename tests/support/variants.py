"""The variants as built and as declared, and what each was compiled to assume of a launch."""

import functools
from dataclasses import replace

from aot.declaration import INDEX32_LIMIT, declared_kernels
from aot.dtypes import BF16, F16
from aot.parameters import MAX_DIMS, WORDS_PER_DIM
from gems._variants import variants

VARIANTS = variants()
DECLARED = {
    kernel.symbol(variant): (kernel, variant)
    for kernels in declared_kernels().values()
    for kernel in kernels
    for variant in kernel.variants
}


@functools.cache
def leaves_of(symbol):
    kernel, variant = DECLARED[symbol]
    return list(kernel.leaves(variant))


def check_assumptions(launch):
    """From the declaration, and so apart from the guards that are generated from it."""
    (kernel, variant), words = DECLARED[launch.symbol], launch.words
    for leaf in leaves_of(launch.symbol):
        value, where = words[leaf.word], (launch.symbol, leaf.name)
        assert value == variant.equal.get(leaf.name, value), where
        assert value % variant.multiples.get(leaf.name, 1) == 0, where
        if leaf.dtype:
            assert value % leaf.dtype.size == 0, where
            assert not leaf.span or words[leaf.span[1]] < INDEX32_LIMIT, where
        elif leaf.type in ("i32", "i64"):
            assert 0 <= value < (INDEX32_LIMIT if leaf.type == "i32" else 2**63), where
    for parameter in kernel.parameters:
        if parameter.kind == "Dims":
            dims = words[parameter.word :][: MAX_DIMS * WORDS_PER_DIM]
            unused = dims[variant.ranks[parameter.name] * WORDS_PER_DIM :]
            assert not any(unused), (launch.symbol, parameter.name)


def code_path(symbol):
    """Variants that agree in this find their addresses alike, whatever their tiles and dtypes."""
    kernel, variant = DECLARED[symbol]
    forms = [min(value, 2) for name, value in variant.constants.items() if name != "STAGES"]
    parts = {dtype.triton for dtype in variant.dtypes.values() if dtype.is_complex}
    return (
        kernel.name,
        variant.index32,
        *kernel.absent(variant),
        *variant.ranks.values(),
        *forms,
        *parts,
    )


def by_code_path(symbols):
    groups = {}
    for symbol in symbols:
        groups.setdefault(code_path(symbol), []).append(symbol)
    return list(groups.values())


def one_of_each_twin(symbols):
    """Of the variants that differ only in being for fp16 or bf16, the one and the other in turn."""
    twins = {}
    for symbol in symbols:
        kernel, variant = DECLARED[symbol]
        dtypes = {name: F16 if dtype == BF16 else dtype for name, dtype in variant.dtypes.items()}
        key = kernel.name, repr(replace(variant, name="", dtypes=dtypes))
        twins.setdefault(key, []).append(symbol)
    return in_turn(twins.values())


def in_turn(groups):
    """One of each group, and not always the first, which would favour one dtype."""
    return {group[turn % len(group)] for turn, group in enumerate(groups)}
