"""Roles for typed tensors, from the structure of their equations and never from their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sympy import Expr, Max, Piecewise, tanh

from chalknet.ir.axes import Index
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.functions import Application, Call, VectorCall
from chalknet.ir.nodes import ExpressionNode, find_nodes, rewrite_bottom_up
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, substitute_indices
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.activations import hyperbolic_tangent, identity
from chalknet.model.layers.dense import Dense
from chalknet.model.layers.scope import Scope


def assign_typed_roles(equations: Equations, inputs: Sequence[Tensor], scope: Scope) -> Equations:
    """Give each activation of a sum a pre-activation, and a dense layer the roles of one."""
    extractor = _PreActivationExtractor(scope, equations[-1].tensor)
    for target, value in equations:
        extractor.add_equation(Equation(target, rewrite_bottom_up(value, _name_tanh)))
    equations = _mark_only_pre_activation(tuple(extractor.equations))
    return _convert_to_dense(equations, inputs, scope) or equations


def _name_tanh(node: Expr) -> Expr | None:
    """As an activation, tanh has the derivative tanh′, which the code computes from the output."""
    if isinstance(node, tanh) and node.has(Entry):
        return hyperbolic_tangent()(node.args[0])
    return None


class _PreActivationExtractor:
    """h[i] = σ(Σ_j w[i, j] x[j]) becomes z[i] = Σ_j w[i, j] x[j] and h[i] = σ(z[i])."""

    def __init__(self, scope: Scope, output: Tensor) -> None:
        self._scope = scope
        self._output = output
        self.equations: list[Equation] = []

    def add_equation(self, equation: Equation) -> None:
        value = self._extract_from_node(equation.value, equation.indices, equation)
        self.equations.append(Equation(equation.target, value))

    def _extract_from_node(self, node: Expr, indices: tuple[Index, ...], source: Equation) -> Expr:
        """`indices` are those in scope at `node`, which is part of the equation `source`."""
        # Outside its case, a sum may be undefined.
        if isinstance(node, Piecewise) or not node.has(IndexSum):
            return node
        inner = (*indices, *node.bound_indices) if isinstance(node, ExpressionNode) else indices
        arguments = [self._extract_from_node(argument, inner, source) for argument in node.args]
        is_whole_value = node is source.value
        node = node.func(*arguments)
        if isinstance(node, VectorCall):
            z = self._define_tensor(node.argument_at_output, indices, source, is_whole_value)
            argument = substitute_indices(z, {node.output_index: node.index})
            return node.func(node.args[0], argument, *node.args[2:])
        is_rectifier = isinstance(node, Max) and len(node.args) == 2 and node.args[0] == 0
        if isinstance(node, Call) or is_rectifier:
            z = self._define_tensor(node.args[1], indices, source, is_whole_value)
            return node.func(node.args[0], z)
        return node

    def _define_tensor(
        self, value: Expr, indices: tuple[Index, ...], source: Equation, is_whole_value: bool
    ) -> Expr:
        """Return the entry of a new pre-activation that equals `value`, if that has a sum."""
        indices = tuple(index for index in indices if index in value.free_symbols)
        reader = source.tensor
        steps = {i for i in source.indices if reader.is_stepwise and i.axis.kind == "step"}
        if not value.has(IndexSum) or not steps.issubset(indices):
            return value
        if previous := next((e for e in self.equations if _defines_unnamed(e, value)), None):
            return previous.target
        if not is_whole_value and not steps:
            indices = tuple(sorted(indices, key=lambda index: _get_last_position(index, value)))
        axes = [index.axis for index in indices]
        part = "" if is_whole_value and reader == self._output else reader.symbol or "a"
        name = f"z_{part}" if part else "z"
        taken = {equation.tensor.stem for equation in self.equations}
        while name in taken:
            part, name = _increment_part(part), f"z_{_increment_part(part)}"
        z = self._scope.create_tensor(Role.PRE_ACTIVATION, axes, part, reader.is_stepwise)
        if part:  # An id with the layer number last would be ambiguous after a digit.
            z = replace(z, id=f"z{z.layer}_{part}", stem=name)
        self.equations.append(Equation(replace(z, is_typed=True)[indices], value))
        return self.equations[-1].target


def _get_last_position(index: Index, value: Expr) -> int:
    """Return how late `index` occurs in an entry of `value`: −1 if it is the last subscript."""
    subscripts = (entry.subscripts for entry in find_nodes(value, Entry))
    return max((s.index(index) - len(s) for s in subscripts if index in s), default=0)


def _increment_part(part: str) -> str:
    """h becomes h2, and h2 becomes h3."""
    stem = part.rstrip("0123456789")
    return f"{stem or 'a'}{int(part[len(stem) :] or 1) + bool(stem)}"


def _defines_unnamed(equation: Equation, value: Expr) -> bool:
    return equation.tensor.is_implicit and equation.value == value


def _mark_only_pre_activation(equations: Equations) -> Equations:
    """If activations read just one named sum, its gradient is the layer's δ."""
    calls = (call for _, value in equations for call in find_nodes(value, Application))
    read = {call.argument.tensor for call in calls if isinstance(call.argument, Entry)}
    sums = [e.tensor for e in equations[:-1] if e.tensor in read and e.value.has(IndexSum)]
    if len(sums) != 1 or any(equation.tensor.is_implicit for equation in equations):
        return equations
    return _replace_tensors(equations, {sums[0]: replace(sums[0], role=Role.PRE_ACTIVATION)})


