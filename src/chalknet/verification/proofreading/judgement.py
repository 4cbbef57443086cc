"""The outcome of one link, over all its readings, layers and trials."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from chalknet.parsing.latex import nodes
from chalknet.verification.proofreading import arithmetic, inconclusive_failures
from chalknet.verification.proofreading.comparison import Difference, compare_sides
from chalknet.verification.proofreading.evaluation import syntax
from chalknet.verification.proofreading.evaluation.errors import (
    InapplicableReadingError,
    MissingLayerError,
    ShapeError,
    UnboundIndexError,
    UnsupportedError,
)
from chalknet.verification.proofreading.evaluation.evaluator import Evaluator
from chalknet.verification.proofreading.evaluation.readings import Reading
from chalknet.verification.proofreading.evaluation.values import combine_values, format_shape
from chalknet.verification.proofreading.links import Link
from chalknet.verification.proofreading.network.context import Context
from chalknet.verification.proofreading.network.network_legend import NetworkLegend
from chalknet.verification.proofreading.network.occurrences import UPDATED
from chalknet.verification.proofreading.network.trials import TrialKind

#: The number of nodes that the readings of one link may evaluate in all.
_NODE_BUDGET = 5000
_MAXIMUM_LOOP_DEPTH = 2


class Outcome(NamedTuple):
    #: "absent" if a layer does not exist, "given" if the link only states a symbol's value.
    status: Literal["correct", "incorrect", "unchecked", "absent", "inapplicable", "given"]
    reason: str = ""
    #: Why an incorrect link is unchecked after all, unless a known mistake explains it.
    weak_caveat: str = ""


class LinkJudge:
    def __init__(self, context: Context, link: Link, is_quick: bool = False) -> None:
        """With `is_quick`, only a correct outcome is reliable."""
        self._context = context
        self._link = link
        self._is_quick = is_quick
        self.node_count = 0
        left = syntax.add_accent(link.left, UPDATED) if link.is_update else link.left
        self._sides = left, link.right

    def judge_link(self) -> Outcome:
        link, model = self._link, self._context.model
        if link.relation not in "=≈←∈" and link.numeric_side_count < 2:
            return Outcome("unchecked", f"a relation with {link.relation} is a condition")
        outcome = self._judge_bindings({}, "distinct")
        if outcome.status == "correct" or self._is_quick:
            return outcome
        if link.numeric_side_count == 1 and not link.is_function_identity:
            return self._judge_given_value(outcome)
        has_number = any(isinstance(node, nodes.Number) for node in link.nodes)
        if outcome.status == "unchecked" and model.has_all_values and has_number:
            with_parameters = self._judge_bindings({}, "parameters")
            if with_parameters.status == "correct":
                return Outcome("correct", "it holds for the network's own parameters")
        if outcome.status != "incorrect" or link.numeric_side_count:
            return outcome
        actual = self._judge_bindings({}, "actual")
        if actual.status == "correct":
            return Outcome("unchecked", "it holds only because of this network's particular sizes")
        if actual.status == "incorrect":
            return outcome._replace(reason=actual.reason)
        return outcome._replace(reason=outcome.reason + ", in a smaller network of this kind")

    def _judge_given_value(self, outcome: Outcome) -> Outcome:
        model = self._context.model
        if not model.has_all_values or not model.examples:
            left = self._link.left
            is_symbol = bool(syntax.split_scripts(left).name) or "∂" in self._link.names
            return Outcome("given" if is_symbol else "unchecked", outcome.reason)
        if self._judge_bindings({}, "examples").status == "correct":
            return Outcome("correct", "it holds for the network's own values")
        return Outcome("unchecked", "its numbers are not those of the network's first example")

    def _judge_bindings(self, bindings: Mapping[str, int], kind: TrialKind) -> Outcome:
        """A free layer number takes every value for which both sides exist."""
        try:
            return self._judge_readings(bindings, kind)
        except UnboundIndexError as error:
            name, values = error.name, error.values
        if len(bindings) >= _MAXIMUM_LOOP_DEPTH or name in bindings:
            return Outcome("unchecked", f"the range of {name} is unknown")
        outcomes: dict[str, tuple[int, Outcome]] = {}
        for value in values:
            outcome = self._judge_bindings({**bindings, name: value}, kind)
            outcomes.setdefault(outcome.status, (value, outcome))
            if self._is_quick and outcome.status not in ("correct", "absent"):
                return outcome
        if "incorrect" in outcomes:
            value, failure = outcomes["incorrect"]
            if "correct" in outcomes and name != "t":
                valid = outcomes["correct"][0]
                return Outcome("unchecked", f"it holds for {name} = {valid}, but not for {value}")
            return failure._replace(reason=f"with {name} = {value}, {failure.reason}")
        return next(outcomes[s][1] for s in ("unchecked", "correct", "absent") if s in outcomes)

    def _judge_readings(self, bindings: Mapping[str, int], kind: TrialKind) -> Outcome:
        """One reading that holds suffices. Otherwise the first that applies gives the reason."""
        reading: Reading | None = Reading(allows_assumptions=not self._is_quick)
        outcomes: list[Outcome] = []
        assumed = None
        node_limit = self.node_count + _NODE_BUDGET
        while reading:
            if self.node_count > node_limit:
                return Outcome("unchecked", "it has too many readings; add layer marks or brackets")
            mode = self._select_mode(reading, kind)
            outcome = self._judge_reading(reading, bindings, kind)
            if outcome.status == "correct" and not reading.assumptions:
                return outcome
            if outcome.status == "correct":
                condition = " and ".join(reading.assumptions)
                assumed = assumed or Outcome("unchecked", f"it holds only if {condition}")
            if outcome.status == "absent" and not outcomes and bindings:
                return outcome
            outcomes.append(outcome)
            reading = reading.create_next()
            # A candidate correction that fails for one example is not tried on a batch.
            has_failed = self._is_quick and any(o.status == "incorrect" for o in outcomes)
            if reading and has_failed and self._select_mode(reading, kind) != mode:
                break
        applicable = (o for o in outcomes if o.status in ("incorrect", "unchecked"))
        specific = (o for o in outcomes if o.status == "absent" or "batch" not in o.reason)
        result = assumed or next(applicable, None) or next(specific, outcomes[0])
        return result._replace(status="unchecked") if result.status == "inapplicable" else result

    def _select_mode(self, reading: Reading, kind: TrialKind) -> tuple[bool, bool]:
        """Return whether `reading` takes the letters for free variables, and is about a batch."""
        is_symbolic = self._link.numeric_side_count < 2
        may_be_identity = is_symbolic and not self._link.has_layer_marks and kind != "examples"
        is_identity = may_be_identity and reading.choose_alternative("identity")
        return is_identity, is_symbolic and not is_identity and reading.choose_alternative("batch")

    def _judge_reading(
        self, reading: Reading, bindings: Mapping[str, int], first_kind: TrialKind
    ) -> Outcome:
        link, context = self._link, self._context
        is_symbolic = link.numeric_side_count < 2
        is_identity, is_batch = self._select_mode(reading, first_kind)
        second: dict[TrialKind, TrialKind] = {"distinct": "equal", "actual": "redrawn"}
        kind: TrialKind | None = first_kind
        while kind:
            try:
                trial = context.trials.get_trial(kind, is_batch)
            except UnsupportedError as error:
                return Outcome("unchecked", str(error))
            legend = NetworkLegend(context, link, trial, is_batch, is_identity)
            evaluator = Evaluator(legend, reading, bindings)
            evaluator.gradient_layout = context.symbols.derivatives
            outcome = self._judge_trial(legend, evaluator, kind)
            self.node_count += evaluator.node_count + 1
            if kind == "distinct" and evaluator.has_literal_positions and is_symbolic:
                kind = "actual"
            elif outcome.status == "correct" and is_symbolic:
                kind = second.get(kind)
            else:
                break
        return outcome

    def _judge_trial(self, legend: NetworkLegend, evaluator: Evaluator, kind: TrialKind) -> Outcome:
        link = self._link
        try:
            if link.numeric_side_count == 2:
                return self._judge_arithmetic(evaluator)
            if link.relation == "∈":
                return self._judge_shape(evaluator)
            left, right = evaluator.evaluate_sides(self._sides, link.subscript_names)
            margin = arithmetic.measure_margin(link, evaluator) if kind == "examples" else None
            difference = compare_sides(left, right, margin, bool(link.numeric_side_count))
            if difference is None:
                return Outcome("correct")
            if self._is_quick:
                return Outcome("incorrect")
            if caveat := self._find_restriction(difference, evaluator):
                return Outcome("unchecked", caveat)
            reason = difference.describe_counterexample(evaluator.ranges) + " at random values"
        except ShapeError as error:
            reason = str(error)
        except MissingLayerError as error:
            return Outcome("absent", str(error))
        except InapplicableReadingError as error:
            return Outcome("inapplicable", str(error))
        except UnsupportedError as error:
            if isinstance(error, UnboundIndexError) and error.values:
                raise
            return Outcome("unchecked", str(error))
        if self._is_quick or link.numeric_side_count == 2:
            return Outcome("incorrect", reason)
        if caveat := inconclusive_failures.find_caveat(link, legend, evaluator):
            return Outcome("unchecked", caveat)
        return Outcome("incorrect", reason, inconclusive_failures.find_weak_caveat(link, legend))

    def _find_restriction(self, difference: Difference, evaluator: Evaluator) -> str:
        """The text around a formula may restrict it to i ≠ j, or to positive arguments."""
        link = self._link
        if link.is_function_identity and (difference.mask.array == 0).any():
            has_branches = any(isinstance(node, nodes.Cases) for node in link.nodes)
            if not has_branches and not link.subscripted_names and "max" not in link.names:
                return "it holds only for some values"
        heads = map(syntax.split_scripts, link.nodes)
        has_both_cases = any(h.name in ("δ", "I") and len(h.subscripts) == 2 for h in heads) or any(
            isinstance(node, nodes.Relation | nodes.Cases) for node in link.nodes
        )
        # Equal sizes alone would make a wrong index look like the case i = j.
        condition = "" if has_both_cases else difference.find_restriction(evaluator.ranges, True)
        left_names = syntax.collect_names(link.left)
        is_stated = condition and set(condition.split()[::2]) <= left_names
        return f"it holds only for {condition}" if is_stated else ""

    def _judge_arithmetic(self, evaluator: Evaluator) -> Outcome:
        link = self._link
        if link.relation in "<>≤≥≠":
            condition = nodes.Relation((link.left, link.right), (link.relation,))
            holds = evaluator.evaluate_sides([condition])[0].array.all()
            return Outcome("correct") if holds else Outcome("unchecked", "it may be a failed test")
        if link.relation not in "=≈":
            raise UnsupportedError(f"a relation with {link.relation} is not supported")
        left, right = evaluator.evaluate_sides(self._sides)
        if left.is_vector and right.shape == left.shape[::-1]:
            right = right.transpose_matrix()
        margin = arithmetic.measure_margin(link, evaluator)
        difference = compare_sides(left, right, margin)
        if difference is None:
            return Outcome("correct")
        wider = combine_values(np.add, margin, arithmetic.measure_operand_margin(link, evaluator))
        if compare_sides(left, right, wider) is None:
            if link.relation == "≈":
                return Outcome("correct", "it holds within the rounding of its operands")
            return Outcome("unchecked", "it holds only if its operands are rounded")
        if link.relation == "≈" and np.allclose(left.array, right.array, 0.1, 0):
            has_decimals = any("." in getattr(node, "digits", "") for node in link.nodes)
            if not has_decimals:
                return Outcome("unchecked", "it is an estimate of unknown precision")
        return Outcome("incorrect", difference.describe_counterexample({}))

    def _judge_shape(self, evaluator: Evaluator) -> Outcome:
        """Judge W ∈ ℝ^{n × m}."""
        space = self._link.right
        if not isinstance(space, nodes.Scripted) or syntax.split_scripts(space).name != "R":
            raise UnsupportedError("only membership of ℝ with a shape is checked")
        exponent = space.superscript
        is_product = isinstance(exponent, nodes.Product) and set(exponent.operators) == {"×"}
        factors = (
            exponent.items if isinstance(exponent, nodes.Product) and is_product else [exponent]
        )
        (value,) = evaluator.evaluate_sides([self._link.left])
        assert isinstance(evaluator.legend, NetworkLegend)
        if evaluator.legend.usage.free_names or value.indices:
            raise UnsupportedError("it declares a shape that the network does not define")
        with evaluator.bind_index("m", evaluator.legend.trial.example_count):
            shape = tuple(evaluator.evaluate_integer(factor) for factor in factors if factor)
        parts = (syntax.strip_parentheses(factor) for factor in factors if factor)
        has_number = any(isinstance(p, nodes.Number) and p.digits != "1" for p in parts)
        evaluator.has_literal_positions |= has_number
        is_vector = len(shape) == 1 and (value.is_vector or value.is_scalar)
        if shape == value.shape or (is_vector and shape[0] == math.prod(value.shape)):
            return Outcome("correct")
        if sorted(shape) != sorted(value.shape):
            return Outcome("unchecked", f"in this network it is a {format_shape(value.shape)}")
        return Outcome(
            "incorrect", f"it is a {format_shape(value.shape)}, not a {format_shape(shape)}"
        )
