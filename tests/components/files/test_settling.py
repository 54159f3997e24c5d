"""A file that is still being written is waited for, or fails the run."""

import os
import subprocess
import sys

import pytest
from deliveries import rows

from headrace.components.files.formats import csv
from headrace.framework import HeadraceError

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,n\n1,12\n")
    return path


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_an_old_file_is_read_at_once(read, path, clock):
    os.utime(path, (0, 0))
    assert (rows(read(path)), clock.waits) == ([(1, 12)], [])


def test_what_is_appended_during_the_wait_is_read(read, path, clock):
    path.write_text("id,n\n1,12")
    pieces = ["3456\n2,7", "8\n"]
    clock.wait = lambda *_: pieces and append(path, pieces.pop(0))
    assert rows(read(path, settle="1m")) == [(1, 123456), (2, 78)]


def test_a_file_that_grows_while_it_is_read_is_read_again(read, path, monkeypatch):
    pieces, parse = ["2,5\n"], csv.read
    monkeypatch.setattr(
        csv, "read", lambda *given: (parse(*given), pieces and append(path, pieces.pop()))
    )
    assert rows(read(path)) == [(1, 12), (2, 5)]


def test_a_file_that_never_rests_fails(read, path, clock):
    clock.wait = lambda *_: append(path, "2,5\n")
    with pytest.raises(HeadraceError, match='still writing it.*settle = "0s"'):
        read(path, settle="1m")
    assert rows(read(path, settle="0s"))[0] == (1, 12)


@linux
def test_a_writer_that_pauses_is_not_taken_for_finished(read, path):
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with path.open("a") as file:
        writer = subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=file)
    with writer:
        with pytest.raises(HeadraceError, match="still writing it"):
            read(path)
        assert rows(read(path, settle="0s")) == [(1, 12)]
    assert rows(read(path)) == [(1, 12)]


@linux
def test_a_script_need_not_close_its_own_file_after_a_whole_line(read, path):
    with path.open("a") as file:
        assert rows(read(path)) == [(1, 12)]
        print("2,12", end="", file=file, flush=True)
        with pytest.raises(HeadraceError, match="still writing it"):
            read(path)
