"""Define a neural network once; get its equations, and code that is checked against them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chalknet.errors import ChalknetError as ChalknetError
    from chalknet.errors import CheckFailed as CheckFailed
    from chalknet.model.data.examples import Example as Example
    from chalknet.model.layers import *  # noqa: F403
    from chalknet.model.scaling import Scaling as Scaling
    from chalknet.network import Network as Network
    from chalknet.network import load as load

# Loaded on first use, so that `chalknet --help` imports neither SymPy nor NumPy.
_MODULES_BY_NAME = {
    "ChalknetError": "errors",
    "CheckFailed": "errors",
    "Example": "model.data.examples",
    "Network": "network",
    "Scaling": "model.scaling",
    "load": "network",
}


def _load_layer_classes() -> dict[str, type]:
    layers = import_module("chalknet.model.layers").LAYERS
    return {layer.__name__: layer for layer in layers.values()}


def __getattr__(name: str) -> Any:
    if name in _MODULES_BY_NAME:
        return getattr(import_module(f"chalknet.{_MODULES_BY_NAME[name]}"), name)
    if name == "__all__":
        return __dir__()
    # `from chalknet import limits` calls this first, and must not load the layers.
    if name[:1].isupper() and name in _load_layer_classes():
        return _load_layer_classes()[name]
    raise AttributeError(f"module 'chalknet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULES_BY_NAME, *_load_layer_classes()]
