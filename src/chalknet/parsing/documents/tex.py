"""The formulas and directives of a LaTeX document, and of the files that it includes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from chalknet.errors import ChalknetError
from chalknet.parsing.documents.cursor import PARAGRAPH_BREAK, Cursor
from chalknet.parsing.documents.definitions import spell_token
from chalknet.parsing.documents.directives import parse_directive
from chalknet.parsing.documents.files import DocumentFiles, resolve_inside
from chalknet.parsing.documents.formulas import locate_statements
from chalknet.parsing.documents.items import Item, Location, Omission, Source
from chalknet.parsing.documents.macros import MacroExpander
from chalknet.parsing.latex import vocabulary
from chalknet.parsing.latex.tokens import LatexError, Token

#: The environments that start mathematics. Each may have a star.
MATH_ENVIRONMENTS = (
    "equation", "displaymath", "math", "multline", "align", "flalign", "alignat", "eqnarray",
    "gather", "dmath", "IEEEeqnarray", "empheq",
)  # fmt: skip
_CLOSING_SHIFTS = {"$": "$", "$$": "$$", "\\(": "\\)", "\\[": "\\]"}
_VERBATIM_ENVIRONMENTS = (
    "verbatim", "Verbatim", "BVerbatim", "semiverbatim", "alltt", "lstlisting", "minted",
    "comment", "filecontents", "tcblisting",
)  # fmt: skip
#: The first argument of each of these names another verbatim environment.
_VERBATIM_DECLARATIONS = (
    "\\lstnewenvironment", "\\DefineVerbatimEnvironment", "\\excludecomment", "\\newtcblisting",
)  # fmt: skip
_DELIMITED_TEXT = r"(?:\{[^}\n]*\}|(?P<delimiter>[^\s{]).*?(?P=delimiter))"
#: By command, its arguments, in which $ and % are ordinary characters.
_VERBATIM_ARGUMENTS = {
    "\\verb": re.compile(r"\*?(\S).*?\1"),
    "\\lstinline": re.compile(r"(?:\[[^\]\n]*\])?" + _DELIMITED_TEXT),
    "\\mintinline": re.compile(r"(?:\[[^\]\n]*\])?\{\w*\}" + _DELIMITED_TEXT),
    "\\url": re.compile(_DELIMITED_TEXT),
    "\\href": re.compile(_DELIMITED_TEXT),
}
_INCLUDES = ("\\input", "\\include", "\\subfile", "\\import", "\\subimport")
_PACKAGE_LOADERS = {"\\usepackage": ".sty", "\\RequirePackage": ".sty", "\\documentclass": ".cls"}
_BARE_FILE_NAME = re.compile(r"[ \t]+([^\s{}%\\]+)")
_CONDITIONAL = re.compile(r"\\if(?!f$|thenelse$|toggle$|bool$)[A-Za-z@]*")


class TexReader:
    def __init__(self, files: DocumentFiles, macros: MacroExpander) -> None:
        self._files = files
        self._macros = macros
        self._verbatim_environments = set(_VERBATIM_ENVIRONMENTS)
        self._loaded_packages: set[Path] = set()
        #: There, braces mostly delimit arguments, as of \AtBeginDocument, and end no definition.
        self._is_in_preamble = False

    def read_items(self, source: Source) -> Iterator[Item]:
        is_package = source.file.endswith(tuple(_PACKAGE_LOADERS.values()))
        cursor = Cursor(source.text, self._macros.budget, is_package)
        while True:
            cursor.skip_prose()
            try:
                token = self._macros.read_expanded_token(cursor)
            except LatexError as error:
                # A package's internals use more of TeX than is supported, and hold no formulas.
                if not cursor.is_at_letter:
                    yield Omission(source.get_location(error.offset), str(error))
                continue
            if token is None or spell_token(token) in ("\\end{document}", "\\endinput"):
                return
            offset = cursor.offset
            try:
                yield from self._read_construct(token, cursor, source)
            except LatexError as error:
                cursor.offset = offset
                yield Omission(source.get_location(token.start), f"{token.text}: {error}")

    def _read_construct(self, token: Token, cursor: Cursor, source: Source) -> Iterator[Item]:
        """Read what `token` starts outside mathematics."""
        text = token.text
        if token.kind == "comment":
            if directive := parse_directive(text, source.get_location(token.start)):
                yield directive
        elif text in _CLOSING_SHIFTS or _is_math_environment(token):
            yield from self._read_formula(token, cursor, source)
        elif token.kind == "begin" and text.removesuffix("*") in self._verbatim_environments:
            _skip_environment(text, cursor)
        elif token.kind in ("open", "begin") or text == "\\begingroup":
            self._is_in_preamble &= text != "document"
            if not self._is_in_preamble:
                self._macros.open_group()
        elif token.kind in ("close", "end") or text == "\\endgroup":
            if not self._is_in_preamble:
                self._macros.close_group()
        elif text in _VERBATIM_ARGUMENTS:
            cursor.skip_pattern(_VERBATIM_ARGUMENTS[text])
        elif text in _VERBATIM_DECLARATIONS:
            self._verbatim_environments.add(cursor.read_name())
        elif text in ("\\makeatletter", "\\makeatother"):
            cursor.is_at_letter = text == "\\makeatletter"
        elif text == "\\iffalse":
            _skip_false_branch(cursor)
        elif text in _INCLUDES:
            yield from self._read_include(text, cursor, source.get_location(token.start))
        elif text in _PACKAGE_LOADERS:
            self._is_in_preamble |= text == "\\documentclass"
            yield from self._read_packages(text, cursor, source.get_location(token.start))

    def _read_formula(self, opening: Token, cursor: Cursor, source: Source) -> Iterator[Item]:
        is_environment = opening.kind == "begin"
        closing = f"\\end{{{opening.text}}}" if is_environment else _CLOSING_SHIFTS[opening.text]
        tokens = [opening] if is_environment else []
        error = ""
        #: For each open group, whether it is text, in which $ starts a nested formula.
        groups: list[bool] = []
        while True:
            try:
                token = self._macros.read_expanded_token(cursor)
            except LatexError as failure:
                error = error or str(failure)
                tokens.append(Token("macro", "\\relax", failure.offset, cursor.offset))
                continue
            is_nested = token is not None and token.text in ("$", "$$") and groups[-1:] == [True]
            if token and not is_nested and spell_token(token) in (closing, closing + "$"):
                if spell_token(token) != closing:  # As in $a$$b$.
                    cursor.push_tokens([token._replace(text="$")])
                tokens += [token] if is_environment else []
                break
            if token is None or _interrupts_formula(token, is_environment, bool(groups)):
                cursor.push_tokens([token] if token else [])
                error = error or f"{spell_token(opening)} is not closed by {closing}"
                break
            if token.kind == "open":
                is_text = bool(tokens) and tokens[-1].text in (*vocabulary.TEXTS, "\\tag")
                groups.append(is_text or groups[-1:] == [True])
            elif token.kind == "close" and groups:
                groups.pop()
            tokens.append(token)
        yield from locate_statements(source, tokens, error)

    def _read_include(self, command: str, cursor: Cursor, location: Location) -> Iterator[Item]:
        bare_name = None if cursor.pending else _BARE_FILE_NAME.match(cursor.text, cursor.offset)
        name = bare_name[1] if bare_name else cursor.read_name().strip('"')
        if command.endswith("import"):
            name = os.path.join(name, cursor.read_name())
        try:
            path = self._find_include(name, location)
        except ChalknetError as error:
            yield Omission(location, f"{name}: {error}")
        else:
            yield from self._read_file(path, location)

    def _find_include(self, name: str, location: Location) -> Path:
        """TeX looks in the main file's directory. \\import and \\subfile add the current one."""
        directory = self._files.directory
        names = [name] if name.endswith(".tex") else [name + ".tex", name]
        if directory:
            current = os.path.relpath(Path(location.file).parent, directory)
            names += [os.path.join(current, name) for name in names]
        for candidate in names:
            if os.path.isfile(path := resolve_inside(directory, candidate)):
                return path
        return resolve_inside(directory, names[0])

    def _read_packages(self, command: str, cursor: Cursor, location: Location) -> Iterator[Item]:
        """Read those that are in the document's directory. The others belong to TeX."""
        cursor.read_optional_argument()
        for name in cursor.read_name().split(","):
            file_name = name.strip() + _PACKAGE_LOADERS[command]
            try:
                path = resolve_inside(self._files.directory, file_name)
            except ChalknetError as error:
                if self._files.directory:
                    yield Omission(location, f"{file_name}: {error}")
                continue
            if os.path.isfile(path) and path not in self._loaded_packages:
                self._loaded_packages.add(path)
                yield from self._read_file(path, location)

    def _read_file(self, path: Path, location: Location) -> Iterator[Item]:
        try:
            source = self._files.read_source(path)
        except ChalknetError as error:
            yield Omission(location, f"{path}: {error}")
            return
        with self._files.enter_file(path):
            yield from self.read_items(source)


