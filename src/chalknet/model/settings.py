"""The keys of a network file, each validated on its own."""

from __future__ import annotations

from typing import Any

import attrs
from attrs import field

from chalknet.model import validation
from chalknet.model.data.examples import Example
from chalknet.model.data.frozen_mapping import FrozenMapping
from chalknet.model.data.values import ExactNumber, parse_optional_positive
from chalknet.model.layers.base import Layer
from chalknet.model.named_field import named_field
from chalknet.model.scaling import Scaling
from chalknet.model.text_fields import parse_names, parse_text
from chalknet.model.training.gradient_support import parse_reasons
from chalknet.model.training.objective import LossSetting, parse_loss, parse_loss_weights
from chalknet.model.tying import TiedGroups, parse_tied_groups

Reasons = tuple[str, ...]


@attrs.frozen(kw_only=True, slots=False)
class ModelSettings:
    """The fields are the keys of a network file, in the order in which they are written."""

    title: str = named_field(default="", converter=parse_text)
    description: str = field(default="", converter=validation.parse_description)
    inputs: validation.InputsSetting
    #: The names of the layers whose outputs are the network's. By default, the last layer.
    output_layers: tuple[str, ...] = named_field(default=(), converter=parse_names)
    outputs: tuple[str, ...] = named_field(default=(), converter=parse_names)
    classes: tuple[str, ...] = named_field(default=(), converter=parse_names)
    loss: LossSetting = field(default=None, converter=parse_loss)
    #: The factor of each output's loss, by the name of its layer.
    loss_weights: FrozenMapping[ExactNumber] = field(
        default=FrozenMapping(), converter=parse_loss_weights
    )
    learning_rate: ExactNumber | None = named_field(default=None, converter=parse_optional_positive)
    weight_decay: ExactNumber = field(default=0, converter=validation.parse_weight_decay)
    #: Parameters that training doesn't update: "W1", "b2", "weights" or "biases".
    frozen: tuple[str, ...] = named_field(default=(), converter=parse_names)
    #: Groups of parameters that are one shared array in the imported source model.
    tied: TiedGroups = field(default=(), converter=parse_tied_groups)
    #: Why gradients and training would differ from those of the imported source model.
    training_unsupported: Reasons = named_field(default=(), converter=parse_reasons)
    #: Why the Jacobian would differ as well. These reasons also rule out training.
    jacobian_unsupported: Reasons = named_field(default=(), converter=parse_reasons)
    #: Why the source's loss has no equivalent. An explicit `loss` clears these reasons.
    loss_unsupported: Reasons = named_field(default=(), converter=parse_reasons)
    #: Why the source's regularization has none. An explicit `weight_decay` clears these.
    penalty_unsupported: Reasons = named_field(default=(), converter=parse_reasons)
    #: Why the source's update is not gradient descent. An explicit `learning_rate` clears these.
    optimizer_unsupported: Reasons = named_field(default=(), converter=parse_reasons)
    #: Set if the parameters are floats that a program computed, rather than typed decimals.
    dtype: str | None = field(default=None, converter=validation.parse_dtype)
    input_scaling: Scaling | None = None
    output_scaling: Scaling | None = None
    #: The shape in which `net(X)` returns a batch, with -1 for the axis that grows with it.
    #: Set only if an imported source model reshapes the last layer's output.
    output_shape: tuple[int, ...] = ()
    layers: tuple[Layer, ...] = field(converter=validation.parse_layers)
    examples: tuple[Example, ...] = field(default=(), converter=validation.parse_examples)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what subclasses cache."""
        return attrs.asdict(self, recurse=False)
