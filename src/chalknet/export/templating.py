"""The Jinja environment. A course's template directory is searched before the built-in one."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import jinja2

from chalknet.errors import ChalknetError, error_context
from chalknet.lessons.document import blocks
from chalknet.text_files import read_text

#: The filter NAME calls `render_NAME` on the renderer, which a template gets as `format`.
FILTERS = ("prose", "display", "rows", "figure", "verbatim", "literal", "listing")


def render_template(name: str, directory: Path | None, /, **context: object) -> str:
    try:
        return _get_environment(directory).get_template(name).render(context)
    except jinja2.TemplateError as error:
        if directory is None:
            raise
        location = str(directory)
        if isinstance(error, jinja2.TemplateSyntaxError):
            location = f"{error.filename or directory}, line {error.lineno}"
        raise ChalknetError(f"{location}: {error}. Correct the template.") from None


def read_template_source(name: str, directory: Path | None) -> str:
    """Return the text of the template `name` without rendering it."""
    environment = _get_environment(directory)
    assert environment.loader is not None
    return environment.loader.get_source(environment, name)[0]


def _get_environment(directory: Path | None) -> jinja2.Environment:
    """Only the built-in environment is reused: a course's files may change between calls."""
    return _create_environment(directory) if directory else _DEFAULT_ENVIRONMENT


def _load_template(directory: Path, name: str) -> tuple[str, str, None] | None:
    """Return the source and the file name of a course's template, or None if it has none."""
    path = directory.joinpath(*jinja2.loaders.split_template_path(name))
    if not path.is_file():
        return None
    with error_context(path):
        return read_text(path), str(path), None


def _create_environment(directory: Path | None) -> jinja2.Environment:
    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader("chalknet.templates", "")]
    if directory:
        loaders.insert(0, jinja2.FunctionLoader(partial(_load_template, directory)))
    # Jinja's default delimiters clash with LaTeX: \frac{{a}}{b} would silently lose its numerator.
    environment = jinja2.Environment(
        "<%", "%>", "<<", ">>", "<#", "#>",
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
    )  # fmt: skip
    for kind in (blocks.Paragraph, blocks.Display, blocks.Table, blocks.Figure, blocks.Code):
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    for name in FILTERS:
        environment.filters[name] = jinja2.pass_context(
            lambda context, value, name=name: getattr(context["format"], f"render_{name}")(value)
        )
    return environment


_DEFAULT_ENVIRONMENT = _create_environment(None)
