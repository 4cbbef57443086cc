"""Common forms of a table give the clean file's numbers, or an error that names the cause."""

import io
import re
import sys

import numpy as np
import openpyxl
import pytest

from chalknet import ChalknetError, Dense, Network
from chalknet.io.tables.data_table import open_data_table
from chalknet.io.tables.row_sources import TableOptions

NAMED = Network(["Größe", "age"], [Dense(1)], outputs=["score"]).model
NAMELESS = Network(2, [Dense(1)]).model
CLASSES = Network(["a", "b"], [Dense(3, "softmax")], classes=["cat", "dog", "eel"]).model
X = [[1.5, -2], [1250.25, 4]]
CLEAN = "Größe,age\n1.5,-2\n1250.25,4\n"


@pytest.fixture
def read(tmp_path):
    def read(content, model=NAMED, target_requirement="optional", name="in.csv", **options):
        path = tmp_path / name
        if isinstance(content, np.ndarray):
            np.save(path := tmp_path / "in.npy", content)
        elif isinstance(content, dict):
            book = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path := tmp_path / "in.xlsx")
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_data_table(path, model, TableOptions(**options), target_requirement) as table:
            chunks = list(table)
        x = np.concatenate([chunk.x for chunk in chunks]).tolist()
        return (
            x
            if chunks[0].y is None
            else (x, np.concatenate([chunk.y for chunk in chunks]).tolist())
        )

    return read


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "percentages": "Größe,age\n150%,-200 %\n1250.25,4e2%\n",
    "percentages with decimal commas": "Größe;age\n150,0\u00a0%;-2\n125.025,0%;4\n",
    "space-separated": CLEAN.replace(",", " "),
    "aligned columns": "  Größe  age\n    1.5   -2 \n1250.25    4 \n",
    "comments": "# 2 rows\n# by hand\nGröße,age\n1.5,-2\n# checked\n1250.25,4\n",
    "pandas' default names and index": ",0,1\n0,1.5,-2\n1,1250.25,4\n",
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\nGröße,age\n\n1.5,-2\n,\n  \n1250.25,4\n,\n\n",
    "title": "Pupils of 2024\n\n" + CLEAN,
    "padded title": "Pupils,\n,\n" + CLEAN,
    "Excel's hint": "sep=,\n" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "Größe;age\n1,5;-2\n1250,25;4\n",
    "quoted decimal commas": 'Größe,age\n"1,5",-2\n"1250,25",4\n',
    "thousands commas": 'Größe,age\n1.5,-2\n"1,250.25",4\n',
    "thousands points": "Größe;age\n1,500;-2\n1.250,25;4\n",
    "thousands spaces": "Größe;age\n1,5;-2\n1\u00a0250,25;4\n",
    "spaces": 'Größe , age\n 1.5 , "-2"\n1250.25, 4 \n',
    "typographic minus": CLEAN.replace("-", "−"),
    "exponents": "Größe,age\n15E-1,-2.0\n1.25025e+3,+4\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "ids": 'id,Größe,age,note\n7,1.5,-2,"a\nb"\n8,1250.25,4,\n',
    "NUL in a name": "name,Größe,age\nAn\0n,1.5,-2\nBo,1250.25,4\n",
    "pandas' index": ",Größe,age\n0,1.5,-2\n1,1250.25,4\n",
    "no header": "1.5,-2\n1250.25,4\n",
    "no header, decimal commas": "1,5;-2\n1250,25;4\n",
    "no header, a title and names": "Pupils\nAnn,1.5,-2\nBo,1250.25,4\n",
}


