"""The entries that each question asks for, and their columns in a table of answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from sympy import Expr, Tuple

from chalknet.errors import ChalknetError
from chalknet.exercises.calculations.calculation import CalculationStep, InjectedMistake
from chalknet.exercises.calculations.mistakes import is_forward_equation, is_loss_tensor
from chalknet.exercises.calculations.structural_calculations import (
    TOTAL_PARAMETER_COUNT,
    create_coefficient_entry,
    create_count_tensor,
    create_shape_tensor,
    list_own_parameters,
)
from chalknet.exercises.calculations.vectorized_evaluation import (
    EntryName,
    get_entry_name,
    list_entry_names,
)
from chalknet.exercises.generation.circuit_exercise import CircuitExercise
from chalknet.exercises.generation.exercise import Exercise
from chalknet.exercises.generation.random_keys import derive_key
from chalknet.ir.axes import Size, get_full_range
from chalknet.ir.equations import Equations
from chalknet.ir.layout import Layout
from chalknet.ir.matrices import Slice
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.expand import expand_slice
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.typesetting.notations.symbol_table import SymbolTable

#: How many sets of blanks an exercise has.
_BLANK_PATTERN_COUNT = 48
#: By training question, whether it asks for a tensor.
_TRAINING_SELECTORS: dict[str, Callable[[Tensor], bool]] = {
    "loss": is_loss_tensor,
    "gradients": lambda tensor: tensor.role is Role.GRADIENT,
    "update": lambda tensor: tensor.role is Role.UPDATED,
}


class QuestionInstance(NamedTuple):
    """What one variant asks for. Variants of neuron, blanks and wrong-line differ in this."""

    entry_names: tuple[EntryName, ...]
    #: For wrong-line, the first answer, and the mistake in that line.
    wrong_line_number: int = 0
    injected_mistake: InjectedMistake | None = None


class Question(NamedTuple):
    name: str
    number: int
    calculation_name: str
    column_names: tuple[str, ...]
    instances: tuple[QuestionInstance, ...]
    #: The tensors to fill in, as the notation displays them.
    tensors: tuple[Tensor, ...] = ()

    def map_columns(self, instance: QuestionInstance) -> dict[str, EntryName | None]:
        """Return each column's entry in `instance`. The wrong line's number has no entry."""
        line_column = [None] if instance.wrong_line_number else []
        return dict(zip(self.column_names, [*line_column, *instance.entry_names], strict=True))


class _Content(NamedTuple):
    """A question before it is numbered."""

    columns: Sequence[str]
    instances: Sequence[QuestionInstance]
    tensors: Sequence[Tensor] = ()


def build_questions(exercise: Exercise) -> list[Question]:
    questions = []
    for number, name in enumerate(exercise.question_names, 1):
        build_content = _CONTENT_BUILDERS.get(name, _build_array_question)
        if isinstance(exercise, CircuitExercise):
            build_content = _build_circuit_question
        columns, instances, tensors = build_content(exercise, name)
        if len({column.lower() for column in columns}) < len(columns):
            columns = instances[0].entry_names  # The notation has one letter for two tensors.
        columns = tuple(f"q{number}_{column}" for column in columns)
        calculation = exercise.get_calculation_name(name)
        questions.append(Question(name, number, calculation, columns, (*instances,), (*tensors,)))
    return questions


def list_column_names(questions: Iterable[Question]) -> list[str]:
    return [column for question in questions for column in question.column_names]


def split_into_grids(tensor: Tensor, layout: Layout) -> list[tuple[Expr, list[list[Entry]]]]:
    """Return a scalar, a vector, or a matrix per index of the leading axes, each with its rows."""
    order = layout.get_axis_order(tensor)
    slice_axes = order[-2:]
    if tensor.is_stepwise:  # A recurrence is written one step at a time.
        slice_axes = tuple(index for index in order[-1:] if tensor.axes[index].kind != "step")
    ranges = (
        [Payload(axis)] if index in slice_axes else get_full_range(axis)
        for index, axis in enumerate(tensor.axes)
    )
    is_row_vector = len(slice_axes) == 1 and layout.vectors == "rows"
    grids = []
    for subscripts in product(*ranges):
        entry = tensor[subscripts]
        if slice_axes:
            part = Slice(entry, Tuple(*slice_axes))
            entries = expand_slice(part, get_full_range)
            grids.append((part, entries.reshape(1 if is_row_vector else len(entries), -1).tolist()))
        else:
            grids.append((entry, [[entry]]))
    return grids


def list_entries_in_reading_order(tensors: Iterable[Tensor], layout: Layout) -> list[Entry]:
    grids = (rows for tensor in tensors for _, rows in split_into_grids(tensor, layout))
    return [entry for rows in grids for row in rows for entry in row]


def get_displayed_equations(exercise: Exercise, calculation_name: str) -> Equations:
    """Return a calculation's equations as the notation writes them."""
    tensors = [equation.tensor for equation in exercise.calculations[calculation_name].equations]
    equations = exercise.build_equations(calculation_name)
    if any(tensor.role is Role.GRADIENT for tensor in tensors):
        rewritten = {e.tensor.id: e for e in exercise.training_equations.backward_with_outputs}
        equations = tuple(rewritten.get(equation.tensor.id, equation) for equation in equations)
    forms = Forms(equations, exercise.notation.layout, exercise.batch_axis.last)
    displayed = forms.batch if tensors[0].is_batched else forms.single
    return tuple(equation for equation in displayed if equation.tensor.role is not Role.AUGMENTED)


