"""Which Triton a build uses, and how it gets it. pip sees only a folder of made-up wheels."""

from pathlib import Path

import pytest

import build_backend
from find_triton import PINNED
from support import wheels
from support.processes import ROOT, python, run


def install(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Machine:
    """A Python with pip and no Triton, an index with no wheels, and a build's folder."""

    def __init__(self, interpreter, folder):
        self.interpreter = interpreter
        self.site, self.index, self.build = (folder / name for name in ("site", "index", "build"))
        self.site.mkdir()
        self.index.mkdir()

    def publish(self, version):
        wheels.publish(self.index, wheels.triton(version))

    def ask(self, choice="", check=True, **variables):
        variables |= {"PYTHONPATH": self.site, "PIP_NO_INDEX": 1}
        variables["PIP_FIND_LINKS"] = self.index / "triton"
        script = ROOT / "tools" / "find_triton.py"
        return run(
            self.interpreter, script, self.build, GEMS_TRITON=choice, check=check, **variables
        )

    def find(self, choice="", **variables):
        """The folder that holds the package, which is all that the build's path leads to."""
        package, path = map(Path, self.ask(choice, **variables).stdout.strip().split(";"))
        assert [each.resolve() for each in path.iterdir()] == [package.resolve()]
        return package.parent


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    """A fresh environment, which borrows this one's pip."""
    pip, folder = pytest.importorskip("pip"), tmp_path_factory.mktemp("environment")
    python("-m", "venv", "--without-pip", folder)
    (next(folder.glob("lib/*/site-packages")) / "pip").symlink_to(pip.__path__[0])
    return folder / "bin" / "python"


@pytest.fixture
def machine(interpreter, tmp_path):
    return Machine(interpreter, tmp_path)


def version_in(folder):
    return (folder / "triton" / "__init__.py").read_text().split("'")[1]


def test_the_pinned_triton_is_used_where_it_is_installed(machine):
    install(machine.site, wheels.triton(PINNED))
    assert machine.find() == machine.site.resolve()


@pytest.mark.parametrize(
    "installed",
    [
        {},
        wheels.triton("3.9.0"),
        wheels.triton(f"{PINNED}+git1a2b"),
        wheels.triton(PINNED, ptxas=False),
        wheels.triton(PINNED) | {"triton/__init__.py": "__version__ = '3.10.0'\n"},
    ],
    ids=["none", "newer", "nightly", "without its ptxas", "overwritten"],
)
def test_beside_any_other_it_is_fetched_once_and_changes_nothing(machine, installed):
    install(machine.site, installed)
    for version in (PINNED, "3.9.0"):
        machine.publish(version)
    before = contents(machine.site)
    found = machine.find()
    assert found.parent == machine.build and version_in(found) == PINNED
    assert contents(machine.site) == before
    for wheel in machine.index.rglob("*.whl"):
        wheel.unlink()
    assert machine.find() == found


@pytest.mark.parametrize("setting", ["USER", "ROOT", "PREFIX", "CONSTRAINT"])
def test_pips_settings_for_the_environment_do_not_apply(machine, setting, tmp_path):
    machine.publish(PINNED)
    (constraints := tmp_path / "constraints.txt").write_text("triton==3.9.0")
    value = {"USER": 1, "CONSTRAINT": constraints}.get(setting, tmp_path / "elsewhere")
    assert version_in(machine.find(**{f"PIP_{setting}": value})) == PINNED
    assert not (tmp_path / "elsewhere").exists()


def test_where_it_cannot_be_fetched_the_build_stops_and_says_what_to_do(machine):
    install(machine.site, wheels.triton("3.9.0"))
    done = machine.ask(check=False)
    assert done.returncode and not done.stdout and not any(machine.build.iterdir())
    assert f"triton=={PINNED} --target DIR" in done.stderr and "GEMS_TRITON=DIR" in done.stderr


def test_a_developer_may_name_a_version_or_a_folder(machine, tmp_path):
    install(machine.site, wheels.triton(PINNED))
    machine.publish("3.9.0")
    assert version_in(machine.find("3.9.0")) == "3.9.0"
    install(tmp_path / "mine", wheels.triton("4.0.0"))
    assert machine.find(tmp_path / "mine") == tmp_path / "mine"


@pytest.mark.parametrize("choice", ["newest", "3.9", "/no/such/folder", ">=3.6"])
def test_a_bad_choice(machine, choice):
    done = machine.ask(choice, check=False)
    assert done.returncode and f"GEMS_TRITON: '{choice}' is neither a version" in done.stderr


@pytest.mark.parametrize("choice, expected", [("", PINNED), ("3.9.0", "3.9.0")])
def test_an_isolated_build_asks_for_exactly_that_version(choice, expected, monkeypatch):
    monkeypatch.setenv("GEMS_TRITON", choice)
    monkeypatch.setattr(build_backend, "torch_of_the_build", lambda: None)
    assert build_backend.get_requires_for_build_wheel() == [f"triton=={expected}"]


def test_with_no_torch_installed_the_pin_does_not_choose_one(monkeypatch):
    """Each torch requires its own Triton, so asking for both would fetch torch 2.11."""
    for finder in ("find_torch", "torch_of_the_build"):
        monkeypatch.setattr(build_backend, finder, lambda: None)
    assert build_backend.get_requires_for_build_wheel() == ["torch>=2.11", "pip"]
