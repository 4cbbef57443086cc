"""Conversion of an activation's name, formula in z or SymPy expression to a `Function`."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from sympy import Expr

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error, quote_value
from chalknet.ir.functions import Function
from chalknet.model.activations import ACTIVATIONS, PARAMETRIZED_ACTIVATIONS
from chalknet.parsing.formula_printer import FormulaPrinter
from chalknet.parsing.formulas import ActivationTable, parse_formula

ACTIVATION_TABLE = ActivationTable(ACTIVATIONS, PARAMETRIZED_ACTIVATIONS)


def parse_activation(source: object) -> Function:
    if isinstance(source, Function):
        return source
    if isinstance(source, Expr):
        if len(source.free_symbols) != 1:
            raise ChalknetError(
                f"the activation {quote_value(source)} needs exactly one symbol. "
                "Substitute numbers for the others."
            )
        source = FormulaPrinter().doprint(source)
    if not isinstance(source, str):
        raise ChalknetError(
            f"the activation {quote_value(source)} is not a name, a formula in z "
            "or a SymPy expression."
        )
    limits.FORMULA_LENGTH.enforce(len(source))
    text = unicodedata.normalize("NFKC", source.replace("²", "^2").replace("³", "^3"))
    return _parse_name_or_formula(" ".join(text.split()))


@lru_cache(maxsize=256)
def _parse_name_or_formula(text: str) -> Function:
    is_name = re.fullmatch(r"[A-Za-z][\w -]{2,}", text) and not re.search(r"\b[zZ]\b", text)
    if text and not is_name:
        return parse_formula(text, ACTIVATION_TABLE)
    for name, create_function in ACTIVATIONS.items():
        if name.replace("_", "") == re.sub("[ _-]", "", text.lower()):
            return create_function()
    raise build_unknown_name_error("activation", text, ACTIVATIONS, ", or write a formula in z")
