"""An invalid input or parameter cell gives errors in LibreOffice, never a prediction."""

import numpy as np
import openpyxl
from support.generated_code import INPUT_FILL, RESULT_FILL, list_cells, load_workbook

import chalknet as cn

PARAMETER_FONT = "FF1F4E9E"
DENSE = cn.Network(
    2,
    [cn.Dense(2, "step"), cn.Dense(2, "softmax")],
    classes=["no", "yes"],
    input_scaling=cn.Scaling([1, 2], [3, 4]),
)
REGRESSION = cn.Network(1, [cn.Dense(1, "relu")], output_scaling=cn.Scaling(5, 2))
IMAGE = cn.Network(
    [2, 2, 2],
    [cn.MaxPool(2), cn.Conv2D(2, 1), cn.Flatten(), cn.Dense(2, "identity", np.eye(2), False)],
    classes=["no", "yes"],
)
TOKENS = cn.Network(2, [cn.Embedding(3, 2), cn.RNN(1)])
#: The network, the sheet, the index among its input or parameter cells, and the new value.
INVALID_CELLS = {
    "empty input": (DENSE, "Predict", 0, None),
    "number stored as text": (DENSE, "Predict", -1, "3"),
    "empty offset": (DENSE, "Input scaling", 0, None),
    "empty weight": (DENSE, "Layer 1", -1, None),
    "error in a bias": (DENSE, "Layer 2", 0, "=1/0"),
    "empty output offset": (REGRESSION, "Output scaling", 0, None),
    "empty pixel": (IMAGE, "Predict", -1, None),
    "text pixel": (IMAGE, "Predict", 3, "n/a"),
    "empty kernel entry": (IMAGE, "Layer 2", -1, None),
    "empty id": (TOKENS, "Predict", 0, None),
    "negative id": (TOKENS, "Predict", -1, -1),
    "fractional id": (TOKENS, "Predict", 0, 0.5),
    "id out of range": (TOKENS, "Predict", -1, 3),
    "text id": (TOKENS, "Predict", -1, "the"),
    "blank embedding entry": (TOKENS, "Layer 1", 0, " "),
}


def is_editable(cell):
    font_color = cell.font.color and cell.font.color.rgb
    return cell.fill.fgColor.rgb == INPUT_FILL or font_color == PARAMETER_FONT


def edit_workbook(net, sheet_name, index, value):
    book = load_workbook(net.initialized(0))
    list(filter(is_editable, list_cells(book[sheet_name])))[index].value = value
    return book


def test_an_invalid_cell_makes_every_result_an_error(recalculate):
    """One test, so that LibreOffice starts once."""
    books = {name: edit_workbook(*case) for name, case in INVALID_CELLS.items()}
    books["valid"] = edit_workbook(TOKENS, "Predict", 0, "=1+1")
    for name, path in recalculate(books).items():
        book = openpyxl.load_workbook(path, data_only=True)
        front = book["Predict"]
        results = [cell.value for cell in list_cells(front, RESULT_FILL)]
        if name == "valid":
            assert {type(result) for result in results} == {float}
            assert not front["A3"].value
            continue
        sheet_name = INVALID_CELLS[name][1]
        assert set(results) == {"#N/A"}, name
        assert f"on the sheet {sheet_name}," in front["A3"].value, name
        for sheet in book.worksheets[book.sheetnames.index(sheet_name) :]:
            numbers = [c for c in list_cells(sheet) if c.data_type == "n" and c.value is not None]
            assert all(map(is_editable, numbers)), (name, sheet.title)
