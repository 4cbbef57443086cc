"""The network as one function: composition, closed forms, absorbed bias and collapsed layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sympy import Add

from chalknet.ir.equations import Equation, Equations
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.components.matrix_displays import display_expanded_matrices
from chalknet.lessons.document.blocks import Block
from chalknet.lessons.lesson import Lesson, group_equations_by_layer
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.matrix_forms.vectorize import vectorize_equation
from chalknet.passes.textbook.closed_form import (
    MAX_NESTED_LAYERS,
    build_closed_form,
    build_closed_forms,
    count_network_terms,
    distribute_matmul,
    find_collapsible_layers,
    has_indexed_closed_form,
    remove_activation,
)
from chalknet.typesetting.layout.boxes import (
    COMMA,
    EQUALS,
    HORIZONTAL_ELLIPSIS,
    PLUS,
    Box,
    Numeral,
    OperatorName,
    Scripts,
    Space,
    Text,
    Underbrace,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import (
    ELIDED_STATEMENTS,
    Statement,
    align_statements,
    measure_lines_width,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters

#: The most terms to write out in a closed form.
MAX_CLOSED_FORM_TERMS = 24
#: The most functions to name in a composition, without --full.
_MAX_COMPOSED_FUNCTIONS = 6


class _LayerFunction(NamedTuple):
    """A layer or a scaling, as one of the functions that the network is composed of."""

    name: Box
    arguments: tuple[Tensor, ...]
    equations: Equations
    #: Whether it is an earlier function applied again, as a tied layer is.
    is_repeat: bool = False


def list_layer_functions(lesson: Lesson) -> list[_LayerFunction]:
    model = lesson.model
    input_scaling, output_scaling = lesson.select_scaling_equations(lesson.forms.single)
    equations_by_layer = group_equations_by_layer(lesson.forms.single)
    functions = []
    if input_scaling:
        name = Scripts(OperatorName("scale"), OperatorName("in"))
        functions.append(_LayerFunction(name, (model.input,), input_scaling))
    for node in model.nodes:
        original = lesson.topology.get_original(node)
        name = Scripts(OperatorName("layer"), Numeral(str(lesson.get_layer_number(original))))
        equations = equations_by_layer[node.number]
        functions.append(_LayerFunction(name, node.inputs, equations, original is not node))
    if output_scaling:
        name = Scripts(OperatorName("scale"), OperatorName("out"))
        functions.append(_LayerFunction(name, (model.nodes[-1].output,), output_scaling))
    return functions


def typeset_composition(lesson: Lesson) -> list[Statement]:
    """Return model(x) = layer₃(layer₂(layer₁(x))), after a line for each result used twice."""
    model = lesson.model
    functions = list_layer_functions(lesson)
    read_counts = Counter([*model.output_tensors, *(t for f in functions for t in f.arguments)])
    visible: Sequence[_LayerFunction | None] = functions
    if lesson.topology.is_chain:
        visible = lesson.elide_middle(functions, _MAX_COMPOSED_FUNCTIONS, 2, 2)
    nested = {tensor: lesson.typeset_tensor(tensor) for tensor in model.input_tensors}
    statements = []
    for index, function in enumerate(visible):
        if function is None:
            inner = build_row(
                nested[functions[index - 1].equations[-1].tensor], HORIZONTAL_ELLIPSIS
            )
            nested[functions[-2].arguments[0]] = build_row(HORIZONTAL_ELLIPSIS, inner)
            continue
        result = function.equations[-1].tensor
        arguments = join_boxes(COMMA, (nested[tensor] for tensor in function.arguments))
        call = build_row(function.name, Space(0, True), enclose_in_delimiters(arguments, "()"))
        nested[result] = call if read_counts[result] == 1 else lesson.typeset_tensor(result)
        if read_counts[result] > 1:
            statements.append(Statement(nested[result], build_row(EQUALS, call)))
    inputs = join_boxes(COMMA, map(lesson.typeset_tensor, model.input_tensors))
    first, *others = (nested[tensor] for tensor in model.output_tensors)
    value = enclose_in_delimiters(join_boxes(COMMA, (first, *others))) if others else first
    left = build_row(OperatorName("model"), enclose_in_delimiters(inputs, "()"))
    return [*statements, Statement(left, build_row(EQUALS, value))]


def _typeset_closed_matrix_form(lesson: Lesson, equations: Equations) -> Box:
    equation = vectorize_equation(build_closed_form(equations), lesson.notation.layout)
    return lesson.typeset_equations([equation])[0].right


def _define_layer_function(lesson: Lesson, function: _LayerFunction | None) -> Statement:
    if function is None:
        return ELIDED_STATEMENTS
    arguments = join_boxes(COMMA, map(lesson.typeset_tensor, function.arguments))
    left = build_row(function.name, enclose_in_sized_delimiters(arguments))
    return Statement(left, _typeset_closed_matrix_form(lesson, function.equations))


def build_composition_section(lesson: Lesson) -> Iterator[Block]:
    model, wording = lesson.model, lesson.wording
    functions = list_layer_functions(lesson)
    if len(functions) == 1 and "composition" not in lesson.options.sections:
        return
    is_chain = lesson.topology.is_chain
    visible_functions = lesson.elide_layers(functions, _MAX_COMPOSED_FUNCTIONS, 2, 2)
    if not is_chain and None in visible_functions and "composition" not in lesson.options.sections:
        return
    yield lesson.join_sentences(
        wording("composition.text"),
        wording("composition.scalings") if len(functions) > len(model.nodes) else (),
        wording("composition.constant") if len(lesson.forms.single) > len(model.equations) else (),
        wording("composition.residual") if any(f.arguments[1:] for f in functions) else (),
        wording("composition.tied") if any(f.is_repeat for f in functions) else (),
    )
    distinct = (f for f in visible_functions if not (f and f.is_repeat))
    yield from lesson.display_packed([_define_layer_function(lesson, f) for f in distinct])
    *shared, composition = typeset_composition(lesson)
    yield lesson.join_sentences(
        wording("composition.chain" if is_chain else "composition.graph"),
        wording("composition.shared") if shared else (),
    )
    is_shallow = len(model.nodes) <= MAX_NESTED_LAYERS
    lines = align_statements([*shared, composition], lesson.width_em)
    has_matrix_form = len(model.output_tensors) == 1 and has_indexed_closed_form(model)
    if is_shallow and has_matrix_form and (len(functions) <= 2 or not lesson.notation.absorbed):
        right = build_row(
            composition.right, _typeset_closed_matrix_form(lesson, lesson.forms.single)
        )
        extended = align_statements([*shared, composition._replace(right=right)], lesson.width_em)
        if measure_lines_width(extended) <= lesson.width_em:
            lines = extended
    yield from lesson.build_displays(lines)
    if (
        is_shallow
        and model.has_numeric_sizes
        and count_network_terms(model) <= MAX_CLOSED_FORM_TERMS
    ):
        yield lesson.build_paragraph("composition.closed")
        closed_forms = build_closed_forms(model, lesson.forms.single)
        yield from lesson.display_aligned(
            [statement for form in closed_forms for statement in lesson.typeset_unrolled(form)]
        )


def build_absorbed_bias_section(lesson: Lesson) -> Iterator[Block]:
    node = next((node for node in lesson.dense_nodes if node.find_tensor(Role.BIAS)), None)
    if node is None or lesson.notation.absorbed:
        return
    forms = Forms(node.equations[:1], replace(lesson.notation.layout, absorbed=True))
    augmentation, index_form = forms.single
    matrix_form = forms.vectors[1]
    weights = next(tensor for tensor in index_form.operands if tensor.is_parameter)
    assert weights.front is not None
    unit = index_form.indices[0]
    constant, bias = lesson.typeset_equations(
        [augmentation, Equation(weights[unit, 0], weights.front[unit])]
    )
    yield lesson.build_paragraph("absorb.text", constant=constant.box, bias=bias.box)
    yield from lesson.display_in_row(
        lesson.typeset_equations([index_form]) + lesson.typeset_equations([matrix_form])
    )
    yield from display_expanded_matrices(lesson, matrix_form, unpadded=True)


def build_collapse_section(lesson: Lesson) -> Iterator[Block]:
    pair = find_collapsible_layers(lesson.model)
    if pair is None:
        return
    first, second = pair
    lesson, bias_remark = lesson.with_separate_bias()
    closed_form = build_closed_form(remove_activation(first, second))
    equation = vectorize_equation(closed_form, lesson.notation.layout)
    key = "collapse.linear" if first.activation.name == "identity" else "collapse.text"
    numbers = {"first": lesson.get_layer_number(first), "second": lesson.get_layer_number(second)}
    yield lesson.join_sentences(bias_remark, lesson.wording(key, **numbers))
    terms = Add.make_args(distribute_matmul(equation.value))
    (product,) = (t for t in terms if any(a.tensor == first.input for a in find_nodes(t, Slice)))
    matrix_label = Text(lesson.wording.text("collapse.matrix"))
    factors = (
        lesson.typeset_expression(factor)
        if isinstance(factor, Slice)
        else Underbrace(lesson.typeset_expression(factor), matrix_label)
        for factor in product.args
    )
    summands: list[Box] = [build_row(*factors)]
    if len(terms) > 1:
        bias = lesson.typeset_expression(Add(*terms) - product)
        summands.append(Underbrace(bias, Text(lesson.wording.text("collapse.bias"))))
    (statement,) = lesson.typeset_equations([equation])
    right = build_row(statement.right, EQUALS, join_boxes(PLUS, summands))
    yield from lesson.display_aligned([statement._replace(right=right)])
    yield lesson.build_paragraph("collapse.moral")
