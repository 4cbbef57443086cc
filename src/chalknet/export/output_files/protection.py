"""Which existing files may be overwritten without `force`."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path

from chalknet.errors import ChalknetError, abbreviate_list
from chalknet.export.output_files.checksums import ChecksumStatus, get_sidecar_path, verify_checksum


class ProtectionReason(Enum):
    """Why overwriting a file needs `force`. The value is the phrase for the error message."""

    READ_ONLY = "is read-only"
    UNREADABLE = "can't be read to verify its checksum"
    EDITED = "has been edited since chalknet wrote it"
    NO_CHECKSUM = "exists and has no chalknet checksum, so it may be your own work"


_PROTECTION_BY_STATUS = {
    ChecksumStatus.VALID: None,
    ChecksumStatus.MISMATCHED: ProtectionReason.EDITED,
    ChecksumStatus.MISSING: ProtectionReason.NO_CHECKSUM,
}


def is_read_only(path: Path) -> bool:
    """The mode is tested too, because `os.access` is always true for the superuser."""
    return os.path.isfile(path) and not (
        path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
        and os.access(path, os.W_OK)
    )


def get_protection(path: Path) -> ProtectionReason | None:
    """Return None if `path` is absent, empty or an unedited output."""
    if not os.path.isfile(path):
        return None
    if is_read_only(path):
        return ProtectionReason.READ_ONLY
    try:
        return _PROTECTION_BY_STATUS[verify_checksum(path)] if path.stat().st_size else None
    except OSError:
        return ProtectionReason.UNREADABLE


def reject_protected_files(protections: Mapping[Path, ProtectionReason | None]) -> None:
    """Raise an error that names the protected files, if there are any."""
    protected = [(path, reason) for path, reason in protections.items() if reason]
    if not protected:
        return
    (path, reason), *others = protected
    names = abbreviate_list([str(other) for other, _ in others])
    raise ChalknetError(
        f"{path}: {reason.value}. Choose another output path, or add --force "
        f"(force=True in Python) to overwrite it{f' and {names}' if others else ''}."
    )


def validate_outputs(paths: Iterable[Path], force: bool) -> None:
    """Refuse the outputs that can be refused before their new content is computed."""
    protections: dict[Path, ProtectionReason | None] = {}
    for path in paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ChalknetError(f"{path}: is not a plain file. Give another name.")
        protection = None if force else get_protection(path)
        # A table that was copied without its sidecar may yet turn out equal to the new content.
        if not (protection is ProtectionReason.NO_CHECKSUM and get_sidecar_path(path)):
            protections[path] = protection
    reject_protected_files(protections)
