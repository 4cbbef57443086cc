"""One set of index equations in every form, each derived on first use."""

from __future__ import annotations

from functools import cached_property

from sympy import Symbol

from chalknet.ir.axes import Axis, Index, Size, create_size_symbol
from chalknet.ir.equations import Equation, Equations, collect_axes
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.selection import CausalMask
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex
from chalknet.ir.sums import IndexSum, KroneckerDelta, PaddedEntry
from chalknet.ir.tangents import get_variable_subscripts
from chalknet.ir.tensors import Entry
from chalknet.model.training.losses import is_typed_loss
from chalknet.passes.batch import batch_equations
from chalknet.passes.matrix_forms.matrix_notation import has_matrix_notation
from chalknet.passes.matrix_forms.typed_vectorization import vectorize_typed_equation
from chalknet.passes.matrix_forms.vectorize import vectorize_equation
from chalknet.passes.rewrites import absorb_bias

_OUTPUT_ROLES = (Role.PRE_ACTIVATION, Role.ACTIVATION, Role.PREDICTION)


class Forms:
    """Index equations for one example, and their compiled forms in one layout."""

    def __init__(self, source: Equations, layout: Layout, batch_size: Size | None = None) -> None:
        #: The equations as given, independent of the layout.
        self.source = source
        self.layout = layout
        self.batch_axis = Axis("m", batch_size or _choose_batch_symbol(source), "example")

    @cached_property
    def single(self) -> Equations:
        """z[i] = Σ_j w[i, j] x[j] + b[i]"""
        return absorb_bias(self.source) if self.layout.absorbed else self.source

    @cached_property
    def batch(self) -> Equations:
        """z[e, i] = Σ_j w[i, j] x[e, j] + b[i]"""
        return batch_equations(self.single, self.batch_axis)

    @cached_property
    def dot_products(self) -> Equations:
        """z[i] = w[i, :] · x + b[i]"""
        return tuple(vectorize_dot_products(equation, self.layout) for equation in self.single)

    @cached_property
    def batch_dot_products(self) -> Equations:
        return tuple(vectorize_dot_products(equation, self.layout) for equation in self.batch)

    @cached_property
    def vectors(self) -> Equations:
        """z = W x + b"""
        return tuple(map(self._vectorize_for_display, self.single))

    @cached_property
    def per_example_vectors(self) -> Equations:
        """z[e] = W x[e] + b"""
        return tuple(self._vectorize_for_display(e, e.tensor.is_batched) for e in self.batch)

    @cached_property
    def matrices(self) -> Equations:
        """Z = W X + b"""
        return tuple(map(self._vectorize_for_display, self.batch))

    @cached_property
    def arrays(self) -> tuple[Scan, ...]:
        """The form for array code, in which only a recurrence keeps an index."""
        return tuple(_vectorize_scan(scan, self.layout) for scan in group_scans(self.single))

    @cached_property
    def batch_arrays(self) -> tuple[Scan, ...]:
        return tuple(_vectorize_scan(scan, self.layout) for scan in group_scans(self.batch))

    @cached_property
    def _typed_loss_layers(self) -> set[Size | None]:
        """The numbers of the layers whose outputs a typed loss reads."""
        losses = (e for e in self.source if e.tensor.layer is None or e.tensor.role is Role.LOSS)
        typed = (e for e in losses if e.tensor.base is None and _is_typed(e))
        operands = (operand for equation in typed for operand in equation.operands)
        return {operand.layer for operand in operands if operand.role in _OUTPUT_ROLES}

    def _vectorize_for_display(self, equation: Equation, each_example: bool = False) -> Equation:
        """A typed loss's gradients are typed too, though all their tensors may be built in."""
        variable = equation.tensor.root
        is_by_output = equation.tensor.role is Role.GRADIENT and variable.role in _OUTPUT_ROLES
        has_typed_loss = is_by_output and variable.layer in self._typed_loss_layers
        if has_typed_loss and not _has_built_in_operation(equation):
            return _vectorize_typed(equation, self.layout, each_example)
        return vectorize_for_display(equation, self.layout, each_example)


def vectorize_dot_products(equation: Equation, layout: Layout) -> Equation:
    """Return the equation of one entry, with its sums as dot products where they are."""
    if not _has_vector_operands(equation) or equation.tensor.role is Role.LAPLACIAN:
        return equation
    if _is_typed(equation):
        kept_indices = frozenset((*_select_stepwise_indices(equation), *equation.indices))
        return vectorize_typed_equation(equation, layout, kept_indices, allows_columns=True)
    kept = _select_printed_indices(equation, each_example=False).union(equation.indices)
    dot_product = vectorize_equation(equation, layout, kept.__contains__)
    return dot_product if has_matrix_notation(dot_product.value) else equation


def _has_vector_operands(equation: Equation) -> bool:
    """False for sums over windows, masks and lookups, which aren't dot products."""
    has_window = any(index.axis.kind == "window" for index in find_nodes(equation.value, Index))
    has_lookup = any(delta.has(Entry) for delta in find_nodes(equation.value, KroneckerDelta))
    return not (
        has_window or has_lookup or any(side.has(FlatIndex, CausalMask) for side in equation)
    )


def _vectorize_scan(scan: Scan, layout: Layout) -> Scan:
    def is_step(index: Index) -> bool:
        return bool(index == scan.step)

    equations = (vectorize_equation(equation, layout, is_step) for equation in scan.equations)
    return scan._replace(equations=tuple(equations))


