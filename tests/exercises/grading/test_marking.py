"""Answers computed in plain NumPy, correctly or with a mistake, through `chalknet mark`."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import pytest
from support.simulated_student import get_answer_value, load_variant, read_csv_rows, solve_exercise

SINGLE = "2-2-2 --backward --count 12"
RELU = "3-3-3 --activation relu,identity --backward --count 12"
BATCH = "2-2-2 --activation tanh,softmax --questions batch,loss,gradients,update --count 12"
ALL = "2-2-2 --activation relu,sigmoid --questions all --backward"
#: The tests of the sheets use the same directories.
PRINTED = "3-4-2 --activation relu,softmax --questions all --count 1 --format tex,pdf"
FINAL = "2-2-2 --questions gradients --count 12"


def simulate_answers(directory, mistake=None, carry=False, format_answer="{:.{}f}".format):
    digits = json.loads((directory / "keys/worksheet.json").read_text())["digits"]
    table = []
    for row in read_csv_rows(directory / "answers.csv"):
        layers, data, rate = load_variant(directory, row["id"])
        ((calculation, (x, y)),) = data.items()
        values = solve_exercise(layers, x, y, rate, mistake, digits if carry else None)
        answers = {
            c: format_answer(get_answer_value(values, c, calculation == "batch"), digits)
            for c in list(row)[1:]
        }
        table.append(row | answers)
    return table


@pytest.mark.parametrize("arguments", [SINGLE, RELU, BATCH, FINAL])
@pytest.mark.parametrize("carry", [False, True])
def test_right_answers_get_full_marks_however_they_are_rounded(
    write_worksheet, mark_table, arguments, carry
):
    directory = write_worksheet(arguments)
    for result in mark_table(directory, simulate_answers(directory, carry=carry)):
        assert result["right"] == result["marks"] == result["out_of"] > 0


@pytest.mark.parametrize(
    "format_answer",
    [
        lambda value, digits: f"{value:.{digits}f}".replace(".", ",").replace("-", "−"),
        lambda value, digits: str(Fraction(value).limit_denominator(10**6)),
        lambda value, digits: f" ={value:.9e} ",
    ],
)
def test_fractions_and_decimal_commas_are_numbers(write_worksheet, mark_table, format_answer):
    directory = write_worksheet(SINGLE)
    assert {
        r["feedback"]
        for r in mark_table(directory, simulate_answers(directory, format_answer=format_answer))
    } == {"All answers are right."}


@pytest.mark.parametrize(
    ("arguments", "mistake", "first", "name"),
    [
        (SINGLE, ("transposed", 1), "q1_z1", "transposed"),
        (SINGLE, ("transposed-back", 2), "q3_dz1", "transposed"),
        (SINGLE, ("no-bias", 2), "q1_z2", "no-bias"),
        (SINGLE, ("no-activation", 1), "q1_a1", "no-activation"),
        (SINGLE, ("z-for-a", 2), "q1_z2", "z-for-a"),
        (SINGLE, ("earlier-layer", 2), "q1_a2", "earlier-layer"),
        (SINGLE, ("a-for-z", 1), "q3_dz1", "a-for-z"),
        (SINGLE, ("no-slope", 2), "q3_dz2", "no-slope"),
        (SINGLE, ("early-update", 2), "q3_dz1", "early-update"),
        (SINGLE, ("wrong-sign", 2), "q3_dz2", "wrong-sign"),
        (SINGLE, ("uphill", 1), "q4_new_W1", "wrong-sign"),
        (SINGLE, ("no-rate", 2), "q4_new_W2", "no-rate"),
        (RELU, ("no-slope", 1), "q3_dz1", "no-slope"),
        (RELU, ("no-activation", 1), "q1_a1", "no-activation"),
        (RELU, ("no-bias", "all"), "q1_z1", "no-bias"),
        (BATCH, ("softmax-axis", 2), "q1_A2", "softmax-axis"),
        (BATCH, ("bias-by-example", 1), "q1_Z1", "bias-by-example"),
        (BATCH, ("no-mean", "all"), "q3_dW2", "no-mean"),
        (BATCH, ("mean-twice", 1), "q3_dW1", "mean-twice"),
        (FINAL, ("no-bias", "all"), "q1_dz2", "no-bias"),
        (FINAL, ("transposed", 2), "q1_dz2", "transposed"),
    ],
)
def test_an_injected_mistake_is_named_at_its_step(
    write_worksheet, mark_table, arguments, mistake, first, name
):
    directory = write_worksheet(arguments)
    for result in mark_table(directory, simulate_answers(directory, mistake, carry=True)):
        assert result["first_wrong"].startswith(first)
        wrong = {c: a for c, a in result["answers"].items() if a["verdict"] == "wrong"}
        assert all(name in answer["mistakes"] for answer in wrong.values()), result["feedback"]
        if mistake[1] != "all" and arguments != FINAL:
            # What comes after it follows from the student's earlier answers.
            assert {column.split("_")[0] for column in wrong} == {first[:2]}


def test_follow_through_credit_can_be_reduced(write_worksheet, mark_table):
    directory = write_worksheet(SINGLE)
    table = simulate_answers(directory, ("no-bias", 1))[:1]
    (full,), (half,) = (
        mark_table(directory, table),
        mark_table(directory, table, "--follow-through", 0.5),
    )
    assert (full["wrong"], full["marks"]) == (2, full["out_of"] - 2)
    assert half["marks"] == full["marks"] - full["follows"] / 2 < full["marks"]
    assert "The numbers fit one known mistake: the bias is left out." in full["feedback"]


def test_it_says_when_two_mistakes_explain_an_answer_or_none(write_worksheet, mark_table):
    directory = write_worksheet(SINGLE)
    # Without a1, nothing tells a missing activation from z1 used in its place.
    row = simulate_answers(directory, ("z-for-a", 2))[0] | {"q1_a1_1": "", "q1_a1_2": ""}
    (result,) = mark_table(directory, [row])
    assert result["mistakes"].startswith("no-activation or z-for-a")
    assert "fit 2 known mistakes equally" in result["feedback"]
    (result,) = mark_table(directory, [simulate_answers(directory)[0] | {"q2_loss": "17.3"}])
    assert (result["mistakes"], result["wrong"]) == ("unexplained", 1)
    assert "No known mistake explains it." in result["feedback"]


def test_near_misses_are_wrong_unless_a_tolerance_allows_them(write_worksheet, mark_table):
    directory = write_worksheet(SINGLE)
    row = simulate_answers(directory)[0]
    inaccurate = row | {"q1_a1_1": f"{float(row['q1_a1_1']) + 0.0003:.4f}"}
    truncated = row | {"q1_a1_1": f"{float(row['q1_a1_1']):.2f}"}
    assert mark_table(directory, [inaccurate])[0]["first_wrong"] == "q1_a1_1"
    assert mark_table(directory, [truncated])[0]["mistakes"].startswith("rounding")
    assert mark_table(directory, [truncated], "--tolerance", 0.005)[0]["wrong"] == 0


@pytest.mark.parametrize(
    "arguments",
    [f"{ALL} --count 12 --notation ng", f"{PRINTED} --notation theta", f"{PRINTED} --notation d2l"],
)
def test_every_key_marks_as_fully_right(write_worksheet, mark_table, arguments):
    directory = write_worksheet(arguments)
    for result in mark_table(directory, read_csv_rows(directory / "keys/answers.csv")):
        assert result["right"] == result["out_of"] > 80


def test_mistakes_are_named_in_the_structural_questions(write_worksheet, mark_table):
    directory = write_worksheet(f"{ALL} --count 12 --notation ng")
    key = read_csv_rows(directory / "keys/answers.csv")[0]

    def mark_changed(**changes):
        return mark_table(directory, [key | changes])[0]

    def mark_swapped(one, other):
        return mark_changed(**{one: key[other], other: key[one]})["mistakes"]

    assert mark_swapped("q1_W1_rows", "q1_W1_columns") == "transposed"
    assert mark_swapped("q3_W1_1_2", "q3_W1_2_1") == "transposed"
    assert mark_changed(q2_bias="0")["mistakes"] == "no-bias"
    units, inputs = int(key["q1_W1_rows"]), int(key["q1_W1_columns"])
    assert int(key["q1_parameters_1"]) == units * inputs + units
    result = mark_changed(
        q1_parameters_1=units * inputs, q1_parameters=int(key["q1_parameters"]) - units
    )
    assert (result["mistakes"], result["wrong"], result["follows"]) == ("no-bias", 1, 1)
    assert mark_changed(q10_line=int(key["q10_line"]) + 1)["first_wrong"] == "q10_line"


def test_a_directory_of_format_1_still_marks(mark_table, tmp_path):
    """stored/ was written by the first release. Its files are never written again."""
    directory = shutil.copytree(Path(__file__).parents[1] / "stored", tmp_path / "old")
    (result,) = mark_table(directory, read_csv_rows(directory / "keys/answers.csv"))
    assert result["right"] == result["out_of"] > 80
