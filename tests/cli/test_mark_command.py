"""`chalknet mark`: the forms of a table of answers, and bad input."""

import json
from pathlib import Path

import openpyxl
from support.simulated_student import read_csv_rows


def test_answers_in_a_workbook(chalknet):
    Path("class.csv").write_text("id\n0012\n")
    chalknet("worksheet 2-2 --students class.csv -o week")
    (key,) = read_csv_rows("week/keys/answers.csv")
    book = openpyxl.Workbook()
    for row in (list(key), list(map(float, key.values()))):
        book.active.append(row)
    book.save("answers.xlsx")
    assert "0012,4,4," in chalknet("mark week answers.xlsx")


def test_bad_answers_are_named(chalknet):
    chalknet("worksheet 2-2-1 --activation relu --count 1 -o week")

    def prepare_command(text, options=""):
        Path("answers.csv").write_text(text, "utf-8")
        return f"mark week answers.csv {options}"

    assert "no sheet has the id 's002'" in chalknet.run_failing(
        prepare_command("id,q1_z1_1\ns002,1\n")
    )
    assert "'q1_z9_1' is no answer" in chalknet.run_failing(
        prepare_command("id,q1_z1_1,q1_z9_1\ns001,1,1\n")
    )
    assert "quotes" in chalknet.run_failing(
        prepare_command("id,q1_z1_1,q1_z1_2\ns001,1,5,2\n", "--separator ,")
    )
    assert "also an input" in chalknet.run_failing(
        prepare_command("id,q1_z1_1\ns001,1\n", "-o answers.csv")
    )
    assert "part of the worksheet" in chalknet.run_failing(
        "mark week answers.csv -o week/keys/worksheet.json"
    )
    assert "has no keys" in chalknet.run_failing("mark . answers.csv")
    for cell in ("1/0", "1 1/2", "1½", "__import__('os')", "1e999", "(3)"):
        assert "which is not a number" in chalknet(
            prepare_command(f"id,q1_z1_1\ns001,{cell}\n", "--separator ,")
        )
        assert "no number could be read for q1_z1_1" in chalknet.stderr
    record = Path("week/keys/worksheet.json")
    stored = json.loads(record.read_text())
    for change, cause in (({"format": 2}, "Upgrade chalknet"), ({"settings": 3}, "damaged")):
        record.write_text(json.dumps(stored | change))
        assert cause in chalknet.run_failing("mark week answers.csv")
