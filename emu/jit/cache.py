"""Object files and linked kernels on disk. Whatever is wrong with the cache, they are made anew.

Each version, meaning one source, toolchain and CPU, has a folder of its own.
"""

import hashlib
import os
import pickle
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar, cast

import llvmlite
import numpy as np

from emu.jit.cpu import chosen_cpu

_DIGEST_BYTES, _VERSION_DIGITS = 32, 16
_MOST_VERSIONS = 16
_SLOT_DIGITS, _LARGEST_PICKLE = 4, 2**25

Stored = TypeVar("Stored")


def name_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def load_code(name: str) -> tuple[list[str], bytes] | None:
    """An object file that has the named function, and the names of all its functions."""
    names, _, code = _load(f"{name}.o").partition(b"\n")
    return (names.decode().split(), code) if name.encode() in names else None


def store_code(names: Sequence[str], code: bytes) -> None:
    _store([f"{name}.o" for name in names], " ".join(names).encode() + b"\n" + code)


def memoised(key: str, make: Callable[[], Stored]) -> Stored:
    """What `make` gives, or gave for this key in an earlier process.

    Keys share a fixed number of files, so these entries never need to be cleared out.
    """
    name = name_of(key)
    file = f"{name[:_SLOT_DIGITS]}.pickle"
    owner, _, packed = _load(file).partition(b"\n")
    if owner == name.encode():
        return cast(Stored, pickle.loads(zlib.decompress(packed)))
    value = make()
    if len(packed := pickle.dumps(value)) <= _LARGEST_PICKLE:
        _store([file], name.encode() + b"\n" + zlib.compress(packed, 1))
    return value


def _load(name: str) -> bytes:
    """Empty unless the file is whole, and only this user can have written it."""
    folder = _folder(os.environ.get("EMU_CACHE_DIR"), _version())
    try:
        status = os.stat(path := os.path.join(folder, name))
        if not (stat.S_ISREG(status.st_mode) and _is_private(status) and _is_safe(folder)):
            return b""
        with open(path, "rb") as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return b""
    with suppress(OSError):
        os.utime(folder)  # The versions used last are the ones that stay.
    return content if digest == _digest(content) else b""


def _store(names: Sequence[str], content: bytes) -> None:
    """One file, with a hard link for each further name."""
    folder = _folder(os.environ.get("EMU_CACHE_DIR"), _version())
    with suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            _drop_old_versions(folder.parent)
        if not _is_safe(folder):
            _report_unsafe(folder)
            return
        # Written aside and renamed, so that another process never reads half a file.
        draft = folder / os.urandom(8).hex()
        first, *others = (os.path.join(folder, name) for name in names)
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(_digest(content) + content)
            os.replace(draft, first)
        finally:
            draft.unlink(missing_ok=True)
        for other in others:
            with suppress(FileNotFoundError):
                os.unlink(other)
            os.link(first, other)


def _drop_old_versions(root: Path) -> None:
    folders = root.glob("emu-" + "[0-9a-f]" * _VERSION_DIGITS)
    with suppress(OSError):  # Another process is doing the same.
        for old in sorted(folders, key=os.path.getmtime)[:-_MOST_VERSIONS]:
            shutil.rmtree(old, ignore_errors=True)


def _is_safe(folder: Path) -> bool:
    """Whether no other user can change a version's folder, or put another in its place."""
    above = folder.parent.stat()
    guards_entries = above.st_mode & stat.S_ISVTX or not above.st_mode & 0o022
    return _is_private(folder.stat()) and (
        _is_private(above) or bool(guards_entries and above.st_uid in (0, os.geteuid()))
    )


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


@cache
def _report_unsafe(folder: Path) -> None:
    """Not as a warning, which many test suites turn into a failure."""
    import logging

    logging.getLogger("emu").warning(
        f"emu caches no code in {folder}, since another user can write to it or to its parent. "
        "Use chmod go-w, or set EMU_CACHE_DIR to a folder of your own."
    )


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(_version().encode() + content).digest()


@cache
def _folder(root: str | None, version: str) -> Path:
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("matrix-emu")
    return Path(os.path.expanduser(root), f"emu-{version}")


@cache
def _version() -> str:
    """A key holds whatever else matters. Code reads Python's and numpy's objects by their layout."""
    tools = f"{chosen_cpu()} {llvmlite.__version__} {np.__version__} {sys.version}"
    state = hashlib.sha256(tools.encode())
    # numba is slow to import, and so is importlib.metadata.
    for package, ending in ("emu", ".py"), ("isa_specs", ".toml"), ("numba", "_version.py"):
        found = find_spec(package)
        for root in (found and found.submodule_search_locations) or ():
            for path in sorted(_files(root, ending, deep=package == "emu")):
                with open(path, "rb", buffering=0) as file:
                    state.update(file.read())
    return state.hexdigest()[:_VERSION_DIGITS]


def _files(root: str, ending: str, deep: bool) -> Iterator[str]:
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if deep and name != "__pycache__"]
        yield from (os.path.join(folder, name) for name in names if name.endswith(ending))
