"""pip and uv build gems for the user's torch, and leave that torch as it is.

The packaging is the project's, up to CMake, which only records what it was to build against. The
index has made-up torches, each of which requires its own Triton as the real ones do.
"""

import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from find_triton import PINNED
from support import wheels
from support.processes import ROOT

uv = pytest.importorskip("uv")
pytestmark = pytest.mark.xdist_group("installers")  # so that the index is made once

TOO_OLD, PREVIEW, OLD, MIDDLE, NEW = "2.10.0", "2.11.0a0+nv", "2.11.0", "2.14.0", "2.16.0"
TRITONS = {TOO_OLD: PINNED, PREVIEW: PINNED, OLD: PINNED, MIDDLE: "3.8.0", NEW: "3.9.0"}
RECORDER = """
cmake_minimum_required(VERSION 3.24)
project(gems LANGUAGES NONE)
function(record name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/find_${name}.py ${PROJECT_BINARY_DIR}
    OUTPUT_FILE ${PROJECT_BINARY_DIR}/${name}.txt COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.txt DESTINATION .)
endfunction()
record(torch)
record(triton)
"""


def borrowed(name, *packages):
    """A real tool, from this environment."""
    module = importlib.import_module(name)
    site = Path(module.__path__[0]).parent
    paths = [path for each in (name, *packages) for path in (site / each).rglob("*")]
    paths = [path for path in paths if path.is_file() and path.suffix not in (".pyc", ".exe")]
    files = {str(path.relative_to(site)): path.read_bytes() for path in paths}
    version = module.__version__
    info = f"{name}-{version}.dist-info/entry_points.txt"
    return wheels.distribution(name, version, files | {info: (site / info).read_text()})


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for torch, triton in TRITONS.items():
        files = {"torch/__init__.py": f"__version__ = '{torch}'"}
        wheels.publish(folder, wheels.distribution("torch", torch, files, [f"triton=={triton}"]))
        wheels.publish(folder, wheels.triton(triton))
    for name in ("tqdm", "pybind11", "cmake", "ninja"):
        wheels.publish(folder, wheels.distribution(name, "99"))
    wheels.publish(folder, borrowed("setuptools", "_distutils_hack"))
    wheels.publish(folder, borrowed("pip"))
    return folder


class User:
    """Has gems' source, and a folder to work in. Nothing of this Python's environment is seen."""

    def __init__(self, home, index):
        self.source, self.work, programs = home / "gems", home / "work", home / "programs"
        shutil.copytree(ROOT / "tools", self.source / "tools")
        sources = shutil.ignore_patterns("lib", "include", "*.so", "*.pyc", "*.egg-info")
        shutil.copytree(ROOT / "python", self.source / "python", ignore=sources)
        for name in ("pyproject.toml", "setup.py", "README.md", "MANIFEST.in"):
            shutil.copy(ROOT / name, self.source)
        (self.source / "CMakeLists.txt").write_text(RECORDER)
        self.work.mkdir()
        programs.mkdir()
        folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        for name in ("cmake", "ninja"):
            (programs / name).symlink_to(shutil.which(name, path=folders))
        (programs / "uv").symlink_to(uv.find_uv_bin())
        self.variables = {
            "HOME": str(home),
            "PATH": f"{programs}:/usr/bin:/bin",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.as_uri(),
            "PYTHONPYCACHEPREFIX": str(index / "bytecode"),
            "UV_DEFAULT_INDEX": index.as_uri(),
            "UV_PYTHON_DOWNLOADS": "never",
        }
        self.run(f"uv venv --python {sys._base_executable}")

    def run(self, script, check=True, cwd=None):
        done = subprocess.run(
            ["bash", "-ec", script],
            env=self.variables | {"GEMS": str(self.source), "VENV": str(self.work / ".venv")},
            cwd=cwd or self.work,
            capture_output=True,
            text=True,
            check=False,
        )
        assert bool(done.returncode) != check, done.stdout + done.stderr
        return done.stderr

    def installed(self, name):
        (info,) = self.work.glob(f".venv/lib/*/site-packages/{name}-*.dist-info")
        return info.stem.partition("-")[2]

    def assert_has(self, torch):
        """That torch with its own Triton, and gems as built for it."""
        assert (self.installed("torch"), self.installed("triton")) == (torch, TRITONS[torch])
        locate = "import importlib.util as u, sys; sys.exit(u.find_spec('gems').origin)"
        package = Path(self.run(f'.venv/bin/python -c "{locate}"', check=False).strip()).parent
        assert (package / "torch.txt").read_text().strip().endswith(f";{torch}")


@pytest.fixture
def user(index, tmp_path):
    return User(tmp_path, index)


