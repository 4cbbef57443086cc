"""Converts a user's inputs and targets to validated arrays with one row per example."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from chalknet.errors import ChalknetError, error_context, format_count
from chalknet.ir.tensors import Tensor
from chalknet.model.data.examples import ExampleValues, parse_target, stack_examples
from chalknet.model.data.named_values import NamedValues, bind_values, join_values, parse_values
from chalknet.model.data.values import ExactArray, describe_shape, reject_masked
from chalknet.model.model import Model
from chalknet.model.training.losses import LossTerm
from chalknet.runtime.execution.backends import Array, get_array_backend
from chalknet.runtime.execution.executor import is_batch_shape, to_float_array
from chalknet.runtime.execution.inputs import count_rows, unify_arrays

#: As `Model.get_target_classes` returns them.
Classes = tuple[str, ...] | None

#: The two outputs of a perceptron, by the name of its activation.
_PERCEPTRON_OUTPUTS = {"step": (0, 1), "threshold": (0, 1), "sign": (-1, 1)}


def parse_batch(
    model: Model, x: object, y: object
) -> tuple[NamedValues[ExactArray | Array], ExampleValues | None]:
    """Return the inputs and the targets as batches. If `x` is None, use the model's examples."""
    if x is None:
        x, y = _stack_labelled_examples(model)
    if y is None and model.target_tensors:
        raise ChalknetError("the inputs have no targets. Give y as well.")
    tensors = model.input_tensors_by_name
    arrays = parse_values(x, tensors, "input", _parse_finite_input)
    row_count = count_rows(arrays, model)
    unified = unify_arrays(bind_values(model.input_tensors, arrays))
    batch = join_values(tensors, [unified[t.id].reshape((-1, *t.shape)) for t in tensors.values()])
    return batch, None if y is None else parse_targets(y, model, row_count)


def _parse_finite_input(x: object, tensor: Tensor) -> ExactArray | Array:
    array = to_float_array(x)
    is_batch_shape(array.shape, tensor)
    if not array.size:
        raise ChalknetError("the batch is empty. Give at least one example.")
    dtype_kind = x.dtype.kind if isinstance(x, np.ndarray) else None
    if type(array) is np.ndarray and (dtype_kind != "f" or not np.isfinite(array).all()):
        with error_context("the input"):  # This keeps fractions exact, and reports a NaN's index.
            return ExactArray.from_data(array if dtype_kind == "b" else x)
    return array


def _stack_labelled_examples(model: Model) -> tuple[ExampleValues, ExampleValues | None]:
    examples = model.examples
    if not model.target_tensors and not examples:
        raise ChalknetError("there are no examples. Give --input, or x in the file.")
    if not examples or len(model.labelled_examples) < len(examples):
        unlabelled = [number for number, example in enumerate(examples, 1) if example.y is None]
        cause = f"example {unlabelled[0]} has no target" if unlabelled else "there are no examples"
        raise ChalknetError(f"{cause}. Give --input and --target, or x and y in the file.")
    return stack_examples(examples)


def parse_targets(targets: object, model: Model, row_count: int | None) -> ExampleValues:
    """Return each target with one row per example. `row_count` is None for an unbatched example.

    Several targets are a sequence, or a mapping by the names of the output layers.
    """
    parse = partial(_parse_target_batch, model=model, row_count=row_count)
    return parse_values(targets, model.targets_by_name, "target", parse)


def _parse_target_batch(
    targets: object, tensor: Tensor, model: Model, row_count: int | None
) -> ExactArray:
    """A flat list holds one target per example, never one row to broadcast."""
    reject_masked(targets)
    data = get_array_backend(targets).to_host(targets)
    if hasattr(data, "columns"):  # A data frame, whose library is not imported here.
        has_output_names = model.outputs and set(model.outputs) <= set(data.columns)
        data = (data[list(model.outputs)] if has_output_names else data).to_numpy()
    shape = (1 if row_count is None else row_count, *tensor.shape)
    classes = model.get_target_classes(tensor)
    is_array = isinstance(data, np.ndarray)
    if is_array and model.output_shape and data.shape == model.get_output_shape(row_count):
        data = data.reshape(shape)
    if isinstance(data, ExactArray):
        y = data
    elif is_array and data.shape == shape:
        with error_context("the targets"):
            y = _parse_target_array(data, tensor, classes)
    elif row_count is None:
        y = _parse_target_list([data], tensor, classes)
    else:
        rows = data.tolist() if hasattr(data, "tolist") else data
        if not isinstance(rows, list | tuple) or not rows:
            count = format_count(row_count, "example")
            raise ChalknetError(f"there are {count}. Give a target for each.")
        y = _parse_target_list(rows, tensor, classes)
    if y.shape != shape:
        raise ChalknetError(
            f"the targets need {describe_shape(shape)}, one for each example; "
            f"found {describe_shape(y.shape)}. Give a target for each."
        )
    _validate_probabilities(y, next(term for term in model.loss_terms if term.target == tensor))
    return y


def _parse_target_list(targets: Iterable[object], tensor: Tensor, classes: Classes) -> ExactArray:
    rows = []
    for number, target in enumerate(targets, 1):
        with error_context(f"target {number}"):
            rows.append(parse_target(target, tensor.shape, classes))
    return ExactArray.stack_rows(rows)


def _parse_target_array(rows: Array, tensor: Tensor, classes: Classes) -> ExactArray:
    """`rows` has the targets' shape. It holds numbers, or class names for a single output."""
    if rows.dtype.kind in "fiub":
        return ExactArray.from_data(rows * 1.0)
    targets = rows[:, 0] if tensor.shape == (1,) else rows
    return ExactArray.stack_rows([parse_target(t, tensor.shape, classes) for t in targets])


def _validate_probabilities(y: ExactArray, loss: LossTerm) -> None:
    is_invalid = np.zeros(y.shape, bool)
    requirement = "numbers from 0 to 1"
    if loss.required_activation:
        is_invalid |= (y.floats < 0) | (y.floats > 1)
    if loss.needs_distribution:
        is_invalid |= abs(y.floats.sum(axis=-1, keepdims=True) - 1) > 1e-6
        requirement += " that add up to 1"
    if is_invalid.any():
        row = int(np.argwhere(is_invalid)[0, 0])
        raise ChalknetError(
            f"target {row + 1} is {y.floats[row].tolist()}, but {loss.text} needs "
            f"{requirement}. Give a class or such numbers, or choose another loss."
        )


def validate_perceptron_targets(y: ExampleValues | None, model: Model) -> None:
    """The perceptron rule never converges on a target that its activation can't return."""
    name = model.graph.output_nodes[0].function.name
    if name not in _PERCEPTRON_OUTPUTS or model.output_scaling or not isinstance(y, ExactArray):
        return
    low, high = _PERCEPTRON_OUTPUTS[name]
    is_valid = np.isin(y.floats, (low, high)).all(axis=1)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ChalknetError(
            f"target {row + 1} is {y.floats[row].tolist()}, but a {name} unit outputs "
            f"{low} or {high}. Give one of those."
        )
