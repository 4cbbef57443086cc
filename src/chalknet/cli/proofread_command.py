"""`chalknet proofread`."""

from __future__ import annotations

import json
from argparse import Namespace
from pathlib import Path

from chalknet.cli.loading import load_network
from chalknet.errors import ChalknetError
from chalknet.io.loading import is_equations, load_model
from chalknet.io.network_reader import read_toml_or_json
from chalknet.proofreading.proofreader import proofread_documents
from chalknet.proofreading.settings import Loaders, Settings

_NETWORK_OPTIONS = (
    "activation",
    "inputs",
    "value",
    "seed",
    "input",
    "target",
    "loss",
    "weight_decay",
)


def run_proofread(arguments: Namespace) -> int:
    model = None
    if arguments.network is not None:
        model = load_network(arguments).model
    else:
        for name in _NETWORK_OPTIONS:
            if vars(arguments)[name] is not None:
                raise ChalknetError(f"--{name.replace('_', '-')} needs a network. Add --network.")
    loaders = Loaders(load_model, is_equations, read_toml_or_json)
    notation = None if arguments.notation is None else loaders.load_notation(arguments.notation)
    settings = Settings(model, notation, arguments.network, arguments.loss)
    paths = list(map(Path, arguments.files))
    report = proofread_documents(paths, settings, arguments.symbols, loaders)
    print(json.dumps(report.as_dict(), indent=2) if arguments.json else report)
    return 0 if report else 1
