"""The numbers of the worked examples, which the forward, backward and editable sections share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from sympy import Expr

from chalknet.interpreter.arbitrary_precision import Number, ValueTable, get_interpreter
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.layout import Layout
from chalknet.ir.tensors import Entry, Tensor
from chalknet.lessons.components.rounding_corrections import (
    display_true_values,
    find_printed_tensors,
)
from chalknet.lessons.components.worked_steps import (
    REFERENCE_DIGITS,
    compute_true_values,
    get_relation,
)
from chalknet.lessons.document.blocks import Block, Paragraph, Prose
from chalknet.lessons.lesson import Lesson, group_equations_by_layer
from chalknet.lessons.rounded_evaluation import RoundedEvaluation, collect_operands
from chalknet.model.data.classification import get_decision_threshold, is_classifier, predict_class
from chalknet.model.data.examples import Example, ExampleValues
from chalknet.model.data.named_values import bind_values, list_values
from chalknet.model.node import Node, count_elements
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.typesetting.layout.boxes import APPROXIMATELY_EQUALS, build_row
from chalknet.typesetting.layout.line_breaking import ELIDED_STATEMENTS, Statement
from chalknet.typesetting.layout.numerals import PrintedNumber

#: The most examples in a table or a batch, without --full.
MAX_TABLE_EXAMPLES = 16

#: Returns the number to print for an expression, or None to keep its symbol.
NumberFormatter = Callable[[Expr], PrintedNumber | None]


def _get_example_limit(lesson: Lesson) -> int:
    """Other layers take far longer to evaluate than unitwise ones, and only vectors fit a table."""
    if lesson.has_only_unitwise_layers:
        return MAX_TABLE_EXAMPLES
    return 4 if has_vector_outputs(lesson) else 1


def has_vector_outputs(lesson: Lesson) -> bool:
    return all(len(output.axes) <= 1 for output in lesson.model.output_tensors)


def has_worked_example(lesson: Lesson) -> bool:
    return lesson.model.has_all_values and bool(lesson.model.examples)


def compute_forward_values(lesson: Lesson, x: ExampleValues) -> ValueTable:
    """Return the true values of the forward pass at `x`, which is one example or a batch."""
    model = lesson.model
    forward_pass = lesson.compute_cached("forward", lambda: ForwardPass(model), any_bias=True)
    equations, shape = model.equations, list_values(x)[0].shape
    if shape != model.input_tensors[0].shape:
        equations = Forms(equations, Layout(), shape[0]).batch
    inputs = {**model.require_values(), **bind_values(model.input_tensors, x)}
    return compute_true_values(
        lesson, equations, inputs, lambda: forward_pass.compute_trace(x, at_breakpoints=True)
    )


def predict_example_class(
    lesson: Lesson, get_value: Callable[[Entry], Number], output: Tensor
) -> int:
    to_mpf = get_interpreter(REFERENCE_DIGITS).to_mpf
    outputs = [to_mpf(get_value(output[unit])) for unit in range(1, output.shape[-1] + 1)]
    return predict_class(outputs, to_mpf(get_decision_threshold(lesson.model)))


def predict_true_class(lesson: Lesson, evaluation: RoundedEvaluation) -> int:
    return predict_example_class(lesson, evaluation.true_values.__getitem__, lesson.model.output)


def evaluate_examples(lesson: Lesson) -> list[RoundedEvaluation]:
    """Return the numbers of each example that is shown, all with the same decimals."""
    return lesson.get_displayed_examples(lambda: _round_examples(lesson))


def _round_examples(lesson: Lesson) -> list[RoundedEvaluation]:
    model, options = lesson.model, lesson.options

    def keeps_class(evaluation: RoundedEvaluation) -> bool:
        def get_printed_value(entry: Entry) -> Number:
            return evaluation.format_result(entry).value

        if not is_classifier(model):
            return True
        printed_class = predict_example_class(lesson, get_printed_value, model.output)
        return printed_class == predict_true_class(lesson, evaluation)

    examples = model.examples if options.full else model.examples[: _get_example_limit(lesson)]
    tables = [compute_forward_values(lesson, example.x) for example in examples]
    decimals = options.digits
    while True:
        settings = lesson.get_visible_indices, decimals, options.exact
        evaluations = [
            RoundedEvaluation(lesson.forms.single, table, *settings, acceptable=keeps_class)
            for table in tables
        ]
        needed = max((evaluation.decimals for evaluation in evaluations), default=decimals)
        if needed <= decimals:
            return evaluations
        decimals = needed


def select_worked_example(lesson: Lesson) -> tuple[Example, RoundedEvaluation]:
    """Return the first example with the fewest zeros in its input: (0, 0) would show nothing."""
    pairs = zip(lesson.model.examples, evaluate_examples(lesson), strict=False)
    return min(pairs, key=lambda pair: sum((x.floats == 0).sum() for x in list_values(pair[0].x)))


def create_diagram_formatter(lesson: Lesson) -> NumberFormatter:
    """Return the worked example's numbers or, without an example, only the parameters'."""
    if has_worked_example(lesson):
        return select_worked_example(lesson)[1].round_true_value
    lesson.model.require_values()
    return create_parameter_formatter(lesson)


def create_parameter_formatter(lesson: Lesson, whole: bool = False) -> NumberFormatter:
    """Return the parameters' numbers, rounded to the option `digits` unless `whole`."""
    table = ValueTable(lesson.model.get_known_values())
    decimals = 17 if whole else lesson.options.digits
    evaluation = lesson.get_displayed_evaluation(
        "parameters",
        RoundedEvaluation((), table, lesson.get_visible_indices, decimals, lesson.options.exact),
    )

    def format_parameter(node: Expr) -> PrintedNumber | None:
        # A lookup such as E[x[t], i] has no value until x has one.
        if not isinstance(node, Entry) or any(isinstance(s, Entry) for s in node.subscripts):
            return None
        entry = node.resolve_padding()
        is_known = not isinstance(entry, Entry) or entry.tensor.id in table.arrays
        return evaluation.format_result(node) if is_known else None

    return format_parameter


