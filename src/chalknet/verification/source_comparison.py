"""An imported network against the model that it was read from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from chalknet.model.import_source import ImportSource
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.parameter_rounding import generate_probe_inputs
from chalknet.verification.report import Comparison

PROBE_COUNT = 64
MAX_EXAMPLE_COUNT = 1_000


def compare_with_source_model(forward: ForwardPass, source: ImportSource) -> Iterator[Comparison]:
    """Compare on the examples and on random inputs, since real ones may never activate a unit."""
    if source.predict is None:
        return
    model = forward.model
    examples = [example.only_input.floats[None] for example in model.examples[:MAX_EXAMPLE_COUNT]]
    x = np.vstack([*examples, *generate_probe_inputs(model, PROBE_COUNT)])
    x = x.astype(source.dtype).astype(np.float64)
    # The entries of an image or a sequence share one scale. Those of a vector each have their own.
    scale_axis = None if model.output.axes[1:] else 0
    with np.errstate(all="ignore"):
        actual = forward(x).reshape(len(x), -1)
        expected = np.asarray(source.predict(x), np.float64)
        # Estimate the source's rounding error by computing in its precision.
        low_precision = forward(x.astype(source.dtype)).reshape(actual.shape)
        noise = np.nan_to_num(abs(low_precision - actual), posinf=0).max(axis=scale_axis)
    inputs = f"{PROBE_COUNT} drawn inputs"
    scope = f"on {len(examples):,} examples and {inputs}" if examples else f"on {inputs}"
    reference = f"the predictions of {source.name}"
    failure = None
    if expected.shape != actual.shape:
        failure = f"the outputs have the shape {actual.shape}, not {expected.shape}"
        yield Comparison("net(X)", reference, scope, 0, 0, failure)
        return
    is_finite = np.isfinite(expected)
    magnitude = abs(np.where(is_finite, expected, 0)).max(axis=scale_axis)
    epsilon = np.finfo(source.dtype).eps
    tolerance = np.minimum(30 * noise, 1e-3 * magnitude) + 100 * epsilon * magnitude + 10 * epsilon
    differences = np.where(is_finite, abs(actual - expected), 0)
    mismatches = np.argwhere(~(differences <= tolerance))
    if len(mismatches):
        row, unit = mismatches[0]
        failure = f"output {unit + 1} is {actual[row, unit]:.9g}, not {expected[row, unit]:.9g}"
    count = int(is_finite.sum())
    yield Comparison("net(X)", reference, scope, count, float(differences.max()), failure)
