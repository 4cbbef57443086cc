"""Evaluation of many variants at once: each entry has a name, and an array of values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from itertools import product

from sympy import Expr

from chalknet.interpreter.array_compilation import ArrayCompiler
from chalknet.ir.axes import get_full_range
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.values import Floats

#: An entry's name, as in the `.sympy` of a result: z1_2, w1_2_3.
EntryName = str
#: For each entry, an array with its value in every variant. A shared value has no axes.
EntryValues = dict[EntryName, Floats]
CompiledFormula = Callable[[EntryValues], Floats]

#: The constant input of an absorbed bias.
CONSTANT_ONE_NAME = "1"


@lru_cache(maxsize=1 << 14)
def get_entry_name(entry: Entry) -> EntryName:
    resolved = entry.resolve_padding()
    if not isinstance(resolved, Entry):
        return CONSTANT_ONE_NAME
    return "_".join([resolved.tensor.id, *(str(int(index)) for index in resolved.subscripts)])


def list_entries(tensor: Tensor) -> list[Entry]:
    """Return the entries in row-major order."""
    return [tensor[index] for index in product(*map(get_full_range, tensor.axes))]


def list_entry_names(tensor: Tensor) -> list[EntryName]:
    return list(map(get_entry_name, list_entries(tensor)))


def compile_expression(expression: Expr) -> CompiledFormula:
    return ArrayCompiler().evaluate_expression(
        expression, lambda entry: operator.itemgetter(get_entry_name(entry))
    )
