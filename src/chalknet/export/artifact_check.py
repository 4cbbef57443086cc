"""The part of `net.check()` that builds each artifact and runs it, within a budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

from chalknet.codegen.listing import LISTING_STYLES
from chalknet.errors import ChalknetError, format_count
from chalknet.export.python_module import can_execute, generate_module_source
from chalknet.lessons.document.options import NotesOptions
from chalknet.lessons.lesson import Lesson
from chalknet.model import scaling_folding
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import load_backend
from chalknet.typesetting.notations.notation import NOTATION_PRESETS, Notation
from chalknet.typesetting.notations.symbol_table import SymbolTable
from chalknet.verification.artifacts import edge_cases, large_batches
from chalknet.verification.artifacts.folded_model import verify_folded_model
from chalknet.verification.artifacts.modules import FUNCTION_NAMES, verify_module
from chalknet.verification.artifacts.sample import NO_ROWS_REASON, Sample
from chalknet.verification.report import Comparison, Report

#: The most terms in a forward pass for which the check draws missing parameters, or folds.
_MAX_DRAWN_TERMS = 1_000_000
#: Above this many terms and parameters, it runs one module and no workbook.
_MAX_EXPORTED_TERMS = 20_000
_MAX_WORKBOOK_FORMULAS = 1_000
#: Generating code takes time for each equation, so a deep network gets fewer artifacts.
_MAX_EQUATIONS_IN_ALL_NOTATIONS = 6
_MAX_EQUATIONS_IN_ALL_STYLES = 40
_MAX_EQUATIONS_IN_ANY_MODULE = 100
_TOO_LARGE = "the network is too large"


def add_artifact_comparisons(
    report: Report, model: Model, notation: Notation, backward: bool, library: str
) -> Report:
    """Return a failed `report` unchanged, since the artifacts are compared with the network."""
    if not report:
        return report
    return Report((*report.comparisons, *verify_artifacts(model, notation, backward, library)))


def verify_artifacts(
    model: Model, notation: Notation, backward: bool, library: str
) -> Iterator[Comparison]:
    """Run large batches, the folded model, the modules and the workbook."""
    if not model.has_numeric_sizes:
        return
    term_count = sum(map(count_equation_terms, model.equations))
    is_deep = len(model.equations) > _MAX_EQUATIONS_IN_ANY_MODULE
    if model.has_all_values:
        sample = Sample.for_model(model)
    elif term_count <= _MAX_DRAWN_TERMS and not is_deep:
        sample = Sample.for_model(model.initialize_parameters(0), "on drawn parameters")
    else:
        return
    if not sample.row_count:
        yield sample.report_skipped("large batches and exported code", NO_ROWS_REASON)
        return
    model = sample.model
    yield from large_batches.verify_large_predictions(sample, load_backend(library))
    if term_count > _MAX_DRAWN_TERMS and (model.input_scaling or model.output_scaling):
        yield sample.report_skipped("the network with its scalings folded", _TOO_LARGE)
    elif (folded := scaling_folding.fold_scalings(model)) is not model:
        yield verify_folded_model(sample, folded)
    if is_deep:
        yield sample.report_skipped("the modules and the workbook", _TOO_LARGE)
        return
    has_gradients = backward and not model.unsupported_reasons
    if has_gradients:
        yield large_batches.verify_large_gradients(sample)
    if backward:
        yield from large_batches.verify_large_jacobians(sample)
    is_small = term_count + sum(map(count_elements, model.parameters)) <= _MAX_EXPORTED_TERMS
    is_small &= len(model.equations) <= _MAX_EQUATIONS_IN_ALL_STYLES
    yield from _verify_modules(sample, notation, has_gradients, is_small)
    yield _verify_workbook(sample, is_small)
    yield from edge_cases.verify_large_inputs(sample)
    if is_small and model.needs_exact_comparisons:
        yield edge_cases.verify_exact_decisions(sample)
        get_identifier = SymbolTable(notation, model).get_identifier
        yield from edge_cases.verify_snapping_listings(sample, notation.layout, get_identifier)


def _select_notations(model: Model, notation: Notation) -> list[Notation]:
    """An absorbed bias changes the equations, so that notation is run for more networks."""
    is_shallow = len(model.equations) <= _MAX_EQUATIONS_IN_ALL_NOTATIONS
    presets = (n for n in NOTATION_PRESETS.values() if is_shallow or n.absorbed)
    return [notation, *(preset for preset in presets if preset != notation)]


def _verify_modules(
    sample: Sample, notation: Notation, backward: bool, is_small: bool
) -> Iterator[Comparison]:
    """Yield one comparison for each function: its first failure, or else the total."""
    model = sample.model
    notations = _select_notations(model, notation) if is_small else [notation]
    styles = [s for s in LISTING_STYLES if (is_small or s == "batch") and can_execute(model, s)]
    if not styles:
        yield sample.report_skipped("the modules", _TOO_LARGE)
    notation_count = format_count(len(notations), "notation")
    results = []
    for selected in notations:
        lesson = Lesson(model, NotesOptions(selected, backward=backward))
        for style in styles:
            source = generate_module_source(lesson, style, "numpy")
            name = f"the {style} module in the notation {selected.name}"
            results.append(verify_module(sample, name, source, backward))
    for function_name, comparisons in zip(FUNCTION_NAMES, zip(*results, strict=True), strict=False):
        compared = [comparison for comparison in comparisons if comparison.value_count]
        failures = [comparison for comparison in comparisons if comparison.failure]
        if failures or len(compared) < 2:
            yield (failures or compared or comparisons)[0]
            continue
        yield replace(
            compared[0],
            subject=f"{function_name} of {len(compared)} modules in {notation_count}",
            value_count=sum(comparison.value_count for comparison in compared),
            max_difference=max(comparison.max_difference or 0 for comparison in compared),
        )


def _verify_workbook(sample: Sample, is_small: bool) -> Comparison:
    from chalknet.export.workbook.builder import build_and_compare_workbook
    from chalknet.export.workbook.plan import WorkbookPlan

    formula_count = sum(count_elements(equation.tensor) for equation in sample.model.equations)
    reason = _TOO_LARGE
    if not find_spec("xlsxwriter"):
        reason = "the extra xlsx is not installed"
    elif is_small and formula_count <= _MAX_WORKBOOK_FORMULAS:
        try:
            return build_and_compare_workbook(WorkbookPlan(sample.model), sample)[1]
        except ChalknetError as error:
            reason = str(error).partition(". ")[0]
    return sample.report_skipped("the workbook's formulas", reason)
