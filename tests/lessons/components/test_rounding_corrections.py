"""A section gives the correctly rounded true value of every entry that it prints a number for."""

import re
from collections import defaultdict

import numpy as np
import pytest
from support.dense_networks import (
    NONSMOOTH_ACTIVATIONS,
    SMOOTH_ACTIVATIONS,
    create_random_network,
    create_seeded_network,
)
from support.external_tools import EXAMPLES_DIRECTORY
from support.layer_families import with_random_values
from support.rendered_notes import render_latex
from support.simulated_student import read_csv_rows

import chalknet
from chalknet import RNN, Attention, Conv2D, Dense, Network
from chalknet.cli.main import main
from chalknet.lessons.document.blocks import Display, Emphasis, Paragraph
from chalknet.lessons.section_registry import build_section_blocks
from chalknet.model.data.values import ExactArray
from chalknet.runtime.inference.forward_pass import ForwardPass
from chalknet.runtime.training.gradient_descent import Trainer
from chalknet.typesetting.layout.boxes import EntryBox, Row
from chalknet.typesetting.printers.latex import LatexPrinter

NUMBER = re.compile(r"-?(\d+)(?:\.(\d+))?(?: \\times 10\^\{(-?\d+)\})?")


def render_plain_latex(net, sections, **options):
    return render_latex(net, sections, colour=False, **options)


def parse_number(box):
    """Return the magnitude and the unit in the last place, or None if `box` is not a decimal."""
    if match := NUMBER.fullmatch(LatexPrinter().render_box(box)):
        whole, decimals, power = match[1], match[2] or "", int(match[3] or 0)
        return float(f"{whole}.{decimals}e{power}"), 10.0 ** (power - len(decimals))
    return None


def find_entry_boxes(node):
    if isinstance(node, EntryBox):
        yield node
    elif isinstance(node, tuple | list):
        for child in node:
            yield from find_entry_boxes(child)


def find_numbers(block):
    """Return each printed (entry, magnitude, unit in the last place) of a display or a sentence."""
    if isinstance(block, Display):
        pairs = [(mark.entry, mark.body) for mark in find_entry_boxes(block.lines)]
    else:
        facts = [part.items for part in getattr(block, "prose", ()) if isinstance(part, Row)]
        pairs = [(mark.entry, fact[-1]) for fact in facts for mark in find_entry_boxes(fact[:1])]
    return [(entry, *number) for entry, box in pairs if (number := parse_number(box))]


def find_wrong_entries(blocks, arrays):
    """Return the entries that contradict the float64 `arrays`, and how many were compared."""
    wrong, wrong_units, right_units = [], defaultdict(list), defaultdict(list)
    for entry, magnitude, unit in (number for block in blocks for number in find_numbers(block)):
        entry = entry.resolve_padding()
        if entry.is_number or entry.tensor.id not in arrays:
            continue
        array = arrays[entry.tensor.id]
        true = abs(array.reshape(entry.tensor.shape)[entry.offsets])
        error = abs(magnitude - true)
        units = right_units if error <= unit / 2 + 1e-12 else wrong_units
        units[entry].append(unit if error > 1e-12 else 0)
        if true < 1e-15 < magnitude:
            wrong.append(entry)
    # A carried number needs a correct one that is at least as precise.
    wrong += [e for e, u in wrong_units.items() if min(right_units[e], default=np.inf) > min(u)]
    return wrong, len(right_units)


def check_training_step(net, **options):
    """Compare with the lambdified float64 code, which shares no evaluation with the notes."""
    model = net.model
    x = np.stack([example.x.floats for example in model.examples])
    y = ExactArray.stack_rows([example.y for example in model.examples])
    before = Trainer(ForwardPass(model)).compute_step(x, y)
    updated = model.with_values(
        {
            tensor.id: ExactArray.from_data(before[f"new_{tensor.id}"])
            for tensor in model.trainable_parameters
        }
    )
    blocks = build_section_blocks(net._create_lesson(options), "training")
    is_restart = [
        isinstance(block, Paragraph) and Emphasis("Forward again,") in block.prose
        for block in blocks
    ]
    split = is_restart.index(True) if any(is_restart) else len(blocks)
    wrong, count = find_wrong_entries(blocks[:split], before)
    wrong_after, _ = find_wrong_entries(
        blocks[split:], Trainer(ForwardPass(updated)).compute_step(x, y)
    )
    assert wrong + wrong_after == []
    return count


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_training_step_states_every_true_value(seed):
    net = create_random_network(
        seed, SMOOTH_ACTIVATIONS + NONSMOOTH_ACTIVATIONS, max_width=3, examples=1 + 2 * (seed % 2)
    )
    assert check_training_step(net, notation=("ng", "theta", "d2l")[seed % 3]) > 3