def is_rounded(lesson: Lesson, node: Expr, printed: PrintedNumber | None) -> bool:
    """Return whether `printed` differs from the value of the parameter entry `node`."""
    if printed is None or not isinstance(entry := node.resolve_padding(), Entry):
        return False
    return bool(printed.value != lesson.model.get_known_values()[entry.tensor.id][entry.offsets])


def typeset_with_parameters(lesson: Lesson, equation: Equation) -> Statement:
    """Typeset an unrolled `equation` with its parameters' numbers, after ≈ if any is rounded."""
    format_parameter = create_parameter_formatter(lesson)
    writer = lesson.create_writer(value=format_parameter)
    operands = collect_operands(equation.value)
    is_exact = not any(is_rounded(lesson, node, format_parameter(node)) for node in operands)
    right = build_row(get_relation(is_exact), writer.typeset_expression(equation.value))
    return Statement(writer.typeset_symbol(equation.target), right)


def typeset_vector_values(
    lesson: Lesson, evaluation: RoundedEvaluation, tensor: Tensor
) -> list[Statement]:
    """Return x₁ = 3, x₂ = 5."""
    symbols = lesson.create_writer()
    numbers = lesson.create_writer(value=evaluation.format_result)

    def typeset_entry(entry: Entry) -> Statement:
        right = build_row(
            get_relation(evaluation.is_exact(entry)), numbers.typeset_expression(entry)
        )
        return Statement(symbols.typeset_symbol(entry), right)

    if not tensor.axes:
        return [typeset_entry(tensor[()])]
    indices = lesson.get_visible_indices(tensor.axes[0])
    return [ELIDED_STATEMENTS if i is None else typeset_entry(tensor[i]) for i in indices]


def describe_rounding_policy(lesson: Lesson, evaluation: RoundedEvaluation) -> Prose:
    key = "worked.carried" if evaluation.propagates_rounding else "worked.exact"
    return lesson.wording(key, about=APPROXIMATELY_EQUALS)


def get_visible_forward_nodes(lesson: Lesson) -> list[Node | None]:
    """Return the layers whose forward pass is worked, with one None for those that are skipped."""
    if lesson.has_only_unitwise_layers:
        return lesson.elide_layers(lesson.model.nodes, 8, 3, 2)
    return lesson.elide_layers(lesson.model.nodes, 10, 5, 3)


def list_skipped_nodes(lesson: Lesson, visible_nodes: Iterable[Node | None]) -> list[Node]:
    numbers = {node.number for node in visible_nodes if node}
    return [node for node in lesson.model.nodes if node.number not in numbers]


def find_forward_results(lesson: Lesson, equations: Equations) -> list[Tensor]:
    """Return the results of the forward `equations` whose numbers a worked pass prints."""
    groups = group_equations_by_layer(equations)
    for node in list_skipped_nodes(lesson, get_visible_forward_nodes(lesson)):
        del groups[node.number]
    return find_printed_tensors((e for group in groups.values() for e in group), equations)


def build_closing_blocks(lesson: Lesson, evaluation: RoundedEvaluation) -> Iterator[Block]:
    """Yield the results at full precision, and the predicted class."""
    results = find_forward_results(lesson, lesson.forms.single)
    yield from display_true_values(lesson, evaluation, results)
    if lesson.model.classes:
        index = predict_true_class(lesson, evaluation)
        yield Paragraph(describe_predicted_class(lesson, evaluation, index))


def describe_predicted_class(lesson: Lesson, evaluation: RoundedEvaluation, index: int) -> Prose:
    """Name class `index` with its deciding output, which an elided layer may not have shown."""
    model = lesson.model
    entry = model.output[1 if count_elements(model.output) == 1 else index + 1]
    number = evaluation.round_true_value(entry)
    relation = get_relation(number.value == evaluation.true_values[entry])
    fact = build_row(lesson.typeset_expression(entry), relation, number.to_box())
    return lesson.wording("worked.class", name=model.classes[index], fact=fact)


def get_class_names(lesson: Lesson) -> Sequence[str]:
    """Return the classes' names or, for several outputs without names, their numbers from 0."""
    model = lesson.model
    if model.classes or not is_classifier(model) or count_elements(model.output) == 1:
        return model.classes
    return [str(index) for index in range(count_elements(model.output))]
