"""Hoisting of subexpressions that read no state, such as W x[t] + b, out of a recurrence's loop."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from sympy import Add, Expr, Mul

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Call, VectorCall
from chalknet.ir.nodes import ExpressionNode, find_nodes
from chalknet.ir.scans import group_scans
from chalknet.ir.tensors import Entry, Tensor
from chalknet.passes.optimization.auxiliaries import (
    Auxiliaries,
    Context,
    NodeRewrite,
    rewrite_equations,
    rewrite_operands,
)


def hoist_loop_invariants(equations: Equations) -> Equations:
    """Compute for all steps at once what has every index of its equation. That is faster."""
    return _rewrite_scans(equations, _create_invariant_rewrite, "hoisted")


def hoist_irregular_reads(equations: Equations) -> Equations:
    """Leave in each loop only reads of the steps t − 1, t and t + 1, as array code requires."""
    return _rewrite_scans(equations, _create_read_rewrite, "gathered")


def _rewrite_scans(
    equations: Equations,
    create_rewrite: Callable[[Index, Collection[Tensor], Auxiliaries], NodeRewrite],
    stem: str,
) -> Equations:
    result: list[Equation] = []
    for scan in group_scans(equations):
        if scan.step is None:
            result += scan.equations
            continue
        states = {equation.tensor for equation in scan.equations}
        create_for_scan = partial(create_rewrite, scan.step, states)
        result += rewrite_equations(scan.equations, create_for_scan, stem)
    return tuple(result)


def _reads_state(node: Expr, states: Collection[Tensor]) -> bool:
    return any(entry.tensor in states for entry in find_nodes(node, Entry))


def _create_invariant_rewrite(
    step: Index, states: Collection[Tensor], auxiliaries: Auxiliaries
) -> NodeRewrite:
    def hoist_operands(node: Expr, context: Context) -> Expr:
        if isinstance(node, Call):
            return rewrite_operands(node, context, hoist_operands)
        if not isinstance(node, Add | Mul):
            return node
        recurrent = [operand for operand in node.args if _reads_state(operand, states)]
        invariant = node.func(*(operand for operand in node.args if operand not in recurrent))
        if set(context.indices) <= invariant.free_symbols and not isinstance(invariant, Entry):
            invariant = auxiliaries.define_entry(invariant, context)
        return node.func(invariant, *(hoist_operands(operand, context) for operand in recurrent))

    return hoist_operands


def _create_read_rewrite(
    step: Index, states: Collection[Tensor], auxiliaries: Auxiliaries
) -> NodeRewrite:
    def is_irregular(node: Expr) -> bool:
        if isinstance(node, Entry):
            pairs = zip(node.subscripts, node.tensor.axes, strict=True)
            reads = [(s - step, axis.size) for s, axis in pairs if s.has(step)]
            return len(reads) > 1 or any(
                shift not in (-1, 0, 1) or size != step.axis.size for shift, size in reads
            )
        if isinstance(node, VectorCall) and node.output_index.has(step):
            return True
        return isinstance(node, ExpressionNode) and step in node.bound_indices

    def hoist_read(node: Expr, context: Context) -> Expr:
        if is_irregular(node) and not _reads_state(node, states):
            return auxiliaries.define_entry(node, Context(context.indices))
        return rewrite_operands(node, context, hoist_read)

    return hoist_read
