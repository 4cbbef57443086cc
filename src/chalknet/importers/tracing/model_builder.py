"""Conversion of a trace to a `Model`.

Scalings at the two ends become the model's input and output scaling. Any other is folded into
the adjacent weights, in float64, or becomes a diagonal layer where there are none.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from chalknet import limits
from chalknet.errors import ChalknetError, error_context
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing.arithmetic import format_step
from chalknet.importers.tracing.formulas import SOFTMAX, compose_formulas, match_builtin_activation
from chalknet.importers.tracing.steps import (
    ActivationStep,
    AffineStep,
    ExampleSpec,
    LayerStep,
    LinearStep,
    PaddingStep,
    ResidualFork,
    ResidualJoin,
    TraceStep,
    WindowSettings,
)
from chalknet.importers.tracing.traced_tensor import TracedTensor, to_layer_parameter
from chalknet.importers.tracing.transformer_fusion import fuse_transformer_blocks
from chalknet.model.data.values import ExactArray, Floats
from chalknet.model.layers.activation import Activation
from chalknet.model.layers.base import Layer
from chalknet.model.layers.convolution import Conv1D, Conv2D
from chalknet.model.layers.dense import Dense
from chalknet.model.layers.embedding import Embedding, Positions
from chalknet.model.layers.flatten import Flatten
from chalknet.model.layers.residual import Residual
from chalknet.model.model import Model
from chalknet.model.scaling import Scaling
from chalknet.model.scaling_folding import AffineMap, reduce_to_features

_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_INVERSE_OPERATORS = {"+": "-", "-": "+", "*": "/", "/": "*"}


class _LayerBuilder:
    """Consumes trace steps in order, and emits layers."""

    def __init__(self, spec: ExampleSpec) -> None:
        self.spec = spec
        self.layers: list[Layer] = []
        self.input_scaling: Scaling | None = None
        #: The current dense or convolutional layer, which can still absorb a bias or a scaling.
        self._open_layer: AffineMap | None = None
        self._window_settings: WindowSettings = {}
        #: Scalings that are not folded yet, because the next step determines their target.
        self._pending: list[AffineStep] = []
        #: For each fork, the number of layers before it.
        self._forks: dict[ResidualFork, int] = {}

    def add_step(self, step: TraceStep, previous: TraceStep | None) -> None:
        if isinstance(step, AffineStep):
            is_bias = isinstance(previous, LinearStep) and step.operator in "+-"
            if is_bias and self._open_layer and (scaling := self._compose_per_feature([step])):
                # A bias of the source is a parameter even if it is 0.
                weights, bias = self._open_layer
                shift = scaling[1]
                self._open_layer = AffineMap(weights, shift if bias is None else bias + shift)
            else:
                self._pending.append(step)
            return
        is_at_input = not (self.layers or self._open_layer or self._forks)
        if is_at_input and self._pending and self._compose(self._pending)[0].all():
            # The inverse of (x − offset) / scale is scale · u + offset.
            self.input_scaling = _build_scaling(*self._compose(invert_affine_steps(self._pending)))
            self._pending = []
        match step:
            case LinearStep():
                self._open_linear_layer(step)
            case ActivationStep():
                self._flush(step.formula)
            case LayerStep(Flatten()):
                self._flush_foldable()
                self.layers.append(step.layer)
            case LayerStep():
                self._flush()
                self.layers.append(step.layer)
            case ResidualFork():
                self._flush()
                self._forks[step] = len(self.layers)
            case ResidualJoin():
                self._flush()
                self.layers.append(Residual(len(self.layers) - self._forks[step.fork]))
            case PaddingStep():
                fix = "Put it right before a convolution or an average pooling."
                raise build_unsupported_error("padding with zeros", "on its own", fix)
        if isinstance(step, LinearStep | LayerStep):
            self.spec = step.output_spec

    def finish(self) -> Scaling | None:
        """Emit the last layer, and return the pending scalings as the output scaling."""
        if not self.layers and not self._open_layer:
            raise ChalknetError("has no layer and no activation. Give a model with at least one.")
        gain, shift = self._compose(self._pending)
        if not gain.all():  # A `Scaling` must be invertible.
            self._flush()
            return None
        self._emit_layer()
        return _build_scaling(gain, shift)

    def _open_linear_layer(self, step: LinearStep) -> None:
        """Start a layer, and fold the pending scalings into its input if that is exact."""
        self._flush_foldable()
        layer = AffineMap(step.weights.astype(np.float64, order="C"))
        if self._pending and (scaling := self._compose_per_feature(self._pending)):
            gain, shift = scaling
            is_padded = np.any(step.window_settings.get("padding", 0))
            if not (is_padded and shift.any()):
                layer = layer.shift_input(shift).scale_input(gain)
                self._pending = []
        self._flush()
        self._open_layer = layer
        self._window_settings = step.window_settings

    def _flush_foldable(self) -> None:
        """Emit the open layer. Scalings that it can't absorb stay pending."""
        if self._open_layer and self._compose_per_feature(self._pending):
            self._fold_pending()
        self._emit_layer()

    def _flush(self, activation: str | None = None) -> None:
        self._fold_pending()
        self._emit_layer(activation)

    def _emit_layer(self, activation: str | None = None) -> None:
        """Append the open layer with `activation`, or else `activation` as a layer."""
        with error_context(f"layer {len(self.layers) + 1}"):
            if self._open_layer:
                units, _, *kernel_size = self._open_layer.weights.shape
                # The open layer's arrays are float64 copies already.
                weights, bias = (to_layer_parameter(a, copy=False) for a in self._open_layer)
                activation = activation or "identity"
                if kernel_size:
                    layer_type = Conv1D if len(kernel_size) == 1 else Conv2D
                    settings = {"weights": weights, "bias": bias, **self._window_settings}
                    self.layers.append(layer_type(units, kernel_size, activation, **settings))
                else:
                    self.layers.append(Dense(units, activation, weights, bias))
            elif activation:
                self.layers.append(Activation(activation))
        self._open_layer = None
        self._window_settings = {}

    def _fold_pending(self) -> None:
        """Fold the pending scalings into the output of the previous layer, or of a new identity."""
        if not self._pending:
            return
        steps = self._pending
        self._pending = []
        if (scaling := self._compose_per_feature(steps)) is None:
            self._add_positional_encoding(*self._compose(steps))
            return
        gain, shift = scaling
        last = self.layers[-1] if self.layers else None
        if not self._open_layer and isinstance(last, Embedding) and 1 not in self._forks.values():
            assert last.weights is not None
            table = to_layer_parameter(last.weights.floats * gain + shift)
            self.layers[-1] = evolve(last, weights=table)
            return
        layer = self._open_layer or self._build_identity()
        self._open_layer = layer.scale_output(gain).shift_output(shift)

    def _build_identity(self) -> AffineMap:
        """Return the identity as a dense layer, or as a 1 × 1 convolution for an image."""
        units = self.spec.feature_count
        limits.TENSOR_SIZE.enforce(units**2)
        kernel_size = [1] * len(self.spec.shape[1:]) if self.spec.kind == "image" else []
        return AffineMap(np.eye(units).reshape(units, units, *kernel_size))

    def _add_positional_encoding(self, gain: Floats, shift: Floats) -> None:
        """Add a row of `shift` to each step, after a `gain` that must be equal for all steps."""
        if self.spec.kind != "sequence" or (gain != gain[:1]).any():
            fix = "Import what follows it, where it scales the input."
            raise build_unsupported_error("a constant", "that varies with the position", fix)
        if (gain != 1).any():
            self._pending = [AffineStep("*", gain.ravel())]
        self._flush()
        self.layers.append(Positions(to_layer_parameter(shift)))

    def _compose(self, steps: Sequence[AffineStep]) -> tuple[Floats, Floats]:
        """Return the arrays for which `steps` compute gain · x + shift."""
        gain = np.ones(self.spec.element_count)
        shift = np.zeros(self.spec.element_count)
        for step in steps:
            shift = _UFUNCS[step.operator](shift, step.operand)
            if step.operator in "*/":
                gain = _UFUNCS[step.operator](gain, step.operand)
        return gain.reshape(self.spec.shape), shift.reshape(self.spec.shape)

    def _compose_per_feature(self, steps: Sequence[AffineStep]) -> tuple[Floats, Floats] | None:
        """Return each feature's gain and shift, or None if they vary with the position."""
        axis = 0 if self.spec.kind == "image" else -1
        gain, shift = (reduce_to_features(array, axis) for array in self._compose(steps))
        return None if gain is None or shift is None else (gain, shift)


