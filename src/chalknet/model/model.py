"""A network as immutable, validated data: its forward pass, its examples and its loss."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import attrs

from chalknet.errors import ChalknetError, error_context
from chalknet.ir.axes import Size
from chalknet.ir.tensors import Tensor
from chalknet.model import validation
from chalknet.model.data.examples import (
    Example,
    parse_by_name,
    parse_target,
    reshape_input,
    validate_token_ids,
)
from chalknet.model.data.named_values import list_values
from chalknet.model.data.values import ExactArray
from chalknet.model.forward_model import ForwardModel
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.node import count_elements, get_parameter_label
from chalknet.model.settings import Reasons
from chalknet.model.training.gradient_support import REASON_KEYS, GradientSupport
from chalknet.model.training.losses import LossTerm
from chalknet.model.training.objective import build_loss_terms
from chalknet.model.tying import TiedGroups, select_remaining_labels
from chalknet.model.wiring import get_declared_layer


@attrs.frozen(kw_only=True, slots=False)
class Model(ForwardModel):
    """It takes the keys of a network file, which are the fields of `ModelSettings`."""

    def __attrs_post_init__(self) -> None:
        """Validate and normalize the fields that depend on other fields."""
        object.__setattr__(self, "inputs", validation.parse_inputs(self.inputs, self.layers))
        (x, *other_inputs), (output, *other_outputs) = self.program.inputs, self.program.outputs
        keys = ["input_scaling"] if other_inputs else []
        keys += ["outputs", "classes", "output_scaling", "output_shape"] if other_outputs else []
        if key := next((key for key in keys if getattr(self, key)), None):
            side = "input" if key == "input_scaling" else "output"
            raise ChalknetError(f"{key} needs a network with one {side}. Leave it out.")
        validation.validate_output_names(self.outputs, self.classes, output)
        validation.validate_distinct_labels(self.graph.bound_tensors)
        _ = self.loss_terms
        # A label that a tie has replaced stands for the parameter that it is bound to.
        pairs = zip(
            self.tied, select_remaining_labels(self.tied, self.graph.parameters), strict=True
        )
        aliases = {label: kept[0] for group, kept in pairs for label in group if label not in kept}
        frozen = [aliases.get(label, label) for label in self.frozen]
        normalized_fields = {
            "layers": tuple(map(get_declared_layer, self.nodes)),
            "input_scaling": validation.broadcast_scaling(self.input_scaling, x, "input_scaling"),
            "output_scaling": validation.broadcast_scaling(
                self.output_scaling, output, "output_scaling"
            ),
            "frozen": validation.resolve_frozen_labels(frozen, self.parameters),
            "output_shape": validation.parse_output_shape(self.output_shape, output),
            "examples": self._validate_examples(),
        }
        for name, value in normalized_fields.items():
            object.__setattr__(self, name, value)

    def _validate_examples(self) -> tuple[Example, ...]:
        examples = []
        for number, example in enumerate(self.examples, 1):
            with error_context(f"example {number}"):
                examples.append(self.validate_example(example))
        return tuple(examples)

    def validate_example(self, example: Example) -> Example:
        """Return `example` with an array of the right shape for each input and each target."""
        with error_context("x"):
            x = parse_by_name(example.x, self.input_tensors_by_name, reshape_input, "input")
        y = None
        if example.y is not None:
            with error_context("y"):
                y = parse_by_name(example.y, self.targets_by_name, self._parse_target, "target")
        example = Example(x, y, example.name)
        for tensor, values in zip(self.input_tensors, list_values(x), strict=True):
            if vocabulary_size := self.get_vocabulary_size(tensor):
                validate_token_ids(values.floats, vocabulary_size)
        return example

    def _parse_target(self, y: object, target: Tensor) -> ExactArray:
        return parse_target(y, target.shape, self.get_target_classes(target))

    def bind_example(self, example: Example) -> dict[Tensor, ExactArray]:
        """Return the values of the inputs, and of any targets, of a validated `example`."""
        values = dict(zip(self.input_tensors, list_values(example.x), strict=True))
        if example.y is not None:
            values |= zip(self.target_tensors, list_values(example.y), strict=True)
        return values

    # Training

    @property
    def labelled_examples(self) -> list[Example]:
        """The examples that the loss can be computed for."""
        return [e for e in self.examples if e.y is not None or not self.target_tensors]

    @cached_property
    def loss_terms(self) -> tuple[LossTerm, ...]:
        # The formula a is the output itself.
        loss = "a" if self.has_circuit else self.loss
        return build_loss_terms(self.graph, loss, self.loss_weights)

    @cached_property
    def is_computational_graph(self) -> bool:
        """Whether it is only typed equations in named inputs, with no parameter and no loss."""
        is_typed = [type(layer) for layer in self.layers] == [EquationLayer]
        has_settings = self.loss or self.input_scaling or self.output_scaling
        has_names = isinstance(self.inputs, Mapping)
        return is_typed and has_names and not has_settings and not self.graph.bound_tensors

    @property
    def has_circuit(self) -> bool:
        """Whether it is a computational graph with a scalar result, which is its objective."""
        return self.is_computational_graph and not self.output.axes

    @property
    def differentiated_tensors(self) -> dict[str, Tensor]:
        """What the gradients are taken by, under their keys: a circuit's inputs, or parameters."""
        if self.has_circuit:
            return self.input_tensors_by_name
        return {get_parameter_label(parameter): parameter for parameter in self.parameters}

    @property
    def loss_name(self) -> str:
        """The name or the formula of each distinct term."""
        return ", ".join(dict.fromkeys(term.text for term in self.loss_terms))

    @cached_property
    def targets_by_name(self) -> dict[str, Tensor]:
        """By the name of the output's layer. A formula may have one target for all, or none."""
        pairs = zip(self.graph.output_nodes, self.loss_terms, strict=False)
        return {node.layer.name: term.target for node, term in pairs if term.target}

    @property
    def target_tensors(self) -> tuple[Tensor, ...]:
        return tuple(self.targets_by_name.values())

    def get_target_classes(self, target: Tensor) -> tuple[str, ...] | None:
        """Return the class names, empty for unnamed classes, or None if `target` is no class."""
        pairs = zip(self.graph.output_nodes, self.loss_terms, strict=False)
        node, term = next((node, term) for node, term in pairs if term.target == target)
        if target.shape != node.output.shape:
            return None
        in_unit_range = node.function.name in ("softmax", "sigmoid", "step", "threshold")
        outputs_classes = in_unit_range or term.needs_distribution
        if self.classes or (outputs_classes and not self.output_scaling):
            return self.classes
        return None

    @property
    def trainable_parameters(self) -> list[Tensor]:
        return [p for p in self.parameters if get_parameter_label(p) not in self.frozen]

    @property
    def unbound_ties(self) -> TiedGroups:
        """The parameters in `tied` that stay separate arrays, as a matrix and its transpose do."""
        groups = select_remaining_labels(self.tied, self.graph.parameters)
        return tuple(group for group in groups if len(group) > 1)

    @property
    def repeated_parameter_count(self) -> Size:
        """How many entries of `parameters` repeat those of an earlier, tied parameter."""
        repeated = {name for group in self.unbound_ties for name in group[1:]}
        return sum(count_elements(p) for p in self.parameters if get_parameter_label(p) in repeated)

    @cached_property
    def _gradient_support(self) -> GradientSupport:
        reasons_by_key = {key: getattr(self, key) for key in REASON_KEYS}
        return GradientSupport(reasons_by_key, self.unbound_ties, self.frozen)

    @property
    def unsupported_reasons(self) -> Reasons:
        """Every reason why the gradients would differ from those of the source model."""
        return self._gradient_support.gradient_reasons

    def require_jacobian(self) -> None:
        """Raise `ChalknetError` if the Jacobian would differ from the source's."""
        self._gradient_support.require_jacobian()

    def require_gradients(self) -> None:
        """Raise `ChalknetError` if the gradients would differ from the source's."""
        self._gradient_support.require_gradients()

    def require_training(self) -> None:
        """Raise `ChalknetError` if a gradient descent step would differ from the source's step."""
        self._gradient_support.require_training()