def vectorize_for_display(
    equation: Equation, layout: Layout, each_example: bool = False
) -> Equation:
    """Return the matrix form if textbooks have a notation for it, and else the index form."""
    if equation.tensor.role in (Role.TANGENT, Role.LAPLACIAN):
        return _vectorize_input_derivative(equation, layout)
    if equation.value == 0:  # The gradient of a parameter that the loss doesn't depend on.
        kept = _select_printed_indices(equation, each_example)
        return vectorize_equation(equation, layout, kept.__contains__)._replace(
            value=equation.value
        )
    if _is_typed(equation):
        return _vectorize_typed(equation, layout, each_example)
    kept = _select_printed_indices(equation, each_example)
    matrix_form = vectorize_equation(equation, layout, kept.__contains__)
    return matrix_form if has_matrix_notation(matrix_form.value) else equation


def vectorize_loss_gradient(equation: Equation, layout: Layout) -> Equation:
    """A typed loss's gradient has a typed equation's notation, even if it reads no typed tensor."""
    if equation.value == 0 or _has_built_in_operation(equation):
        return vectorize_for_display(equation, layout)
    return _vectorize_typed(equation, layout, each_example=False)


def _vectorize_input_derivative(equation: Equation, layout: Layout) -> Equation:
    """∂z/∂x[p] = W ∂a/∂x[p] is a vector for each p. A column w[:, p] has no such notation."""
    entries = [entry for side in equation for entry in find_nodes(side, Entry)]
    directions = {p for entry in entries for p in get_variable_subscripts(entry)}
    others = (s for e in entries for s in e.subscripts[: len(e.tensor.root.axes)])
    if equation.value.has(KroneckerDelta) or any(s.has(*directions) for s in others):
        return equation
    kept = directions | _select_printed_indices(equation, each_example=False)
    if _is_typed(equation) and equation.value != 0:
        kept = directions | _select_stepwise_indices(equation)
        return vectorize_typed_equation(equation, layout, frozenset(kept))
    matrix_form = vectorize_equation(equation, layout, kept.__contains__)
    if equation.value == 0:
        return matrix_form._replace(value=equation.value)
    return matrix_form if has_matrix_notation(matrix_form.value) else equation


def _vectorize_typed(equation: Equation, layout: Layout, each_example: bool) -> Equation:
    examples = equation.indices[:1] if each_example else ()
    kept = frozenset((*_select_stepwise_indices(equation), *examples))
    return vectorize_typed_equation(equation, layout, kept)


def _is_typed(equation: Equation) -> bool:
    """Whether `equation` is a typed one, or derives from one, and has no built-in operation."""
    if equation.tensor.role is Role.LOSS:
        is_typed = is_typed_loss(equation) or any(t.is_typed for t in equation.operands)
    else:
        # A built-in layer may read a typed layer's output.
        operands = (operand for operand in equation.operands if operand.role is not Role.ACTIVATION)
        is_typed = any(tensor.is_typed for tensor in (equation.tensor, *operands))
    return is_typed and not _has_built_in_operation(equation)


def _has_built_in_operation(equation: Equation) -> bool:
    """Windows, flattening, concatenation and an absorbed bias have a notation of their own."""
    if any(side.has(FlatIndex, PaddedEntry) for side in equation):
        return True
    if equation.value.has(ShiftedIndex):
        return all(map(_is_block, find_nodes(equation.value, Entry))) and not _sums_entries(
            equation
        )
    return any(index.axis.kind == "window" for index in find_nodes(equation.value, Index))


def _is_block(entry: Entry) -> bool:
    """Whether each subscript is an index of its own, or that index shifted to a segment."""
    indices = [s.index if isinstance(s, ShiftedIndex) else s for s in entry.subscripts]
    return len({index for index in indices if isinstance(index, Index)}) == len(indices)


def _sums_entries(equation: Equation) -> bool:
    """Whether a sum is no matrix product, so that `vectorize` would need a vector of ones."""
    return any(not node.body.is_Mul for node in find_nodes(equation.value, IndexSum))


def _select_stepwise_indices(equation: Equation) -> set[Index]:
    """A recurrence is written one step at a time."""
    if not any(tensor.is_stepwise for tensor in (equation.tensor, *equation.operands)):
        return set()
    indices = (index for side in equation for index in find_nodes(side, Index))
    return {index for index in indices if index.axis.kind == "step"}


def _select_printed_indices(equation: Equation, each_example: bool) -> set[Index]:
    """A matrix has two axes, so channels, heads and some steps and examples stay indices."""
    tensors = (equation.tensor, *equation.operands)
    kinds = {"channel", "head"}
    layer_outputs = (Role.ACTIVATION, Role.HIDDEN_STATE)
    internal = (operand for operand in equation.operands if operand.role not in layer_outputs)
    if any(tensor.is_stepwise for tensor in (equation.tensor, *internal)):
        kinds.add("step")
    if each_example or any(tensor.is_batched and len(tensor.axes) > 2 for tensor in tensors):
        kinds.add("example")
    indices = {index for side in equation for index in find_nodes(side, Index)}
    for side in equation:
        for flat_index in find_nodes(side, FlatIndex):
            indices.difference_update(flat_index.parts)
    return {index for index in indices if index.axis.kind in kinds}


def _choose_batch_symbol(equations: Equations) -> Symbol:
    """Return a symbol for the batch size that no axis uses as its size."""
    sizes = {axis.last for axis in collect_axes(equations).values()}
    candidates = map(create_size_symbol, ("m", "N", "M", "B", "m_0"))
    return next(
        (symbol for symbol in candidates if symbol not in sizes), create_size_symbol("batch")
    )
