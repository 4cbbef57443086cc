"""A calling convention for a torch module, and the isolation of a call from torch's state."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.overrides import BaseTorchFunctionMode

from chalknet import limits
from chalknet.importers.batching import run_in_batches
from chalknet.importers.import_errors import translate_failure
from chalknet.importers.pytorch.dataflow import find_tensors
from chalknet.model.data.values import Floats


@dataclass(frozen=True)
class ModuleCall:
    """Calls `module` with examples of `shape`, in batches or one at a time."""

    module: torch.nn.Module
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_batched: bool
    #: Whether the examples are token ids.
    has_token_inputs: bool

    def __call__(self, batch: torch.Tensor) -> object:
        is_attention = type(self.module).forward is nn.MultiheadAttention.forward
        return self.module(batch, batch, batch) if is_attention else self.module(batch)

    def to_input_tensor(self, values: Floats | torch.Tensor) -> torch.Tensor:
        dtype = torch.long if self.has_token_inputs else self.dtype
        return torch.as_tensor(values).to(dtype, copy=True).reshape(-1, *self.shape)

    def create_sample_batches(self) -> list[torch.Tensor]:
        limits.TENSOR_SIZE.enforce(math.prod(self.shape))
        sizes = (2, 3) if self.is_batched else (1, 1)
        return [self.to_input_tensor(torch.rand(size, *self.shape)) for size in sizes]

    def copy_module(self) -> ModuleCall:
        """Return the same call on a copy, so that state from one analysis can't affect the next."""
        return replace(self, module=deep_copy_module(self.module))

    def find_call_error(self) -> Exception | None:
        samples = self.create_sample_batches()
        try:
            for sample in samples:
                self(sample)
        except Exception as error:  # The user's forward may raise anything.
            return error
        return None

    def predict_outputs(self, inputs: Floats) -> Floats:
        def predict_batch(batch: Floats) -> ArrayLike:
            (output,) = find_tensors(get_main_output(self(self.to_input_tensor(batch))))
            return output.detach().numpy()

        # Any active mode disables the transformer's fused path, which ignores GELU's `approximate`.
        with isolate_torch_state(), BaseTorchFunctionMode():
            return run_in_batches(predict_batch, inputs, None if self.is_batched else 1)


def get_main_output(result: object) -> object:
    """Drop the states or attention weights that torch's layers return after their output."""
    return result[0] if type(result) is tuple and result else result


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Disable autograd, autocast and warnings, and restore the random state on exit."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def deep_copy_module(module: torch.nn.Module) -> torch.nn.Module:
    # Pruning, weight_norm and stored activations keep results of autograd, which deepcopy refuses.
    tensors = find_tensors([vars(part) for part in module.modules()])
    memo = {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf}
    with translate_failure("can't be copied", "Remove that attribute, or export to ONNX."):
        return copy.deepcopy(module, memo)
