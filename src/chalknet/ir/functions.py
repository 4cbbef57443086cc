"""Named functions such as σ and softmax, and the nodes that apply them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from sympy import Derivative, DiracDelta, Dummy, Expr, Max, Min, Piecewise, S, Symbol

from chalknet.ir.axes import Index, Size
from chalknet.ir.nodes import ExpressionNode, Payload, find_nodes, rewrite_bottom_up
from chalknet.ir.sums import IndexSum, create_fresh_index, substitute_indices

Z = Symbol("z", real=True)


@dataclass(frozen=True)
class Function:
    """A named function of z: its formula, and the kernel that computes it in floats.

    A formula that contains a `VectorSum` acts on a whole vector, as softmax does.
    """

    #: An identifier; a notation chooses the symbol.
    name: str
    #: None for a function that is only a letter, such as the g of the general rule.
    formula: Expr | None
    #: Its name or formula in a network file.
    text: str = field(default="", compare=False)
    #: Assignments that avoid overflow; the last is the result. Defaults to the formula.
    kernel: tuple[tuple[Symbol, Expr], ...] = field(default=(), compare=False)
    #: The derivative in its textbook form, where that differs from SymPy's.
    derivative_rule: Callable[[], Expr] | None = field(default=None, compare=False)
    #: The values of z at which the formula changes branch, and those where it is discontinuous.
    breakpoints: tuple[Expr, ...] = field(default=(), compare=False)
    discontinuities: tuple[Expr, ...] = field(default=(), compare=False)
    #: The printed subscript: a leaky ReLU's negative slope, or the layer of a general g.
    subscript: Size | None = field(default=None, compare=False)
    #: The function that this one is the derivative of.
    antiderivative: Function | None = field(default=None, compare=False)
    #: Whether backpropagation treats its result as a constant.
    stops_gradient: bool = False

    @cached_property
    def key(self) -> str:
        return f"{self.name}:{self.text}"

    @cached_property
    def is_vector_valued(self) -> bool:
        return self.formula is not None and bool(find_nodes(self.formula, VectorSum))

    @property
    def is_custom(self) -> bool:
        """Whether a user wrote the formula, so that nothing is known of its behaviour in floats."""
        return self.name.startswith("custom")

    @property
    def kernel_steps(self) -> tuple[tuple[Symbol, Expr], ...]:
        return self.kernel or ((Symbol("a"), self.formula),)

    @cached_property
    def derivative(self) -> Function:
        if self.formula is None:
            formula = None
        elif self.derivative_rule:
            formula = self.derivative_rule()
        else:
            formula = differentiate_formula(self.formula, Z)
        return Function(
            self.name + "_prime",
            formula,
            self.text,
            breakpoints=self.breakpoints,
            antiderivative=self,
        )

    def __call__(self, argument: Expr, along: Index | None = None) -> Expr:
        """Apply the function. A vector-valued one acts along the index `along`."""
        if self.formula in (Z, 1) and not self.stops_gradient:
            return self.formula.xreplace({Z: argument})
        if not self.is_vector_valued:
            return Call(Payload(self), argument)
        assert along is not None
        bound = create_fresh_index("k", along.axis, argument)
        return VectorCall(Payload(self), substitute_indices(argument, {along: bound}), bound, along)


@cache
def stop_gradient() -> Function:
    """The identity, as PyTorch's `detach` computes it."""
    return Function("stop_gradient", Z, "sg", stops_gradient=True)


class VectorSum(ExpressionNode):
    """In a function's formula or kernel: the sum over all units of the layer."""

    __slots__ = ()


class VectorMax(VectorSum):
    """In a kernel: the maximum over all units of the layer."""

    __slots__ = ()


class Application(ExpressionNode):
    """A node whose first argument is a `Function`."""

    __slots__ = ()

    @property
    def function(self) -> Function:
        function: Function = self.args[0].value
        return function

    @property
    def argument(self) -> Expr:
        return self.args[1]

    def _sympystr(self, printer: Any) -> str:
        return f"{self.function.name}({', '.join(map(printer.doprint, self.args[1:]))})"


