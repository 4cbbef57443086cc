"""The entry point: a verdict on each statement of a document."""

from __future__ import annotations

from functools import cache, cached_property

from chalknet.model.layers.dense import Dense
from chalknet.model.model import Model
from chalknet.parsing.latex import nodes
from chalknet.parsing.latex.statements import Statement
from chalknet.parsing.latex.tokens import LatexError
from chalknet.verification.proofreading.corrections.edits import MISTAKES
from chalknet.verification.proofreading.corrections.search import find_correction
from chalknet.verification.proofreading.corrections.source_text import SourceText
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.judgement import LinkJudge, Outcome
from chalknet.verification.proofreading.links import Link, is_numeric
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.notation_data import NotationData
from chalknet.verification.proofreading.symbols_file import AuthorSymbols
from chalknet.verification.proofreading.verdicts import Verdict

#: A remark with only these words and single letters says over which layers a formula ranges.
_RANGE_CHARACTERS = frozenset("forallyevchslL0123456789-+=,.…∀∈≤<(){}[]")


class Proofreader:
    def __init__(
        self, model: Model, notation: NotationData, symbols: AuthorSymbols | None = None
    ) -> None:
        """`notation` already has the overrides of `symbols`. Raises `ChalknetError`."""
        self._context = Context(model, notation, symbols or AuthorSymbols())
        # A document repeats its formulas.
        self._judge_link = cache(self._judge_new_link)

    @cached_property
    def _deeper_context(self) -> Context | None:
        """A dense network with two more hidden layers, for a formula in l − 1 and l + 1."""
        context, layers = self._context, self._context.model.layers
        if not all(type(layer) is Dense for layer in layers) or len(layers) < 2:
            return None
        plain = [
            Dense(layer.units, layer.activation, bias=layer.bias is not False)
            for layer in (layers[0], layers[0], *layers)
            if isinstance(layer, Dense)
        ]
        settings = {key: getattr(context.model, key) for key in ("inputs", "loss", "weight_decay")}
        return Context(Model(layers=plain, **settings), context.notation, context.symbols)

    def judge_statement(
        self, statement: Statement, source: str = "", explains: bool = True
    ) -> Verdict:
        """The offsets of `statement` index `source`, whose spelling a correction keeps.

        Without `explains`, no correction is searched for, and an inconclusive failure is unchecked.
        """
        try:
            chain = statement.parse_formula()
        except LatexError as error:
            return Verdict("unchecked", str(error))
        if not isinstance(chain, nodes.Relation):
            return Verdict("unchecked", "it is not one equation")
        outcomes = []
        for first, last, outcome, context in self._judge_links(chain):
            if outcome.status == "incorrect":
                if not _is_unrestricted(statement):
                    return Verdict("unchecked", "it fails in general, but a remark may restrict it")
                text = SourceText.from_statement(statement, source) if explains else None
                correction = find_correction(text, first, last, context) if text else None
                mistake, latex = correction or ("", "")
                if mistake == "no-sum":
                    outcome = Outcome("unchecked", "it holds only if a repeated index is summed")
                elif outcome.weak_caveat and not mistake:
                    outcome = Outcome("unchecked", outcome.weak_caveat)
                else:
                    link = last if len(chain.sides) > 2 else None
                    phrase = MISTAKES.get(mistake, "")
                    return Verdict("incorrect", outcome.reason, link, phrase, latex)
            outcomes.append((last, outcome))
        return _summarize_links(outcomes, len(chain.sides) > 2)

    def _judge_links(self, chain: nodes.Relation) -> list[tuple[int, int, Outcome, Context]]:
        """Judge each adjacent pair of sides, and then the pair around sides that are unchecked."""
        results = []
        anchor = 0
        for last, relation in enumerate(chain.relations, 1):
            left, right = chain.sides[last - 1 : last + 1]
            if relation == "→" and syntax.split_scripts(right).name and last < len(chain.relations):
                anchor = last  # Nielsen's w → w′ = …
                continue
            is_arrow = relation == "→" and left in syntax.walk_formula(right)
            outcome, context = self._judge_link(Link(left, right, "←" if is_arrow else relation))
            results.append((last - 1, last, outcome, context))
            is_equation = set(chain.relations[anchor:last]) == {"="}
            if outcome.status in ("correct", "incorrect") or not is_equation or is_numeric(right):
                anchor = last
            elif anchor < last - 1:
                outcome, context = self._judge_link(Link(chain.sides[anchor], right, "="))
                if outcome.status == "incorrect":
                    results.append((anchor, last, outcome, context))
        return results

    def _judge_new_link(self, link: Link) -> tuple[Outcome, Context]:
        outcome = LinkJudge(self._context, link).judge_link()
        if outcome.status == "absent" and link.names & set("lℓ") and self._deeper_context:
            return LinkJudge(self._deeper_context, link).judge_link(), self._deeper_context
        return outcome, self._context


def _is_unrestricted(statement: Statement) -> bool:
    text = "".join(token.text for token in statement.remark if token.kind != "macro")
    return not text or (set(text) <= _RANGE_CHARACTERS and "l" in text.replace("all", ""))


def _summarize_links(outcomes: list[tuple[int, Outcome]], is_chain: bool) -> Verdict:
    """Summarize a chain in which no link is incorrect."""
    is_worked = any(outcome.status == "correct" for _, outcome in outcomes)
    reasons = []
    for number, outcome in outcomes:
        if outcome.status == "given" and is_worked and number == 1:
            reasons.append("the arithmetic holds; the values in it are taken as given")
        elif outcome.status != "correct":
            prefix = f"link {number} of the chain: " if is_chain else ""
            return Verdict("unchecked", prefix + outcome.reason)
        elif outcome.reason:
            reasons.append(outcome.reason)
    return Verdict("correct", reasons[0] if reasons else "")