def _is_math_environment(token: Token) -> bool:
    return token.kind == "begin" and token.text.removesuffix("*") in MATH_ENVIRONMENTS


def _interrupts_formula(token: Token, is_environment: bool, is_in_group: bool) -> bool:
    """Whether `token` shows that the formula's closing delimiter is missing."""
    if _is_math_environment(token) or spell_token(token) in ("\\[", "\\end{document}"):
        return True
    if is_environment:
        return token.kind == "end" and token.text.removesuffix("*") in MATH_ENVIRONMENTS
    return token.text == PARAGRAPH_BREAK or (token.kind == "close" and not is_in_group)


def _skip_environment(name: str, cursor: Cursor) -> None:
    closing = f"\\end{{{name}}}"
    while cursor.pending:
        if spell_token(cursor.pending.pop()) == closing:
            return
    end = cursor.text.find(closing, cursor.offset)
    if end < 0:
        raise LatexError(f"{closing} is missing")
    cursor.offset = end + len(closing)


def _skip_false_branch(cursor: Cursor) -> None:
    depth = 0
    while True:
        cursor.skip_prose()
        token = cursor.read_required_token()
        if token.kind != "macro":
            continue
        if not depth and token.text in ("\\else", "\\fi"):
            return
        depth += bool(_CONDITIONAL.fullmatch(token.text)) - (token.text == "\\fi")
