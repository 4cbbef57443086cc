"""Executes the source of a generated module, and calls its `predict` and `gradients`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from chalknet.verification.artifacts.sample import (
    ArtifactError,
    NamedArrays,
    Sample,
    name_gradients,
)
from chalknet.verification.report import Comparison

FUNCTION_NAMES = ("predict", "gradients")
#: The title's comment and the lists of names. They hold a user's text, which is never executed.
_USER_TEXT_LINE = re.compile(r"\A#.*|^(?:INPUTS|OUTPUTS|CLASSES) = .*", re.MULTILINE)


def verify_module(sample: Sample, name: str, source: str, has_gradients: bool) -> list[Comparison]:
    """`name` describes the module in the report."""

    @cache
    def load_module() -> dict[str, Any]:
        namespace: dict[str, Any] = {}
        exec(_USER_TEXT_LINE.sub("", source), namespace)
        return namespace

    def call_predict() -> NamedArrays:
        predict = load_module()["predict"]
        batch, single = predict(*sample.inputs), predict(*sample.get_row(0))
        return _join_outputs(sample.name_outputs(batch), sample.name_outputs(single))

    def get_expected_outputs(reference: Sample) -> NamedArrays:
        outputs = reference.outputs
        return _join_outputs(outputs, {key: rows[0] for key, rows in outputs.items()})

    def call_gradients() -> NamedArrays:
        inputs, targets = sample.training_batch
        return name_gradients(*load_module()["gradients"](*inputs, *targets))

    calls: list[tuple[Callable[[], NamedArrays], Callable[[Sample], NamedArrays]]]
    calls = [(call_predict, get_expected_outputs)]
    if has_gradients:
        calls.append((call_gradients, lambda reference: reference.gradients))
    comparisons = []
    for function_name, (call, get_expected) in zip(FUNCTION_NAMES, calls, strict=False):
        subject = f"{function_name} of {name}"
        try:
            comparison = sample.compare_results(subject, partial(_run_call, call), get_expected)
        except OverflowError:
            comparison = sample.report_skipped(subject, "Python's floats overflow on these inputs")
        comparisons.append(comparison)
    return comparisons


def _join_outputs(batch: NamedArrays, single: NamedArrays) -> NamedArrays:
    return {**batch, **{f"one example's {key}": array for key, array in single.items()}}


def _run_call(call: Callable[[], NamedArrays]) -> NamedArrays:
    try:
        return call()
    except OverflowError:  # Python's floats raise it where NumPy returns infinity.
        raise
    except Exception as error:  # Faulty source can raise any type.
        raise ArtifactError(f"it fails with {error!r}") from error
