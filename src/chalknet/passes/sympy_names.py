"""The names and the SymPy symbols of a network's tensors, which no notation changes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sympy import Expr, IndexedBase, Symbol

from chalknet.ir.axes import create_size_symbol
from chalknet.ir.roles import Role
from chalknet.ir.tangents import list_variables
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.model import Model


@dataclass(frozen=True)
class SympyNames:
    #: By tensor id, the names that users typed, with the layer's number. Other names are ids.
    typed_names: dict[str, str] = field(default_factory=dict)
    #: Returns what to substitute for an entry, or None to keep its symbol.
    get_value: Callable[[Entry], Expr | None] = lambda entry: None

    @staticmethod
    def for_model(model: Model) -> SympyNames:
        """A typed name gets trailing underscores while its symbols could be another tensor's."""
        tensors = list_named_tensors(model)
        typed = [t for t in tensors if t.symbol and t.layer is not None and t.base is None]
        taken = {"loss", "cost", "rate", "decay"} | {t.id for t in tensors if t not in typed}
        names = {}
        for tensor in typed:
            name = tensor.symbol + ("" if tensor.kind is TensorKind.INPUT else str(tensor.layer))
            while any(_can_shadow(name, other) or _can_shadow(other, name) for other in taken):
                name += "_"
            names[tensor.id] = name
            taken.add(name)
        return SympyNames(names)

    def get_name(self, tensor: Tensor) -> str:
        """Return w1, gamma2, dz1, or for derivatives by the inputs da1_dx and d2a1_dx_dx."""
        root = tensor.root
        if variables := list_variables(tensor):
            denominator = "".join(f"_d{self.get_name(x)}" for x in variables)
            return f"{'d2' if len(variables) > 1 else 'd'}{self.get_name(root)}{denominator}"
        if root.id in self.typed_names and tensor.id.endswith(root.id):
            return tensor.id.removesuffix(root.id) + self.typed_names[root.id]
        return tensor.id

    def create_symbol(self, entry: Entry) -> Symbol:
        """w1_2_3 is the weight in layer 1 to unit 2 from unit 3."""
        name = "_".join([self.get_name(entry.tensor), *map(str, entry.subscripts)])
        if entry.tensor.role is Role.LAYER_SIZE:
            return create_size_symbol(name)
        return Symbol(name, real=True)

    def create_indexed_base(self, tensor: Tensor) -> IndexedBase:
        return IndexedBase(self.get_name(tensor), real=True)

    def convert_entry(self, entry: Entry) -> Expr:
        """Return the value or the symbol of an entry with integer subscripts."""
        value = self.get_value(entry)
        return self.create_symbol(entry) if value is None else value


def list_named_tensors(model: Model) -> list[Tensor]:
    """Return the inputs, parameters, constants, results and targets, each once."""
    results = (equation.tensor for equation in model.equations)
    tensors = (*model.input_tensors, *model.graph.bound_tensors, *model.constants, *results)
    return list({tensor.id: tensor for tensor in (*tensors, *model.target_tensors)}.values())


def _can_shadow(name: str, other: str) -> bool:
    """Whether `name` may be that of `other`, of its gradient, or of an entry of either."""
    return other in name and bool(re.fullmatch(rf"d?{re.escape(other)}(_\d+)*", name))
