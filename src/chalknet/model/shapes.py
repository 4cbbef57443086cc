"""The axes of one example: a vector, an image, a sequence or a row of token ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from sympy import Add

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Axis, Size
from chalknet.ir.tensors import Tensor

Shape: TypeAlias = tuple[Size, ...]
#: A "grid" is an image without a channel axis.
DataKind = Literal["vector", "image", "grid", "sequence", "tokens", "scalar"]

#: The names of an image's position axes, by their count.
POSITION_AXIS_NAMES = {1: ("length",), 2: ("rows", "columns")}
_DATA_KINDS_BY_FIRST_AXIS: dict[str, DataKind] = {"channel": "image", "position": "grid"}


def create_input_axes(
    shape: Sequence[Size], expected_kind: DataKind | None, suffix: str = ""
) -> tuple[Axis, ...]:
    """Return an input's axes, whose names end in `suffix`.

    `expected_kind` resolves the ambiguity of ranks 1 and 2.
    """
    axes = _create_axes(shape, expected_kind) if shape else ()
    return tuple(replace(axis, name=axis.name + suffix) for axis in axes)


def _create_axes(shape: Sequence[Size], expected_kind: DataKind | None) -> tuple[Axis, ...]:
    first, *rest = shape
    if not rest:
        return (Axis("steps", first, "step") if expected_kind == "tokens" else Axis("n0", first),)
    if len(rest) > 1 or expected_kind == "image":
        return Axis("n0", first, "channel"), *_create_position_axes(rest)
    if expected_kind == "grid":
        return _create_position_axes(shape)
    return Axis("steps", first, "step"), Axis("n0", rest[0])


def _create_position_axes(sizes: Sequence[Size]) -> tuple[Axis, ...]:
    pairs = zip(POSITION_AXIS_NAMES[len(sizes)], sizes, strict=True)
    return tuple(Axis(f"{name}0", size, "position") for name, size in pairs)


def get_data_kind(tensor: Tensor) -> DataKind:
    if not tensor.axes:
        return "scalar"
    first_axis = tensor.axes[0]
    if first_axis.kind == "step" and len(tensor.axes) > 1:
        return "sequence"
    if first_axis.kind == "step" and tensor.layer == 0:
        return "tokens"
    return _DATA_KINDS_BY_FIRST_AXIS.get(first_axis.kind, "vector")


def squeeze_shape(shape: Sequence[Size]) -> list[Size]:
    return [length for length in shape if length != 1]


def omits_unit_axes(actual: Shape, expected: Shape) -> bool:
    """Whether `actual` is `expected` without some of its axes of length 1."""
    return len(actual) < len(expected) and squeeze_shape(actual) == squeeze_shape(expected)


def format_shape(shape: Sequence[object]) -> str:
    sizes = [f"{size:,}" if isinstance(size, int) else str(size) for size in shape]
    if len(sizes) > 1:
        pairs = zip(sizes, shape, strict=True)
        sizes = [f"({text})" if isinstance(size, Add) else text for text, size in pairs]
    return " × ".join(sizes) or "scalar"


def require_data_kind(x: Tensor, kinds: Sequence[DataKind], requirement: str, remedy: str) -> None:
    kind = get_data_kind(x)
    if kind not in kinds:
        noun = {"image": "channels", "tokens": "token ids"}.get(kind, f"a {kind}")
        raise ChalknetError(
            f"{requirement}, but gets {noun} of shape {format_shape(x.shape)}. {remedy}"
        )


def require_sequence(x: Tensor, layer_name: str) -> None:
    remedy = "Give inputs as [steps, features], or start with an embedding."
    require_data_kind(x, ["sequence"], f"{layer_name} takes a sequence", remedy)


def require_features(x: Tensor, layer_name: str) -> None:
    """Raise unless the last axis of `x` holds features, as in a vector or a sequence."""
    requirement = f"{layer_name} takes a vector or a sequence"
    require_data_kind(x, ["vector", "sequence"], requirement, "Put a flatten layer before it.")