@pytest.mark.parametrize("model", [NAMED, NAMELESS], ids=["named", "nameless"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_numbers(read, form, model):
    assert read(FORMS[form], model) == X


@pytest.mark.parametrize(
    ("model", "header"), [(NAMED, " AGE ,GRÖSSE"), (NAMED, "age,Gro\u0308ße"), (NAMELESS, "x2,x1")]
)
def test_names_decide_the_order(read, model, header):
    assert read(header + "\n-2,1.5\n4,1250.25\n", model) == X


def test_case_counts_where_it_tells_two_inputs_apart(read):
    model = Network(["r", "R"], [Dense(1)]).model
    assert read("R,r\n1,2\n", model) == [[2, 1]]
    with pytest.raises(ChalknetError, match="no column 'R'"):
        read("r,s\n1,2\n", model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Größe,age\n1,2\n\n3,\n", "row 4, column 'age': the cell is empty"),
        ("Größe,age\n,2\n3,4\n", "row 2, column 'Größe': the cell is empty"),
        *(
            (f"Größe,age\n1,2\n3,{cell}\n", f"row 3, column 'age': '{cell}' is not a number")
            for cell in ("nan", "inf", "n/a", "#DIV/0!", "1_0", "5%%", "1e999", "2²", "1.2.3")
        ),
        ("Größe,age\ncm,years\n1,2\n", "row 2, column 'Größe'.*heading"),
        ("Größe;age\n1,500;2\n", "'1,500' is 1500 .* 1.5 .*--decimal"),
        ("Größe;age\n1.500;2\n", "'1.500' is 1.5 .* 1500 .*--decimal"),
        ('Größe,age\n"1,500",2.5\n', "'1,500'.*--decimal"),
        ("Größe;age\n1.500;2,5\n", "'1.500'.*--decimal"),
        ("Größe;age\n1,5;2\n2.5;3\n", "row 3.*Write them all alike"),
        ("Größe,age\n1,2\n3,4\n1,5,2\n", "row 4 has 3 cells"),
        ("id,Größe,age,score\na,1,2,3\n1,2,3\nb,1,2,3\n", "row 3 has 3 cells"),
        ('id,Größe,age\na,1,2\n"b,1,2\nc,1,2\n', "quotes"),
        ("id,Größe,age\na,1,2\nTotal,1,2\n", "row 3 is marked 'Total'"),
        ("Größe,ages\n1,2\n", "no column 'age'; the nearest is 'ages'"),
        ("p,q\n1,2\n", "no column 'Größe'.*--columns"),
        ("Größe,age,Age\n1,2,3\n", "columns 2 and 3 are both called 'age'"),
        ("1,2,3\n4,5,6\n", "3 columns of numbers.*--columns"),
        ("0,1\n1.5,2\n", "--header-row 1"),
        ("Größe,age\n", "no rows below the header"),
        ("", "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary file"),
    ],
)
def test_errors_are_located(read, content, cause):
    with pytest.raises(ChalknetError, match=r"in\.csv: .*" + cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,oops\n3,4\n", "row 1, column 2"),
        ("1,\n3,4\n5,6\n", "row 1, column 2"),
        ("a,b\nn/a,n/a\n3,4\n", "row 2, column 'a'"),
        ("a,b,c\noops,2,3\n4,5,6\n", "3 columns of numbers"),
        ("a,b\n3,oops\n", "row 2, column 'b'"),
        ("0,1,kind\n1.5,2,cat\n", "--header-row 1"),
        ("a,target\n1,2\n", "1 column of numbers"),
    ],
)
def test_a_bad_first_row_is_not_taken_for_a_heading(read, content, cause):
    with pytest.raises(ChalknetError, match=cause):
        read(content, NAMELESS)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("Größe;age\n1,500;2.000\n", {"decimal": "comma"}, [[1.5, 2000]]),
        ("Größe;age\n1,500;2.000\n", {"decimal": "point"}, [[1500, 2]]),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, X),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, X),
        ("1.5  -2\n1250.25 4\n", {"separator": "space"}, X),
        ("p,q,r\n1,2,3\n", {"columns": "r,1"}, [[3, 1]]),
        ("1,2,3\n", {"columns": "2-3"}, [[2, 3]]),
        ("0,1\n1.5,2\n", {"header_row": 0}, [[0, 1], [1.5, 2]]),
        ("0,1\n1.5,2\n", {"header_row": 1, "columns": "0,1"}, [[1.5, 2]]),
        ("1,2,3\n", {"target_column": "1"}, ([[2, 3]], [[1]])),
    ],
)
def test_options_resolve_ambiguity(read, content, options, expected):
    assert read(content, **options) == expected


@pytest.mark.parametrize("model", [NAMED, NAMELESS], ids=["named", "nameless"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"header": "Größe age"},
        {"header": "Größe, age"},
        {"header": "Größe age", "comments": ""},
        {"header": "Größe age", "delimiter": ","},
        {"header": "Größe,age", "delimiter": ","},
        {"header": "run 7 of 12, seed 0, no noise"},
        {"header": "Measured in 2024\nGröße age", "footer": "2 rows"},
        {"header": "Größe\tage", "delimiter": "\t", "footer": "end"},
        {"fmt": "%10.3f"},
    ],
    ids=str,
)
def test_savetxt_output_is_read(read, settings, model):
    np.savetxt(buffer := io.StringIO(), X, **settings)
    assert read(buffer.getvalue(), model, name="in.txt") == X


