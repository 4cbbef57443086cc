"""Tensors, and the expression node that reads one entry of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from sympy import Basic, Expr, Integer, S

from chalknet.ir.axes import Axis, Size, create_indices
from chalknet.ir.nodes import ExpressionNode, InvalidProgramError, Payload
from chalknet.ir.roles import Role


class TensorKind(Enum):
    #: Given for each example.
    INPUT = auto()
    #: Shared by all examples, and trained.
    PARAMETER = auto()
    #: Shared by all examples, and not trained.
    CONSTANT = auto()
    #: Defined by an equation.
    INTERMEDIATE = auto()
    #: Defined by an equation, and read at the next time step.
    STATE = auto()


_KINDS_BY_ROLE = {
    **dict.fromkeys((Role.INPUT, Role.TARGET), TensorKind.INPUT),
    **dict.fromkeys((Role.HIDDEN_STATE, Role.CELL_STATE), TensorKind.STATE),
    **dict.fromkeys(
        (Role.LEARNING_RATE, Role.WEIGHT_DECAY, Role.LAYER_SIZE, Role.OFFSET, Role.SCALE),
        TensorKind.CONSTANT,
    ),
}


@dataclass(frozen=True)
class Tensor:
    """An array with its axes in storage order: the example, then output units, then input units.

    `id` is its identity and a valid Python identifier. A batched tensor has the id of the
    unbatched one. The fields after `kind` are display metadata.
    """

    id: str
    axes: tuple[Axis, ...]
    kind: TensorKind

    role: Role = Role.CUSTOM
    #: The name that a custom layer gave it, or else the role's value.
    stem: str = ""
    #: The printed layer number.
    layer: Size | None = None
    #: Distinguishes tensors of one role in a layer: a gate, or a sublayer of a block.
    part: str = ""
    #: Whether textbooks write it one step at a time, as h[t], rather than as a matrix.
    is_stepwise: bool = False
    #: The tensor that this one is derived from, as a gradient is.
    base: Tensor | None = None
    #: The second tensor of the roles `JACOBIAN` and `AUGMENTED`.
    front: Tensor | None = None
    #: The name that the user typed for it, which is printed instead of the role's letter.
    symbol: str = ""
    #: Whether typed equations define or declare it, so that it keeps their order of axes.
    is_typed: bool = False

    @staticmethod
    def from_role(
        role: Role,
        layer: Size | None = None,
        axes: Sequence[Axis] = (),
        is_parameter: bool = False,
        part: str = "",
        is_stepwise: bool = False,
    ) -> Tensor:
        """Create a textbook tensor, with an id such as `w1`, `z_f2` or `a_lm1`."""
        tensor_id = stem = role.value
        if layer is not None and role not in (Role.INPUT, Role.SCALED_INPUT):
            tensor_id = (f"{stem}_{part}" if part else stem) + _format_layer(layer)
        kind = _KINDS_BY_ROLE.get(role, TensorKind.INTERMEDIATE)
        kind = TensorKind.PARAMETER if is_parameter else kind
        return Tensor(tensor_id, tuple(axes), kind, role, stem, layer, part, is_stepwise)

    @staticmethod
    def from_name(
        name: str,
        layer: Size | None = None,
        axes: Sequence[Axis] = (),
        kind: TensorKind = TensorKind.INTERMEDIATE,
        is_stepwise: bool = False,
    ) -> Tensor:
        """Create a tensor without a role. Its id differs from that of every textbook tensor."""
        tensor_id = f"custom{_format_layer(layer)}_{name}"
        return Tensor(tensor_id, tuple(axes), kind, Role.CUSTOM, name, layer, "", is_stepwise)

    def with_part(self, part: str) -> Tensor:
        """Return a distinct tensor of the same role, layer and axes."""
        if self.role is Role.CUSTOM:
            return replace(self, id=f"{self.id}_{part}", part=part)
        arguments = self.role, self.layer, self.axes, self.is_parameter, part, self.is_stepwise
        return replace(Tensor.from_role(*arguments), symbol=self.symbol, is_typed=self.is_typed)

    @cached_property
    def key(self) -> str:
        # SymPy's cache takes nodes with equal keys for the same, so this covers every field.
        keys = ",".join(part.key for part in (*self.axes, self.base, self.front) if part)
        markers = "t" * self.is_stepwise + "u" * self.is_typed
        return f"{self.id}({keys}){markers}k{self.kind.value}{self.role}:{self.symbol}"

    def __hash__(self) -> int:
        return hash(self.key)

    @cached_property
    def payload(self) -> Payload:
        return Payload(self)

    @property
    def root(self) -> Tensor:
        """The end of the chain of `base` tensors."""
        return self if self.base is None else self.base.root

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def is_batched(self) -> bool:
        return bool(self.axes) and self.axes[0].kind == "example"

    @property
    def is_implicit(self) -> bool:
        """Whether it is a pre-activation that typed equations compute without naming it."""
        return self.is_typed and self.role is Role.PRE_ACTIVATION and not self.symbol

    @property
    def is_weight(self) -> bool:
        """Whether it multiplies the layer's inputs or states, unlike a bias or a gain."""
        if self.root.role is Role.CUSTOM:
            return self.is_parameter and len(self.root.axes) > 1
        return self.root.role in (Role.WEIGHT, Role.RECURRENT_WEIGHT, Role.EMBEDDING)

    @cached_property
    def is_parameter(self) -> bool:
        """Whether it is a parameter, or is derived from one, as its gradient is."""
        return self.root.kind is TensorKind.PARAMETER

    def derive_tensor(self, role: Role) -> Tensor:
        """Return the gradient, the error bound or the like of this tensor."""
        tensor_id = ("d" if role is Role.GRADIENT else f"{role}_") + self.id
        kind = _KINDS_BY_ROLE.get(role, TensorKind.INTERMEDIATE)
        return replace(
            self, id=tensor_id, kind=kind, role=role, stem=str(role), base=self, front=None
        )

    def with_zero_index(self, front: Tensor | None = None) -> Tensor:
        axes = (*self.axes[:-1], self.axes[-1].with_zero_index())
        return replace(self.derive_tensor(Role.AUGMENTED), axes=axes, front=front)

    def with_leading_axis(self, axis: Axis) -> Tensor:
        if axis not in self._by_leading_axis:
            self._by_leading_axis[axis] = replace(self, axes=(axis, *self.axes))
        return self._by_leading_axis[axis]

    @cached_property
    def _by_leading_axis(self) -> dict[Axis, Tensor]:
        """Reusing a batched tensor also reuses its key and its payload."""
        return {}

    def __getitem__(self, subscripts: Expr | int | tuple[Expr | int, ...]) -> Entry:
        subscripts = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        if len(subscripts) != len(self.axes):
            name, rank = self.stem or self.id, len(self.axes)
            raise InvalidProgramError(f"{name} has rank {rank}, but {len(subscripts)} subscripts.")
        return Entry(self.payload, *[s if isinstance(s, Basic) else Integer(s) for s in subscripts])

    def get_generic_entry(self) -> Entry:
        """Return the entry at indices of the conventional letters: w[i, j], a[e, i]."""
        return self[create_indices(self.axes)]


