"""Readable source code, printed from the same equations as the notes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from chalknet.codegen.array_layout import to_layout_order, to_storage_order
from chalknet.codegen.array_printer import ArrayPrinter
from chalknet.codegen.expression_printer import IdentifierFunction
from chalknet.codegen.loop_printer import LoopPrinter
from chalknet.codegen.python_printer import PythonPrinter
from chalknet.ir.equations import Equations, collect_axes, get_free_tensors
from chalknet.ir.functions import Function, collect_functions
from chalknet.ir.layout import Layout
from chalknet.ir.roles import AUXILIARY_ROLES, Role
from chalknet.ir.scans import Scan, group_scans
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import Floats
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.snapping import apply_snapping, get_snapping_source
from chalknet.passes.optimization.hoisting import hoist_irregular_reads

ListingStyle = Literal["loops", "vector", "batch"]
LISTING_STYLES: tuple[ListingStyle, ...] = ("loops", "vector", "batch")


@dataclass(frozen=True)
class Listing:
    """`loops` computes one example on lists, `vector` one on arrays, and `batch` a batch."""

    forms: Forms
    style: ListingStyle
    get_identifier: IdentifierFunction
    #: Whether it runs on fractions, for as long as the values stay rational.
    is_exact: bool = False
    library: str = "numpy"

    @property
    def layout(self) -> Layout:
        return self.forms.layout

    def with_snapping(self, jumps_only: bool = False) -> Listing:
        """Return the listing of the equations after `apply_snapping`."""
        equations = apply_snapping(self.forms.single, jumps_only=jumps_only)
        if equations == self.forms.single:
            return self
        forms = Forms(equations, self.layout.with_separate_bias(), self.forms.batch_axis.last)
        get_identifier = partial(_get_snapping_identifier, self.get_identifier)
        return replace(self, forms=forms, get_identifier=get_identifier)

    @cached_property
    def scans(self) -> tuple[Scan, ...]:
        if self.style == "loops":
            return tuple(group_scans(self.forms.single))
        forms = self.forms
        if (hoisted := hoist_irregular_reads(forms.single)) != forms.single:
            forms = Forms(hoisted, self.layout.with_separate_bias(), forms.batch_axis.last)
        return forms.arrays if self.style == "vector" else forms.batch_arrays

    @cached_property
    def equations(self) -> Equations:
        return tuple(equation for scan in self.scans for equation in scan.equations)

    @property
    def inputs(self) -> list[Tensor]:
        return get_free_tensors(self.equations)

    @cached_property
    def _printer(self) -> PythonPrinter:
        settings = collect_axes(self.equations), self.get_identifier, self.layout, self.is_exact
        if self.style != "loops":
            return ArrayPrinter(*settings, self.library)
        tensors = (tensor for e in self.equations for tensor in (e.tensor, *e.operands))
        return LoopPrinter(*settings, reserved_names=set(map(self.get_identifier, tensors)))

    @cached_property
    def _statements_by_scan(self) -> list[list[str]]:
        return list(map(self._printer.print_statements, self.scans))

    def print_statements(self, tensor_ids: Iterable[str] | None = None) -> list[str]:
        """Return the lines that compute `tensor_ids` and their auxiliaries, or by default all."""
        selected_ids = None if tensor_ids is None else set(tensor_ids)
        for equation in reversed(self.equations):
            if selected_ids and equation.tensor.id in selected_ids:
                selected_ids.update(t.id for t in equation.operands if _is_auxiliary(t))
        lines = []
        for scan, statements in zip(self.scans, self._statements_by_scan, strict=True):
            if selected_ids is None or any(e.tensor.id in selected_ids for e in scan.equations):
                lines += statements
        return lines

    @cached_property
    def definitions(self) -> list[str]:
        """The source of each function that the statements call."""
        functions = dict.fromkeys(f for e in self.equations for f in collect_functions(e.value))
        activations = list(map(self._printer.print_definition, functions))
        self.print_statements()  # The printer records the routines that they call.
        return self._printer.list_support_code(activations)

    @property
    def imports(self) -> list[str]:
        _ = self.definitions  # The printer records the modules that they use.
        return self._printer.list_imports()

    def execute_source(
        self, arrays: Mapping[str, Floats], sizes: Mapping[str, int]
    ) -> dict[str, Floats]:
        """Execute the listing as printed. `arrays` and the results are by id, in storage order."""
        namespace: dict[str, object] = dict(sizes)
        for tensor in self.inputs:
            array = to_layout_order(tensor, arrays, self.layout)
            value = array.tolist() if self.style == "loops" else array
            namespace[self.get_identifier(tensor)] = value
        # The source holds only generated identifiers and printed formulas, never a user's text.
        exec("\n".join([*self.imports, *self.definitions, *self.print_statements()]), namespace)
        results = {}
        for tensor in (equation.tensor for equation in self.equations):
            array = np.asarray(namespace[self.get_identifier(tensor)], float)
            results[tensor.id] = to_storage_order(tensor, array, self.layout)
        return results


def _is_auxiliary(tensor: Tensor) -> bool:
    return get_snapping_source(tensor).role in AUXILIARY_ROLES


def _get_snapping_identifier(get_identifier: IdentifierFunction, symbol: Tensor | Function) -> str:
    """Name a bound after its tensor, and give a snapped value its tensor's identifier."""
    if isinstance(symbol, Function) or symbol.base is None:
        return get_identifier(symbol)
    base = symbol.base.with_leading_axis(symbol.axes[0]) if symbol.is_batched else symbol.base
    if symbol.role is Role.ERROR_BOUND:
        return f"bound_{get_identifier(base)}"
    return get_identifier(base if symbol.role is Role.SNAPPED else symbol)
