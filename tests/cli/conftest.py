"""Runs the command line in-process, in a temporary directory with example networks."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from chalknet.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"

LINEAR_NETWORK = """
inputs = ["width", "height"]
outputs = ["price"]
[[layers]]
units = 1
activation = "identity"
weights = [[2, -0.5]]
bias = [1]
"""
CLASSIFIER = """
inputs = ["width", "height"]
classes = ["wide", "tall", "=small"]
[[layers]]
units = 3
activation = "softmax"
weights = [[1, 0], [0, 1], [0, 0]]
bias = [0, 0, 1]
"""
THRESHOLD_UNIT = """
inputs = 2
[[layers]]
units = 1
activation = "step"
weights = [[0.1, 0.2]]
bias = [-0.3]
"""


class CommandRunner:
    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line):
        status = main(shlex.split(line) if isinstance(line, str) else line)
        self.stdout, self.stderr = self.capsys.readouterr()
        return status

    def __call__(self, line):
        assert self.run(line) == 0, self.stderr
        return self.stdout

    def run_json(self, line):
        return json.loads(self(line + " --json"))

    def run_failing(self, line):
        """Assert that the command rejects its input in one line, and return that line."""
        assert self.run(line) == 2
        assert self.stderr.startswith("chalknet: ")
        assert self.stderr.count("\n") == 1
        assert not self.stdout
        return self.stderr


@pytest.fixture
def chalknet(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("xor", "xor-untrained", "mazur"):
        shutil.copy(EXAMPLES / f"{name}.toml", tmp_path)
    for name, text in (("line", LINEAR_NETWORK), ("kinds", CLASSIFIER), ("tie", THRESHOLD_UNIT)):
        Path(f"{name}.toml").write_text(text)
    return CommandRunner(capsys)
