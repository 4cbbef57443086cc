"""A tensor of the source model, represented by the steps that compute it from the input.

Every step acts on each example independently. Reshapes and transposes record no step: they only
permute `flat_indices`, which determines the meaning of the next operation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chalknet import limits
from chalknet.errors import ChalknetError, format_count, quote_value
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing.formulas import SOFTMAX
from chalknet.importers.tracing.steps import (
    ActivationStep,
    AffineStep,
    Array,
    DataKind,
    ExampleSpec,
    LayerStep,
    LinearStep,
    TraceStep,
)
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.flatten import Flatten
from chalknet.model.shapes import format_shape

FlatIndices = NDArray[np.int_]


@dataclass(frozen=True, eq=False)
class TracedTensor:
    #: For each element of the tensor, its index in the flattened batch in chalknet's layout.
    flat_indices: FlatIndices
    spec: ExampleSpec
    input_spec: ExampleSpec
    steps: tuple[TraceStep, ...] = ()
    #: Whether the model's input layout may differ from the source's, as for channels-last images.
    is_input_reorderable: bool = False

    @staticmethod
    def create_input(shape: Sequence[int], batch_size: int) -> TracedTensor:
        spec = ExampleSpec("vector", (math.prod(shape) // batch_size,))
        return TracedTensor(create_flat_indices(shape), spec, spec)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.flat_indices.shape

    @property
    def example_size(self) -> int:
        return self.spec.element_count

    @property
    def batch_size(self) -> int:
        return self.flat_indices.size // self.example_size

    @property
    def is_input_kind_unknown(self) -> bool:
        """Whether every step so far is element-wise, and so accepts any kind of input."""
        return self.spec.kind == "vector" and all(
            isinstance(step, AffineStep)
            or (isinstance(step, ActivationStep) and step.formula != SOFTMAX)
            for step in self.steps
        )

    @property
    def is_contiguous(self) -> bool:
        return np.array_equal(self.flat_indices, create_flat_indices(self.shape))

    def find_steps_after(self, ancestor: TracedTensor) -> tuple[TraceStep, ...] | None:
        """Return the steps that compute this tensor from `ancestor`, or None if it is not one."""
        step_count = len(ancestor.steps)
        return self.steps[step_count:] if self.steps[:step_count] == ancestor.steps else None

    def append_step(self, step: TraceStep) -> TracedTensor:
        return replace(self, steps=(*self.steps, step))

    def append_layer_step(
        self, step: LinearStep | LayerStep, flat_indices: FlatIndices | None = None
    ) -> TracedTensor:
        """Return the output of `step`, which is contiguous unless `flat_indices` is passed."""
        if flat_indices is None:
            flat_indices = create_flat_indices((self.batch_size, *step.output_spec.shape))
        return replace(self.append_step(step), spec=step.output_spec, flat_indices=flat_indices)

    def with_shape(self, shape: Iterable[int]) -> TracedTensor:
        return replace(self, flat_indices=self.flat_indices.reshape(tuple(shape)))

    def move_axis(self, source: int, destination: int) -> TracedTensor:
        return replace(self, flat_indices=np.moveaxis(self.flat_indices, source, destination))

    def with_input_kind(self, kind: DataKind, shape: Sequence[int]) -> TracedTensor:
        """Set the input's kind and shape, unless an earlier step has determined them."""
        spec = ExampleSpec(kind, tuple(shape))
        return replace(self, spec=spec, input_spec=spec) if self.is_input_kind_unknown else self

    def require_layout(self, kind: DataKind, operation: str, fix: str) -> TracedTensor:
        """Return the tensor as a batch-first, contiguous `kind`, or raise for `operation`."""
        is_batch_first = self.shape[0] == self.batch_size
        order = self.find_chunk_permutation(self.example_size) if is_batch_first else None
        if order is None:
            raise ChalknetError(f"{operation} would mix the examples of a batch. {fix}")
        x = self.with_input_kind(kind, self.shape[1:])
        if self.is_input_kind_unknown and self.is_input_reorderable:
            steps = tuple(_permute_operand(step, order) for step in self.steps)
            return replace(x, flat_indices=create_flat_indices(self.shape), steps=steps)
        if x.spec != (kind, self.shape[1:]):
            article = "an" if kind == "image" else "a"
            raise ChalknetError(
                f"{operation} takes the {x.spec.kind} of shape {format_shape(x.spec.shape)} as "
                f"{article} {kind} of shape {format_shape(self.shape[1:])}, and no layer "
                "turns one into the other. Import the two parts of the model separately."
            )
        if not self.is_contiguous:
            raise ChalknetError(
                f"{operation} receives its elements in another order than they were computed in. "
                "Give a model that keeps images channels first, and sequences step by step."
            )
        return x

    def find_chunk_permutation(self, length: int) -> FlatIndices | None:
        """Return the permutation that every run of `length` elements applies to its own chunk.

        Return None if a run mixes chunks, or if two runs are permuted differently.
        """
        chunks, order = np.divmod(self.flat_indices.reshape(-1, length), length)
        return order[0] if (chunks == chunks[:, :1]).all() and (order == order[0]).all() else None

    def resolve_feature_axis(self) -> tuple[TracedTensor, FlatIndices] | None:
        """Return the tensor as vectors or sequences, and the permutation of its last axis.

        Return None unless the last axis spans one example or one time step.
        """
        length = self.shape[-1] if self.shape else 0
        if not length or self.example_size % length:
            return None
        order = self.find_chunk_permutation(length)
        if order is None:
            return None
        step_count = self.example_size // length
        x = self.with_input_kind("sequence", (step_count, length)) if step_count > 1 else self
        has_step_axis = step_count > 1 or len(x.shape) > 2
        if x.spec.kind == "sequence" and length == x.spec.feature_count and has_step_axis:
            return x, order
        return (x.apply_flatten(), order) if length == x.example_size else None

    def apply_flatten(self) -> TracedTensor:
        if self.spec.kind == "vector":
            return self
        step = LayerStep(Flatten(), ExampleSpec("vector", (self.example_size,)))
        return self.append_layer_step(step, self.flat_indices)

    def apply_dense(self, weights: ArrayLike, bias: ArrayLike | None = None) -> TracedTensor:
        """Return x Wᵀ + b. `weights` has a row per unit; a vector removes the last axis."""
        matrix = require_constant(weights)
        if matrix.ndim not in (1, 2) or not matrix.size:
            usage = f"with weights of shape {matrix.shape}"
            raise build_unsupported_error("a matrix product", usage)
        if (resolved := self.resolve_feature_axis()) is None:
            raise ChalknetError(
                f"a dense layer acts on the last axis of a tensor of shape {self.shape}, and not "
                f"on all {format_count(self.example_size, 'number')} of an example. "
                "Flatten them first."
            )
        x, order = resolved
        if matrix.shape[-1] != len(order):
            raise ChalknetError(
                f"a dense layer takes {format_count(matrix.shape[-1], 'input')}, but gets "
                f"{len(order)}. Correct the model."
            )
        rows = np.atleast_2d(matrix)
        output_spec = x.spec._replace(shape=(*x.spec.shape[:-1], len(rows)))
        step = LinearStep(unpermute_last_axis(order, rows), output_spec)
        flat_indices = expand_flat_indices(x.flat_indices[..., 0] // len(order), len(rows))
        z = x.append_layer_step(step, flat_indices)
        z = z.with_shape((*self.shape[:-1], *matrix.shape[:-1]))
        return z if bias is None else z.apply_affine("+", bias)

    def apply_affine(self, operator: str, operand: ArrayLike) -> TracedTensor:
        """Return x + c, x − c, x · c or x / c, with the constant `operand` broadcast to x."""
        array = require_constant(operand)
        if operator == "/" and not array.all():
            raise ChalknetError("a scaling divides by 0. Use 1 for a value that never varies.")
        x = self.broadcast_with(array.shape)
        if array.size == 1:
            is_identity = operator in "*/" and array.item() == 1
            return x if is_identity else x.append_step(AffineStep(operator, array.reshape(())))
        rows = unpermute_last_axis(x.flat_indices.ravel(), np.broadcast_to(array, x.shape).ravel())
        rows = rows.reshape(-1, self.example_size)
        if np.any(rows != rows[0]):
            raise build_unsupported_error("a constant", "that differs from one example to the next")
        return x.append_step(AffineStep(operator, rows[0]))

    def broadcast_with(self, *shapes: tuple[int, ...]) -> TracedTensor:
        """Return the tensor broadcast against `shapes`, which may only add axes of length 1."""
        shape = np.broadcast_shapes(self.shape, *shapes)
        if math.prod(shape) != math.prod(self.shape):
            raise build_unsupported_error(f"broadcasting a tensor of shape {self.shape} to {shape}")
        return self.with_shape(shape)

    def apply_batch_norm(
        self,
        axis: int,
        mean: ArrayLike,
        variance: ArrayLike,
        epsilon: float,
        gain: ArrayLike | None,
        shift: ArrayLike | None,
    ) -> TracedTensor:
        """Return (x − mean) / √(variance + ε) · gain + shift, with the channels along `axis`."""
        deviation = np.sqrt(require_constant(variance).astype(np.float64) + epsilon)
        shape = [1] * len(self.shape[axis:])
        shape[0] = -1
        x = self
        for operator, operand in zip("-/*+", (mean, deviation, gain, shift), strict=True):
            if operand is not None:
                x = x.apply_affine(operator, require_constant(operand).reshape(shape))
        return x

    def apply_activation(self, formula: str) -> TracedTensor:
        return self if formula == "z" else self.append_step(ActivationStep(formula))

    def is_example_axis(self, axis: int) -> bool:
        """Return whether `axis` spans exactly one example, in order."""
        return (
            self.shape[axis] == self.example_size == math.prod(self.shape[axis:])
            and self.is_contiguous
        )

    def apply_softmax(self, axis: int = -1, logarithm: bool = False) -> TracedTensor:
        if (resolved := self.move_axis(axis, -1).resolve_feature_axis()) is None:
            raise ChalknetError(
                f"a softmax runs along axis {axis} of a tensor of shape {self.shape}, and not "
                "over the units of one example or one step. Use the last axis, after flattening "
                "an image."
            )
        if self.shape[axis] == 1:
            raise ChalknetError("a softmax over one unit is always 1. Use a sigmoid.")
        probabilities = resolved[0].move_axis(-1, axis).apply_activation(SOFTMAX)
        return probabilities.apply_activation("log(z)") if logarithm else probabilities


def create_flat_indices(shape: Sequence[int]) -> FlatIndices:
    limits.TENSOR_SIZE.enforce(math.prod(shape))
    return np.arange(math.prod(shape)).reshape(shape)


def expand_flat_indices(flat_indices: FlatIndices, unit_count: int) -> FlatIndices:
    """Return the indices after each element is replaced by a new last axis of `unit_count`."""
    limits.TENSOR_SIZE.enforce(flat_indices.size * unit_count)
    return flat_indices[..., None] * unit_count + np.arange(unit_count)


def unpermute_last_axis(order: FlatIndices, array: Array) -> Array:
    """Return `array` with its last axis converted from the source's `order` to chalknet's."""
    return array if (np.diff(order) > 0).all() else array[..., np.argsort(order)]


def _permute_operand(step: TraceStep, order: FlatIndices) -> TraceStep:
    if isinstance(step, AffineStep) and step.operand.ndim:
        return replace(step, operand=step.operand[order])
    return step


def require_constant(value: object) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise build_unsupported_error(
            "a parameter", "that depends on the input or is not a real number"
        )
    if not np.isfinite(array).all():
        raise ChalknetError("a parameter is nan or infinite. Train the model again.")
    return array


def get_precision(arrays: Iterable[Array]) -> str:
    return "float32" if all(array.itemsize <= 4 for array in arrays) else "float64"


def to_layer_parameter(
    parameter: ArrayLike | None, copy: bool = True
) -> ExactArray | Literal[False]:
    """Return `parameter` in float64, or for None False, which disables a layer's parameter."""
    if parameter is None:
        return False
    return ExactArray(require_constant(parameter).astype(np.float64, order="C", copy=copy))


def parse_example_shape(inputs: object) -> tuple[int, ...] | None:
    """Return one example's shape from the `inputs` of `load`: a count, names or a shape."""
    if inputs is None:
        return None
    items = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    if items and not isinstance(inputs, str) and all(isinstance(item, str) for item in items):
        return (len(items),)
    lengths = tuple(int(item) for item in items if isinstance(item, Integral) and int(item) > 0)
    if items and len(lengths) == len(items):
        return lengths
    raise ChalknetError(
        f"inputs is {quote_value(inputs)}. Give their count, their names, or one example's shape."
    )
