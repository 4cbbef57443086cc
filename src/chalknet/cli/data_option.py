"""`--data FILE`: a table's rows, streamed or as the network's examples."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

from chalknet.cli.console import print_notice, select_options
from chalknet.io.tables.data_table import DataTable, RowChunk, TargetRequirement, open_data_table
from chalknet.io.tables.examples import collect_examples
from chalknet.io.tables.row_sources import TableOptions
from chalknet.model.data.examples import Example
from chalknet.model.model import Model


def get_table_options(arguments: Namespace) -> TableOptions:
    return TableOptions(**select_options(arguments, (field.name for field in fields(TableOptions))))


@contextmanager
def open_data_option(
    model: Model, arguments: Namespace, targets: TargetRequirement
) -> Iterator[DataTable]:
    options = get_table_options(arguments)
    with open_data_table(Path(arguments.data), model, options, targets) as table:
        yield table
    if table.assumptions:
        print_notice(table.describe_assumptions())


def iterate_with_progress(table: DataTable) -> Iterator[RowChunk]:
    if not sys.stderr.isatty():
        yield from table
        return
    from tqdm import tqdm

    total = None if table.source.array is None else len(table.source.array)
    with tqdm(None, "Reading", total, leave=False, unit=" rows", unit_scale=True, delay=0.3) as bar:
        for chunk in table:
            yield chunk
            bar.update(len(chunk.row_numbers))


def read_data_examples(model: Model, arguments: Namespace) -> tuple[Example, ...]:
    with open_data_option(model, arguments, "optional") as table:
        return collect_examples(iterate_with_progress(table), table.location)
