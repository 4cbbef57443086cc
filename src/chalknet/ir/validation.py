"""The checks that make a program valid: index ranges, free indices, assignment and acyclicity."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from sympy import Add, Basic, Expr

from chalknet.ir.axes import Axis, AxisLength, Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import ExpressionNode, InvalidProgramError, find_nodes
from chalknet.ir.scans import group_mutually_dependent
from chalknet.ir.selection import CausalMask, IndexMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, is_in_range
from chalknet.ir.sums import IndexSum, KroneckerDelta
from chalknet.ir.tensors import Entry, Tensor, TensorKind

#: Besides entries, SymPy's own arithmetic, and the nodes that bind an index.
_ELEMENTWISE_NODES = (Call, KroneckerDelta, CausalMask, FlatIndex, ShiftedIndex)


def _build_error(tensor: Tensor, cause: str) -> InvalidProgramError:
    location = f"layer {tensor.layer}: " if tensor.layer else ""
    return InvalidProgramError(f"{location}the equation for {_get_name(tensor)} {cause}.")


def _get_name(tensor: Tensor) -> str:
    return tensor.stem if tensor.stem and tensor.base is None else tensor.id


@lru_cache(maxsize=1 << 12)
def validate_equation(equation: Equation) -> None:
    """Validate what doesn't depend on other equations: the target, subscripts and index scopes."""
    target = equation.target
    if not isinstance(target, Entry):
        raise InvalidProgramError(f"the left side {target} is not an entry of a tensor.")
    if not all(isinstance(subscript, Index | FlatIndex) for subscript in target.subscripts):
        raise _build_error(target.tensor, "has a subscript on its left side that is not an index")
    if len(set(equation.indices)) < len(equation.indices):
        raise _build_error(target.tensor, "repeats an index on its left side")
    for side in equation:
        _validate_expression(side, frozenset(equation.indices), target.tensor)


def _validate_expression(node: Basic, scope: frozenset[Index], defined: Tensor) -> None:
    """`scope` holds the indices that are bound at `node`, in the equation for `defined`."""
    arguments = node.args
    match node:
        case Index() if node not in scope:
            raise _build_error(
                defined, f"uses the index {node}, which is free on its right side only"
            )
        case Entry():
            _validate_entry(node, defined)
        case IndexSum() | IndexMax():
            if rebound := scope.intersection(node.bound_indices):
                names = ", ".join(sorted(index.name for index in rebound))
                raise _build_error(
                    defined, f"reduces over the index {names}, which is already bound"
                )
            scope = scope.union(node.bound_indices)
        case VectorCall():
            _validate_expression(node.argument, scope | {node.index}, defined)
            arguments = (node.output_index,)
        case ExpressionNode() if not isinstance(node, _ELEMENTWISE_NODES):
            raise _build_error(defined, f"has a {type(node).__name__}, which is not an index form")
    for argument in arguments:
        _validate_expression(argument, scope, defined)


def _validate_entry(entry: Entry, defined: Tensor) -> None:
    name, axes = _get_name(entry.tensor), entry.tensor.axes
    if len(entry.subscripts) != len(axes):
        cause = f"gives {name} {len(entry.subscripts)} subscripts, but its rank is {len(axes)}"
        raise _build_error(defined, cause)
    for number, (subscript, axis) in enumerate(zip(entry.subscripts, axes, strict=True), 1):
        if problem := _describe_subscript_problem(subscript, axis, number):
            location = f"axis {number} of {name}, of size {axis.size}"
            raise _build_error(defined, f"has the subscript {subscript} on {location}, {problem}")


def _describe_subscript_problem(subscript: Expr, axis: Axis, axis_number: int) -> str | None:
    if isinstance(subscript, Index | FlatIndex | AxisLength):
        is_same_size = subscript.axis.size == axis.size
        return None if is_same_size else f"but that index ranges over {subscript.axis.size}"
    if isinstance(subscript, ShiftedIndex):
        return None
    if isinstance(subscript, Entry):
        return None if axis_number == 1 else "but only the first axis can be looked up by value"
    if subscript.is_number:
        is_valid = subscript.is_Integer and is_in_range(subscript, axis)
        return None if is_valid else "which is out of range"
    terms = (term.as_coeff_Mul() for term in Add.make_args(subscript))
    is_affine = all(c.is_Rational and (rest == 1 or isinstance(rest, Index)) for c, rest in terms)
    return None if is_affine else "which is not affine in the indices"


def validate_dataflow(
    declared: Sequence[Tensor], equations: Equations, outputs: Sequence[Tensor]
) -> None:
    """Every id is declared or assigned once, and every read is of such a tensor or a constant."""
    tensors: dict[str, Tensor] = {}
    for tensor in declared:
        if tensors.setdefault(tensor.id, tensor) != tensor:
            raise InvalidProgramError(f"two inputs or parameters have the id {tensor.id}.")
    for equation in equations:
        if equation.tensor.id in tensors:
            raise _build_error(equation.tensor, "assigns a tensor that already has a value")
        tensors[equation.tensor.id] = equation.tensor
    for equation in equations:
        for operand in equation.operands:
            if operand.kind is TensorKind.CONSTANT:
                tensors.setdefault(operand.id, operand)
            name = _get_name(operand)
            if operand.id not in tensors:
                raise _build_error(equation.tensor, f"reads {name}, which is never defined")
            if tensors[operand.id] != operand:
                raise _build_error(
                    equation.tensor, f"reads a {name} that differs from its definition"
                )
    for output in outputs:
        if tensors.get(output.id) != output:
            raise InvalidProgramError(f"the output {_get_name(output)} is never defined.")


def validate_scans(equations: Equations) -> None:
    """A tensor is read before its equation only at the adjacent step of a recurrence."""
    for group, is_cyclic in group_mutually_dependent(equations):
        if is_cyclic:
            _validate_scan(group)


def _validate_scan(group: Equations) -> None:
    pending = {equation.tensor for equation in group}
    members = frozenset(pending)
    shifts: set[Expr] = set()
    for equation in group:
        step = next((index for index in equation.indices if index.axis.kind == "step"), None)
        for entry in find_nodes(equation.value, Entry):
            if entry.tensor not in members:
                continue
            shift = _get_step_shift(entry, step)
            name = _get_name(entry.tensor)
            if shift not in (-1, 0, 1) or (shift == 0 and entry.tensor in pending):
                cause = f"reads {name} before it is computed. Only the adjacent step can be read"
                raise _build_error(equation.tensor, cause)
            shifts.add(shift)
            if shifts >= {-1, 1}:
                raise _build_error(
                    equation.tensor, "is in a recurrence that runs in both directions"
                )
        if step is None:
            raise _build_error(equation.tensor, "is inside a recurrence, but has no step index")
        pending.remove(equation.tensor)


def _get_step_shift(entry: Entry, step: Index | None) -> Expr | None:
    """Return the subscript on the axis of `step` minus `step`, or None without such an axis."""
    pairs = zip(entry.subscripts, entry.tensor.axes, strict=True)
    return next((s - step for s, axis in pairs if step is not None and axis == step.axis), None)
