"""`chalknet worksheet`: the directory, rosters, repeated runs and bad options."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.external_tools import compile_tex, extract_pdf_text
from support.simulated_student import read_csv_rows, write_csv_rows

from chalknet.exercises.rendering.rounded_solution import RoundedSolution
from chalknet.typesetting.layout.numerals import PrintedNumber

SMALL = "worksheet 2-2-1 --activation relu"


def read_tree(directory):
    return {
        p.relative_to(directory): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()
    }


def test_the_directory_and_its_variants_as_networks(chalknet):
    chalknet(f"{SMALL} --count 2 -o week")
    per_student = [
        f"{part}/s00{n}.{kind}"
        for n in (1, 2)
        for part, kind in (("sheets", "tex"), ("keys", "tex"), ("variants", "json"))
    ]
    shared = [
        "class.tex",
        "answers.csv",
        ".answers.csv.checksum",
        "keys/answers.csv",
        "keys/.answers.csv.checksum",
        "keys/moodle.xml",
        "keys/worksheet.json",
    ]
    assert set(read_tree("week")) == set(map(Path, per_student + shared))
    key = read_csv_rows("week/keys/answers.csv")[1]
    assert chalknet.run_json("eval week/variants/s002.json")["output"] == [[float(key["q1_a2_1"])]]
    assert {*read_csv_rows("week/answers.csv")[1].values()} == {"s002", ""}


def test_output_is_the_same_under_any_hash_seed(chalknet):
    command = f"{SMALL} --questions all --backward --notation theta --count 2"
    chalknet(f"{command} -o run1")
    other_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    argv = [sys.executable, *f"-m chalknet {command} -o run2".split()]
    subprocess.run(argv, env=os.environ | {"PYTHONHASHSEED": other_seed}, check=True)
    assert read_tree("run1") == read_tree("run2")
    assert chalknet("mark run1 run1/keys/answers.csv").count("All answers are right.") == 2


def test_an_added_student_changes_no_other_sheet_and_no_answers(chalknet):
    Path("class.csv").write_text("id\ns01\ns03\n")
    chalknet(f"{SMALL} --students class.csv -o week")
    Path("week/answers.csv").write_bytes(Path("week/keys/answers.csv").read_bytes())
    before = read_tree("week")
    Path("class.csv").write_text("id\ns02\ns03\n")
    chalknet(f"{SMALL} --students class.csv -o week")
    assert "left as it is" in chalknet.stderr
    changed = {str(path) for path, content in before.items() if read_tree("week")[path] != content}
    keys = ("answers.csv", ".answers.csv.checksum", "moodle.xml", "worksheet.json")
    assert changed == {"class.tex", *(f"keys/{name}" for name in keys)}
    assert chalknet("mark week week/answers.csv").count("All answers are right.") == 2
    assert "no row for s02" in chalknet.stderr


@pytest.mark.parametrize("change", ["--seed 1", "--backward", "--notation d2l", "--digits 5"])
def test_other_variants_replace_the_old_only_by_force(chalknet, change):
    chalknet(f"{SMALL} --count 1 -o week")
    before = read_tree("week")
    assert "--force" in chalknet.run_failing(f"{SMALL} --count 1 -o week {change}")
    assert read_tree("week") == before
    chalknet(f"{SMALL} --count 1 -o week {change} --format typ --force")
    assert "may not match the keys" in chalknet.stderr
    assert str(Path("week/sheets/s001.tex")) in chalknet.stderr
    assert "All answers are right." in chalknet("mark week week/keys/answers.csv")


def test_ids_and_names_stay_text(chalknet):
    ids = ["../../up", "/root", "CON", "=1+1", r"\input{x}", "a/b", "a_b", "{1:NM:=1}", "007"]
    name = r"@SUM(A1) $x$ & <b>#panic()</b> \end{document} 100%"
    write_csv_rows("class.csv", [{"Name": name, "Student ID": student_id} for student_id in ids])
    before = set(Path().iterdir())
    chalknet(f"{SMALL} --students class.csv -o week --format tex,pdf")
    assert set(Path().iterdir()) - before == {Path("week")}
    assert len(list(Path("week/variants").iterdir())) == len(ids)
    for pdf in (Path("week/class.pdf").rename("typst.pdf"), compile_tex(Path("week/class.tex"))):
        assert all(
            text in extract_pdf_text(pdf)
            for text in (*ids[:6], "<b>#panic()</b>", r"\end{document}")
        )
    answers = Path("week/keys/answers.csv")
    answers.write_text(answers.read_text().replace("007,", "7,"))
    chalknet("mark week week/keys/answers.csv -o marks.csv")
    assert [row["id"] for row in read_csv_rows("marks.csv")] == [
        i.replace("=1+", "'=1+") for i in ids
    ]
    assert {(row["name"], row["marks"]) for row in read_csv_rows("marks.csv")} == {
        ("'" + name, "6")
    }


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeffID;First name;Last name\r\ns01;A;B\r\n;;\r\ns02;C;D\r\n", ""),
        ("Course list\n\nname\tid\nA B\t s01 \nC D\ts02\n", ""),
        ("code,full name\ns01,A B\ns02,C D\n", "--id-column code"),
        ("s01\ns02\n", "--header-row 0"),
    ],
)
def test_rosters_in_common_forms(chalknet, text, options):
    Path("class.csv").write_text(text, "utf-8")
    chalknet(f"{SMALL} --students class.csv -o week {options}")
    names = [None, None] if text.startswith("s01") else ["A B", "C D"]
    actual = [(row["id"], row.get("name")) for row in read_csv_rows("week/answers.csv")]
    assert actual == list(zip(["s01", "s02"], names, strict=True))


def test_an_id_column_beyond_the_header_is_an_error_in_a_short_row(chalknet):
    Path("class.csv").write_text("Course\nAnn\nBo,s02\n")
    options = "--separator comma --header-row 1 --id-column 2"
    assert "row 2: has no id" in chalknet.run_failing(
        f"{SMALL} --students class.csv -o w {options}"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_answer_table_is_rewritten_only_while_blank_in_any_encoding(chalknet, encoding):
    Path("class.csv").write_text("id,name\ns01,Zoë Müller\n", "utf-8")
    line = "worksheet 1-1 --students class.csv -o week --force"
    chalknet(line)
    table = Path("week/answers.csv")
    original = table.read_bytes()
    text = original.decode("utf-8-sig")
    table.write_bytes(text.encode(encoding))
    chalknet(line)
    assert table.read_bytes() == original
    table.write_bytes(filled := text.replace(",,", ",1,").encode(encoding))
    chalknet(line)
    assert table.read_bytes() == filled


def test_duplicate_variants_are_reported(chalknet):
    chalknet("worksheet 1-1 --activation identity --count 18 --seed 0 -o week")
    groups = {}
    for path in sorted(Path("week/variants").iterdir()):
        groups.setdefault(path.read_text(), []).append(path.stem)
    duplicates = [", ".join(group) for group in groups.values() if len(group) > 1]
    assert duplicates
    assert [
        line.split(": ")[1][:-1] for line in chalknet.stderr.splitlines() if "chance" in line
    ] == duplicates


def test_a_terminal_shows_progress(chalknet, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    chalknet(f"{SMALL} --count 2 -o week")
    assert "Writing" in chalknet.stderr


def test_a_key_that_marking_contradicts_is_not_written(chalknet, monkeypatch):
    evaluate_step = RoundedSolution.evaluate_step

    def evaluate_step_wrongly(solution, name, *arguments):
        evaluate_step(solution, name, *arguments)
        solution.printed_numbers[name] = PrintedNumber(7, 0)

    monkeypatch.setattr(RoundedSolution, "evaluate_step", evaluate_step_wrongly)
    assert chalknet.run(f"{SMALL} --count 2 -o week") == 1
    assert "marking expects" in chalknet.stderr
    assert not Path("week").exists()


def test_a_files_parameters_are_kept_on_request(chalknet):
    chalknet("worksheet line.toml --count 1 -o drawn")
    assert "--keep" in chalknet.stderr
    chalknet("worksheet line.toml --count 2 --keep -o kept")
    assert json.loads(Path("kept/variants/s002.json").read_text())["layers"][0]["weights"] == [
        [2, -0.5]
    ]


def test_custom_wording_overrides_the_default(chalknet):
    Path("course").mkdir()
    Path("course/worksheet.toml").write_text('sheet.name = "Nom"\nfeedback.all_right = "Bravo."')
    chalknet(f"{SMALL} --count 1 -o week --templates course")
    assert "Nom:" in Path("week/sheets/s001.tex").read_text("utf-8")
    assert "Bravo." in chalknet("mark week week/keys/answers.csv --templates course")


@pytest.mark.parametrize(
    ("line", "roster", "cause"),
    [
        ("2-1", "", "either --count N or --students"),
        ("2-1 --count 0", "", "from 1"),
        ("2-1 --count 100000", "", "limit is 5,000"),
        ("1-1 --count 200", "", "too few for 200 students"),
        ("784-128-10 --count 1", "", "smaller network"),
        ("n-2 --count 1", "", "letter"),
        ("2-2 --count 1 --numbers 30,70", "", "no friendly numbers"),
        ("2-2 --count 1 --numbers 1/3", "", "two decimals"),
        ("2-2 --count 1 --digits -1", "", "from 0"),
        ("2-2 --count 1 --seed -1", "", "from 0"),
        ("2-2 --count 1 --questions gradient", "", "Did you mean 'gradients'"),
        ("2-2 --count 1 --format xlsx", "", "unknown format"),
        ("2-2-1 --activation step --count 1 --backward", "", "flat on both sides"),
        ("2-2 --students class.csv", "id\ns1\nS1\n", "row 3: has the id 'S1', as row 2 does"),
        ("2-2 --students class.csv", "id,name\ns1,A\n,B\n", "row 3: has no id"),
        ("2-2 --students class.csv", "s1\ns2\n", "--header-row 0"),
        ("2-2 --students class.csv", "id,name\n", "no rows below"),
        ("2-2 --students class.csv", "id,name\ns1,学生\n", "--font"),
    ],
)
def test_bad_worksheets_are_refused_with_nothing_written(chalknet, line, roster, cause):
    Path("class.csv").write_text(roster, "utf-8")
    assert cause in chalknet.run_failing(f"worksheet {line} -o week")
    assert not Path("week").exists()
