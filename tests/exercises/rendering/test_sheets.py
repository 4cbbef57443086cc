"""Sheets and keys: their arithmetic, the wrong line, leaked answers, page fit, and the quiz."""

import html
import json
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import latex_evaluator
from support.external_tools import (
    compile_tex,
    extract_pdf_text,
    find_margin_overflows,
    read_pdf_pages,
)
from support.simulated_student import get_answer_value, load_variant, read_csv_rows, solve_exercise

import chalknet
from chalknet.export.worksheets import moodle
from chalknet.typesetting.notations.notation import NOTATION_PRESETS

TRAINING = "3-4-2 --backward --count 3"


def test_a_keys_lines_add_up_on_a_calculator(write_worksheet):
    directory = write_worksheet(TRAINING)
    for student in ("s001", "s002", "s003"):
        net = chalknet.load(directory / f"variants/{student}.json")
        (example,) = net.model.examples
        symbol_values = latex_evaluator.map_parameter_symbols(net)
        for letter, values in (("x", example.x), ("y", example.y)):
            symbol_values |= {
                f"{letter}_{{{n}}}": latex_evaluator.mp.mpf(v)
                for n, v in enumerate(values.floats, 1)
            }
        key = (directory / f"keys/{student}.tex").read_text("utf-8")
        lines = re.sub(r"\\begin\{gather.*?\\end\{gather\*\}", "", key, flags=re.S)
        wrong, tested = latex_evaluator.find_false_statements(
            lines, symbol_values | {"\\alpha": 0.5}
        )
        assert wrong == []
        assert tested > 70


def test_exactly_the_keyed_line_is_wrong(write_worksheet):
    directory = write_worksheet("3-3-2 --activation relu,sigmoid --questions wrong-line --count 25")
    mistakes = set()
    for key in read_csv_rows(directory / "keys/answers.csv"):
        layers, data, _ = load_variant(directory, key["id"])
        right = solve_exercise(layers, data["wrong-line"][0], digits=3)
        sheet = (directory / "sheets" / f"{key['id']}.tex").read_text("utf-8")
        printed = [
            float(n)
            for n in re.findall(r"\\text\{\(\d+\)\}.*?(-?[\d.]+) ?(?:\\\\.*)?$", sheet, re.M)
        ]
        true = [n for name in ("z1", "a1", "z2", "a2") for n in right[name][0]]
        differing = [
            n
            for n, pair in enumerate(zip(printed, true, strict=True), 1)
            if abs(pair[0] - pair[1]) > 1e-9
        ]
        assert differing[0] == int(key["q1_line"])
        assert float(key["q1_value"]) == pytest.approx(true[differing[0] - 1])
        # Each later line is right for the numbers above it.
        z1, a1, z2, a2 = printed[:3], printed[3:6], printed[6:8], printed[8:]
        (W1, b1, _), (W2, b2, _) = layers
        local = [*(W1 @ data["wrong-line"][0][0] + b1), *(max(z, 0) for z in z1), *(W2 @ a1 + b2)]
        local += [1 / (1 + 2.718281828**-z) for z in z2]
        assert [
            n for n, v in enumerate(local, 1) if abs(v - [*z1, *a1, *z2, *a2][n - 1]) > 6e-4
        ] == differing[:1]
        mistakes.add(
            re.search(
                r"is wrong: (.*?)\.", (directory / "keys" / f"{key['id']}.tex").read_text("utf-8")
            )[1]
        )
    assert len(mistakes) >= 4


def extract_text(path):
    if path.suffix == ".pdf":
        return (
            extract_pdf_text(path)
            + path.read_bytes().decode("latin-1").partition("<x:xmpmeta")[2][:5000]
        )
    if path.suffix == ".docx":
        with zipfile.ZipFile(path) as file:
            parts = (file.read(name).decode() for name in file.namelist() if name.endswith(".xml"))
            return re.sub("<[^>]*>", "", "".join(parts))
    return path.read_text("utf-8")


def test_no_answer_is_anywhere_in_a_sheet(write_worksheet):
    formats = ("tex", "pdf", "typ", "md", "html", "docx")
    directory = write_worksheet(
        f"2-3-2 --backward --digits 6 --count 1 --format {','.join(formats)}"
    )
    (key,) = read_csv_rows(directory / "keys/answers.csv")
    answers = [value.lstrip("-") for value in key.values() if re.search(r"\.\d{6}", value)]
    assert len(answers) > 10
    for kind in formats:
        key_text = extract_text(directory / f"keys/s001.{kind}")
        assert [answer for answer in answers if answer not in key_text] == []
        for path in (directory / f"sheets/s001.{kind}", directory / f"class.{kind}"):
            assert [answer for answer in answers if answer in extract_text(path)] == []
    assert extract_text(directory / "sheets/s001.docx").count("…………") == len(key) - 1
    assert {path.stem for path in (directory / "sheets").iterdir()} == {"s001", "s001-figures"}


