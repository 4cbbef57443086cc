"""From SymPy's `Eq`, `Indexed` and `Sum` to the text of typed equations.

    Eq(z[i], Sum(W[i, j] * x[j], (j, 0, 2)))    becomes    z[i] = sum[j: 3](W[i, j]*x[j])

The text counts from 1. SymPy equations count from 0 or from 1, as their ranges show.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy
from sympy import Basic, Expr, Idx, Indexed, Mul, Sum, Symbol
from sympy.core.function import AppliedUndef

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value
from chalknet.parsing.equations.reductions import NORMALIZATIONS, REDUCTIONS
from chalknet.parsing.formula_printer import FormulaPrinter


class _IndexRange(NamedTuple):
    #: 0 or 1.
    first: int
    #: A positive integer, or a symbol for the size of the whole axis.
    size: Expr


def format_equations(source: object) -> str | None:
    """Return the text of a string, a SymPy equation or a list of those; None for other values."""
    lines = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(line, str | Basic) for line in lines):
        return None
    if all(isinstance(line, str) for line in lines):
        return "\n".join(map(str, lines))
    limits.EQUATIONS.enforce(len(lines))
    nodes = [node for line in lines if isinstance(line, Basic) for node in _list_nodes(line)]
    texts = {
        "\n".join(map(_EquationPrinter(nodes, first).format_line, lines))
        for first in _find_first_positions(nodes) or (0, 1)
    }
    if len(texts) > 1:
        raise ChalknetError(
            "the SymPy equations have a constant subscript, or arithmetic on indices, whose value "
            "depends on whether subscripts count from 0 or from 1. Start every Sum and every Idx "
            "range at the same one, as in Idx('i', (1, n)), or write the equations as text."
        )
    return texts.pop()


def _list_nodes(expression: Basic) -> Iterator[Basic]:
    """Raise before a deep or a large expression reaches SymPy's recursive printer."""
    pending = [(expression, 0)]
    count = 0
    while pending:
        node, depth = pending.pop()
        count += 1
        limits.EQUATIONS_LENGTH.enforce(count)
        # One level of a formula is up to three of SymPy's, as in a - b / c.
        limits.FORMULA_DEPTH.enforce(depth // 3)
        yield node
        pending += ((argument, depth + 1) for argument in node.args)


def _get_label(index: Expr) -> Symbol:
    return index.label if isinstance(index, Idx) else index


def _parse_range(index: Expr, lower: Expr, upper: Expr) -> _IndexRange:
    size = upper - lower + 1
    if lower in (0, 1) and (size.is_Symbol or (size.is_Integer and size > 0)):
        return _IndexRange(int(lower), size)
    raise ChalknetError(
        f"the index {index} runs from {lower} to {upper}, but an index runs along a whole axis. "
        "Give the limits 0 and n - 1, or 1 and n."
    )


def _parse_declared_range(index: Expr) -> _IndexRange | None:
    has_range = isinstance(index, Idx) and index.upper is not None
    return _parse_range(index, index.lower, index.upper) if has_range else None


def _find_first_positions(nodes: Sequence[Basic]) -> set[int]:
    """Return the first position of each range, and 0 if that is a subscript."""
    ranges = [_parse_range(*limit) for n in nodes if isinstance(n, Sum) for limit in n.limits]
    ranges += filter(None, map(_parse_declared_range, nodes))
    has_zero = any(isinstance(node, Indexed) and 0 in node.indices for node in nodes)
    return {index_range.first for index_range in ranges} | ({0} if has_zero else set())


def _format_name(name: str) -> str:
    """A name is checked, so that one such as 'a + b' can't change the equation."""
    if not name.removeprefix("\\").isidentifier():
        raise ChalknetError(
            f"the SymPy name {quote_value(name)} isn't allowed. Use letters, digits and _."
        )
    return name.removeprefix("\\")


class _EquationPrinter(FormulaPrinter):
    #: Otherwise `Indexed` and `Idx` would print themselves.
    printmethod = None

    def __init__(self, nodes: Sequence[Basic], first_position: int) -> None:
        """`nodes` are those of all equations, whose subscripts count from `first_position`."""
        super().__init__()
        self._shift = 1 - first_position
        self._names = {node.name for node in nodes if isinstance(node, Symbol)}
        self._index_names = {
            symbol.name
            for node in nodes
            if isinstance(node, Indexed)
            for subscript in node.indices
            for symbol in subscript.atoms(Symbol)
        }
        #: The names of the indices in scope.
        self._scope: frozenset[str] = frozenset()

    def format_line(self, line: str | Basic) -> str:
        self._scope = frozenset()
        match line:
            case str():
                return line
            case sympy.Eq(lhs=Indexed() as target):
                self._scope = frozenset(str(_get_label(index)) for index in target.indices)
                indices = ", ".join(map(self._format_binding, target.indices))
                return f"{_format_name(target.base.name)}[{indices}] = {self._print(line.rhs)}"
            case sympy.Eq():
                return f"{self._print(line.lhs)} = {self._print(line.rhs)}"
            case Expr():
                return str(self._print(line))
        raise ChalknetError(
            f"{quote_value(line)} is not an equation. Write Eq(a[i], ..., evaluate=False)."
        )

    def _format_binding(self, index: Expr, index_range: _IndexRange | None = None) -> str:
        label = _get_label(index)
        text = _format_name(label.name) if isinstance(label, Symbol) else self._print(label)
        index_range = index_range or _parse_declared_range(index)
        if index_range is None:
            return text
        if str(index_range.size) in self._index_names:
            raise ChalknetError(
                f"the limits of {index} depend on the index {index_range.size}, but an index runs "
                "along a whole axis. Select the terms with a Piecewise."
            )
        return f"{text}: {index_range.size}" if index_range.size.is_Integer else text

    def _format_reduction(
        self, name: str, body: Expr, ranges: dict[Expr, _IndexRange | None]
    ) -> str:
        outer_scope = self._scope
        self._scope |= {str(_get_label(index)) for index in ranges}
        argument = self._print(body)
        self._scope = outer_scope
        bindings = ", ".join(self._format_binding(*item) for item in ranges.items())
        return f"{name}[{bindings}]({argument})"

    def _print_Symbol(self, symbol: Expr) -> str:
        name = _format_name(symbol.name)
        return f"({name} - 1)" if self._shift and symbol.name in self._scope else name

    def _print_Idx(self, index: Idx) -> str:
        return str(self._print(index.label))

    def _print_IndexedBase(self, array: Expr) -> str:
        return _format_name(array.name)

    def _print_Indexed(self, entry: Indexed) -> str:
        subscripts = []
        for subscript in entry.indices:
            subscript = subscript.xreplace({index: index.label for index in subscript.atoms(Idx)})
            shifted = {symbol: symbol - self._shift for symbol in subscript.atoms(Symbol)}
            subscripts.append(subscript.xreplace(shifted) + self._shift)
        scope, self._scope = self._scope, frozenset()
        text = f"{self._print(entry.base)}[{self.stringify(subscripts, ', ')}]"
        self._scope = scope
        return text

    def _print_Sum(self, total: Sum) -> str:
        ranges = {limit[0]: _parse_range(*limit) for limit in reversed(total.limits)}
        body, name = total.function, "sum"
        divisors = [1 / r.size for r in ranges.values() if r.size.is_Symbol]
        if len(divisors) == len(ranges) and _has_factors(body, divisors):
            body, name = body / Mul(*divisors), "mean"
        return self._format_reduction(name, body, dict(ranges))

    def _print_Mul(self, product: Expr) -> str:
        """Σ … / n is a mean, since a symbolic limit has no value of its own in the text."""
        for total in (factor for factor in product.args if isinstance(factor, Sum)):
            divisors = [1 / _parse_range(*limit).size for limit in total.limits]
            if all(d.free_symbols for d in divisors) and _has_factors(product, divisors):
                mean = Sum(total.function * Mul(*divisors), *total.limits)
                return str(self._print(product / total / Mul(*divisors) * mean))
        return str(super()._print_Mul(product))

    def _print_Function(self, call: Expr) -> str:
        """An undefined function takes its indices last: softmax(s[t, u], u)."""
        name = _format_name(call.func.__name__)
        body, *indices = call.args or [sympy.S.Zero]
        if isinstance(call, AppliedUndef) and name in NORMALIZATIONS:
            free_names = {symbol.name for symbol in body.free_symbols if isinstance(symbol, Symbol)}
            free_names |= {str(index) for index in body.free_symbols if isinstance(index, Idx)}
            along = list(map(str, indices)) or sorted(free_names & self._scope)
            if len(along) != 1:
                raise ChalknetError(f"{name} needs its index, as in {name}(s[t, u], u).")
            return f"{name}[{_format_name(along[0])}]({self._print(body)})"
        has_indices = indices and all(str(index) in self._index_names for index in indices)
        if isinstance(call, AppliedUndef) and name in REDUCTIONS and has_indices:
            return self._format_reduction(name, body, dict.fromkeys(indices))
        return f"{name.lower()}({self.stringify(call.args, ', ')})"

    def _print_LatticeOp(self, extremum: Expr) -> str:
        return f"{extremum.func.__name__.lower()}({self.stringify(extremum.args, ', ')})"

    def _print_Exp1(self, value: Expr) -> str:
        return "exp(1)" if "e" in self._names else "e"

    def _print_Pi(self, value: Expr) -> str:
        return "(4*atan(1))" if "pi" in self._names else "pi"

    def _format_sides(self, relation: Basic) -> list[str]:
        """A comparison of two indices is the same wherever they start."""
        labels = list(map(_get_label, relation.args))
        if all(isinstance(label, Symbol) and label.name in self._scope for label in labels):
            return [_format_name(label.name) for label in labels]
        return list(map(self._print, relation.args))

    def _print_Relational(self, relation: Basic) -> str:
        left, right = self._format_sides(relation)
        if isinstance(relation, sympy.Eq | sympy.KroneckerDelta):
            return f"({left} <= {right} <= {left})"
        if isinstance(relation, sympy.Ne):
            return f"({left} < {right} or {left} > {right})"
        return f"{left} {relation.rel_op} {right}"

    def _print_KroneckerDelta(self, delta: Expr) -> str:
        return f"(1 if {self._print_Relational(delta)} else 0)"

    def _print_MatrixSymbol(self, matrix: Expr) -> str:
        raise ChalknetError(
            f"{matrix.name} is a MatrixSymbol. Write index equations over IndexedBase arrays."
        )


def _has_factors(product: Expr, factors: Sequence[Expr]) -> bool:
    return set(Mul.make_args(Mul(*factors))) <= set(Mul.make_args(product))
