"""summary, check, code and notes, and what all commands share."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from support.external_tools import REPOSITORY_ROOT

from chalknet.cli.arguments import COMMANDS, OPTIONS
from chalknet.cli.main import main
from chalknet.runtime.inference.forward_pass import ForwardPass


@pytest.mark.parametrize(
    ("sizes", "parameters"),
    [([3, 4, 2], 26), ([10, *[100] * 15, 4], 142_904), ([10, 1000, 1000, 1000, 4], 2_017_004)],
)
def test_summary_counts(chalknet, sizes, parameters):
    line = "summary " + "-".join(map(str, sizes))
    summary = chalknet.run_json(line)
    assert summary["parameters"] == parameters == sum(x["parameters"] for x in summary["layers"])
    assert summary["layers"][0]["parameters"] == (sizes[0] + 1) * sizes[1]
    assert f"{parameters:,}" in chalknet(line)


def test_check_says_what_it_compared(chalknet):
    assert "largest difference" in chalknet("check xor.toml")


def test_a_failed_check_is_status_1_and_writes_nothing(chalknet, monkeypatch):
    original_call = ForwardPass.__call__
    monkeypatch.setattr(ForwardPass, "__call__", lambda self, x: original_call(self, x) + 0.01)
    assert chalknet.run("check line.toml") == 1
    for command, name in (("notes", "old.tex"), ("code", "old.py"), ("code", "old.xlsx")):
        Path(name).write_text("old")
        assert chalknet.run(f"{command} line.toml -o {name} --force") == 1
        assert Path(name).read_text() == "old"


@pytest.mark.parametrize("style", ["loops", "vector", "batch"])
def test_code_predicts(chalknet, style):
    chalknet(f"code xor.toml --style {style} -o model.py")
    predict = runpy.run_path("model.py")["predict"]
    assert np.array(predict([[0, 0], [0, 1], [1, 1]])).tolist() == [[0], [1], [0]]


def test_code_writes_a_workbook_beside_the_module(chalknet):
    chalknet("code line.toml --input 3,4 -o model.xlsx -o model.py")
    assert openpyxl.load_workbook("model.xlsx", data_only=True).active["E5"].value == 5
    source, _ = Path("model.py").read_text().split("# chalknet checksum ")
    assert source == chalknet("code line.toml")


def test_notes_are_printed_or_written(chalknet):
    assert "\\begin{document}" in chalknet("notes 2-1 --sections neurons")
    assert not chalknet("notes 2-1 --sections neurons -o a.tex -o new/a.md")
    assert chalknet.stderr == f"Wrote a.tex, {Path('new/a.md')}.\n"
    assert Path("new/a.md").exists()


def test_help_imports_neither_sympy_nor_numpy():
    argv = [sys.executable, "-X", "importtime", "-m", "chalknet", "--help"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert all(command in process.stdout for command in COMMANDS)
    assert "sympy" not in process.stderr
    assert "numpy" not in process.stderr


def test_notes_import_no_reader_of_tables(tmp_path):
    argv = [sys.executable, "-X", "importtime", "-m", "chalknet", "notes", "3-4-2", "-o", "x.tex"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True, cwd=tmp_path)
    for name in ("io.tables", "clevercsv", "openpyxl", "xlsxwriter", "tqdm"):
        assert name not in process.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert ("ANSWERS" if command == "mark" else "NETWORK") in capsys.readouterr().out


def test_every_option_is_documented():
    page = "".join(
        (REPOSITORY_ROOT / "docs" / name).read_text("utf-8")
        for name in ("commands.md", "teaching.md")
    )
    assert [name for name in (*COMMANDS, *OPTIONS) if f"`{name}" not in page] == []
