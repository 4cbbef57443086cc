"""The base class of layers. A layer's fields are its keys in a network file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, Self, TypeVar

from attrs import asdict, evolve, field, frozen

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Function
from chalknet.ir.tensors import Tensor
from chalknet.model.activations import identity
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.scope import Scope
from chalknet.model.shapes import DataKind
from chalknet.model.text_fields import parse_text

T = TypeVar("T")

#: The fields that position a layer in a graph.
WIRING_FIELDS = ("name", "inputs", "tied_to")


class ParameterSlot(NamedTuple):
    """The location of a parameter's values in a layer, such as `weights` or `weights.forget`."""

    field: str
    part_name: str = ""

    def __str__(self) -> str:
        return f"{self.field}.{self.part_name}" if self.part_name else self.field


def _parse_name(value: object) -> str:
    return parse_text(value, "a layer's name")


def _parse_input_names(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ChalknetError(
            f"inputs is {quote_value(value)}. In a layer, give the names of earlier layers. The "
            "key with the inputs' size belongs to the whole network: move it above the first table."
        )
    return tuple(map(_parse_name, names))


@frozen
class Layer(ABC):
    """A frozen attrs class that defines its mathematics in `build_equations`, and nowhere else."""

    #: The value of `type` in a network file.
    type: ClassVar[str]
    #: Maps each parameter's role or custom name to the field that holds its values.
    parameter_fields: ClassVar[dict[str, str]] = {}
    #: If a field holds several parameters, maps each one's `part` to its name in a file.
    parts: ClassVar[dict[str, str]] = {}
    #: How the layer interprets a network input of ambiguous shape. See `create_input_axes`.
    input_kind: ClassVar[DataKind | None] = None
    #: The number of final equations that define the layer's outputs.
    output_count: ClassVar[int] = 1
    min_input_count: ClassVar[int] = 1
    max_input_count: ClassVar[int | None] = 1

    name: str = field(default="", converter=_parse_name, kw_only=True)
    #: The names of the layers or network inputs that it reads. By default, the layer before.
    inputs: tuple[str, ...] = field(default=(), converter=_parse_input_names, kw_only=True)
    #: The name of an earlier layer that this one applies again, with the same parameters.
    tied_to: str = field(default="", converter=_parse_name, kw_only=True)

    @abstractmethod
    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        """Return the index equations for one example. They end with those of the outputs."""

    def select_inputs(self, available: Sequence[T]) -> tuple[T, ...]:
        """Select what the layer reads without `inputs`, from the input and the earlier outputs."""
        return (available[-1],)

    def get_activation(self) -> Function | None:
        """Return the field `activation`, if the layer has one."""
        return getattr(self, "activation", None)

    def with_activation(self, activation: Function | str) -> Self:
        """Return a copy with another value of the field `activation`."""
        changes: dict[str, object] = {"activation": activation}
        return evolve(self, **changes)

    @property
    def function(self) -> Function:
        """The activation that the layer ends in."""
        return self.get_activation() or identity()

    def get_sort_key(self, parameter: Tensor) -> tuple[int, ...]:
        """Order the parameters by part, then weights first, then by field."""
        slot = self.get_slot(parameter)
        part_index = ["", *self.parts.values()].index(slot.part_name)
        field_index = list(self.parameter_fields.values()).index(slot.field)
        return part_index, not parameter.is_weight, field_index

    def get_slot(self, parameter: Tensor) -> ParameterSlot:
        """Return the slot of a parameter that `build_equations` created."""
        if parameter.stem not in self.parameter_fields:
            raise ChalknetError(
                f"the parameter {parameter.stem!r} has no field. Add it to parameter_fields."
            )
        if self.parts and parameter.part not in self.parts:
            raise ChalknetError(f"the part {parameter.part!r} has no name. Add it to parts.")
        field_name = self.parameter_fields[parameter.stem]
        return ParameterSlot(field_name, self.parts.get(parameter.part, ""))

    def get_values(self, slot: ParameterSlot) -> ExactArray | None:
        values = getattr(self, slot.field)
        if isinstance(values, FrozenMapping):
            values = values.get(slot.part_name)
        return values if isinstance(values, ExactArray) else None

    def with_values(self, values: Mapping[ParameterSlot, ExactArray]) -> Self:
        changes: dict[str, object] = {}
        for field_name in {slot.field for slot in values}:
            if not self.parts:
                changes[field_name] = values[ParameterSlot(field_name)]
                continue
            current = getattr(self, field_name)
            by_name = dict(current) if isinstance(current, FrozenMapping) else {}
            by_name |= {slot.part_name: values[slot] for slot in values if slot.field == field_name}
            changes[field_name] = {n: by_name[n] for n in self.parts.values() if n in by_name}
        return evolve(self, **changes) if changes else self

    def without_values(self) -> Self:
        """Return the layer with symbolic parameters."""
        changes = {
            field_name: True
            for field_name in self.parameter_fields.values()
            if isinstance(getattr(self, field_name), ExactArray | FrozenMapping)
        }
        return evolve(self, **changes) if changes else self

    def __attrs_post_init__(self) -> None:
        for field_name in self.parameter_fields.values():
            values = getattr(self, field_name)
            if isinstance(values, FrozenMapping):
                with error_context(field_name):
                    self._validate_part_names(values)

    def _validate_part_names(self, values: FrozenMapping[ExactArray]) -> None:
        if not self.parts:
            raise ChalknetError("found a table, which is not a number. Give a list of numbers.")
        for name in values:
            if name not in self.parts.values():
                raise build_unknown_name_error("part", name, self.parts.values())

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        # A `Function` holds closures, so it is pickled as its text.
        values = asdict(self, recurse=False).items()
        arguments = {name: v.text if isinstance(v, Function) else v for name, v in values}
        return partial(self.__class__, **arguments), ()
