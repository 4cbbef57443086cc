import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest


def read_layers(name):
    return json.loads(Path(name).read_text())["layers"]


def test_xor_is_learnt(chalknet):
    chalknet("train xor-untrained.toml --seed 0 --steps 1000 -o learnt.toml --curve loss.svg")
    assert "The loss went from" in chalknet.stderr
    output = chalknet.run_json("eval learnt.toml")["output"]
    np.testing.assert_allclose(output, [[0], [1], [1], [0]], atol=0.05)
    assert tomllib.loads(Path("learnt.toml").read_text())["dtype"] == "float64"
    assert ElementTree.parse("loss.svg").getroot().tag.endswith("svg")


def test_one_step_gives_mazurs_weights(chalknet):
    chalknet("train mazur.toml --steps 1 -o next.json")
    hidden, last = read_layers("next.json")
    assert hidden["weights"][0] == pytest.approx([0.149780716, 0.19956143])
    assert last["weights"][1] == pytest.approx([0.511301270, 0.561370121])
    assert last["bias"] == [0.6, 0.6]


def test_frozen_parameters_stay(chalknet):
    chalknet("train mazur.toml --steps 1 --freeze W1 -o next.json")
    hidden, last = read_layers("next.json")
    assert hidden["weights"] == [[0.15, 0.2], [0.25, 0.3]]
    assert last["weights"][0][0] == pytest.approx(0.35891648)


def test_a_line_is_learnt_from_a_file(chalknet):
    x = np.random.default_rng(0).normal(size=(50, 2))
    rows = np.column_stack([x @ [3, 1] - 2, x[:, ::-1]])
    np.savetxt("in.csv", rows, delimiter=",", header="price,height,width")
    chalknet("train line.toml --data in.csv --steps 200 --learning-rate 0.5 -o fit.json")
    (layer,) = read_layers("fit.json")
    assert [*layer["weights"][0], *layer["bias"]] == pytest.approx([3, 1, -2])


def test_classes_are_learnt_by_name(chalknet):
    Path("in.csv").write_text("width,height,kind\n3,0,tall\n0,3,wide\n0,0,=small\n")
    chalknet("train kinds.toml --data in.csv --steps 200 -o fit.json")
    assert chalknet.run_json("eval fit.json --data in.csv")["classes"] == ["tall", "wide", "=small"]


def test_divergence_leaves_the_old_output(chalknet):
    Path("old.json").write_text("old")
    line = "train line.toml --input 3,4 --target 0 --steps 100 --learning-rate 9 -o old.json"
    assert "Lower the learning rate" in chalknet.run_failing(f"{line} --force")
    assert Path("old.json").read_text() == "old"


def test_the_network_is_overwritten_only_by_force(chalknet):
    before = Path("mazur.toml").read_bytes()
    assert "--force" in chalknet.run_failing("train mazur.toml --steps 1 -o mazur.toml")
    assert Path("mazur.toml").read_bytes() == before
    chalknet("train mazur.toml --steps 1 -o mazur.toml --force")
    assert Path("mazur.toml").read_bytes() != before
