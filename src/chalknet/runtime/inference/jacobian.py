"""Numeric evaluation of a network's Jacobian."""

from __future__ import annotations

import numpy as np

from chalknet import limits
from chalknet.errors import ChalknetError
from chalknet.ir.equations import Equations, eliminate_dead_code, get_free_tensors
from chalknet.ir.roles import Role
from chalknet.ir.tensors import Tensor
from chalknet.model.data.named_values import pack_results
from chalknet.model.model import Model
from chalknet.model.node import count_elements
from chalknet.passes.differentiation.training import derive_vjp, get_output_cotangent
from chalknet.passes.numerics.executed_form import get_executed_forward
from chalknet.runtime.execution.backends import Array, Backend
from chalknet.runtime.execution.batch import Batch
from chalknet.runtime.execution.executor import Executor
from chalknet.runtime.execution.inputs import parse_model_inputs
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.ties.tie_resolution import TieResolver


def select_output_equations(model: Model, output: Tensor) -> tuple[Equations, list[Tensor]]:
    """Return the equations that lead to `output`, and the continuous inputs that they read."""
    equations = eliminate_dead_code(get_executed_forward(model), [output.id])
    inputs = (tensor for tensor in model.input_tensors if tensor in get_free_tensors(equations))
    return equations, [tensor for tensor in inputs if not model.get_vocabulary_size(tensor)]


class JacobianEvaluator:
    """A Jacobian has the axes of the output, then those of the input.

    Several outputs give a tuple, and so do several inputs, within it. Token ids give None.
    """

    def __init__(self, forward_pass: ForwardPass) -> None:
        self.model = model = forward_pass.model
        model.require_jacobian()
        if all(map(model.get_vocabulary_size, model.input_tensors)):
            raise ChalknetError(
                "the inputs are token ids, which are discrete, so there is no Jacobian."
            )
        self._outputs = [_OutputJacobians(forward_pass, t) for t in model.output_tensors]

    def __call__(self, data: object) -> Array:
        results = self.compute_blocks(data)
        return pack_results(list(map(pack_results, results)))

    def get_max_block_rows(self, backend: Backend) -> int:
        """Return the batch size above which every output's Jacobian is computed in blocks."""
        return max(output.get_block_rows(backend) for output in self._outputs)

    def compute_blocks(self, data: object) -> list[list[Array | None]]:
        """Return the Jacobian of each output by each input."""
        inputs = parse_model_inputs(data, self.model)
        batch, rows = inputs.to_batch(), 0 if inputs.row_count is None else slice(None)
        return [
            [jacobians[t.id][rows] if t.id in jacobians else None for t in self.model.input_tensors]
            for jacobians in (output(batch) for output in self._outputs)
        ]


class _OutputJacobians:
    """Each entry of the output, for each example, is one row of a vector-Jacobian product."""

    def __init__(self, forward_pass: ForwardPass, output: Tensor) -> None:
        self._forward_pass = forward_pass
        self._output = output
        model = forward_pass.model
        self._inputs = [t for t in model.input_tensors if not model.get_vocabulary_size(t)]
        forward, variables = select_output_equations(model, output)
        equations = derive_vjp(forward, variables)
        self._tie_resolver = TieResolver(model, forward_pass.executor, equations)
        equations = self._tie_resolver.adapt_backward_equations()
        self._executor = Executor(equations, model.require_values())
        defined_ids = {equation.tensor.id for equation in equations}
        gradient_ids = {t.id: t.derive_tensor(Role.GRADIENT).id for t in variables}
        #: By input id. The Jacobian by any other input is 0.
        self._result_ids = {
            key: value for key, value in gradient_ids.items() if value in defined_ids
        }
        self._cotangent_id = get_output_cotangent(forward).id
        self._operand_ids = [key for key in self._executor.input_ids if key != self._cotangent_id]
        self._output_count = count_elements(output)
        self._elements_per_example = self._output_count * max(model.sizes)
        limits.JACOBIAN_ELEMENTS.enforce(self._elements_per_example)

    def get_block_rows(self, backend: Backend) -> int:
        return int(max(1, 4 * backend.block_size // self._elements_per_example))

    def __call__(self, batch: Batch) -> dict[str, Array]:
        """Return the Jacobians by input id."""
        output, xp = self._output, batch.backend.module
        with np.errstate(over="ignore"):  # In a result that the executed form has left unread.
            trace = batch.floats | self._forward_pass.compute_batch_trace(batch, self._tie_resolver)
        jacobians = {
            tensor.id: xp.zeros((batch.row_count, *output.shape, *tensor.shape), batch.dtype)
            for tensor in self._inputs
        }
        block_rows = self.get_block_rows(batch.backend)
        identity = xp.eye(self._output_count, dtype=batch.dtype)
        with np.errstate(over="ignore"):
            for start in range(0, batch.row_count if self._result_ids else 0, block_rows):
                rows = slice(start, start + block_rows)
                inputs = {
                    key: xp.repeat(trace[key][rows], self._output_count, 0)
                    for key in self._operand_ids
                }
                cotangents = xp.tile(identity, (len(trace[output.id][rows]), 1))
                inputs[self._cotangent_id] = cotangents.reshape(-1, *output.shape)
                blocks = self._executor(inputs, list(self._result_ids.values()))
                for key, result_id in self._result_ids.items():
                    jacobians[key][rows] = blocks[result_id].reshape(jacobians[key][rows].shape)
        # A piecewise derivative, such as ReLU's, is a number even at NaN.
        for array in jacobians.values():
            array[xp.isnan(trace[output.id])] = np.nan
        return jacobians
