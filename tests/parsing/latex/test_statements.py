"""The syntax trees of formulas, and the statements of a display."""

import pytest

from chalknet.parsing.latex.nodes import Bracketed, Number, Product, Scripted, Sum, Symbol
from chalknet.parsing.latex.statements import split_statements
from chalknet.parsing.latex.tokens import LatexError, tokenize_latex


def parse_display(text):
    return [statement.parse_formula() for statement in split_statements(list(tokenize_latex(text)))]


def test_a_tree_records_what_is_written():
    layer = Bracketed("[", Number("1"))
    weights = Scripted(Symbol("W", "bold"), None, Product((layer, Symbol("T")), ("",)))
    derivative = Scripted(Symbol("σ"), None, Symbol("′"))
    product = Product((weights, Symbol("δ"), derivative), ("", "⊙"))
    expected = Sum((product, Number("0.25")), ("+", "-"))
    assert parse_display(r"\mathbf{W}^{[1]T} \delta \odot \sigma' - 0.25") == [expected]


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        (r"\bm{W^{[1]}}", r"\boldsymbol W^{[1]}"),
        (r"\overline{w_{ij}^2}", r"\bar w^{2}_{ij}"),
        (r"\frac12 \left( x \right)\,y", r"\tfrac{1}{2}(x) y"),
        (r"{{\sigma}}^\prime({z})", r"\sigma'(z)"),
        (r"\boxed{\textcolor{red}{a} = b} \label{eq:a}.", "a = b"),
        (r"\left| |x| - 1 \right|", "|{|x|} - 1|"),
        (r"a &= b \\ &= c + d \\ &\quad - e \\ -x &= y", r"a = b = c + d - e \qquad -x = y"),
        (r"{a {=} b \quad i \not= j}", "a = b, i = j"),
        (r"\begin{aligned}[t] a &= b \intertext{so that} c &= d \end{aligned}", "a = b, c = d"),
        (r"\left\{\begin{array}{l} a = b \\ c = d \end{array}\right.", "a = b, c = d"),
        (r"a = \alpha \text{ } b", r"a = \alpha b"),
        (r"a &=& b \\ c &=& d", r"a = b \text{ and } c = d"),
        (r"a &= (b &\qquad c &= d \\ &+ e) & &+ f", r"a = (b + e), c = d + f"),
        (r"\begin{aligned} a &= b \\[2pt] [c] &= d \end{aligned}", r"a = b; [c] = d"),
    ],
)
def test_spellings_have_the_same_trees(text, equivalent):
    assert parse_display(text) == parse_display(equivalent)


def test_a_condition_is_kept_as_a_remark():
    (statement,) = split_statements(list(tokenize_latex(r"a_{ij} = 0 \quad \text{for } i \ne j")))
    assert [token.text for token in statement.remark][-3:] == ["i", "≠", "j"]


@pytest.mark.parametrize(
    "text", ["(a", "a +", r"\unknown x", r"\frac{a}", "{" * 500 + "x" + "}" * 500]
)
def test_malformed_text_is_refused(text):
    with pytest.raises(LatexError):
        parse_display(text)
