"""`Network`, the public interface to a model, and `load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
from numpy import ndarray

from chalknet import limits
from chalknet.array_arguments import ArrayArguments
from chalknet.errors import ChalknetError, build_unknown_name_error, error_context, quote_value
from chalknet.io.loading import is_equations, load_model
from chalknet.io.network_reader import NETWORK_SUFFIXES, read_toml_or_json
from chalknet.model import computational_graph as graphs
from chalknet.model.data.examples import split_examples
from chalknet.model.data.named_values import NamedValues, list_values, split_values
from chalknet.model.data.values import is_masked_array
from chalknet.model.import_source import ImportSource
from chalknet.model.layers.base import Layer
from chalknet.model.model import Model
from chalknet.model.node import get_parameter_label
from chalknet.model.summary import Summary
from chalknet.model.training.overrides import apply_overrides
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.inference.forward_pass import ForwardPass, collect_arguments, get_dispatch_key
from chalknet.runtime.result_types import Gradients, Trace

if TYPE_CHECKING:
    from chalknet.exercises.code_diagnosis.diagnosis import Diagnosis
    from chalknet.export.notebook import NotebookFrame
    from chalknet.lessons.document.options import NotesOptions
    from chalknet.lessons.lesson import Lesson
    from chalknet.proofreading.report import ProofreadingReport
    from chalknet.results import Notes, Pass
    from chalknet.runtime.inference.hessian import HessianEvaluator
    from chalknet.runtime.training.gradient_descent import Trainer
    from chalknet.symbols import Symbols
    from chalknet.verification.report import Report

PathLike = str | os.PathLike[str]

#: The default of a positional argument, for which None would be a user's mistake.
_OMITTED: Any = object()


class TrainingResult(NamedTuple):
    network: Network
    #: The cost before each step, and after the last.
    losses: list[float]


class Network:
    """An immutable network. The keyword arguments are the keys of a network file."""

    def __init__(self, inputs: Any, layers: Iterable[Layer], **settings: Any) -> None:
        field_names = attrs.fields_dict(Model)
        for key in settings:
            if key not in field_names:
                raise build_unknown_name_error("keyword", key, field_names)
        self._set_model(Model(inputs=inputs, layers=layers, **settings))

    def _set_model(self, model: Model, source: ImportSource | None = None) -> None:
        self.model = model
        #: The source of an imported network.
        self.source = source
        self._arguments = ArrayArguments(model, source.shape if source else None)
        #: Compiled functions by input shape and dtype, which skip all validation.
        self._dispatch_cache: dict[Any, Callable[[Array], Array]] = {}

    @staticmethod
    def from_model(model: Model, source: ImportSource | None = None) -> Network:
        network = object.__new__(Network)
        network._set_model(model, source)
        return network

    def __reduce__(self) -> tuple[Any, ...]:
        return Network.from_model, (self.model,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.model == other.model

    def __hash__(self) -> int:
        return hash(self.model)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.model.layers

    @property
    def parameters(self) -> dict[str, Array | None]:
        """Maps "W1", "b1" and so on to a read-only array, or to None for a symbolic parameter."""
        return {
            get_parameter_label(parameter): values.floats if values else None
            for parameter, values in self.model.parameters.items()
        }

    @cached_property
    def symbols(self) -> Symbols:
        """The symbols of the `.sympy` forms: one by its name, "x_1", or an array by its key."""
        from chalknet.symbols import Symbols

        return Symbols(self.model)

    def replace(self, **settings: Any) -> Network:
        """Return a copy with other values for some of the constructor's arguments."""
        arguments = attrs.asdict(self.model, recurse=False)
        arguments.update(apply_overrides(settings))
        copy = Network(**arguments)
        matches_source = not settings.keys() & {"layers", "input_scaling", "output_scaling"}
        return Network.from_model(copy.model, self.source if matches_source else None)

    def folded(self) -> Network:
        """Return a copy that predicts the same, with the scalings folded into the weights."""
        from chalknet.model.scaling_folding import fold_scalings

        folded = fold_scalings(self.model)
        if folded is not self.model:
            from chalknet.verification.artifacts.folded_model import require_equal_predictions

            require_equal_predictions(self.model, folded)
        return Network.from_model(folded, self.source)

    def initialized(self, seed: int = 0) -> Network:
        """Return a copy with random values for the symbolic parameters."""
        return Network.from_model(self.model.initialize_parameters(seed), self.source)

    def with_examples(self, x: Any, y: Any = None) -> Network:
        """Return a copy whose examples are `x` and `y`: one example, or one per row."""
        rows, row_count = self._arguments.parse_exact_rows(x)
        if y is not None:
            from chalknet.runtime.training.targets import parse_targets

            y = parse_targets(self._arguments.align_targets(y), self.model, row_count)
        return self.replace(examples=split_examples(rows, y))

    # Evaluation and training

    @cached_property
    def compiled(self) -> ForwardPass:
        """The forward pass as a plain function, which pickles."""
        forward = ForwardPass(self.model)
        self._dispatch_cache = {} if self.model.output_shape else forward.dispatch_cache
        return forward

    def __call__(self, x: Any = _OMITTED, /, *others: Any, **named: Any) -> Array:
        """Return the output for one example, or for one example per row.

        Several inputs are given in order, by name, or as one mapping. Several outputs are a tuple.
        SymPy expressions give SymPy expressions.
        """
        if type(x) is ndarray and not named:
            if not others:
                if function := self._dispatch_cache.get((x.shape, x.dtype)):
                    return function(x)
            elif function := self._dispatch_cache.get(get_dispatch_key((x, *others))):
                return function(x, *others)
        arguments = () if x is _OMITTED else (x, *others)
        data = collect_arguments(self.model, arguments, named)
        try:
            if (sized := self._with_sizes_of(data)) is not self:
                return sized(data)
            return self._predict_numbers(self._arguments.align_inputs(data))
        except ChalknetError:
            # Looking for expressions only now costs a long list of numbers nothing.
            from chalknet.symbols import evaluate_on_expressions, has_expressions

            if not has_expressions(data):
                raise
        return evaluate_on_expressions(self.model, data)

    def _predict_numbers(self, x: NamedValues[Any]) -> Array:
        if any(map(is_masked_array, list_values(x))):
            from chalknet.runtime.inference.masked_arrays import predict_masked

            output = predict_masked(self.compiled, x, self.model)
        else:
            output = self.compiled.predict_outputs(x)
        if not self.model.output_shape:
            return output
        is_single = output.ndim == len(self.model.output.shape)
        return output.reshape(self.model.get_output_shape(None if is_single else len(output)))

    def _with_sizes_of(self, x: Any) -> Network:
        """Equations whose sizes are letters take them from the one example `x`."""
        model = self.model
        if x is None or not model.is_computational_graph or model.has_numeric_sizes:
            return self
        names = model.input_tensors_by_name
        values = dict(zip(names, split_values(x, names, "input"), strict=True))
        return Network.from_model(graphs.resize_inputs(model, graphs.parse_values(values)))

    def trace(self, x: Any, exact: bool = False) -> Trace:
        """Return the output, and each layer's z and a. With `exact`, as arrays of SymPy numbers."""
        if not exact:
            arrays = self.compiled.compute_trace(
                self._arguments.align_inputs(x), at_breakpoints=True
            )
            return Trace.from_arrays(self.model, arrays)
        from chalknet.interpreter.symbolic_evaluation import evaluate_model_exactly

        rows, row_count = self._arguments.parse_exact_rows(x)
        arrays = evaluate_model_exactly(self.model, rows)
        if row_count is None:
            arrays = {tensor_id: array[0] for tensor_id, array in arrays.items()}
        return Trace.from_arrays(self.model, arrays)

    @cached_property
    def _trainer(self) -> Trainer:
        from chalknet.runtime.training.gradient_descent import Trainer

        return Trainer(self.compiled)

    def gradients(
        self, x: Any = None, y: Any = None, exact: bool = False, **named: Any
    ) -> Gradients:
        """Return the mean loss's gradients. A target is a row of numbers, or a class.

        Those of a computational graph are by its inputs, for each example. It takes them by name.
        """
        if self.model.is_computational_graph:
            if named or y is not None:
                x = {k: v for k, v in {"x": x, "y": y, **named}.items() if v is not None}
            return self._with_sizes_of(x)._compute_input_gradients(x, exact)
        for key in named:
            raise build_unknown_name_error("keyword", key, ("x", "y", "exact"))
        return self._compute_gradients(x, y, exact)

    def _compute_input_gradients(self, x: Any, exact: bool) -> Gradients:
        if x is None and not self.model.examples:
            raise ChalknetError("the inputs have no values. Give them by name: gradients(x=-2).")
        result = self._compute_gradients(x, None, exact)
        if (
            self.model.examples[1:]
            if x is None
            else self._arguments.parse_exact_rows(x)[1] is not None
        ):
            return result
        return result._replace(gradients={name: rows[0] for name, rows in result.gradients.items()})

    def _compute_gradients(self, x: Any, y: Any, exact: bool) -> Gradients:
        x, y = self._arguments.parse_batch(x, y)
        if not exact:
            return Gradients.from_arrays(self.model, self._trainer.compute_gradients(x, y))
        from chalknet.interpreter.symbolic_evaluation import evaluate_model_exactly

        arrays = evaluate_model_exactly(
            self.model, self._arguments.parse_exact_rows(x)[0], y, backward=True
        )
        return Gradients.from_arrays(self.model, arrays)

    def jacobian(self, x: Any) -> Array:
        """Return each example's derivatives of the outputs (rows) by the inputs (columns)."""
        net = self._with_sizes_of(x)
        return net._jacobian_evaluator(net._arguments.align_inputs(x))

    @cached_property
    def _jacobian_evaluator(self) -> Callable[[Any], Array]:
        from chalknet.runtime.inference.jacobian import JacobianEvaluator

        return JacobianEvaluator(self.compiled)

    def hessian(self, x: Any) -> Array:
        """Return each example's second derivatives, shaped outputs × inputs × inputs."""
        net = self._with_sizes_of(x)
        return net._hessian_evaluator.compute_hessians(net._arguments.align_inputs(x))

    def laplacian(self, x: Any) -> Array:
        """Return the trace of each output's Hessian, shaped like the output."""
        net = self._with_sizes_of(x)
        return net._hessian_evaluator.compute_laplacians(net._arguments.align_inputs(x))

    @cached_property
    def _hessian_evaluator(self) -> HessianEvaluator:
        from chalknet.runtime.inference.hessian import HessianEvaluator

        return HessianEvaluator(self.compiled)

    def train(
        self,
        x: Any = None,
        y: Any = None,
        *,
        steps: int,
        learning_rate: Any = None,
        freeze: str | Sequence[str] = (),
        progress: Callable[[range], Iterable[int]] = iter,
    ) -> TrainingResult:
        """Run full-batch gradient descent. `progress` wraps the steps, as `tqdm` does."""
        if not isinstance(steps, Integral) or steps < 0:
            raise ChalknetError(f"steps is {quote_value(steps)}. Give a whole number from 0.")
        limits.TRAINING_STEPS.enforce(int(steps))
        net = self._freeze_parameters(freeze)
        net = net if learning_rate is None else net.replace(learning_rate=learning_rate)
        net.model.require_training()
        model, losses = net._trainer.train_model(
            *self._arguments.parse_batch(x, y), int(steps), progress
        )
        model = attrs.evolve(model, frozen=self.model.frozen) if freeze else model
        return TrainingResult(Network.from_model(model), losses)

    def _freeze_parameters(self, names: str | Sequence[str] | None) -> Network:
        labels = names.split(",") if isinstance(names, str) else names
        if not labels:
            return self
        return self.replace(frozen=list(dict.fromkeys([*self.model.frozen, *labels])))

    # Equations and documents

    def forward(self) -> Pass:
        from chalknet.results import Pass

        return Pass(self.model, "forward")

    def backward(self) -> Pass:
        from chalknet.results import Pass

        return Pass(self.model, "backward")

    def summary(self) -> Summary:
        return Summary(self.model)

    def check(
        self,
        notation: Any = "ng",
        backward: bool | None = None,
        backend: str = "numpy",
        hessian: bool = False,
    ) -> Report:
        """Return a report that is true if all comparisons pass, including any of gradients.

        `hessian` adds the equations of the second derivatives by the inputs.
        """
        from chalknet.export.artifact_check import add_artifact_comparisons
        from chalknet.export.readback.documents import add_readback_comparison
        from chalknet.passes.differentiation.training import is_trainable
        from chalknet.typesetting.notations.symbol_table import SymbolTable
        from chalknet.verification.model_check import verify_model

        notation = parse_options({"notation": notation}).notation
        if backward is None:
            backward = bool(self.model.unsupported_reasons) or is_trainable(self.model)
        namer = SymbolTable(notation, self.model).get_identifier
        report = verify_model(
            self.model, notation.layout, namer, backward, backend, self.source, hessian=hessian
        )
        report = add_readback_comparison(report, self.model, notation, backward, hessian)
        return add_artifact_comparisons(report, self.model, notation, backward, backend)

    def diagnose(
        self, code: Any, computes: str | None = None, *, batch: int = False, notation: Any = None
    ) -> Diagnosis:
        """Compare a function or SymPy expression with the network, and name the likely mistake."""
        from chalknet.exercises.code_diagnosis.diagnosis import diagnose_code

        layout = notation and parse_options({"notation": notation}).notation.layout
        return diagnose_code(self.model, code, computes, batch, layout)

    def proofread(
        self, document: PathLike, *, notation: Any = None, symbols: Any = None
    ) -> ProofreadingReport:
        """Give a verdict on each formula of a .tex, .md, .qmd or .ipynb file, or of a text.

        Without `notation`, the preset that fits best is used. `symbols` is a path or a mapping.
        """
        from chalknet.proofreading.proofreader import proofread_documents
        from chalknet.proofreading.settings import Loaders, Settings

        loaders = Loaders(load_model, is_equations, read_toml_or_json)
        settings = Settings(
            self.model, None if notation is None else loaders.load_notation(notation)
        )
        return proofread_documents([document], settings, symbols, loaders)

    def _create_lesson(self, options: dict[str, Any]) -> Lesson:
        """Apply the `options` that change the network, and pass the others to the lesson."""
        from chalknet.lessons.lesson import Lesson

        options = {key: value for key, value in options.items() if value is not None}
        net = self._freeze_parameters(options.pop("freeze", None))
        setting_keys = ("loss", "learning_rate", "weight_decay")
        changes = {key: options.pop(key) for key in setting_keys if key in options}
        seed, x, y, fold = (options.pop(key, None) for key in ("seed", "input", "target", "fold"))
        net = net.replace(**changes) if changes else net
        net = net if seed is None else net.initialized(seed)
        net = net.folded() if fold else net
        if "values" in options:
            values = graphs.parse_values(options.pop("values"))
            net = Network.from_model(
                graphs.with_example(graphs.resize_inputs(net.model, values), values)
            )
        if "data" in options:
            if x is not None:
                raise ChalknetError("found both input and data. Give one of them.")
            net = net._with_table_examples(options)
        if x is not None:
            net = net.with_examples(x, y)
            net.model.require_values()
        elif y is not None:
            raise ChalknetError("a target needs its input. Give input= as well.")
        return Lesson(net.model, parse_options(options), net.source)

    def _with_table_examples(self, options: dict[str, Any]) -> Network:
        """Pop `data` and the table options from `options`, and use its rows as the examples."""
        from chalknet.io.tables.examples import read_examples
        from chalknet.io.tables.row_sources import TableOptions

        self.model.require_values()
        keys = [field.name for field in fields(TableOptions) if field.name in options]
        table_options = {key: options.pop(key) for key in keys}
        examples = read_examples(options.pop("data"), self.model, **table_options)
        return self.replace(examples=examples)

    def notes(self, *sections: str, **options: Any) -> Notes:
        """Return `sections` of the notes, or all, to display in a notebook."""
        from chalknet.results import Notes

        settings = {"layout": "fragment", "colour": False, "sections": sections, **options}
        return Notes(self._create_lesson(settings))

    def worked(self, x: Any = None, **options: Any) -> Notes:
        """Return the forward pass with numbers, for `x` or for one of the network's examples."""
        return self.notes("gates" if self.model.has_circuit else "worked", input=x, **options)

    def write(self, *paths: PathLike, force: bool = False, **options: Any) -> None:
        """Check, then write notes in the format of each extension. Takes the options of `notes`.

        A file that is edited, read-only or not written by chalknet is overwritten only by `force`.
        """
        from chalknet.export.notes import render_notes_files
        from chalknet.export.output_files.protection import validate_outputs
        from chalknet.export.output_files.transaction import write_files_atomically

        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise ChalknetError('give the files one by one: net.write("notes.tex", "notes.pdf").')
        outputs = list(map(Path, paths))
        validate_outputs(outputs, force)
        files = render_notes_files(self._create_lesson(options), outputs, _serialize_to_json)
        write_files_atomically(files, force)

    def page(self, height: int = 700, **options: Any) -> NotebookFrame:
        """Return the interactive page, to display in a notebook. Takes the options of `notes`."""
        from chalknet.export.notebook import NotebookFrame

        return NotebookFrame(self._create_lesson(options), _serialize_to_json, height)

    def code(self, style: str = "batch", backend: str = "numpy", **options: Any) -> str:
        """Return a module's source with `predict(X)`, and `gradients(X, Y)` if `backward`."""
        from chalknet.export.python_module import generate_verified_module

        return generate_verified_module(self._create_lesson(options), style, backend)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write a .toml or .json network file. `force` is as for `write`."""
        from chalknet.export.output_files.transaction import write_files_atomically
        from chalknet.io.network_writer import serialize_network

        with error_context(path):
            text = serialize_network(self.model, Path(path).suffix.lower())
        write_files_atomically({Path(path): text.encode()}, force)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_markdown_(self) -> str:
        return self.notes("circuit" if self.model.has_circuit else "network")._repr_markdown_()


def parse_options(options: dict[str, Any]) -> NotesOptions:
    """Validate the options of `chalknet notes`. A notation may be the path of a file."""
    from chalknet.lessons.document.options import NotesOptions
    from chalknet.typesetting.notations.notation import parse_notation

    for key in ("notation", "compare"):
        source = options.get(key)
        if (
            isinstance(source, str | os.PathLike)
            and Path(source).suffix.lower() in NETWORK_SUFFIXES
        ):
            with error_context(source):
                table = read_toml_or_json(Path(source))
                notation = parse_notation(table if isinstance(table, dict) else "?")
            options = {**options, key: notation}
    return NotesOptions.from_mapping(options)


def load(source: Any, *, activation: Any = None, inputs: Any = None, values: Any = None) -> Network:
    """Load a shorthand such as "3-4-2", equations, a file, a torch module or an estimator.

    `activation` is for a source that names none: one for all layers, or one per layer. `inputs`
    is one example's shape, or the inputs' names, where the source lacks them. `values` gives the
    inputs of equations such as "f = x * y" by name.
    """
    return Network.from_model(*load_model(source, activation, inputs, values))


def _serialize_to_json(model: Model) -> str:
    from chalknet.io.network_writer import serialize_network

    return serialize_network(model, ".json")
