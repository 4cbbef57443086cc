"""A recursive descent parser from normalized tokens to a formula's syntax tree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from chalknet import limits
from chalknet.parsing.latex import nodes, vocabulary
from chalknet.parsing.latex.nodes import Font, Formula, Symbol
from chalknet.parsing.latex.tokens import LatexError, Token, TokenStream

_SEPARATORS = (",", ";")
_SYMBOL_SIGNS = frozenset("∂∇∑∏∞⊤′…⋮⋱:")
#: In a script or a cell, one of these alone is a symbol: w^*, and the bar of a column.
_LONE_SYMBOLS = frozenset(("*", "⋆", "+", "-", "·", "|"))
_CLOSERS = frozenset((*vocabulary.CLOSING_DELIMITERS.values(), "}"))
_ITEM_ENDS = {*_CLOSERS, *_SEPARATORS, *vocabulary.SIGNS, *vocabulary.RELATIONS, ""}
_CONDITION_WORDS = ("if", "for", "when", "where")
_DEFAULT_WORDS = ("otherwise", "else", "otherwise.")


def parse_formula(tokens: Sequence[Token], depth: int = 0) -> Formula:
    """Parse `tokens` after `normalize_tokens`. Raises `LatexError`."""
    if not tokens:
        raise LatexError("a group is empty")
    if len(tokens) == 1 and tokens[0].text in _LONE_SYMBOLS:
        return Symbol(tokens[0].text, span=(tokens[0].start, tokens[0].end))
    if tokens[0].text == "⊙" and tokens[1:] and tokens[1].text != "⊙":  # As in A^{⊙2}.
        items = Symbol("⊙"), parse_formula(tokens[1:], depth)
        return nodes.Product(items, ("",), span=(tokens[0].start, tokens[-1].end))
    parser = _Parser([t for t in tokens if t.text not in vocabulary.WIDE_SPACES], depth)
    formula = parser.parse_listing()
    if token := parser.peek_token():
        raise LatexError(f"{token.text} is unexpected", token.start)
    return formula


class _Parser(TokenStream):
    def __init__(self, tokens: Sequence[Token], depth: int) -> None:
        super().__init__(tokens)
        self._depth = depth
        #: The delimiters that are open, innermost last.
        self._delimiters: list[str] = []

    def _get_span(self, first: Formula | Token) -> tuple[int, int]:
        return first.start if isinstance(first, Token) else first.span[0], self.offset

    def _parse_chain(
        self, parse_operand: Callable[[], Formula], operators: Collection[str]
    ) -> tuple[tuple[Formula, ...], tuple[str, ...]]:
        operands, separators = [parse_operand()], []
        while self.peek_text() in operators:
            separators.append(self.read_token().text)
            operands.append(parse_operand())
        return tuple(operands), tuple(separators)

    def parse_listing(self) -> Formula:
        items, separators = self._parse_chain(self._parse_relation, _SEPARATORS)
        if not separators:
            return items[0]
        return nodes.Listing(items, max(separators), span=self._get_span(items[0]))

    def _parse_relation(self) -> Formula:
        sides, relations = self._parse_chain(self._parse_sum, vocabulary.RELATIONS)
        if not relations:
            return sides[0]
        return nodes.Relation(sides, relations, span=self._get_span(sides[0]))

    def _parse_sum(self) -> Formula:
        sign = self.read_token() if self.peek_text() in vocabulary.SIGNS else None
        terms, signs = self._parse_chain(self._parse_product, vocabulary.SIGNS)
        if not signs and not sign:
            return terms[0]
        first_sign = sign.text if sign else "+"
        return nodes.Sum(terms, (first_sign, *signs), span=self._get_span(sign or terms[0]))

    def _parse_product(self) -> Formula:
        items, operators = [self._parse_factor()], []
        while not self._is_at_product_end():
            is_explicit = self.peek_text() in vocabulary.PRODUCT_OPERATORS
            operators.append(self.read_token().text if is_explicit else "")
            items.append(self._parse_factor())
        if not operators:
            return items[0]
        return nodes.Product(tuple(items), tuple(operators), span=self._get_span(items[0]))

    def _is_at_product_end(self) -> bool:
        token = self.peek_token()
        if token and token.text in vocabulary.BARS:
            closes_innermost = self._delimiters[-1:] == [token.text] and token.kind != "open"
            return closes_innermost or token.kind == "close"
        return self.peek_text() in _ITEM_ENDS

    def _parse_factor(self) -> Formula:
        """A sign may follow an operator, as in 2 · −3."""
        if self.peek_text() != "-":
            return self._parse_scripted()
        sign = self.read_token()
        return nodes.Sum((self._parse_scripted(),), ("-",), span=self._get_span(sign))

    def _parse_scripted(self) -> Formula:
        base = self._parse_atom()
        subscript = None
        upper: list[Formula] = []
        has_superscript = False
        depth = self._depth
        while self.peek_text() in ("_", "^", "′"):
            if self.peek_text() == "′" and not has_superscript:
                upper.append(self._parse_atom())
                continue
            is_repeated = subscript if self.peek_text() == "_" else has_superscript
            if is_repeated:  # After an empty group, as in W^{[1]}{}^T.
                depth += 1
                if depth > limits.LATEX_DEPTH.maximum:
                    raise LatexError(limits.LATEX_DEPTH.describe_excess(depth), self.offset)
                base = self._attach_scripts(base, subscript, upper)
                subscript, upper, has_superscript = None, [], False
            elif self.read_token().text == "_":
                subscript = self._parse_argument()
            else:
                upper.append(self._parse_argument())
                has_superscript = True
        return self._attach_scripts(base, subscript, upper)

    def _attach_scripts(
        self, base: Formula, subscript: Formula | None, upper: list[Formula]
    ) -> Formula:
        if subscript is None and not upper:
            return base
        superscript = upper[0] if upper else None
        if len(upper) > 1:
            operators = ("",) * (len(upper) - 1)
            superscript = nodes.Product(tuple(upper), operators, span=self._get_span(upper[0]))
        return nodes.Scripted(base, subscript, superscript, span=self._get_span(base))

    def _parse_argument(self) -> Formula:
        """An argument without braces is one token, or a macro with its arguments."""
        token = self.peek_token()
        if token and token.kind == "macro":
            return self._parse_atom()
        return parse_formula(self.read_argument(), self._depth)

    def _parse_atom(self) -> Formula:
        first = self.peek_token()
        self._depth += 1
        if self._depth > limits.LATEX_DEPTH.maximum:
            raise LatexError(limits.LATEX_DEPTH.describe_excess(self._depth), self.offset)
        atom = self._parse_unlocated_atom()
        self._depth -= 1
        assert first is not None
        span = self._get_span(first)
        return atom if atom.span == span else replace(atom, span=span)

    def _parse_unlocated_atom(self) -> Formula:
        if self.peek_text() == "{":
            return self._parse_argument()
        token = self.read_token()
        text, span = token.text, (token.start, token.end)
        if token.kind == "begin":
            return self._parse_environment(token)
        if token.kind == "macro" and text not in vocabulary.CLOSING_DELIMITERS:
            return self._parse_macro(token)
        if _is_digit(text) or (text == "." and _is_digit(self.peek_text())):
            return self._parse_number(text)
        if (text.isalpha() and token.kind == "character") or text in _SYMBOL_SIGNS:
            return Symbol(text, span=span)
        if text not in vocabulary.CLOSING_DELIMITERS and text not in vocabulary.BARS:
            raise LatexError(f"{text} is unexpected", token.start)
        self._delimiters.append(text)
        body = self.parse_listing()
        self._delimiters.pop()
        if self.peek_text() != vocabulary.CLOSING_DELIMITERS.get(text, text):
            raise LatexError(f"{text} is not closed", token.start)
        self.read_token()
        return nodes.Bracketed(text.removeprefix("\\"), body)

    def _parse_number(self, digits: str) -> Formula:
        while True:
            is_point = self.peek_text() == "." and "." not in digits
            if not _is_digit(self.peek_text(1 if is_point else 0)):
                return nodes.Number(digits)
            digits += self.read_token().text

    def _parse_macro(self, token: Token) -> Formula:
        name = token.text
        if name in vocabulary.FUNCTIONS:
            return Symbol(name[1:], "upright")
        if name in vocabulary.FRACTIONS:
            return nodes.Fraction(self._parse_argument(), self._parse_argument())
        if name == "\\sqrt":
            degree = self.read_optional_argument()
            radicand = self._parse_argument()
            return nodes.Root(radicand, parse_formula(degree, self._depth) if degree else None)
        if name in vocabulary.ACCENTS:
            return _apply_accent(self._parse_argument(), vocabulary.ACCENTS[name], token)
        if name in vocabulary.BRACES:
            return nodes.Annotated(self._parse_argument(), self._parse_label())
        if name in vocabulary.TEXTS:
            return Symbol(spell_text(self.read_argument()), "upright")
        if name in vocabulary.FONTS:
            return self._parse_font(name)
        raise LatexError(f"the macro {name} is unknown", token.start)

    def _parse_label(self) -> Formula | None:
        if self.peek_text() not in ("_", "^"):
            return None
        self.read_token()
        if self.peek_text() != "{":
            return self._parse_argument()
        tokens = self.read_argument()
        try:
            return parse_formula(tokens, self._depth)
        except LatexError:
            return None

    def _parse_font(self, macro: str) -> Formula:
        font = vocabulary.FONTS[macro]
        if macro == "\\operatorname" and self.peek_text() == "*":
            self.read_token()
        if macro in vocabulary.FONT_SWITCHES:
            tokens = [self.read_token() for _ in iter(self.peek_token, None)]
        elif self.peek_text() == "{":
            tokens = self.read_argument()
        else:
            return _apply_font(self._parse_argument(), font)
        word = "".join(token.text for token in tokens).replace("\\_", "_")
        is_word = len(tokens) > 1 and word.isidentifier() and all(t.text != "_" for t in tokens)
        if is_word and (font in ("upright", "") or len(word) > 2):
            return Symbol(word, font)
        return _apply_font(parse_formula(tokens, self._depth), font)

    def _parse_environment(self, begin: Token) -> Formula:
        name = begin.text.removesuffix("*")
        if name == "array":
            self.read_argument()
        rows = self._read_rows()
        if name in vocabulary.CASES_ENVIRONMENTS:
            return nodes.Cases(tuple(self._parse_branch(row, begin) for row in rows))
        if name not in vocabulary.MATRIX_ENVIRONMENTS:
            raise LatexError(f"the environment {name} is not supported here", begin.start)
        cells = (tuple(parse_formula(c, self._depth) if c else None for c in row) for row in rows)
        return nodes.Matrix(tuple(cells))

    def _read_rows(self) -> list[list[list[Token]]]:
        """Read to the end of the environment, and return the tokens of each cell."""
        rows: list[list[list[Token]]] = [[[]]]
        depth = 0
        while (token := self.read_token()).kind != "end" or depth:
            depth += (token.kind == "begin") - (token.kind == "end")
            if token.text == "\\\\" and not depth:
                rows.append([[]])
            elif token.text == "&" and not depth:
                rows[-1].append([])
            else:
                rows[-1][-1].append(token)
        return [row for row in rows if any(row)]

    def _parse_branch(self, row: list[list[Token]], begin: Token) -> tuple[Formula, Formula | None]:
        if len(row) != 2:
            raise LatexError("a case needs a value and a condition", begin.start)
        value, condition = map(strip_punctuation, row)
        stream = TokenStream([token for token in condition if token.kind != "shift"])
        if stream.peek_text() in vocabulary.TEXTS:
            stream.read_token()
            word = spell_text(stream.read_argument()).lower()
            if word in _DEFAULT_WORDS and not stream.peek_token():
                return parse_formula(value, self._depth), None
            if word in _CONDITION_WORDS:
                condition = [stream.read_token() for _ in iter(stream.peek_token, None)]
        return parse_formula(value, self._depth), parse_formula(condition, self._depth)


def _is_digit(text: str) -> bool:
    return len(text) == 1 and text in "0123456789"


def spell_text(tokens: Sequence[Token]) -> str:
    """Return the text of `tokens`, with a space wherever the source has a gap."""
    text, end = "", None
    for token in tokens:
        text += (" " if end is not None and token.start > end else "") + token.text
        end = token.end
    return text.replace("\\_", "_")


def strip_punctuation(tokens: Sequence[Token]) -> list[Token]:
    """Drop the comma or the full stop that belongs to the sentence."""
    stripped = list(tokens)
    while stripped and stripped[-1].text in (*_SEPARATORS, ".", *vocabulary.WIDE_SPACES):
        stripped.pop()
    return stripped


def _apply_accent(formula: Formula, accent: str, macro: Token) -> Formula:
    """An accent over a symbol with scripts belongs to the symbol."""
    match formula:
        case Symbol():
            return replace(formula, accents=(*formula.accents, accent))
        case nodes.Scripted():
            return replace(formula, base=_apply_accent(formula.base, accent, macro))
    raise LatexError(f"{macro.text} is supported only over one symbol", macro.start)


def _apply_font(formula: Formula, font: Font) -> Formula:
    """Scripts keep their font, so that \\mathbf{W_i} has the index i."""
    match formula:
        case Symbol():
            return (
                formula if formula.font in ("bold", "calligraphic") else replace(formula, font=font)
            )
        case nodes.Number(digits) if digits in ("0", "1") and font in ("bold", "blackboard"):
            return Symbol(digits, font, span=formula.span)
        case nodes.Scripted():
            return replace(formula, base=_apply_font(formula.base, font))
        case nodes.Product():
            return replace(formula, items=tuple(_apply_font(i, font) for i in formula.items))
        case nodes.Sum():
            return replace(formula, terms=tuple(_apply_font(t, font) for t in formula.terms))
        case nodes.Bracketed():
            return replace(formula, body=_apply_font(formula.body, font))
    return formula
