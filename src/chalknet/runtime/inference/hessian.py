"""Numeric evaluation of a network's Hessian and Laplacian, in forward mode over reverse mode."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.ir.equations import eliminate_dead_code
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.named_values import pack_results
from chalknet.model.node import count_elements
from chalknet.passes.differentiation.forward_mode import derive_hvp
from chalknet.passes.differentiation.training import derive_vjp, get_output_cotangent
from chalknet.runtime.execution.backends import Array
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.execution.inputs import parse_model_inputs
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.inference.jacobian import select_output_equations
from chalknet.runtime.ties.tie_resolution import TieResolver


class HessianEvaluator:
    """A Hessian has the axes of the output, then those of two inputs.

    Several outputs give a tuple, and several inputs a tuple of tuples within it. Token ids give
    None. A Laplacian has the axes of the output, and sums over all other inputs.
    """

    def __init__(self, forward_pass: ForwardPass) -> None:
        self.model = model = forward_pass.model
        model.require_jacobian()
        inputs = [t for t in model.input_tensors if not model.get_vocabulary_size(t)]
        if not inputs:
            raise ChalknetError(
                "the inputs are token ids, which are discrete, so there is no Hessian."
            )
        offsets = list(accumulate(map(count_elements, inputs), initial=0))
        self._direction_count = offsets[-1]
        #: The range of each input among the entries of all.
        self._ranges = dict(zip(inputs, (slice(*ends) for ends in pairwise(offsets)), strict=True))
        self._products = [
            _HessianVectorProducts(forward_pass, output, self._ranges)
            for output in model.output_tensors
        ]

    def compute_hessians(self, data: object) -> Array:
        inputs = parse_model_inputs(data, self.model)
        batch, size = inputs.to_batch(), self._direction_count
        leading = () if inputs.row_count is None else (batch.row_count,)
        results = []
        for products in self._products:
            shape = (batch.row_count, products.pair_count, size)
            limits.HESSIAN_ELEMENTS.enforce(batch.row_count * products.pair_count * size)
            hessians = batch.backend.module.empty(shape, batch.dtype)
            for block in products.compute_blocks(batch):
                hessians[block.rows, block.pairs] = block.values.transpose(1, 0, 2)
            hessians = hessians.reshape(*leading, *products.output.shape, size, size)
            results.append(self._split_by_inputs(hessians))
        return pack_results(results)

    def _split_by_inputs(self, hessians: Array) -> Array:
        def select_block(first: Tensor, second: Tensor) -> Array | None:
            if first not in self._ranges or second not in self._ranges:
                return None
            block = hessians[..., self._ranges[first], self._ranges[second]]
            return block.reshape((*hessians.shape[:-2], *first.shape, *second.shape))

        inputs = self.model.input_tensors
        return pack_results([pack_results([select_block(u, v) for v in inputs]) for u in inputs])

    def compute_laplacians(self, data: object) -> Array:
        inputs = parse_model_inputs(data, self.model)
        batch, size = inputs.to_batch(), self._direction_count
        xp = batch.backend.module
        leading = () if inputs.row_count is None else (batch.row_count,)
        results = []
        for products in self._products:
            limits.HESSIAN_ELEMENTS.enforce(products.pair_count * size)
            diagonals = xp.empty((batch.row_count, products.pair_count), batch.dtype)
            for block in products.compute_blocks(batch):
                pairs = xp.arange(block.pairs.start, block.pairs.stop)
                values = block.values[pairs - block.pairs.start, :, pairs % size]
                diagonals[block.rows, block.pairs] = values.T
            results.append(diagonals.reshape(*leading, *products.output.shape, size).sum(-1))
        return pack_results(results)


class _Block(NamedTuple):
    rows: slice
    #: A pair is an entry of the output and an entry of the inputs, counted in row-major order.
    pairs: slice
    #: By pair, example and entry of the inputs.
    values: Array


class _HessianVectorProducts:
    """Each pair of an output entry and a direction, for each example, is one row of a batch."""

    def __init__(
        self, forward_pass: ForwardPass, output: Tensor, ranges: dict[Tensor, slice]
    ) -> None:
        self._forward_pass = forward_pass
        self.output = output
        self._ranges = ranges
        model = forward_pass.model
        self._direction_count = sum(map(count_elements, ranges))
        self.pair_count = count_elements(output) * self._direction_count
        forward, variables = select_output_equations(model, output)
        vjp = derive_vjp(forward, variables)
        self._tie_resolver = TieResolver(model, forward_pass.executor, vjp)
        equations = derive_hvp(forward, self._tie_resolver.adapt_backward_equations(), variables)
        defined_ids = {equation.tensor.id for equation in equations}
        product_ids = {
            x: x.derive_tensor(Role.GRADIENT).derive_tensor(Role.TANGENT).id for x in variables
        }
        #: By input. The Hessian's columns of any other input are 0.
        self._result_ids = {x: key for x, key in product_ids.items() if key in defined_ids}
        # The resolver's argmaxes decide ties, so they replace those of the tangents.
        resolved = self._tie_resolver.decisions.pools
        equations = tuple(equation for equation in equations if equation.tensor not in resolved)
        equations = eliminate_dead_code(equations, self._result_ids.values())
        self._executor = Executor(equations, model.require_values())
        self._cotangent_id = get_output_cotangent(forward).id
        self._max_tensor_size = max(count_elements(e.tensor) for e in (*forward, *equations))

    def compute_blocks(self, batch: Batch) -> Iterator[_Block]:
        """Few examples share a block with several pairs, and many are split to fit the cache."""
        trace = batch.floats | self._forward_pass.compute_batch_trace(batch, self._tie_resolver)
        block_rows = max(1, batch.backend.block_size // self._max_tensor_size)
        pairs_per_block = max(1, block_rows // max(1, batch.row_count))
        for row in range(0, batch.row_count, block_rows):
            rows = slice(row, row + block_rows)
            arrays = {key: array[rows] for key, array in trace.items()}
            for pair in range(0, self.pair_count, pairs_per_block):
                pairs = slice(pair, min(self.pair_count, pair + pairs_per_block))
                yield _Block(rows, pairs, self._compute_products(batch, arrays, pairs))

    def _compute_products(self, batch: Batch, trace: dict[str, Array], pairs: slice) -> Array:
        xp, output = batch.backend.module, trace[self.output.id]
        entries, directions = divmod(xp.arange(pairs.start, pairs.stop), self._direction_count)
        shape = (len(entries), len(output))
        products = xp.zeros((*shape, self._direction_count), batch.dtype)

        def build_one_hot(positions: Array, tensor: Tensor) -> Array:
            rows = positions[:, None] == xp.arange(count_elements(tensor))
            return xp.repeat(rows.astype(batch.dtype), len(output), 0).reshape((-1, *tensor.shape))

        if self._result_ids:
            inputs = {self._cotangent_id: build_one_hot(entries, self.output)}
            for x, columns in self._ranges.items():
                tangent_id = x.derive_tensor(Role.TANGENT).id
                inputs[tangent_id] = build_one_hot(directions - columns.start, x)
            for key in set(self._executor.input_ids) - inputs.keys():
                copies = [trace[key]] * len(entries)
                inputs[key] = xp.concatenate(copies) if len(copies) > 1 else trace[key]
            with np.errstate(over="ignore"):
                results = self._executor(inputs, list(self._result_ids.values()))
            for x, key in self._result_ids.items():
                products[..., self._ranges[x]] = results[key].reshape(*shape, -1)
        # A piecewise derivative, such as ReLU's, is a number even at NaN.
        products[xp.isnan(output.reshape(len(output), -1)[:, entries]).T] = np.nan
        return products
