import csv
from pathlib import Path

import numpy as np
import pytest
import sympy


def test_json_has_a_row_per_example(chalknet):
    assert chalknet.run_json("eval xor.toml") == {
        "output": [[0], [1], [1], [0]],
        "layers": [
            {"z": [[0, -1], [1, 0], [1, 0], [2, 1]], "a": [[0, 0], [1, 0], [1, 0], [2, 1]]},
            {"z": [[0], [1], [1], [0]], "a": [[0], [1], [1], [0]]},
        ],
    }


@pytest.mark.parametrize("notation", ["ng", "d2l"])
def test_gradients_are_mazurs_in_any_notation(chalknet, notation):
    result = chalknet.run_json(f"eval mazur.toml --gradients --notation {notation}")
    assert result["output"] == [pytest.approx([0.75136507, 0.772928465])]
    assert result["loss"] == pytest.approx(0.298371109)
    assert list(result["gradients"]) == ["W1", "b1", "W2", "b2"]
    assert result["gradients"]["W2"][0][0] == pytest.approx(0.082167041)
    assert result["gradients"]["W1"][0][0] == pytest.approx(0.000438568, abs=1e-9)


def test_a_layer_without_a_pre_activation_has_null(chalknet):
    Path("a.toml").write_text('inputs = 2\n[[layers]]\ntype = "activation"\nactivation = "relu"')
    assert chalknet.run_json("eval a.toml --input=-1,2")["layers"] == [{"z": None, "a": [[0, 2]]}]


@pytest.mark.parametrize(
    "option", ["--input=-1,2", "--input -1,2", "--input '-1 2'", "--input '[-1, 2]'"]
)
def test_ways_to_type_an_input(chalknet, option):
    assert chalknet(f"eval line.toml {option}") == "input: -1, 2\n  price = -2\n"


def test_exact_values_are_text(chalknet):
    result = chalknet.run_json("eval line.toml --input 1/3,0.1 --target 1 --exact --gradients")
    assert result["output"] == [["97/60"]]
    assert result["loss"] == "1369/7200"
    assert result["gradients"] == {"W1": [["37/180", "37/600"]], "b1": ["37/60"]}


def test_exact_closed_forms_are_python(chalknet):
    result = chalknet.run_json("eval kinds.toml --input 2,0 --exact")
    assert result["classes"] == ["wide"]
    expected = np.e**2 / (np.e**2 + 1 + np.e)
    assert float(sympy.sympify(result["output"][0][0])) == pytest.approx(expected)


def test_layers_jacobian_and_digits(chalknet):
    lines = chalknet("eval line.toml --input 1/3,0 --layers --jacobian --digits 2").splitlines()
    assert lines == [
        "input: 1/3, 0",
        "  z1 = [1.67]",
        "  a1 = [1.67]",
        "  price = 1.67",
        "  jacobian = [[2, -0.5]]",
    ]


def test_a_step_at_its_threshold_is_zero(chalknet):
    assert chalknet.run_json("eval tie.toml --input 1,1 --input 1/3,4/3")["output"] == [[0], [0]]


def test_a_class_as_the_target(chalknet):
    result = chalknet.run_json("eval kinds.toml --input 1,1 --target tall --gradients")
    assert result["loss"] == pytest.approx(np.log(3))


def test_examples_as_a_table(chalknet):
    assert not chalknet("eval xor.toml --input 1,1 --layers -o out.csv")
    header, row = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["x1", "x2", "z1_1", "z1_2", "a1_1", "a1_2", "z2_1", "a2_1", "output"]
    assert list(map(float, row)) == [1, 1, 2, 1, 2, 1, 0, 0, 0]


def test_a_seed_draws_the_same_numbers_again(chalknet):
    first, again, other = (chalknet(f"eval 2-2-1 --input 1,2 --seed {n}") for n in (1, 1, 2))
    assert first == again != other
