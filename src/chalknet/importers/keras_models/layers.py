"""Converters of Keras layers at inference, from their saved configs and variables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chalknet.errors import ChalknetError, quote_value
from chalknet.importers.import_errors import build_unsupported_error
from chalknet.importers.tracing import formulas, image_operations
from chalknet.importers.tracing.formulas import find_parameterless_formula, format_leaky_relu
from chalknet.importers.tracing.image_operations import Reduction
from chalknet.importers.tracing.steps import Array
from chalknet.importers.tracing.traced_tensor import TracedTensor

KerasConfig = dict[str, Any]

#: The activation "leaky_relu" has negative_slope=0.2, whereas the layer's default is 0.3.
_ACTIVATION_FORMULAS = {
    "linear": "z",
    "leaky_relu": format_leaky_relu(0.2),
    "elu": formulas.format_elu(),
    "celu": formulas.format_celu(),
    "selu": formulas.format_selu(),
    "gelu": formulas.format_gelu(),
    "softplus": formulas.format_softplus(),
    "hard_sigmoid": formulas.format_hard_sigmoid(),
    "hard_tanh": formulas.format_clip(-1, 1),
    "squareplus": "(z + sqrt(z ** 2 + 4)) / 2",
}
#: The least standard deviation that Normalization divides by.
_MIN_DEVIATION = 1e-7
KERNEL_LAYERS = ("Dense", "Conv1D", "Conv2D")


class LayerCall(NamedTuple):
    class_name: str
    config: KerasConfig
    variables: list[Array]
    #: The layer's name, after those of the nested models that contain it: "encoder/dense".
    path: str = ""
    #: False if the layer, or the outermost model, has `trainable=False`.
    is_trainable: bool = True

    @property
    def channel_axis(self) -> int:
        return 1 if self.config.get("data_format") == "channels_first" else -1

    @property
    def description(self) -> str:
        return f"layer {quote_value(self.path)} ({self.class_name})"

    @property
    def parameters(self) -> dict[str, Array]:
        """The kernel and the bias, in the order of `variables`, by their descriptions."""
        names = ("kernel", "bias") if self.class_name in KERNEL_LAYERS else ()
        pairs = zip(names, self.variables, strict=False)
        return {f"{self.path}/{name} ({self.class_name})": array for name, array in pairs}


def apply_layer(x: TracedTensor, call: LayerCall) -> TracedTensor:
    return _CONVERTERS[call.class_name](x, call)


def validate_layer_class(entry: KerasConfig) -> None:
    class_name = entry["class_name"]
    if entry.get("module") != "keras.layers":
        raise build_unsupported_error(f"{class_name},", "which is not a built-in Keras layer,")
    if class_name not in _CONVERTERS:
        raise build_unsupported_error(f"the layer {class_name}")


def validate_dtype(config: KerasConfig) -> None:
    """Refuse a layer or an input that casts its values to an integer or half-precision type."""
    policy = config.get("dtype") or "float32"
    if isinstance(policy, dict):
        if "Quantized" in policy["class_name"]:
            raise ChalknetError("is quantized. Save the model before it is quantized.")
        policy = policy["config"].get("name") or policy["class_name"]
    if policy not in ("float32", "float64"):
        fix = (
            'Build the model with dtype="float32", copy its weights with set_weights, and save it.'
        )
        raise build_unsupported_error(f"the dtype {quote_value(policy)}", fix=fix)


def _apply_activation(x: TracedTensor, activation: str | KerasConfig) -> TracedTensor:
    if isinstance(activation, dict) and isinstance(activation["config"], dict):
        if activation["class_name"] == "PReLU":
            raise build_unsupported_error("PReLU", "inside another layer")
        validate_layer_class(activation)
        return apply_layer(x, LayerCall(activation["class_name"], activation["config"], []))
    if isinstance(activation, dict):
        raise build_unsupported_error(f"the custom activation {quote_value(activation['config'])}")
    if activation in ("softmax", "log_softmax"):
        return x.apply_softmax(logarithm=activation == "log_softmax")
    formula = _ACTIVATION_FORMULAS.get(activation) or find_parameterless_formula(activation)
    if formula is None:
        raise build_unsupported_error(f"the activation {quote_value(activation)}")
    return x.apply_activation(formula)


def _get_kernel_and_bias(call: LayerCall) -> tuple[Array, Array | None]:
    has_bias = call.config["use_bias"]
    if call.config.get("quantization_config") or len(call.variables) != (2 if has_bias else 1):
        raise ChalknetError(
            "is quantized, or its weights are missing. Save the built model in floats."
        )
    return call.variables[0], call.variables[1] if has_bias else None


def _convert_dense(x: TracedTensor, call: LayerCall) -> TracedTensor:
    kernel, bias = _get_kernel_and_bias(call)
    return _apply_activation(x.apply_dense(kernel.T, bias), call.config["activation"])


def _convert_convolution(x: TracedTensor, call: LayerCall) -> TracedTensor:
    kernel, bias = _get_kernel_and_bias(call)
    keys = ("strides", "padding", "dilation_rate")
    window = image_operations.WindowSpec(kernel.shape[:-2], *(call.config[key] for key in keys))
    # A Keras kernel has the shape (*kernel_size, channels, filters).
    weights = np.moveaxis(kernel, (-1, -2), (0, 1))
    image = x.move_axis(call.channel_axis, 1)
    z = image_operations.apply_convolution(image, weights, bias, window, call.config["groups"])
    return _apply_activation(z.move_axis(1, call.channel_axis), call.config["activation"])


def _convert_pooling(reduction: Reduction, x: TracedTensor, call: LayerCall) -> TracedTensor:
    config = call.config
    window = image_operations.WindowSpec(config["pool_size"], config["strides"], config["padding"])
    image = x.move_axis(call.channel_axis, 1)
    pooled = image_operations.apply_pooling(image, reduction, window, counts_padding=False)
    return pooled.move_axis(1, call.channel_axis)


def _convert_global_pooling(reduction: Reduction, x: TracedTensor, call: LayerCall) -> TracedTensor:
    axis = call.channel_axis
    y = image_operations.apply_global_pooling(reduction, x.move_axis(axis, 1))
    return y.move_axis(1, axis) if call.config.get("keepdims") else y.with_shape(y.shape[:2])


def _convert_zero_padding(x: TracedTensor, call: LayerCall) -> TracedTensor:
    widths = _read_array(call.config["padding"], int).reshape(-1, 2)
    image = x.move_axis(call.channel_axis, 1)
    return image_operations.apply_spatial_padding(image, widths).move_axis(1, call.channel_axis)


def _format_relu(call: LayerCall) -> str:
    config = call.config
    negative_slope = config["negative_slope"]
    max_value = config["max_value"]
    if max_value is None and not config["threshold"]:
        return format_leaky_relu(negative_slope)
    # Keras uses relu6 where it can, and otherwise clip, whose derivative at the bound is 1.
    is_relu6 = max_value == 6 and not config["threshold"]
    above = formulas.format_clip(None, max_value, closed=not is_relu6)
    threshold = formulas.format_constant(config["threshold"])
    below = "0"
    if negative_slope:
        factor = formulas.format_constant(negative_slope)
        below = f"{factor} * (z - {threshold}) if z < {threshold} else 0"
    return f"({above}) if z > {threshold} else {below}"


def _convert_batch_norm(x: TracedTensor, call: LayerCall) -> TracedTensor:
    remaining = list(call.variables)
    gain, shift = (remaining.pop(0) if call.config[key] else None for key in ("scale", "center"))
    axis = _read_single_axis(call.config)
    return x.apply_batch_norm(axis, remaining[0], remaining[1], call.config["epsilon"], gain, shift)


def _convert_normalization(x: TracedTensor, call: LayerCall) -> TracedTensor:
    config = call.config
    kept_axes = sorted(_read_array(config["axis"] or [], int).ravel() % len(x.shape))

    def align_statistic(statistic: Array) -> Array:
        """Reshape `statistic`, whose axes are the last of `kept_axes`, to broadcast against x."""
        lengths = dict(zip(kept_axes[::-1], statistic.shape[::-1], strict=False))
        return statistic.reshape([lengths.get(axis, 1) for axis in range(len(x.shape))])

    statistics = call.variables[:2]
    if config["mean"] is not None:
        statistics = [_read_array(config["mean"]), _read_array(config["variance"])]
    mean, variance = map(align_statistic, statistics)
    deviation = np.maximum(np.sqrt(variance.astype(np.float64)), _MIN_DEVIATION)
    if config.get("invert"):
        return x.apply_affine("*", deviation).apply_affine("+", mean)
    return x.apply_affine("-", mean).apply_affine("/", deviation)


def _convert_rescaling(x: TracedTensor, call: LayerCall) -> TracedTensor:
    scaled = x.apply_affine("*", _read_array(call.config["scale"]))
    return scaled.apply_affine("+", _read_array(call.config["offset"]))


def _convert_reshape(x: TracedTensor, call: LayerCall) -> TracedTensor:
    return x.with_shape((x.shape[0], *_read_array(call.config["target_shape"], int)))


def _read_single_axis(config: KerasConfig) -> int:
    axes = _read_array(config["axis"], int)
    if axes.size != 1:
        raise build_unsupported_error("a layer along several axes")
    return int(axes.item())


def _read_array(saved: object, dtype: type = float) -> Array:
    """Return a config value as an array. Keras serializes tuples and tensors as dictionaries."""

    def unwrap_value(value: object) -> object:
        if isinstance(value, dict):
            return unwrap_value(value["config"]["value"])
        return list(map(unwrap_value, value)) if isinstance(value, list) else value

    return np.array(unwrap_value(saved), dtype)


#: These are the identity at inference only.
RANDOM_LAYERS = (
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("SpatialDropout1D", "SpatialDropout2D", "RandomFlip", "RandomRotation", "RandomZoom"),
    *("RandomTranslation", "RandomContrast", "RandomBrightness"),
)
_REDUCTIONS: dict[str, Reduction] = {"Max": "max", "Average": "mean"}
_IDENTITY_LAYERS = ("Identity", "ActivityRegularization", *RANDOM_LAYERS)
_CONVERTERS: dict[str, Callable[[TracedTensor, LayerCall], TracedTensor]] = {
    **dict.fromkeys(_IDENTITY_LAYERS, lambda x, _: x),
    "Dense": _convert_dense,
    **dict.fromkeys(("Conv1D", "Conv2D"), _convert_convolution),
    **dict.fromkeys(("ZeroPadding1D", "ZeroPadding2D"), _convert_zero_padding),
    **{
        f"{scope}{name}Pooling{rank}D": partial(convert, reduction)
        for scope, convert in (("", _convert_pooling), ("Global", _convert_global_pooling))
        for name, reduction in _REDUCTIONS.items()
        for rank in (1, 2)
    },
    "Activation": lambda x, call: _apply_activation(x, call.config["activation"]),
    "ReLU": lambda x, call: x.apply_activation(_format_relu(call)),
    "LeakyReLU": lambda x, call: x.apply_activation(
        format_leaky_relu(call.config["negative_slope"])
    ),
    "PReLU": lambda x, call: x.apply_activation(format_leaky_relu(call.variables[0])),
    "ELU": lambda x, call: x.apply_activation(formulas.format_elu(call.config["alpha"])),
    "Softmax": lambda x, call: x.apply_softmax(_read_single_axis(call.config)),
    "BatchNormalization": _convert_batch_norm,
    "Normalization": _convert_normalization,
    "Rescaling": _convert_rescaling,
    # Keras puts the channels last before it flattens.
    "Flatten": lambda x, call: x.move_axis(call.channel_axis, -1).with_shape((x.shape[0], -1)),
    "Reshape": _convert_reshape,
}