def _replace_tensors(equations: Equations, replacements: Mapping[Tensor, Tensor]) -> Equations:
    def replace_entry(node: Expr) -> Expr | None:
        if isinstance(node, Entry) and node.tensor in replacements:
            return replacements[node.tensor][node.subscripts]
        return None

    return tuple(Equation(*(rewrite_bottom_up(s, replace_entry) for s in e)) for e in equations)


def _convert_to_dense(
    equations: Equations, inputs: Sequence[Tensor], scope: Scope
) -> Equations | None:
    """Return the equations of `Dense` with the user's symbols, if `equations` compute the same."""
    affine, activation = equations[0], equations[-1]
    if len(inputs) != 1 or len(equations) > 2 or len(inputs[0].axes) != 1:
        return None
    if len(affine.indices) != 1 or affine.indices[0].axis.kind != "feature":
        return None
    (x,), (i,) = inputs, affine.indices
    parameters = sorted(set(affine.operands) - {x}, key=lambda tensor: -len(tensor.axes))
    ranks = [len(tensor.axes) if tensor.is_parameter else None for tensor in parameters]
    sums = find_nodes(affine.value, IndexSum)
    if ranks not in ([2], [2, 1]) or len(sums) != 1 or x.axes[0].kind != "feature":
        return None
    (w, *biases), j = parameters, sums[0].index
    if affine.value != IndexSum(w[i, j] * x[j], j) + sum(b[i] for b in biases):
        return None
    function = identity()
    if len(equations) == 2:
        if not isinstance(activation.value, Application) or len(activation.indices) != 1:
            return None
        function, (unit,) = activation.value.function, activation.indices
        if activation.value != function(affine.tensor[unit], along=unit):
            return None

    z, a = dense = Dense(i.axis.size, function, bias=bool(biases)).build_equations(inputs, scope)
    typed = {Role.WEIGHT: w, Role.BIAS: parameters[-1]}
    replacements = {
        tensor: replace(tensor, stem=typed[tensor.role].stem, symbol=typed[tensor.role].symbol)
        for tensor in z.operands
        if tensor != x
    }
    replacements[a.tensor] = replace(a.tensor, symbol=activation.tensor.symbol)
    if len(equations) == 2:
        replacements[z.tensor] = replace(z.tensor, symbol=affine.tensor.symbol)
    return _replace_tensors(dense, replacements)