class Call(Application):
    """Call(g, u): g(u), elementwise."""

    __slots__ = ()

    def inline_formula(self) -> Expr:
        formula = self.function.formula
        return self if formula is None else formula.xreplace({Z: self.argument})

    def _eval_derivative(self, symbol: Symbol) -> Expr:
        return self.function.derivative(self.argument) * self.argument.diff(symbol)


class VectorCall(Application):
    """VectorCall(g, u[k], k, i): entry i of g applied to the whole vector u."""

    __slots__ = ()

    @property
    def index(self) -> Index:
        index: Index = self.args[2]
        return index

    @property
    def output_index(self) -> Expr:
        """i: an index, or after unrolling its value."""
        return self.args[3]

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        return (self.index,)

    @property
    def free_symbols(self) -> set[Symbol]:
        return set(self.argument.free_symbols - {self.index} | self.output_index.free_symbols)

    @property
    def argument_at_output(self) -> Expr:
        """u[i]."""
        return substitute_indices(self.argument, {self.index: self.output_index})

    def inline_formula(self) -> Expr:
        formula = self.function.formula
        assert formula is not None
        sums = {
            total: IndexSum(total.args[0].xreplace({Z: self.argument}), self.index)
            for total in find_nodes(formula, VectorSum)
        }
        return formula.xreplace({**sums, Z: self.argument_at_output})


def collect_functions(expression: Expr) -> list[Function]:
    """Return the functions that `expression` calls, each after those that its kernel calls."""
    functions: list[Function] = []
    for node in find_nodes(expression, Application):
        if node.function.formula is not None:
            for _, step in node.function.kernel_steps:
                functions += collect_functions(step)
        functions.append(node.function)
    return list(dict.fromkeys(functions))


def differentiate_formula(formula: Expr, symbol: Symbol) -> Expr:
    """Return the derivative, with PyTorch's values at breakpoints and 0 at discontinuities."""
    if not formula.has(Max, Min):
        derivative = formula.diff(symbol)
        return derivative.replace(
            lambda n: isinstance(n, DiracDelta | Derivative), lambda _: S.Zero
        )
    if isinstance(formula, Max | Min):
        return _differentiate_extremum(formula, symbol)
    if isinstance(formula, Piecewise):
        cases = ((differentiate_formula(value, symbol), test) for value, test in formula.args)
        return Piecewise(*cases)
    # The chain rule, with a placeholder for each argument that contains a maximum or a minimum.
    placeholders = {part: Dummy(real=True) for part in formula.args if part.has(Max, Min)}
    outer = formula.func(*(placeholders.get(part, part) for part in formula.args))
    derivative = differentiate_formula(outer, symbol)
    for inner, placeholder in placeholders.items():
        derivative += differentiate_formula(outer, placeholder) * differentiate_formula(
            inner, symbol
        )
    return derivative.xreplace({placeholder: inner for inner, placeholder in placeholders.items()})


def _differentiate_extremum(extremum: Max | Min, symbol: Symbol) -> Expr:
    """At a tie, take the subgradient nearest to 0, as PyTorch's ReLU does. SymPy would average."""
    left, right = extremum.args[0], extremum.func(*extremum.args[1:])
    left_derivative = differentiate_formula(left, symbol)
    right_derivative = differentiate_formula(right, symbol)
    selects_left, selects_right = left > right, left < right
    if isinstance(extremum, Min):
        selects_left, selects_right = selects_right, selects_left
    lower, upper = Min(left_derivative, right_derivative), Max(left_derivative, right_derivative)
    return Piecewise(
        (left_derivative, selects_left),
        (right_derivative, selects_right),
        (Max(lower, Min(upper, 0)), True),
    )


def inline_functions(expression: Expr) -> Expr:
    """Return `expression` with every named function replaced by its formula."""

    def inline_call(node: Expr) -> Expr | None:
        if isinstance(node, Call | VectorCall) and node.function.formula is not None:
            return inline_functions(node.inline_formula())
        return None

    return rewrite_bottom_up(expression, inline_call)
