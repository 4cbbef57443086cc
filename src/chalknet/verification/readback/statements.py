"""The verdict on each statement of a display: every link of its chain must hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from chalknet.errors import ChalknetError
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.nodes import Formula
from chalknet.parsing.latex.statements import split_statements
from chalknet.parsing.latex.tokens import LatexError, tokenize_latex
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.elision import is_dots
from chalknet.verification.readback.instances import Definitions, Instance, TensorValues
from chalknet.verification.readback.links import Link, Verdict, compare_sides, select_verdict
from chalknet.verification.readback.literals import read_literal
from chalknet.verification.readback.names import DisplayLegend

#: A link fails only at two of these, since one point may be ill-conditioned or near a kink.
_SEEDS = range(4)
_MAX_QUOTED_LENGTH = 160
#: The coefficients of a decision boundary are rounded.
_BOUNDARY_DRIFT = 0.01


class WorkedExample(NamedTuple):
    true_values: TensorValues
    #: With the rounded numbers that the lines carry forward.
    printed_values: TensorValues | None
    #: The error that rounded operands may leave in a result.
    drift: float


class DisplayContext(NamedTuple):
    legend: DisplayLegend
    #: What holds at any values.
    definitions: Definitions
    #: The examples that the display's numbers come from.
    examples: Sequence[WorkedExample] = ()
    #: For a formula with the network's own parameters written in.
    stored_values: Instance | None = None
    #: Whether the last link is an equation to solve, as in z = 2x − 1 = 0.
    ends_with_condition: bool = False


class Outcome(NamedTuple):
    status: Literal["correct", "incorrect", "unchecked"]
    latex: str
    reason: str = ""
    has_syntax_error: bool = False


@lru_cache(maxsize=1 << 11)
def _parse_display(latex: str) -> list[tuple[str, Formula | LatexError]]:
    """Return the source and the tree of each statement that has a relation."""
    try:
        statements = split_statements(list(tokenize_latex(latex)))
    except LatexError as error:
        return [(latex[:_MAX_QUOTED_LENGTH], error)]
    parsed: list[tuple[str, Formula | LatexError]] = []
    for statement in statements:
        if statement.has_relation:
            source = latex[slice(*statement.span)][:_MAX_QUOTED_LENGTH]
            try:
                parsed.append((source, statement.parse_formula()))
            except LatexError as error:
                parsed.append((source, error))
    return parsed


def judge_display(latex: str, context: DisplayContext) -> Iterator[Outcome]:
    for source, formula in _parse_display(latex):
        if not isinstance(formula, nodes.Relation) or not set(formula.relations) <= set("=≈←"):
            reason = str(formula) if isinstance(formula, ChalknetError) else "it is no equation"
            yield Outcome("unchecked", source, reason, isinstance(formula, LatexError))
            continue
        with np.errstate(all="ignore"):
            verdicts = list(_judge_links(formula, context))
        # One false link makes it false, and one unchecked link leaves it unchecked.
        order = ("incorrect", "unchecked", "correct")
        status, reason = min(verdicts, key=lambda verdict: order.index(verdict.status))
        yield Outcome(status, source, reason)


def _judge_links(formula: nodes.Relation, context: DisplayContext) -> Iterator[Verdict]:
    sides = list(formula.sides)
    if context.ends_with_condition and len(sides) > 2:
        sides.pop()
    if formula.relations[0] == "←" and syntax.split_scripts(sides[0]).name:
        sides[0] = syntax.add_accent(sides[0], "new")
    letters = context.legend.names_by_letter.keys()
    is_symbolic = [not letters.isdisjoint(syntax.collect_names(side)) for side in sides]
    for index, relation in enumerate(formula.relations[: len(sides) - 1]):
        link = Link(sides[0], sides[index], sides[index + 1])
        if not any(is_symbolic[index : index + 2]):
            yield _judge_arithmetic(link, relation, context)
        elif context.examples and not all(is_symbolic[index : index + 2]):
            if index == 0 and relation != "=" and read_literal(sides[-1]):
                # The symbol's printed value is the rounded result, not the expression before it.
                link = link._replace(right=sides[-1])
            yield select_verdict(
                _judge_worked(link, relation, e, context) for e in context.examples
            )
        else:
            verdict = select_verdict(_list_identity_verdicts(link, relation, context))
            if verdict.status == "incorrect" and not all(is_symbolic[index : index + 2]):
                verdict = Verdict("unchecked", "the values that its numbers come from are unknown")
            yield verdict


def _judge_arithmetic(link: Link, relation: str, context: DisplayContext) -> Verdict:
    link = link._replace(first=link.left)
    worlds = [example.printed_values or example.true_values for example in context.examples]
    # The entries behind dots are not rounded, and may have more digits than the result shows.
    is_elided = worlds and any(map(is_dots, syntax.walk_formula(link.left)))
    drift = context.examples[0].drift if is_elided else 0
    return select_verdict(
        compare_sides(link, context.legend, values, relation == "≈", drift)
        for values in worlds or [context.definitions.get_instance(0)]
    )


def _judge_worked(
    link: Link, relation: str, example: WorkedExample, context: DisplayContext
) -> Verdict:
    """= claims the true value. ≈ claims the formula's value on the printed operands."""
    legend = context.legend
    if relation == "=":
        return compare_sides(link, legend, example.true_values)
    if example.printed_values:
        worlds = example.printed_values, example.true_values
        verdict = select_verdict(compare_sides(link, legend, v, is_rounded=True) for v in worlds)
        is_plain_value = link.left is link.first and read_literal(link.right)
        if verdict.status != "incorrect" or (is_plain_value and not _has_derivative(link.left)):
            return verdict
    # A subtotal, or an operand that is not shown, has a rounding error of its own.
    return compare_sides(link, legend, example.true_values, is_rounded=True, drift=example.drift)


