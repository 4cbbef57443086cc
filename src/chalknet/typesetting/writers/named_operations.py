"""The array operations that have a name or a sign: ⋆, maxpool, flatten, onehot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sympy import Expr, Integer

from chalknet.ir.array_nodes import (
    ArgMax,
    CausalMaskMatrix,
    Einsum,
    Gather,
    Iota,
    Lookup,
    ReduceMax,
    Reshape,
)
from chalknet.ir.axes import Axis, Size
from chalknet.ir.concatenation import Concatenate, Shift
from chalknet.ir.matrices import ArrayNode, ReduceSum, Slice
from chalknet.ir.nodes import UnknownNodeError, find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import KroneckerDelta
from chalknet.passes.expand import expand_entries
from chalknet.typesetting.layout.boxes import (
    COMMA,
    TIMES,
    TRANSPOSE,
    Box,
    Letter,
    Numeral,
    Operator,
    OperatorName,
    Scripts,
    Space,
    build_row,
    enclose_in_delimiters,
    join_boxes,
)
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters
from chalknet.typesetting.writers.block_operations import typeset_concatenation, typeset_shift
from chalknet.typesetting.writers.grid_writer import GridWriter
from chalknet.typesetting.writers.scalar_writer import (
    POWER_BINDING,
    PREFIX_BINDING,
    PRODUCT_BINDING,
    BoxFragment,
    attach_superscript,
)

CROSS_CORRELATION = Operator("⋆")


class _Margins(NamedTuple):
    """Along one axis of `size` entries: the zeros added at each end, or if negative, the crop."""

    before: int
    size: int
    after: int


def typeset_named_operation(writer: GridWriter, node: ArrayNode) -> BoxFragment:
    match node:
        case Einsum():
            return _typeset_einsum(writer, node)
        case ReduceMax():
            name = "argmaxpool" if isinstance(node, ArgMax) else "maxpool"
            return writer.typeset_call(OperatorName(name), node.args[0].args[0])
        case Concatenate():
            return typeset_concatenation(writer, node)
        case Shift():
            return typeset_shift(writer, node)
        case Reshape() if (image := node.upsampled_operand) is not None:
            return _typeset_block_operation(writer, "upsample", node.args[0].axes, image)
        case Reshape():
            operand = node.args[0]
            adds_axes = len(node.axes) > len(operand.axes)
            if any(axis.kind == "head" for axis in (*node.axes, *operand.axes)):
                name = "split" if adds_axes else "concat"
            else:
                name = "reshape" if adds_axes else "flatten"
            return writer.typeset_call(OperatorName(name), operand)
        case Lookup():
            one_hot = writer.typeset_call(OperatorName("onehot"), node.args[1])
            return writer.typeset_matmul(one_hot, writer.typeset_fragment(node.args[0]))
        case CausalMaskMatrix():
            return BoxFragment(_typeset_causal_mask(writer, node))
    raise UnknownNodeError(node, "the array writer")


def _list_block_sizes(axes: Sequence[Axis]) -> list[int]:
    """Return the sizes of the blocks, if `axes` are those of an image that is split into blocks."""
    return [int(axis.size) for axis in axes if axis.kind == "window"]


def _typeset_block_operation(
    writer: GridWriter, name: str, axes: Sequence[Axis], image: Expr
) -> BoxFragment:
    operator = Scripts(OperatorName(name), _typeset_per_axis(_list_block_sizes(axes)))
    return writer.typeset_call(operator, image)


def _typeset_causal_mask(writer: GridWriter, node: CausalMaskMatrix) -> Box:
    if writer.span is None or not isinstance(node.axes[0].last, int):
        return Letter(writer.symbols.allocation.mask_letter, writer.symbols.notation.face)
    steps = writer.span(node.axes[0])
    mask = expand_entries(node)
    return writer.typeset_grid(
        [[None if None in (t, u) else mask[t - 1, u - 1] for u in steps] for t in steps]
    )


def typeset_one_hot(writer: GridWriter, node: KroneckerDelta) -> BoxFragment:
    """Typeset [x[t] = v] as a matrix, or [t = T] as a vector."""
    iota, selector = sorted(node.args, key=lambda side: not side.has(Iota))
    argument = next(iter(find_nodes(selector, Slice)), selector)
    fragment = writer.typeset_call(OperatorName("onehot"), argument)
    is_transposed = not isinstance(iota, Iota) and iota.args[1] == 1
    return BoxFragment(attach_superscript(fragment, TRANSPOSE)) if is_transposed else fragment


def _typeset_einsum(writer: GridWriter, node: Einsum) -> BoxFragment:
    if node.has(KroneckerDelta):
        gradient, argmax = sorted(
            find_nodes(node, Slice), key=lambda s: s.tensor.role is Role.ARGMAX
        )
        return writer.typeset_call(OperatorName("unpool"), writer.typeset_list((gradient, argmax)))
    operands = list(zip(node.pattern.operands, node.operands, strict=True))
    windows = next((pair for pair in operands if isinstance(pair[1], Gather)), None)
    if windows is None:
        # It sums a kernel's entries, or reorders the axes of an array that is then reshaped.
        ((letters, array),) = operands
        if isinstance(array, Reshape) and _list_block_sizes(array.axes):
            return _typeset_block_operation(writer, "sumpool", array.axes, array.args[0])
        for axis in reversed(range(len(letters))):
            if letters[axis] not in node.pattern.result:
                array = ReduceSum(array, Integer(axis))
        return writer.typeset_fragment(array)
    kernel = next(
        (writer.typeset_fragment(pair[1]) for pair in operands if pair is not windows), None
    )
    return _typeset_correlation(writer, node, kernel, *windows)


def _typeset_correlation(
    writer: GridWriter,
    node: Einsum,
    kernel: BoxFragment | None,
    einsum_letters: str,
    windows: Gather,
) -> BoxFragment:
    """Typeset a sum over windows that read position (stride·r + dilation·u + c) / divisor.

    ⋆ is the valid cross-correlation, of size ⌊(n − k)/stride⌋ + 1, so padding and crops are
    explicit. Without `kernel`, the kernel is all ones.
    """
    gather_map = windows.gather_map
    image = windows.args[0]
    axes = dict(zip(gather_map.letters, gather_map.axes, strict=True))
    is_summed = {
        letter: einsum_letter not in node.pattern.result
        for letter, einsum_letter in zip(gather_map.letters, einsum_letters, strict=True)
    }
    strides, dilations, margins = [], [], []
    for subscript, axis in zip(gather_map.subscripts, image.axes, strict=True):
        terms = sorted(subscript.coefficients, key=lambda term: is_summed[term[0]])
        (position, stride), (offset, dilation) = terms
        lowest, highest = sorted((dilation, dilation * axes[offset].last))
        first_read = stride + lowest + subscript.constant
        last_read = stride * axes[position].last + highest + subscript.constant
        before = subscript.divisor - first_read
        needed = last_read - subscript.divisor * axis.last
        # ⋆ ignores up to `stride - 1` trailing entries: prefer symmetric padding, and then none.
        after = next(n for n in (max(before, 0), 0, needed) if needed <= n < needed + stride)
        strides.append(stride)
        dilations.append(dilation)
        margins.append(_Margins(before, subscript.divisor * (axis.last - 1) + 1, after))

    left = kernel or _typeset_ones_kernel(writer, [axes[c] for c in axes if is_summed[c]])
    if kernel and dilations[0] < 0:
        left = _apply_operator(OperatorName("flip"), left)
    left = _apply_spread([abs(dilation) for dilation in dilations], left)
    divisors = [subscript.divisor for subscript in gather_map.subscripts]
    right = _apply_spread(divisors, writer.typeset_fragment(image))
    right = _apply_crop(margins, _apply_padding(margins, right))
    star: Box = CROSS_CORRELATION
    if set(strides) != {1}:
        star = Scripts(star, _typeset_per_axis(strides))
    left_box, right_box = (side.parenthesize_below(POWER_BINDING) for side in (left, right))
    box = build_row(left_box, Space(0, True), Space(0.22), star, Space(0.22), right_box)
    return BoxFragment(box, PREFIX_BINDING if kernel else PRODUCT_BINDING)


def _typeset_ones_kernel(writer: GridWriter, axes: Sequence[Axis]) -> BoxFragment:
    if writer.span is None:
        return BoxFragment(
            Scripts(Letter("1", "bold"), _join_numerals((a.last for a in axes), TIMES))
        )
    spans = list(map(writer.span, axes))
    if len(spans) == 1:
        spans.insert(1 if writer.symbols.notation.vectors == "columns" else 0, [1])
    return writer.typeset_ones_grid(*spans)


def _apply_spread(steps: Sequence[int], operand: BoxFragment) -> BoxFragment:
    if set(steps) == {1}:
        return operand
    return _apply_operator(Scripts(OperatorName("spread"), _typeset_per_axis(steps)), operand)


def _apply_padding(margins: Sequence[_Margins], operand: BoxFragment) -> BoxFragment:
    """Return pad₁(X) for symmetric padding, and otherwise (before, after) for each axis."""
    widths = [(max(margin.before, 0), max(margin.after, 0)) for margin in margins]
    if not any(map(any, widths)):
        return operand
    if all(before == after for before, after in widths):
        subscript = _typeset_per_axis([before for before, _ in widths])
    else:
        subscript = join_boxes(COMMA, (enclose_in_delimiters(_join_numerals(w)) for w in widths))
    return _apply_operator(Scripts(OperatorName("pad"), subscript), operand)


def _apply_crop(margins: Sequence[_Margins], operand: BoxFragment) -> BoxFragment:
    """Return the padded array with the range first:last that each axis keeps, counted from 1."""
    if all(margin.before >= 0 and margin.after >= 0 for margin in margins):
        return operand
    ranges = (
        _join_numerals((1 - min(before, 0), max(before, 0) + size + after), Operator(":"))
        for before, size, after in margins
    )
    return _apply_operator(Scripts(OperatorName("crop"), join_boxes(COMMA, ranges)), operand)


def _apply_operator(name: Box, operand: BoxFragment) -> BoxFragment:
    """Unlike `typeset_call`, this allows no line break between the name and its operand."""
    return BoxFragment(build_row(name, enclose_in_sized_delimiters(operand.box)), POWER_BINDING)


def _typeset_per_axis(numbers: Sequence[int]) -> Box:
    """Typeset one number per axis, or a single number if all are equal."""
    return _join_numerals(numbers[:1] if len(set(numbers)) == 1 else numbers)


def _join_numerals(numbers: Iterable[Size], separator: Box = COMMA) -> Box:
    return join_boxes(separator, (Numeral(str(number)) for number in numbers))
