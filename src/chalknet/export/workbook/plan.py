"""What a workbook holds: the equations of each sheet, and the initial value of every cell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from sympy import Add, Basic, Expr, Float, Min, S, sign
from sympy.core.relational import Relational

from chalknet import limits
from chalknet.errors import ChalknetError, format_count
from chalknet.ir.branches import BranchTest, parse_comparison
from chalknet.ir.equations import Equations, eliminate_dead_code, get_free_tensors
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import find_nodes, walk_preorder
from chalknet.ir.roles import AUXILIARY_ROLES, Role
from chalknet.ir.selection import CausalMask
from chalknet.ir.sums import IndexSum
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.data.examples import ExampleValues
from chalknet.model.data.named_values import bind_values, join_values
from chalknet.model.data.values import ExactArray, Floats
from chalknet.model.model import Model
from chalknet.model.node import Node, count_elements
from chalknet.model.shapes import format_shape
from chalknet.passes.numerics.error_bounds import derive_error_bounds
from chalknet.passes.numerics.executed_form import get_live_forward
from chalknet.passes.numerics.snapping import find_decisions
from chalknet.passes.optimization.auxiliaries import (
    Auxiliaries,
    Context,
    rewrite_equations,
    rewrite_operands,
)
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.ties.precision_fallback import count_operations

#: An error bound grows with each layer, and in a deep network would make every value a tie.
_MAX_TIE_MARGIN = Float("1e-7")


class Jump(NamedTuple):
    """Within `margin` of one of `points`, `operand` counts as that point."""

    operand: Entry
    points: tuple[Expr, ...]
    margin: Expr


@dataclass(frozen=True)
class SheetPlan:
    name: str
    caption: str
    equations: Equations

    @cached_property
    def stored_tensors(self) -> list[Tensor]:
        """The parameters and constants, in order of rank."""
        kinds = TensorKind.PARAMETER, TensorKind.CONSTANT
        tensors = (tensor for tensor in get_free_tensors(self.equations) if tensor.kind in kinds)
        return sorted(tensors, key=lambda tensor: (len(tensor.axes), tensor.stem))

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [*(equation.tensor for equation in self.equations), *self.stored_tensors]

    @cached_property
    def weighted_vectors(self) -> list[Tensor]:
        """The vectors that are summed together with a parameter matrix."""
        vectors = []
        for index_sum in (s for e in self.equations for s in find_nodes(e.value, IndexSum)):
            operands = [entry.tensor for entry in find_nodes(index_sum, Entry)]
            if any(tensor.is_parameter and len(tensor.axes) == 2 for tensor in operands):
                vectors += [tensor for tensor in operands if len(tensor.axes) == 1]
        return list(dict.fromkeys(vectors))

    @cached_property
    def is_table(self) -> bool:
        """Whether it fits a row per unit: vectors of one length, then at most one weight matrix."""
        shapes = [tensor.shape for tensor in self.tensors]
        unit_shape = shapes[0]
        if len(unit_shape) != 1:
            return False
        if self.weighted_vectors:
            matrix_shape = shapes.pop()
            if any(unit_shape + vector.shape != matrix_shape for vector in self.weighted_vectors):
                return False
        return all(shape == unit_shape for shape in shapes)


class WorkbookPlan:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._stored_values = model.require_values()
        limits.WORKBOOK_PARAMETERS.enforce(sum(map(count_elements, model.parameters)))
        limits.WORKBOOK_UNITS.enforce(max(model.sizes))
        self.equations = _extract_softmax_arguments(get_live_forward(model))
        #: For each operation with a jump, the distance within which its operand snaps to that.
        self.tie_margins = {} if model.dtype else _derive_tie_margins(self.equations)
        self._bound_equations: Equations = ()
        if self.tie_margins:
            bounds = (
                e for jump in self.tie_margins.values() for e in find_nodes(jump.margin, Entry)
            )
            self._bound_equations = eliminate_dead_code(
                derive_error_bounds(self.equations, relative=True), (e.tensor.id for e in bounds)
            )
        self.sheets = list(self._plan_sheets())
        grid_equations = (e for sheet in self.sheets if not sheet.is_table for e in sheet.equations)
        limits.WORKBOOK_FORMULAS.enforce(sum(count_elements(e.tensor) for e in grid_equations))

    def _plan_sheets(self) -> Iterator[SheetPlan]:
        model = self.model
        if equations := model.input_scaling_equations:
            caption = "The inputs as the first layer takes them"
            yield SheetPlan("Input scaling", caption, self._append_bounds(equations))
        for node in model.nodes:
            caption = _describe_node(node) + _describe_wiring(node, model)
            equations = self._append_bounds(self._select_equations(node))
            yield SheetPlan(f"Layer {node.number}", caption, equations)
        if equations := model.output_scaling_equations:
            caption = "The last layer's outputs, scaled back"
            yield SheetPlan("Output scaling", caption, self._append_bounds(equations))

    def _select_equations(self, node: Node) -> Equations:
        tensors = {equation.tensor for equation in node.equations}

        def is_selected(tensor: Tensor) -> bool:
            return (
                tensor.layer == node.number if tensor.role in AUXILIARY_ROLES else tensor in tensors
            )

        return tuple(equation for equation in self.equations if is_selected(equation.tensor))

    def _append_bounds(self, equations: Equations) -> Equations:
        tensors = {equation.tensor for equation in equations}
        return (*equations, *(e for e in self._bound_equations if e.tensor.base in tensors))

    @cached_property
    def initial_values(self) -> dict[str, Floats]:
        """Every tensor's values, by id, for the input that the workbook opens with."""
        model = self.model
        x = _select_initial_input(model)
        inputs = {key: array.floats for key, array in bind_values(model.input_tensors, x).items()}
        with np.errstate(all="ignore"):
            arrays = inputs | ForwardPass(model).compute_trace(x, at_breakpoints=True)
            equations = (*self.equations, *self._bound_equations)
            if missing_ids := [e.tensor.id for e in equations if e.tensor.id not in arrays]:
                executor = Executor(equations, self._stored_values)
                arrays |= executor(inputs, missing_ids, batch=False)
        if not all(np.isfinite(arrays[equation.tensor.id]).all() for equation in equations):
            raise ChalknetError("a value is too large for a workbook. Start from another --input.")
        return arrays | {key: values.floats for key, values in self._stored_values.items()}


