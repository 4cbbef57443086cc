import numpy as np
import pandas as pd
import pytest

from chalknet import ChalknetError, Dense, Network
from chalknet.io.tables.data_frames import extract_frame_inputs

NAMED = Network(["width", "height"], [Dense(1)]).model
NAMELESS = Network(2, [Dense(1)]).model


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (NAMED, {" HEIGHT": [2, 4], "id": ["a", "b"], "width": [1.0, 3.0], "y": [0, None]}),
        (NAMED, {0: [1, 3], 1: [2, 4]}),
        (NAMED, {"width": pd.array([True, 3], object), "height": pd.array([2, 4], "Int64")}),
        (NAMED, {"width": ["1", "3,0"], "height": [2, 4]}),
        (NAMELESS, {"x": [1, 3], "y": [2, 4]}),
        (NAMELESS, {"x2": [2, 4], "x1": [1, 3]}),
        (NAMELESS, {"id": [7, 8], "a": [1, 3], "kind": ["p", "q"], "b": [2, 4], "target": [0, 1]}),
    ],
)
def test_columns_come_in_the_networks_order(model, columns):
    x = extract_frame_inputs(pd.DataFrame(columns), model)
    assert x.tolist() == [[1, 2], [3, 4]]
    assert x.dtype == np.float64


def test_float32_stays():
    frame = pd.DataFrame({"id": [1], "height": np.float32([0.1]), "width": np.float32([0.2])})
    x = extract_frame_inputs(frame, NAMED)
    assert x.dtype == np.float32
    assert x.tolist() == np.float32([[0.2, 0.1]]).tolist()


def test_a_series_is_one_example():
    frame = pd.DataFrame({"height": [2], "name": ["Ann"], "width": [0.1]})
    assert extract_frame_inputs(frame.iloc[0], NAMED).tolist() == [0.1, 2]
    assert extract_frame_inputs(pd.Series([1, 2]), NAMED).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("height", "cause"),
    [
        ([1, np.nan], "row 'Bo', column 'height': the cell is empty"),
        (pd.array([1, None], "Int64"), "row 'Bo', column 'height': the cell is empty"),
        ([np.inf, 1], "row 'Ann', column 'height': 'inf' is not a number"),
        ([1, "tall"], "row 'Bo', column 'height': 'tall' is not a number"),
        (["1,500", "1"], "row 'Ann', column 'height': '1,500' is 1500"),
        (pd.to_datetime(["2020-01-01"] * 2), "row 'Ann', column 'height'.* is not a number"),
    ],
)
def test_bad_cells_are_named(height, cause):
    frame = pd.DataFrame({"width": [1, 2], "height": height}, index=["Ann", "Bo"])
    with pytest.raises(ChalknetError, match=cause):
        extract_frame_inputs(frame, NAMED)


@pytest.mark.parametrize(
    ("model", "names", "cause"),
    [
        (NAMED, ["width", "heigth"], "no column 'height'; the nearest is 'heigth'"),
        (NAMED, ["width", "height", "Width"], "both called 'width'"),
        (NAMELESS, ["id", "a"], "2 inputs, but found 1 column"),
        (NAMELESS, ["a", "b", "c"], "2 inputs, but found 3 columns"),
    ],
)
def test_columns_are_not_guessed(model, names, cause):
    with pytest.raises(ChalknetError, match=cause):
        extract_frame_inputs(pd.DataFrame([range(len(names))], columns=names), model)


def test_a_row_is_one_flattened_example():
    net = Network([2, 2], [Dense(1, "identity", [[1, 10]], False)])
    assert net(pd.DataFrame([[1, 2, 3, 4], [5, 6, 7, 8]])).tolist() == [[[21], [43]], [[65], [87]]]
    assert net(pd.Series([1, 2, 3, 4])).tolist() == [[21], [43]]
