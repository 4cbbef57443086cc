"""Whole documents, through `net.proofread` and the command."""

import json

import pytest
from support.external_tools import EXAMPLES_DIRECTORY

import chalknet
from chalknet.cli.main import main
from chalknet.proofreading.corrections import restore_macros

LECTURE = EXAMPLES_DIRECTORY / "proofreading" / "lecture.tex"
TRUE = r"z^{[1]} = W^{[1]} x + b^{[1]}"
FALSE = r"z^{[1]} = W^{[1]} x - b^{[1]}"


@pytest.fixture(scope="module")
def net():
    return chalknet.load("3-4-2")


def list_verdicts(report):
    return [formula.verdict for formula in report.formulas]


def test_the_command_finds_the_planted_erratum_and_the_notation(capsys):
    assert main(["proofread", str(LECTURE), "--network", "3-4-2", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["notation"] == "nielsen"
    assert [(formula["line"], formula["verdict"]) for formula in result["formulas"]] == [
        (7, "correct"),
        (7, "correct"),
        (9, "correct"),
        (12, "incorrect"),
        (13, "correct"),
        (16, "unchecked"),
    ]
    assert r"\err{l+1}" in result["formulas"][3]["correction"]


def test_the_command_prints_a_line_for_each_formula_of_each_file(tmp_path, capsys):
    (tmp_path / "a.md").write_text(f"\n${TRUE}$")
    (tmp_path / "b.tex").write_text(f"% chalknet: network 2-2\n\\input{{absent}} ${TRUE}$")
    files = [str(tmp_path / name) for name in ("a.md", "b.tex")]
    assert main(["proofread", *files, "--network", "3-4-2", "--notation", "ng"]) == 0
    first, second, omission, summary = capsys.readouterr().out.splitlines()
    assert first == f"{files[0]}:2: correct: `{TRUE}`"
    assert second == f"{files[1]}:2: correct: `{TRUE}`"
    assert omission.startswith(f"{files[1]}:2: not read: ")
    assert summary == "2 formulas: 2 correct, 0 incorrect, 0 unchecked."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tex", "--network", "3-4-2"], "absent.tex: there is no such file"),
        (["notes.pdf", "--network", "3-4-2"], "notes.pdf: is not a document"),
        ([str(LECTURE)], "lecture.tex:7: no network is given"),
        ([str(LECTURE), "--loss", "mse"], "--loss needs a network"),
        ([str(LECTURE), "--network", "3-4-2", "--symbols", "s.txt"], "s.txt: is not a table"),
    ],
)
def test_bad_input_has_exit_status_2(arguments, message, capsys):
    assert main(["proofread", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_skip_excludes_a_display_or_one_of_its_statements(net):
    text = rf"""% chalknet: skip
    Take $x$, and \begin{{gather}} {FALSE} \\ {FALSE} \end{{gather}}
    \begin{{gather}} {TRUE} \\ % chalknet: skip
    {FALSE} \\ {TRUE} \end{{gather}}
    % chalknet: off
    ${FALSE}$ ${FALSE}$
    % chalknet: on
    ${FALSE}$"""
    expected = "unchecked unchecked correct unchecked correct unchecked unchecked incorrect"
    assert list_verdicts(net.proofread(text, notation="ng")) == expected.split()


def test_directives_switch_the_network_activation_loss_and_notation(net, tmp_path):
    (tmp_path / "small.toml").write_text('inputs = 2\nlayers = [{units = 1, activation = "tanh"}]')
    activation = r"$a^{[1]} = \tanh(z^{[1]})$"
    gradient = r"$dz^{[1]} = a^{[1]} - y$"
    lines = [
        activation,
        "% chalknet: network small.toml",
        activation,
        "% chalknet: network 2-1 --loss mse",
        activation + gradient,
        "% chalknet: loss binary_cross_entropy",
        gradient,
        "% chalknet: activation tanh --loss mse",
        activation,
        "% chalknet: notation nielsen",
        "$z^2 = w^2 a^1 + b^2$",
    ]
    (tmp_path / "notes.tex").write_text("\n".join(lines))
    report = net.proofread(tmp_path / "notes.tex", notation="ng")
    expected = "incorrect correct incorrect incorrect correct correct correct"
    assert list_verdicts(report) == expected.split()
    assert report.formulas[-1].notation == "nielsen"


@pytest.mark.parametrize("setting", ["network", "notation"])
def test_a_directive_names_no_file_outside_the_directory(net, tmp_path, setting):
    (tmp_path / "notes.md").write_text(f"<!-- chalknet: {setting} ../outside.toml -->")
    with pytest.raises(chalknet.ChalknetError, match=r"notes\.md:1: .*outside the document's"):
        net.proofread(tmp_path / "notes.md")


def test_a_notation_that_differs_only_after_many_formulas_is_detected(net):
    common = r"$\sigma(-x) = 1 - \sigma(x)$ " * 12
    report = net.proofread(common + r"$z^{(3)} = \Theta^{(2)} a^{(2)}$")
    assert (report.detected_notations, report.counts["correct"]) == (("theta",), 13)


def test_a_verdict_that_depends_on_a_tie_between_notations_is_unchecked(net):
    """Bishop's a and z are Ng's z and a."""
    report = net.proofread(r"$a^{(1)} = \sigma(z^{(1)})$ and $z^{(1)} = \sigma(a^{(1)})$")
    assert list_verdicts(report) == ["unchecked", "unchecked"]
    assert "bishop" in report.formulas[0].reason


def test_a_text_may_be_bare_mathematics_markdown_or_a_path(net):
    assert list_verdicts(net.proofread(rf"{TRUE} \\ {FALSE}")) == ["correct", "incorrect"]
    assert list_verdicts(net.proofread(f"# 90% done\n`${FALSE}$` ${TRUE}$")) == ["correct"]
    assert len(net.proofread(str(LECTURE), notation="nielsen").incorrect) == 1


def test_the_symbols_give_macros_and_conventions(net):
    symbols = {"weights": "columns", "macros": {"W": "W^{[#1]}"}}
    report = net.proofread(r"$z^{[1]} = {\W1}^T x + b^{[1]}$", notation="ng", symbols=symbols)
    assert list_verdicts(report) == ["correct"]


def test_a_documents_text_stays_text_in_a_notebook_and_a_terminal(net):
    report = net.proofread("$a = <script>\x1b[2J$", notation="ng")
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert r"\x1b" in repr(report)


def test_a_correction_has_the_authors_macros():
    uses = [("W^{[1]}", r"\W{1}"), (r"\sigma", r"\s"), ("W", r"\weights")]
    corrected = restore_macros(r"\sigma(W^{[1]}x) + Wx + \sigmoid", uses)
    assert corrected == r"\s(\W{1}x) + \weights x + \sigmoid"


@pytest.mark.parametrize(
    ("source", "notation", "latex"),
    [
        ("2-1", "ng", r"z^{[1]}_i = (w^{[1]}_i)^\top x + b^{[1]}_i"),
        ("3-4-2", "theta", r"z^{(2)}_i = (\Theta^{(1)}_i)^\top x"),
        ("3-4-2", "prince", r"\mathbf{h}_{l+1} = \mathrm{a}_{l+1}[\mathbf{f}_l]"),
        ("3-4-2", "goodfellow", r"\nabla_{H^{(1)}} L = \nabla_{A^{(2)}} L \, (W^{(2)})^\top"),
    ],
)
def test_the_forms_of_chalknets_own_notes_are_confirmed(source, notation, latex):
    activation = "relu,sigmoid" if source == "3-4-2" else None
    report = chalknet.load(source, activation=activation).proofread(latex, notation=notation)
    assert list_verdicts(report) == ["correct"]
