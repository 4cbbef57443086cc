"""A model with its scalings folded into the weights, against the original."""

from __future__ import annotations

from chalknet.model.model import Model
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.verification.artifacts.sample import Sample
from chalknet.verification.report import Comparison, Report


def require_equal_predictions(model: Model, folded: Model) -> None:
    """Raise `CheckFailed` unless `folded` predicts what `model` does."""
    Report((verify_folded_model(Sample.for_model(model), folded),)).raise_on_failure()


def verify_folded_model(sample: Sample, folded: Model) -> Comparison:
    forward = ForwardPass(folded)
    return sample.compare_results(
        "the network with its scalings folded",
        lambda: sample.name_outputs(forward(*sample.inputs)),
        lambda reference: reference.outputs,
    )
