"""The sections of the notes, in order. A new one is a function, a line here, and its wording.

Each function selects the layers that it applies to, and yields nothing if there are none.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module

from chalknet import limits
from chalknet.errors import ChalknetError, build_unknown_name_error
from chalknet.lessons.document.blocks import Block, Section
from chalknet.lessons.lesson import Lesson
from chalknet.passes.textbook.representative_layers import (
    has_only_vector_layers,
    has_printed_jacobian,
)
from chalknet.passes.unroll import count_equation_terms

#: By part: each section's name, and the function that yields its blocks if it applies.
SECTION_BUILDERS_BY_PART = {
    "overview": {
        "network": "forward.overview.build_network_section",
        "legend": "forward.overview.build_legend_section",
    },
    "vectorizing": {
        "scaling": "forward.vectorization.build_scaling_section",
        "neuron": "forward.vectorization.build_neuron_section",
        "neurons": "forward.vectorization.build_neurons_section",
        "sum": "forward.vectorization.build_sum_section",
        "dot": "forward.vectorization.build_dot_product_section",
        "stack": "forward.vectorization.build_stack_section",
        "layer": "forward.vectorization.build_layer_section",
        "layers": "forward.vectorization.build_later_layers_section",
        "general": "forward.vectorization.build_general_rule_section",
        "composition": "forward.composition.build_composition_section",
        "loop": "forward.vectorization.build_loop_section",
        "batch": "forward.vectorization.build_batch_section",
    },
    "tokens": {
        "embedding": "layers.layer_assembly.build_embedding_section",
        "positions": "layers.layer_assembly.build_positions_section",
    },
    "convolution": {
        "cell": "layers.convolution.build_output_cell_section",
        "filters": "layers.convolution.build_filters_section",
        "output-size": "layers.convolution.build_output_size_section",
        "patches": "layers.convolution.build_im2col_section",
        "sparse": "layers.convolution.build_toeplitz_section",
        "pooling": "layers.convolution.build_pooling_section",
    },
    "recurrence": {
        "recurrence": "layers.recurrence.build_recurrence_section",
        "unrolled": "layers.recurrence.build_unrolled_section",
    },
    "attention": {
        "score": "layers.attention.build_score_section",
        "shares": "layers.attention.build_attention_weights_section",
        "attention": "layers.attention.build_attention_section",
        "heads": "layers.attention.build_heads_section",
        "cross-attention": "layers.attention.build_cross_attention_section",
    },
    "typed": {
        "definition": "typed.definition.build_definition_section",
        "dataflow": "typed.definition.build_dataflow_section",
        "entries": "typed.definition.build_entries_section",
        "matrix-form": "typed.matrix_forms.build_matrix_form_section",
        "layer-batch": "typed.matrix_forms.build_layer_batch_section",
    },
    "assembly": {
        "norm": "layers.layer_assembly.build_layer_norm_section",
        "merges": "layers.merges.build_merges_section",
        "tied": "layers.merges.build_tied_section",
        "residual": "layers.residual_blocks.build_residual_section",
        "block": "layers.layer_assembly.build_transformer_block_section",
        "flatten": "layers.layer_assembly.build_flatten_section",
        "forward": "layers.layer_assembly.build_forward_section",
    },
    "numbers": {
        "worked": "forward.worked_sections.build_worked_section",
        "matrices": "forward.worked_sections.build_worked_matrices_section",
        "examples": "forward.worked_sections.build_examples_section",
    },
    "closer": {
        "activations": "forward.function_plots.build_activations_section",
        "boundary": "forward.function_plots.build_boundary_section",
        "steps": "forward.function_plots.build_steps_section",
        "parameters": "forward.overview.build_parameters_section",
        "absorb": "forward.composition.build_absorbed_bias_section",
        "collapse": "forward.composition.build_collapse_section",
        "translate": "reference.notation_comparison.build_notation_comparison_section",
        "code": "reference.code_listings.build_code_section",
    },
    "backward": {
        "loss": "backward.loss.build_loss_section",
        "loss-gradient": "typed.loss.build_loss_gradient_section",
        "chain": "backward.chain_rule.build_chain_rule_section",
        "slopes": "backward.backpropagation.build_activation_derivatives_section",
        "output-delta": "backward.loss.build_output_delta_section",
        "delta": "backward.dense_errors.build_delta_section",
        "transpose": "backward.dense_errors.build_transpose_section",
        "outer": "backward.dense_errors.build_outer_product_section",
        "flip": "backward.layer_gradients.build_convolution_gradients_section",
        "unpooling": "backward.layer_gradients.build_unpooling_section",
        "time": "backward.layer_gradients.build_recurrent_gradients_section",
        "attention-gradients": "backward.layer_gradients.build_attention_gradients_section",
        "norm-gradients": "backward.layer_gradients.build_layer_norm_gradients_section",
        "merge-gradients": "backward.graph_gradients.build_merge_gradients_section",
        "forks": "backward.graph_gradients.build_forks_section",
        "tied-gradients": "backward.graph_gradients.build_tied_gradients_section",
        "stop-gradient": "backward.graph_gradients.build_stop_gradient_section",
        "layer-chain": "typed.chain_rule.build_layer_chain_section",
        "layer-gradients": "typed.matrix_forms.build_layer_gradients_section",
        "gradients": "backward.layer_gradients.build_gradients_section",
        "batch-gradients": "backward.layer_gradients.build_batch_gradients_section",
        "update": "backward.backpropagation.build_update_section",
        "perceptron": "backward.training_step.build_perceptron_section",
        "training": "backward.training_step.build_training_section",
        "jacobian": "backward.jacobian.build_jacobian_section",
        "backward-code": "reference.code_listings.build_backward_code_section",
    },
    "curvature": {"hessian": "backward.hessian.build_hessian_section"},
    "formulas": {
        "formula": "reference.appendix.build_formula_section",
        "weights": "reference.appendix.build_weights_section",
        "accuracy": "reference.appendix.build_accuracy_section",
    },
}
SECTION_NAMES = [name for part in SECTION_BUILDERS_BY_PART.values() for name in part]

#: Names for several sections, of which those that apply are written.
SECTION_GROUPS = {
    "lesson": [
        name
        for part, builders in SECTION_BUILDERS_BY_PART.items()
        if part not in ("backward", "curvature", "formulas")
        for name in builders
    ],
    "backward": list(SECTION_BUILDERS_BY_PART["backward"]),
    "appendix": [*SECTION_BUILDERS_BY_PART["overview"], *SECTION_BUILDERS_BY_PART["formulas"]],
}

#: A computational graph with a scalar result has these sections instead.
CIRCUIT_SECTION_BUILDERS_BY_PART = {
    "circuit": {
        "circuit": "circuits.sections.build_circuit_section",
        "gates": "circuits.sections.build_forward_section",
    },
    "backward": {
        "gate-gradients": "circuits.sections.build_backward_section",
        "input-gradients": "circuits.sections.build_gradient_section",
    },
}
_CIRCUIT_SECTION_GROUPS = {
    "lesson": list(CIRCUIT_SECTION_BUILDERS_BY_PART["circuit"]),
    "backward": list(CIRCUIT_SECTION_BUILDERS_BY_PART["backward"]),
}

#: The only sections of the backward part that apply to a perceptron, which has no gradients.
_PERCEPTRON_SECTIONS = ("perceptron", "training", "backward-code")


def _get_parts(lesson: Lesson) -> dict[str, dict[str, str]]:
    has_circuit = lesson.model.has_circuit
    return CIRCUIT_SECTION_BUILDERS_BY_PART if has_circuit else SECTION_BUILDERS_BY_PART


def _get_default_groups(lesson: Lesson) -> list[str]:
    if lesson.source:
        return ["appendix"]
    is_trained = lesson.model.dtype is not None and not lesson.model.has_circuit
    return ["lesson", "appendix"] if is_trained else ["lesson"]


def get_requested_sections(lesson: Lesson) -> set[str]:
    """Return the section names that the options select, with groups expanded."""
    requested = list(lesson.options.sections or _get_default_groups(lesson))
    groups = _CIRCUIT_SECTION_GROUPS if lesson.model.has_circuit else SECTION_GROUPS
    choices = [*groups, *(name for builders in _get_parts(lesson).values() for name in builders)]
    for name in requested:
        if name not in choices:
            raise build_unknown_name_error("section", name, choices)
    if lesson.options.backward and any(name in groups for name in requested):
        requested.append("backward")
    return {member for name in requested for member in groups.get(name, [name])}


def has_backward_sections(lesson: Lesson) -> bool:
    return lesson.options.backward or not get_requested_sections(lesson).isdisjoint(
        _get_parts(lesson)["backward"]
    )


def build_sections(lesson: Lesson) -> Iterator[Section]:
    names = get_requested_sections(lesson)
    if lesson.options.full and "layers" in names and lesson.model.has_numeric_sizes:
        # Fail early: minutes could go into layers that each stay within their own limit.
        equations = (equation for node in lesson.unitwise_nodes for equation in node.equations)
        limits.TOTAL_UNROLLED_TERMS.enforce(sum(map(count_equation_terms, equations)))
    for part, builders in _get_parts(lesson).items():
        # The few sections on a circuit need no parts.
        part_title = lesson.wording(
            "parts.circuit" if lesson.model.has_circuit else f"parts.{part}"
        )
        for name in filter(names.__contains__, builders):
            if blocks := build_section_blocks(lesson, name):
                title = lesson.wording(f"{name}.title")
                yield Section(name, part_title, title, blocks)
            elif name in lesson.options.sections:
                key = "document.needs_dense" if _lacks_layers(lesson, name) else f"{name}.needs"
                raise ChalknetError(
                    f"the section {name} doesn't apply: it needs {lesson.wording.text(key)}. "
                    "Supply that, or leave the section out."
                )


def _lacks_layers(lesson: Lesson, name: str) -> bool:
    if name == "matrices":
        return not has_only_vector_layers(lesson.model)
    if name == "jacobian":
        return not has_printed_jacobian(lesson.model)
    return name == "composition" and not lesson.has_only_unitwise_layers


def build_section_blocks(lesson: Lesson, name: str) -> list[Block]:
    is_backward = name in _get_parts(lesson)["backward"]
    if name == "jacobian":
        lesson.model.require_jacobian()
    elif name == "training" and lesson.model.labelled_examples:
        lesson.model.require_training()
    elif is_backward:
        lesson.model.require_gradients()
    if _lacks_layers(lesson, name):
        return []
    if is_backward and name not in _PERCEPTRON_SECTIONS and lesson.training.is_perceptron:
        return []
    path = next(part[name] for part in _get_parts(lesson).values() if name in part)
    module, function = path.rsplit(".", 1)
    # Imported on demand, since most documents need only some of the modules.
    return list(getattr(import_module(f"chalknet.lessons.{module}"), function)(lesson))