def test_a_savetxt_header_orders_the_columns_and_keeps_the_row_numbers(read):
    assert read("# age Größe\n-2 1.5\n") == X[:1]
    with pytest.raises(ChalknetError, match="row 4, column 'age': 'nan'"):
        read("# title\n# age Größe\n-2 1.5\nnan 1\n")


def test_a_single_column_is_not_split_at_spaces_or_taken_for_comments(read):
    model = Network(1, [Dense(1)]).model
    assert read("net income\n1 234\n12 000.5\n75 %\n", model) == [[1234], [12000.5], [0.75]]
    assert read("1 2\n3 4\n", model, columns="2") == [[2], [4]]
    with pytest.raises(ChalknetError, match="row 2, column 1: '#N/A'"):
        read("1\n#N/A\n", model)


def test_a_percentage_is_rounded_once(read):
    assert 0.7 / 100 != 0.007
    assert read("0.7%,.5%\n-57%,1.1%\n") == [[0.007, 0.005], [-0.57, 0.011]]
    assert read("group,25%,75%\na,1,2\n", NAMELESS) == [[1, 2]]


@pytest.mark.parametrize("model", [NAMED, NAMELESS], ids=["named", "nameless"])
@pytest.mark.parametrize(("title", "header_row"), [("", 1), ("Truth table\n", 2)])
def test_a_first_row_of_column_indices_is_ambiguous(read, model, title, header_row):
    content = title + "0,1\n1,0\n1,1\n"
    with pytest.raises(ChalknetError, match=f"pandas.*--header-row {header_row} .*--header-row 0"):
        read(content, model)
    assert read(content, model, header_row=header_row) == [[1, 0], [1, 1]]
    assert read(content, model, header_row=0) == [[0, 1], [1, 0], [1, 1]]


def test_column_indices_are_ambiguous_in_one_column_and_in_a_workbook(read):
    with pytest.raises(ChalknetError, match="--header-row 1"):
        read("0\n3\n4\n", Network(1, [Dense(1)]).model)
    with pytest.raises(ChalknetError, match="--header-row 1"):
        read({"Sheet1": [[0, 1], [3, 4]]})


def test_a_first_row_that_cannot_be_a_header_is_an_example(read):
    assert read("0,1\n") == [[0, 1]]
    assert read("x1,x2\n0,1\n1,0\n", NAMELESS) == [[0, 1], [1, 0]]
    assert read("0,1,cat\n1,0,cat\n", CLASSES)[0] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "labels",
    [
        "Average", "MEAN:", "Sum", "Class average", "Total (n = 2)", "Std. dev.", "Mittelwert",
        "Mean/SD", "Min/Max", "Median/Min/Max",
    ],
)  # fmt: skip
@pytest.mark.parametrize("row", ["{},1,2\n", "1,2,{}\n"], ids=["first column", "last column"])
def test_summary_rows_are_named(read, labels, row):
    labels = labels.split("/")
    content = "".join(map(row.format, ["Ann", "Bo", *labels])) + "\n"
    with pytest.raises(ChalknetError, match=rf"row 3 is marked '{re.escape(labels[0])}'.*delete"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "Ann,1,2\nMax,1,2\n",
        "Meaney,1,2\nSummer,1,2\n",
        "name,Größe,age,rating\nAnn,1,2,average\nBo,1,2,Average\n",
    ],
)
def test_names_and_categories_are_not_summary_labels(read, content):
    assert read(content) == [[1, 2], [1, 2]]


def test_a_class_is_not_a_summary_label(read):
    model = Network(2, [Dense(1)], classes=["poor", "average"]).model
    assert read("1,2,poor\n1,2,Average\n", model) == ([[1, 2], [1, 2]], [[0], [1]])
    with pytest.raises(ChalknetError, match="row 3 is marked 'Mean'"):
        read("label,a,b\nAnn,1,2\nMean,1,2\n", NAMELESS, "ignored")


def test_one_column_of_decimal_commas_looks_like_two(read):
    model = Network(1, [Dense(1)]).model
    with pytest.raises(ChalknetError, match="--separator semicolon"):
        read("x\n1,5\n2,5\n", model)
    assert read("x\n1,5\n2,5\n", model, separator="semicolon") == [[1.5], [2.5]]


