"""The paths of the runtime that only a large batch takes, at the sizes where they start.

A batch repeats the sample's rows in random order, so that every row of the result is known.
"""

from __future__ import annotations

import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from chalknet.errors import ChalknetError, format_count
from chalknet.model.model import Model
from chalknet.passes.unroll import count_equation_terms
from chalknet.runtime.execution.backends import Array, Backend, load_backend
from chalknet.runtime.inference.blocked_execution import MIN_THREADED_BLOCKS, get_thread_count
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.jacobian import JacobianEvaluator
from chalknet.verification.artifacts.sample import NamedArrays, NanFilledForwardPass, Sample
from chalknet.verification.report import Comparison

#: The most terms and the most array entries in one batch.
_MAX_BATCH_TERMS = 500_000_000
_MAX_BATCH_ELEMENTS = 5_000_000
#: The kernel of ReLU changes at 512 entries, which a layer of one unit reaches at as many rows.
_GRADIENT_ROW_COUNT = 513


class _SmallBlockForwardPass(NanFilledForwardPass):
    """For a network whose true blocks exceed the budget."""

    def get_block_rows(self, row_count: int, backend: Backend, dtype: DTypeLike) -> int:
        return 2


def _draw_row_indices(sample: Sample, row_count: int) -> Array:
    random_bytes = random.Random(0).randbytes(row_count)
    return np.frombuffer(random_bytes, np.uint8) % sample.row_count


def _get_max_row_count(model: Model) -> int:
    term_count = sum(map(count_equation_terms, model.equations))
    return int(min(_MAX_BATCH_TERMS // term_count, _MAX_BATCH_ELEMENTS // sum(model.sizes)))


def _find_first_row_count(forward: ForwardPass, backend: Backend, block_count: int) -> int:
    """Return the smallest batch size with `block_count` full blocks and a partial one."""
    row_count = 0
    while row_count <= (rows := block_count * forward.get_block_rows(row_count, backend, float)):
        row_count = rows + 1
    return row_count


def verify_large_predictions(sample: Sample, backend: Backend) -> Iterator[Comparison]:
    is_threaded = sample.forward.uses_threads and backend.module is np
    max_row_count = _get_max_row_count(sample.model)
    for block_count in (1, MIN_THREADED_BLOCKS) if is_threaded else (1,):
        forward = sample.forward
        if _find_first_row_count(forward, backend, block_count) > max_row_count:
            forward = _SmallBlockForwardPass(sample.model)
        row_count = _find_first_row_count(forward, backend, block_count)
        block_rows = forward.get_block_rows(row_count, backend, float)
        subject = f"net(X) for {row_count:,} examples in blocks of {block_rows:,}"
        if block_count > 1:
            subject += f" on {format_count(get_thread_count(), 'thread')}"
        yield _compare_predictions(sample, subject, forward, backend, row_count)


def _compare_predictions(
    sample: Sample, subject: str, forward: ForwardPass, backend: Backend, row_count: int
) -> Comparison:
    indices = _draw_row_indices(sample, row_count)

    def predict_batch() -> NamedArrays:
        results = forward(*(backend.module.asarray(x[indices]) for x in sample.inputs))
        return {key: backend.to_host(x) for key, x in sample.name_outputs(results).items()}

    return sample.compare_results(
        subject, predict_batch, lambda s: {key: x[indices] for key, x in s.outputs.items()}
    )


def verify_large_gradients(sample: Sample) -> Comparison:
    """Repeating a batch changes neither its mean loss nor that loss's gradients."""
    inputs, targets = sample.training_batch
    row_count = min(_GRADIENT_ROW_COUNT, _get_max_row_count(sample.model) // 3)
    repeat_count = max(2, -(-row_count // len(inputs[0])))
    indices = np.tile(np.arange(len(inputs[0])), repeat_count)

    def get_expected(reference: Sample) -> NamedArrays:
        if not sample.model.has_circuit:
            return reference.gradients
        return {key: x[indices] if np.ndim(x) else x for key, x in reference.gradients.items()}

    return sample.compare_results(
        f"net.gradients for {len(indices):,} examples",
        lambda: sample.compute_gradients(
            [x[indices] for x in inputs], [y[indices] for y in targets]
        ),
        get_expected,
    )


def verify_large_jacobians(sample: Sample) -> Iterator[Comparison]:
    try:
        evaluator = JacobianEvaluator(sample.forward)
    except ChalknetError:  # The network has no Jacobian.
        return
    model = sample.model
    row_count = evaluator.get_max_block_rows(load_backend("numpy")) + 1
    subject = f"net.jacobian for {row_count:,} examples in blocks"
    output_count = sum(int(np.prod(tensor.shape)) for tensor in model.output_tensors)
    if 3 * output_count * (row_count + sample.row_count) > _get_max_row_count(model):
        yield sample.report_skipped(subject, "the network is too large")
        return
    indices = _draw_row_indices(sample, row_count)

    def compute_jacobians(reference: Sample, rows: Array) -> NamedArrays:
        run = evaluator if reference is sample else JacobianEvaluator(reference.forward)
        inputs = [x[rows] for x in reference.inputs]
        blocks = run.compute_blocks(inputs if inputs[1:] else inputs[0])
        return {
            f"d{output.id}/d{x.id}": block
            for output, row in zip(model.output_tensors, blocks, strict=True)
            for x, block in zip(model.input_tensors, row, strict=True)
            if block is not None
        }

    yield sample.compare_results(
        subject,
        lambda: compute_jacobians(sample, indices),
        lambda s: {key: x[indices] for key, x in compute_jacobians(s, slice(None)).items()},
    )
