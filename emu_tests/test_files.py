import errno
import os

import pytest

import emu
from emu.files import write_files


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_in_the_last_file_changes_none(tmp_path, monkeypatch, failure):
    outcomes = [failure, None]

    def fsync(_):
        if error := outcomes.pop():
            raise error

    paths = [tmp_path / "one", tmp_path / "two"]
    write_files(dict.fromkeys(paths, b"old"))
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(emu.EmuError if isinstance(failure, OSError) else KeyboardInterrupt):
        write_files(dict.fromkeys(paths, b"new"))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old", b"old"]


def test_links_permissions_and_pipes_stay(tmp_path):
    real, link, pipe = (tmp_path / name for name in ("real", "link", "pipe"))
    real.touch(0o600)
    link.symlink_to(real)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_files({link: b"new", pipe: b"through"})
    assert os.read(reader, 16) == b"through"
    os.close(reader)
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)
    assert link.is_symlink()
    assert pipe.is_fifo()
