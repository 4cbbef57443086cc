"""The commands that define macros: \\newcommand, \\def, \\let and their relatives."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from chalknet.parsing.documents.cursor import Cursor, TokenBudget, is_blank
from chalknet.parsing.latex.tokens import LatexError, Token, tokenize_latex


class Parameter(NamedTuple):
    #: The value of an optional parameter that is omitted. None for a required one.
    default: tuple[Token, ...] | None = None
    #: The texts of the tokens that end the argument, as the comma does in \def\f(#1,#2).
    delimiter: tuple[str, ...] = ()


class Macro(NamedTuple):
    body: tuple[Token, ...]
    parameters: tuple[Parameter, ...] = ()
    #: The texts of the tokens that must follow the name.
    prefix: tuple[str, ...] = ()
    #: Whether the body is one built-in command, saved by \let, which is not expanded again.
    is_alias: bool = False
    allows_star: bool = False


#: Macros by name. An environment has the two names \begin{name} and \end{name}.
Definitions = Mapping[str, Macro]


def spell_token(token: Token) -> str:
    return f"\\{token.kind}{{{token.text}}}" if token.kind in ("begin", "end") else token.text


def parse_macro_body(text: str) -> Macro:
    """The highest of #1 to #9 in `text` is the number of parameters."""
    body = _remove_comments(list(iter(Cursor(text, TokenBudget()).read_token, None)))
    parameter_count = max(map(int, re.findall(r"#([1-9])", text)), default=0)
    return Macro(body, (Parameter(),) * parameter_count)


def _read_macro_name(cursor: Cursor) -> str:
    cursor.accept_text("*")
    name = cursor.read_name()
    # The name in \expandafter\newcommand\csname is computed, which is not supported.
    if not name.startswith("\\") or name == "\\csname":
        raise LatexError("a definition does not start with the name of a macro")
    return name


def _read_body(cursor: Cursor) -> tuple[Token, ...]:
    return _remove_comments(cursor.read_argument()[0])


def _remove_comments(tokens: Sequence[Token]) -> tuple[Token, ...]:
    return tuple(token for token in tokens if token.kind != "comment")


def _read_parameters(cursor: Cursor) -> tuple[Parameter, ...]:
    """Read the [2][default] of \\newcommand."""
    count = "".join(token.text for token in cursor.read_optional_argument() or ()).strip() or "0"
    if count not in tuple("0123456789"):
        raise LatexError("a macro's number of parameters is not from 0 to 9")
    parameters = [Parameter()] * int(count)
    default = cursor.read_optional_argument() if parameters else None
    if default is not None:
        parameters[0] = Parameter(tuple(default))
    return tuple(parameters)


def _read_newcommand(cursor: Cursor, known: Definitions) -> Definitions:
    name = _read_macro_name(cursor)
    parameters = _read_parameters(cursor)
    return {name: Macro(_read_body(cursor), parameters)}


def _read_providecommand(cursor: Cursor, known: Definitions) -> Definitions:
    definitions = _read_newcommand(cursor, known)
    return {name: macro for name, macro in definitions.items() if name not in known}


def _read_newenvironment(cursor: Cursor, known: Definitions) -> Definitions:
    cursor.accept_text("*")
    name = cursor.read_name()
    parameters = _read_parameters(cursor)
    opening, closing = _read_body(cursor), _read_body(cursor)
    return {f"\\begin{{{name}}}": Macro(opening, parameters), f"\\end{{{name}}}": Macro(closing)}


def _read_def(cursor: Cursor, known: Definitions) -> Definitions:
    name = _read_macro_name(cursor)
    delimiters: list[list[str]] = [[]]
    token = cursor.read_visible_token()
    while token.kind != "open":
        if token.text == "#":
            cursor.read_required_token()
            delimiters.append([])
        elif not is_blank(token):
            delimiters[-1].append(token.text)
        token = cursor.read_required_token()
    prefix, *delimiters = delimiters
    parameters = tuple(Parameter(delimiter=tuple(texts)) for texts in delimiters)
    return {name: Macro(_remove_comments(cursor.read_until(["}"])[0]), parameters, tuple(prefix))}


def _read_let(cursor: Cursor, known: Definitions) -> Definitions:
    name = _read_macro_name(cursor)
    cursor.accept_text("=")
    value = cursor.read_visible_token()
    return {name: known.get(value.text) or Macro((value,), is_alias=True)}


def _read_operator(cursor: Cursor, known: Definitions) -> Definitions:
    name = _read_macro_name(cursor)
    command, opening, closing = tokenize_latex("\\operatorname{}")
    return {name: Macro((command, opening, *_read_body(cursor), closing))}


def _read_paired_delimiter(cursor: Cursor, known: Definitions) -> Definitions:
    """Such a macro takes a star or a size, which only change the appearance."""
    name = _read_macro_name(cursor)
    left, *argument, right = tokenize_latex("\\left#2\\right")
    body = (left, *_read_body(cursor), *argument, right, *_read_body(cursor))
    return {name: Macro(body, (Parameter(default=()), Parameter()), allows_star=True)}


def _read_document_command(cursor: Cursor, known: Definitions) -> Definitions:
    """Of the argument types of \\NewDocumentCommand, m and O{default} are supported."""
    name = _read_macro_name(cursor)
    specification, body = _read_body(cursor), _read_body(cursor)
    types = Cursor("", cursor.budget)
    types.push_tokens([token for token in specification if not is_blank(token)])
    parameters = []
    while token := types.read_token():
        if token.text not in ("m", "O"):
            return {}
        parameters.append(Parameter(_read_body(types) if token.text == "O" else None))
    return {name: Macro(body, tuple(parameters))}


#: By command, the function that reads the rest of a definition. Each raises `LatexError`.
DEFINITION_READERS: dict[str, Callable[[Cursor, Definitions], Definitions]] = {
    "\\newcommand": _read_newcommand,
    "\\renewcommand": _read_newcommand,
    "\\DeclareRobustCommand": _read_newcommand,
    "\\providecommand": _read_providecommand,
    "\\newenvironment": _read_newenvironment,
    "\\renewenvironment": _read_newenvironment,
    "\\def": _read_def,
    "\\gdef": _read_def,
    "\\let": _read_let,
    "\\DeclareMathOperator": _read_operator,
    "\\DeclarePairedDelimiter": _read_paired_delimiter,
    "\\NewDocumentCommand": _read_document_command,
    "\\RenewDocumentCommand": _read_document_command,
}
