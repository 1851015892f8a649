"""Writes gems/_functions.py, which imports each module in gems/_ops. As a program, in place.

It is written out, rather than found on import, so that type checkers and editors see the functions.
"""

from __future__ import annotations

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "python" / "gems"


def _exports(module: Path) -> list[str]:
    for statement in ast.parse(module.read_bytes()).body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id="__all__")], value=names)
                | ast.AnnAssign(target=ast.Name(id="__all__"), value=ast.List() as names)
            ):
                return list(ast.literal_eval(names))
    raise SystemExit(f"gems: {module} must name its public functions in __all__")


def write(package: Path) -> None:
    exports = {path.stem: _exports(path) for path in sorted(PACKAGE.glob("_ops/[a-z]*.py"))}
    lines = ["# Generated from gems/_ops. Do not edit."]
    for module, names in exports.items():
        path = f"gems._ops.{module}"
        lines.append(f"from {path} import {', '.join(names)}" if names else f"import {path}")
    lines.append(f"__all__ = {[name for names in exports.values() for name in names]}\n")
    (package / "_functions.py").write_text("\n".join(lines))


if __name__ == "__main__":
    write(PACKAGE)
