"""Writing output files as one transaction: all of them are replaced, or none."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from chalknet.errors import ChalknetError
from chalknet.export.output_files.checksums import compute_sidecar, embed_checksum, get_sidecar_path
from chalknet.export.output_files.protection import (
    ProtectionReason,
    get_protection,
    is_read_only,
    reject_protected_files,
    validate_outputs,
)


def write_files_atomically(
    files: Mapping[Path, bytes],
    force: bool = False,
    *,
    verbatim: Collection[Path] = (),
    backed_up: Collection[Path] = (),
) -> None:
    """Write `files`, each with its checksum. See `open_write_transaction` for the options."""
    with open_write_transaction(files, force, verbatim=verbatim, backed_up=backed_up) as append:
        for path, content in files.items():
            append(path, content)


@contextmanager
def open_write_transaction(
    paths: Iterable[Path],
    force: bool = False,
    *,
    verbatim: Collection[Path] = (),
    backed_up: Collection[Path] = (),
) -> Iterator[Callable[[Path, bytes], None]]:
    """Yield a function that appends to a temporary file; rename all of them if the block succeeds.

    A protected file is refused unless `force` is true. Only the permissions are checked of paths
    in `verbatim`, which get no checksum, and in `backed_up`, whose content the caller has saved.
    """
    paths = list(dict.fromkeys(paths))
    unchecked = {*verbatim, *backed_up}
    validate_outputs(unchecked, force=True)
    validate_outputs((path for path in paths if path not in unchecked), force)
    drafts: dict[Path, Path] = {}
    created_directories: list[Path] = []

    def create_draft(path: Path) -> None:
        with translate_write_errors(path):
            target = _resolve_path(path)
            missing = [parent for parent in target.parents if not parent.exists()]
            created_directories.extend(reversed(missing))
            if missing:
                target.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = _choose_temporary_path(target)
            drafts[path].touch(exist_ok=False)

    def append(path: Path, content: bytes) -> None:
        with translate_write_errors(path), drafts[path].open("ab") as file:
            file.write(content)

    try:
        for path in paths:
            create_draft(path)
        yield append
        # Checked again, because a file may have been edited while the block ran.
        if not force:
            reject_protected_files(
                {path: _get_conflict(path, drafts[path], path in unchecked) for path in paths}
            )
        for path in (path for path in paths if path not in verbatim):
            with translate_write_errors(path):
                if sidecar := get_sidecar_path(path):
                    create_draft(sidecar)
                    append(sidecar, compute_sidecar(drafts[path]))
                    drafts[path] = drafts.pop(path)  # The last file needs no rollback copy.
                else:
                    drafts[path].write_bytes(embed_checksum(drafts[path].read_bytes(), path.suffix))
        # An interrupted commit could leave new worksheets beside old answer keys.
        with _defer_signals():
            _commit_drafts(drafts)
    except BaseException:
        with _defer_signals():
            for draft in drafts.values():
                _remove_file(draft)
            for directory in reversed(created_directories):
                with suppress(OSError):
                    directory.rmdir()
        raise


def _get_conflict(path: Path, draft: Path, permissions_only: bool) -> ProtectionReason | None:
    """Return why `draft` may not replace `path`. A table with equal content loses nothing."""
    if permissions_only:
        return ProtectionReason.READ_ONLY if is_read_only(path) else None
    protection = get_protection(path)
    if protection is ProtectionReason.NO_CHECKSUM and get_sidecar_path(path):
        with translate_write_errors(path):
            return None if compute_sidecar(path) == compute_sidecar(draft) else protection
    return protection


def _commit_drafts(drafts: Mapping[Path, Path]) -> None:
    """Rename each draft to its path. If a rename fails, roll back the earlier ones."""
    backups: dict[Path, Path] = {}
    renamed: list[Path] = []
    try:
        for number, (path, draft) in enumerate(drafts.items(), 1):
            with translate_write_errors(path):
                if path.exists():
                    shutil.copymode(path, draft)
                    if number < len(drafts):
                        backups[path] = _choose_temporary_path(draft)
                        shutil.copy2(path, backups[path])
        for path, draft in drafts.items():
            fix = "Close any program that has it open, or choose another path."
            with translate_write_errors(path, fix):
                _replace_file(draft, _resolve_path(path))
            renamed.append(path)
    except ChalknetError as error:
        failures = [_roll_back_file(path, backups.pop(path, None)) for path in reversed(renamed)]
        raise ChalknetError(" ".join([str(error), *filter(None, failures)])) from None
    finally:
        for backup in backups.values():
            _remove_file(backup)


def _roll_back_file(path: Path, backup: Path | None) -> str | None:
    """Restore `path` from `backup`, or delete it if it is new. Return a message on failure."""
    try:
        if backup:
            _replace_file(backup, _resolve_path(path))
        else:
            _resolve_path(path).unlink(missing_ok=True)
    except OSError:
        if backup:
            return f"{path} could not be restored: its previous content is in {backup}."
        return f"The new file {path} could not be removed."
    return None


def _replace_file(source: Path, target: Path) -> None:
    """Windows refuses to rename over a read-only file, so that is made writable first."""
    try:
        source.replace(target)
    except PermissionError:
        if not is_read_only(target):
            raise
        mode = target.stat().st_mode
        target.chmod(mode | stat.S_IWUSR)
        try:
            source.replace(target)
        except OSError:
            target.chmod(mode)
            raise


def _remove_file(path: Path) -> None:
    """Delete a temporary file if it exists. Windows refuses to delete a read-only one."""
    with suppress(OSError):
        path.chmod(stat.S_IRUSR | stat.S_IWUSR)
    with suppress(OSError):
        path.unlink()


def _resolve_path(path: Path) -> Path:
    """A symbolic link stays, and its target is replaced."""
    return Path(os.path.realpath(path))


def _choose_temporary_path(sibling: Path) -> Path:
    return sibling.with_name(f".chalknet-{os.urandom(8).hex()}.tmp")


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Delay SIGINT and SIGTERM until the block has ended. Only the main thread receives them."""
    pending_signals: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in filter(signal.getsignal, (signal.SIGINT, signal.SIGTERM)):
            previous_handlers[number] = signal.signal(
                number, lambda received, _: pending_signals.append(received)
            )
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])


@contextmanager
def translate_write_errors(target: Path | str, fix: str = "Choose another path.") -> Iterator[None]:
    """Turn an `OSError` into a `ChalknetError` that names `target`."""
    try:
        yield
    except OSError as error:
        raise ChalknetError(f"{target}: can't be written: {error.strerror}. {fix}") from None
