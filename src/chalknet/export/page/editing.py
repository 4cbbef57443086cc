"""Decides whether a network can be edited on the page, and builds the script's data for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from attrs import evolve

from chalknet.errors import ChalknetError
from chalknet.export.page.links import format_entry_key, list_tensor_entries
from chalknet.export.page.script_program import ScriptProgram, UnsupportedFunctionError
from chalknet.interpreter.arbitrary_precision import unroll_in_evaluation_order
from chalknet.ir.equations import Equations
from chalknet.ir.layout import Layout
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.lessons.backward.training_step import WorkedTrainingStep
from chalknet.lessons.document.blocks import Prose
from chalknet.lessons.document.wording import Wording
from chalknet.lessons.forward.function_plots import get_decision_variable
from chalknet.lessons.forward.worked_example import (
    MAX_TABLE_EXAMPLES,
    create_parameter_formatter,
    evaluate_examples,
    has_worked_example,
)
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.rounded_evaluation import MAX_EXTRA_DECIMALS, RoundedEvaluation
from chalknet.lessons.section_registry import build_sections
from chalknet.model.data.classification import get_decision_threshold, is_classifier, predict_class
from chalknet.model.data.examples import Example
from chalknet.model.data.values import ExactArray
from chalknet.model.layers.equations import EquationLayer
from chalknet.model.model import Model
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.model.training.losses import DECAY, RATE, create_target_tensor
from chalknet.passes.differentiation.training import derive_model_jacobian, is_trainable
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.unroll import count_equation_terms
from chalknet.typesetting.notations.notation import NOTATION_PRESETS

#: Every unit must be displayed, and an edit must be recomputed within an animation frame.
MAX_UNITS = 6
MAX_LAYERS = 6
MAX_TERMS = 600

#: Returns the text of a model's JSON network file, which the page offers to download.
NetworkSerializer = Callable[[Model], str]


def load_page_wording(lesson: Lesson) -> Wording:
    """Return the phrases of the page's controls and messages, which the notes don't use."""
    return Wording(lesson.options.templates, "page.toml")


class NotEditableError(Exception):
    def __init__(self, reason: Prose) -> None:
        self.reason = reason


class EditorState(Lesson):
    """Records the lesson's evaluations, and serializes what the script needs to repeat them.

    They are computed in one notation with a separate bias, and serve for all notations.
    """

    def __init__(self, lesson: Lesson, section_names: Sequence[str]) -> None:
        """Raise `NotEditableError` if the script can't evaluate the lesson's model."""
        sections = tuple(name for name in section_names if name in ("matrices", "jacobian"))
        notation = NOTATION_PRESETS["ng"]
        options = replace(lesson.options, notation=notation, sections=sections, backward=False)
        super().__init__(lesson.model, options)
        self._require_editable_model()
        self._section_names = section_names
        self.evaluations: dict[str, RoundedEvaluation] = {}
        # These calls record their evaluations through `get_displayed_evaluation`.
        create_parameter_formatter(self)
        self.example_evaluations = evaluate_examples(self) if has_worked_example(self) else []
        if sections and self.example_evaluations:
            list(build_sections(self))
        self.training_step = self._create_training_step()
        self._program = ScriptProgram()
        try:
            self._evaluation_plans = self._plan_evaluations()
        except UnsupportedFunctionError as error:
            reason = load_page_wording(self)("fixed_function", name=str(error))
            raise NotEditableError(reason) from None

    def get_displayed_evaluation(
        self, name: str, evaluation: RoundedEvaluation
    ) -> RoundedEvaluation:
        return self.evaluations.setdefault(name, evaluation)

    def _require_editable_model(self) -> None:
        model = self.model
        wording = load_page_wording(self)
        has_typed_layer = any(isinstance(layer, EquationLayer) for layer in model.layers)
        if has_typed_layer or not self.topology.is_dense_chain or not self.dense_nodes:
            raise NotEditableError(wording("fixed_layers"))
        if not model.has_numeric_sizes:
            raise NotEditableError(wording("fixed_symbols"))
        if max(model.sizes) > MAX_UNITS or len(model.layers) > MAX_LAYERS:
            raise NotEditableError(wording("fixed_size", units=MAX_UNITS, layers=MAX_LAYERS))
        if not model.has_all_values:
            raise NotEditableError(wording("fixed_symbols"))
        term_count = sum(map(count_equation_terms, model.equations))
        max_examples = max(1, min(MAX_TABLE_EXAMPLES, MAX_TERMS // term_count))
        if len(model.examples) > max_examples:
            raise NotEditableError(
                wording("fixed_examples", count=len(model.examples), most=max_examples)
            )

    def _create_training_step(self) -> WorkedTrainingStep | None:
        model = self.model
        if not (model.trainable_parameters and model.labelled_examples and is_trainable(model)):
            return None
        try:
            return WorkedTrainingStep(self)
        except ChalknetError:
            return None  # The targets are invalid for the loss. The forward pass is unaffected.

    def _add_unrolled(self, equations: Equations) -> list[int]:
        return self._program.add_equations(unroll_in_evaluation_order(equations))

    def _plan_evaluation(
        self, equations: Equations, evaluation: RoundedEvaluation
    ) -> dict[str, list[int]]:
        """Return the indices of the statements for the true values, and of the displayed ones."""
        return {
            "all": self._add_unrolled(equations),
            "displayed": self._program.add_equations(evaluation.scalar_equations),
        }

    def _plan_evaluations(self) -> dict[str, object]:
        model = self.model
        plans: dict[str, object] = {"forward": self._add_unrolled(model.equations)}
        if evaluation := self.evaluations.get("batch"):
            equations = Forms(model.equations, Layout(), len(model.examples)).batch
            plans["batch"] = self._plan_evaluation(equations, evaluation)
        if evaluation := self.evaluations.get("jacobian"):
            equations = (*model.equations, *derive_model_jacobian(model))
            plans["jacobian"] = self._plan_evaluation(equations, evaluation)
        if self.training_step:
            plans["training"] = self._plan_training_step(self.training_step)
        return plans

    def _plan_training_step(self, step: WorkedTrainingStep) -> dict[str, object]:
        training = step.training_equations
        learning = step.forms.source[len(self.model.equations) + len(training.costs) :]
        before, after = (
            step.get_index_equations(step.build_forms(equations, Layout()))
            for equations in ((*training.stable_costs, *learning), training.stable_costs)
        )
        examples = enumerate(self.model.examples)
        return {
            "before": self._plan_evaluation(before, step.before_update),
            "after": self._plan_evaluation(after, step.after_update),
            "exampleIndices": [index for index, example in examples if example.y is not None],
            "costKey": format_entry_key(step.cost_entry),
            "isDisplayed": "training" in self._section_names,
            "isPerceptron": training.is_perceptron,
        }

    def build_script_data(self, serialize_network: NetworkSerializer) -> dict[str, object]:
        """Return the `network` object of `works.js`, `editor.js` and `plots.js`."""
        model = self.model
        decision_tensor, decision_level = get_decision_variable(model)
        values_by_id = get_hyperparameters(model)
        hyperparameters = {tensor: values_by_id[tensor.id] for tensor in (RATE, DECAY)}
        has_steps_plot = "steps" in self._section_names
        return {
            **self._evaluation_plans,
            "program": self._program.to_script_data(),
            "values": _format_values({**model.parameters, **model.constants, **hyperparameters}),
            "examples": [_serialize_example(model, example) for example in model.examples],
            "inputKeys": _list_keys(model.input),
            "outputKeys": _list_keys(model.output),
            "isClassifier": is_classifier(model),
            "threshold": str(get_decision_threshold(model)),
            "decisionVariable": {"keys": _list_keys(decision_tensor), "level": decision_level},
            "stepsPlot": _build_hidden_unit_plot_data(model) if has_steps_plot else None,
            "hasBreakpoints": any(function.breakpoints for function in model.functions),
            "decimals": self.options.digits,
            "maxExtraDecimals": MAX_EXTRA_DECIMALS,
            "usesFractions": self.options.exact,
            # A float32 file would round the edited values.
            "fileText": serialize_network(evolve(model, dtype=model.dtype and "float64")),
            "parameterPaths": {
                format_entry_key(entry): [
                    node.number - 1,
                    node.layer.parameter_fields[parameter.stem],
                    *entry.offsets,
                ]
                for node in self.parameterized_nodes
                for parameter in node.parameters
                for entry in list_tensor_entries(parameter)
            },
        }


def get_target_class(model: Model, target: ExactArray | None) -> int | None:
    if target is None:
        return None
    return predict_class(target.to_fractions().tolist(), get_decision_threshold(model))


def _list_keys(tensor: Tensor) -> list[str]:
    return list(map(format_entry_key, list_tensor_entries(tensor)))


def _format_values(arrays: Mapping[Tensor, ExactArray | None]) -> dict[str, str]:
    """Return each entry's value by key, as a user would type it."""
    texts = {}
    for tensor, values in arrays.items():
        if values is None:
            continue
        for entry in list_tensor_entries(tensor):
            if (fraction := values.fractions.get(entry.offsets)) is not None:
                text = f"{fraction.numerator}/{fraction.denominator}"
            else:  # Adding 0.0 turns −0.0 into 0.0.
                text = repr(values.floats.item(entry.offsets) + 0.0).removesuffix(".0")
            texts[format_entry_key(entry)] = text
    return texts


def _serialize_example(model: Model, example: Example) -> dict[str, object]:
    return {
        "inputs": _format_values({model.input: example.only_input}),
        "targets": _format_values({create_target_tensor(model.output): example.y}),
        "targetClass": get_target_class(model, example.y),
    }


def _build_hidden_unit_plot_data(model: Model) -> dict[str, object]:
    """Return the keys that the section `steps` plots for a 1-n-1 network."""
    hidden_layer, output_layer = (
        {
            tensor.role: _list_keys(tensor)
            for tensor in (*node.parameters, *(equation.tensor for equation in node.equations))
        }
        for node in model.nodes
    )
    units = zip_longest(
        hidden_layer[Role.WEIGHT],
        hidden_layer.get(Role.BIAS, ()),
        hidden_layer[Role.ACTIVATION],
        output_layer[Role.WEIGHT],
    )
    fields = ("weight", "bias", "activation", "outputWeight")
    return {
        "units": [dict(zip(fields, keys, strict=True)) for keys in units],
        "sumKey": output_layer[Role.PRE_ACTIVATION][0],
    }
