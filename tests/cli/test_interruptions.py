"""Ctrl-C and a full disk leave the old files, or all of the new ones, and nothing else."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMANDS = {
    "notes 1-1 --sections network -o old.tex -o new/deep/notes.md": "old.tex",
    "eval xor.toml -o old.csv -o new/results.csv": "old.csv",
    "code xor.toml -o old.py -o new/book.xlsx": "old.py",
    "train mazur.toml --steps 1 -o old.toml --curve new/loss.svg": "old.toml",
    "worksheet 1-1 --count 2 -o .": "class.tex",
    "mark quiz quiz/keys/answers.csv -o old.csv -o new/marks.json": "old.csv",
}


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def send_sigint():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def sigint_handler():
    """A process that was started in the background ignores Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("interrupt", [raise_disk_full, send_sigint])
@pytest.mark.parametrize(("line", "old"), COMMANDS.items())
def test_a_write_that_stops_halfway(chalknet, monkeypatch, sigint_handler, line, old, interrupt):
    if line.startswith("mark"):
        chalknet("worksheet 1-1 --count 1 -o quiz")
    Path(old).write_text("as it was")
    line += " --force"
    before = read_tree()
    opened = []
    original = Path.open

    def open_and_fail(path, mode="r", *arguments, **settings):
        file = original(path, mode, *arguments, **settings)
        if mode[0] in "aw":
            opened.append(path)
            if len(opened) == 2:
                with file:
                    file.write(b"half")
                interrupt()
        return file

    monkeypatch.setattr(Path, "open", open_and_fail)
    if interrupt is send_sigint:
        with pytest.raises(KeyboardInterrupt):
            chalknet(line)
    else:
        assert "No space left" in chalknet.run_failing(line)
    assert read_tree() == before


def test_ctrl_c_during_the_renames_is_deferred(chalknet, monkeypatch, sigint_handler):
    chalknet("worksheet 1-1 --count 2 -o complete")
    original = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (original(*paths), send_sigint()))
    with pytest.raises(KeyboardInterrupt):
        chalknet("worksheet 1-1 --count 2 -o stopped")
    complete, stopped = (
        {
            path.parts[1:]: content
            for path, content in read_tree().items()
            if path.parts[0] == directory
        }
        for directory in ("complete", "stopped")
    )
    assert stopped == complete


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_printing_to_a_full_disk():
    with Path("/dev/full").open("w") as full:
        argv = [sys.executable, "-m", "chalknet", "summary", "2-1"]
        result = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr == "chalknet: the output: No space left on device. Check the disk.\n"
