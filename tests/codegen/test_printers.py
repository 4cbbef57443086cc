"""The syntax of each target language, for expressions where precedence or spelling matters."""

import pytest
import sympy
from sympy import Piecewise, Rational

from chalknet.codegen.array_printer import ArrayPrinter
from chalknet.codegen.expression_printer import CodeFragment, get_default_identifier
from chalknet.codegen.loop_printer import LoopPrinter
from chalknet.codegen.python_printer import format_affine_offset
from chalknet.export.workbook.formula_printer import FormulaPrinter
from chalknet.ir.functions import Z
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import ExpressionNode, UnknownNodeError


def create_printers():
    settings = {}, get_default_identifier, Layout()
    formula_printer = FormulaPrinter("Layer 1", {}, {}, {}, argument=CodeFragment("B5"))
    return ArrayPrinter(*settings), LoopPrinter(*settings), formula_printer


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (-(Z**2), ["-z**2", "-z**2", "-POWER(B5,2)"]),
        (1 / sympy.sqrt(Z), ["1 / np.sqrt(z)", "1 / math.sqrt(z)", "1/SQRT(B5)"]),
        (Z ** Rational(1, 3), ["z**(1 / 3)", "z**(1 / 3)", "POWER(B5,1/3)"]),
        (sympy.Max(0, Z), ["np.maximum(z, 0)", "max(z, 0)", "MAX(B5,0)"]),
        (
            sympy.log(Piecewise((Z, Z > 1e-20), (1, True)), evaluate=False),
            [
                "np.log(np.where(z > 1e-20, z, 1))",
                "math.log(z if z > 1e-20 else 1)",
                "LN(IF(B5>1E-20,B5,1))",
            ],
        ),
    ],
)
def test_each_target_has_its_own_syntax(expression, expected):
    assert [printer.doprint(expression) for printer in create_printers()] == expected


@pytest.mark.parametrize(
    ("terms", "constant", "divisor", "expected"),
    [
        ([("t", 1)], -1, 1, "t - 1"),
        ([("r", 2), ("u", 1)], -2, 1, "2 * r + u"),
        ([("r", 1), ("u", -1)], 3, 2, "(r - u + 1) / 2"),
    ],
)
def test_affine_subscripts_become_zero_based(terms, constant, divisor, expected):
    assert format_affine_offset(terms, constant, divisor) == expected


def test_an_unknown_node_type_raises():
    class UnknownNode(ExpressionNode):
        pass

    for printer in create_printers():
        with pytest.raises(UnknownNodeError, match=f"{type(printer).__name__} .* UnknownNode"):
            printer.doprint(UnknownNode(Z))
