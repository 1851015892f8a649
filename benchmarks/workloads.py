"""The benchmark's rows, and the options that choose among them.

workloads.jsonl has one call a line. `inputs` are the tensor arguments in schema order, of the
row's `dtype` unless they name their own, and contiguous unless they give `strides` in elements.
`kron_linear`'s are the input and then the factors. `kwargs` are the other arguments. An index's
`values` are `random`, `repeated` (one random value stored along the whole last dimension) or `band`
(clamp(row - column + size // 2), so that many collide). `backward` rows are also timed with their
gradients. A `gram` row multiplies its last input by that one's transpose. A row that says it is not
`listed` is left out of its operator's means.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks import families
from benchmarks.rows import Operand, Row


def _tiny(op: str, *shapes: tuple[int, ...]) -> Row:
    inputs = tuple(Operand(shape, torch.float32) for shape in shapes)
    return Row(op, "host-cost", inputs, backward=True, listed=False)


HOST_COST = [
    _tiny("kron", (4, 4), (4, 4)),
    _tiny("outer", (16,), (16,)),
    _tiny("mv", (16, 16), (16,)),
    _tiny("mm", (16, 16), (16, 16)),
    _tiny("addmm", (16,), (16, 16), (16, 16)),
    _tiny("bmm", (2, 16, 16), (2, 16, 16)),
    _tiny("baddbmm", (2, 16, 16), (2, 16, 16), (2, 16, 16)),
    replace(
        _tiny("gather"),
        inputs=(Operand((16, 16), torch.float32), Operand((16, 16), torch.int64, values="random")),
        kwargs={"dim": 1},
    ),
]


def _operand(entry: Mapping[str, Any], dtype: str) -> Operand:
    strides = tuple(entry["strides"]) if "strides" in entry else None
    element = getattr(torch, entry.get("dtype", dtype))
    return Operand(tuple(entry["shape"]), element, strides, entry.get("values", ""))


def _written() -> Iterator[Row]:
    for line in Path(__file__).with_name("workloads.jsonl").read_text().splitlines():
        entry = json.loads(line)
        inputs = tuple(_operand(operand, entry["dtype"]) for operand in entry["inputs"])
        others = entry.get("listed", True), entry.get("kwargs", {}), entry.get("gram", False)
        yield Row(entry["op"], entry["name"], inputs, entry["backward"], *others)


def _odd(row: Row) -> Row:
    """Every even size less one, so that no row of any tensor is aligned."""
    odd = row.resized(lambda size: size - 1 if size % 2 == 0 and size > 2 else size)
    return replace(odd, name=f"{row.name}+odd", listed=False)


def _flipped(row: Row) -> Row:
    """The same sizes, with mv's matrix stored the other way round."""
    matrix, vector = row.inputs
    return replace(row, name=f"{row.name}+flipped", inputs=(matrix.flipped(), vector), listed=False)


def _fast(row: Row) -> Row:
    return replace(row, name=f"{row.name}+fast", listed=False, precision="fast")


def select(pattern: str = "", derived: bool = False) -> list[Row]:
    """The rows whose `op/name` matches; with `derived`, their odd, flipped and fast forms too."""
    rows = list(_written())
    if derived:
        listed = [row for row in rows if row.listed]
        flipped = [_flipped(row) for row in listed if row.op == "mv"]
        rows += flipped
        rows += [odd for row in listed + flipped if (odd := _odd(row)).inputs != row.inputs]
        rows += [_fast(x) for x in listed if x.is_routed and x.inputs[0].dtype == torch.float32]
    chosen = [row for row in (*rows, *HOST_COST) if re.search(pattern, str(row))]
    return sorted(chosen, key=lambda row: row.op)


def drawn(pattern: str, count: int, seed: int) -> list[Row]:
    """Those that match, among `count` relatives of the listed rows."""
    rows = itertools.islice(families.draw([x for x in _written() if x.listed], seed), count)
    return sorted((row for row in rows if re.search(pattern, str(row))), key=lambda row: row.op)


def add_row_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", default="", metavar="REGEX", help="of op/name, to choose rows")
    others = parser.add_mutually_exclusive_group()
    others.add_argument("--derived", action="store_true", help="add odd, flipped and fast forms")
    others.add_argument("--drawn", type=int, metavar="N", help="take N random relatives instead")
    parser.add_argument("--seed", type=int, default=0, help="of --drawn")


def chosen_rows(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Row]:
    """Exits where there are none, or no GPU to time them on."""
    if options.drawn is None:
        rows = select(options.rows, options.derived)
    else:
        rows = drawn(options.rows, options.drawn, options.seed)
    if not rows:
        parser.error(f"no row matches {options.rows!r}")
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    return rows
