from types import SimpleNamespace

import pytest

from headrace.containers import build, load
from headrace.controllers import cli


@pytest.fixture
def headrace(project, capsys, monkeypatch):
    monkeypatch.chdir(project.folder)

    def call(*arguments):
        status = cli.main(arguments, load, build)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call
