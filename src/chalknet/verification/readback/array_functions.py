"""The named operations of the notes: ⋆, pad, maxpool, flatten, onehot, softmax and the like."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from chalknet.interpreter.index_grids import FloatArray
from chalknet.ir.axes import Axis
from chalknet.ir.roles import Role
from chalknet.model.layers.windows import WindowAxis
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.verification.proofreading.evaluation import functions, syntax
from chalknet.verification.proofreading.evaluation.errors import ShapeError, UnsupportedError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import FunctionCall
from chalknet.verification.proofreading.evaluation.values import (
    Value,
    combine_values,
    merge_indices,
)
from chalknet.verification.readback import image_operators
from chalknet.verification.readback.instances import TensorValues
from chalknet.verification.readback.names import DisplayLegend, split_commas
from chalknet.verification.readback.symbols import CHOICE_KEY, TensorReader

Setting = TypeVar("Setting")
_STEP_OPERATORS = {
    "spread": image_operators.spread_array,
    "upsample": image_operators.upsample_array,
    "sumpool": image_operators.sum_blocks,
}


class ArrayFunctions:
    def __init__(
        self,
        names: DisplayLegend,
        values: TensorValues,
        tensors: TensorReader,
        evaluator: Evaluator,
    ) -> None:
        self._names = names
        self._values = values
        self._tensors = tensors
        self._evaluator = evaluator

    def _choose_axes(self, kind: str) -> tuple[Axis, ...]:
        """Return the axes of `kind` that some tensor of the display has."""
        groups = (tuple(a for a in n.tensor.axes if a.kind == kind) for n in self._names.tensors)
        options = list(dict.fromkeys(filter(None, groups)))
        if not options:
            raise UnsupportedError(f"no tensor has a {kind} axis")
        return self._evaluator.reading.choose_option((CHOICE_KEY, kind), options)

    @cached_property
    def _image_rank(self) -> int:
        kinds = ([axis.kind for axis in name.tensor.axes] for name in self._names.tensors)
        return max((tensor_kinds.count("position") for tensor_kinds in kinds), default=0)

    def _broadcast_setting(self, settings: Sequence[Setting]) -> list[Setting]:
        if len(settings) not in (1, self._image_rank):
            raise ShapeError(f"{len(settings)} settings are given for {self._image_rank} axes")
        return list(settings) * (self._image_rank // len(settings))

    def _map_images(self, operation: Callable[..., FloatArray], *images: Value) -> Value:
        """A signal is printed as a row or a column, but has one axis."""
        if self._image_rank == 1 and all(image.is_vector for image in images):
            images = tuple(image.with_shape((-1,)) for image in images)
        if any(len(image.shape) != self._image_rank for image in images):
            raise UnsupportedError("an operand is not one channel of an image")
        indices = merge_indices(images)
        result = operation(*(image.align_indices(indices) for image in images))
        return self._tensors.orient_vector(Value(result, indices))

    def correlate(self, kernel: Value, image: Value, subscript: str) -> Value:
        strides = self._broadcast_setting([int(n) for n in (subscript or "1").split(",")])
        return self._map_images(
            partial(image_operators.correlate_arrays, strides=strides), kernel, image
        )

    def find_function(self, head: nodes.Scripted) -> FunctionCall | None:
        name = syntax.split_scripts(head).name
        settings = split_commas(head.subscript)
        operation = self._find_image_operation(name, settings)
        call = partial(self._map_images, operation) if operation else self._find_reshaping(name)
        if call is None or head.superscript:
            return None
        return lambda arguments: call(*map(self._evaluator.evaluate, arguments))

    def _find_image_operation(
        self, name: str, settings: Sequence[Formula]
    ) -> Callable[..., FloatArray] | None:
        if name in _STEP_OPERATORS:
            steps = self._broadcast_setting(list(map(self._evaluator.evaluate_integer, settings)))
            return lambda image: _STEP_OPERATORS[name](image, steps)
        if name in ("pad", "crop"):
            pairs = self._broadcast_setting(list(map(self._evaluate_pair, settings)))
            operator = image_operators.pad_array if name == "pad" else image_operators.crop_array
            return lambda image: operator(image, pairs)
        if name == "flip":
            return lambda image: np.flip(image, tuple(range(-self._image_rank, 0)))
        if name in ("maxpool", "argmaxpool"):
            reduction = np.max if name == "maxpool" else lambda w, axis: np.argmax(w, axis) + 1.0
            return lambda image: reduction(image_operators.stack_windows(image, self.pooling), 0)
        if name == "unpool":
            return lambda gradient, argmax: image_operators.unpool(gradient, argmax, self.pooling)
        return None

    def _evaluate_pair(self, setting: Formula) -> tuple[int, int]:
        """Read 2 as (2, 2), and both (1, 2) and 1:2 as (1, 2)."""
        items = syntax.list_items(syntax.strip_parentheses(setting))
        return self._evaluator.evaluate_integer(items[0]), self._evaluator.evaluate_integer(
            items[-1]
        )

    @property
    def pooling(self) -> Sequence[WindowAxis]:
        """The notes state a pooling's windows in a sentence, so they come from the legend."""
        layers = {name.tensor.layer for name in self._names.tensors}
        options = [windows for layer, windows in self._names.poolings.items() if layer in layers]
        if not options:
            raise UnsupportedError("the windows of a pooling are unknown")
        return self._evaluator.reading.choose_option((CHOICE_KEY, "pooling"), options)

    def _find_reshaping(self, name: str) -> Callable[[Value], Value] | None:
        return {
            "flatten": lambda value: self._tensors.orient_vector(value.with_shape((-1,))),
            "reshape": self._restore_shape,
            "concat": self._concatenate_heads,
            "split": self._split_heads,
            "onehot": self._encode_tokens,
        }.get(name)

    def _restore_shape(self, value: Value) -> Value:
        """Give `value` the shape of an array of the display that has as many entries."""
        shapes = (
            self._values.sizes.get_shape(tuple(name.tensor.axes[axis] for axis in name.array_axes))
            for name in self._names.tensors
        )
        options = [s for s in dict.fromkeys(shapes) if np.prod(s) == np.prod(value.shape) and s[1:]]
        if not options:
            raise UnsupportedError("the shape to restore is unknown")
        return value.with_shape(
            self._evaluator.reading.choose_option((CHOICE_KEY, "shape"), options)
        )

    def _concatenate_heads(self, heads: Value) -> Value:
        if len(heads.shape) != 3:
            raise UnsupportedError("only heads are concatenated by name")
        return heads.permute_axes((1, 0, 2)).with_shape((heads.shape[1], -1))

    def _split_heads(self, value: Value) -> Value:
        head_count = self._values.sizes.get_size(self._choose_axes("head")[0])
        if len(value.shape) != 2 or value.shape[1] % head_count:
            raise ShapeError(f"an array can't be split into {head_count} heads")
        return value.with_shape((value.shape[0], head_count, -1)).permute_axes((1, 0, 2))

    def _encode_tokens(self, ids: Value) -> Value:
        """Return a row for each token id."""
        if not any(name.tensor.role is Role.INPUT for name in self._names.tensors):
            raise UnsupportedError("onehot has no token ids")
        (count,) = self._values.sizes.get_shape(self._choose_axes("token")[:1])
        if not ids.is_vector:
            raise UnsupportedError("onehot has no vector of token ids")
        return ids.with_shape((-1, 1)).map_array(lambda column: column == np.arange(count))

    def read_identity(self) -> Value:
        """Its size is that of some array of the display."""
        axes = (name.tensor.axes[a] for name in self._names.tensors for a in name.array_axes)
        sizes = sorted(set(self._values.sizes.get_shape(tuple(axes))))
        if not sizes:
            raise UnsupportedError("the size of an identity matrix is unknown")
        return Value(np.eye(self._evaluator.reading.choose_option((CHOICE_KEY, "identity"), sizes)))

    def read_mask(self, subscripts: Sequence[Formula]) -> Value:
        """0 on and below the diagonal, and −∞ above it."""
        if subscripts:
            step, other = map(self._evaluator.evaluate_position, subscripts)
        else:
            steps = np.arange(float(self._values.sizes.get_size(self._choose_axes("step")[0])))
            step, other = Value(steps[:, None] + 0 * steps), Value(steps[None, :])
        return combine_values(lambda t, u: np.where(u > t, -np.inf, 0), step, other)

    def apply_softmax(self, name: str, arguments: Sequence[Formula]) -> Value:
        """It acts on each example of a batch, on each row of another matrix, and on a vector."""
        value = self._evaluator.evaluate(arguments[0])
        if len(value.shape) < 2 or name not in functions.VECTOR_FUNCTIONS:
            raise UnsupportedError(f"the vector that {name} acts on is unclear")
        layout = self._names.layout
        axes = {
            -2 if name.array_axes == (1, 0) and name.tensor.is_batched else -1
            for name in self._names.tensors
            if name.array_axes[1:] and not name.tensor.is_parameter
        }
        if not axes or value.is_vector:
            axes.add(-2 if layout.vectors == "columns" else -1)
        axis = self._evaluator.reading.choose_option((CHOICE_KEY, "softmax"), sorted(axes))
        return functions.apply_vector_function(name, value, axis)
