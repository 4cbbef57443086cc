"""Bad input gives one line that names the cause, and status 2."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("eval", "NETWORK"),
        ("eval line.toml --colour", "--colour"),
        ("summary 3-0-2", "0"),
        ("summary 3-4-2 --activation rellu", "Did you mean 'relu'?"),
        ("summary 3-4-2 --activation relu,relu,relu", "3 activations"),
        ("summary gone.toml", "gone.toml: there is no such file"),
        ("eval 3-4-2 --input 1,2,3", "--seed"),
        ("eval line.toml", "there is no input"),
        ("eval line.toml --input 1,2,3", "2 inputs, but found 3"),
        ("eval line.toml --input 1,nan", "'nan' is not a finite number"),
        ("eval line.toml --input '1,5;2'", "decimal point"),
        ("eval line.toml --input 1e308,0", "too large"),
        ("eval line.toml --input 1,2 --gradients", "no target"),
        ("eval line.toml --input 1,2 --target 1 --target 2", "one --target for each"),
        ("eval line.toml --input 1,2 --digits -1", "digits"),
        ("eval line.toml --input 1,2 --backend jax", "unknown back end"),
        ("eval line.toml --input 1,2 --exact --jacobian", "--exact"),
        ("eval line.toml --input 1,2 -o out.txt", ".csv"),
        ("eval line.toml --input 1,2 -o line.toml/out.csv", "can't be written"),
        ("eval line.toml --data gone.csv", "gone.csv: there is no such file"),
        ("eval line.toml --data in.csv --input 1,2", "Leave one out"),
        ("eval line.toml --input 1,2 --decimal comma", "Add --data"),
        ("eval kinds.toml --input 1,2 --target tal", "Did you mean 'tall'?"),
        ("eval xor.toml --loss cross_entropy", "softmax"),
        ("notes 2-1 -o out.doc", ".docx"),
        ("notes 2-1 --notation nielson", "Did you mean 'nielsen'?"),
        ("notes 2-1 --input 1,2", "--seed"),
        ("notes n-1 --data in.csv", "Give a number"),
        ("code 2-1 -o out.xlsx", "--seed"),
        ("code line.toml --style fast", "unknown style"),
        ("train xor.toml -o out.json", "--steps"),
        ("train xor.toml --steps -1 -o out.json", "steps"),
        ("train xor-untrained.toml --steps 1 -o out.json", "--seed"),
        ("train xor.toml --steps 1 --freeze W7 -o out.json", "W7"),
        ("train xor.toml --steps 1 --curve out.gif -o out.json", "out.gif"),
    ],
)
def test_bad_arguments(chalknet, line, cause):
    assert cause in chalknet.run_failing(line)
    assert not list(Path().glob("*out.*"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[[2, -0.5]]", "[[2], [-0.5]]", "transposed"),
        ("[[2, -0.5]]", "[[2, -0.5], [1]]", "same length"),
        ("[[2, -0.5]]", "[[2, nan]]", "not a finite number"),
        ("[[2, -0.5]]", "[[2, -0.5]", "not valid TOML"),
        ("bias = [1]", "bias = [1, 2]", "one number per unit"),
        ("units = 1", "units = 0", "units is 0"),
        ("weights", "wieghts", "Did you mean 'weights'?"),
        ("identity", "identiy", "Did you mean 'identity'?"),
        ("inputs", "format = 3\ninputs", "Upgrade"),
    ],
)
def test_bad_network_files(chalknet, old, new, cause):
    Path("bad.toml").write_text(Path("line.toml").read_text().replace(old, new))
    message = chalknet.run_failing("eval bad.toml --input 1,2")
    assert message.startswith("chalknet: bad.toml: ")
    assert cause in message


def test_one_failed_output_leaves_the_others_unchanged(chalknet):
    Path("old.py").write_text("old")
    Path("directory.py").mkdir()
    assert "not a plain file" in chalknet.run_failing("code line.toml -o old.py -o directory.py")
    assert Path("old.py").read_text() == "old"
    assert not list(Path().glob(".*"))
