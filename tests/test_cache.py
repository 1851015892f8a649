"""What a build takes from the cache, and what it compiles again."""

import os
import py_compile
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aot.cache import Cache
from support.aot_project import HELPERS, KERNEL, Project

triton = pytest.importorskip("triton")

each = pytest.mark.parametrize
pytestmark = pytest.mark.xdist_group("cache")  # so that the first build is made once


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first"))
    assert project.work() == (2, 2)
    return project


@pytest.fixture
def project(first, tmp_path):
    """A fresh clone on a machine that has built gems before."""
    return Project(tmp_path / "clone", shutil.copytree(first.home, tmp_path / "home"))


def linked_triton(folder):
    """A Triton in another place, as a new environment has, made of links to this one's files."""
    link = lambda real, path: Path(path).symlink_to(real)  # noqa: E731
    return shutil.copytree(triton.__path__[0], folder / "triton", copy_function=link)


def test_a_new_clone_and_environment_do_no_work(project, first, tmp_path):
    assert project.work(path=[linked_triton(tmp_path / "site").parent]) == (0, 0)
    assert project.cubins() == first.cubins()


def test_comments_compile_nothing_and_touch_no_file(project):
    project.build()
    written = {path: path.stat().st_mtime_ns for path in project.out.rglob("*.*")}
    compiler = project.folder / "aot" / "compiler.py"
    comment = "# This moves each line.\n"
    compiler.write_text(comment + compiler.read_text())
    helpers = comment + HELPERS.replace("    return", f"    {comment}    return")
    assert project.work(comment + KERNEL, helpers) == (2, 0)
    assert written == {path: path.stat().st_mtime_ns for path in project.out.rglob("*.*")}


def test_a_new_module_or_architecture_leaves_the_others_alone(project):
    (project.folder / "gems_kernels" / "pour.py").write_text(KERNEL.replace("fill", "pour"))
    assert project.work() == (2, 2)
    (project.folder / "gems_kernels" / "pour.py").unlink()
    assert project.work(archs=(80, 90)) == (2, 2)
    assert project.work(archs=(120,)) == (0, 2)
    assert len(project.cubins()) == 2


@each(
    "kernel, helpers, changed",
    [
        (KERNEL.replace("128", "256"), HELPERS, 1),
        (KERNEL.replace("}, 4", "}, 2"), HELPERS, 2),
        (KERNEL, HELPERS.replace("7", "8"), 2),
        (KERNEL, HELPERS.replace("3", "5"), 2),
    ],
    ids=["one variant", "an option", "a helper", "another module's constant"],
)
def test_no_cubin_outlives_what_it_was_made_from(project, first, kernel, helpers, changed):
    assert project.work(kernel, helpers) == (2, changed)
    assert len(set(project.cubins().values()).difference(first.cubins().values())) == changed


def test_another_ptxas_compiles_everything(project, tmp_path):
    for ptxas in linked_triton(tmp_path / "site").glob("backends/nvidia/bin/ptxas*"):
        real = ptxas.readlink()
        ptxas.unlink()
        ptxas.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        ptxas.chmod(0o755)
    assert project.work(path=[tmp_path / "site"]) == (2, 2)


def test_a_change_to_our_compiler_compiles_everything(project):
    compiler = project.folder / "aot" / "compiler.py"
    compiler.write_text(compiler.read_text().replace('FUSION"] = "1"', 'FUSION"] = "0"'))
    assert project.work() == (2, 2)


def test_stale_bytecode_is_not_believed(project):
    project.build()
    source = project.folder / "gems_kernels" / "fill.py"
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert project.work(KERNEL.replace("128", "256")) == (2, 1)


def test_an_edit_during_a_build_stops_it_and_is_not_cached(project):
    before = set(project.cache.iterdir())
    done = project.build(KERNEL + "open(__file__, 'a').write('# Saved again.')\n", check=False)
    assert done.returncode and "changed during the build" in done.stderr
    assert set(project.cache.iterdir()) == before


def test_where_the_cache_is(project, tmp_path):
    (elsewhere := tmp_path / "elsewhere").symlink_to(project.home / ".cache")
    nowhere = tmp_path / "no home"
    assert project.work(HOME=nowhere, XDG_CACHE_HOME=elsewhere) == (0, 0)
    assert project.work(HOME=nowhere, arguments=("--cache", project.cache)) == (0, 0)
    assert not nowhere.exists()


def test_where_it_cannot_be_written_the_build_keeps_its_own(project, first, tmp_path):
    """Permissions would not stop root. A name too long stops any user's reads, writes and lists."""
    home = tmp_path / ("x" * 300)
    complaint = project.build(HOME=home).stderr
    assert complaint.count("cannot cache kernels") == 1 and "GEMS_CUBIN_CACHE" in complaint
    assert project.cubins() == first.cubins()
    assert project.work(HOME=home) == (0, 0)


def test_builds_side_by_side_share_a_cache(first, tmp_path):
    projects = [Project(tmp_path / name, tmp_path / "home") for name in "ab"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Project.build, projects))
    assert [project.cubins() for project in projects] == [first.cubins()] * 2
    assert sorted(os.listdir(projects[0].cache)) == sorted(os.listdir(first.cache))


def test_a_build_trims_the_cache_and_keeps_its_own_cubins(project, first):
    with (old := project.cache / "old.gems.gz").open("wb") as file:
        file.truncate(2**30)
    os.utime(old, (0, 0))
    project.build()
    assert sorted(os.listdir(project.cache)) == sorted(os.listdir(first.cache))
    assert str(project.cache) not in (project.out / "images.cpp").read_text()


def test_the_least_recently_used_entries_go_first_and_no_other_file(tmp_path):
    cache = Cache(tmp_path)
    (tmp_path / "notes.gz").write_bytes(bytes(1000))
    for age, name in enumerate("abcd"):
        cache.put(name, b"cubin")
        os.utime(entry := tmp_path / f"{name}.gems.gz", (age, age))
    assert cache.get("a") == b"cubin"
    cache.trim(2 * entry.stat().st_size)
    assert sorted(os.listdir(tmp_path)) == ["a.gems.gz", "d.gems.gz", "notes.gz"]


def test_a_damaged_entry_is_never_believed(tmp_path):
    cache, data = Cache(tmp_path), b"cubin " * 9 + bytes(range(40))
    cache.put("name", data)
    whole = (path := next(tmp_path.iterdir())).read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        assert cache.get("name") is None
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert cache.get("name") in (None, data)


def test_readers_see_an_entry_whole_or_not_at_all(tmp_path):
    data = os.urandom(2**16)

    def build(_):
        cache = Cache(tmp_path)
        cache.put("name", data)
        found = cache.get("name")
        cache.trim(0 if found else 2**20)
        return found

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(build, range(200))) - {None} == {data}