@pytest.mark.parametrize(
    "torch, command",
    [
        (PREVIEW, ".venv/bin/python -m pip install $GEMS"),
        (MIDDLE, ". .venv/bin/activate; python -m pip install --force-reinstall --editable $GEMS"),
        (OLD, ". .venv/bin/activate; uv pip install $GEMS"),
        (MIDDLE, ". .venv/bin/activate; uv pip install --upgrade --no-deps --editable $GEMS"),
        (PREVIEW, "CONDA_PREFIX=$VENV uv pip install --reinstall-package torch-gems $GEMS"),
    ],
    ids=["pip", "pip, editable", "uv", "uv, editable", "uv under conda"],
)
def test_an_install_keeps_the_torch_and_builds_for_it(user, torch, command):
    user.run(f"uv pip install pip torch=={torch}; {command}")
    user.assert_has(torch)


@pytest.mark.thorough
def test_with_no_torch_pip_builds_for_the_one_that_it_installs(user):
    user.run("uv pip install pip; .venv/bin/python -m pip install $GEMS")
    user.assert_has(NEW)


@pytest.mark.thorough
def test_a_wheel_that_pip_has_cached_does_not_bring_its_torch_back(user):
    user.run(f"uv pip install pip setuptools torch=={OLD}")
    user.run("$VENV/bin/python setup.py --quiet sdist", cwd=user.source)
    install = ".venv/bin/python -m pip install --find-links $GEMS/dist torch-gems >&2"
    user.run(f"{install}; uv pip uninstall torch-gems; uv pip install torch=={NEW}")
    assert "Using cached torch_gems" in user.run(install)
    assert user.installed("torch") == NEW


@pytest.mark.parametrize(
    "command",
    [
        ". .venv/bin/activate; uv pip install --upgrade $GEMS",
        ". .venv/bin/activate; uv pip install --force-reinstall $GEMS",
        f". .venv/bin/activate; uv pip install torch=={NEW} $GEMS",
        ". other/bin/activate; uv pip install --python $VENV $GEMS",
        "CONDA_PREFIX=$PWD/other CONDA_DEFAULT_ENV=base uv pip install $GEMS",
        "uv pip install $GEMS",
    ],
    ids=["upgrade", "reinstall", "with a torch", "another active", "conda's base", "none active"],
)
def test_uv_stops_where_it_would_change_torch_or_build_for_another(user, command):
    user.run(f"uv venv --python $VENV other; uv pip install --python other torch=={NEW}")
    message = user.run(f"uv pip install torch=={OLD}; {command}", check=False)
    assert "uv does not tell a build" in message and user.installed("torch") == OLD


def test_where_uv_hides_the_torch_its_message_has_commands_that_work(user):
    user.run(f"uv pip install torch=={MIDDLE}")
    message = user.run("uv pip install --python $VENV .", check=False, cwd=user.source)
    assert user.installed("torch") == MIDDLE
    commands = re.findall(r"^\W*(uv pip install .*)$", message, re.MULTILINE)
    assert len(commands) == 2
    user.run("; ".join(f"{each} --python $VENV" for each in commands), cwd=user.source)
    user.assert_has(MIDDLE)


@pytest.mark.parametrize("torch, editable", [(OLD, "false"), (MIDDLE, "true")])
def test_a_uv_project_locks_and_then_builds_with_the_messages_setting(user, torch, editable):
    project = f"""
        [project]
        name = "training"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["torch=={torch}", "torch-gems"]
        [tool.uv.sources]
        torch-gems = {{ path = "../gems", editable = {editable} }}
    """
    (file := user.work / "pyproject.toml").write_text(textwrap.dedent(project))
    user.run(f"uv pip install torch=={NEW}; uv lock")
    message = user.run(". .venv/bin/activate; uv sync", check=False)
    setting = re.search(r"(\[tool\.uv\..*\])\n\W*(torch-gems = .*)", message)
    file.write_text(file.read_text() + "\n".join(setting.groups()))
    user.run("uv sync")
    user.assert_has(torch)
    user.run("uv sync --check")


@pytest.mark.parametrize("command", ["python $GEMS/tools/build_wheel.py", "uv build --wheel $GEMS"])
def test_a_wheel_names_the_torch_that_it_is_for(user, command):
    user.run(f"uv pip install pip setuptools torch=={MIDDLE}")
    user.run(f". .venv/bin/activate; {command}; uv pip uninstall torch triton")
    user.run("uv pip install $GEMS/dist/*.whl")
    user.assert_has(MIDDLE)


@pytest.mark.parametrize("installer", ["python -m pip", "uv pip"])
def test_a_torch_that_is_too_old_stops_the_install(user, installer):
    user.run(f"uv pip install pip torch=={TOO_OLD}")
    message = user.run(f". .venv/bin/activate; {installer} install $GEMS", check=False)
    assert f"gems needs torch 2.11 or newer, not {TOO_OLD}" in message
    assert user.installed("torch") == TOO_OLD
