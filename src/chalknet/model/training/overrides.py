"""Training settings of a source model that have no equivalent, and that the user may override."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Override(NamedTuple):
    #: The `Model` field that lists why the source's own setting can't be used.
    reasons_key: str
    #: The `Model` field whose explicit value replaces the source's setting.
    setting: str
    #: The placeholder for that value in an error message.
    placeholder: str


LOSS_OVERRIDE = Override("loss_unsupported", "loss", "NAME")
PENALTY_OVERRIDE = Override("penalty_unsupported", "weight_decay", "X")
OPTIMIZER_OVERRIDE = Override("optimizer_unsupported", "learning_rate", "X")
OVERRIDES = (LOSS_OVERRIDE, PENALTY_OVERRIDE, OPTIMIZER_OVERRIDE)


def apply_overrides(settings: Mapping[str, object]) -> dict[str, object]:
    """Return `settings`, with the reasons cleared for each setting that it gives explicitly."""
    explicit = [override for override in OVERRIDES if settings.get(override.setting) is not None]
    return {**settings, **{override.reasons_key: () for override in explicit}}


def describe_overrides(overrides: list[Override]) -> str:
    """Return the options and keyword arguments that set `overrides`, for an error message."""
    options = " ".join(f"--{o.setting.replace('_', '-')} {o.placeholder}" for o in overrides)
    arguments = ", ".join(f"{o.setting}=..." for o in overrides)
    return f"{options} (in Python, net.replace({arguments}))"
