"""Macro expansion on tokens, within the limits of a `TokenBudget`. TeX is never run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from chalknet.parsing.documents.cursor import Cursor, TokenBudget
from chalknet.parsing.documents.definitions import (
    DEFINITION_READERS,
    Macro,
    Parameter,
    parse_macro_body,
    spell_token,
)
from chalknet.parsing.latex.tokens import LatexError, Token

_EXPANDABLE_KINDS = ("macro", "begin", "end", "shift")


class MacroExpander:
    """The macros that are defined at the current position in a document.

    A token from a macro's body gets the offsets of the use, and an argument keeps its own.
    """

    def __init__(self, overrides: Mapping[str, str]) -> None:
        """`overrides` are bodies by name, which take precedence over the document's macros."""
        self.budget = TokenBudget()
        self._overrides = {
            "\\" + name.removeprefix("\\"): parse_macro_body(body)
            for name, body in overrides.items()
        }
        self._macros: dict[str, Macro] = {}
        #: For each open group, the macros that its definitions replaced. None is undefined.
        self._saved_macros: list[dict[str, Macro | None]] = []
        #: The macro in the source text whose expansion is being read.
        self._outermost_name = ""
        #: A macro that exceeded the limit is not tried again, which leaves budget for the others.
        self._errors: dict[str, str] = {}

    def open_group(self) -> None:
        self._saved_macros.append({})

    def close_group(self) -> None:
        for name, macro in (self._saved_macros.pop() if self._saved_macros else {}).items():
            if macro:
                self._macros[name] = macro
            else:
                self._macros.pop(name, None)

    def read_expanded_token(self, cursor: Cursor) -> Token | None:
        """Apply definitions and expand macros, and return the first token that is neither.

        After a `LatexError`, the cursor is at the source text after the macro's name.
        """
        is_global = False
        while True:
            is_nested = bool(cursor.pending)
            token = cursor.read_token()
            if token is None or token.kind not in _EXPANDABLE_KINDS:
                return token
            name = spell_token(token)
            macro = self._overrides.get(name) or self._macros.get(name)
            if not is_nested:
                self.budget.start_use()
                self._outermost_name = name
            if macro and name in self._errors:
                raise LatexError(self._errors[name], token.start)
            offset = cursor.offset
            try:
                if macro and macro.is_alias:
                    return macro.body[0]._replace(start=token.start, end=token.end)
                if macro:
                    cursor.push_tokens(self._expand_macro(macro, token, cursor))
                elif name in DEFINITION_READERS:
                    self.read_definition(name, cursor, is_global or name == "\\gdef")
                elif name != "\\global":
                    return token
            except LatexError as error:
                cursor.offset = offset
                cursor.pending.clear()
                message = f"{self._outermost_name} can't be expanded: {error}"
                if is_nested and self.budget.is_use_exhausted:
                    self._errors[self._outermost_name] = message
                raise LatexError(message, token.start) from None
            is_global = name == "\\global"

    def read_definition(self, command: str, cursor: Cursor, is_global: bool = True) -> None:
        known = ChainMap(self._overrides, self._macros)
        for name, macro in DEFINITION_READERS[command](cursor, known).items():
            if self._saved_macros and not is_global:
                self._saved_macros[-1].setdefault(name, self._macros.get(name))
            self._macros[name] = macro
            self._errors.pop(name, None)

    def _expand_macro(self, macro: Macro, name: Token, cursor: Cursor) -> list[Token]:
        if macro.allows_star:
            cursor.accept_text("*")
        for text in macro.prefix:
            if not cursor.accept_text(text):
                raise LatexError(f"its definition requires {text} after the name")
        arguments = []
        end = name.end
        for parameter in macro.parameters:
            argument, last = _read_argument(cursor, parameter, name)
            arguments.append(argument)
            end = max(end, last.end)
        tokens: list[Token] = []
        self.budget.charge_tokens(1)
        for part in _substitute_arguments(macro.body, arguments, name.start, end):
            self.budget.charge_tokens(len(part))
            tokens += part
        return tokens


def _read_argument(cursor: Cursor, parameter: Parameter, name: Token) -> tuple[list[Token], Token]:
    if parameter.default is None:
        if parameter.delimiter:
            return cursor.read_until(parameter.delimiter)
        return cursor.read_argument()
    if cursor.accept_text("["):
        return cursor.read_until(["]"])
    cursor.budget.charge_tokens(len(parameter.default))
    return [token._replace(start=name.start, end=name.end) for token in parameter.default], name


def _substitute_arguments(
    body: Sequence[Token], arguments: Sequence[list[Token]], start: int, end: int
) -> Iterator[list[Token]]:
    """Replace #1 by the first argument, and ## by #."""
    arguments_by_digit = {str(number): tokens for number, tokens in enumerate(arguments, 1)}
    is_after_hash = False
    for token in body:
        if is_after_hash and token.text in arguments_by_digit:
            yield arguments_by_digit[token.text]
        elif is_after_hash or token.text != "#":
            yield [Token(token.kind, token.text, start, end)]
        is_after_hash = token.text == "#" and not is_after_hash