@pytest.mark.parametrize(
    "net",
    [Network([1, 3, 3], [Conv2D(2, 2, "tanh")]), Network([3, 1], [RNN(2)])],
    ids=["convolution", "recurrence"],
)
def test_other_layers_state_every_true_value(net):
    assert check_training_step(with_random_values(net)) > 10


def test_an_array_too_wide_for_the_note_is_stated_entry_by_entry():
    """The gradient's line prints dZ transposed, where it fits with all six units."""
    net = create_seeded_network("1-6-1", "tanh", examples=2)
    assert check_training_step(net, notation="d2l", digits=9) > 50


def test_an_exact_zero_is_printed_as_zero():
    """Row 2 of P is uniform, so dP[2, 3] = 2 · (−1/3) + 1 · (2/3) = 0."""
    net = chalknet.load(EXAMPLES_DIRECTORY / "three-tokens.toml")
    assert check_training_step(net) > 50
    text = render_plain_latex(net, "training")
    assert "0.00004" not in text and "A result that is exactly 0 is printed as 0" in text


def test_an_exact_zero_is_printed_as_zero_where_true_values_come_from_floats(monkeypatch):
    """A key's bias shifts a whole row of scores, which the softmax ignores."""
    monkeypatch.setattr("chalknet.lessons.components.worked_steps.MAX_EXACT_REFERENCE_TERMS", 0)
    net = with_random_values(Network([2, 2], [Attention(bias=True)]))
    blocks = build_section_blocks(net._create_lesson({}), "training")
    numbers = [number for block in blocks for number in find_numbers(block)]
    assert {value for entry, value, _ in numbers if entry.tensor.id == "db_k1"} == {0}


def test_the_appendix_prints_an_exact_zero_as_zero():
    """0.1 + 0.2 − 0.3 is 5.55e-17 in float64."""
    net = Network(2, [Dense(1, "identity", [[0.1, 0.2]], [-0.3])]).with_examples([[1, 1], [2, 1]])
    assert "& $0$ & $0.1" in render_plain_latex(net, "accuracy")


@pytest.fixture
def amplifier():
    """100 σ(1) is 73.106 and 100 σ(2) is 88.080, but the rounded σ give 73.1 and 88.1."""
    layers = [Dense(1, "sigmoid", [[1]], False), Dense(1, "identity", [[100]], False)]
    return Network(1, layers).with_examples([[1], [2]])


@pytest.mark.parametrize(
    ("section", "options", "expected"),
    [
        ("examples", {}, ["73.106", "88.080"]),
        ("matrices", {}, ["73.106", "88.080"]),
        ("network", {"diagram": "values"}, ["73.106"]),
        ("jacobian", {}, ["19.661"]),  # 100 σ′(1)
    ],
)
def test_each_section_has_the_true_values_on_its_own(amplifier, section, options, expected):
    text = render_plain_latex(amplifier, section, **options)
    assert [number for number in expected if number not in text] == []
    assert section in ("matrices", "jacobian") or not re.search(r"73\.1(?!06)", text)


def test_a_worksheet_key_states_the_true_answers(tmp_path):
    arguments = [
        "worksheet",
        "2-2-2",
        "--questions",
        "forward",
        "--count",
        "5",
        "--format",
        "md",
        "-o",
    ]
    assert main([*arguments, str(tmp_path)]) == 0
    note_count = 0
    for answers in read_csv_rows(tmp_path / "keys/answers.csv"):
        net = chalknet.load(tmp_path / f"variants/{answers['id']}.json")
        key = (tmp_path / f"keys/{answers['id']}.md").read_text("utf-8")
        note_count += "With no rounding on the way" in key
        outputs = net(net.model.examples[0].x.floats)
        for text, true in zip(list(answers.values())[-2:], outputs, strict=True):
            assert float(text) == round(true, len(text.partition(".")[2])) and text in key
    assert note_count
