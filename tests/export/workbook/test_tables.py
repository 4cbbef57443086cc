"""Workbooks of dense networks, recalculated by LibreOffice after their inputs have changed."""

import numpy as np
import openpyxl
import pytest
import torch
from support.generated_code import build_workbook_bytes, load_workbook
from torch.nn import functional

from chalknet import Activation, ChalknetError, Dense, Example, Network, Scaling
from chalknet.model.activations import ACTIVATIONS

ORACLES = {
    "identity": lambda z: z,
    "linear": lambda z: z,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "leaky_relu(0.2)": lambda z: functional.leaky_relu(z, 0.2),
    "elu": functional.elu,
    "elu(0.5)": lambda z: functional.elu(z, 0.5),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "softmax": lambda z: z.softmax(0),
    "log_softmax": lambda z: z.log_softmax(0),
    "step": lambda z: (z > 0).double(),
    "threshold": lambda z: (z >= 0).double(),
    "sign": torch.sign,
    "exp(-z^2) - z^2": lambda z: torch.exp(-(z**2)) - z**2,
    "z * tanh(softplus(z))": functional.mish,
    "1/(1+exp(-z))": torch.sigmoid,
    "log(1+exp(z))": functional.softplus,
    "sinh(z)/cosh(z)": torch.tanh,
    "z*tanh(log(1+exp(z)))": functional.mish,
    "log(cosh(z))": lambda z: torch.logaddexp(z, -z) - np.log(2),
    "exp(-exp(-z))": lambda z: torch.exp(-torch.exp(-z)),
    "sin(pi * z) / sqrt(1 + abs(z))": lambda z: torch.sin(torch.pi * z) / (1 + z.abs()).sqrt(),
    "z / 3 if -1 < z < 1 else max(z, -2)": lambda z: z.div(3).where(z.abs() < 1, z.clamp(-2)),
}
Z = [-1000, -2.5, -0.25, 0, 0.75, 3, 998.5, 1000]
FORMULA_LIKE_NAMES = ["=1+1", '"),HYPERLINK("x', "<r>a</r>"]

generator = np.random.default_rng(0)
W1, B1, W2, B2 = (generator.normal(size=s) / 9 for s in ((12, 784), 12, (10, 12), 10))
PIXELS = generator.uniform(size=784)


def create_unit(activation, weights, bias=False, **settings):
    return Network(len(weights), [Dense(1, activation, [weights], bias)], **settings)


def create_scaled_network(**settings):
    layers = [Dense(2, "relu", [[1, -1], [0.5, 2]], [0, 1]), Dense(1, "identity", [[3, -1]], [2])]
    scalings = {"input_scaling": Scaling([10, 1], [2, 0.5]), "output_scaling": Scaling(100, 4)}
    return Network(["a", "b"], layers, **scalings, **settings)


def create_classifier(**settings):
    layer = Dense(3, "softmax", np.eye(3), False)
    return Network(
        FORMULA_LIKE_NAMES, [layer], classes=FORMULA_LIKE_NAMES, title="=2+2", **settings
    )


CANCELLING_LAYERS = [Dense(1, "relu", [[1]], [-100]), Dense(1, "step", [[1]], [-0.2])]
SEPARATE_SIGN_LAYERS = [Dense(1, "identity", [[0.1, 0.2]], [-0.3]), Activation("sign")]
DEEP_LAYERS = [
    *[Dense(2, "tanh", [[9, -8], [-8, 9]], False)] * 14,
    Dense(1, "step", [[1, 1]], False),
]
#: A network, the inputs to enter, and the expected column of results.
CASES = {
    "tie": (create_unit("step", [0.1, 0.2], [-0.3]), [1, 1], [0]),
    "tie inside the sum": (create_unit("step", [0.1, 0.2, -0.3]), [1, 1, 1], [0]),
    "tie from below": (create_unit("threshold", [-0.1, -0.2], [0.3]), [1, 1], [1]),
    "tie of large terms": (create_unit("sign", [1, -1, -1]), [100000.3, 100000.1, 0.2], [0]),
    "tie after cancelling": (Network(1, CANCELLING_LAYERS), [100.2], [0]),
    "tie in a later layer": (Network(2, SEPARATE_SIGN_LAYERS), [1, 1], [0]),
    "tie away from zero": (create_unit("1 if z > 0.3 else 0", [0.1, 0.2]), [1, 1], [0]),
    "near a tie": (create_unit("step", [0.1, 0.2], [-0.3]), [1, 1.00000000001], [1]),
    "small, but no tie": (create_unit("step", [1e-20, 1e-20]), [1, 1], [1]),
    "saturated, but no tie": (
        Network(1, [Dense(1, "sigmoid", [[1]], False), Dense(1, "step", [[1]], False)]),
        [-60],
        [1],
    ),
    "deep, but no tie": (Network(2, DEEP_LAYERS), [1e-3, 1e-3], [1]),
    "scalings": (create_scaled_network(), [16, 2], [4 * (3 * 1 - 6.5 + 2) + 100]),
    "first of two": (create_unit("sigmoid", [1], classes=["no", "yes"]), [0], [0.5, "no"]),
    "second of two": (create_unit("sign", [-1], classes=["no", "yes"]), [-2], [1, "yes"]),
    "one of three": (
        create_classifier(),
        np.log([1, 5, 2]),
        [1 / 8, 5 / 8, 2 / 8, FORMULA_LIKE_NAMES[1]],
    ),
    "classes beside names": (
        create_classifier(outputs=["p", "q", "r"]),
        np.log([5, 1, 2]),
        [5 / 8, 1 / 8, 2 / 8, "=1+1"],
    ),
    "784-12-10": (
        Network(784, [Dense(12, "relu", W1, B1), Dense(10, "softmax", W2, B2)], dtype="float64"),
        PIXELS,
        torch.tensor(W2 @ np.maximum(W1 @ PIXELS + B1, 0) + B2).softmax(0).tolist(),
    ),
} | {
    name: (
        Network(len(Z), [Dense(len(Z), name, np.eye(len(Z)), False)]),
        Z,
        oracle(torch.tensor(Z, dtype=torch.float64)).tolist(),
    )
    for name, oracle in ORACLES.items()
}


