"""The sentences of sheets, keys and feedback, from `worksheet.toml`."""

from __future__ import annotations

from pathlib import Path

from chalknet.lessons.document.wording import Wording


def load_worksheet_wording(template_directory: Path | None = None) -> Wording:
    return Wording(template_directory, "worksheet.toml")
