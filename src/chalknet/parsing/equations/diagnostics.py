"""Messages for what is usual in LaTeX, NumPy or on a blackboard, but invalid in typed equations."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Sequence

from chalknet.errors import build_unknown_name_error, quote_value
from chalknet.parsing.equations.reductions import CONCATENATION, NORMALIZATIONS, REDUCTIONS
from chalknet.parsing.formulas import FUNCTION_NAMES

_INDEXED_OPERATIONS = (*REDUCTIONS, *NORMALIZATIONS)
#: sum, sum_j or Σj, without brackets.
_BARE_REDUCTION = re.compile(rf"({'|'.join(_INDEXED_OPERATIONS)}|Σ)(?:_?([a-z]))?")
CONCATENATION_EXAMPLE = "c[k] = concat[k](u[k], v[k])"
_REMEDIES_BY_CHARACTERS = {
    "@": "Write a matrix product with indices: sum[j](W[i, j] * x[j]).",
    "⊙∘": "Write an elementwise product with indices: u[i] * v[i].",
    ".": "Write a function without a module, and a transpose by swapping subscripts: W[j, i].",
    "'′⊤": "Write a transpose by swapping subscripts, W[j, i], and a name without a prime.",
    "|": "Write abs(x[i]).",
    "‖∥": "Write a norm with indices: sqrt(sum[j](x[j]^2)).",
    "√": "Write sqrt(x[i]).",
    "\\{}$&": "The equations are not LaTeX. Write them as in z[i] = sum[j](W[i, j] * x[j]).",
}


def diagnose_character(character: str) -> str:
    remedies = (text for key, text in _REMEDIES_BY_CHARACTERS.items() if character in key)
    default = "Use names, numbers, subscripts in [ ], and + - * / ^."
    return f"{character!r} isn't allowed. {next(remedies, default)}"


def diagnose_missing_operator(preceding: Sequence[str], operand: str) -> str:
    """`preceding` are the tokens of the expression before `operand`."""
    name = preceding[-1]
    if name == "]":
        start = max(position for position, text in enumerate(preceding) if text == "[")
        name = preceding[max(0, start - 1)]
    if message := _diagnose_bare_reduction("sum" if operand == "for" else name):
        return message
    if name in FUNCTION_NAMES:
        return f"{name} needs parentheses, as in {name}(x[i])."
    return f"an operator is missing before {quote_value(operand)}. Write * or +."


def _diagnose_bare_reduction(name: str) -> str | None:
    if match := _BARE_REDUCTION.fullmatch(name):
        operation, index = match[1].replace("Σ", "sum"), match[2] or "j"
        example = f"{operation}[{index}](x[{index}])"
        return f"{operation} needs its index in [ ] and its argument in ( ), as in {example}."
    return None


def diagnose_node(
    node: ast.expr, is_array: Callable[[str], bool], indices: Collection[str]
) -> str | None:
    """Return why `node` can't be a value, if its own syntax shows that."""
    match node:
        case ast.Call(keywords=[_, *_]) | ast.Starred():
            return "an operand is missing before * or ^."
        case ast.Call(ast.Name("max" | "min"), [_, _, *_]):
            return None
        case ast.Call(ast.Name(name) | ast.Subscript(ast.Name(name))) if name == CONCATENATION:
            return f"concat is the whole right side of an equation, as in {CONCATENATION_EXAMPLE}."
        case ast.Call(ast.Name(name), arguments):
            if message := _diagnose_bare_reduction(name):
                return message
            if not arguments:
                return f"{name} needs an argument, as in {name}(x[i])."
            has_indices = all(isinstance(a, ast.Name) and a.id in indices for a in arguments)
            if is_array(name) and has_indices and name not in FUNCTION_NAMES:
                return "subscripts go in square brackets, as in W[i, j]."
        case ast.Call(function) if not isinstance(function, ast.Subscript):
            return "an operator is missing before the parenthesis. Write * or +."
        case ast.Subscript(ast.Name(name)) if name in FUNCTION_NAMES and not is_array(name):
            return _diagnose_bare_reduction(name) or f"{name} takes parentheses: {name}(x[i])."
        case ast.Subscript(ast.Subscript(ast.Name(name))) if name in _INDEXED_OPERATIONS:
            return _diagnose_bare_reduction(name)
        case ast.Subscript(value) if not isinstance(value, ast.Name):
            return "only a name can have subscripts, all in one bracket: W[i, j]."
        case ast.Tuple():
            return "expected one value. A comma separates only subscripts and arguments."
        case ast.Compare() | ast.BoolOp():
            return "a condition is not a number. Write 1 if x[i] > 0 else 0."
    return None


def diagnose_unknown_name(name: str, choices: Collection[str]) -> str:
    problem = f"unknown name {quote_value(name)}."
    stem, _, subscripts = name.rpartition("_")
    if stem in choices and 0 < len(subscripts) < 4:
        return f"{problem} Subscripts go in brackets: {stem}[{', '.join(subscripts)}]."
    if name in FUNCTION_NAMES:
        return f"{problem} The function needs an argument, as in {name}(x[i])."
    if match := next((choice for choice in choices if choice.lower() == name.lower()), None):
        return f"{problem} Did you mean {match!r}?"
    return str(build_unknown_name_error("name", name, choices, ", or declare it"))


def diagnose_unbound_index(name: str, indices: Collection[str]) -> str:
    remedy = f"Put it on the left side, or reduce over it, as in sum[{name}](…)."
    if all(letter in indices for letter in name):
        remedy = f"Separate subscripts by commas: {', '.join(name)}."
    return f"the index {name} is unbound. {remedy}"