def build_model_from_trace(
    output: TracedTensor, dtype: str = "float64", inputs: Sequence[str] = ()
) -> Model:
    """Return the model, in the source's `dtype` unless folding gave values that need float64."""
    if not output.is_contiguous:
        fix = "End the model before they are transposed or flattened, or with a dense layer."
        raise build_unsupported_error("an output", "that reorders the last layer's elements", fix)
    if output.shape[-1:] == (output.example_size,) and len(output.shape) <= 2:
        output = output.apply_flatten()
    builder = _LayerBuilder(output.input_spec)
    previous = None
    for step in _recognize_activations(output.steps):
        builder.add_step(step, previous)
        previous = step
    output_scaling = builder.finish()
    is_float32 = dtype == "float32" and all(map(_fits_float32, builder.layers))
    return Model(
        inputs=tuple(inputs) or output.input_spec.shape,
        dtype="float32" if is_float32 else "float64",
        input_scaling=builder.input_scaling,
        output_scaling=output_scaling,
        layers=fuse_transformer_blocks(builder.layers),
    )


def _fits_float32(layer: Layer) -> bool:
    fields = (getattr(layer, name) for name in layer.parameter_fields.values())
    arrays = (values.floats for values in fields if isinstance(values, ExactArray))
    return all(np.array_equal(array.astype(np.float32), array) for array in arrays)


