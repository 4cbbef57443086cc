"""Distinct, valid variable names for the tensors whose names a user chose."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable, Iterable

from chalknet.codegen.array_printer import SPECIAL_FUNCTIONS
from chalknet.codegen.python_printer import STEP_VARIABLE
from chalknet.codegen.routines import ARRAY_ROUTINES, LOOP_ROUTINES
from chalknet.ir.roles import AUXILIARY_ROLES, Role
from chalknet.ir.tensors import Tensor
from chalknet.model.activations import ACTIVATIONS
from chalknet.passes.batch import is_batch_invariant

_RESERVED_NAMES = frozenset(
    (
        *keyword.kwlist,
        *dir(builtins),
        *(name + suffix for name in ACTIVATIONS for suffix in ("", "_prime")),
        *(*ARRAY_ROUTINES, *LOOP_ROUTINES, *SPECIAL_FUNCTIONS, STEP_VARIABLE),
        *("np", "math", "cupyx", "Fraction", "m", "_", "loss", "cost", "rate", "decay"),
    )
)
#: The variables of gathered arrays and of error bounds.
_RESERVED_PATTERN = re.compile(r"(windows|shifted)(_\d+)?|bound_.*[^_]")


def has_arbitrary_name(tensor: Tensor) -> bool:
    """Whether its name is a user's or a pass's, rather than one that a notation keeps distinct."""
    root = tensor.root
    is_numbered_loss = root.role is Role.LOSS and root.layer is not None
    is_second_argmax = root.role is Role.ARGMAX and bool(root.part)
    return bool(root.symbol) or root.role in AUXILIARY_ROLES or is_numbered_loss or is_second_argmax


class IdentifierAllocator:
    """Code for one example and code for a batch are separate namespaces, with shared parameters."""

    def __init__(self, propose_name: Callable[[Tensor], str], taken_names: Iterable[str]) -> None:
        self._propose_name = propose_name
        reserved = _RESERVED_NAMES.union(taken_names)
        self._taken_names = {False: set(reserved), True: set(reserved)}
        self._identifiers: dict[tuple[str, bool], str] = {}

    def get_identifier(self, tensor: Tensor) -> str:
        key = tensor.id, tensor.is_batched
        if key not in self._identifiers:
            self._identifiers[key] = self._allocate_name(tensor)
        return self._identifiers[key]

    def _allocate_name(self, tensor: Tensor) -> str:
        batch_flags = (False, True) if is_batch_invariant(tensor) else (tensor.is_batched,)
        namespaces = [self._taken_names[is_batched] for is_batched in batch_flags]
        name = proposed = self._propose_name(tensor)
        if name in _RESERVED_NAMES or _RESERVED_PATTERN.fullmatch(name):
            name += "_"
        number = 1
        while any(name in namespace for namespace in namespaces):
            number += 1
            name = (
                f"{proposed}_{number}_" if _RESERVED_PATTERN.match(name) else f"{proposed}_{number}"
            )
        for namespace in namespaces:
            namespace.add(name)
        return name
