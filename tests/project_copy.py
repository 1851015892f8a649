"""A copy of the project, to be changed and built apart, for `make mutants` and `make tutorial`."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def _sources(folder):
    """All that git does not ignore."""
    listing = ["git", "-C", folder, "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, text=True).splitlines()
    return {name for name in names if (folder / name).exists()}


def refresh(copy, changed):
    """Makes `copy` the project's files, with the texts in `changed` in the place of some or added.

    A file that is as it should be keeps its time, so that only what differs is rebuilt.
    """
    wanted = {name: (ROOT / name).read_bytes() for name in _sources(ROOT)}
    wanted |= {name: text.encode() for name, text in changed.items()}
    for name, data in wanted.items():
        if not (copy / name).exists() or (copy / name).read_bytes() != data:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(data)
    subprocess.run(["git", "init", "--quiet", copy], check=True)
    for name in _sources(copy) - wanted.keys():
        (copy / name).unlink()
