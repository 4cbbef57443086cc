"""`--data` in each command, and `eval`'s table of results."""

import csv
import io
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tqdm

from chalknet import limits
from chalknet.io.tables import data_table


def read_table(name="out.csv"):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_input(text):
    Path("in.csv").write_text(text, encoding="utf-8")


def write_many_rows(row_count):
    write_input("id,width,height\n" + "".join(f"n{n},{n},4\n" for n in range(row_count)))


def test_the_table_keeps_its_order_and_its_columns(chalknet):
    write_input('Height,id,width,price\n4,007,3,5.5\n-2,"Zoë, ""Z""",0.25,\n')
    chalknet("eval line.toml --data in.csv -o out.csv")
    assert read_table() == [
        ["Height", "id", "width", "price", "predicted price"],
        ["4", "007", "3", "5.5", "5.0"],
        ["-2", 'Zoë, "Z"', "0.25", "", "2.5"],
    ]


def test_localized_numbers_are_normalized(chalknet):
    write_input("width;height;price\n1.000,5;−4;0,25\n")
    chalknet("eval line.toml --data in.csv -o out.csv")
    assert read_table()[1] == ["1000.5", "-4.0", "0.25", "2004.0"]
    write_input("width;height\n1.000;4\n")
    chalknet("eval line.toml --data in.csv -o out.csv --decimal comma")
    assert read_table()[1] == ["1000.0", "4", "1999.0"]


def test_user_text_is_escaped_against_formula_injection(chalknet):
    texts = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1", " =1"]
    write_input(
        "=id,width,height\n" + "".join(f'"{text}",0,-1\n' for text in [*texts, "-7", "a-b"])
    )
    chalknet("eval kinds.toml --data in.csv -o out.csv")
    header, *rows = read_table()
    assert header == ["'=id", "width", "height", "wide", "tall", "'=small", "class"]
    assert [row[0] for row in rows] == [*("'" + text for text in texts), "-7", "a-b"]
    assert {(row[2], row[-1]) for row in rows} == {("-1", "'=small")}


@pytest.mark.parametrize("separator", [";", "\t", "\r", "\n", ","])
def test_a_cell_with_any_separator_is_quoted(chalknet, separator):
    """Otherwise a spreadsheet that splits there would find a formula."""
    write_input(f'id,width,height\n"a{separator}=1+1",3,4\nb,3,4\n')
    chalknet("eval line.toml --data in.csv --separator comma -o out.csv")
    assert f'\n"a{separator}=1+1",'.encode() in Path("out.csv").read_bytes()
    assert read_table()[1:] == [[f"a{separator}=1+1", "3", "4", "5.0"], ["b", "3", "4", "5.0"]]


def test_a_step_at_its_threshold_is_zero(chalknet):
    write_input("1,1\n3,0\n1,1.000001\n")
    chalknet("eval tie.toml --data in.csv -o out.csv")
    assert [row[-1] for row in read_table()] == ["output", "0.0", "0.0", "1.0"]


def test_exact_values_from_a_file(chalknet):
    write_input("width,height\n0.1,0.3\n")
    assert chalknet.run_json("eval line.toml --data in.csv --exact")["output"] == [["21/20"]]


def test_rows_are_printed_with_their_numbers_and_assumptions_go_to_stderr(chalknet):
    write_input("Boxes\n\nwidth,height\n3,4\n")
    assert chalknet("eval line.toml --data in.csv") == "row 4: 3, 4\n  price = 5\n"
    assert chalknet.stderr == "in.csv: passed over 1 row above row 3.\n"


def test_gradients_are_the_mean_over_all_chunks(chalknet):
    numbers = np.random.default_rng(0).normal(size=(25_000, 3))
    np.save("in.npy", numbers)
    result = chalknet.run_json("eval line.toml --data in.npy --target-column 3 --gradients")
    predicted = numbers[:, :2] @ [2, -0.5] + 1
    error = predicted - numbers[:, 2]
    np.testing.assert_allclose(np.ravel(result["output"]), predicted, atol=1e-12)
    assert result["loss"] == pytest.approx(np.mean(error**2) / 2)
    assert result["gradients"]["W1"] == [pytest.approx(error @ numbers[:, :2] / 25_000)]


def test_memory_does_not_grow_with_the_rows(chalknet, monkeypatch):
    monkeypatch.setattr(data_table, "CELLS_PER_CHUNK", 1 << 12)
    peaks = []
    for row_count in (1, 4_000, 16_000):
        write_many_rows(row_count)
        tracemalloc.start()
        chalknet("eval line.toml --data in.csv -o out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    assert read_table()[1:] == [[f"n{n}", str(n), "4", f"{2.0 * n - 1}"] for n in range(16_000)]


@pytest.mark.parametrize(
    ("last", "message"),
    [("x,1,oops", "row 30002, column 'height'"), ("x,1e308,0", "row 30002: a value is too large")],
)
def test_an_error_in_a_late_row_leaves_the_old_output(chalknet, last, message):
    write_many_rows(30_000)
    write_input(Path("in.csv").read_text() + last)
    Path("out.csv").write_text("old")
    before = set(Path().iterdir())
    assert message in chalknet.run_failing("eval line.toml --data in.csv -o out.csv")
    assert Path("out.csv").read_text() == "old"
    assert set(Path().iterdir()) == before


def test_progress_shows_only_on_a_terminal(chalknet, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    class ImmediateBar(tqdm.tqdm):
        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **{**settings, "delay": 0, "mininterval": 0})

    write_many_rows(100)
    monkeypatch.setattr(tqdm, "tqdm", ImmediateBar)
    chalknet("eval line.toml --data in.csv -o out.csv")
    assert chalknet.stderr == "Wrote out.csv.\n"
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    chalknet("eval line.toml --data in.csv -o out.csv")
    assert "100 rows" in terminal.getvalue()


def test_the_data_is_overwritten_only_by_force(chalknet):
    write_input("width,height\n3,4\n")
    assert "--force" in chalknet.run_failing("eval line.toml --data in.csv -o ./in.csv")
    chalknet("eval line.toml --data in.csv -o in.csv --force")
    assert read_table("in.csv") == [["width", "height", "price"], ["3", "4", "5.0"]]


def test_notes_and_check_take_the_rows_as_examples(chalknet):
    write_input("height,width\n4,317\n")
    assert "633" in chalknet("notes line.toml --data in.csv --sections worked")
    assert "its examples" in chalknet("check line.toml --data in.csv")


def test_too_many_examples_for_notes(chalknet):
    write_many_rows(limits.EXAMPLES.maximum + 1)
    assert f"{limits.EXAMPLES.maximum + 1:,}" in chalknet.run_failing(
        "notes line.toml --data in.csv"
    )
