"""Questions about the equations' form, as calculations: shapes, counts and coefficients.

The answers are derived from the equations, so an injected mistake gives the wrong answers too.
"""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add, Expr, Mul, S

from chalknet.exercises.calculations.calculation import Calculation
from chalknet.exercises.calculations.vectorized_evaluation import list_entries
from chalknet.ir.axes import Axis, Index, Size
from chalknet.ir.equations import Equation, Equations
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import UnrolledSum
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.topology import Topology
from chalknet.passes.unroll import unroll_equation


def _create_answer_tensor(
    name: str, layer: Size | None = None, axes: tuple[Axis, ...] = ()
) -> Tensor:
    """Its id is stored in worksheet directories, as the name of an answer."""
    tensor_id = name if layer is None else f"{name}{layer}"
    return Tensor(tensor_id, axes, TensorKind.INTERMEDIATE, stem=name, layer=layer)


TOTAL_PARAMETER_COUNT = _create_answer_tensor("parameters")


def create_shape_tensor(tensor: Tensor) -> Tensor:
    """Return the vector of the sizes of `tensor`, in storage order."""
    return _create_answer_tensor("size_" + tensor.id, None, (Axis("axes", len(tensor.axes)),))


def create_count_tensor(node: Node) -> Tensor:
    return _create_answer_tensor("parameters", node.number)


def list_own_parameters(node: Node) -> list[Tensor]:
    """A tied parameter counts for the layer that has it first."""
    return [parameter for parameter in node.parameters if parameter.layer == node.number]


def get_variable_sizes(model: Model) -> dict[str, Entry]:
    """Return by axis name the sizes that a variant may resample. Windows and skips couple sizes."""
    if not Topology(model).is_dense_chain:
        return {}
    outputs = (model.input, *(node.output for node in model.nodes if node.parameters))
    return {t.axes[0].name: Tensor.from_role(Role.LAYER_SIZE, t.layer)[()] for t in outputs}


def build_shape_calculation(model: Model, absorbed: bool) -> Calculation:
    """The shapes of the weights and the outputs, and the counts of parameters."""
    variable_sizes = get_variable_sizes(model)

    def get_size(axis: Axis) -> Expr:
        return variable_sizes.get(axis.name, S(axis.size))

    def build_node_equations(node: Node, equations: Equations) -> Iterator[Equation]:
        results = {equation.tensor for equation in node.equations}
        parameter_entries = {
            entry.tensor: entry
            for equation in equations
            if equation.tensor in results
            for entry in find_nodes(equation.value, Entry)
            if entry.tensor in list_own_parameters(node)
        }
        absorbs_bias = absorbed and node.find_tensor(Role.BIAS) in parameter_entries
        for tensor, entry in parameter_entries.items():
            pairs = zip(entry.subscripts, tensor.axes, strict=True)
            sizes = [get_size(s.axis if isinstance(s, Index) else axis) for s, axis in pairs]
            if absorbs_bias and tensor.role is Role.WEIGHT:
                sizes[-1] += 1
            if len(sizes) > 1:
                yield from map(Equation, list_entries(create_shape_tensor(tensor)), sizes)
        if not variable_sizes:
            targets = list_entries(create_shape_tensor(node.output))
            yield from map(Equation, targets, S(node.output.shape))
        if parameter_entries:
            count = Add(*(Mul(*map(get_size, tensor.axes)) for tensor in parameter_entries))
            yield Equation(create_count_tensor(node)[()], count)

    def unroll(equations: Equations) -> Iterator[Equation]:
        for node in model.nodes:
            yield from build_node_equations(node, equations)
        counts = [
            create_count_tensor(node)[()] for node in model.nodes if list_own_parameters(node)
        ]
        if len(counts) > 1:
            yield Equation(TOTAL_PARAMETER_COUNT[()], Add(*counts))

    return Calculation(model.equations, unroll)


def create_coefficient_entry(unit: int | Expr, source: int | Expr, node: Node) -> Entry:
    """Return the coefficient of input `source` in the pre-activation of `unit`. Input 0 is 1."""
    axes = node.output.axes[0], node.input.axes[0].with_zero_index()
    return _create_answer_tensor("coefficient", node.number, axes)[unit, source]


def build_coefficient_calculation(node: Node) -> Calculation:
    """The coefficients and the constant term of each pre-activation of a dense layer."""
    sources = list_entries(node.input)

    def unroll(equations: Equations) -> Iterator[Equation]:
        for target, value in unroll_equation(equations[0]):
            (unit,) = target.subscripts
            total = value.replace(UnrolledSum, Add)
            coefficients = {number: total.coeff(x) for number, x in enumerate(sources, 1)}
            if node.find_tensor(Role.BIAS):
                coefficients[0] = total.xreplace(dict.fromkeys(sources, S.Zero))
            for number, coefficient in coefficients.items():
                yield Equation(create_coefficient_entry(unit, number, node), coefficient)

    return Calculation(node.equations[:1], unroll)
