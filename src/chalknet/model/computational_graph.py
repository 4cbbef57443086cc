"""Equations on their own, such as `f = (x + y) * z`, as a model. Every free name is an input."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from attrs import evolve

from chalknet.errors import (
    ChalknetError,
    abbreviate_list,
    build_unknown_name_error,
    error_context,
    quote_value,
)
from chalknet.ir.axes import Axis, Size
from chalknet.model.data.examples import Example
from chalknet.model.data.values import ExactArray, parse_array
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.layers.fields import parse_size
from chalknet.model.model import Model
from chalknet.model.shapes import Shape, format_shape
from chalknet.parsing.equations.axis_inference import AxisInference
from chalknet.parsing.equations.name_resolution import ResolvedEquations
from chalknet.parsing.equations.scheduling import schedule_equations
from chalknet.parsing.equations.syntax import Source, normalize_name
from chalknet.parsing.formulas import NAMED_NUMBERS

#: The size that a circuit or a worksheet gives an axis whose size is a letter.
EXAMPLE_SIZE = 2


def parse_values(values: object) -> dict[str, ExactArray]:
    if not isinstance(values, Mapping):
        raise ChalknetError(f'values is {quote_value(values)}. Give a table: {{"x": -2}}.')
    return {normalize_name(str(name)): parse_array(v, str(name)) for name, v in values.items()}


def build_computational_graph(text: str, values: Mapping[str, ExactArray]) -> Model:
    """Return the model of `text`, without examples. `values` may lack some inputs.

    An array has the shape of its value, or else sizes that are letters.
    """
    source = Source(text)
    defined = ResolvedEquations(source, None).definitions
    shadowed = [name for name in NAMED_NUMBERS if name in values and name not in defined]
    equations = ResolvedEquations(source, None, shadowed)
    names = dict.fromkeys(read.name for read in equations.reads if read.name not in defined)
    if not names:
        raise ChalknetError(
            f"{quote_value(text)} is no file, and as an equation it has no input. "
            'Check the path, or write one such as "f = (x + y) * z".'
        )
    for name in values:
        if name in defined:
            raise ChalknetError(f"an equation defines {name}, so it takes no value. Leave it out.")
        if name not in names:
            raise build_unknown_name_error("input", name, names)
    ranks = {read.name: len(read.subscripts) for read in equations.reads}
    shapes: dict[str, Shape | None] = dict.fromkeys(names)
    for name, array in values.items():
        shapes[name] = _match_rank(name, array.shape, ranks[name])
    letters = (parse_size(f"n{number}" if number > 1 else "n") for number in count(1))
    axes = AxisInference(equations, schedule_equations(equations), shapes, {}, Axis, letters)
    inputs = {name: [axis.size for axis in axes.get_array_axes(name)] for name in names}
    return Model(inputs=inputs, layers=[EquationLayer(text, inputs=tuple(names))])


def _match_rank(name: str, shape: Shape, rank: int) -> Shape:
    """A single number may stand for a vector of one entry."""
    if len(shape) == rank or (rank, shape) == (1, ()):
        return shape or (1,) * rank
    kinds = ("one number", "a list", "a list of lists")
    found, expected = (kinds[r] if r < 3 else f"an array of rank {r}" for r in (len(shape), rank))
    remedy = "Give that." if rank else f"Give that, or use its entries: sum[i]({name}[i])."
    raise ChalknetError(
        f"the value of {name} is {found}, but the equations read {expected}. {remedy}"
    )


def resize_inputs(model: Model, values: Mapping[str, ExactArray]) -> Model:
    """Return `model` without examples, and with the shapes of `values` for their inputs."""
    if not model.is_computational_graph:
        raise ChalknetError(
            "--value (in Python, values=) is for equations, such as f = x * y. Give a network's "
            "example with --input."
        )
    tensors = model.input_tensors_by_name
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    sizes: dict[Size, Size] = {}
    for name, array in values.items():
        if name not in tensors:
            raise build_unknown_name_error("input", name, tensors)
        shapes[name] = _match_rank(name, array.shape, len(shapes[name]))
        sizes |= zip(tensors[name].shape, shapes[name], strict=True)
    for name in tensors.keys() - values.keys():
        shapes[name] = tuple(s if isinstance(s, int) else sizes.get(s, s) for s in shapes[name])
    return evolve(model, inputs=shapes, examples=())


def with_example(model: Model, values: Mapping[str, ExactArray]) -> Model:
    """Return `model` with `values` as its only example."""
    if missing := [name for name in model.input_tensors_by_name if name not in values]:
        raise ChalknetError(
            f"there is no value for {abbreviate_list(missing)}. Give one for every input, as in "
            f"--value {missing[0]}=2 (in Python, values=)."
        )
    return evolve(model, examples=(Example(values),))


def require_scalar_result(model: Model) -> None:
    if model.output.axes:
        raise ChalknetError(
            f"the last equation gives an array of shape {format_shape(model.output.shape)}, "
            "but gradients need one number. End with a reduction, such as L = sum[i](…)."
        )


def get_equations_text(model: Model) -> str:
    (layer,) = model.layers
    assert isinstance(layer, EquationLayer)
    return layer.equations


def get_result_name(model: Model) -> str:
    """Return the name that the last equation defines, or a free one if it has no left side."""
    equations = ResolvedEquations(Source(get_equations_text(model)), None)
    taken = {*equations.definitions, *model.input_tensors_by_name}
    return equations.output_name or next((c for c in "fLJ" if c not in taken), "result")


def with_example_sizes(model: Model) -> Model:
    """Return `model` with `EXAMPLE_SIZE` for each size of an input that is a letter."""

    def fix_size(size: Size) -> int:
        return size if isinstance(size, int) else EXAMPLE_SIZE

    if model.has_numeric_sizes:
        return model
    inputs = {name: list(map(fix_size, t.shape)) for name, t in model.input_tensors_by_name.items()}
    with error_context(f"with the size {EXAMPLE_SIZE} for each letter"):
        return evolve(model, inputs=inputs)
