"""A common interface to NumPy and CuPy. An array's type selects its back end."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chalknet.codegen.array_printer import SPECIAL_FUNCTIONS
from chalknet.errors import ChalknetError, build_unknown_name_error, import_extra

#: A NumPy or CuPy array.
Array = Any

BACKEND_NAMES = ("numpy", "cupy")


@dataclass(frozen=True)
class Backend:
    module: ModuleType
    #: How many of a layer's outputs to compute at once: what fits the cache, or fills the GPU.
    block_size: int

    def to_host(self, array: Array) -> Array:
        return array if self.module is np else array.get()

    def to_device(self, array: Array, dtype: DTypeLike) -> Array:
        """Convert a parameter. BLAS reads a cached matrix faster if it is 64-byte aligned."""
        if self.module is not np or not 1 << 12 <= array.size <= 1 << 20:
            return self.module.asarray(array, dtype)
        buffer = np.empty(array.size + 16, dtype)
        start = -buffer.ctypes.data % 64 // buffer.itemsize
        aligned = buffer[start : start + array.size].reshape(array.shape)
        aligned[...] = array
        return aligned

    def get_function(self, name: str) -> Callable[..., Array]:
        if name not in SPECIAL_FUNCTIONS:
            function: Callable[..., Array] = getattr(self.module, name)
        elif self.module is not np:
            function = getattr(import_module("cupyx.scipy.special"), name)
        else:
            function = _create_special_function(name)
        return function


def _create_special_function(name: str) -> Callable[[Array], Array]:
    """Vectorize `math`'s function. SciPy's is faster, but worth its import only on large arrays."""
    vectorized = np.frompyfunc(getattr(math, name), 1, 1)
    has_scipy = find_spec("scipy") is not None

    def evaluate(z: Array) -> Array:
        if has_scipy and z.size > 64:
            return getattr(import_module("scipy.special"), name)(z)
        return vectorized(z).astype(z.dtype)

    return evaluate


@cache
def load_backend(name: str) -> Backend:
    if name not in BACKEND_NAMES:
        raise build_unknown_name_error("back end", name, BACKEND_NAMES)
    if name == "numpy":
        return Backend(np, 1 << 15)
    try:
        cupy = import_extra("cupy", "the CuPy back end", "cupy-cuda12")
    except ChalknetError as error:
        raise ChalknetError(f"{error} For CUDA 13, install '.[cupy-cuda13]' instead.") from error
    try:
        is_available = cupy.is_available()
    except RuntimeError:  # CuPy 13 raises where there is no driver, or too old a one.
        is_available = False
    if not is_available:
        raise ChalknetError(
            "CuPy finds no GPU with a driver for its CUDA version. Install the extra that matches "
            "the driver (cupy-cuda12 or cupy-cuda13), or use --backend numpy."
        )
    return Backend(cupy, 1 << 26)


def get_array_backend(array: object) -> Backend:
    return load_backend("cupy" if type(array).__module__.partition(".")[0] == "cupy" else "numpy")
