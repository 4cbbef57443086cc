"""One training step with numbers: forward, loss, backward, update, and the loss again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import groupby

from sympy import Abs, Expr, S

from chalknet.interpreter.arbitrary_precision import Number, ValueTable, get_interpreter
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry
from chalknet.lessons.backward.backpropagation import explain_ones_and_identity, select_equations
from chalknet.lessons.components.rounding_corrections import (
    display_true_values,
    find_printed_tensors,
)
from chalknet.lessons.components.worked_steps import (
    REFERENCE_DIGITS,
    compute_true_values,
    display_worked_matrices,
    get_relation,
    typeset_worked_lines,
)
from chalknet.lessons.document.blocks import Block, Prose
from chalknet.lessons.forward.worked_example import (
    MAX_TABLE_EXAMPLES,
    describe_rounding_policy,
    find_forward_results,
    get_visible_forward_nodes,
    list_skipped_nodes,
)
from chalknet.lessons.forward.worked_sections import display_forward_matrices, display_forward_pass
from chalknet.lessons.layers.worked_arrays import display_tensor_values, display_worked_arrays
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import RoundedEvaluation
from chalknet.model.data.examples import stack_examples
from chalknet.model.data.named_values import bind_values, map_values
from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.model.training.losses import COST, DECAY, LOSS, RATE, create_target_tensor
from chalknet.passes.differentiation.training import derive_updates
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.unroll import unroll_equation
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.training.gradient_descent import Trainer
from chalknet.runtime.training.targets import parse_targets
from chalknet.typesetting.layout.boxes import build_row
from chalknet.typesetting.layout.numerals import format_rounded_number


def build_perceptron_section(lesson: Lesson) -> Iterator[Block]:
    training = lesson.training
    if not training.is_perceptron:
        return
    updates = training.derive_perceptron_updates(list(lesson.model.parameters))
    forms = lesson.extend_forms(updates)
    y = lesson.typeset_tensor(create_target_tensor(lesson.model.output))
    yield lesson.build_paragraph("perceptron.text", y=y, rate=lesson.typeset_expression(RATE[()]))
    index_forms = select_equations(forms.single, Role.UPDATED)
    yield from lesson.display_in_row(lesson.typeset_equations(index_forms))
    yield lesson.build_paragraph("perceptron.batch")
    matrix_forms = select_equations(forms.matrices, Role.UPDATED)
    yield from lesson.display_framed(matrix_forms)
    yield from explain_ones_and_identity(lesson, lesson.typeset_equations(matrix_forms))


def build_training_section(lesson: Lesson) -> Iterator[Block]:
    model = lesson.model
    if model.has_all_values and model.trainable_parameters and model.labelled_examples:
        # An absorbed bias can't stay frozen while its weights are updated.
        lesson, bias_remark = lesson.with_separate_bias() if model.frozen else (lesson, ())
        yield from WorkedTrainingStep(lesson).build_blocks(bias_remark)


def _get_sign_of_change(old: Number, new: Number) -> int:
    return get_interpreter(REFERENCE_DIGITS).compare_numbers(new, old)


class WorkedTrainingStep:
    def __init__(self, lesson: Lesson) -> None:
        model = self.model = lesson.model
        training = self.training_equations = lesson.training
        examples = model.labelled_examples
        if not lesson.has_only_unitwise_layers:
            examples = examples[:1]
        elif not lesson.options.full:
            examples = examples[:MAX_TABLE_EXAMPLES]
        self.example_count = len(examples)
        self.is_batched = len(examples) > 1
        self.lesson = lesson.for_batch() if self.is_batched else lesson
        self.x, targets = stack_examples(examples)
        self.y = None if targets is None else parse_targets(targets, model, len(examples))
        self.cost_entry = (COST if self.is_batched or model.weight_decay else LOSS)[()]
        if training.is_perceptron:
            step = training.derive_perceptron_updates(model.trainable_parameters)
        else:
            step = (*training.backward_with_outputs, *derive_updates(model.trainable_parameters))
        self.forms = self.build_forms((*training.costs, *step), lesson.notation.layout)
        self.updated_model, self.before_update, self.after_update = lesson.compute_cached(
            "training", lambda: self._evaluate_step(step)
        )

    def _evaluate_step(self, step: Equations) -> tuple[Model, RoundedEvaluation, RoundedEvaluation]:
        """Return the updated model, and the printed numbers before and after the update."""
        lesson, cost = self.lesson, self.cost_entry
        true_values = self._compute_true_values(self.model, step)
        updated_model = self._build_updated_model(true_values)
        updated_values = self._compute_true_values(updated_model, ())
        true_sign = _get_sign_of_change(true_values[cost], updated_values[cost])

        def shows_true_change(before: RoundedEvaluation) -> bool:
            after = self._evaluate_after_update(before, updated_values)
            old, new = (evaluation.format_result(cost).value for evaluation in (before, after))
            return after.propagates_rounding and _get_sign_of_change(old, new) == true_sign

        before = RoundedEvaluation(
            self.get_index_equations(self.forms),
            true_values,
            lesson.get_visible_indices,
            max(lesson.options.digits, 4),
            lesson.options.exact,
            acceptable=shows_true_change,
        )
        return updated_model, before, self._evaluate_after_update(before, updated_values)

    def build_forms(self, equations: Equations, layout: Layout) -> Forms:
        return Forms((*self.model.equations, *equations), layout, self.example_count)

    def get_index_equations(self, forms: Forms) -> Equations:
        return forms.batch if self.is_batched else forms.single

    def _compute_true_values(self, model: Model, step: Equations) -> ValueTable:
        forms = self.build_forms((*self.training_equations.stable_costs, *step), Layout())
        data = bind_values(model.input_tensors, self.x) | bind_values(model.target_tensors, self.y)
        if not self.is_batched:
            data = {name: batch.split_rows()[0] for name, batch in data.items()}

        def compute_floats() -> dict[str, Array]:
            x = map_values(lambda array: array.floats, self.x)
            results = Trainer(ForwardPass(model)).compute_step(x, self.y)
            if self.is_batched:
                return results
            batched_ids = {e.tensor.id for e in forms.batch if e.tensor.is_batched}
            return {name: a[0] if name in batched_ids else a for name, a in results.items()}

        inputs = {**model.require_values(), **get_hyperparameters(self.model), **data}
        equations = self.get_index_equations(forms)
        return compute_true_values(self.lesson, equations, inputs, compute_floats)

    def _build_updated_model(self, true_values: ValueTable) -> Model:
        values = {}
        for parameter in self.model.trainable_parameters:
            updated = parameter.derive_tensor(Role.UPDATED)
            if (array := true_values.arrays.get(updated.id)) is None:
                numbers = [
                    n if isinstance(n, Fraction) and n.denominator < 10**200 else float(n)
                    for n in true_values.list_tensor_values(updated)
                ]
                array = ExactArray.from_data(numbers).reshape(updated.shape)
            values[parameter.id] = array
        return self.model.with_values(values, dtype=self.model.dtype and "float64")

    def _evaluate_after_update(
        self, before: RoundedEvaluation, true_values: ValueTable
    ) -> RoundedEvaluation:
        """Evaluate the forward pass and the loss on the new parameters as they were printed."""
        printed_parameters = {
            entry.tensor.base[entry.subscripts]: number
            for entry, number in before.printed_numbers.items()
            if isinstance(entry, Entry) and entry.tensor.role is Role.UPDATED and entry.tensor.base
        }
        forms = self.build_forms(self.training_equations.costs, self.forms.layout)
        extra_decimals = 0 if before.propagates_rounding else -1
        return RoundedEvaluation(
            self.get_index_equations(forms),
            true_values,
            self.lesson.get_visible_indices,
            before.decimals,
            before.uses_fractions,
            printed_parameters,
            extra_decimals,
        )

    def build_blocks(self, bias_remark: Prose) -> Iterator[Block]:
        lesson, model, before = self.lesson, self.model, self.before_update
        wording = lesson.wording
        hyperparameters = [RATE[()], DECAY[()]] if model.weight_decay else [RATE[()]]
        facts = [
            build_row(
                lesson.typeset_expression(entry),
                get_relation(before.is_exact(entry)),
                before.format_result(entry).to_box(),
            )
            for entry in hyperparameters
        ]
        total_count = len(model.labelled_examples)
        yield lesson.join_sentences(
            wording("training.text", count=self.example_count, facts=lesson.format_list(facts)),
            wording("training.first", all=total_count) if self.example_count < total_count else (),
            describe_rounding_policy(lesson, before),
            bias_remark,
        )
        if not self.is_batched:
            data = [*model.input_tensors, *model.target_tensors]
            yield from display_tensor_values(lesson, before, data)
        yield lesson.build_paragraph("training.forward")
        yield from self._display_forward_pass(before)
        if self.training_equations.is_perceptron:
            yield lesson.build_paragraph("training.measure")
        else:
            breakpoint_remark = wording("training.kink") if self._is_on_breakpoint() else ()
            yield lesson.join_sentences(breakpoint_remark, wording("training.backward"))
            yield from self._display_results((Role.GRADIENT, Role.ARGMAX), of_parameters=False)
            yield lesson.build_paragraph("training.gradients")
            yield from self._display_results((Role.GRADIENT,), of_parameters=True)
            yield from self._display_true_values(Role.GRADIENT, self._get_backward_nodes())
        yield from self._build_ending()

    def _build_ending(self) -> Iterator[Block]:
        is_unchanged = self.updated_model.parameters == self.model.parameters
        if is_unchanged and not self.before_update.true_values[self.cost_entry]:
            yield self.lesson.build_paragraph("training.perfect")
        elif is_unchanged and not self._changes_true_values():
            yield self.lesson.build_paragraph("training.stuck")
        else:
            yield from self._display_update()

    def _changes_true_values(self) -> bool:
        """Return whether the step changes a parameter, if only by less than a float can hold."""
        values = self.before_update.true_values
        targets = (e.target for e in self.before_update.scalar_equations)
        updated = (entry for entry in targets if entry.tensor.role is Role.UPDATED)
        return any(
            values[entry] != values[entry.tensor.base[entry.subscripts]] for entry in updated
        )

    def _display_update(self) -> Iterator[Block]:
        lesson = self.lesson
        frozen_remark = lesson.wording("training.frozen") if self.model.frozen else ()
        yield lesson.join_sentences(frozen_remark, lesson.wording("training.update"))
        yield from self._display_results((Role.UPDATED,), of_parameters=True)
        # The next forward pass prints the new parameters of more layers than the update does.
        yield from self._display_true_values(Role.UPDATED, get_visible_forward_nodes(lesson))
        yield lesson.build_paragraph("training.again")
        yield from self._display_forward_pass(self.after_update)
        yield self._describe_loss_change()

    def _describe_loss_change(self) -> Block:
        evaluations = self.before_update, self.after_update
        true_losses = [evaluation.true_values[self.cost_entry] for evaluation in evaluations]
        old, new = (evaluation.round_true_value(self.cost_entry) for evaluation in evaluations)
        sign = _get_sign_of_change(*true_losses)
        key = {-1: "fell", 0: "same", 1: "rose"}[sign]
        # A change that rounding alone could make is not reported as one.
        figures = max(2, min(len(str(abs(number.digits))) for number in (old, new)))
        rounded_losses = {format_rounded_number(loss, 0, figures).value for loss in true_losses}
        if sign and (len(rounded_losses) == 1 or _get_sign_of_change(old.value, new.value) != sign):
            key = "slight"
        if key == "rose" and any(function.stops_gradient for function in self.model.functions):
            key = "rose_detached"
        return self.lesson.build_paragraph(f"training.{key}", old=old.to_box(), new=new.to_box())

    def _get_backward_nodes(self) -> list[Node | None]:
        return self.lesson.elide_layers(self.model.nodes, 8, 1, 2)

    def _display_true_values(self, role: Role, nodes: list[Node | None]) -> Iterator[Block]:
        numbers = {None, *(node.number for node in nodes if node)}
        equations = select_equations(self.get_index_equations(self.forms), role)
        printed = (equation for equation in equations if equation.tensor.layer in numbers)
        results = find_printed_tensors(printed, equations)
        return display_true_values(self.lesson, self.before_update, results, self.is_batched)

    def _display_forward_pass(self, evaluation: RoundedEvaluation) -> Iterator[Block]:
        lesson = self.lesson
        if self.is_batched:
            yield from display_forward_matrices(lesson, evaluation, self.forms, batch=True)
        else:
            yield from display_forward_pass(lesson, evaluation, brief=True)
        forward = self.get_index_equations(self.build_forms((), self.forms.layout))
        results = find_forward_results(lesson, forward)
        ids = {equation.tensor.id for equation in self.training_equations.costs[:-1]}
        ids.add(self.cost_entry.tensor.id)
        for equation in (e for e in self.get_index_equations(self.forms) if e.tensor.id in ids):
            yield from lesson.display_aligned(typeset_worked_lines(lesson, evaluation, equation))
            results.append(equation.tensor)
        yield from display_true_values(lesson, evaluation, results)

    def _display_results(self, roles: Sequence[Role], of_parameters: bool) -> Iterator[Block]:
        """Work the equations of `roles`: unit by unit for a unitwise layer, and else as arrays."""
        lesson = self.lesson
        nodes = self._get_backward_nodes()
        visible_numbers = {node.number for node in nodes if node}
        equations = (
            equation
            for equation in self.get_index_equations(self.forms)
            if equation.tensor.role in roles and equation.tensor.is_parameter == of_parameters
        )

        def get_style(equation: Equation) -> str:
            if equation.tensor.layer is None:  # It is inside a typed loss.
                return "units" if lesson.has_only_unitwise_layers else "arrays"
            if equation.tensor.layer not in visible_numbers:
                return "skipped"
            return "units" if lesson.is_unitwise_layer(equation.tensor.layer) else "arrays"

        for style, group in groupby(equations, get_style):
            if style == "skipped":
                yield lesson.describe_skipped_layers(list_skipped_nodes(lesson, nodes))
            elif style == "arrays":
                arrays = list(group)
                is_brief = Role.UPDATED in roles and not all(e.tensor.is_typed for e in arrays)
                yield from display_worked_arrays(lesson, self.before_update, arrays, is_brief)
            else:
                for equation in group:
                    yield from self._display_unitwise_result(equation)

    def _display_unitwise_result(self, equation: Equation) -> Iterator[Block]:
        lesson, before = self.lesson, self.before_update
        if self.is_batched:
            form = next(e for e in self.forms.matrices if e.tensor == equation.tensor)
            if not form.indices:  # A form that keeps an index has no single matrix of results.
                return display_worked_matrices(lesson, before, form, equation, of_a_batch=True)
        return lesson.display_packed(typeset_worked_lines(lesson, before, equation))

    def _is_on_breakpoint(self) -> bool:
        """Return whether a visible function is evaluated at a non-differentiable point."""
        interpreter = get_interpreter(REFERENCE_DIGITS)

        def evaluate(expression: Expr) -> Number:
            get_value = self.before_update.true_values.__getitem__
            return interpreter.evaluate_expression(expression, get_value)

        for equation in self.get_index_equations(self.forms):
            for _, value in unroll_equation(equation, self.lesson.get_visible_indices):
                breakpoints = [(node.args[0], S.Zero) for node in find_nodes(value, Abs)]
                for call in find_nodes(value, Call):
                    breakpoints += [(call.argument, point) for point in call.function.breakpoints]
                if any(evaluate(argument) == evaluate(point) for argument, point in breakpoints):
                    return True
        return False
