"""`chalknet notes`, `check`, `summary` and `code`. Lazy imports keep the start fast."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import fields
from functools import cache

from chalknet.cli.console import report_written, select_options
from chalknet.cli.loading import load_network, resolve_output_paths
from chalknet.export.output_files.transaction import write_files_atomically


def run_notes(arguments: Namespace) -> None:
    from chalknet.lessons.document.options import NotesOptions

    paths = resolve_output_paths(arguments)
    net = load_network(arguments, data_as_examples=True)
    options = select_options(arguments, (field.name for field in fields(NotesOptions)))
    options |= {"colour": not arguments.no_colour, "freeze": arguments.freeze}
    if arguments.input or arguments.data:
        net.model.require_values()
    if paths:
        net.write(*paths, force=arguments.force, **options)
        report_written(paths)
    else:
        print(net.notes(**{"layout": "article", **options}).latex(), end="")


def run_check(arguments: Namespace) -> int:
    net = load_network(arguments, data_as_examples=True)
    report = net.check(arguments.notation or "ng", arguments.backward or None, arguments.backend)
    print(report)
    return 0 if report else 1


def run_summary(arguments: Namespace) -> None:
    summary = load_network(arguments).summary()
    print(json.dumps(summary.as_dict()) if arguments.json else summary)


def run_code(arguments: Namespace) -> None:
    paths = resolve_output_paths(arguments, ".py", ".xlsx")
    net = load_network(arguments)
    options = select_options(arguments, ("notation", "backward", "templates"))
    options = {name: value for name, value in options.items() if value}

    @cache
    def render_file(suffix: str) -> bytes:
        if suffix == ".py":
            return net.code(arguments.style, arguments.backend, **options).encode()
        from chalknet.export.notes import verify_lesson
        from chalknet.export.workbook.builder import build_workbook
        from chalknet.lessons.document.options import NotesOptions
        from chalknet.lessons.lesson import Lesson

        net.model.require_values()
        lesson = Lesson(net.model, NotesOptions(), net.source)
        verify_lesson(lesson)
        return build_workbook(lesson)

    if paths:
        files = {path: render_file(path.suffix.lower()) for path in paths}
        write_files_atomically(files, arguments.force)
        report_written(paths)
    else:
        print(render_file(".py").decode(), end="")
