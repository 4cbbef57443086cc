"""The same command gives the same bytes, whatever Python's hash seed."""

import os
import shlex
import subprocess
import sys

from support.external_tools import EXAMPLES_DIRECTORY

from chalknet.cli.main import main

RUN_COMMANDS = """
import shlex, sys
from chalknet.cli.main import main
for command in sys.argv[1:]:
    assert main(shlex.split(command)) == 0, command
"""
EXTENSIONS = ["tex", "typ", "md", "html", "pdf", "svg", "xlsx", "docx"]
OUTPUTS = " ".join(f"-o dense.{extension}" for extension in EXTENSIONS)
COMMANDS = [
    f"notes 2-1 --seed 0 --input 1,2 --target 1 --sections network,worked {OUTPUTS}",
    f"notes '{EXAMPLES_DIRECTORY}/houses.toml' --backward -o backward.tex",
    f"notes '{EXAMPLES_DIRECTORY}/edge-detector.toml' --sections filters,worked -o conv.tex",
    f"notes '{EXAMPLES_DIRECTORY}/gomez-lstm.toml' --sections unrolled,worked -o lstm.tex",
    f"notes '{EXAMPLES_DIRECTORY}/three-tokens.toml' --sections attention,worked -o attention.tex",
    "worksheet 2-1 --count 2 -o quiz",
]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_output_does_not_depend_on_the_hash_seed(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    monkeypatch.chdir(first)
    for command in COMMANDS:
        assert main(shlex.split(command)) == 0, command
    other_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    monkeypatch.setenv("PYTHONHASHSEED", other_seed)
    subprocess.run([sys.executable, "-c", RUN_COMMANDS, *COMMANDS], cwd=second, check=True)
    expected, actual = read_files(first), read_files(second)
    assert len(expected) > 15
    assert [path for path in {*expected, *actual} if expected[path] != actual[path]] == []
