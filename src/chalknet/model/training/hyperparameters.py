"""The values of the scalar constants that the training equations read."""

from __future__ import annotations

from chalknet.model.data.values import ExactArray
from chalknet.model.model import Model
from chalknet.model.training.losses import DECAY, RATE


def get_hyperparameters(model: Model) -> dict[str, ExactArray]:
    """Return the learning rate, 0.1 by default, and the weight decay, by tensor id."""
    return {
        RATE.id: ExactArray.from_data(model.learning_rate or 0.1),
        DECAY.id: ExactArray.from_data(model.weight_decay),
    }
