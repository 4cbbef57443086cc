"""Scalar expressions as boxes, with terms in textbook order and only the necessary brackets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import sympy
from sympy import Expr
from sympy.core.function import Application as SympyApplication
from sympy.core.relational import Relational

from chalknet.ir.axes import AxisLength, Index, Span
from chalknet.ir.concatenation import split_concatenation
from chalknet.ir.equations import Equation
from chalknet.ir.functions import Application, Call, VectorCall
from chalknet.ir.nodes import UnknownNodeError, find_nodes
from chalknet.ir.ordering import order_factors, order_terms, strip_minus_sign
from chalknet.ir.roles import DERIVATIVE_ROLES, Role
from chalknet.ir.selection import CausalMask, IndexArgMax, IndexMax, UnrolledArgMax, UnrolledMax
from chalknet.ir.subscripts import FlatIndex, ShiftedIndex, is_affine, substitute_axis_sizes
from chalknet.ir.sums import ElidedTerms, IndexSum, KroneckerDelta, PaddedEntry, UnrolledSum
from chalknet.ir.tensors import Entry, Tensor
from chalknet.typesetting.layout import boxes
from chalknet.typesetting.layout.boxes import (
    COMMA,
    DOT,
    EQUALS,
    HORIZONTAL_ELLIPSIS,
    MINUS,
    PLUS,
    THIN_SPACE,
    UNARY_MINUS,
    Box,
    Delimiter,
    EntryBox,
    FractionBox,
    Grid,
    Letter,
    Numeral,
    Operator,
    OperatorName,
    Radical,
    Row,
    Scripts,
    Space,
    SumOperator,
    Text,
    Underbrace,
    build_row,
    enclose_in_delimiters,
    flatten_rows,
    join_boxes,
)
from chalknet.typesetting.layout.line_breaking import Statement
from chalknet.typesetting.layout.metrics import enclose_in_sized_delimiters, measure_width
from chalknet.typesetting.layout.numerals import PrintedNumber, format_exact_number
from chalknet.typesetting.notations.symbol_table import Occurrence, SymbolTable
from chalknet.typesetting.writers.indices import (
    allocate_index_letters,
    typeset_affine_subscript,
    typeset_flat_index,
)
from chalknet.typesetting.writers.typed_notation import IndexArgMin, IndexMin, UnrolledMin

#: The precedence levels, loosest first. A prefix operator such as Σ extends to the end of its term.
SUM_BINDING, PREFIX_BINDING, PRODUCT_BINDING, POWER_BINDING, ATOM_BINDING = range(5)
_RELATION_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}
_SYMPY_FUNCTION_NAMES = {"atan": "arctan", "asinh": "arsinh", "log": "ln"}

HEAD_SIZE_BOX = Scripts(Letter("d"), OperatorName("k"))

#: A subscript that differs between lines which are laid out once.
PLACEHOLDER_SYMBOL = sympy.Symbol("placeholder", integer=True)


class BoxFragment(NamedTuple):
    """A typeset subexpression, with what its parent needs to choose brackets and signs."""

    box: Box
    precedence: int = ATOM_BINDING
    #: For a negative number, or a product that starts with one: the box without the minus sign.
    unsigned_box: Box | None = None
    is_numeric: bool = False

    def parenthesize_below(self, precedence: int) -> Box:
        return self.box if self.precedence >= precedence else enclose_in_sized_delimiters(self.box)


def return_none(node: object) -> None:
    return None


@dataclass
class ScalarWriter:
    symbols: SymbolTable
    #: Translates "if", "otherwise", "and", "or" and "terms" into the document's language.
    translate_word: Callable[[str], str] = str
    #: Returns an entry's index in the palette.
    colour: Callable[[Entry], int | None] = return_none
    #: Returns the number to print for an entry or for elided terms, or None to print the symbol.
    value: Callable[[Expr], PrintedNumber | None] = return_none
    index_letters: dict[Index, str] = field(default_factory=dict)
    #: With a span, arrays are written entry by entry, at the positions that it returns.
    span: Span | None = None

    @property
    def shows_array_names(self) -> bool:
        return self.span is None

    def assign_index_letters(self, expressions: Iterable[Expr]) -> None:
        self.index_letters = allocate_index_letters(self.symbols, expressions)

    def typeset_equation(self, equation: Equation) -> Statement:
        self.assign_index_letters(equation)
        relation = boxes.ASSIGNMENT_ARROW if equation.tensor.role is Role.UPDATED else EQUALS
        left = self.typeset_symbol(equation.target)
        return Statement(left, build_row(relation, self.typeset_expression(equation.value)))

    def typeset_expression(self, node: Expr) -> Box:
        return self.typeset_fragment(node).box

    def typeset_list(self, nodes: Iterable[Expr], separator: Box = COMMA) -> Box:
        return join_boxes(separator, map(self.typeset_expression, nodes))

    def typeset_fragment(self, node: Expr) -> BoxFragment:
        if isinstance(node, Entry):
            return self._typeset_entry(node)
        if node.is_Integer and node.p >= 0:
            return BoxFragment(Numeral(str(node.p)), is_numeric=True)
        match node:
            case sympy.Rational():
                number = format_exact_number(Fraction(node.p, node.q), fraction=node.q < 5)
                return self.typeset_number(number)
            case sympy.Symbol():
                box = self._typeset_variable(node)
                return BoxFragment(
                    box, is_numeric=isinstance(node, AxisLength) and isinstance(box, Numeral)
                )
            case sympy.Add() if split := split_concatenation(node):
                return self._typeset_segment_cases(*split)
            case sympy.Add() | UnrolledSum():
                return self._typeset_sum(node)
            case sympy.Mul() | sympy.Pow():
                return self._typeset_product(node)
            case ElidedTerms():
                return self._typeset_elided_terms(node)
            case VectorCall():
                return self.typeset_fragment(node.inline_formula())
            case Call():
                return self._typeset_activation(node)
            case IndexSum():
                return self.typeset_index_sum(node.index, self.typeset_fragment(node.body))
            case IndexMax() | UnrolledMax() | UnrolledArgMax():
                return self._typeset_maximum(node)
            case ShiftedIndex():
                return self.typeset_fragment(node.index + substitute_axis_sizes(node.offset))
            case FlatIndex():
                box = typeset_flat_index(node, self.symbols, self.typeset_expression)
                return BoxFragment(box, SUM_BINDING)
            case ShiftedIndex():
                return BoxFragment(self.typeset_subscript(node), SUM_BINDING)
            case CausalMask():
                mask = Letter(self.symbols.allocation.mask_letter)
                return BoxFragment(Scripts(mask, self.typeset_list(node.args)))
            case KroneckerDelta():
                return BoxFragment(
                    enclose_in_delimiters(self.typeset_list(node.args, EQUALS), "[]")
                )
            case PaddedEntry():
                entry, index = map(self.typeset_expression, node.args[1:3])
                condition = build_row(index, Operator(">", "relation"), Numeral("0"))
                box = build_row(entry, THIN_SPACE, enclose_in_delimiters(condition, "[]"))
                return BoxFragment(box, PRODUCT_BINDING)
        return self._typeset_sympy_node(node)

    def _typeset_sympy_node(self, node: Expr) -> BoxFragment:
        """Typeset the constants, functions and conditions of an activation's formula."""
        has_euler = self.symbols.allocation.has_euler
        if node is -sympy.oo:
            return BoxFragment(build_row(UNARY_MINUS, Operator("∞")), SUM_BINDING)
        if node is sympy.pi:
            return BoxFragment(Letter("π"))
        if node is sympy.E and has_euler:
            return BoxFragment(Letter("e"))
        if node is sympy.E:
            return self.typeset_call(OperatorName("exp"), Numeral("1"))
        if isinstance(node, sympy.exp) and has_euler:
            exponent = self.typeset_expression(node.exp)
            if measure_width(exponent) < 6.5 and not node.exp.has(IndexSum, UnrolledSum):
                return BoxFragment(Scripts(Letter("e"), None, exponent), POWER_BINDING)
        match node:
            case sympy.Abs():
                return BoxFragment(enclose_in_sized_delimiters(self.typeset_list(node.args), "||"))
            case sympy.Piecewise():
                rows = tuple(
                    (self.typeset_expression(value), self._typeset_condition(condition))
                    for value, condition in node.args
                )
                return BoxFragment(Grid(rows, is_cases=True), SUM_BINDING)
            case Relational():
                sign = Operator(_RELATION_SIGNS.get(node.rel_op, node.rel_op), "relation")
                left, right = map(self.typeset_expression, node.args)
                return BoxFragment(build_row(left, sign, right), SUM_BINDING)
            case sympy.And() | sympy.Or():
                word = self.translate_word("and" if isinstance(node, sympy.And) else "or")
                operands = map(self._typeset_logical_operand, node.args)
                return BoxFragment(join_boxes(Text(f" {word} "), operands), SUM_BINDING)
            case sympy.ITE():
                return self.typeset_fragment(node.to_nnf())
            case SympyApplication():
                name = type(node).__name__
                name_box = OperatorName(_SYMPY_FUNCTION_NAMES.get(name, name.lower()))
                return self.typeset_call(name_box, self.typeset_list(node.args))
        raise UnknownNodeError(node, "the scalar writer")

    def _typeset_segment_cases(self, index: Index, terms: Sequence[Expr]) -> BoxFragment:
        """Typeset a concatenation with a case for each segment."""
        rows = []
        last = sympy.S.Zero
        for term, segment in zip(terms, index.axis.segments, strict=True):
            first, last = last + 1, last + segment.size
            bounds = (index, first) if first == last else (first, index, last)
            relation = EQUALS if first == last else Operator("≤", "relation")
            word = Text(self.translate_word("if") + " ")
            condition = build_row(word, self.typeset_list(bounds, relation))
            rows.append((self.typeset_expression(term), condition))
        return BoxFragment(Grid(tuple(rows), is_cases=True), SUM_BINDING)

    def _typeset_condition(self, condition: Expr) -> Box:
        if condition is sympy.true:
            return Text(self.translate_word("otherwise"))
        return build_row(Text(self.translate_word("if") + " "), self.typeset_expression(condition))

    def _typeset_logical_operand(self, node: Expr) -> Box:
        box = self.typeset_expression(node)
        return enclose_in_sized_delimiters(box) if isinstance(node, sympy.And | sympy.Or) else box

    def _typeset_entry(self, entry: Entry) -> BoxFragment:
        number = self.value(entry)
        if number is not None:
            return self.typeset_number(number, entry)
        is_derivative = entry.tensor.role in DERIVATIVE_ROLES
        return BoxFragment(
            self.typeset_symbol(entry), POWER_BINDING if is_derivative else ATOM_BINDING
        )

    def typeset_symbol(self, entry: Expr) -> Box:
        """Return the symbol of `entry`, even if it has a value."""
        tensor = entry.tensor
        indices = entry.subscripts
        subscripts = [
            self.typeset_subscript(indices[axis]) for axis in self.get_subscript_axes(tensor)
        ]
        example = self.typeset_expression(indices[0]) if tensor.is_batched else None
        occurrence = Occurrence(tensor, self.typeset_expression, subscripts, example)
        return EntryBox(self.symbols.format_tensor(occurrence), entry, self.colour(entry))

    def get_subscript_axes(self, tensor: Tensor) -> list[int]:
        """Return the axes of `tensor` that have a subscript, in printed order."""
        return [
            axis
            for axis in self.symbols.notation.layout.get_axis_order(tensor)
            if (axis or not tensor.is_batched)
            and not self.symbols.is_implicit_axis(tensor.axes[axis])
        ]

    def typeset_subscript(self, node: Expr) -> Box:
        if isinstance(node, Entry):
            return self.typeset_symbol(node)
        index = node.index if isinstance(node, ShiftedIndex) else None
        if isinstance(index, Index) and self.symbols.is_implicit_axis(index.axis):
            return self.typeset_expression(substitute_axis_sizes(node.offset) + 1)
        if is_affine(node):
            return typeset_affine_subscript(node, self.typeset_expression)
        return self.typeset_expression(node)

    def typeset_number(self, number: PrintedNumber, entry: Entry | None = None) -> BoxFragment:
        """Typeset `number`, which is the value of `entry` if that is given."""

        def link_to_entry(box: Box) -> Box:
            return box if entry is None else EntryBox(box, entry, self.colour(entry))

        box = link_to_entry(number.to_box())
        if number.is_negative:
            return BoxFragment(
                box, SUM_BINDING, link_to_entry(number.to_unsigned_box()), is_numeric=True
            )
        is_fraction = number.exponent is None and number.digits % 1 != 0
        precedence = PRODUCT_BINDING if is_fraction or number.is_scientific else ATOM_BINDING
        return BoxFragment(box, precedence, is_numeric=True)

    def _typeset_variable(self, node: sympy.Symbol) -> Box:
        if node is PLACEHOLDER_SYMBOL:
            return Numeral(boxes.INDEX_PLACEHOLDER)
        if isinstance(node, Index):
            return Letter(self.index_letters.get(node, node.name[0]))
        if isinstance(node, AxisLength):
            isolated = self.symbols.isolated_node
            if isolated and not isolated.output.is_typed and node.name.startswith("size"):
                return HEAD_SIZE_BOX
            return self.typeset_expression(sympy.S(node.axis.last))
        if node.name == "z" and not node.is_integer:
            return Letter(self.symbols.notation.before)
        return self.symbols.format_size(node)

    def _typeset_sum(self, node: Expr) -> BoxFragment:
        coefficients = {abs(term.as_coeff_Mul()[0]) for term in node.args} if node.is_Add else {1}
        if len(coefficients) == 1 and (common := coefficients.pop()) != 1 and node.has(Entry):
            # SymPy distributes 2 (a − y) on construction, so the factor is pulled out again.
            return self._typeset_product(sympy.Mul(common, node / common, evaluate=False))
        terms = self._order_terms(node)
        if not node.has(Entry, KroneckerDelta) and all(s.is_integer for s in node.free_symbols):
            terms = sorted(terms, key=lambda term: bool(term.is_number))  # l + 1, not 1 + l
        items = [self.typeset_expression(terms[0])]
        for term in terms[1:]:
            if (magnitude := strip_minus_sign(term)) is not None:
                operand = self.typeset_fragment(magnitude).parenthesize_below(PREFIX_BINDING)
                items += [MINUS, operand]
            elif (fragment := self.typeset_fragment(term)).box == HORIZONTAL_ELLIPSIS == items[-1]:
                continue  # One ellipsis stands for adjacent elided ranges.
            elif fragment.unsigned_box is not None:
                items += [MINUS, fragment.unsigned_box]
            else:
                items += [PLUS, fragment.box]
        return BoxFragment(Row(tuple(items)), SUM_BINDING)

    def _typeset_product(self, node: Expr) -> BoxFragment:
        if isinstance(node, sympy.Pow) and not (node.exp.is_Number and node.exp < 0):
            return self._typeset_power(node.base, node.exp)
        if (magnitude := strip_minus_sign(node)) is not None:
            operand = self.typeset_fragment(magnitude).parenthesize_below(PREFIX_BINDING)
            return BoxFragment(build_row(UNARY_MINUS, operand), SUM_BINDING)
        factors, divisors = self._order_factors(node)
        coefficient = node.args[0] if node.args[0].is_Rational else sympy.S.One
        is_decimal = coefficient.q > 4 and self._prefers_decimal(node, coefficient)
        if is_decimal and format_exact_number(Fraction(1, coefficient.q)).exponent is not None:
            factors, divisors = self._order_factors(node / coefficient)
            factors = [coefficient, *factors]
        if not divisors:
            return self.typeset_factors(factors)
        constants = [factor for factor in factors if factor.is_number]
        variables = [factor for factor in factors if not factor.is_number]
        if variables and self._has_leading_divisor(node, divisors):
            is_small = all(d.is_Rational or isinstance(d, AxisLength) for d in divisors)
            fraction = self._typeset_fraction(constants, divisors, is_small)
            return self.typeset_factors(variables, BoxFragment(fraction, PRODUCT_BINDING))
        return BoxFragment(self._typeset_fraction(factors, divisors, False), PRODUCT_BINDING)

    def _order_terms(self, node: Expr) -> Sequence[Expr]:
        return order_terms(node, self.symbols.notation.bias_first)

    def _order_factors(self, node: Expr) -> tuple[Sequence[Expr], Sequence[Expr]]:
        return order_factors(node, self.symbols.notation.vectors == "columns")

    def _prefers_decimal(self, node: Expr, coefficient: Expr) -> bool:
        """An activation's coefficient is a decimal, as in 0.01 z, but a mean's is 1/10."""
        return not node.has(Entry)

    def _has_leading_divisor(self, node: Expr, divisors: Sequence[Expr]) -> bool:
        """½ and 1/m precede the other factors. So do 1/√d and 1/σ, if those factors are tall."""
        if all(divisor.is_Rational or divisor.is_integer for divisor in divisors):
            return True
        roles = {entry.tensor.role for entry in find_nodes(node, Entry)}
        if Role.DEVIATION in roles:
            return Role.GRADIENT in roles or not self.shows_array_names
        has_fraction = Role.GRADIENT in roles and self.symbols.notation.gradients != "d"
        is_tall = has_fraction or node.has(IndexSum, UnrolledSum) or not self.shows_array_names
        return is_tall and all((d.base if d.is_Pow else d).is_integer for d in divisors)

    def _typeset_fraction(
        self, factors: Sequence[Expr], divisors: Sequence[Expr], is_small: bool
    ) -> Box:
        numerator, denominator = (self.typeset_factors(group).box for group in (factors, divisors))
        return FractionBox(numerator, denominator, is_small)

    def typeset_factors(
        self, nodes: Sequence[Expr], leading: BoxFragment | None = None
    ) -> BoxFragment:
        """Typeset the product of `nodes`, after the already typeset factor `leading`."""
        fragments = list(map(self.typeset_fragment, nodes))
        if leading:
            fragments.insert(0, leading)
        if len(fragments) < 2:
            return fragments[0] if fragments else BoxFragment(Numeral("1"))
        head, *rest = fragments
        has_numbers = any(fragment.is_numeric for fragment in rest)
        items: list[Box] = []
        for count, (previous, fragment) in enumerate(pairwise(fragments), 1):
            follows_atom = previous.precedence == ATOM_BINDING or previous.is_numeric
            if fragment.is_numeric or (has_numbers and previous is not leading):
                items.append(DOT)
            elif fragment.precedence != ATOM_BINDING or not follows_atom:
                items.append(THIN_SPACE._replace(is_breakable=True))
            min_precedence = PREFIX_BINDING if count == len(rest) else PRODUCT_BINDING
            items.append(fragment.parenthesize_below(min_precedence))
        if head.unsigned_box is not None and not has_numbers:  # − 0.4 x, not + (−0.4) x
            unsigned_box = build_row(head.unsigned_box, *items)
            return BoxFragment(build_row(head.box, *items), SUM_BINDING, unsigned_box)
        box = build_row(head.parenthesize_below(PRODUCT_BINDING), *items)
        precedence = PREFIX_BINDING if rest[-1].precedence == PREFIX_BINDING else PRODUCT_BINDING
        return BoxFragment(box, precedence, is_numeric=head.is_numeric)

    def _typeset_script_base(self, node: Expr) -> BoxFragment:
        """Typeset what an exponent or ⊤ is attached to."""
        return self.typeset_fragment(node)

    def _typeset_power(self, base: Expr, exponent: Expr) -> BoxFragment:
        fragment = self._typeset_script_base(base)
        if exponent == sympy.S.Half:
            return BoxFragment(Radical(fragment.box), POWER_BINDING)
        box = attach_superscript(fragment, self.typeset_expression(exponent))
        return BoxFragment(box, is_numeric=fragment.is_numeric)

    def typeset_call(self, name: Box, argument: Expr | Box, brackets: str = "()") -> BoxFragment:
        body = self.typeset_expression(argument) if isinstance(argument, Expr) else argument
        box = build_row(
            name, Space(0, is_breakable=True), enclose_in_sized_delimiters(body, brackets)
        )
        return BoxFragment(box, POWER_BINDING)

    def _typeset_activation(self, node: Application) -> BoxFragment:
        name = self.symbols.format_function(node.function, self.typeset_expression)
        return self.typeset_call(name, node.argument, self.symbols.notation.brackets)

    def _typeset_maximum(self, node: Expr) -> BoxFragment:
        prefix = "arg" if isinstance(node, IndexArgMax | UnrolledArgMax) else ""
        is_minimum = isinstance(node, IndexMin | IndexArgMin | UnrolledMin)
        name = OperatorName(prefix + ("min" if is_minimum else "max"))
        if isinstance(node, IndexMax):
            operator = Scripts(name, self.typeset_list(node.indices))
            body = self.typeset_fragment(node.body).parenthesize_below(PREFIX_BINDING)
            return BoxFragment(build_row(operator, THIN_SPACE, body), PREFIX_BINDING)
        candidates = node.args
        if isinstance(node, UnrolledArgMax):  # Padding is printed as −∞, since it has a position.
            by_position = dict(zip(node.args[len(node.candidates) :], node.candidates, strict=True))
            candidates = [by_position.get(n, -sympy.oo) for n in range(1, int(node.args[-1]) + 1)]
        return self.typeset_call(name, self.typeset_list(candidates))

    def _typeset_elided_terms(self, node: ElidedTerms) -> BoxFragment:
        subtotal = self.value(node)
        if subtotal is None:
            return BoxFragment(HORIZONTAL_ELLIPSIS)
        first, last = node.args[2:]
        label = build_row(
            self.typeset_expression(last - first + 1), Text(" " + self.translate_word("terms"))
        )
        number = self.typeset_number(subtotal).parenthesize_below(PRODUCT_BINDING)
        return BoxFragment(Underbrace(number, label))

    def typeset_index_sum(self, index: Index, body: BoxFragment) -> BoxFragment:
        if self.symbols.is_implicit_axis(index.axis):
            return body
        lower = build_row(self.typeset_expression(index), EQUALS, Numeral(str(index.axis.first)))
        operator = SumOperator(lower, self.typeset_expression(sympy.S(index.axis.last)))
        gap = [THIN_SPACE] if isinstance(flatten_rows(body.box)[0], SumOperator) else []
        box = build_row(operator, *gap, body.parenthesize_below(PREFIX_BINDING))
        return BoxFragment(box, PREFIX_BINDING)


def attach_superscript(fragment: BoxFragment, superscript: Box) -> Box:
    """Attach an exponent or ⊤. A base that is compound or has a superscript gets brackets."""
    box = fragment.box
    symbol = box.body if isinstance(box, EntryBox) else box
    is_atom = fragment.precedence == ATOM_BINDING
    if is_atom and isinstance(symbol, Scripts) and symbol.superscript is None:
        symbol = symbol._replace(superscript=superscript)
        return box._replace(body=symbol) if isinstance(box, EntryBox) else symbol
    if is_atom and not isinstance(symbol, Scripts | Row):
        return Scripts(box, None, superscript)
    if not (is_atom and isinstance(box, Row) and isinstance(box.items[-1], Delimiter)):
        box = enclose_in_sized_delimiters(box)
    *items, closing = box.items
    return build_row(*items, Scripts(closing, None, superscript))
