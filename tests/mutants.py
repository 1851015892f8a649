"""Checks that the tests can fail. Breaks a copy of the project in one way at a time, and expects
the tests that CI runs to catch it. Run it with `make mutants`.
"""

import os
import subprocess
import sys

from project_copy import ROOT, refresh

COPY = ROOT / "build" / "mutants"
KERNELS = "triton_src/gems_kernels"

# What is broken, in which file, the text and its replacement, and the tests that are run.
MUTANTS = [
    ("a store's mask", f"{KERNELS}/kron.py",
     "inside = (i < x_count) & (j < y_count)", "inside = (i < x_count) & (j <= y_count)",
     "kron_tiled"),
    ("a load's mask", f"{KERNELS}/common/stacks.py",
     "< frame.width - start)", "< frame.width)", "kron_linear"),
    ("the tile from which a sum in place is done again", f"{KERNELS}/kron_linear_wide.py",
     "tl.where(is_finite, tile + turns, undone)", "undone", "spoil_another"),
    ("a stride in a kernel", f"{KERNELS}/mv.py",
     "+ k * vector_stride", "+ k", "test_mv"),
    ("a stride in a plan", "csrc/ops/kron/plan_flat.cpp",
     "steps * outermost.factor_strides[y]", "outermost.factor_strides[y]", "kron_flat or bkron"),
    ("the guard on alignment", "triton_src/aot/codegen.py",
     "% {variant.multiples[leaf.name]} == 0", "% {max(variant.multiples[leaf.name] // 2, 1)} == 0",
     "guards_past"),
    ("the guard on 32-bit offsets", "triton_src/aot/codegen.py",
     "args.{leaf.span[0]} < {INDEX32_LIMIT}", "args.{leaf.span[0]} < {2 * INDEX32_LIMIT}",
     "guards_past"),
    ("the guard on one matrix's span", "triton_src/aot/codegen.py",
     "if leaf.span:", "if leaf.span and 'matrix' not in leaf.span[0]:", "guards_past and matmul"),
    ("a 32-bit offset in bytes", f"{KERNELS}/common/elements.py",
     "real = access.load(base, 2 * offsets, mask, RUN)",
     "real = access.load(base, 16 * offsets // 8, mask, RUN)", "widest_span and c128"),
    ("a conjugate in the tiny product", f"{KERNELS}/matmul_tiny.py",
     "conjugate_if(conjugate_b != 0", "conjugate_if(conjugate_a != 0", "wide_dtypes"),
    ("contiguity that is stated only for its layout", f"{KERNELS}/common/access.py",
     "    return pointers.T",
     "    if RUN == 1 and offsets.shape[1] > 1:\n"
     "        pointers = tl.max_contiguous(pointers, [1, 2])\n"
     "    return pointers.T", "test_gather"),
    ("the alignment of masked elements", f"{KERNELS}/scatter.py",
     "target, -VECTOR)", "target, -1)", "least_alignment and scatter"),
    ("the order of a write to a caller's tensor", f"{KERNELS}/kron.py",
     "if launches_dependents != 0:", "if ADDS or launches_dependents != 0:", "test_ordering"),
]  # fmt: skip


def run_tests(selection):
    """pytest's summary of its first failure, or None if all passed."""
    options = f"--exitfirst --tb=no -q -k '{selection}'"
    command = ["make", "-C", COPY, "test", f"PYTHON={sys.executable}", f"ARGS={options}"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GEMS_ARCHS": "9.0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED tests/")]
    if done.returncode and not failures:
        sys.exit(f"the copy did not build or run:\n{done.stdout}{done.stderr}")
    return failures[0] if failures else None


def main():
    survivors = 0
    for what, file, old, new, selection in MUTANTS:
        text = (ROOT / file).read_text()
        if text.count(old) != 1:
            sys.exit(f"{file} has {text.count(old)} of {old!r}, where one was expected")
        refresh(COPY, {file: text.replace(old, new)})
        failure = run_tests(selection)
        survivors += failure is None
        print(f"{what}: {failure or 'NOT CAUGHT'}", flush=True)
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