def _format_layer(layer: Size | None) -> str:
    """Return the layer number as part of an identifier: `2`, or `_lm1` for l − 1."""
    if layer is None or isinstance(layer, int):
        return "" if layer is None else str(layer)
    return "_" + str(layer).replace(" - ", "m").replace(" + ", "p")


class Entry(ExpressionNode):
    """One element of a tensor, such as w[i, j]. Positions count from the axis's `first`."""

    __slots__ = ()

    @property
    def tensor(self) -> Tensor:
        tensor: Tensor = self._args[0].value
        return tensor

    @property
    def subscripts(self) -> tuple[Expr, ...]:
        subscripts: tuple[Expr, ...] = self._args[1:]
        return subscripts

    @property
    def offsets(self) -> tuple[int, ...]:
        """The zero-based position in a NumPy array. All subscripts must be integers."""
        pairs = zip(self.subscripts, self.tensor.axes, strict=True)
        return tuple([subscript.p - axis.first for subscript, axis in pairs])

    def resolve_padding(self) -> Expr:
        """Return what an entry of an augmented tensor stands for: Θ[i, 0] is b[i], x[0] is 1."""
        tensor, base = self.tensor, self.tensor.base
        if base is None or not self.subscripts or tensor.axes[-1].first:
            return self
        if tensor.role is not Role.AUGMENTED:
            resolved = Entry(base.payload, *self.subscripts).resolve_padding()
            return Entry(resolved.tensor.derive_tensor(tensor.role).payload, *resolved.subscripts)
        if self.subscripts[-1] == 0:
            return S.One if tensor.front is None else tensor.front[self.subscripts[:-1]]
        if tensor.is_batched:
            base = base.with_leading_axis(tensor.axes[0])
        return base[self.subscripts]

    def _sympystr(self, printer: Any) -> str:
        inside = ", ".join(map(printer.doprint, self.subscripts))
        return f"{self.tensor.id}[{inside}]" if inside else self.tensor.id
