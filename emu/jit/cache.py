"""Object files on disk. The cache is disposable: whatever is wrong with it, code is compiled anew."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from emu.jit.cpu import chosen_cpu

_DIGEST_BYTES = 32


def load(key: str) -> bytes | None:
    try:
        with _path(key).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if digest == _digest(key, code) else None


def store(key: str, code: bytes) -> None:
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Written aside and renamed, so that another process never reads half a file.
        handle, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written the file."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{_fingerprint()}{key}".encode() + code).digest()


def _path(key: str) -> Path:
    root = os.environ.get("EMU_CACHE_DIR") or platformdirs.user_cache_dir("matrix-emu")
    return Path(root, _fingerprint(), f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.o")


@cache
def _fingerprint() -> str:
    """Changes with the package's source, the CPU and LLVM. A key holds whatever else matters."""
    state = hashlib.sha256(f"{chosen_cpu()} {llvmlite.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        state.update(source.read_bytes())
    return state.hexdigest()[:16]
