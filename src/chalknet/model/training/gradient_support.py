"""Whether an imported model's gradients and training would match those of its source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from chalknet import limits
from chalknet.errors import ChalknetError, quote_value
from chalknet.model.text_fields import parse_text
from chalknet.model.training.overrides import (
    LOSS_OVERRIDE,
    OVERRIDES,
    PENALTY_OVERRIDE,
    Override,
    describe_overrides,
)

_STRUCTURAL_KEYS = ("jacobian_unsupported", "training_unsupported")
#: The fields of `Model` that list reasons.
REASON_KEYS = (*_STRUCTURAL_KEYS, *(override.reasons_key for override in OVERRIDES))
_LISTED_REASON_COUNT = 3


class GradientSupport(NamedTuple):
    reasons_by_key: Mapping[str, tuple[str, ...]]
    #: The tied parameters that the graph can't bind to one array.
    tied: tuple[tuple[str, ...], ...]
    frozen: tuple[str, ...]

    @property
    def gradient_reasons(self) -> tuple[str, ...]:
        """Every reason why the gradients would differ from the source's."""
        keys = (LOSS_OVERRIDE.reasons_key, PENALTY_OVERRIDE.reasons_key)
        return (*self._structural_reasons, *self._collect_reasons(keys))

    @property
    def _structural_reasons(self) -> list[str]:
        """The reasons that no setting clears."""
        trained_groups = [group for group in self.tied if not set(group) <= set(self.frozen)]
        ties = [f"{' and '.join(group)} are tied" for group in trained_groups]
        return self._collect_reasons(_STRUCTURAL_KEYS) + ties

    def require_jacobian(self) -> None:
        if reasons := self.reasons_by_key["jacobian_unsupported"]:
            raise _build_error(
                "the Jacobian is", reasons, _advise_deletion(["jacobian_unsupported"])
            )

    def require_gradients(self) -> None:
        self._require_structure()
        self._require_overrides("gradients and training are", [LOSS_OVERRIDE, PENALTY_OVERRIDE])

    def require_training(self) -> None:
        self._require_structure()
        self._require_overrides("training is", OVERRIDES)

    def _require_structure(self) -> None:
        if self._structural_reasons:
            keys = [key for key in _STRUCTURAL_KEYS if self.reasons_by_key[key]]
            remedy = _advise_deletion([*keys, "tied"] if self.tied else keys)
            raise _build_error("gradients and training are", self.gradient_reasons, remedy)

    def _require_overrides(self, subject: str, overrides: Iterable[Override]) -> None:
        missing = [override for override in overrides if self.reasons_by_key[override.reasons_key]]
        if missing:
            reasons = self._collect_reasons(override.reasons_key for override in missing)
            remedy = f"To use your own settings instead, give {describe_overrides(missing)}."
            raise _build_error(subject, reasons, remedy)

    def _collect_reasons(self, keys: Iterable[str]) -> list[str]:
        return [reason for key in keys for reason in self.reasons_by_key[key]]


def parse_reasons(value: object, key: str = "the reasons") -> tuple[str, ...]:
    """Validate the reasons under `key`, and drop duplicates."""
    reasons = [value] if isinstance(value, str) else value
    if not isinstance(reasons, list | tuple) or not all(isinstance(r, str) and r for r in reasons):
        raise ChalknetError(
            f"{key} is {quote_value(value)}. Give a list of strings, or omit the key."
        )
    return tuple(dict.fromkeys(parse_text(r, key, limits.DESCRIPTION_LENGTH) for r in reasons))


def join_reasons(reasons: Sequence[str]) -> str:
    """Join the first reasons into one line, and count the remainder."""
    omitted_count = len(reasons) - _LISTED_REASON_COUNT
    remainder = [f"and {omitted_count} more"] if omitted_count > 0 else []
    return "; ".join([*reasons[:_LISTED_REASON_COUNT], *remainder])


def _advise_deletion(keys: Sequence[str]) -> str:
    arguments = ", ".join(f"{key}=()" for key in keys)
    return (
        f"To differentiate the imported equations as they are, delete {' and '.join(keys)} from "
        f"the saved network file (in Python, net.replace({arguments}))."
    )


def _build_error(subject: str, reasons: Sequence[str], remedy: str) -> ChalknetError:
    return ChalknetError(
        f"{subject} not supported, because the result would differ from the source model's: "
        f"{join_reasons(reasons)}. {remedy}"
    )