def test_a_blank_is_printed_nowhere_else(write_worksheet):
    directory = write_worksheet("3-4-3 --activation tanh --questions blanks --digits 6 --count 8")
    for key in read_csv_rows(directory / "keys/answers.csv"):
        sheet = (directory / "sheets" / f"{key['id']}.tex").read_text("utf-8")
        assert sheet.count(r"\boxed{\qquad\qquad}") == len(key) - 1 == 8
        assert [v for v in list(key.values())[5:] if v.lstrip("-") in sheet] == []


@pytest.mark.parametrize("notation", ["ng", "theta", "d2l"])
def test_sheets_and_keys_compile_and_fit(write_worksheet, notation):
    options = f"--questions all --count 1 --format tex,pdf --notation {notation}"
    directory = write_worksheet(f"3-4-2 --activation relu,softmax {options}")
    for name in ("keys/s001", "class"):
        assert find_margin_overflows(directory / f"{name}.pdf", 55) == []
        assert "s001" in extract_pdf_text(compile_tex(directory / f"{name}.tex"))


def test_the_class_file_has_each_sheet_on_separate_pages(write_worksheet):
    directory = write_worksheet("2-2 --count 2 --format tex,pdf")
    page_count = len(read_pdf_pages(directory / "sheets/s001.pdf"))
    assert len(read_pdf_pages(directory / "class.pdf")) == 2 * page_count
    assert "s002" in extract_pdf_text(compile_tex(directory / "class.tex"))


@pytest.mark.parametrize("notation", NOTATION_PRESETS)
def test_columns_follow_the_notations_layout(write_worksheet, notation):
    directory = write_worksheet(
        f"3-2 --activation identity --questions update --count 1 --notation {notation}"
    )
    layers, data, rate = load_variant(directory, "s001")
    values = solve_exercise(layers, *data["forward"], rate)
    W, b = values["new_w1"], values["new_b1"]
    if NOTATION_PRESETS[notation].absorbed:
        expected = [n for row, bias in zip(W, b, strict=True) for n in (bias, *row)]
    else:
        expected = [*(W.T if NOTATION_PRESETS[notation].weights == "columns" else W).flat, *b]
    (key,) = read_csv_rows(directory / "keys/answers.csv")
    assert [float(value) for value in list(key.values())[1:]] == pytest.approx(expected)


def test_the_quiz_follows_moodles_format(write_worksheet):
    """A category, then Cloze questions whose fields read {weight:NUMERICAL:=answer:tolerance}."""
    directory = write_worksheet(TRAINING)
    root = ElementTree.parse(directory / "keys/moodle.xml").getroot()
    category, *questions = root
    assert (root.tag, category.get("type")) == ("quiz", "category")
    assert category.findtext("category/text") == "$course$/top/The 3-4-2 network"
    for question, key in zip(questions, read_csv_rows(directory / "keys/answers.csv"), strict=True):
        assert (question.tag, question.get("type")) == ("question", "cloze")
        assert question.findtext("name/text") == key["id"]
        assert question.find("questiontext").get("format") == "html"
        text = question.findtext("questiontext/text")
        ElementTree.fromstring(f"<div>{text}</div>")
        fields = re.findall(r"\{1:NUMERICAL:=(-?\d+(?:\.\d+)?):(\d+(?:\.\d+)?)\}", text)
        assert len(re.findall(r"\{\d*:\w", html.unescape(text))) == len(fields)
        layers, data, rate = load_variant(directory, key["id"])
        true, carried = (
            solve_exercise(layers, *data["forward"], rate, digits=d) for d in (None, 4)
        )
        for column, (answer, tolerance) in zip(list(key)[1:], fields, strict=True):
            assert float(answer) == pytest.approx(get_answer_value(true, column, False), abs=1e-7)
            assert (
                abs(get_answer_value(carried, column, False) - float(answer))
                <= float(tolerance)
                < 0.003
            )


def test_the_same_command_gives_the_stored_variant(write_worksheet):
    """A lost directory can be written again."""
    directory = write_worksheet(
        "2-2-2 --activation relu,sigmoid --questions all --backward --count 12 --notation ng"
    )
    first = json.loads(
        (Path(__file__).parents[1] / "stored/keys/worksheet.json").read_text("utf-8")
    )
    now = json.loads((directory / "keys/worksheet.json").read_text("utf-8"))
    assert now["students"]["s001"] == first["students"]["s001"]


@pytest.mark.parametrize("title", ["In/out", "/dev", "x" * 249 + "/y"])
def test_slashes_in_a_title_start_no_moodle_category(title):
    """Moodle cuts the path at lone slashes, and then halves the others and trims each name."""
    path = re.sub(r"/+", lambda run: run[0][1::2] or "\n", moodle.format_category_path(title))
    *_, top, name = path.split("\n")
    assert (top, name.strip()) == ("top", title[:250])
