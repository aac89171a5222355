"""The one way in which emu writes a user's files."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from emu.errors import EmuError


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Writes each file aside, and renames them once all are whole. So a failure changes none."""
    drafts: dict[Path, Path] = {}
    try:
        with ExitStack() as cleanup:
            for path, content in contents.items():
                if path.exists() and not path.is_file():  # Such as /dev/null, which must stay.
                    path.write_bytes(content)
                    continue
                drafts[path] = Path(os.path.realpath(path)).with_name(
                    f".{secrets.token_hex(8)}.emu"
                )
                with drafts[path].open("xb") as file:
                    cleanup.callback(drafts[path].unlink, missing_ok=True)
                    if path.exists():
                        path.open("ab").close()  # A rename would also replace a read-only file.
                        shutil.copymode(path, drafts[path])
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            for path, draft in drafts.items():
                draft.replace(os.path.realpath(path))
    except OSError as error:
        raise EmuError(f"Cannot write {path}: {error.strerror}.") from None
