"""The results of a network's methods: equations and notes, as LaTeX and as SymPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Literal

import sympy
from sympy import Basic, Expr

from chalknet import limits
from chalknet.errors import ChalknetError, format_count
from chalknet.ir.axes import Size, Span, get_full_range
from chalknet.ir.equations import Equation, Equations, collect_axes
from chalknet.ir.functions import VectorCall
from chalknet.ir.roles import Role
from chalknet.lessons.components.substituted_values import SubstitutedValues
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.forward.composition import typeset_composition
from chalknet.lessons.forward.worked_example import has_worked_example, select_worked_example
from chalknet.lessons.lesson import Lesson
from chalknet.model.layers.fields import parse_size
from chalknet.model.model import Model
from chalknet.model.node import Node
from chalknet.model.structure import is_dense, is_sequential_unitwise, is_unitwise
from chalknet.passes import sympy_export
from chalknet.passes.differentiation.input_derivatives import InputDerivatives
from chalknet.passes.differentiation.training import TrainingEquations, derive_model_jacobian
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.rewrites import restore_typed_equations
from chalknet.passes.sympy_names import SympyNames
from chalknet.passes.textbook.closed_form import (
    build_closed_form,
    build_closed_forms,
    count_network_terms,
)
from chalknet.passes.textbook.general_layer import (
    SOURCE_LAYER,
    build_general_layer,
    build_general_residuals,
    derive_general_backward,
)
from chalknet.passes.unroll import count_equation_terms, unroll_equation, unroll_matrix_equations
from chalknet.typesetting.layout.boxes import QUAD_SPACE, Text, build_row
from chalknet.typesetting.layout.line_breaking import Statement, align_statements
from chalknet.typesetting.printers.latex import LatexPrinter

_NO_NUMBERS_MESSAGE = "this form can't show numbers. Use neurons() or matrices()."


@dataclass(eq=False, repr=False)
class Formulas:
    """Equations that are built on demand. `.latex()` may elide terms; `.sympy` never does."""

    _typeset_statements: Callable[[], Sequence[Statement]]
    _export_equations: Callable[[], Iterable[Basic]]
    _width_em: float

    def latex(self) -> str:
        """Return the body of a mathematics environment. It needs only amsmath."""
        lines = align_statements(self._typeset_statements(), self._width_em)
        return LatexPrinter().render_display(lines)

    @cached_property
    def sympy(self) -> tuple[Basic, ...]:
        return tuple(self._export_equations())

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def __repr__(self) -> str:
        return self.latex()


class _FormLesson(Lesson):
    """Unlike the notes, a form rounds its values only if `digits` is given."""

    def __init__(self, model: Model, options: dict[str, object]) -> None:
        super().__init__(model, NotesOptions.from_mapping(options))
        self.values = SubstitutedValues(self, is_rounded="digits" in options)


@dataclass(frozen=True)
class Pass:
    """The forward or the backward pass. Select a layer or a batch, then a form.

    Each form takes the options of `chalknet notes` that apply to it: `notation`, `layout`, `full`,
    `digits` and `exact`.
    """

    model: Model
    direction: Literal["forward", "backward", "jacobian", "hessian", "laplacian"]
    layer_number: Size | None = None
    batch_size: Size | None = None
    is_batch: bool = False
    substitutes_values: bool = False

    def layer(self, number: Size | str) -> Pass:
        """Select a layer, counted from 1, or with a letter for `number` any dense layer."""
        number = parse_size(number, "the layer's number")
        if isinstance(number, int) and number > len(self.model.layers):
            layers = format_count(len(self.model.layers), "layer")
            raise ChalknetError(
                f"there is no layer {number}: the network has {layers}. Count from 1."
            )
        return replace(self, layer_number=number)

    def batched(self, examples: Size | str | None = None) -> Pass:
        """Select the equations for a batch of `examples`, by default m."""
        batch_size = None if examples is None else parse_size(examples, "examples")
        return replace(self, is_batch=True, batch_size=batch_size)

    def with_values(self) -> Pass:
        """Substitute values for the parameters that have any."""
        if not self.model.parameter_values:
            self.model.require_values()
        return replace(self, substitutes_values=True)

    def neurons(self, **options: object) -> Formulas:
        """Each neuron, with its sum unrolled."""
        lesson = self._create_lesson(options)
        return self._build_unrolled_formulas(lesson, self._select_equations(lesson, "indexed"))

    def sums(self, **options: object) -> Formulas:
        """The index equations, with a sum sign."""
        lesson = self._create_lesson(options)
        return self._build_indexed_formulas(lesson, self._select_equations(lesson, "indexed"))

    def dot_products(self, **options: object) -> Formulas:
        lesson = self._create_lesson(options)
        equations = self._select_equations(lesson, "dot_products")
        return self._build_formulas(lesson, equations, lambda: self.neurons(**options).sympy)

    def stacked(self, **options: object) -> Formulas:
        """The matrix form, with every array's entries."""
        lesson = self._create_lesson(options)
        if lesson.options.full:
            indexed = self._select_equations(lesson, "indexed")
            _enforce_term_limit(indexed, lesson.get_visible_indices)
        return self._build_matrix_formulas(lesson, shows_shapes=True, shows_entries=True)

    def matrices(self, *, shapes: bool | None = None, **options: object) -> Formulas:
        """z = W a + b. `shapes` writes each array's shape under it, as a batch does by default."""
        lesson = self._create_lesson(options)
        shows_shapes = self.is_batch if shapes is None else shapes
        return self._build_matrix_formulas(lesson, shows_shapes, self.substitutes_values)

    def general(self, **options: object) -> Formulas:
        """The rule for any layer l: a[i] = σ(Σ_j w[i, j] a[j] + b[i]), and any residual sum."""
        general_pass = self if self._is_general else self.layer("l")
        if self.direction != "forward":
            return general_pass.sums(**options)
        lesson = self._create_lesson(options)
        equations = general_pass._select_equations(lesson, "indexed")
        if not isinstance(equations[-1].value, VectorCall):
            equations = (build_closed_form(equations[-2:]),)
        if not lesson.topology.is_dense_chain:
            return general_pass._build_general_cases(lesson, equations)
        return self._build_indexed_formulas(lesson, equations)

    def _build_general_cases(self, lesson: Lesson, dense_rule: Equations) -> Formulas:
        """Return `dense_rule` and the residual sums, each labelled with the layers it holds for."""
        is_sequential = lesson.topology.has_sequential_dense_layers
        label = lesson.wording.text("general.dense_case" if is_sequential else "general.graph_case")
        if lesson.topology.shared_parameters:
            label = lesson.wording.text("general.untied_case", case=label)
        cases = {label: dense_rule}
        number = dense_rule[-1].tensor.layer
        for skip_count, rule in build_general_residuals(self.model, number).items():
            forms = Forms(rule, lesson.notation.layout, self.batch_size)
            label = lesson.wording.text("general.residual_case", count=skip_count)
            cases[label] = forms.batch if self.is_batch else forms.single
        equations = tuple(equation for rule in cases.values() for equation in rule)

        def typeset_statements() -> list[Statement]:
            return [
                statement._replace(right=build_row(statement.right, QUAD_SPACE, Text(label)))
                for label, rule in cases.items()
                for statement in lesson.typeset_equations(rule, of_a_batch=self.is_batch)
            ]

        if self.substitutes_values:
            raise ChalknetError(_NO_NUMBERS_MESSAGE)
        return Formulas(
            typeset_statements, lambda: self._export_indexed(equations), lesson.width_em
        )

    def composition(self, **options: object) -> Formulas:
        """model(x) = L3(L2(L1(x)))"""
        self._require_whole_forward_pass("composition")
        lesson = self._create_lesson(options)

        def export_equations() -> Iterable[Basic]:
            model = self.model
            inputs = [sympy.Symbol(t.symbol or "x", real=True) for t in model.input_tensors]
            calls = dict(zip(model.input_tensors, inputs, strict=True))
            for equation in model.input_scaling_equations:
                calls[equation.tensor] = sympy.Function("S_in")(*inputs)
            for node in model.nodes:
                number = lesson.get_layer_number(lesson.topology.get_original(node))
                calls[node.output] = sympy.Function(f"L{number}")(*map(calls.get, node.inputs))
            for equation in model.output_scaling_equations:
                calls[equation.tensor] = sympy.Function("S_out")(calls[model.nodes[-1].output])
            outputs = [calls[tensor] for tensor in model.output_tensors]
            composed = sympy.Tuple(*outputs) if outputs[1:] else outputs[0]
            return [sympy.Eq(sympy.Function("model")(*inputs), composed, evaluate=False)]

        return Formulas(lambda: typeset_composition(lesson), export_equations, lesson.width_em)

    def closed_form(self, **options: object) -> Formulas:
        """Each output in terms of the inputs and parameters alone."""
        self._require_whole_forward_pass("closed_form")
        lesson = self._create_lesson({**options, "full": True})
        self._require_layers("a closed form", is_unitwise)
        limits.CLOSED_FORM_LAYERS.enforce(len(self.model.layers))
        limits.CLOSED_FORM_TERMS.enforce(count_network_terms(self.model))
        closed_forms = build_closed_forms(self.model, lesson.forms.single)
        return self._build_unrolled_formulas(lesson, closed_forms)

    def jacobian(self) -> Pass:
        """The derivatives of the outputs by each layer's z, and by the inputs."""
        self._require_layers("the Jacobian's formula", is_unitwise)
        return replace(self, direction="jacobian")

    def hessian(self) -> Pass:
        """Each layer's first and second derivatives by the inputs, from the layer before."""
        return replace(self, direction="hessian")

    def laplacian(self) -> Pass:
        """Each layer's first derivatives by the inputs and its Laplacian, from the layer before."""
        return replace(self, direction="laplacian")

    @property
    def _is_general(self) -> bool:
        """Whether the layer number is a letter."""
        return isinstance(self.layer_number, Expr)

    def _require_layers(self, subject: str, is_supported: Callable[[Node], bool]) -> None:
        if node := next((node for node in self.model.nodes if not is_supported(node)), None):
            raise ChalknetError(
                f"{subject} is written only for a network of dense layers on vectors, "
                f"which layer {node.number} ({node.layer.type}) rules out. "
                "Use sums() or matrices() of the forward or the backward pass."
            )

    def _require_whole_forward_pass(self, method: str) -> None:
        if self.direction != "forward" or self.layer_number or self.is_batch:
            raise ChalknetError(
                f"{method} is of the whole forward pass. Call net.forward().{method}()."
            )

    def _create_lesson(self, options: dict[str, object]) -> _FormLesson:
        return _FormLesson(self.model, options)

    def _derive_equations(self, lesson: Lesson) -> tuple[Equations, Equations]:
        """Return the forward equations, and those of this pass that follow them, if any."""
        model = self.model
        if self.direction not in ("forward", "backward"):
            if self._is_general or self.is_batch:
                raise ChalknetError(
                    f"a {self.direction.capitalize()} has no general or batch form. "
                    "Use sums() or matrices()."
                )
            if self.direction == "jacobian":
                return model.equations, derive_model_jacobian(model)
            derivatives = InputDerivatives.for_model(model)
            higher = derivatives.second if self.direction == "hessian" else derivatives.laplacian
            return model.equations, (*derivatives.first, *higher)
        if self.direction == "backward":
            model.require_gradients()
        if self.layer_number is not None and self._is_general:
            self._require_layers("the general rule", is_unitwise)
            number = self.layer_number + 1 - lesson.notation.first_weight
            if self.direction == "forward":
                source = SOURCE_LAYER + 1 - lesson.notation.first_after
                is_sequential = lesson.topology.has_sequential_dense_layers
                return build_general_layer(
                    model, number, None, None if is_sequential else source
                ), ()
            # A skip connection adds a term to the error of its source layer.
            self._require_layers(
                "the general backward rule", lambda n: is_dense(n) or is_sequential_unitwise(n)
            )
            if not lesson.topology.is_chain:
                raise ChalknetError(
                    "the general backward rule holds only for a chain with one output and no "
                    "tied layers. Use sums() or matrices() of the backward pass."
                )
            return derive_general_backward(model, number)
        as_typed = restore_typed_equations(model.equations)
        if self.direction == "forward":
            return as_typed, ()
        training = TrainingEquations.for_model(model)
        if training.is_perceptron:
            backward = training.derive_perceptron_updates(list(model.parameters))
        else:
            backward = training.backward
        # The gradients read the pre-activations that typed equations leave without a name.
        unnamed = (equation for equation in model.equations if equation.tensor.is_implicit)
        return as_typed, (*unnamed, *training.costs, *backward)

    def _select_equations(
        self, lesson: Lesson, form: Literal["indexed", "dot_products", "matrices"]
    ) -> Equations:
        """Return the equations of the selected direction, layer and batch in `form`."""
        forward, derived = self._derive_equations(lesson)
        forms = Forms((*forward, *derived), lesson.notation.layout, self.batch_size)
        if form == "indexed":
            equations = forms.batch if self.is_batch else forms.single
        elif form == "dot_products":
            equations = forms.batch_dot_products if self.is_batch else forms.dot_products
        else:
            equations = forms.matrices if self.is_batch else forms.vectors
        if derived:
            equations = equations[len(Forms(forward, lesson.notation.layout).single) :]
        if not self.is_batch and not self.model.weight_decay:
            # The cost equals the loss.
            equations = tuple(e for e in equations if e.tensor.role is not Role.COST)
        if isinstance(self.layer_number, int):
            numbered = tuple(e for e in equations if e.tensor.layer is not None)
            node = self.model.nodes[self.layer_number - 1]
            equations = lesson.select_node_equations(node, numbered)
        if not equations:
            raise ChalknetError(
                f"layer {self.layer_number} has no equations in this pass. Choose another."
            )
        return equations

    def _build_formulas(
        self, lesson: Lesson, equations: Equations, export_equations: Callable[[], Iterable[Basic]]
    ) -> Formulas:
        if self.substitutes_values:
            raise ChalknetError(_NO_NUMBERS_MESSAGE)

        def typeset_statements() -> list[Statement]:
            return lesson.typeset_equations(equations, of_a_batch=self.is_batch)

        return Formulas(typeset_statements, export_equations, lesson.width_em)

    def _build_indexed_formulas(self, lesson: Lesson, equations: Equations) -> Formulas:
        return self._build_formulas(lesson, equations, lambda: self._export_indexed(equations))

    def _build_unrolled_formulas(self, lesson: _FormLesson, equations: Equations) -> Formulas:
        def typeset_statements() -> list[Statement]:
            _enforce_term_limit(equations, lesson.get_visible_indices)
            typeset = partial(lesson.typeset_unrolled, of_a_batch=self.is_batch)
            return self._typeset_with_values(lesson, equations, typeset)

        def export_equations() -> Iterable[Basic]:
            if not _has_numeric_sizes(equations):
                return self._export_indexed(equations)
            _enforce_term_limit(equations)
            names = self._get_names(lesson)
            return sympy_export.sort_by_dependency(
                sympy_export.export_scalar_equation(neuron, names)
                for equation in equations
                if equation.tensor.role is not Role.AUGMENTED
                for neuron in unroll_equation(equation)
            )

        return Formulas(typeset_statements, export_equations, lesson.width_em)

    def _build_matrix_formulas(
        self, lesson: _FormLesson, shows_shapes: bool, shows_entries: bool
    ) -> Formulas:
        equations = displayed = self._select_equations(lesson, "matrices")

        def export_equations() -> Iterable[Basic]:
            indexed = self._select_equations(lesson, "indexed")
            if not _has_numeric_sizes(indexed):
                return self._export_indexed(indexed)
            _enforce_term_limit(indexed)
            layout, names = lesson.notation.layout, self._get_names(lesson)
            return sympy_export.sort_by_dependency(
                sympy_export.export_matrix_equation(equation, layout, names)
                for equation in unroll_matrix_equations(equations)
            )

        def typeset_matrix_form(equation: Equation, **settings: object) -> list[Statement]:
            settings |= {"span": lesson.get_visible_indices} if shows_entries else {}
            settings |= {"of_a_batch": self.is_batch, "labelled": shows_shapes}
            return lesson.typeset_equations([equation], **settings)

        if shows_entries:
            displayed = unroll_matrix_equations(equations, lesson.get_visible_indices)
        typeset_statements = partial(
            self._typeset_with_values, lesson, displayed, typeset_matrix_form
        )
        return Formulas(typeset_statements, export_equations, lesson.width_em)

    def _export_indexed(self, equations: Equations) -> Iterable[Basic]:
        if self.substitutes_values:
            raise ChalknetError("index equations hold no numbers. Give a size: batched(4).")
        names = SympyNames.for_model(self.model)
        return (sympy_export.export_scalar_equation(e, names) for e in equations)

    def _typeset_with_values(
        self, lesson: _FormLesson, equations: Equations, typeset: Callable[..., list[Statement]]
    ) -> list[Statement]:
        """Call `typeset` on each equation, with the parameters' values if they are requested."""
        if not self.substitutes_values:
            return [statement for equation in equations for statement in typeset(equation)]
        values = lesson.values
        groups = (values.mark_rounding(e, typeset(e, value=values.format_value)) for e in equations)
        return [statement for group in groups for statement in group]

    def _get_names(self, lesson: _FormLesson) -> SympyNames:
        names = SympyNames.for_model(self.model)
        if not self.substitutes_values:
            return names
        return replace(names, get_value=lesson.values.export_value)

    def _repr_latex_(self) -> str:
        return self.matrices()._repr_latex_()

    def latex(self, *, shapes: bool | None = None, **options: object) -> str:
        return self.matrices(shapes=shapes, **options).latex()

    @property
    def sympy(self) -> tuple[Basic, ...]:
        return self.matrices().sympy

    def __repr__(self) -> str:
        return self.latex()


