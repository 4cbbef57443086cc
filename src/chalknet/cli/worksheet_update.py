"""Rewriting a worksheet directory without losing an edit in it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

from chalknet.cli.console import print_notice
from chalknet.errors import abbreviate_list, error_context, translate_read_errors
from chalknet.exercises.generation.serialization import to_safe_file_stem
from chalknet.export.output_files.protection import (
    ProtectionReason,
    get_protection,
    reject_protected_files,
    validate_outputs,
)
from chalknet.export.output_files.transaction import write_files_atomically


class WorksheetUpdate:
    """One run of `worksheet`. `existing_ids` are those recorded for the same exercise.

    Adding a student must not need `force`, which would overwrite the other students' edited
    sheets. So their protected files are kept, and a protected file of the whole class is copied
    to a backup before it is rewritten.
    """

    def __init__(
        self, directory: Path, ids: Sequence[str], existing_ids: Collection[str], force: bool
    ) -> None:
        self._directory = directory
        self._force = force
        self._stems = set(map(to_safe_file_stem, ids))
        self._existing_stems = set(map(to_safe_file_stem, existing_ids))

    def validate_documents(self, formats: Sequence[str]) -> None:
        """Refuse a protected sheet, key or class file before any is rendered."""
        names = [f"{part}/{name}" for name in sorted(self._stems) for part in ("sheets", "keys")]
        paths = [self._directory / f"{n}.{kind}" for n in (*names, "class") for kind in formats]
        kept, to_back_up = self._classify_protected(paths)
        validate_outputs((p for p in paths if p not in kept and p not in to_back_up), self._force)

    def write_files(self, files: Mapping[Path, bytes], verbatim: Collection[Path]) -> None:
        """Write `files` atomically, and report the kept files and the backups."""
        kept, to_back_up = self._classify_protected(p for p in files if p not in verbatim)
        outputs = {path: content for path, content in files.items() if path not in kept}
        backups: list[Path] = []
        for path in sorted(to_back_up):
            with error_context(path), translate_read_errors():
                previous = path.read_bytes()
            if _needs_backup(path, previous, outputs[path]):
                backups.append(_choose_backup_path(path))
                outputs[backups[-1]] = previous
        write_files_atomically(
            outputs, self._force, verbatim={*verbatim, *backups}, backed_up=to_back_up
        )
        if kept:
            print_notice(
                "These are edited, read-only or without a checksum, and were not rewritten: "
                f"{abbreviate_list(sorted(map(str, kept)))}. To overwrite them, add --force."
            )
        if backups:
            print_notice(
                "Files of the whole class that were edited or had no checksum were saved as "
                f"{abbreviate_list(list(map(str, backups)))}."
            )

    def _classify_protected(self, paths: Iterable[Path]) -> tuple[set[Path], set[Path]]:
        """Return the protected files to keep, and those to back up. Any other is refused later."""
        if self._force or not self._existing_stems:
            return set(), set()
        protections = {path: reason for path in paths if (reason := get_protection(path))}
        if self._stems <= self._existing_stems:
            # The run only regenerates. A missing checksum is no evidence of an edit here.
            reject_protected_files(
                {p: r for p, r in protections.items() if r is not ProtectionReason.NO_CHECKSUM}
            )
        owners = {path: self._get_owner(path) for path in protections}
        return (
            {path for path, owner in owners.items() if owner in self._existing_stems},
            {path for path, owner in owners.items() if owner is None},
        )

    def _get_owner(self, path: Path) -> str | None:
        """Return the stem of the student whose file `path` is, or None for the whole class."""
        _, *names = path.relative_to(self._directory).parts
        if len(names) == 2:  # A Markdown file's figure, such as sheets/ID-figures/1.svg.
            return names[0].removesuffix("-figures")
        is_shared = not names or path.suffix in (".csv", ".xml", ".svg")
        return None if is_shared else path.stem


def _needs_backup(path: Path, previous: bytes, content: bytes) -> bool:
    """A table that only gains rows loses nothing."""
    if path.suffix == ".csv":
        return not set(previous.splitlines()) <= set(content.splitlines())
    return previous != content


def _choose_backup_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}.backup-{number}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())
