"""The layer whose equations the user types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from attrs import evolve, frozen

from chalknet.errors import ChalknetError, error_context, quote_value
from chalknet.ir.axes import Axis, Size
from chalknet.ir.equations import Equations, get_free_tensors
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.model.activation_formulas import ACTIVATION_TABLE
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactArray, parse_array
from chalknet.model.layers.base import Layer, ParameterSlot
from chalknet.model.layers.fields import parse_size
from chalknet.model.layers.pre_activations import assign_typed_roles
from chalknet.model.layers.scope import Scope
from chalknet.model.named_field import named_field
from chalknet.model.shapes import Shape
from chalknet.parsing.equations.lowering import Namespace, lower_equations
from chalknet.parsing.equations.name_resolution import ResolvedEquations
from chalknet.parsing.equations.sympy_conversion import format_equations
from chalknet.parsing.equations.syntax import Source, normalize_name


@dataclass(frozen=True)
class SymbolicArray:
    #: None if the equations determine it.
    shape: Shape | None = None


Declaration: TypeAlias = ExactArray | SymbolicArray


def _parse_text(value: object, field_name: str = "equations") -> str:
    with error_context(field_name):
        text = format_equations(value)
    if text is None:
        raise ChalknetError(
            f'{field_name} is {quote_value(value)}. Give text, such as "a[i] = 2 * x[i]".'
        )
    return text


def _parse_table(value: object, field_name: str, example: str) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise ChalknetError(f"{field_name} is {quote_value(value)}. Give a table: {example}.")
    table = {normalize_name(str(name)): item for name, item in value.items()}
    for name in table:
        if not name.isidentifier():
            raise ChalknetError(
                f"{field_name} has the name {quote_value(name)}. Use letters, digits and _."
            )
    return table


def _parse_declarations(value: object, field_name: str = "") -> FrozenMapping[Declaration]:
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value, True)
    table = _parse_table(value, field_name, "{ W = true, b = [1, 0.5] }")
    with error_context(field_name):
        return FrozenMapping({name: _parse_declaration(item, name) for name, item in table.items()})


def _parse_declaration(value: object, name: str) -> Declaration:
    match value:
        case SymbolicArray():
            return value
        case True | None:
            return SymbolicArray()
        case {"shape": list(sizes) | tuple(sizes), **others} if not others:
            return SymbolicArray(tuple(parse_size(size, f"a size of {name}") for size in sizes))
    return parse_array(value, name)


def _is_same_array(first: str, second: str, inputs: Mapping[str, Tensor]) -> bool:
    """A single input has its own name, and also the name x."""
    return inputs.get(first, first) == inputs.get(second, second)


def _parse_sizes(value: object, field_name: str = "sizes") -> FrozenMapping[Size]:
    table = _parse_table(value, field_name, "{ i = 2 }")
    return FrozenMapping({name: parse_size(s, f"the size of {name}") for name, s in table.items()})


@frozen
class EquationLayer(Layer):
    """Index equations for one example, as text or SymPy. The last one defines the output.

    They read the input as x, or several inputs by their names. `parameters` and `constants` map
    each name to its values, or to True for symbols. `sizes` has the sizes that no array gives.
    """

    type = "equations"
    max_input_count = None

    equations: str = named_field(converter=_parse_text)
    parameters: FrozenMapping[Declaration] = named_field(
        default=FrozenMapping(), converter=_parse_declarations
    )
    constants: FrozenMapping[Declaration] = named_field(
        default=FrozenMapping(), converter=_parse_declarations
    )
    sizes: FrozenMapping[Size] = named_field(default=FrozenMapping(), converter=_parse_sizes)

    def build_equations(self, inputs: Sequence[Tensor], scope: Scope) -> Equations:
        def create_tensor(name: str, axes: Sequence[Axis]) -> Tensor:
            kind = TensorKind.CONSTANT if name in self.constants else TensorKind.INTERMEDIATE
            kind = TensorKind.PARAMETER if name in self.parameters else kind
            return replace(scope.create_tensor(name, axes), kind=kind, symbol=name, is_typed=True)

        def create_output(name: str, axes: Sequence[Axis]) -> Tensor:
            symbol = "" if name == "a" else name
            # Global pooling leaves one number per channel, which later layers read as a vector.
            if len(axes) == 1 and axes[0].kind == "channel":
                axes = [scope.create_axis("n", axes[0].size)]
            return replace(scope.create_output(axes), symbol=symbol, is_typed=True)

        named_inputs = self._name_inputs(inputs)
        shapes = {
            name: array.shape for name, array in {**self.parameters, **self.constants}.items()
        }
        factories = scope.create_axis, create_tensor, create_output
        namespace = Namespace(ACTIVATION_TABLE, *factories, named_inputs, shapes, self.sizes)
        with error_context("equations"):
            equations = lower_equations(self.equations, namespace)
        self._require_names_used(equations, named_inputs)
        return assign_typed_roles(equations, inputs, scope)

    def _require_names_used(self, equations: Equations, inputs: Mapping[str, Tensor]) -> None:
        operands = get_free_tensors(equations)
        used = {tensor.stem for tensor in operands if tensor not in inputs.values()}
        used |= {name for name, tensor in inputs.items() if tensor in operands}
        keys = dict.fromkeys(inputs, "inputs") | dict.fromkeys(self.parameters, "parameters")
        keys |= dict.fromkeys(self.constants, "constants")
        # In a computational graph an input may cancel, as y does in (x + y) - y.
        may_cancel = len(keys) == len(inputs) and all(t.role is Role.INPUT for t in inputs.values())
        source = Source(self.equations)
        for name in (name for name in keys if name not in used):
            reads = ResolvedEquations(source, None, keys).reads
            read = next((r for r in reads if _is_same_array(r.name, name, inputs)), None)
            message = f"the equations don't depend on {name}"
            if read is None:
                raise ChalknetError(f"{keys[name]}: {message}. Use it, or remove it.")
            if not may_cancel:
                with error_context("equations"):
                    raise source.build_error(read.node, f"{message}, since it cancels. Remove it.")

    def _name_inputs(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        named = dict(zip(map(normalize_name, self.inputs), inputs, strict=False))
        taken = {*self.parameters, *self.constants}
        if len(named) == 1:
            with error_context("equations"):
                taken.update(ResolvedEquations(Source(self.equations), None).definitions)
        if len(inputs) == 1 and "x" not in taken:
            named["x"] = inputs[0]
        names = [*(named or ["x"]), *self.parameters, *self.constants]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ChalknetError(
                f"{repeated} is declared twice, as an input, a parameter or a constant. Rename one."
            )
        return named

    def get_sort_key(self, parameter: Tensor) -> tuple[int, ...]:
        return ([*self.parameters, *self.constants].index(parameter.stem),)

    def get_slot(self, parameter: Tensor) -> ParameterSlot:
        return ParameterSlot(
            "parameters" if parameter.is_parameter else "constants", parameter.stem
        )

    def with_values(self, values: Mapping[ParameterSlot, ExactArray]) -> Self:
        tables = {"parameters": dict(self.parameters), "constants": dict(self.constants)}
        for slot, array in values.items():
            tables[slot.field][slot.part_name] = array
        return evolve(self, parameters=tables["parameters"], constants=tables["constants"])

    def without_values(self) -> Self:
        parameters = {name: SymbolicArray(array.shape) for name, array in self.parameters.items()}
        return evolve(self, parameters=parameters)