def list_displayed_parameters(exercise: Exercise, equations: Equations) -> list[Tensor]:
    """Return the parameters that `equations` read, with an absorbed bias inside its weights."""
    displayed = Forms(equations, exercise.notation.layout).single
    operands = dict.fromkeys(tensor for equation in displayed for tensor in equation.operands)
    order = list(exercise.model.parameters)
    parameters = (tensor for tensor in operands if tensor.is_parameter)
    return sorted(parameters, key=lambda tensor: order.index(tensor.root))


def _build_column_names(exercise: Exercise, entries: Iterable[Entry]) -> list[str]:
    symbols = SymbolTable(exercise.notation, exercise.model)
    names = []
    for entry in entries:
        order = exercise.notation.layout.get_axis_order(entry.tensor)
        subscripts = (str(entry.subscripts[index]) for index in order)
        names.append("_".join([symbols.get_identifier(entry.tensor), *subscripts]))
    return names


def _build_array_question(exercise: Exercise, name: str) -> _Content:
    """Ask for every entry of the forward pass, the loss, the gradients or the update."""
    equations = get_displayed_equations(exercise, exercise.get_calculation_name(name))
    if is_asked := _TRAINING_SELECTORS.get(name):
        tensors = [equation.tensor for equation in equations if is_asked(equation.tensor)]
    else:
        forward = list(filter(is_forward_equation, equations))
        # Where a = z, only a is asked for.
        copied = {value.tensor for _, value in forward if isinstance(value, Entry)}
        omitted = {tensor for tensor in copied if tensor.role is Role.PRE_ACTIVATION}
        tensors = [equation.tensor for equation in forward if equation.tensor not in omitted]
    entries = list_entries_in_reading_order(tensors, exercise.notation.layout)
    instance = QuestionInstance(tuple(map(get_entry_name, entries)))
    return _Content(_build_column_names(exercise, entries), [instance], tensors)


def _build_circuit_question(exercise: Exercise, name: str) -> _Content:
    assert isinstance(exercise, CircuitExercise)
    entries = exercise.list_asked_entries(name)
    return _Content(list(entries), [QuestionInstance(tuple(map(get_entry_name, entries.values())))])


def _build_shapes_question(exercise: Exercise, name: str) -> _Content:
    steps = exercise.calculations[name].steps
    symbols = SymbolTable(exercise.notation, exercise.model)
    entries_by_column: dict[str, EntryName] = {}
    tensors = []
    for node in exercise.model.nodes:
        for tensor in (*list_own_parameters(node), node.output):
            sizes = list_entry_names(create_shape_tensor(tensor))
            if not sizes or sizes[0] not in steps:
                continue
            order = exercise.notation.layout.get_axis_order(tensor)
            labels = ["rows", "columns"] if len(order) == 2 else [f"size_{n + 1}" for n in order]
            for label, index in zip(labels, order, strict=True):
                entries_by_column[f"{symbols.get_identifier(tensor)}_{label}"] = sizes[index]
            tensors.append(tensor)
        if list_own_parameters(node):
            tensors.append(create_count_tensor(node))
            layer_number = node.number + exercise.notation.first_after - 1
            entries_by_column[f"parameters_{layer_number}"] = tensors[-1].id
    if TOTAL_PARAMETER_COUNT.id in steps:
        tensors.append(TOTAL_PARAMETER_COUNT)
        entries_by_column["parameters"] = TOTAL_PARAMETER_COUNT.id
    instance = QuestionInstance(tuple(entries_by_column.values()))
    return _Content(list(entries_by_column), [instance], tensors)