def test_a_decimal_mark_holds_across_chunks(read):
    rows = "Größe;age\n1,5;2\n" + "1;2\n" * 20_000
    assert read(rows + "1,500;2\n")[-1] == [1.5, 2]
    with pytest.raises(ChalknetError, match="row 20003, column 'Größe'"):
        read(rows + "1.5;2\n")


@pytest.mark.parametrize(
    ("model", "content", "y"),
    [
        (NAMED, "Score,Größe,age\n0.5,1,2\n", [0.5]),
        (NAMED, "id,Größe,age,mark\n9,1,2,0.5\n", [0.5]),
        (NAMELESS, "label,a,b\nTRUE,1,2\n", [1]),
        (NAMELESS, "id,2019,2020,target\nAnn,1,2,0.5\n", [0.5]),
        (NAMELESS, "x1,x2,y\n1,2,0.5\n", [0.5]),
        (Network(2, [Dense(2)], outputs=["p", "q"]).model, "q,a,b,p\n4,1,2,3\n", [3, 4]),
        (CLASSES, "name,a,b,species\nRex,1,2, Dog\n", [0, 1, 0]),
        (CLASSES, "1,2,eel\n", [0, 0, 1]),
        (CLASSES, "a,b,target\n1,2,2.0\n", [0, 0, 1]),
        (Network(2, [Dense(1)], classes=["no", "yes"]).model, "a,b,sick\n1,2,yes\n", [1]),
        (Network(2, [Dense(3)], classes=[1, 2, 3]).model, "a,b,y\n1,2,1.0\n", [1, 0, 0]),
    ],
)
def test_targets_are_detected(read, model, content, y):
    assert read(content, model, "required") == ([[1, 2]], [y])


@pytest.mark.parametrize(
    ("model", "content", "cause"),
    [
        (NAMED, "Größe,age\n1,2\n", "--target-column"),
        (NAMED, "Größe,age,p,q\n1,2,3,4\n", "--target-column"),
        (NAMELESS, "p,q,r\n1,2,3\n", "--target-column"),
        (CLASSES, "a,b,y\n1,2,cat\n1,2,dgo\n", "row 3, column 'y'.*Did you mean 'dog'"),
        (CLASSES, "a,b,y\n1,2,cat\n1,2,\n", "row 3, column 'y': the cell is empty"),
        (CLASSES, "a,b,y\n1,2,3\n", "row 2.*not a class"),
        (Network(2, [Dense(3)], classes=[1, 2, 3]).model, "a,b,y\n1,2,0\n", "unknown class"),
    ],
)
def test_targets_are_not_guessed(read, model, content, cause):
    with pytest.raises(ChalknetError, match=cause):
        read(content, model, "required")


def test_workbooks(read):
    rows = [["Pupils"], [], [None, "age", "Größe"], [None, -2, "1,5"], [], [None, 4, 1250.25]]
    assert read({"Data": rows}) == X
    book = {"Notes": [["About"]], "Data": rows}
    assert read(book, sheet="Data") == X
    with pytest.raises(ChalknetError, match=r"sheet 'Notes'.*--sheet"):
        read(book)
    with pytest.raises(ChalknetError, match="row 7, column 'Größe': the cell is empty"):
        read({"Data": [*rows, [None, 1]]})
    with pytest.raises(ChalknetError, match=r"not an \.xlsx workbook"):
        read(CLEAN, name="in.xlsx")


def test_a_workbook_needs_its_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ChalknetError, match=r"\[xlsx\]"):
        read("", name="in.xlsx")


def test_arrays(read):
    assert read(np.array(X)) == X
    assert read(np.array([0.1, 2], np.float32)) == [[0.1, 2]]
    assert read(np.array([1, 2]), Network(1, [Dense(1)]).model) == [[1], [2]]
    assert read(np.array([[1, 5, 6]]), CLASSES, target_column="1") == ([[5, 6]], [[0, 1, 0]])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([[1, 2], [3, np.nan]]), "row 2, column 2: 'nan' is not a number"),
        (np.zeros((2, 3)), "2 inputs, but found 3 columns"),
        (np.zeros((2, 2, 2)), "Reshape"),
        (np.zeros((0, 2)), "no rows"),
        (np.array([{}, {}]), "not a .npy array of numbers"),
        (np.array(["a", "b"]), "array of floats"),
    ],
)
def test_bad_arrays(read, array, cause):
    with pytest.raises(ChalknetError, match=cause):
        read(array)
