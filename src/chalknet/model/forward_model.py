"""What a network computes: its graph, its tensors and the values of its parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

import attrs

from chalknet.errors import ChalknetError
from chalknet.ir.axes import Size
from chalknet.ir.branches import find_branch_tests
from chalknet.ir.equations import Equations
from chalknet.ir.functions import Function
from chalknet.ir.program import Program
from chalknet.ir.tensors import Tensor
from chalknet.model.data.values import ExactArray
from chalknet.model.graph import Graph
from chalknet.model.layers.embedding import Embedding
from chalknet.model.node import Node, count_elements, get_parameter_label
from chalknet.model.scaling import build_input_scaling, build_output_scaling
from chalknet.model.settings import ModelSettings
from chalknet.model.shapes import Shape
from chalknet.model.training.initializers import sample_missing_parameters
from chalknet.model.tying import bind_tied_groups
from chalknet.model.wiring import Wiring

T = TypeVar("T")


@attrs.frozen(kw_only=True, slots=False)
class ForwardModel(ModelSettings):
    """The part of `Model` that follows from the inputs and the layers, without a loss."""

    # The graph

    @cached_property
    def graph(self) -> Graph:
        wiring = Wiring(self._get_input_shapes(), self.layers, self.output_layers)
        inputs = wiring.create_inputs()
        preprocessing = (build_input_scaling(inputs[0]),) if self.input_scaling else ()
        scaled_inputs = [equation.tensor for equation in preprocessing]
        nodes = wiring.create_nodes([*scaled_inputs, *inputs[len(scaled_inputs) :]], self.dtype)
        nodes = bind_tied_groups(nodes, self.tied) if self.tied else nodes
        outputs = [nodes[index].output for index in wiring.output_indices]
        postprocessing = (build_output_scaling(outputs[0]),) if self.output_scaling else ()
        outputs[: len(postprocessing)] = (equation.tensor for equation in postprocessing)
        return Graph(inputs, nodes, tuple(outputs), preprocessing, postprocessing)

    def _get_input_shapes(self) -> dict[str, Shape]:
        sizes: Mapping[str, Size | Shape] = {"": len(self.input_names) or self.inputs}
        if isinstance(self.inputs, Mapping):
            sizes = self.inputs
        return {name: s if isinstance(s, tuple) else (s,) for name, s in sizes.items()}

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.graph.inputs

    @cached_property
    def input_tensors_by_name(self) -> dict[str, Tensor]:
        """The name of an unnamed input is the empty string."""
        return {tensor.symbol: tensor for tensor in self.input_tensors}

    @property
    def output_tensors(self) -> tuple[Tensor, ...]:
        """The outputs, after the output scaling if there is one."""
        return self.graph.outputs

    @property
    def input(self) -> Tensor:
        """The only input. Raises if there are several."""
        return _get_only_tensor(self.input_tensors, "input")

    @property
    def output(self) -> Tensor:
        """The only output. Raises if there are several."""
        return _get_only_tensor(self.output_tensors, "output")

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the only input's features, if it has any."""
        is_named = isinstance(self.inputs, tuple) and isinstance(self.inputs[0], str)
        return self.inputs if is_named else ()  # type: ignore[return-value]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.graph.nodes

    @property
    def input_scaling_equations(self) -> Equations:
        return self.graph.preprocessing

    @property
    def output_scaling_equations(self) -> Equations:
        return self.graph.postprocessing

    @property
    def program(self) -> Program:
        """The whole forward pass, with the scalings."""
        return self.graph.program

    @property
    def equations(self) -> Equations:
        return self.program.equations

    @cached_property
    def pass_cache(self) -> dict[object, Any]:
        return {}

    def run_pass(self, derive: Callable[[Self], T]) -> T:
        """Return `derive(self)`, which is computed once for this model."""
        if derive not in self.pass_cache:
            self.pass_cache[derive] = derive(self)
        result: T = self.pass_cache[derive]
        return result

    @cached_property
    def functions(self) -> list[Function]:
        return list(dict.fromkeys(function for node in self.nodes for function in node.functions))

    @property
    def vocabulary_size(self) -> int | None:
        return self.get_vocabulary_size(self.input)

    def get_vocabulary_size(self, tensor: Tensor) -> int | None:
        """Return the number of distinct ids, if the input `tensor` holds token ids."""
        operand = self.input_scaling_equations[0].tensor if self.input_scaling else tensor
        readers = (node.layer for node in self.nodes if operand in node.inputs)
        return min(
            (layer.tokens for layer in readers if isinstance(layer, Embedding)), default=None
        )

    @property
    def sizes(self) -> list[Size]:
        """The number of inputs, then each layer's number of outputs."""
        input_count = sum(map(count_elements, self.input_tensors))
        return [input_count, *(count_elements(node.output) for node in self.nodes)]

    @property
    def has_numeric_sizes(self) -> bool:
        counts = (*self.sizes, *map(count_elements, self.parameters))
        return all(isinstance(count, int) for count in counts)

    @cached_property
    def needs_exact_comparisons(self) -> bool:
        """Whether it has discontinuities and typed decimals. With a `dtype`, floats decide."""
        if self.dtype:
            return False
        jumps = (test for _, value in self.equations for test in find_branch_tests(value, True))
        return any(function.discontinuities for function in self.functions) or any(jumps)

    def get_output_shape(self, example_count: int | None) -> tuple[int, ...]:
        """Return `output_shape` for a batch, or for one example if `example_count` is None."""
        # The free axis is the batch axis unless the source merges other axes into it.
        merged_count = int(count_elements(self.output)) // -math.prod(self.output_shape)
        if example_count is None and merged_count == 1:
            return tuple(length for length in self.output_shape if length != -1)
        free_length = merged_count * (1 if example_count is None else example_count)
        return tuple(free_length if length == -1 else length for length in self.output_shape)

    # Values

    @property
    def parameter_values(self) -> Mapping[str, ExactArray]:
        """The values of the layers' parameters and constants by id. A symbolic one is absent."""
        return self.graph.parameter_values

    @cached_property
    def parameters(self) -> dict[Tensor, ExactArray | None]:
        """Every parameter, with its values if it has any."""
        return {tensor: self.parameter_values.get(tensor.id) for tensor in self.graph.parameters}

    @property
    def constants(self) -> dict[Tensor, ExactArray]:
        """The scalings' offsets and scales, and those of the layers' constants that have values."""
        constants = self.input_scaling.bind_constants(self.input) if self.input_scaling else {}
        for tensor in self.graph.bound_tensors:
            if not tensor.is_parameter and tensor.id in self.parameter_values:
                constants[tensor] = self.parameter_values[tensor.id]
        if self.output_scaling:
            constants |= self.output_scaling.bind_constants(self.output)
        return constants

    @property
    def has_all_values(self) -> bool:
        return len(self.parameter_values) == len(self.graph.bound_tensors)

    def get_known_values(self) -> dict[str, ExactArray]:
        """Return the values of the parameters that have any, and of the constants, by id."""
        constants = {tensor.id: values for tensor, values in self.constants.items()}
        return {**self.parameter_values, **constants}

    def require_values(self) -> dict[str, ExactArray]:
        """Return `get_known_values()`, or raise if a parameter is symbolic."""
        symbolic = (t for t in self.graph.bound_tensors if t.id not in self.parameter_values)
        missing = list(map(get_parameter_label, symbolic))
        if missing:
            listed = ", ".join(missing if len(missing) <= 4 else [*missing[:4], "..."])
            raise ChalknetError(
                f"there are no numbers for {listed}. Give them in the network, or draw them "
                "with --seed 0 (in Python, net.initialized(seed=0))."
            )
        return self.get_known_values()

    def with_values(self, values: Mapping[str, ExactArray], **changes: Any) -> Self:
        """Return a copy with the parameter `values`, by id, and `changes` to other fields."""
        layers = [
            layer.with_values(
                {slot: values[p.id] for slot, p in node.parameter_bindings if p.id in values}
            )
            if not layer.tied_to
            else layer
            for layer, node in zip(self.layers, self.nodes, strict=True)
        ]
        return attrs.evolve(self, layers=layers, **changes)

    def initialize_parameters(self, seed: int) -> Self:
        """Return a copy with random values for the symbolic parameters."""
        return self.with_values(sample_missing_parameters(self.graph, seed))


def _get_only_tensor(tensors: tuple[Tensor, ...], noun: str) -> Tensor:
    if len(tensors) > 1:
        raise ChalknetError(f"this needs a network with one {noun}, but it has {len(tensors)}.")
    return tensors[0]
