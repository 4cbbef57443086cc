"""The loss of one example, and the cost that a batch averages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sympy import Abs, Add, Expr, Rational, S, log

from chalknet.errors import ChalknetError, build_unknown_name_error, error_context
from chalknet.ir.axes import Axis
from chalknet.ir.equations import Equation, Equations, get_free_tensors
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.sums import IndexSum, build_nested_sum
from chalknet.ir.tensors import Entry, Tensor, TensorKind
from chalknet.model.activation_formulas import ACTIVATION_TABLE
from chalknet.model.data.values import ExactNumber, to_fraction
from chalknet.model.layers.scope import Scope
from chalknet.parsing.equations.lowering import Namespace, lower_equations
from chalknet.parsing.equations.sympy_conversion import format_equations

LOSS, COST = Tensor.from_role(Role.LOSS), Tensor.from_role(Role.COST)
RATE, DECAY = Tensor.from_role(Role.LEARNING_RATE), Tensor.from_role(Role.WEIGHT_DECAY)


class Loss(NamedTuple):
    #: The contribution of one output a with target y.
    term: Callable[[Expr, Expr], Expr]
    factor: Expr = S.One
    #: Whether the outputs' terms are averaged, rather than summed.
    is_mean: bool = False
    #: The activation that the network must end in.
    required_activation: str | None = None


def _square_error(a: Expr, y: Expr) -> Expr:
    return (a - y) ** 2


LOSSES = {
    "half_squared_error": Loss(_square_error, Rational(1, 2)),
    "squared_error": Loss(_square_error),
    "mse": Loss(_square_error, is_mean=True),
    "absolute_error": Loss(lambda a, y: Abs(a - y), is_mean=True),
    "binary_cross_entropy": Loss(
        lambda a, y: y * log(a) + (1 - y) * log(1 - a), S.NegativeOne, required_activation="sigmoid"
    ),
    "cross_entropy": Loss(lambda a, y: y * log(a), S.NegativeOne, required_activation="softmax"),
    "negative_log_likelihood": Loss(
        lambda a, y: y * a, S.NegativeOne, required_activation="log_softmax"
    ),
}


def is_typed_loss(equation: Equation) -> bool:
    """Whether the `equation` of a loss is neither one of `LOSSES` nor a total of other losses."""
    entries = sorted(find_nodes(equation.value, Entry), key=lambda e: e.tensor.role is Role.TARGET)
    if any(entry.tensor.role is Role.LOSS for entry in entries):
        return False
    if len(entries) != 2 or entries[1].tensor.role is not Role.TARGET:
        return True
    _, term = equation.value.as_independent(Entry, as_Add=False)
    while isinstance(term, IndexSum):
        term = term.body
    return all(term != loss.term(*entries) for loss in LOSSES.values())


class LossTerm(NamedTuple):
    """The loss on one output, or a formula in several."""

    #: A key of `LOSSES`, or a formula.
    text: str
    #: None for a formula that reads the outputs by their names.
    output: Tensor | None
    #: They end with the scalar that is this term's value.
    equations: Equations
    weight: ExactNumber = 1

    @property
    def target(self) -> Tensor | None:
        """None for a formula without y."""
        return next((t for t in get_free_tensors(self.equations) if t.role is Role.TARGET), None)

    @property
    def required_activation(self) -> str | None:
        return LOSSES[self.text].required_activation if self.text in LOSSES else None

    @property
    def needs_distribution(self) -> bool:
        """Whether each target must add up to 1."""
        return self.required_activation in ("softmax", "log_softmax")


def create_target_tensor(output: Tensor) -> Tensor:
    return Tensor.from_role(Role.TARGET, None, output.axes)


def parse_loss_text(value: object) -> str:
    """Return a key of `LOSSES`, or a formula. Text that is only words is taken for a name."""
    with error_context("loss"):
        formula = format_equations(value)
    text = value if formula is None else formula.strip()
    if isinstance(text, str) and text.lower() in LOSSES:
        return text.lower()
    if not isinstance(text, str) or re.fullmatch(r"\w{2,}([ -]\w+)*", text):
        raise build_unknown_name_error("loss", text, LOSSES, ", or write a formula in a and y")
    return text


def build_loss_term(
    text: str, output: Tensor | None, named: Mapping[str, Tensor], number: int | None = None
) -> LossTerm:
    """A formula reads `output` as a, its target as y, and the tensors of `named` by their names.

    `number` is the output's layer if there are several terms.
    """
    result = Tensor.from_role(Role.LOSS, number)
    if text in LOSSES:
        assert output is not None
        loss, a = LOSSES[text], output.get_generic_entry()
        y = Tensor.from_role(Role.TARGET, number, output.axes)[a.subscripts]
        value = build_nested_sum(loss.term(a, y), *a.subscripts)
        if loss.is_mean:
            for axis in output.axes:
                value /= axis.size
        return LossTerm(text, output, (Equation(result[()], loss.factor * value),))

    def create_tensor(name: str, axes: Sequence[Axis]) -> Tensor:
        if name == "y":
            return Tensor.from_role(Role.TARGET, number, axes)
        tensor_id = f"{result.id}_{name}"
        return Tensor(
            tensor_id, tuple(axes), TensorKind.INTERMEDIATE, stem=name, symbol=name, is_typed=True
        )

    def create_output(name: str, axes: Sequence[Axis]) -> Tensor:
        if axes:
            raise ChalknetError("the loss of an example is one number. Reduce it: sum[i](…).")
        return result

    inputs = {name: tensor for name, tensor in named.items() if name != "y"}
    inputs |= {"a": output} if output else {}
    factories = Scope(number or 0, "loss").create_axis, create_tensor, create_output
    namespace = Namespace(ACTIVATION_TABLE, *factories, inputs, {"y": None})
    with error_context("loss"):
        return LossTerm(text, output, lower_equations(text, namespace))


def build_cost_equations(terms: Sequence[LossTerm], decayed: Iterable[Tensor]) -> Equations:
    """loss = Σ weight · term, and cost = loss + (λ/2) · Σ w² over `decayed`."""
    equations = [equation for term in terms for equation in term.equations]
    if len(terms) > 1:
        total = Add(*(Rational(to_fraction(t.weight)) * t.equations[-1].target for t in terms))
        equations.append(Equation(LOSS[()], total))
    weights = [tensor.get_generic_entry() for tensor in decayed]
    squares = [build_nested_sum(w**2, *w.subscripts) for w in weights]
    return (*equations, Equation(COST[()], LOSS[()] + DECAY[()] * Add(*squares) / 2))
