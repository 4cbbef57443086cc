"""What a few small networks emit without the check, in a form that ignores equal mathematics."""

import contextlib
import difflib
import re
from pathlib import Path
from unittest import mock

import numpy as np

import chalknet as cn
from chalknet.codegen.listing import LISTING_STYLES
from chalknet.export.documents import document
from chalknet.export.documents.tex import render_tex_document
from chalknet.export.python_module import generate_module_source
from chalknet.export.readback.documents import Readback
from chalknet.export.workbook import builder
from chalknet.export.workbook.plan import WorkbookPlan
from chalknet.lessons.lesson import Lesson
from chalknet.lessons.reference import code_listings
from chalknet.network import parse_options
from chalknet.verification.artifacts.spreadsheet import Spreadsheet

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
FIGURE = re.compile(r"\\begin\{(tikzpicture)\}.*?\\end\{\1\}", re.S)
#: Spacing, line breaks, alignment, colour, typefaces and the sizes of brackets.
PRESENTATION = re.compile(
    r"\\(?:q?quad|[Bb]igg?[lr]?|left|right|math(?:bf|rm|it)|boldsymbol|displaystyle)(?![a-z])"
    r"|\\textcolor\{\w+\}|\\\\(?:\[\w+\])?|\\[,;:! ]|[&~]|\{\}"
)


def create_network(inputs, layers, **settings):
    net = cn.Network(inputs, layers, **settings).initialized(0)
    return net.with_examples(*draw_batch(net, 2, scale=1))


CASES = {
    "dense": lambda: create_network(
        2, [cn.Dense(3, "relu"), cn.Dense(2, "softmax")], weight_decay=0.1
    ),
    "absorbed": lambda: create_network(2, [cn.Dense(2, "tanh"), cn.Dense(1, "sigmoid")]),
    "perceptron": lambda: cn.load(EXAMPLES_DIRECTORY / "perceptron.toml"),
    "convolution": lambda: create_network(
        [1, 3, 3], [cn.Conv2D(1, 2, padding=1), cn.MaxPool(2), cn.Flatten()]
    ),
    "recurrence": lambda: create_network([2, 2], [cn.RNN(2), cn.LastStep()]),
    "attention": lambda: create_network([2, 2], [cn.Attention(1, causal=True)]),
    "typed": lambda: cn.load(EXAMPLES_DIRECTORY / "equations/rbf.toml").initialized(0),
}
NOTATIONS = dict.fromkeys(CASES, "ng") | {"absorbed": "theta", "recurrence": "d2l"}


def draw_batch(net, row_count, scale=3):
    """Return inputs, and targets whose rows are distributions or single probabilities."""
    generator = np.random.default_rng(7)
    x = generator.normal(0, scale, (row_count, *net.model.input.shape)).round(1)
    y = np.zeros((row_count, *net.model.output.shape))
    y[..., 0] = 1
    return x, y


def list_test_inputs(net):
    """Return the examples, which may be ties, other inputs than the check's, and a large one."""
    examples = [example.only_input.floats for example in net.model.examples]
    return np.array([*examples, *draw_batch(net, 4)[0], *draw_batch(net, 1, scale=3000)[0]])


def create_lesson(net, notation):
    return Lesson(net.model, parse_options({"notation": notation, "backward": True}))


def emit_notes(net, notation):
    """The listings are left out: the modules hold the same statements, and are run."""
    builders = dict.fromkeys(("build_code_section", "build_backward_code_section"), lambda _: ())
    with (
        mock.patch.multiple(code_listings, **builders),
        mock.patch.object(document, "read_back_sections", return_value=Readback([])),
    ):
        text = render_tex_document(document.Document(create_lesson(net, notation)))
    return PRESENTATION.sub("", FIGURE.sub("", text)).split()


def emit_runtime_results(net, notation):
    x = list_test_inputs(net)
    loss, gradients, _ = net.gradients(x, draw_batch(net, len(x))[1])
    large_batch = np.tile(x, (200,) + (1,) * (x.ndim - 1))
    return [net(x), net(x[0]), net(large_batch), net.jacobian(x), loss, *gradients.values()]


def emit_module_results(net, notation):
    x, results = list_test_inputs(net), []
    lesson = create_lesson(net, notation)
    for source in [generate_module_source(lesson, style, "numpy") for style in LISTING_STYLES]:
        with record_error(results):
            exec(source, module := {})
            loss, gradients = module["gradients"](x, draw_batch(net, len(x))[1])
            results += [module["predict"](x), loss, *gradients.values()]
    return results


def emit_workbook_results(net, notation):
    with mock.patch.object(builder, "verify_workbook") as verify_workbook:
        content, _ = builder.build_and_compare_workbook(WorkbookPlan(net.model), sample=mock.Mock())
    cells, results = verify_workbook.call_args.args[2], []
    with record_error(results):
        spreadsheet = Spreadsheet(content)
        for x in list_test_inputs(net):
            changes = zip(cells.tensors[net.model.input.id], x.ravel().tolist(), strict=True)
            values = spreadsheet.recalculate_cells(dict(changes))
            results.append([values[address] for address in cells.outputs[net.model.output.id]])
    return results


@contextlib.contextmanager
def record_error(results):
    """Code that is emitted but fails is a changed output, and no crash of the generator."""
    try:
        yield
    except Exception as error:
        results.append(repr(error))


#: In order of cost.
EMITTERS = [emit_runtime_results, emit_module_results, emit_workbook_results, emit_notes]


def describe_difference(emitter, actual, expected):
    """Return an empty string if only rounding or presentation differs."""
    if emitter is not emit_notes:
        is_equal = len(actual) == len(expected) and all(map(are_close, actual, expected))
        return "" if is_equal else f"the numbers of {emitter.__name__} differ"
    if "".join(actual) == "".join(expected):
        return ""
    opcodes = difflib.SequenceMatcher(None, expected, actual).get_opcodes()
    changes = [
        f"{' '.join(expected[max(0, a - 3) : b + 2])[:160]}  =>  "
        f"{' '.join(actual[max(0, c - 3) : d + 2])[:160]}"
        for tag, a, b, c, d in opcodes
        if tag != "equal"
    ]
    return "\n    ".join(
        [f"{len(changes)} changes in the LaTeX", *changes[:: 1 + len(changes) // 4]]
    )


def are_close(actual, expected):
    try:
        actual = np.asarray(actual, float)
    except (TypeError, ValueError):
        return False
    return actual.shape == np.shape(expected) and np.allclose(actual, expected, 1e-9, 1e-12)