def _has_derivative(side: Formula) -> bool:
    return "∂" in syntax.collect_names(side)


def _list_identity_verdicts(
    link: Link, relation: str, context: DisplayContext
) -> Iterator[Verdict]:
    """A side with both symbols and numbers holds only at the values that its numbers come from."""
    if context.stored_values:
        drift = _BOUNDARY_DRIFT if context.ends_with_condition else 0
        yield compare_sides(link, context.legend, context.stored_values, drift=drift)
    if relation != "≈":
        yield _judge_at_random_values(link, context)
    elif not context.examples:
        yield Verdict("unchecked", "the numbers behind ≈ are unknown")
    for example in context.examples:
        yield _judge_worked(link, relation, example, context)


def _judge_at_random_values(link: Link, context: DisplayContext) -> Verdict:
    """Only the true sizes can refute a link: a numeral such as the 39 of h₃₉ may depend on them."""
    definitions = context.definitions
    if shortened := definitions.sizes.shortened:
        short_link = Link(*(_shorten_sizes(side, shortened) for side in link))
        verdict = _judge_at_seeds(short_link, context.legend, definitions)
        if verdict.status != "incorrect":
            return verdict
        definitions = definitions.at_true_sizes
    return _judge_at_seeds(link, context.legend, definitions)


def _judge_at_seeds(link: Link, legend: DisplayLegend, definitions: Definitions) -> Verdict:
    verdicts: list[Verdict] = []
    for seed in _SEEDS:
        verdicts.append(compare_sides(link, legend, definitions.get_instance(seed)))
        failures = [verdict for verdict in verdicts if verdict.status == "incorrect"]
        if len(failures) > 1:
            return failures[0]
        if sum(verdict.status == "correct" for verdict in verdicts) > len(failures):
            return Verdict("correct")
    return Verdict("unchecked", verdicts[0].reason)


def _shorten_sizes(item: Any, shortened: Mapping[int, int]) -> Any:
    """Replace each numeral that is a long axis's size by that axis's length in the instance."""
    if isinstance(item, tuple):
        return tuple(_shorten_sizes(member, shortened) for member in item)
    if isinstance(item, str | nodes.Symbol | None):
        return item
    if isinstance(item, nodes.Number):
        size = int(item.digits) if item.digits.isdigit() else 0
        return nodes.Number(str(shortened[size])) if size in shortened else item
    names = (field.name for field in fields(item) if field.name != "span")
    return replace(item, **{name: _shorten_sizes(getattr(item, name), shortened) for name in names})
