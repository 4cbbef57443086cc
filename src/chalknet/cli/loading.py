"""The network, its examples and the output paths that the command line names."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from chalknet.cli.console import select_options
from chalknet.cli.example_options import parse_example_options, parse_value_options
from chalknet.errors import ChalknetError, quote_value
from chalknet.export.output_files.protection import validate_outputs
from chalknet.io.loading import load_model
from chalknet.network import Network


def load_network(
    arguments: Namespace, data_as_examples: bool = False, allows_missing_values: bool = False
) -> Network:
    """With `allows_missing_values`, --value gives only shapes, and no example."""
    options = vars(arguments)
    inputs = _parse_inputs_option(arguments.inputs)
    values = parse_value_options(arguments.value)
    settings = arguments.activation, inputs, values, allows_missing_values
    net = Network.from_model(*load_model(arguments.network, *settings))
    changes = select_options(arguments, ("loss", "weight_decay", "learning_rate"))
    if options.get("input") or options.get("target"):
        targets = options.get("target") or []
        changes["examples"] = parse_example_options(net.model, arguments.input or [], targets)
    if data_as_examples and arguments.data is not None:
        from chalknet.cli.data_option import read_data_examples

        changes["examples"] = read_data_examples(net.model, arguments)
    net = net.replace(**changes) if changes else net
    net = net if arguments.seed is None else net.initialized(arguments.seed)
    return net.folded() if options.get("fold") else net


def _parse_inputs_option(text: str | None) -> tuple[int, ...] | list[str] | None:
    """Parse a shape, such as 1,28,28 or 1x28x28, or a list of names."""
    if text is None:
        return None
    sizes = re.split(r"[\s,x×]+", text.strip("()[], "))
    if all(re.fullmatch(r"\d{1,9}", size, re.ASCII) for size in sizes):
        return tuple(map(int, sizes))
    if re.match(r"[-+.\d\s(\[]|$", text):
        raise ChalknetError(
            f"--inputs is {quote_value(text)}. Give one example's shape, such as 1,28,28; "
            "its numbers go with --input."
        )
    return [name.strip() for name in text.split(",")]


def resolve_output_paths(arguments: Namespace, *suffixes: str) -> list[Path]:
    """Return the -o paths. Without --force, raise if one is an input or is protected."""
    paths = [Path(name) for name in arguments.output]
    for path in paths:
        if suffixes and path.suffix.lower() not in suffixes:
            raise ChalknetError(f"{path}: the name must end in {' or '.join(suffixes)}. Rename it.")
    reject_overwritten_inputs(arguments, paths, "name")
    curve = vars(arguments).get("curve")
    validate_outputs([*paths, Path(curve)] if curve else paths, arguments.force)
    return paths


def reject_overwritten_inputs(arguments: Namespace, paths: Iterable[Path], noun: str) -> None:
    """Without --force, raise if a path is an input file. `noun` is what the user should change."""
    names = ("network", "data", "notation", "compare", "answers", "students")
    inputs = list(filter(os.path.exists, select_options(arguments, names).values()))
    for path in paths:
        if not arguments.force and os.path.exists(path) and any(map(path.samefile, inputs)):
            raise ChalknetError(f"{path}: is also an input. Choose another {noun}, or add --force.")
