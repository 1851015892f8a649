"""Adds docs/tutorial.md's operator to a copy of the project, then lints, builds and tests the copy.

Run it with `make tutorial`. It makes no change but those that the page's code blocks name.
"""

import os
import re
import subprocess
import sys

from project_copy import ROOT, refresh

COPY = ROOT / "build" / "tutorial"
BLOCK = re.compile(r"^```\w+ (file|add)=(\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
END_OF_HEADER = "}  // namespace gems\n"
# Those of the operator, and those that hold every operator or variant to account.
TESTS = (
    "rowscale or test_each_variant_is_chosen or test_benchmarks or test_the_released_schemas"
    " or test_only_the_public_api or test_includes_point_down or test_importing_loads_no_triton"
    " or test_random_calls or test_on_two_processes"
)


def changes():
    """`file=` makes a new file, and `add=` adds to the end of one or of its namespace."""
    texts = {}
    for action, name, code in BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text()):
        if action == "file":
            assert not (ROOT / name).exists(), name
            texts[name] = code
        elif name.endswith(".h"):
            texts[name] = (
                (ROOT / name).read_text().replace(END_OF_HEADER, f"{code}\n{END_OF_HEADER}")
            )
        else:
            texts[name] = (ROOT / name).read_text() + code
    return texts


def main():
    refresh(COPY, changes())
    make = ["make", "-C", COPY, f"PYTHON={sys.executable}"]
    # Unoptimised, since nothing is timed.
    environment = os.environ | {"GEMS_ARCHS": "9.0", "CMAKE_BUILD_TYPE": "None"}
    command = [*make, "lint", "test", f"ARGS=-q --kernel rowscale -k '{TESTS}'"]
    sys.exit(subprocess.run(command, env=environment, check=False).returncode)


if __name__ == "__main__":
    main()
