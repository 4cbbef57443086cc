"""`chalknet eval`: evaluate the examples batch by batch, and print or write the results."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from chalknet.cli.batches import (
    BatchResults,
    InputBatch,
    evaluate_batch,
    join_training_data,
    open_batches,
    to_printable_array,
)
from chalknet.cli.console import report_written
from chalknet.cli.loading import load_network, resolve_output_paths
from chalknet.cli.result_formatting import ResultFormatter, encode_result_rows
from chalknet.errors import ChalknetError
from chalknet.export.output_files.transaction import open_write_transaction
from chalknet.model.computational_graph import require_scalar_result, with_example
from chalknet.model.layers.base import Layer
from chalknet.model.model import Model
from chalknet.network import Network, parse_options
from chalknet.runtime.execution.backends import load_backend

if TYPE_CHECKING:
    from chalknet.io.tables.data_table import TargetRequirement


def run_eval(arguments: Namespace) -> None:
    paths = resolve_output_paths(arguments, ".csv")
    if arguments.notation:  # It changes no result, but an unknown name is still an error.
        parse_options({"notation": arguments.notation})
    net = load_network(arguments)
    if arguments.exact and (arguments.jacobian or arguments.backend != "numpy"):
        raise ChalknetError(
            "--exact can't be combined with --jacobian or --backend cupy. Leave one out."
        )
    load_backend(arguments.backend)
    if net.model.is_computational_graph and not net.model.examples and arguments.data is None:
        with_example(net.model, {})  # It raises, naming the inputs.
    if arguments.gradients and net.model.is_computational_graph:
        require_scalar_result(net.model)
    targets: TargetRequirement = "required" if arguments.gradients else "ignored"
    with open_batches(net.model, arguments, targets, bool(paths or arguments.json)) as batches:
        _evaluate_batches(net, batches, arguments, paths)
    if paths:
        report_written(paths)


def _evaluate_batches(
    net: Network, batches: Iterable[InputBatch], arguments: Namespace, paths: Sequence[Path]
) -> None:
    """A batch stays in memory only for --json and --gradients."""
    formatter = ResultFormatter(net.model, arguments.digits)
    all_results: list[BatchResults] = []
    pairs = []
    means = {}
    with open_write_transaction(paths, arguments.force) as append:
        for index, batch in enumerate(batches):
            if arguments.gradients and (batch.y is not None or not net.model.target_tensors):
                pairs.append((batch.x, batch.y))
            elif arguments.gradients:
                net.gradients()  # It raises, naming the example without a target.
            results = evaluate_batch(net, batch, arguments)
            if paths:
                columns = results if arguments.layers else results._replace(layers=[])
                content = encode_result_rows(net.model, batch, columns, with_header=index == 0)
                for path in dict.fromkeys(paths):
                    append(path, content)
            if arguments.json:
                all_results.append(results)
            elif not paths or arguments.jacobian:
                print("\n".join(formatter.format_examples(batch, results)))
        if pairs:
            result = net.gradients(*join_training_data(pairs, arguments.backend), arguments.exact)
            arrays = result.gradients.items()
            if net.model.has_circuit and len(net.model.examples) == 1 and arguments.data is None:
                arrays = {name: rows[0, ...] for name, rows in arrays}.items()
            gradients = {name: to_printable_array(array).tolist() for name, array in arrays}
            means = {"loss": to_printable_array(result.loss).tolist(), "gradients": gradients}
    if arguments.json:
        print(json.dumps(_to_json(net.model, all_results) | means))
    elif means:
        print("\n".join(formatter.format_gradients(means["loss"], means["gradients"])))


def _to_json(model: Model, batches: Sequence[BatchResults]) -> dict[str, object]:
    """Several outputs, and several inputs of a Jacobian, are keyed by name."""

    def join_arrays(arrays: Sequence[ArrayLike]) -> object:
        return None if arrays[0] is None else np.concatenate(arrays).tolist()

    def join_by_name(
        names: Iterable[str], parts: Sequence[Any], join: Callable[[Any], object] = join_arrays
    ) -> object:
        values = list(map(join, zip(*parts, strict=True)))
        return dict(zip(names, values, strict=True)) if values[1:] else next(iter(values), None)

    def join_layer(layer: Layer, parts: Sequence[dict[str, ArrayLike]]) -> dict[str, object]:
        inner = {name: join_arrays([part[name] for part in parts]) for name in parts[0]}
        values: dict[str, object] = {"name": layer.name} if layer.name else {}
        values |= {"z": inner.pop("z"), "a": inner.pop("a")}
        return {**values, "inner": inner} if inner else values

    outputs, layers, classes, jacobians = zip(*batches, strict=True)
    join_inputs = partial(join_by_name, model.input_tensors_by_name)
    result = {
        "output": join_by_name(model.output_layers, outputs),
        "layers": list(map(join_layer, model.layers, zip(*layers, strict=True))),
        "classes": join_arrays(classes),
        "jacobian": join_by_name(model.output_layers, jacobians, join_inputs),
    }
    return {key: value for key, value in result.items() if value is not None}
