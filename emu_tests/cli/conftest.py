import json
import shlex

import pytest

from emu.cli.main import main


@pytest.fixture
def emu_command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder. Returns its output, or with status 1 its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = main(shlex.split(line))
        output = capsys.readouterr()
        assert result == status, output.err
        return output.err if status else json.loads(output.out) if "--json" in line else output.out

    return run
