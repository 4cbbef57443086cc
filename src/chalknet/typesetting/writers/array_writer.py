"""Matrix expressions as boxes: by name, as `W x + b`, or with the entries written out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import sympy
from sympy import Expr

from chalknet.ir.array_nodes import Iota
from chalknet.ir.axes import Axis, Index
from chalknet.ir.matrices import (
    ArrayNode,
    Axes,
    AxisCall,
    Broadcast,
    IdentityMatrix,
    MatMul,
    NormPower,
    OuterProduct,
    Prepend,
    ReduceSum,
    Slice,
    TraceProduct,
    Transpose,
    get_axes,
)
from chalknet.ir.nodes import Payload
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta
from chalknet.ir.tensors import Entry
from chalknet.passes.expand import expand_slice
from chalknet.typesetting.layout.boxes import (
    COMMA,
    HADAMARD,
    THIN_SPACE,
    TIMES,
    TRANSPOSE,
    Box,
    EntryBox,
    EntryOrigin,
    FractionBox,
    Grid,
    Letter,
    Numeral,
    Operator,
    OperatorName,
    Row,
    Space,
    Underbrace,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.layout.numerals import PrintedNumber
from chalknet.typesetting.notations.symbol_table import Occurrence
from chalknet.typesetting.writers.grid_writer import GridWriter
from chalknet.typesetting.writers.indices import get_example_index
from chalknet.typesetting.writers.named_operations import typeset_named_operation, typeset_one_hot
from chalknet.typesetting.writers.norms import is_norm, typeset_diagonal, typeset_norm
from chalknet.typesetting.writers.scalar_writer import (
    ATOM_BINDING,
    POWER_BINDING,
    PREFIX_BINDING,
    PRODUCT_BINDING,
    BoxFragment,
    attach_superscript,
)

ONES_VECTOR = BoxFragment(Letter("1", "bold"))

#: Whether a vector is printed as a row or as a column.
Orientation: TypeAlias = Literal["rows", "columns"]


def _transpose_fragment(fragment: BoxFragment) -> BoxFragment:
    return BoxFragment(attach_superscript(fragment, TRANSPOSE))


def _is_plain_product(node: Expr) -> bool:
    """Whether `node` is a matrix product of symbols that are not gradients, or one such symbol."""
    if isinstance(node, MatMul | Transpose):
        return all(map(_is_plain_product, node.args))
    if not isinstance(node, Slice):
        return False
    return node.tensor.base is None and len(node.tensor.symbol.partition("_")[0]) <= 1


@dataclass
class ArrayWriter(GridWriter):
    def typeset_symbol(self, entry: Expr) -> Box:
        if isinstance(entry, Slice):
            return self._typeset_slice(entry).box
        return self._attach_origin(super().typeset_symbol(entry), is_number=False)

    def typeset_number(self, number: PrintedNumber, entry: Entry | None = None) -> BoxFragment:
        fragment = super().typeset_number(number, entry)
        unsigned_box = fragment.unsigned_box and self._attach_origin(fragment.unsigned_box, True)
        return fragment._replace(
            box=self._attach_origin(fragment.box, True), unsigned_box=unsigned_box
        )

    @cached_property
    def origin(self) -> EntryOrigin:
        return EntryOrigin(self.symbols, self.value)

    def _attach_origin(self, box: Box, is_number: bool) -> Box:
        if not isinstance(box, EntryBox):
            return box
        return EntryBox(box.body, box.entry, box.colour, self.origin, is_number)

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        if isinstance(node, KroneckerDelta) and node.has(Iota):
            return typeset_one_hot(self, node)
        if is_norm(node):
            return typeset_norm(self, node)
        if not isinstance(node, ArrayNode):
            return super().typeset_fragment(node)
        match node:
            case Slice():
                return self._typeset_slice(node)
            case Transpose():
                return self._typeset_transposed(node.args[0])
            case AxisCall():
                return self._typeset_activation(node)
            case IdentityMatrix():
                letter = self.symbols.allocation.identity_letter
                return BoxFragment(Letter(letter, self.symbols.notation.face))
            case MatMul():
                return self._typeset_inner_product(*node.args)
            case OuterProduct():
                column = self.typeset_oriented(node.args[0], "columns")
                return self.typeset_matmul(column, self.typeset_oriented(node.args[1], "rows"))
            case Broadcast():
                return self._typeset_broadcast(node)
            case TraceProduct():
                return self._typeset_trace(node.args[0].args[0])
            case ReduceSum():
                return self._typeset_reduce_sum(node)
            case Prepend():
                return self._typeset_prepend(node)
        return typeset_named_operation(self, node)

    def _get_orientation(self, node: Expr) -> Orientation | None:
        """Return the orientation in which `typeset_fragment` prints a vector; None for other ranks.

        A vector of one value per example runs in the direction of the batch's example axis.
        """
        axes = get_axes(node)
        if len(axes) != 1:
            return None
        if axes[0].kind != "example":
            return self.symbols.notation.vectors
        return "rows" if self.symbols.notation.examples == "columns" else "columns"

    def typeset_oriented(self, node: Expr, orientation: Orientation) -> BoxFragment:
        """Typeset a vector as a row or a column, whatever the notation. A matrix is unchanged."""
        if self._get_orientation(node) in (None, orientation):
            return self.typeset_fragment(node)
        if isinstance(node, ReduceSum) and not self._get_sum_sign_index(node):
            return self._multiply_by_ones(node, orientation)
        return self._typeset_transposed(node)

    def _typeset_inner_product(self, left: Expr, right: Expr) -> BoxFragment:
        sides = self.typeset_oriented(left, "rows"), self.typeset_oriented(right, "columns")
        is_compact = self.typed_order and self.shows_array_names and not self.labelled
        if is_compact and all(map(_is_plain_product, (left, right))):  # AXW, not A XW
            left_box, right_box = (side.parenthesize_below(PRODUCT_BINDING) for side in sides)
            box = build_row(left_box, Space(0, is_breakable=True), right_box)
            return BoxFragment(box, PRODUCT_BINDING)
        return self.typeset_matmul(*sides)

    def _typeset_trace(self, product: Expr) -> BoxFragment:
        """The entries of A ⊙ B sum to tr(AᵀB), and those of Aᵀ ⊙ B or A ⊙ Bᵀ to tr(AB)."""
        (left, right), _ = self._order_factors(product)
        if isinstance(left, Transpose):
            left = left.args[0]
        elif isinstance(right, Transpose):
            right = right.args[0]
        else:
            left = Transpose(left)
        return self.typeset_call(OperatorName("tr"), MatMul(left, right))

    def _typeset_transposed(self, node: Expr) -> BoxFragment:
        if isinstance(node, Slice):
            return self._typeset_slice(node, is_transposed=True)
        return _transpose_fragment(self._typeset_script_base(node))

    def _typeset_slice(self, array: Slice, is_transposed: bool = False) -> BoxFragment:
        name = self._typeset_slice_name(array)
        if is_transposed:
            name = _transpose_fragment(name)
        if (self.span is None and not self.labelled) or len(array.axes) > 2:
            return name
        swaps_axes = (self._get_orientation(array) == "rows") != is_transposed
        axes = array.axes[::-1] if is_transposed else array.axes
        shape = self.typeset_shape(axes, swaps_axes and len(axes) == 1)
        if self.span is None:
            return BoxFragment(Underbrace(name.box, shape))
        entries = expand_slice(array, self.span)
        entries = entries.reshape(len(entries), -1)
        grid = self.typeset_grid(entries.T if swaps_axes else entries)
        label = build_row(name.box, Space(0.25), enclose_in_delimiters(shape))
        return BoxFragment(Underbrace(grid, label) if self.labelled else grid)

    def typeset_shape(self, axes: Axes, is_row: bool) -> Box:
        """Typeset rows × columns. A vector is one column, unless `is_row`."""
        sizes = [
            self.typeset_fragment(sympy.S(axis.size)).parenthesize_below(PRODUCT_BINDING)
            for axis in axes
        ]
        if is_row:
            sizes.insert(0, Numeral("1"))
        elif len(sizes) < 2:
            sizes.append(Numeral("1"))
        return join_boxes(TIMES, sizes)

    def _typeset_slice_name(self, array: Slice) -> BoxFragment:
        tensor = array.tensor
        indices = array.entry.subscripts
        axes = self.get_subscript_axes(tensor)
        free_axes = [axis for axis in axes if isinstance(indices[axis], Payload)]
        subscripts = [self.typeset_subscript(indices[a]) for a in axes if a not in free_axes]
        if self.typed_order and tensor.role is not Role.TANGENT:
            subscripts = self._mark_leading_axes(array, subscripts)
        if any(indices[axis].value.first != tensor.axes[axis].first for axis in free_axes):
            # An augmented matrix without its bias column: Θ[:, 1:].
            colon = Operator(":")
            ranges = (
                colon if tensor.axes[a].first else build_row(Numeral("1"), colon) for a in axes
            )
            subscripts = [join_boxes(COMMA, ranges)]
        is_one_example = tensor.is_batched and not isinstance(indices[0], Payload)
        example = self.typeset_expression(indices[0]) if is_one_example else None
        box = self.symbols.format_tensor(
            Occurrence(tensor, self.typeset_expression, subscripts, example, len(array.axes))
        )
        precedence = POWER_BINDING if isinstance(box, Row | FractionBox) else ATOM_BINDING
        return BoxFragment(EntryBox(box, array.entry, origin=self.origin), precedence)

    def _mark_leading_axes(self, array: Slice, subscripts: list[Box]) -> list[Box]:
        """W_i is row i. A column needs a colon for the axis before it: W_{:,j}."""
        indices, tensor = array.entry.subscripts, array.tensor
        axes = self.get_subscript_axes(tensor)
        is_fixed = [not isinstance(indices[axis], Payload) for axis in sorted(axes)]
        if is_fixed == sorted(is_fixed, reverse=True):
            return subscripts
        boxes = (
            Operator(":") if isinstance(indices[a], Payload) else self.typeset_subscript(indices[a])
            for a in axes
        )
        return [join_boxes(COMMA, boxes)]

    def _typeset_prepend(self, node: Prepend) -> BoxFragment:
        array, axis, constant = node.args[:3]
        is_vector = len(node.axes) == 1
        first = self.typeset_expression(constant) if is_vector else Letter(str(constant), "bold")
        rest = self.typeset_expression(array)
        is_vertical = axis == 0 and self._get_orientation(node) != "rows"
        return BoxFragment(Grid(((first,), (rest,)) if is_vertical else ((first, rest),)))

    def _typeset_broadcast(self, node: Broadcast) -> BoxFragment:
        """A broadcast over examples, or of a bias, is implicit. Others are products with ones."""
        vector = node.args[0]
        new_axis = node.args[2].value
        if not get_axes(vector):
            ones = self._typeset_ones(self.symbols.notation.vectors, new_axis)
            return self.typeset_matmul(self.typeset_fragment(vector), ones)
        repeats_rows = node.args[1] == 0
        orientation: Orientation = "rows" if repeats_rows else "columns"
        fragment = self.typeset_oriented(vector, orientation)
        is_bias = isinstance(vector, Slice) and (
            vector.tensor.role is Role.BIAS or vector.tensor.is_typed
        )
        if isinstance(vector, ReduceSum):
            fragment = self._multiply_by_ones(vector, orientation)
        elif new_axis.kind == "example" or is_bias:
            return fragment
        elif scalars := [factor for factor in sympy.Mul.make_args(vector) if not get_axes(factor)]:
            scale = sympy.Mul(*scalars)  # ½ 1 v, not 1 ½ v
            return self.typeset_fragment(scale * Broadcast(vector / scale, *node.args[1:]))
        if repeats_rows:
            return self.typeset_matmul(self._typeset_ones("columns", new_axis), fragment)
        return self.typeset_matmul(fragment, self._typeset_ones("rows", new_axis))

    def _typeset_ones(self, orientation: Orientation, axis: Axis) -> BoxFragment:
        if self.span is None:
            is_transposed = orientation != self.symbols.notation.vectors
            return _transpose_fragment(ONES_VECTOR) if is_transposed else ONES_VECTOR
        if orientation == "columns":
            return self.typeset_ones_grid(self.span(axis), [1])
        return self.typeset_ones_grid([1], self.span(axis))

    def _multiply_by_ones(self, node: ReduceSum, orientation: Orientation | None) -> BoxFragment:
        """Typeset a sum along one axis as a product with ones, with a result in `orientation`."""
        array = node.args[0]
        position = int(node.args[1])
        if node.axes:
            has_ones_first = orientation == "rows"
            is_transposed = position != (0 if has_ones_first else 1)
            operand = (
                self._typeset_transposed(array) if is_transposed else self.typeset_fragment(array)
            )
        else:
            # The sum of a matrix's entries is 1ᵀ A 1, in whichever order the axes are summed.
            has_ones_first = not (isinstance(array, ReduceSum) and array.args[1] == 0)
            operand = self.typeset_oriented(array, "columns" if has_ones_first else "rows")
        axis = get_axes(array)[position]
        if has_ones_first:
            return self.typeset_matmul(self._typeset_ones("rows", axis), operand)
        return self.typeset_matmul(operand, self._typeset_ones("columns", axis))

    def _get_sum_sign_index(self, node: ReduceSum) -> Index | None:
        """Return the example index if `node` is printed with Σ rather than a vector of ones."""
        return get_example_index(node) if self.shows_array_names else None

    def _typeset_reduce_sum(self, node: ReduceSum) -> BoxFragment:
        array = node.args[0]
        if array.is_Pow and array.exp == 2 and not node.axes:
            return self._typeset_inner_product(array.base, array.base)
        example = self._get_sum_sign_index(node)
        if example is None:
            return self._multiply_by_ones(node, self._get_orientation(node))
        if example not in self.index_letters:
            self.assign_index_letters([node])
        entry = array.tensor[(example, *array.entry.subscripts[1:])]
        order = [axis for axis in array.order if axis != 0]
        term = Slice(entry, sympy.Tuple(*order)) if order else entry
        return self.typeset_index_sum(example, self.typeset_fragment(term))

    def _typeset_power(self, base: Expr, exponent: Expr) -> BoxFragment:
        """An array's power is elementwise, which A² would not be."""
        if not get_axes(base):
            return super()._typeset_power(base, exponent)
        if exponent == sympy.S.Half and self.typed_order:
            return super()._typeset_power(base, exponent)
        if exponent == 2 and (isinstance(base, Slice) or not self.typed_order):
            return self.typeset_factors([base, base])
        superscript = build_row(Operator("⊙"), self.typeset_expression(exponent))
        return BoxFragment(attach_superscript(self._typeset_script_base(base), superscript))

    def _typeset_product(self, node: Expr) -> BoxFragment:
        """As a factor, a quotient of arrays needs brackets: W (x ⊘ s) is not (W x) ⊘ s."""
        fragment = super()._typeset_product(node)
        divisors = (f.base for f in sympy.Mul.make_args(node) if f.is_Pow and f.exp.is_negative)
        if any(map(get_axes, divisors)):
            return fragment._replace(precedence=min(fragment.precedence, PREFIX_BINDING))
        return fragment

    def _has_leading_divisor(self, node: Expr, divisors: Sequence[Expr]) -> bool:
        """Only a scalar divisor may lead: a leading 1 ⊘ A would read as a matrix product."""
        return not any(map(get_axes, divisors)) and super()._has_leading_divisor(node, divisors)

    def _typeset_fraction(
        self, factors: Sequence[Expr], divisors: Sequence[Expr], is_small: bool
    ) -> Box:
        if not any(map(get_axes, divisors)):
            return super()._typeset_fraction(factors, divisors, is_small)
        sides = map(self.typeset_factors, (factors, divisors))
        return join_boxes(
            Operator("⊘", "binary"), (side.parenthesize_below(POWER_BINDING) for side in sides)
        )

    def typeset_factors(
        self, nodes: Sequence[Expr], leading: BoxFragment | None = None
    ) -> BoxFragment:
        arrays = [node for node in nodes if get_axes(node)]
        if not arrays:
            has_inner_product = any(isinstance(node, MatMul) for node in nodes[:-1])
            if self.typed_order and has_inner_product:
                return self._typeset_scaled_array(nodes, leading)
            return super().typeset_factors(nodes, leading)
        if len(arrays) == 1:
            return self._typeset_scaled_array(nodes, leading)
        product = self._typeset_elementwise_product(arrays)
        scalars = [node for node in nodes if node not in arrays]
        if not scalars and leading is None:
            return product
        scale = super().typeset_factors(scalars, leading).parenthesize_below(PRODUCT_BINDING)
        box = build_row(scale, THIN_SPACE, product.parenthesize_below(PREFIX_BINDING))
        return BoxFragment(box, PREFIX_BINDING)

    def _typeset_scaled_array(
        self, nodes: Sequence[Expr], leading: BoxFragment | None
    ) -> BoxFragment:
        """A scalar factor that is an inner product gets brackets: (uᵀv) w."""
        if self.typed_order:
            nodes = sorted(nodes, key=lambda node: bool(get_axes(node)))
        scalars = (node for node in nodes if isinstance(node, ArrayNode) and not node.axes)
        inner_products = [
            node for node in scalars if not isinstance(node, NormPower | TraceProduct)
        ]
        if inner_products:
            if self.typed_order and (numbers := [node for node in nodes if node.is_number]):
                leading = super().typeset_factors(numbers, leading)
                nodes = [node for node in nodes if node not in numbers]
            items = [leading.box, THIN_SPACE] if leading else []
            items += map(enclose_in_sized_delimiters, map(self.typeset_expression, inner_products))
            leading = BoxFragment(build_row(*items), PRODUCT_BINDING)
            nodes = [node for node in nodes if node not in inner_products]
        return super().typeset_factors(nodes, leading)

    def _typeset_elementwise_product(self, arrays: Sequence[Expr]) -> BoxFragment:
        """Arrays multiply with ⊙. A vector that scales rows or columns is diag(v)."""
        scales = [
            a for a in arrays if isinstance(a, Broadcast) and a.args[2].value.kind != "example"
        ]
        operands = [
            self.typeset_fragment(a)
            for a in arrays
            if a not in scales and not isinstance(a, IdentityMatrix)
        ]
        product = operands[0] if operands else None
        if len(operands) > 1:
            boxes = (operand.parenthesize_below(POWER_BINDING) for operand in operands)
            product = BoxFragment(join_boxes(HADAMARD, boxes), PREFIX_BINDING)
        for scale in scales:
            diagonal = typeset_diagonal(self, scale.args[0])
            if product is None:
                product = diagonal
            elif scale.args[1] == 0:
                product = self.typeset_matmul(product, diagonal)
            else:
                product = self.typeset_matmul(diagonal, product)
        assert product is not None
        return product
