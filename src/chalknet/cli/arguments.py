"""The commands and their options. Nothing here imports SymPy or NumPy."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from chalknet.errors import ChalknetError

_NETWORK_HELP = 'sizes such as 3-4-2, a file, or equations such as "f = (x + y) * z"'
_NOTATION_HELP = (
    "ng (default), theta, nielsen, goodfellow, bishop, d2l, pytorch, prince, ng-delta, "
    "or a .toml file"
)
#: For each option: its metavar (N for an integer, None for a flag), and its help.
OPTIONS: dict[str, tuple[str | None, str]] = {
    "--activation": ("NAMES", "for a shorthand: one for all layers, or one per layer"),
    "--inputs": ("SHAPE", "one example's shape, such as 1,28,28, where a model lacks it"),
    "--value": ("NAME=X", "for equations: an input's number or list, as in w=1,2,3; may repeat"),
    "--seed": ("N", "draw whatever parameters are missing"),
    "--loss": ("LOSS", "a name, or a formula in a and y, overriding the file's"),
    "--weight-decay": ("X", "the strength of L2 weight decay"),
    "--learning-rate": ("X", "the learning rate, overriding the file's (default 0.1)"),
    "--freeze": ("NAMES", "parameters that don't learn: W1,b2 or biases or weights"),
    "--input": ("3,5", "an example, or NAME=3,5 for one of several inputs; may repeat "
                "(default: the file's)"),
    "--target": ("Y", "the target of each --input: numbers, or a class; NAME=Y for one of several"),
    "--data": ("FILE", "examples, one per row: a .csv, .tsv, .xlsx or .npy file"),
    "--columns": ("LIST", "the inputs' columns in --data: names, numbers, or 2-5"),
    "--target-column": ("LIST", "the targets' column in --data, or one per output"),
    "--header-row": ("N", "the row of --data with the names; 0 for none"),
    "--decimal": ("MARK", "point or comma, where --data has numbers such as 1,500"),
    "--separator": ("NAME", "comma, semicolon, tab, space, or one character"),
    "--encoding": ("NAME", "such as cp1250 (default: detect UTF-8, UTF-16 or cp1252)"),
    "--sheet": ("NAME", "the worksheet of --data (default: the first)"),
    "--notation": ("NAME", _NOTATION_HELP),
    "--layout": ("NAME", "article (default), two-column, slides or fragment"),
    "--backward": (None, "include backpropagation"),
    "--digits": ("N", "the least number of decimals"),
    "--exact": (None, "fractions and closed forms"),
    "--full": (None, "write every term, with no elision"),
    "--sections": ("NAMES", "only these sections, such as stack,batch"),
    "--compare": ("NAME", "add a section that translates into this notation"),
    "--no-colour": (None, "black and white"),
    "--diagram": ("KIND", "symbols (default) or values on the units and edges"),
    "--bias-units": (None, "draw each bias as the weight from a constant 1"),
    "--highlight": ("L,U", "the layer and unit whose inputs the diagram picks out"),
    "--weight": ("L,U,S", "the layer, unit and source of the chain rule's weight"),
    "--templates": ("DIR", "a directory whose templates and wording.toml come first"),
    "--font": ("NAME", "the text font; a .tex file then needs lualatex or xelatex"),
    "--prefix": ("TEXT", "what a fragment's labels start with (default chalknet)"),
    "--tolerance": ("X", "how far the printed formula's predictions may be off"),
    "--fold": (None, "fold the scalings into the weights"),
    "--layers": (None, "show each layer's z and a, and the values inside it"),
    "--gradients": (None, "show the mean loss and its gradients"),
    "--plain": (None, "write .html with no script, instead of the interactive page"),
    "--jacobian": (None, "show the outputs' derivatives by the inputs"),
    "--backend": ("NAME", "numpy (default) or cupy"),
    "--json": (None, "print JSON"),
    "--style": ("NAME", "loops, vector or batch (default)"),
    "--steps": ("N", "how many steps to take"),
    "--curve": ("FILE", "also plot the loss, as .svg, .pdf or .png"),
    "--count": ("N", "how many variants, with the ids s001, s002, ..."),
    "--students": ("FILE", "a roster with a column of ids, and perhaps of names"),
    "--id-column": ("NAME", "the table's column of ids: its name or number"),
    "--questions": ("NAMES", "all, or some of shapes, neuron, stack, forward (default), "
                    "batch, loss, gradients, update, blanks, wrong-line"),
    "--format": ("NAMES", "tex (default), pdf, typ, md, html, docx"),
    "--batch-size": ("N", "the examples in the batch question (default 2)"),
    "--numbers": ("1,2,3", "the magnitudes of the numbers to draw, each with either sign"),
    "--keep": (None, "keep the parameters that the network has, and draw only the rest"),
    "--follow-through": ("X", "the credit for an answer that follows from a "
                         "wrong one, from 0 to 1 (default 1)"),
    "--network": ("NETWORK", f"what the formulas are about: {_NETWORK_HELP}"),
    "--symbols": ("FILE", "a .toml file with the author's own symbols, macros and conventions"),
    "--force": (None, "overwrite an output file that is edited, not written by chalknet, "
                "read-only, or also an input"),
}  # fmt: skip
#: Further keyword arguments for `add_argument`.
_OPTION_SETTINGS: dict[str, dict[str, Any]] = {
    "--value": {"action": "append"},
    "--input": {"action": "append"},
    "--target": {"action": "append"},
    "--format": {"action": "append"},
    "--backend": {"default": "numpy"},
    "--style": {"default": "batch"},
    "--follow-through": {"default": "1"},
    "--steps": {"required": True},
}

#: The start of a value that has a minus sign, and is no option.
_NEGATIVE_VALUE_PATTERNS = {"--input": r"-[\d.]", "--target": r"-[\d.]", "--loss": r"-[^-]."}

_TABLE_OPTIONS = "--columns --target-column --header-row --decimal --separator --encoding --sheet"
_EXAMPLE_OPTIONS = f"--seed --input --target --data {_TABLE_OPTIONS} --loss --weight-decay"
_ROSTER_OPTIONS = "--id-column --header-row --separator --encoding --sheet"
#: For each command: what it does, what -o writes, and its options.
COMMANDS = {
    "notes": (
        "check the equations, then write them as a document",
        ".tex, .pdf, .typ, .md, .html, .docx, .xlsx or .svg; may repeat (default: LaTeX, printed)",
        f"{_EXAMPLE_OPTIONS} --learning-rate --freeze --notation --layout --backward --digits "
        "--exact --full --sections --compare --no-colour --diagram --bias-units --highlight "
        "--weight --templates --font --prefix --tolerance --fold --plain",
    ),
    "eval": (
        "run the network on numbers",
        "a .csv file for the inputs and outputs",
        f"{_EXAMPLE_OPTIONS} --layers --gradients --jacobian --exact --digits --backend --json "
        "--notation",
    ),
    "check": (
        "say what was compared with what, and the largest difference",
        None,
        f"{_EXAMPLE_OPTIONS} --notation --backward --backend",
    ),
    "summary": ("show the layers, shapes and parameter counts", None, "--seed --json"),
    "code": (
        "write standalone Python with predict(X), or a workbook with live formulas",
        "a .py or .xlsx file; may repeat (default: Python, printed)",
        "--seed --input --loss --weight-decay --style --notation --backward --backend --templates "
        "--fold",
    ),
    "train": (
        "run full-batch gradient descent",
        "a .toml or .json file for the trained network",
        f"--steps {_EXAMPLE_OPTIONS} --learning-rate --freeze --curve --backend",
    ),
    "worksheet": (
        "write a different sheet for each student, with keys and a Moodle quiz",
        "the directory to write",
        f"--count --students {_ROSTER_OPTIONS} --seed --questions --backward --batch-size "
        "--numbers --keep --format --notation --digits --loss --weight-decay --learning-rate "
        "--freeze --templates --font",
    ),
    "mark": (
        "mark a table of answers to worksheets, and name the mistakes",
        "a .csv or .json file; may repeat (default: CSV, printed)",
        f"{_ROSTER_OPTIONS} --follow-through --tolerance --templates",
    ),
    "proofread": (
        "check the formulas of your own documents against a network",
        None,
        "--network --activation --loss --notation --symbols --json --inputs --value "
        "--weight-decay --seed --input --target",
    ),
}
#: By command and option, the help where the option has a specific meaning.
_HELP_OVERRIDES = {
    ("worksheet", "--value"): "for equations: an input that is the same on every sheet; may repeat",
    ("worksheet", "--seed"): "chooses the variants (default 0)",
    ("worksheet", "--backward"): "add the loss, the gradients and an update to the default "
    "question, and to the lines of blanks and wrong-line",
    ("worksheet", "--digits"): "the least number of decimals (default 3, or 4 with gradients)",
    ("worksheet", "--learning-rate"): "overrides the file's (default 0.1, or 0.5 for sigmoids)",
    ("worksheet", "--templates"): "a directory whose templates and worksheet.toml come first",
    ("worksheet", "--force"): "overwrite edited sheets, and the variants of another exercise "
    "or seed",
    ("proofread", "--notation"): _NOTATION_HELP.replace(" (default)", "")
    + " (default: the preset that fits best)",
    ("mark", "--tolerance"): "the error that is allowed in an answer, in addition to rounding",
    ("mark", "--templates"): "a directory whose worksheet.toml comes first",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ChalknetError(f"{message}. See '{self.prog} --help'.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="chalknet",
        description="A neural network's equations as lecture notes, and code checked against them.",
        epilog="Start with: chalknet notes 3-4-2 -o notes.pdf",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (purpose, _, _) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name in argv:  # Building every subparser would slow the start.
            _add_arguments(command, name)
    arguments = parser.parse_args(_attach_negative_values(argv))
    _reject_conflicts(vars(arguments))
    return arguments


def _add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    _, output_help, option_list = COMMANDS[command]
    options = option_list.split()
    if command == "mark":
        parser.add_argument("directory", metavar="DIR", help="the directory that worksheet wrote")
        parser.add_argument("answers", metavar="ANSWERS", help="its answers.csv, filled in")
    elif command == "proofread":
        parser.add_argument("files", metavar="FILE", nargs="+", help=".tex, .md, .qmd or .ipynb")
    else:
        parser.add_argument("network", metavar="NETWORK", help=_NETWORK_HELP)
        options = ["--activation", "--inputs", "--value", *options]
    if output_help:
        settings: dict[str, Any] = {"metavar": "FILE", "action": "append", "default": []}
        if command == "worksheet":
            settings = {"metavar": "DIR"}
        is_required = command in ("train", "worksheet")
        parser.add_argument("-o", "--output", help=output_help, required=is_required, **settings)
        options.append("--force")
    for option in options:
        metavar, help_text = OPTIONS[option]
        settings = {"action": "store_true"}
        if metavar:
            settings = {"metavar": metavar, "type": int if metavar == "N" else str}
        help_text = _HELP_OVERRIDES.get((command, option), help_text)
        if "--data" not in options:
            help_text = help_text.replace("--data", "the table")
        flags = [option, "--no-color"] if option == "--no-colour" else [option]
        parser.add_argument(*flags, help=help_text, **settings, **_OPTION_SETTINGS.get(option, {}))


def _reject_conflicts(options: dict[str, object]) -> None:
    if options.get("data") is not None and (options["input"] or options["target"]):
        raise ChalknetError("--data can't be combined with --input or --target. Leave one out.")
    if options.get("value") and (options.get("input") or options.get("data") is not None):
        raise ChalknetError("--value can't be combined with --input or --data. Leave one out.")
    table = next((key for key in ("answers", "students") if key in options), "data")
    if options.get(table) is None:
        for option in (*_TABLE_OPTIONS.split(), "--id-column"):
            if options.get(option[2:].replace("-", "_")) is not None:
                raise ChalknetError(f"{option} says how to read a data file. Add --{table} FILE.")


def _attach_negative_values(argv: Sequence[str]) -> list[str]:
    """Return `--input=-1,2` for `--input -1,2`, whose value argparse would parse as an option."""
    result: list[str] = []
    for argument in argv:
        pattern = _NEGATIVE_VALUE_PATTERNS.get(result[-1]) if result else None
        if pattern and re.match(pattern, argument):
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result
