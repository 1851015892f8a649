"""Each folder of C++ includes only those below it."""

import re

import pytest

from support.processes import ROOT

# `gems` is the public API, through which operators call one another.
MAY_INCLUDE = {
    "runtime": set(),
    "dispatch": {"runtime", "gems/enable.h"},
    "ops": {"runtime", "dispatch", "kernels", "gems"},
    "control": {"runtime", "dispatch", "gems"},
    "chooser": set(),
    "python": {"control", "gems/enable.h", "gems/precision.h"},
}


def test_every_folder_has_a_layer():
    assert {path.name for path in (ROOT / "csrc").iterdir()} == {*MAY_INCLUDE, "include"}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_down(folder):
    allowed = {folder, *MAY_INCLUDE[folder]}
    for path in (ROOT / "csrc" / folder).rglob("*.*"):
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            assert {header, header.partition("/")[0]} & allowed, f"{path} includes {header}"