def _build_neuron_question(exercise: Exercise, name: str) -> _Content:
    node = exercise.focus_node
    sources = list(get_full_range(node.input.axes[0]))
    if node.find_tensor(Role.BIAS):
        sources.append(0)
    instances = []
    for unit in get_full_range(node.output.axes[0]):
        entries = (create_coefficient_entry(unit, source, node) for source in sources)
        instances.append(QuestionInstance(tuple(map(get_entry_name, entries))))
    return _Content([f"weight_{source}" if source else "bias" for source in sources], instances)


def _build_stack_question(exercise: Exercise, name: str) -> _Content:
    tensors = list_displayed_parameters(exercise, exercise.focus_node.equations)
    entries = list_entries_in_reading_order(tensors, exercise.notation.layout)
    steps = exercise.calculations[name].steps.values()
    coefficient_names = {get_entry_name(step.value): step.entry_name for step in steps}
    instance = QuestionInstance(tuple(coefficient_names[get_entry_name(e)] for e in entries))
    return _Content(_build_column_names(exercise, entries), [instance], tensors)


class _Unit(NamedTuple):
    """The lines that are blanked together, or a ReLU's output would reveal its pre-activation."""

    #: The layer, whether the tensor derives from a parameter, and its shape.
    group: tuple[Size | None, bool, tuple[Size, ...]]
    offsets: tuple[int, ...]


def _get_unit(step: CalculationStep) -> _Unit:
    tensor = step.target.tensor
    return _Unit((tensor.layer, tensor.is_parameter, tensor.shape), step.target.offsets)


def _build_blanks_question(exercise: Exercise, name: str) -> _Content:
    steps = exercise.calculations[name].printed_steps
    groups: dict[object, list[_Unit]] = {}
    for unit in dict.fromkeys(map(_get_unit, steps)):
        groups.setdefault(unit.group, []).append(unit)
    # A wrong sign shows only in the δ of an active unit, and a missing derivative only in that of
    # an inactive one. So these layers need two blanks.
    piecewise_layers = {
        tensor.layer
        for node in exercise.model.nodes
        if exercise.settings.backward and node.activation.breakpoints
        for tensor in node.equations[-1].operands
    }

    def sample_blanks(seed: int) -> QuestionInstance:
        blank_units = set()
        for units in groups.values():
            count = 2 if units[0].group[0] in piecewise_layers or len(units) > 2 else 1
            blank_units.update(sorted(units, key=lambda unit: derive_key(seed, *unit))[:count])
        return QuestionInstance(tuple(s.entry_name for s in steps if _get_unit(s) in blank_units))

    instances = list(map(sample_blanks, range(_BLANK_PATTERN_COUNT)))
    return _Content([f"blank_{n + 1}" for n in range(len(instances[0].entry_names))], instances)


def _build_wrong_line_question(exercise: Exercise, name: str) -> _Content:
    calculation = exercise.calculations[name]
    line_numbers = {step.entry_name: n for n, step in enumerate(calculation.printed_steps, 1)}
    printed = {*line_numbers, *calculation.input_entries}
    by_mistake: dict[str, list[QuestionInstance]] = {}
    for mistake in calculation.injected_mistakes:
        if len(mistake.equations) != 1:
            continue
        for entry_name, step in mistake.steps.items():
            if entry_name in line_numbers and printed.issuperset(step.operand_names):
                in_one_line = mistake._replace(steps={entry_name: step})
                instance = QuestionInstance((entry_name,), line_numbers[entry_name], in_one_line)
                by_mistake.setdefault(mistake.mistake_name, []).append(instance)
    if not by_mistake:
        raise ChalknetError("no known mistake applies to this network. Leave out wrong-line.")
    # Each mistake is sampled equally often, however many lines it applies to.
    count = max(map(len, by_mistake.values()))
    instances = [group[n % len(group)] for group in by_mistake.values() for n in range(count)]
    return _Content(["line", "value"], instances)


_CONTENT_BUILDERS: dict[str, Callable[[Exercise, str], _Content]] = {
    "shapes": _build_shapes_question,
    "neuron": _build_neuron_question,
    "stack": _build_stack_question,
    "blanks": _build_blanks_question,
    "wrong-line": _build_wrong_line_question,
}
