"""Every consumer of boxes handles every box type, and raises on any other."""

from typing import NamedTuple, get_args

import pytest

from chalknet.ir.nodes import UnknownNodeError
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.metrics import measure_height, measure_width
from chalknet.typesetting.printers.latex import LatexPrinter
from chalknet.typesetting.printers.mathml import MathMLPrinter
from chalknet.typesetting.printers.typst import render_typst_box

CONSUMERS = [
    LatexPrinter().render_box,
    MathMLPrinter().render_box,
    render_typst_box,
    measure_width,
    measure_height,
]
X = boxes.Letter("x")
SAMPLE_BOXES = [
    X,
    boxes.Numeral("1"),
    boxes.OperatorName("max"),
    boxes.Text("if"),
    boxes.PLUS,
    boxes.Delimiter("(", True),
    boxes.QUAD_SPACE,
    boxes.build_row(X, X),
    boxes.Scripts(X, X, X),
    boxes.FractionBox(X, X),
    boxes.Radical(X),
    boxes.Accent(X, "hat"),
    boxes.SumOperator(X, X),
    boxes.Grid(((X,),)),
    boxes.Underbrace(X, X),
    boxes.FramedBox(X),
    boxes.EntryBox(X, Tensor.from_role(Role.LOSS)[()]),
]


class NewBox(NamedTuple):
    text: str


@pytest.mark.parametrize("consume", CONSUMERS)
def test_every_box_type_is_handled(consume):
    assert set(map(type, SAMPLE_BOXES)) == set(get_args(boxes.Box))
    assert all(map(consume, SAMPLE_BOXES))


@pytest.mark.parametrize("consume", CONSUMERS)
def test_unknown_box_is_an_error(consume):
    with pytest.raises(UnknownNodeError, match="NewBox"):
        consume(boxes.build_row(X, NewBox("x")))
