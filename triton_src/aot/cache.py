"""What earlier builds made, in a folder that any number of them share.

An entry is one gzip file, named for all that went into it. It appears by a rename, so builds need
no lock, even over NFS, and a reader that finds it gone or damaged makes it again.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import sys
import uuid
import zlib
from pathlib import Path

MOST_BYTES = 256 * 2**20
_SUFFIX = ".gems.gz"  # the folder may be one that holds other files too


def default_folder() -> Path | None:
    """None for a user with no home."""
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "gems", "cubins") if os.path.isabs(root) else None


class Cache:
    """Reads all of its folders, and writes the first that it can."""

    def __init__(self, *folders: Path) -> None:
        self.folders, self._writable = folders, list(folders)

    def get(self, name: str) -> bytes | None:
        found = (_read(folder / (name + _SUFFIX)) for folder in self.folders)
        return next(filter(None, found), None)

    def put(self, name: str, data: bytes) -> None:
        while self._writable:
            try:
                return _write(self._writable[0] / (name + _SUFFIX), data)
            except OSError as error:
                where, remedy = self._writable.pop(0), "GEMS_CUBIN_CACHE names another folder."
                print(f"gems: cannot cache kernels in {where}: {error}. {remedy}", file=sys.stderr)

    def trim(self, most_bytes: int = MOST_BYTES) -> None:
        """Deletes the least recently used entries, and in time the drafts of killed builds."""
        for folder in self._writable:
            with contextlib.suppress(OSError):
                _trim(folder, most_bytes)


def _read(path: Path) -> bytes | None:
    try:
        data = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # for `trim`
    return data


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{uuid.uuid4().hex}{_SUFFIX}")
    try:
        draft.write_bytes(gzip.compress(data, compresslevel=6))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(folder: Path, most_bytes: int) -> None:
    entries = []
    for path in folder.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # another build is trimming too
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > most_bytes:
            path.unlink(missing_ok=True)
