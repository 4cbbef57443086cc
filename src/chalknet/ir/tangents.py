"""Tensors that hold a derivative by the network's inputs."""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr

from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor


def get_derivative_tensor(tensor: Tensor, variable: Tensor) -> Tensor:
    """Return ∂tensor/∂variable, with the axes of `tensor`, then those of `variable`."""
    derivative = tensor.derive_tensor(Role.TANGENT)
    tensor_id = f"d{tensor.id}_d{variable.id}"
    return replace(derivative, id=tensor_id, axes=(*tensor.axes, *variable.axes), front=variable)


def list_variables(tensor: Tensor) -> list[Tensor]:
    """Return the inputs that `tensor` is a derivative by: none, one or two, in order."""
    if tensor.role is Role.TANGENT and tensor.base and tensor.front:
        return [*list_variables(tensor.base), tensor.front]
    return []


def get_variable_subscripts(entry: Entry) -> tuple[Expr, ...]:
    """Return the p and q of ∂²a[i]/∂x[p]∂x[q]."""
    return entry.subscripts[len(entry.tensor.root.axes) :] if list_variables(entry.tensor) else ()
