"""Prints SymPy expressions as formulas, so that they are validated and saved as text is."""

from __future__ import annotations

import sympy
from sympy import Expr
from sympy.printing.str import StrPrinter

from chalknet.errors import ChalknetError


class FormulaPrinter(StrPrinter):  # type: ignore[misc]
    """Prints an expression in one symbol, as z."""

    def _print_Symbol(self, symbol: Expr) -> str:
        return "z"

    def _print_Dummy(self, symbol: Expr) -> str:
        return self._print_Symbol(symbol)

    def _print_Float(self, value: Expr) -> str:
        return repr(float(value))

    def _print_Exp1(self, value: Expr) -> str:
        return "e"

    def _print_Piecewise(self, piecewise: Expr) -> str:
        *cases, (default, last_condition) = piecewise.args
        if last_condition is not sympy.true:
            raise ChalknetError("the last case of a Piecewise needs the condition True.")
        branches = (f"{self._print(value)} if {self._print(test)} else " for value, test in cases)
        return f"({''.join(branches)}{self._print(default)})"

    def _print_Heaviside(self, step: Expr) -> str:
        z, value_at_zero = map(self._print, step.args)
        return f"(1 if {z} > 0 else 0 if {z} < 0 else {value_at_zero})"

    def _print_And(self, conjunction: Expr) -> str:
        return f"({' and '.join(map(self._print, conjunction.args))})"

    def _print_Or(self, disjunction: Expr) -> str:
        return f"({' or '.join(map(self._print, disjunction.args))})"