def are_equivalent(first: Model, second: Model) -> bool:
    """Return whether two traced models compute the same function, whatever their `dtype`."""
    keys = ("inputs", "input_scaling", "output_scaling", "layers", "classes", "output_shape")
    return all(getattr(first, key) == getattr(second, key) for key in keys)


def require_equivalent(first: Model, second: Model) -> None:
    """Raise if two traces on different batches gave different models."""
    if not are_equivalent(first, second):
        raise ChalknetError(
            "computes another function from one batch to the next: it is random, keeps a state "
            "or uses the batch's size. Give a model whose output depends only on one example."
        )


def _recognize_activations(steps: Sequence[TraceStep]) -> Iterator[TraceStep]:
    """Replace decomposed activations by built-ins, absorbing a final factor such as GELU's ½."""
    queue = deque(steps)
    while queue:
        step = queue.popleft()
        match step, queue[0] if queue else None:
            case ActivationStep(formula), ActivationStep("log(z)") if formula == SOFTMAX:
                queue.popleft()
                yield ActivationStep("log_softmax(z)")
            case ActivationStep(formula, is_fused=True), following:
                if (
                    not match_builtin_activation(formula)
                    and isinstance(following, AffineStep)
                    and following.operator in "*/"
                    and not following.operand.ndim
                ):
                    formula = compose_formulas(format_step(following), formula)
                    queue.popleft()
                yield ActivationStep(match_builtin_activation(formula) or formula)
            case _:
                yield step


def invert_affine_steps(steps: Sequence[AffineStep]) -> list[AffineStep]:
    return [AffineStep(_INVERSE_OPERATORS[step.operator], step.operand) for step in reversed(steps)]


def _build_scaling(scale: Floats, offset: Floats) -> Scaling | None:
    if np.all(scale == 1) and not offset.any():
        return None
    return Scaling(to_layer_parameter(offset), to_layer_parameter(scale))
