"""An author's own symbols and conventions."""

import tomllib

import pytest
from support.proofreading import judge_formula

from chalknet.errors import ChalknetError
from chalknet.verification.proofreading.symbols_file import parse_symbols

SUMMED_ROWS = 'cost = "sum"\nexamples = "rows"\nweights = "columns"'


@pytest.mark.parametrize(
    ("symbols_toml", "latex"),
    [
        (SUMMED_ROWS, r"dW^{[2]} = A^{[1]T} dZ^{[2]}"),
        ('[symbols]\nu = "z"\nv = "a"', r"v^{[l]} = \sigma(u^{[l]})"),
        ('[symbols]\ny = "yhat"\nt = "y"', r"\overline{y} = y - t"),
        ('[symbols]\nV_o = "W[L]"\nh = "a[1]"', r"\nabla_h L = V_o^T \delta^{[2]}"),
        ('[symbols]\ne_l = "dz[l-1]"', r"e_3 = db^{[2]}"),
        ("first_layer = 0", r"z^{[0]} = W^{[0]} x + b^{[0]}"),
        ('[symbols]\nS = "sigmoid"', r"a^{[1]} = S(z^{[1]})"),
        ('derivatives = "numerator"', r"\frac{\partial L}{\partial W^{[1]}} = x \delta^{[1]T}"),
    ],
)
def test_formula_holds_only_with_its_symbols(symbols_toml, latex):
    assert judge_formula(latex, symbols_toml=symbols_toml).status == "correct"
    assert judge_formula(latex).status != "correct"


@pytest.mark.parametrize(
    ("symbols_toml", "latex"),
    [
        (SUMMED_ROWS, r"dW^{[2]} = \frac{1}{m} A^{[1]T} dZ^{[2]}"),
        ('derivatives = "denominator"', r"\frac{\partial L}{\partial W^{[1]}} = x \delta^{[1]T}"),
    ],
)
def test_stated_convention_excludes_the_other(symbols_toml, latex):
    assert judge_formula(latex, symbols_toml=symbols_toml).status == "incorrect"


def test_macro_names_get_a_backslash():
    assert parse_symbols(tomllib.loads("[macros]\nv = '\\bm{#1}'")).macros == {r"\v": r"\bm{#1}"}


@pytest.mark.parametrize(
    ("symbols_toml", "message"),
    [
        ('h = "a"', r"goes under \[symbols\]"),
        ('cost = "total"', "mean"),
        ("symbols = 3", "Give a table"),
        ("[symbols]\nh = 1", "Give text"),
        ('[symbols]\n"\\beta" = "b"', "single quotes"),
        ('[symbols]\n"a+b" = "z"', "one symbol"),
        ('[symbols]\nh = "a + b"', "Give a name"),
        ('[symbols]\nh = "hidden"', "meaning of h"),
    ],
)
def test_bad_entry_is_refused(symbols_toml, message):
    with pytest.raises(ChalknetError, match=message):
        judge_formula("x = x", symbols_toml=symbols_toml)
