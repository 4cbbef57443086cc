"""The search for the first edit after which a link holds."""

from __future__ import annotations

from typing import NamedTuple

from chalknet.parsing.latex import nodes
from chalknet.verification.proofreading.corrections.edits import EditGenerator
from chalknet.verification.proofreading.corrections.source_text import Replacement, SourceText
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import EvaluationError
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.legend import Legend
from chalknet.verification.proofreading.judgement import LinkJudge
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.context import Context

#: The number of nodes that the search for one correction may evaluate.
_NODE_BUDGET = 8000
_MAXIMUM_NODE_COUNT = 400


class Correction(NamedTuple):
    #: A key of `MISTAKES`, or "".
    mistake: str
    #: The two sides of the link, or of the whole chain up to it.
    latex: str


def find_correction(
    source: SourceText, first: int, last: int, context: Context
) -> Correction | None:
    """Correct side `last`, so that it equals side `first`. The chain is cut after it."""
    chain = source.formula
    if not isinstance(chain, nodes.Relation):
        return None
    link = Link(chain.sides[first], chain.sides[last], chain.relations[last - 1])
    if len(link.nodes) > _MAXIMUM_NODE_COUNT or link.relation == "∈":
        return None
    cut = Replacement(link.right.span[1], len(source.text), "")
    if link.numeric_side_count == 2:
        return _correct_result(source, link, cut)
    budget, tried = _NODE_BUDGET, {link.right, link.left}
    for edit in EditGenerator(source, link, context).generate_edits():
        edited = source.parse_edited(edit.replacements)
        if not isinstance(edited, nodes.Relation) or len(edited.sides) != len(chain.sides):
            continue
        if edited.sides[last] in tried:
            continue
        tried.add(edited.sides[last])
        judge = LinkJudge(context, Link(link.left, edited.sides[last], link.relation), True)
        if judge.judge_link().status == "correct":
            return Correction(edit.mistake, source.apply_edits((*edit.replacements, cut)))
        budget -= judge.node_count + len(link.nodes)
        if budget < 0:
            break
    return None


def _correct_result(source: SourceText, link: Link, cut: Replacement) -> Correction | None:
    """Replace a number with the left side's value, at the same precision."""
    number = link.right.terms[0] if isinstance(link.right, nodes.Sum) else link.right
    if not isinstance(number, nodes.Number) or len(syntax.list_children(link.right)) > 1:
        return None
    try:
        (value,) = Evaluator(Legend()).evaluate_sides([link.left])
    except EvaluationError:
        return None
    if not value.is_scalar:
        return None
    result, decimals = value.array.item(), len(number.digits.partition(".")[2])
    is_short = float(f"{result:.6g}") == float(f"{result:.12g}") and 1e-4 < abs(result) < 1e6
    text = f"{result:.6g}" if is_short else f"{result:.{decimals or 2 * bool(result % 1)}f}"
    is_negated = float(text) == -float(syntax.format_node(link.right))
    latex = source.apply_edits((Replacement(*link.right.span, text), cut))
    return Correction("wrong-sign" if is_negated else "", latex)
