"""The operations that take indices in brackets, such as sum[j](…)."""

from __future__ import annotations

from functools import reduce

from sympy import Expr, exp, log

from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.selection import IndexMax
from chalknet.ir.sums import IndexSum

REDUCTIONS = ("sum", "mean", "max", "min", "logsumexp")
#: These act along an index that stays free.
NORMALIZATIONS = ("softmax", "log_softmax")
#: concat[k](u[k], v[k]) joins arrays along an index that stays free.
CONCATENATION = "concat"


def build_reduction(name: str, body: Expr, indices: list[Index]) -> Expr:
    def sum_terms(term: Expr) -> Expr:
        return reduce(IndexSum, reversed(indices), term)

    match name:
        case "sum":
            return sum_terms(body)
        case "mean":
            return reduce(lambda s, i: s / AxisLength.from_axis(i.axis), indices, sum_terms(body))
        case "max":
            return IndexMax(body, *indices)
        case "min":
            return -IndexMax(-body, *indices)
        case "logsumexp":
            return log(sum_terms(exp(body)))
    raise AssertionError(f"the reduction {name} has no definition")