def read_results(book):
    column = book["Predict"].iter_rows(min_row=5, min_col=5, max_col=5, values_only=True)
    return [value for (value,) in column if value is not None]


def test_every_activation_has_a_case():
    assert ACTIVATIONS.keys() <= ORACLES.keys()


def test_changed_inputs_give_the_right_results(recalculate):
    """One test, so that LibreOffice starts once however the tests are distributed."""
    books = {case: load_workbook(net) for case, (net, _, _) in CASES.items()}
    for case, book in books.items():
        for row, value in enumerate(CASES[case][1], 5):
            book["Predict"].cell(row, 2, value)
    for case, path in recalculate(books).items():
        expected = [
            value if isinstance(value, str) else pytest.approx(value, rel=1e-12, abs=1e-13)
            for value in CASES[case][2]
        ]
        assert read_results(openpyxl.load_workbook(path, data_only=True)) == expected, case


def test_results_are_stored_for_viewers_that_do_not_calculate():
    book = load_workbook(create_scaled_network(examples=[Example([16, 2])]), data_only=True)
    assert read_results(book) == [94]
    assert [cell.value for cell in book["Layer 1"][7]] == ["unit 2", 6.5, 6.5, 1, 0.5, 2]
    assert read_results(load_workbook(CASES["tie"][0], data_only=True)) == [0]
    assert (
        read_results(
            load_workbook(create_classifier(examples=[Example([0, 1, 0])]), data_only=True)
        )[-1]
        == FORMULA_LIKE_NAMES[1]
    )


def test_weights_keep_every_bit():
    weights = [0.1 + 0.2, 1 / 3, -1.2345678901234567e-7, *W1[0, :20].tolist()]
    row = load_workbook(create_unit("tanh", weights, dtype="float64"))["Layer 1"][6]
    assert [cell.value for cell in row[3:]] == weights


def test_names_stay_text():
    cells = [
        cell for sheet in load_workbook(create_classifier()) for row in sheet.rows for cell in row
    ]
    texts = {cell.value.strip() for cell in cells if cell.data_type == "s"}
    assert {*FORMULA_LIKE_NAMES, "=2+2"} <= texts
    assert not any("HYPERLINK" in cell.value for cell in cells if cell.data_type == "f")


def test_the_same_network_gives_the_same_bytes():
    assert build_workbook_bytes(create_scaled_network()) == build_workbook_bytes(
        create_scaled_network()
    )


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (create_unit("relu", [0.0] * 16_385), "inputs to a layer"),
        (create_unit("silu(" * 7 + "z" + ")" * 7, [1]), "layer 1: too many characters"),
        (Network(2, [Dense(1)]), "no numbers"),
    ],
)
def test_networks_beyond_the_limits_raise(net, cause):
    with pytest.raises(ChalknetError, match=cause):
        build_workbook_bytes(net)


def test_a_row_of_a_table_can_be_filled_down():
    sheet = load_workbook(create_scaled_network())["Layer 1"]
    assert sheet["B6"].value == '=IF($A$3="",SUMPRODUCT(E6:F6*$E$4:$F$4)+D6,NA())'
    assert sheet["B7"].value == '=IF($A$3="",SUMPRODUCT(E7:F7*$E$4:$F$4)+D7,NA())'
