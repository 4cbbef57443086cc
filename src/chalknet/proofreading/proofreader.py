"""Gives each statement of a document its verdict, under the directives that precede it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from chalknet.errors import ChalknetError, error_context, quote_value
from chalknet.model.model import Model
from chalknet.parsing.documents.items import Directive, LocatedStatement, Omission
from chalknet.parsing.documents.reader import (
    DOCUMENT_SUFFIXES,
    Document,
    parse_document,
    read_document,
)
from chalknet.proofreading.corrections import restore_macros
from chalknet.proofreading.notation_detection import Candidate, judge_in_best_notation
from chalknet.proofreading.report import FormulaVerdict, ProofreadingReport
from chalknet.proofreading.settings import Loaders, Settings
from chalknet.typesetting.notations.notation import NOTATION_PRESETS, Notation, parse_notation
from chalknet.verification.proofreading.reader import Proofreader
from chalknet.verification.proofreading.symbols_file import AuthorSymbols, parse_symbols
from chalknet.verification.proofreading.verdicts import Verdict


class _Task(NamedTuple):
    item: LocatedStatement
    settings: Settings
    #: The directive that excludes it from checking, if any.
    exclusion: Directive | None


def proofread_documents(
    documents: Sequence[object], settings: Settings, symbols_source: object, loaders: Loaders
) -> ProofreadingReport:
    """Each document is a path or a text, and starts from `settings`."""
    symbols = _load_symbols(symbols_source, loaders)
    report = ProofreadingReport()
    for source in documents:
        document = _load_document(source, symbols.macros if symbols else {})
        tasks = list(_apply_directives(document, settings, loaders))
        omissions = tuple(item for item in document.items if isinstance(item, Omission))
        report += replace(_judge_tasks(tasks, symbols), omissions=omissions)
    return report


def _load_symbols(source: object, loaders: Loaders) -> AuthorSymbols | None:
    if source is None:
        return None
    with error_context(source if isinstance(source, str | os.PathLike) else "symbols"):
        table = loaders.load_table(source)
        if not isinstance(table, Mapping):
            raise ChalknetError("is not a table of symbols. Give a .toml file.")
        symbols = parse_symbols(table)
        _override_notation(NOTATION_PRESETS["ng"], symbols)
        return symbols


def _load_document(source: object, macros: Mapping[str, str]) -> Document:
    if isinstance(source, os.PathLike):
        return read_document(Path(source), macros)
    if not isinstance(source, str):
        raise ChalknetError(f"{quote_value(source)} is not a document. Give its path or its text.")
    is_file_name = "\n" not in source and "$" not in source
    if is_file_name and (source.lower().endswith(DOCUMENT_SUFFIXES) or os.path.isfile(source)):
        return read_document(Path(source), macros)
    return parse_document(source, macros)


def _apply_directives(document: Document, settings: Settings, loaders: Loaders) -> Iterator[_Task]:
    """`skip` excludes the whole of the next display or, inside a display, its next statement."""
    off = next_skip = current_skip = None
    for item in document.items:
        if isinstance(item, LocatedStatement):
            if current_skip and (current_skip.is_in_display or not item.continues_display):
                current_skip = None
            current_skip, next_skip = current_skip or next_skip, None
            yield _Task(item, settings, off or current_skip)
        elif isinstance(item, Omission):
            continue
        elif item.action == "skip":
            next_skip = item
        elif item.action == "set":
            with error_context(item.location):
                settings = settings.apply_directive(item.settings, document.directory, loaders)
        else:
            off = item if item.action == "off" else None


def _judge_tasks(tasks: Sequence[_Task], symbols: AuthorSymbols | None) -> ProofreadingReport:
    formulas: dict[int, FormulaVerdict] = {}
    groups: dict[tuple[Model, Notation | None], dict[int, LocatedStatement]] = defaultdict(dict)
    for index, (item, settings, exclusion) in enumerate(tasks):
        if exclusion:
            reason = f"excluded by `{exclusion.action}` on line {exclusion.location.line}"
            formulas[index] = _build_formula_verdict(item, Verdict("unchecked", reason))
        elif item.statement is None:
            formulas[index] = _build_formula_verdict(item, Verdict("unchecked", item.error))
        elif settings.model is None:
            raise ChalknetError(
                f"{item.location}: no network is given. Add --network, such as --network 3-4-2."
            )
        else:
            groups[settings.model, settings.notation][index] = item
    detected_names = []
    for (model, notation), items in groups.items():
        candidates = []
        for base in [notation] if notation else NOTATION_PRESETS.values():
            overridden = _override_notation(base, symbols)
            proofreader = Proofreader(model, overridden, symbols)
            candidates.append(Candidate(overridden, proofreader, list(items.values())))
        best, verdicts = judge_in_best_notation(candidates, len(items))
        if notation is None and any(verdict.status != "unchecked" for verdict in verdicts):
            detected_names.append(best.name)
        for (index, item), verdict in zip(items.items(), verdicts, strict=True):
            formulas[index] = _build_formula_verdict(item, verdict, best.name)
    ordered = tuple(formulas[index] for index in range(len(tasks)))
    return ProofreadingReport(ordered, detected_notations=tuple(detected_names))


def _override_notation(notation: Notation, symbols: AuthorSymbols | None) -> Notation:
    if not symbols or not symbols.notation_overrides:
        return notation
    # The base may be the user's own table, so `like` can't name it.
    validated = parse_notation(symbols.notation_overrides)
    return replace(notation, **{key: getattr(validated, key) for key in symbols.notation_overrides})


def _build_formula_verdict(
    item: LocatedStatement, verdict: Verdict, notation_name: str | None = None
) -> FormulaVerdict:
    if verdict.correction:
        verdict = replace(verdict, correction=restore_macros(verdict.correction, item.macro_uses))
    return FormulaVerdict(
        *item.location,
        latex=item.latex,
        verdict=verdict.status,
        reason=verdict.message,
        mistake=verdict.mistake or None,
        correction=verdict.correction or None,
        notation=notation_name,
    )
