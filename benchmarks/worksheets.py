"""Sheets and keys for a class, and marking it, as cold commands."""

import tempfile
from pathlib import Path

from timing import build_command, time_interleaved


def run_benchmarks():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        chalknet = ("-m", "chalknet")
        sheets = *chalknet, "worksheet", "3-4-2", "--count", 200, "-o"
        key = directory / "training" / "keys" / "answers.csv"
        notes, forward, training, marking = time_interleaved(
            build_command(*chalknet, "notes", "3-4-2", "-o", directory / "notes.tex"),
            build_command(*sheets, directory / "forward"),
            build_command(*sheets, directory / "training", "--backward"),
            build_command(*chalknet, "mark", directory / "training", key),
            rounds=3,
        )
    peer = "cold `notes 3-4-2`"
    yield "200 sheets and keys of 3-4-2 as LaTeX", peer, forward, notes, 1 / 10
    yield "the same with `--backward`", peer, training, notes, 1 / 10
    yield "marking those 200 keys", peer, marking, notes, None
