"""The formula evaluator follows Excel's rules. Expected values are worked by hand."""

import numpy as np
import pytest

from chalknet.verification.artifacts.cell_formulas import Formula, FormulaEvaluator, parse_cell_name
from chalknet.verification.artifacts.sample import ArtifactError

CELLS = np.array([[1.0, 2.0, 3.0], [4.0, -5.0, 6.0], [None, "text", 0.5]], object)


def read_range(cells):
    (top, left), (bottom, right) = cells.first, cells.last
    block = CELLS[top : bottom + 1, left : right + 1]
    return block.item() if block.size == 1 else block


def evaluate_formula(text):
    with np.errstate(all="ignore"):
        return FormulaEvaluator(read_range).evaluate_node(Formula(text, "Sheet").root)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1-2-3*A2/8+-B2", 2.5),
        ("12/B1/C1", 2),
        ("(A1+1)*(C1>2)+1E-1", 2.1),
        ("SUMPRODUCT(A1:C1*'Layer 1'!$A$2:$C$2)", 12),
        ("SUMPRODUCT(POWER(A1:C1-MAX(A1:C1),2))", 5),
        ("SUM(A2:C3)+COUNT(A3:C3)+A3", 6.5),
        ('IF(A3="",INDEX(A2:C2,MATCH(MAX(A1:C1),A1:C1,0)),NA())', 6),
        ("IFERROR(LN(B2),AND(TRUE,1<>1))", False),
    ],
)
def test_values(text, expected):
    assert evaluate_formula(text) == expected


@pytest.mark.parametrize(
    "text", ["1/A3", "B3+1", "MAX(A1:C1-1)", "INDEX(A1:C1,4)", "EXP(1000)", "FOO(1)", "(1", "1 2"]
)
def test_errors(text):
    with pytest.raises(ArtifactError):
        evaluate_formula(text)


def test_cell_names():
    assert [parse_cell_name(name) for name in ("A1", "$AB$12")] == [(0, 0), (11, 27)]
