"""The serializer and the script's two evaluators implement the same closed set of operations."""

import pytest
import sympy
from sympy.abc import z
from sympy.codegen.cfunctions import expm1, log1p

from chalknet.export.page.page_builder import bundle_scripts
from chalknet.export.page.script_program import (
    OPERATION_NAMES,
    ScriptProgram,
    UnsupportedFunctionError,
)
from chalknet.ir.axes import Axis
from chalknet.ir.equations import Equation
from chalknet.ir.nodes import UnknownNodeError
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta, UnrolledSum
from chalknet.ir.tensors import Tensor

EVALUATE = """([expression, z]) => {
    %s
    const data = { statements: [["y", expression]], functions: {}, smallKeys: [], updatedKeys: {} };
    const program = new Program(data);
    return [
        () => toFloat(program.computeTrueValues([0], [["z", parseNumber(`${z}`)]])("y")),
        () => program.computeFloatArrays([0], [["z", z]], 1).get("y")[0],
    ].map((evaluate) => {
        try { return evaluate(); } catch (error) { return error.message; }
    });
}"""
UNARY_FUNCTIONS = [
    sympy.Abs, sympy.sign, sympy.exp, expm1, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh,
    sympy.tanh, sympy.erf, sympy.erfc,
]  # fmt: skip
CONDITIONS = [
    *(
        relation(z, sympy.S.Half)
        for relation in (sympy.Gt, sympy.Ge, sympy.Lt, sympy.Le, sympy.Eq, sympy.Ne)
    ),
    (z > 0) & (z < 1),
    (z < 0) | (z > 1),
    ~((z > 0) & (z < 1)),
]
EXPRESSIONS = [
    *(function(z) for function in UNARY_FUNCTIONS),
    *(sympy.Piecewise((z, condition), (7, True), evaluate=False) for condition in CONDITIONS),
    sympy.Max(z, z**2, 1) + sympy.Min(z, 1) * sympy.pi / sympy.E,
    sympy.log(z + 2) * log1p(z) / sympy.sqrt(z + 3),
]


@pytest.fixture(scope="module")
def evaluate_in_browser(browser):
    """Return a function that gives the precise and the float result, or their error messages."""
    page = browser.new_page()
    script = EVALUATE % bundle_scripts(("numbers", "functions", "arithmetic"), None)
    return lambda serialized, value: page.evaluate(script, [serialized, value])


def test_every_operation_agrees_with_sympy(evaluate_in_browser):
    conditional = sympy.ITE(z > 0, z < 1, z < -sympy.S.Half)
    serialize = ScriptProgram().serialize_expression
    cases = [(serialize(expression), expression) for expression in EXPRESSIONS]
    # A Piecewise rewrites an ITE in its condition, so this one is assembled from its parts.
    parts = map(serialize, (z, conditional, sympy.S(7), sympy.true))
    cases.append((["piecewise", *parts], sympy.Piecewise((z, conditional), (7, True))))
    nodes = [
        node for root in (*EXPRESSIONS, conditional) for node in sympy.preorder_traversal(root)
    ]
    assert set(OPERATION_NAMES) - set(map(type, nodes)) == {UnrolledSum}
    for serialized, expression in cases:
        for value in (-0.75, 0.5, 1.25):
            expected = float(expression.subs(z, sympy.Rational(value)))
            precise, approximate = evaluate_in_browser(serialized, value)
            assert precise == pytest.approx(expected, rel=1e-14), expression
            # The plots approximate erf.
            tolerance = 4e-4 if expression.has(sympy.erf, sympy.erfc) else 1e-13
            assert approximate == pytest.approx(expected, abs=tolerance), expression


def test_the_script_rejects_an_unknown_operation(evaluate_in_browser):
    for message in evaluate_in_browser(["atan", "z"], 1):
        assert "no case for the operation atan" in message


def test_the_serializer_rejects_an_unknown_function_or_node():
    with pytest.raises(UnsupportedFunctionError, match="atan"):
        ScriptProgram().serialize_expression(sympy.atan(z))
    (index,) = (
        Tensor.from_role(Role.INPUT, 0, [Axis("n0", 2, "unit")]).get_generic_entry().subscripts
    )
    with pytest.raises(UnknownNodeError, match="KroneckerDelta"):
        ScriptProgram().serialize_expression(KroneckerDelta(index, sympy.S.One))


def test_a_custom_name_is_never_taken_for_a_role():
    weight = Tensor.from_role(Role.WEIGHT, 1, is_parameter=True)
    gradient = weight.derive_tensor(Role.GRADIENT)
    program = ScriptProgram()
    program.add_equations(
        [Equation(weight.derive_tensor(Role.UPDATED)[()], weight[()] - gradient[()])]
    )
    program.add_equations(
        Equation(Tensor.from_name(role.value, 1)[()], weight[()]) for role in Role
    )
    data = program.to_script_data()
    assert data["smallKeys"] == ["dw1:"]
    assert data["updatedKeys"] == {"new_w1:": "w1:"}
