"""Triton hashes its own files, some hundred megabytes, in each process. emu remembers the result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import triton
from triton.runtime import cache as tritons_cache

from emu.jit.cache import memoised
from emu.triton.patching import patched

_triton_key = tritons_cache.triton_key


@contextmanager
def remembered_fingerprint() -> Iterator[None]:
    with patched(tritons_cache, triton_key=_fingerprint):
        yield


@cache
def _fingerprint() -> str:
    """The same as Triton's, since any change to a file changes its status."""
    return memoised(f"triton {sorted(_statuses(triton.__path__[0]))}", _triton_key)


def _statuses(folder: str) -> Iterator[tuple[str, int, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".so")) and entry.is_file():
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            elif entry.is_dir() and entry.name not in ("__pycache__", "include"):
                yield from _statuses(entry.path)
