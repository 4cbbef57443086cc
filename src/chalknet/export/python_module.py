"""A standalone Python module: a listing, the parameters at full precision, and `predict`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from sympy import Abs, Basic, Expr, Function, NumberSymbol, Piecewise, sign

from chalknet.codegen.array_layout import to_layout_order
from chalknet.codegen.array_printer import has_partial_branch
from chalknet.codegen.listing import LISTING_STYLES, Listing, ListingStyle
from chalknet.errors import ChalknetError, build_unknown_name_error
from chalknet.export.module_signature import build_module_signature
from chalknet.export.notes import verify_lesson
from chalknet.export.templating import render_template
from chalknet.ir.equations import Equations, collect_axes, eliminate_dead_code
from chalknet.ir.functions import collect_functions
from chalknet.ir.nodes import walk_preorder
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor, TensorKind
from chalknet.lessons.lesson import Lesson
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.model.training.hyperparameters import get_hyperparameters
from chalknet.passes.differentiation.executed_training import ExecutedTraining
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.executed_form import get_listing_forms
from chalknet.passes.numerics.snapping import find_decisions
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import BACKEND_NAMES, Array
from chalknet.verification.artifacts.modules import verify_module
from chalknet.verification.artifacts.sample import Sample
from chalknet.verification.report import Report

#: A module with more parameters is not executed before it is written.
_MAX_EXECUTED_PARAMETERS = 300_000
#: The same for the terms of a forward pass in Python's loops.
_MAX_LOOPED_TERMS = 500_000


def generate_verified_module(lesson: Lesson, style: str, library: str) -> str:
    if style not in LISTING_STYLES:
        raise build_unknown_name_error("style", style, LISTING_STYLES)
    if library not in BACKEND_NAMES:
        raise build_unknown_name_error("back end", library, BACKEND_NAMES)
    lesson.model.require_values()
    if library == "cupy" and style == "loops":
        raise ChalknetError(
            "this code can't run on CuPy, because loops use no array library. Use --backend numpy."
        )
    verify_lesson(lesson)
    source = generate_module_source(lesson, style, library)
    if can_execute(lesson.model, style):
        _verify_source(lesson, style, library, source)
    return source


def can_execute(model: Model, style: ListingStyle) -> bool:
    """Whether the module is small enough to be run."""
    if style == "loops" and sum(map(count_equation_terms, model.equations)) > _MAX_LOOPED_TERMS:
        return False
    return bool(sum(map(count_elements, model.parameters)) <= _MAX_EXECUTED_PARAMETERS)


def _verify_source(lesson: Lesson, style: ListingStyle, library: str, source: str) -> None:
    """Execute `source`. A course's template and CuPy's module are replaced by the default ones."""
    model, options = lesson.model, lesson.options
    if options.templates or library != "numpy":
        default_lesson = Lesson(model, replace(options, templates=None))
        source = generate_module_source(default_lesson, style, "numpy")
    comparisons = verify_module(Sample.for_model(model), "the module", source, options.backward)
    Report(tuple(comparisons)).raise_on_failure()


def generate_module_source(lesson: Lesson, style: ListingStyle, library: str) -> str:
    model = lesson.model
    layout = lesson.notation.layout
    equations = get_listing_forms(model, lesson.forms).source
    if lesson.options.backward:
        equations = ExecutedTraining.for_model(model).equations
    listing, forward_statements = _create_listing(lesson, equations, style, library)
    batch_axis = listing.forms.batch_axis

    def format_identifiers(tensors: Sequence[Tensor]) -> str:
        if style == "batch":
            tensors = [tensor.with_leading_axis(batch_axis) for tensor in tensors]
        return ", ".join(map(listing.get_identifier, tensors))

    def format_float_gradient(tensor: Tensor) -> str:
        if tensor.is_parameter:
            code = _format_gradient(lesson, tensor, style)
        else:  # The gradient by an input has a row for each example, as the input does.
            code = format_identifiers([tensor.derive_tensor(Role.GRADIENT)])
            if style == "batch":
                transpose = signature.inputs[model.input_tensors.index(tensor)].transpose
                return f"{code}{transpose}.astype(float)"
        if not listing.is_exact or style == "loops":
            return code
        return f"{code}.astype(float)" if tensor.axes else f"float({code})"

    sizes = {name: axis.size for name, axis in collect_axes(equations).items()}
    signature = build_module_signature(model, layout, batch_axis, sizes)
    has_vector_input = all(
        len(tensor.axes) == 1 and not model.get_vocabulary_size(tensor)
        for tensor in model.input_tensors
    )
    data_tensors = (*model.input_tensors, *model.target_tensors)
    reads_batch_size = any(re.search(r"\bm\b", line) for line in forward_statements)
    labels = {"INPUTS": model.input_names, "OUTPUTS": model.outputs, "CLASSES": model.classes}
    return render_template(
        "module.py.j2",
        lesson.options.templates,
        # A comment on the first two lines that holds "coding:" would choose the file's encoding.
        title=model.title.replace("coding", "coding\u200b"),
        style=style,
        exact=listing.is_exact,
        imports=listing.imports,
        labels=[(key, repr(list(names))) for key, names in labels.items() if names],
        sizes=sizes,
        parameters=_list_parameter_literals(lesson, listing),
        definitions=listing.definitions,
        forward=forward_statements,
        counts=style == "batch" and (reads_batch_size or any(scan.step for scan in listing.scans)),
        backward=listing.print_statements() if lesson.options.backward else [],
        gradients=[
            (key, format_float_gradient(tensor))
            for key, tensor in model.differentiated_tensors.items()
        ],
        differentiates_inputs=model.has_circuit,
        x=format_identifiers(model.input_tensors),
        data=format_identifiers(data_tensors),
        output=format_identifiers(model.output_tensors),
        **signature._asdict(),
        has_scalars=not all(tensor.axes for tensor in data_tensors),
        line={"rows": "row", "columns": "column"}[layout.examples] if has_vector_input else "",
    )


def _create_listing(
    lesson: Lesson, equations: Equations, style: ListingStyle, library: str
) -> tuple[Listing, list[str]]:
    """Return the listing of the whole module, and the statements of its function `forward`.

    With exact parameters, ties are decided in fractions if possible, and otherwise by snapping.
    """
    model = lesson.model
    is_exact = (
        model.needs_exact_comparisons and library == "numpy" and _has_rational_decisions(equations)
    )
    forms = Forms(equations, lesson.notation.layout)
    listing = Listing(forms, style, lesson.symbols.get_identifier, is_exact, library)
    needs_snapping = not model.dtype and not is_exact
    forward = listing
    forward_forms = get_listing_forms(model, lesson.forms)
    forward_ids: list[str] | None = [equation.tensor.id for equation in forward_forms.single]
    if needs_snapping and model.needs_exact_comparisons:
        forward = replace(listing, forms=forward_forms).with_snapping(jumps_only=True)
        forward_ids = None
    if needs_snapping:
        listing = listing.with_snapping() if lesson.options.backward else forward
    _ = listing.definitions  # Printing these first lists their routines first.
    return listing, forward.print_statements(forward_ids)


def _has_rational_decisions(equations: Equations) -> bool:
    """Whether every value that selects a branch stays a fraction when the inputs are fractions."""
    # Only an activation's function converts fractions to floats, or handles a division by 0.
    if any(_needs_floats(equation.value) for equation in equations):
        return False
    decision_ids = (tensor.id for tensor in find_decisions(equations).tensors)
    values = [equation.value for equation in eliminate_dead_code(equations, decision_ids)]
    functions = (function for value in values for function in collect_functions(value))
    steps = [step for function in functions for _, step in function.kernel_steps]
    return not any(_is_irrational(node) for root in values + steps for node in walk_preorder(root))


def _needs_floats(value: Expr) -> bool:
    nodes = (node for node in walk_preorder(value) if not node.is_number)
    return has_partial_branch(value) or any(map(_is_irrational, nodes))


def _is_irrational(node: Basic) -> bool:
    """Whether `node` may be irrational although its arguments are rational."""
    if isinstance(node, Function):
        return not isinstance(node, Piecewise | Abs | sign)
    return isinstance(node, NumberSymbol) or (node.is_Pow and not node.exp.is_Integer)


def _list_parameter_literals(lesson: Lesson, listing: Listing) -> list[tuple[str, str]]:
    """Return the identifier and the source of each parameter and constant, layer by layer."""
    values = {**lesson.model.require_values(), **get_hyperparameters(lesson.model)}
    arrays = {
        key: array.to_fractions() if listing.is_exact else array.floats
        for key, array in values.items()
    }
    tensors = [tensor for tensor in listing.inputs if tensor.kind is not TensorKind.INPUT]
    tensors.sort(key=lambda tensor: (tensor.layer or 0, -len(tensor.axes)))
    return [
        (
            lesson.symbols.get_identifier(tensor),
            _format_array(to_layout_order(tensor, arrays, lesson.notation.layout), listing),
        )
        for tensor in tensors
    ]


def _format_array(array: Array, listing: Listing) -> str:
    def format_item(item: object) -> str:
        if isinstance(item, list) and listing.is_exact:
            return f"[{', '.join(map(format_item, item))}]"
        return f'Fraction("{item}")' if isinstance(item, Fraction) else repr(item)

    if array.ndim < 2:
        text = format_item(array.tolist())
    else:
        text = "[\n" + "".join(f"    {format_item(row)},\n" for row in array.tolist()) + "]"
    return text if listing.style == "loops" or not array.ndim else f"np.array({text})"


def _format_gradient(lesson: Lesson, parameter: Tensor, style: ListingStyle) -> str:
    """Print a gradient in storage order, with the bias separate, whatever the notation."""
    layout = lesson.notation.layout
    uses_lists = style == "loops"
    # An absorbed bias is column 0 of an augmented weight matrix.
    operands = (tensor for equation in lesson.forms.single for tensor in equation.operands)
    augmented = next((t for t in operands if t.front and parameter in (t.base, t.front)), None)
    stored = augmented or parameter
    code = lesson.symbols.get_identifier(stored.derive_tensor(Role.GRADIENT))
    if layout.get_axis_order(stored) == (1, 0):
        code = f"[list(row) for row in zip(*{code})]" if uses_lists else f"{code}.T"
    elif layout.get_axis_order(stored) == (0, 2, 1):
        transposed_lists = f"[[list(row) for row in zip(*head)] for head in {code}]"
        code = transposed_lists if uses_lists else f"{code}.swapaxes(1, 2)"
    if not augmented:
        return code
    columns = "0" if parameter == augmented.front else "1:"
    return f"[row[{columns}] for row in {code}]" if uses_lists else f"{code}[:, {columns}]"
