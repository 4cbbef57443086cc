"""The worked forward pass, parsed from its LaTeX."""

import mpmath
import pytest
from support import latex_evaluator
from support.dense_networks import create_random_network, create_seeded_network
from support.external_tools import EXAMPLES_DIRECTORY
from support.rendered_notes import list_statements, render_latex

import chalknet
from chalknet import ChalknetError, Dense, Network, Scaling


def create_neuron(activation, weights, bias, x):
    return Network(len(x), [Dense(1, activation, [weights], [bias])]).with_examples(x)


@pytest.mark.parametrize("first_seed", range(0, 120, 40))
def test_every_worked_line_of_random_networks_is_true(first_seed):
    relation_count = 0
    for seed in range(first_seed, first_seed + 40):
        net = create_random_network(seed, max_width=9 if seed % 20 == 0 else 3)
        layout = "two-column" if seed % 7 == 0 else "article"
        sections = "worked,matrices" if seed % 4 == 0 else "worked"
        text = render_latex(net, sections, digits=2 + seed % 3, layout=layout)
        wrong, count = latex_evaluator.find_false_statements(
            text, latex_evaluator.map_parameter_symbols(net)
        )
        assert wrong == [], seed
        relation_count += count
    assert relation_count > 240


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("= 1.4", "= 1.5"), ("\\approx 0.802", "= 0.802"), ("0.802", "0.803"), ("(-0.4)", "(-0.5)")],
)
def test_the_evaluator_detects_a_corrupted_line(right, wrong):
    net = chalknet.load(EXAMPLES_DIRECTORY / "three-three-one.toml")
    text = render_latex(net, "worked", colour=False)
    assert right in text
    assert latex_evaluator.find_false_statements(
        text.replace(right, wrong, 1), latex_evaluator.map_parameter_symbols(net)
    )[0]


def test_negatives_are_bracketed_and_zero_weights_keep_their_terms():
    z = list_statements(create_neuron("sigmoid", [0, -0.4, 0.1], -0.3, [1, -2, 3]))[3]
    assert z.endswith(r"=0\cdot1+(-0.4)\cdot(-2)+0.1\cdot3-0.3=0.8")


def test_a_small_value_never_prints_as_zero_and_a_saturated_one_is_not_equal():
    assert list_statements(create_neuron("sigmoid", [1], 0, [-200]))[-1].endswith(
        r"\approx1.4\times10^{-87}"
    )
    assert list_statements(create_neuron("sigmoid", [1], 0, [200]))[-1].endswith(r"\approx1.000")
    assert list_statements(create_neuron("sigmoid", [1], 0, [0]))[-1].endswith(r"=\sigma(0)=0.5")


def test_rounding_never_flips_a_threshold():
    """σ(1) is 0.731059, which three decimals would put below 0.73105."""
    layers = [Dense(1, "sigmoid", [[1]], False), Dense(1, "step", [[1]], [-0.73105])]
    statements = list_statements(Network(1, layers).with_examples([1]))
    assert statements[2].endswith("0.7311")
    assert statements[-1].endswith("=1")


def test_a_tie_that_no_decimals_reach_is_worked_in_fractions():
    layers = [Dense(1, "identity", [["1/3"]], False), Dense(1, "threshold", [[3]], [-1])]
    statements = list_statements(Network(1, layers).with_examples([1]))
    assert statements[-2].endswith(r"=3\cdot\tfrac{1}{3}-1=0")
    assert statements[-1].endswith("(0)=1")


def test_the_full_precision_result_is_stated_where_it_differs():
    """100 σ(1) is 73.106, but 100 · 0.731 is 73.1."""
    layers = [Dense(1, "sigmoid", [[1]], False), Dense(1, "identity", [[100]], False)]
    text = render_latex(Network(1, layers).with_examples([1]), "worked", colour=False)
    facts = r"$z^{[2]}_{1} \approx 73.106$ and $a^{[2]}_{1} \approx 73.106$"
    assert f"With no rounding on the way, {facts}." in text


def test_an_elided_line_shows_the_subtotal():
    z = list_statements(create_neuron("relu", [0.5] * 20, 1, list(range(1, 21))))[-2]
    assert rf"+{{\underbrace{{{sum(range(4, 20)) // 2}}}_{{16\text{{terms}}}}}}+" in z
    assert z.endswith("=106")


def test_exact_uses_fractions_and_keeps_irrational_values_as_symbols():
    statements = list_statements(chalknet.load(EXAMPLES_DIRECTORY / "exam-score.toml"), exact=True)
    assert statements[2].endswith(r"\cdot5+\tfrac{1}{10}=-\tfrac{13}{10}")
    assert any(r"+\tfrac{7}{10}a^{[1]}_{2}" in line for line in statements)


def test_the_fitness_table_marks_the_third_example_wrong():
    text = render_latex(chalknet.load(EXAMPLES_DIRECTORY / "fitness.toml"), "examples")
    rows = [line for line in text.splitlines() if line.endswith("\\\\")][1:]
    assert [row.split(" & ")[-3:] for row in rows] == [
        ["$0$", "$0$", r"right \\"],
        ["$1$", "$1$", r"right \\"],
        ["$0$", "$1$", r"\emph{wrong} \\"],
    ]


def test_the_far_tail_of_a_gelu_is_not_zero():
    net = create_neuron("gelu", [1], 0, [-120.7])
    z = mpmath.mpf("-120.7")
    for section, true in (
        ("worked", z * mpmath.ncdf(z)),
        ("jacobian", mpmath.ncdf(z) + z * mpmath.npdf(z)),
    ):
        figures, power = mpmath.nstr(true, 2).split("e")
        assert rf"{figures} \times 10^{{{power}}}" in render_latex(net, section)


@pytest.mark.parametrize(("weight", "sign"), [(0.25, "&= "), (0.123456789012345, r"&\approx ")])
def test_a_formula_with_rounded_weights_is_not_an_equality(weight, sign):
    steps = Network(1, [Dense(1, "tanh", [[weight]], [1]), Dense(1, "linear", [[2]], [1])])
    assert "z^{[2]}_{1} " + sign in render_latex(steps, "steps")
    assert "z^{[1]}_{1} " + sign in render_latex(
        create_neuron("step", [weight, 1], 1, [1, 1]), "boundary"
    )


def test_a_matrix_that_is_only_copied_is_printed_once():
    assert (
        render_latex(create_seeded_network("2-2", "linear"), "jacobian").count(r"\begin{bmatrix}")
        == 1
    )


def test_a_scaled_input_is_bracketed_before_the_weights_multiply_it():
    net = create_seeded_network("2-1", input_scaling=Scaling([1, 2], [3, 4]))
    assert r"W^{[1]}((x-\mu)\oslashs)" in "".join(render_latex(net, "composition").split()).replace(
        r"\,", ""
    )


def test_examples_come_from_a_table(tmp_path):
    net, table = create_seeded_network("2-1"), tmp_path / "rows.csv"
    table.write_text("p;q;r\n7;1,5;4\n")
    assert (
        net.notes("worked", data=table, columns=["r", "q"]).latex() == net.worked([4, 1.5]).latex()
    )
    table.write_text("id,p,q\n7,1,4\n")
    with pytest.warns(UserWarning, match="rows.csv: .*'p'"):
        net.write(tmp_path / "notes.tex", data=table)
    with pytest.raises(ChalknetError, match="both input and data"):
        net.notes(data=table, input=[1, 2])
    with pytest.raises(ChalknetError, match="as input="):
        net.notes(data=[[1, 2]])