def _select_initial_input(model: Model) -> ExampleValues:
    if model.examples:
        return model.examples[0].x
    if model.input_scaling:
        return ExactArray.from_data(model.input_scaling.offset)
    arrays = []
    for tensor in model.input_tensors:
        array = np.ones(tensor.shape)
        if vocabulary_size := model.get_vocabulary_size(tensor):
            array = np.arange(tensor.shape[0], dtype=float) % vocabulary_size
        arrays.append(ExactArray(array))
    return join_values(model.input_tensors_by_name, arrays)


def _extract_softmax_arguments(equations: Equations) -> Equations:
    """A spreadsheet's softmax needs its argument in one range of cells."""

    def extract_argument(auxiliaries: Auxiliaries, node: Expr, context: Context) -> Expr:
        node = rewrite_operands(node, context, partial(extract_argument, auxiliaries))
        if not isinstance(node, VectorCall) or _is_range(node):
            return node
        entry = auxiliaries.define_entry(node.argument, context.bind_indices(node.index))
        return node.func(node.args[0], entry, *node.args[2:])

    return rewrite_equations(equations, lambda new: partial(extract_argument, new), "logit")


def _is_range(call: VectorCall) -> bool:
    logit, *others = (term for term in Add.make_args(call.argument) if not term.has(CausalMask))
    if others or not isinstance(logit, Entry):
        return False
    subscripts = [subscript for subscript in logit.subscripts if subscript.has(call.index)]
    return subscripts == [call.index] and call.index in logit.subscripts[-2:]


def _derive_tie_margins(equations: Equations) -> dict[Basic, Jump]:
    """Spreadsheets have no fractions, so a cell snaps where `net(X)` would recompute exactly."""
    relative_error = Float(f"{count_operations(equations) * np.finfo(float).eps:.0e}")
    jumps = find_decisions(equations, jumps_only=True).points
    margins = {}
    for node in (node for equation in equations for node in walk_preorder(equation.value)):
        if isinstance(node, Call):
            test = BranchTest(node.argument, node.function.discontinuities)
        elif isinstance(node, Relational):
            test = parse_comparison(node)
        elif isinstance(node, sign):
            test = BranchTest(node.args[0], (S.Zero,))
        else:
            continue
        operand, points = test
        if points and isinstance(operand, Entry) and operand.tensor in jumps:
            bound = operand.tensor.derive_tensor(Role.ERROR_BOUND)[operand.subscripts]
            margin = Min(relative_error * bound, _MAX_TIE_MARGIN, evaluate=False)
            margins[node] = Jump(operand, points, margin)
    return margins


def _describe_node(node: Node) -> str:
    sheet = SheetPlan("", "", node.equations)
    if sheet.is_table and (sheet.weighted_vectors or node.functions):
        units = format_count(count_elements(node.output), "unit")
        return f"{units} with the activation {node.function.text}"
    inputs = node.inputs if node.layer.inputs else node.inputs[:1]
    input_shapes = " and ".join(format_shape(tensor.shape) for tensor in inputs)
    shapes = f"from {input_shapes} to {format_shape(node.output.shape)}"
    names = [function.text for function in node.functions if function.text]
    ending = f", with {' and '.join(names)}" if names else ""
    return f"{node.layer.type} {shapes}{ending}"


def _describe_wiring(node: Node, model: Model) -> str:
    layer = node.layer
    sentences = [f"Its name is {layer.name}"] if layer.name else []
    if layer.inputs:
        sentences.append(f"It reads {' and '.join(layer.inputs)}")
    if layer.tied_to:
        original = next(other for other in model.nodes if other.layer.name == layer.tied_to)
        sentences.append(f"Its parameters repeat those of the sheet Layer {original.number}")
    return "".join(f". {sentence}" for sentence in sentences)