def _enforce_term_limit(equations: Equations, span: Span = get_full_range) -> None:
    term_count = sum(count_equation_terms(equation, span) for equation in equations)
    limits.UNROLLED_TERMS.enforce(term_count)


def _has_numeric_sizes(equations: Equations) -> bool:
    return all(isinstance(axis.last, int) for axis in collect_axes(equations).values())


class Notes:
    """Sections of the notes, for a notebook."""

    def __init__(self, lesson: Lesson) -> None:
        from chalknet.export.documents.document import Document
        from chalknet.export.notes import verify_lesson

        verify_lesson(lesson)
        self._document = Document(lesson)

    def latex(self) -> str:
        """Return a fragment for a LaTeX document to input."""
        from chalknet.export.documents.tex import render_tex_document

        return render_tex_document(self._document)

    @property
    def sympy(self) -> tuple[Basic, ...]:
        """The worked example's true values: fractions, or floats where they aren't rational."""
        lesson = self._document.lesson
        if not has_worked_example(lesson):
            return Pass(lesson.model, "forward").neurons().sympy
        true_values = select_worked_example(lesson)[1].true_values
        names = SympyNames.for_model(lesson.model)
        equations = []
        for equation in lesson.model.equations:
            for entry, _ in unroll_equation(equation):
                value = true_values[entry]
                number = (
                    sympy.Rational(value) if isinstance(value, Fraction) else sympy.Float(value, 15)
                )
                symbol = names.create_symbol(entry)
                equations.append(sympy.Eq(symbol, number, evaluate=False))
        return tuple(equations)

    def _repr_markdown_(self) -> str:
        from chalknet.export.documents.markdown import render_notebook_markdown

        return render_notebook_markdown(self._document)

    def __repr__(self) -> str:
        return self.latex()
