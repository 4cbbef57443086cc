"""The appendix's formula, tables and stated error."""

import re

import numpy as np
import pytest
from support import latex_evaluator, torch_oracle
from support.dense_networks import create_seeded_network
from support.external_tools import compile_tex

from chalknet import Dense, Network, Scaling


def create_regressor():
    random = np.random.default_rng(0)
    layers = [
        Dense(8, "tanh", random.normal(size=(8, 4)), random.normal(size=8)),
        Dense(1, "identity", random.normal(size=(1, 8)), random.normal(size=1)),
    ]
    scalings = (
        Scaling(random.normal(size=4) * 1000, random.uniform(0.01, 3, 4)),
        Scaling(150.123456, 77.7),
    )
    net = Network(4, layers, dtype="float64", input_scaling=scalings[0], output_scaling=scalings[1])
    x = scalings[0].offset.floats + random.normal(size=(30, 4)) * scalings[0].scale.floats
    return net.with_examples(x), x


@pytest.mark.parametrize("tolerance", [None, 1, 1e-6])
def test_the_formula_as_printed_is_within_the_stated_error(tolerance):
    net, x = create_regressor()
    text = net.notes("weights", "accuracy", tolerance=tolerance).latex()
    stated = latex_evaluator.evaluate_side(
        re.search(r"at most \$\{?(.*?\d\}?)\}?\$", text)[1].replace(" ", ""), {}
    )[0]
    text = text.replace(r"\hat{y}", "y").replace("u_", "a^{[0]}_")
    lines = [
        line.split("=") for line in latex_evaluator.extract_statements(text) if "_{i}" not in line
    ]
    assert r"a^{[1]}_{i}=\mathrm{tanh}(z^{[1]}_{i})" in latex_evaluator.extract_statements(text)
    predictions = []
    for row in x:
        symbol_values = {
            f"x_{{{j}}}": latex_evaluator.mp.mpf(value) for j, value in enumerate(row, 1)
        }
        for name, side in lines:
            symbol_values[name] = z = latex_evaluator.evaluate_side(side, symbol_values)[0]
            symbol_values[name.replace("z", "a")] = (
                latex_evaluator.mp.tanh(z) if "[1]" in name else z
            )
        predictions.append(float(symbol_values["y_{1}"]))
    true = torch_oracle.compute_output(net, x)[:, 0]
    max_error = abs(predictions - true).max()
    assert 0.9 * stated <= max_error <= stated
    assert (
        (tolerance or 1e-4 * np.ptp(true)) / 1000 < max_error <= (tolerance or 1e-4 * np.ptp(true))
    )


@pytest.mark.parametrize("layout", ["article", "two-column", "slides"])
def test_larger_weights_go_in_tables_that_fit(layout, tmp_path):
    net = create_seeded_network(
        "30-12-3", "relu,softmax", 3, dtype="float64", input_scaling=Scaling(1234.5678, 0.00123)
    )
    net.write(tmp_path / "a.tex", sections="appendix", layout=layout)
    compile_tex(tmp_path / "a.tex")
    assert (tmp_path / "a.tex").read_text("utf-8").count("\nbias & ") >= 2


def test_the_largest_go_in_a_file_beside_the_document(tmp_path):
    net = create_seeded_network("100-50-3")
    net.write(tmp_path / "a.md", sections="appendix")
    assert "a-parameters.csv" in (tmp_path / "a.md").read_text("utf-8")
    rows = [line.split(",") for line in (tmp_path / "a-parameters.csv").read_text().splitlines()]
    weights = [list(map(float, row[2:])) for row in rows if row[0] == "W1"]
    assert weights == net.parameters["W1"].tolist()
