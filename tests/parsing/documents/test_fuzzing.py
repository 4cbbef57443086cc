"""Seeded random input: the readers and the parser raise only their own errors, and end quickly."""

import contextlib
import random
import time

import pytest

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.items import LocatedStatement
from chalknet.parsing.documents.reader import read_document
from chalknet.parsing.latex import vocabulary
from chalknet.parsing.latex.statements import split_statements
from chalknet.parsing.latex.tokens import LatexError, tokenize_latex

CASE_COUNT = 200
MATH_COMMANDS = r"""\\ \frac \sqrt \sum \text \text{if} \text{and} \left \right \right. \left\{
    \quad \bf \hat \mathbf \operatorname \underbrace \boxed \textcolor \label \intertext \not \begin
    \end \{ \} \begin{cases} \end{cases} \begin{array} \end{array} \begin{bmatrix} \end{bmatrix}
    \forall \begin{aligned} \end{aligned} \begin{alignat} \end{alignat} \begin{} {} \approx"""
DOCUMENT_COMMANDS = r"""$ $ $ $ $$ \[ \] \( \) % ` <!-- --> >}} \begin{align} \end{align} \verb
    \begin{verbatim} \end{verbatim} \def \def\f \def\f#1{ \let \newcommand \newcommand{\g}[2][ \f \f
    \g #1 \input \newenvironment{cases} \DeclareMathOperator \NewDocumentCommand \iffalse \fi
    \DeclarePairedDelimiter \usepackage \makeatletter \global \import \input{notes} \lstinline"""
MATH_FRAGMENTS = [*"===+-axWz12.,;&^_^_'(()){{{}}}[]|*/<# \n\\²é", *MATH_COMMANDS.split()]
DOCUMENT_FRAGMENTS = [
    *MATH_FRAGMENTS,
    *DOCUMENT_COMMANDS.split(),
    *["$a = ", r"\[ \f = \g{b}", "$$ a = b $$", "b$"] * 3,
    *("\n\n", "\n> ", "\n```", "\n```math\n", "\n    ", "% chalknet: skip\n", "{{< include "),
]


def generate_text(generator, fragments, length):
    return "".join(generator.choice(fragments) + generator.choice(["", " "]) for _ in range(length))


def parse_statement(statement):
    with contextlib.suppress(LatexError):
        return statement.parse_formula()


def test_random_mathematics_parses_or_raises_a_latex_error():
    generator = random.Random(0)
    fragments = [*MATH_FRAGMENTS * 4, *vocabulary.SYNONYMS, *vocabulary.IGNORED, *vocabulary.SIZES]
    parsed_count = 0
    for _ in range(5 * CASE_COUNT):
        text = generate_text(generator, fragments, generator.randint(1, 8))
        with contextlib.suppress(LatexError):
            statements = split_statements(list(tokenize_latex(text)))
            parsed_count += any(map(parse_statement, statements))
    assert parsed_count > CASE_COUNT / 4


@pytest.mark.parametrize("suffix", [".tex", ".md"])
def test_random_documents_are_read_with_valid_locations(tmp_path, suffix):
    generator = random.Random(1)
    path = tmp_path / f"notes{suffix}"
    statement_count = 0
    for _ in range(CASE_COUNT):
        text = generate_text(generator, DOCUMENT_FRAGMENTS, generator.randint(1, 60))
        path.write_text(text, "utf-8")
        try:
            items = read_document(path).items
        except ChalknetError as error:
            assert "\n" not in str(error)
            continue
        for item in items:
            assert 1 <= item.location.line <= text.count("\n") + 1
            if isinstance(item, LocatedStatement) and item.statement:
                parse_statement(item.statement)
                statement_count += 1
    assert statement_count > CASE_COUNT / 4


DOUBLING_MACROS = "".join(
    rf"\def\{name}{{\{inner}\{inner}}}"
    for name, inner in zip("bcdefghijklmnopqrstuvwxyz", "abcdefghijklmnopqrstuvwxy", strict=True)
)


@pytest.mark.parametrize(
    "formula",
    [
        rf"\def\a{{x}} {DOUBLING_MACROS} y = \z",
        rf"\def\a{{}} {DOUBLING_MACROS} y = \z",
        r"\def\a{\a\a} y = \a",
        r"\def\a{\def\a{\b}\a} \def\b{\a} y = \a",
        "y = " + "{" * 2000 + "x" + "}" * 2000,
        "y = " + "(" * 2000 + "x" + ")" * 2000,
        "y = " + r"\boxed{" * 500 + "x" + "}" * 500,
        "y = " + r"\hat" * 2000 + " x",
        "y = x" + "^a{}" * 2000,
        "y = " + r"\begin{matrix}" * 500 + "x" + r"\end{matrix}" * 500,
    ],
    ids=lambda formula: formula[:24],
)
def test_a_macro_bomb_or_deep_nesting_is_refused_quickly(tmp_path, formula):
    (tmp_path / "notes.tex").write_text(f"${formula}$")
    start = time.process_time()
    (item,) = read_document(tmp_path / "notes.tex").items
    with pytest.raises(LatexError, match="too many"):
        if item.statement is None:
            raise LatexError(item.error)
        item.statement.parse_formula()
    assert time.process_time() - start < 3
