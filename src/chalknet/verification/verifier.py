"""The checks of the forward pass: matrix forms and code against the per-neuron equations."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from chalknet.codegen.expression_printer import IdentifierFunction
from chalknet.codegen.listing import LISTING_STYLES, Listing
from chalknet.interpreter.arbitrary_precision import UndefinedValueError, get_interpreter
from chalknet.ir.equations import Equation, Equations, get_free_tensors
from chalknet.ir.layout import Layout
from chalknet.ir.nodes import find_nodes
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Entry, Tensor
from chalknet.model.data.examples import ExampleValues, stack_examples
from chalknet.model.data.named_values import bind_values, join_values, list_values, map_values
from chalknet.model.data.values import ExactArray
from chalknet.model.import_source import ImportSource
from chalknet.model.model import Model
from chalknet.model.structure import has_only_unitwise_layers, is_dense, is_unitwise
from chalknet.model.training.losses import LOSSES
from chalknet.passes.batch import is_batch_invariant
from chalknet.passes.matrix_forms.forms import Forms
from chalknet.passes.numerics.executed_form import get_listing_forms
from chalknet.passes.textbook.representative_layers import (
    find_representative_layers,
    inline_intermediates,
)
from chalknet.runtime.execution.backends import Array, Backend
from chalknet.runtime.execution.compiled_program import RUNTIME_LAYOUT
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.verification.closed_forms import verify_closed_forms
from chalknet.verification.numeric_comparison import NumericComparator
from chalknet.verification.report import Comparison
from chalknet.verification.symbolic_comparison import (
    ReferenceEquations,
    compare_expansion,
    verify_convolution_lowerings,
)
from chalknet.verification.synthetic_inputs import (
    VALUE_RANGES,
    AxisSizes,
    ValueRange,
    generate_random_values,
    generate_token_ids,
    has_restricted_domain,
)

#: How many of the user's examples the check runs.
MAX_VERIFIED_EXAMPLES = 4


@dataclass
class Verifier:
    model: Model
    layout: Layout
    get_identifier: IdentifierFunction
    backend: Backend
    source: ImportSource | None
    #: Whether `model` is the result of `reduce_depth` on a deeper one.
    is_depth_reduced: bool = False
    #: Whether to skip the comparisons that don't depend on the notation.
    is_notation_only: bool = False

    @property
    def _equations_with_losses(self) -> Equations:
        """A loss formula may have axes and a domain of its own."""
        terms = (term for term in self.model.loss_terms if term.text not in LOSSES)
        return (*self.model.equations, *(e for term in terms for e in term.equations))

    @cached_property
    def sizes(self) -> AxisSizes:
        equations = self._equations_with_losses
        # An input that cancels is in no equation, but its gradient has its axes.
        operands = get_free_tensors(equations)
        unread = (x.get_generic_entry() for x in self.model.input_tensors if x not in operands)
        equations += tuple(Equation(entry, entry) for entry in unread)
        return AxisSizes(equations, 2, is_depth_reduced=self.is_depth_reduced)

    def verify_forward_pass(self) -> Iterator[Comparison]:
        forms = Forms(self.model.equations, self.layout)
        yield from self._verify_unitwise_forms(forms)
        yield from self.verify_expansions(forms, "")
        yield from self.verify_generated_code(get_listing_forms(self.model, forms), "")
        yield from self._verify_representative_layers()
        dense_nodes = filter(is_dense, self.model.nodes)
        biased_node = next((node for node in dense_nodes if node.find_tensor(Role.BIAS)), None)
        if biased_node and not self.layout.absorbed:
            absorbed = Forms(biased_node.equations[:1], replace(self.layout, absorbed=True))
            yield self.verify_matrix_form("the bias absorbed", absorbed)
        yield from verify_closed_forms(self.model, self.layout, self.sizes, self.generate_operands)

    def _verify_unitwise_forms(self, forms: Forms) -> Iterator[Comparison]:
        """Verify the dot products and the loop over examples, which only unitwise layers have."""
        if not has_only_unitwise_layers(self.model):
            nodes = filter(is_unitwise, self.model.nodes)
            forms = Forms(tuple(e for node in nodes for e in node.equations), self.layout)
        if forms.source:
            reference = ReferenceEquations(forms, self.sizes)
            yield compare_expansion("dot products", forms.dot_products, reference)
            yield compare_expansion("the loop over examples", forms.per_example_vectors, reference)

    def _verify_representative_layers(self) -> Iterator[Comparison]:
        """Verify the additional forms that the notes print for one layer of each kind."""
        for kind, node in find_representative_layers(self.model).items():
            if kind == "convolution":
                yield from verify_convolution_lowerings(node, self.sizes)
            elif (inlined := inline_intermediates(node)) != node.equations:
                yield self.verify_matrix_form(f"{kind} in short", Forms(inlined, self.layout))

    def verify_matrix_form(self, subject: str, forms: Forms, start: int = 0) -> Comparison:
        """Verify the single-example matrix equations from index `start` on."""
        reference = ReferenceEquations(forms, self.sizes)
        return compare_expansion(subject, forms.vectors[start:], reference)

    def verify_expansions(self, forms: Forms, prefix: str) -> Iterator[Comparison]:
        reference = ReferenceEquations(forms, self.sizes)
        yield compare_expansion(f"{prefix}matrix form", forms.vectors, reference)
        yield compare_expansion(f"{prefix}batch form", forms.matrices, reference)

    def generate_operands(
        self, equations: Equations, is_batched: bool = False
    ) -> dict[str, ExactArray]:
        """Return random values, which unlike the user's are neither symmetric nor saturating."""
        return self._draw_operands(equations, is_batched, self._domain[0])

    def _draw_operands(
        self, equations: Equations, is_batched: bool, value_range: ValueRange
    ) -> dict[str, ExactArray]:
        operands = {}
        distributions = {term.target for term in self.model.loss_terms if term.needs_distribution}
        # Equations that read nothing, such as f = x − x, still need an input for the batch size.
        for tensor in get_free_tensors(equations) or self.model.input_tensors:
            shape = self.sizes.get_shape(tensor)
            if is_batched and not is_batch_invariant(tensor):
                shape = (self.sizes.lengths["m"], *shape)
            is_positive = value_range.is_positive or not tensor.axes
            scale = 1 if tensor.role is Role.TARGET else value_range.scale
            values = generate_random_values(tensor.id, shape, is_positive, scale)
            if tensor.role is Role.INPUT and self.model.get_vocabulary_size(tensor):
                values = generate_token_ids(shape, self._count_token_ids(tensor))
            elif tensor in distributions:
                values = ExactArray(_to_distribution(values.floats))
            elif tensor.role is Role.TARGET:
                values = ExactArray(abs(values.floats))
            operands[tensor.id] = values
        return operands

    def _count_token_ids(self, ids: Tensor) -> int:
        """Return the reduced length of the shortest axis that `ids` are subscripts of."""
        entries = (entry for e in self.model.equations for entry in find_nodes(e.value, Entry))
        return min(
            len(self.sizes(axis))
            for entry in entries
            for subscript, axis in zip(entry.subscripts, entry.tensor.axes, strict=True)
            if isinstance(subscript, Entry) and subscript.tensor == ids
        )

    @cached_property
    def _domain(self) -> tuple[ValueRange, bool]:
        """The range of drawn values on which most results are defined, and whether all are."""
        ranges = VALUE_RANGES[1:] if self._needs_positive_values else VALUE_RANGES
        equations = self._equations_with_losses
        if not any(map(has_restricted_domain, equations)):
            return ranges[0], True
        executor = Executor(equations, {}, self.sizes.get_axis_lengths(equations))

        @cache
        def count_undefined(value_range: ValueRange) -> int:
            operands = self._draw_operands(equations, True, value_range)
            floats = {key: values.floats for key, values in operands.items()}
            try:
                with np.errstate(all="ignore"):
                    results = executor(floats, [equation.tensor.id for equation in equations])
            except UndefinedValueError:
                return sys.maxsize
            return sum(int((~np.isfinite(array)).sum()) for array in results.values())

        defined = (value_range for value_range in ranges if not count_undefined(value_range))
        best = next(defined, None) or min(ranges, key=count_undefined)
        return best, not count_undefined(best)

    @cached_property
    def _needs_positive_values(self) -> bool:
        """Whether an activation, such as log(z), is undefined for negative arguments."""
        try:
            for function in self.model.functions:
                if function.is_custom:
                    get_interpreter().evaluate_formula(function.formula, Fraction(-7, 3))
        except UndefinedValueError:
            return True
        return False

    def verify_generated_code(
        self, forms: Forms, prefix: str, with_listings: bool = True
    ) -> Iterator[Comparison]:
        """Run the code at the reduced sizes, since its source doesn't depend on them."""
        comparator = NumericComparator(forms, self.sizes, self.sizes.random_scope)
        lengths = self.sizes.get_axis_lengths(forms.source)
        executor = Executor(forms.source, {}, lengths)
        if forms.layout == RUNTIME_LAYOUT:
            executor.forms = forms
        result_ids = [equation.tensor.id for equation in forms.source]
        for is_batched in (False, True) if with_listings else (True,):
            operands = self.generate_operands(forms.source, is_batched)
            floats = {name: array.floats for name, array in operands.items()}
            if not self.is_notation_only:
                arrays = {name: self.backend.module.asarray(a) for name, a in floats.items()}
                yield comparator.run_and_compare(
                    f"{prefix}lambdified code for {_describe_input(is_batched)}",
                    executor.forms.batch if is_batched else executor.forms.single,
                    operands,
                    partial(executor, arrays, result_ids, is_batched),
                )
            for style in LISTING_STYLES:
                # Python's `math` raises at the first undefined value, where NumPy returns NaN.
                can_run = style != "loops" or self._domain[1]
                if with_listings and (style == "batch") == is_batched and can_run:
                    listing = Listing(forms, style, self.get_identifier)
                    yield comparator.run_and_compare(
                        f"{prefix}{style} listing",
                        forms.batch if is_batched else forms.single,
                        operands,
                        partial(listing.execute_source, floats, lengths),
                    )

    def _select_inputs(self) -> tuple[ExampleValues, str]:
        """Return a batch of inputs, and its description."""
        if examples := self.model.examples[:MAX_VERIFIED_EXAMPLES]:
            return stack_examples(examples)[0], "its examples"
        arrays = list(map(self._generate_input_batch, self.model.input_tensors))
        return join_values(self.model.input_tensors_by_name, arrays), "drawn inputs"

    def _generate_input_batch(self, tensor: Tensor) -> ExactArray:
        shape = (2, *map(int, tensor.shape))
        if vocabulary_size := self.model.get_vocabulary_size(tensor):
            return generate_token_ids(shape, vocabulary_size)
        return generate_random_values(tensor.id, shape, *self._domain[0])

    def verify_predictions(self) -> Iterator[Comparison]:
        """Verify the code that `net(X)` runs, on the model's parameters and at its true sizes."""
        if not self.model.has_all_values or not self.model.has_numeric_sizes:
            return
        forward = ForwardPass(self.model)
        if self.source:
            from chalknet.verification.source_comparison import compare_with_source_model

            yield from compare_with_source_model(forward, self.source)
        batch, description = self._select_inputs()
        forms = forward.executor.forms
        sizes = AxisSizes(forms.source, list_values(batch)[0].shape[0], keep_true_sizes=True)
        scope = f"on the network's parameters and {description}"
        comparator = NumericComparator(forms, sizes, scope)
        parameters = self.model.require_values()

        def run_forward_pass(x: ExampleValues, dtype: str) -> dict[str, Array]:
            if dtype == "float64" and any(array.fractions for array in list_values(x)):
                return forward.compute_trace(x)
            floats = map_values(lambda array: self.backend.module.asarray(array.floats, dtype), x)
            output_ids = [tensor.id for tensor in self.model.output_tensors]
            outputs = forward(floats) if output_ids[1:] else [forward(floats)]
            return forward.compute_trace(floats) | dict(zip(output_ids, outputs, strict=True))

        cases = [(False, "float64"), (True, "float64")]
        if all(map(_fits_float32, (*list_values(batch), *parameters.values()))):
            cases.append((True, "float32"))
        for is_batched, dtype in cases:
            x = batch if is_batched else map_values(lambda array: array.split_rows()[0], batch)
            yield comparator.run_and_compare(
                f"net(X) for {_describe_input(is_batched)} in {dtype}",
                forms.batch if is_batched else forms.single,
                parameters | bind_values(self.model.input_tensors, x),
                partial(run_forward_pass, x, dtype),
            )


def _describe_input(is_batched: bool) -> str:
    return "a batch" if is_batched else "one example"


def _fits_float32(values: ExactArray) -> bool:
    magnitudes = abs(values.floats[values.floats != 0])
    return bool(not magnitudes.size or (magnitudes.min() > 1e-18 and magnitudes.max() < 1e18))


def _to_distribution(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return positive decimals whose sum along the last axis is exactly 1."""
    unit_count = array.shape[-1]
    if unit_count == 1:
        return np.ones_like(array)
    rest = np.round(abs(array[..., 1:]) / unit_count, 4)
    return np.concatenate([np.round(1 - rest.sum(-1, keepdims=True), 4), rest], -1)
