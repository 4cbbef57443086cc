"""Exceeding a limit is a one-line error, raised before the memory is allocated."""

import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import pytest
from support.external_tools import REPOSITORY_ROOT

from chalknet import ChalknetError, limits, load
from chalknet.runtime.inference.memory_limits import enforce_memory_limits

LIMITS = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
HUGE = "1000000-1000000-1000000"
CONV = 'type = "conv2d", filters = 2, kernel'


def write_network(inputs, *layers):
    tables = ", ".join(f"{{ {layer} }}" for layer in layers)
    Path("net.toml").write_text(f"inputs = {inputs}\nlayers = [{tables}]")


def test_the_page_lists_every_limit_and_no_other():
    page = (REPOSITORY_ROOT / "docs" / "limits.md").read_text("utf-8")
    listed = re.findall(r"^\| ([^|]+) \| ([\d,]+) \|$", page, re.M)
    assert listed == [(limit.description, f"{limit.maximum:,}") for limit in LIMITS]


def test_no_limit_is_set_elsewhere():
    sources = (REPOSITORY_ROOT / "src").rglob("*.py")
    assert [p.name for p in sources if "Limit(" in p.read_text("utf-8")] == ["limits.py"]


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        (f"check {HUGE} --seed 0", limits.INITIALIZED_PARAMETERS),
        (f"notes {HUGE} --full --sections neuron", limits.UNROLLED_TERMS),
        ("notes 1000-1000-1000 --full", limits.TOTAL_UNROLLED_TERMS),
        ("notes 600-600 --full", limits.UNROLLED_TERMS),
        (f"notes {'400-' * 50}400 --full", limits.TOTAL_UNROLLED_TERMS),
        (f"worksheet {HUGE} --count 1 -o quiz", limits.WORKSHEET_TERMS),
        ("worksheet 2-1 --count 1000000000 -o quiz", limits.STUDENTS),
        (f"eval {'2-' * 50}2 --seed 0 --input 1,2 --exact", limits.EXACT_NESTING),
        (f"summary {'1-' * 1001}1", limits.LAYERS),
        ("train mazur.toml --steps 1000000000000 -o new.toml", limits.TRAINING_STEPS),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_job_past_a_limit(chalknet, line, limit):
    assert f"too many {limit.description}: " in chalknet.run_failing(line)


@pytest.mark.parametrize(
    ("inputs", "layer", "limit"),
    [
        ([3, 20_000, 20_000], f"{CONV} = 3", limits.FORWARD_PASS_ELEMENTS),
        ([1, 1_000, 1_000], f"{CONV} = 200", limits.FORWARD_PASS_ELEMENTS),
        ([1, 1_000, 1_000], 'type = "max_pool", window = 500', limits.WINDOW_SIZE),
        ([1, 6, 6], f"{CONV} = 3, padding = 1000000", limits.FORWARD_PASS_ELEMENTS),
        ([1, 6, 6], f"{CONV} = 3, stride = 1000000000", limits.STRIDE),
        ([1_000_000, 1], 'type = "lstm", units = 1', limits.SEQUENCE_LENGTH),
        ([100_000, 4], 'type = "attention"', limits.FORWARD_PASS_ELEMENTS),
        (1_000_000, "units = 1", limits.NEURON_TERMS),
    ],
)
def test_a_layer_past_a_limit_allocates_no_memory(chalknet, inputs, layer, limit):
    write_network(inputs, layer)
    tracemalloc.start()
    try:
        with pytest.raises(ChalknetError, match=f"too many {limit.description}: "):
            load("net.toml").initialized(0).trace([0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6


def test_the_check_refuses_before_it_samples_an_input(chalknet):
    write_network([10**9, 10**9], 'type = "last_step"')
    assert limits.FORWARD_PASS_ELEMENTS.description in chalknet.run_failing("check net.toml")


def test_a_worked_image_in_full_is_refused(chalknet):
    write_network([1, 100, 100], f"{CONV} = 3")
    line = f"notes net.toml --seed 0 --full --sections worked --input {'1,' * 10_000}"
    assert limits.WORKED_TERMS.description in chalknet.run_failing(line)


def test_networks_in_real_use_are_far_below_the_limits(chalknet, monkeypatch):
    vgg = [
        layer
        for filters, repeats in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
        for layer in [f'type = "conv2d", filters = {filters}, kernel = 3, padding = 1'] * repeats
        + ['type = "max_pool"']
    ]
    ratios = []
    monkeypatch.setattr(limits.Limit, "enforce", lambda limit, n: ratios.append(n / limit.maximum))
    for inputs, layers in (
        ([3, 224, 224], [*vgg, 'type = "flatten"', "units = 4096"]),
        ([128, 768], ['type = "transformer", hidden = 3072, heads = 12'] * 12),
    ):
        write_network(inputs, *layers)
        enforce_memory_limits(load("net.toml").model)
    assert 0 < max(ratios) < 0.5


def test_a_large_maximum_is_not_written_out(chalknet):
    write_network([1, 20, 20], 'type = "max_pool", window = 20')
    short, full = (chalknet(f"notes net.toml --sections pooling {o}") for o in ("", "--full"))
    assert short.count("x_{") < 400 <= full.count("x_{")


def test_a_huge_image_has_notes_in_symbols(chalknet):
    write_network([1, 10**9, 10**9], f"{CONV} = 3")
    assert "999" in chalknet("notes net.toml --sections cell,output-size")


@pytest.mark.parametrize(
    "line", ["summary big.npz", "summary big.keras", "eval 1-1 --seed 0 --data big.xlsx"]
)
def test_an_archive_that_unpacks_to_too_much(chalknet, monkeypatch, line):
    monkeypatch.setattr(
        limits, "UNCOMPRESSED_SIZE", limits.UNCOMPRESSED_SIZE._replace(maximum=100_000)
    )
    with zipfile.ZipFile(line.split()[-1], "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("W1.npy", bytes(200_000))
    assert "once unpacked: 200,000" in chalknet.run_failing(line)


def test_keras_arrays_that_together_unpack_to_too_much(chalknet):
    with h5py.File("model.weights.h5", "w") as weights:
        for name in "ab":
            weights.create_dataset(name, (300_000_000,), "uint8")
    model = {"module": "keras", "class_name": "Sequential", "config": {"layers": []}}
    with zipfile.ZipFile("big.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(model))
        archive.write("model.weights.h5")
    assert "once unpacked: 600,000,000" in chalknet.run_failing("summary big.keras")


def test_no_student_is_lost_below_many_empty_rows(chalknet):
    Path("class.csv").write_text("id\nada\n" + "\n" * 100_001 + "bob\n")
    chalknet("worksheet 1-1 --students class.csv -o quiz")
    assert sorted(path.stem for path in Path("quiz/sheets").iterdir()) == ["ada", "bob"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id\n" + "".join(f"s{n}\n" for n in range(12_000)), "students: 12,000"),
        ("id" + "," * 20_000 + "\nada\n", "columns in a roster"),
    ],
    ids=["long", "wide"],
)
def test_a_roster_past_a_limit(chalknet, text, cause):
    Path("class.csv").write_text(text)
    assert cause in chalknet.run_failing("worksheet 1-1 --students class.csv -o quiz")


def test_a_table_with_spaces_is_read_and_a_roster_suggests_the_separator(chalknet):
    Path("data.txt").write_text("width height\n1 2\n")
    assert chalknet.run_json("eval line.toml --data data.txt")["output"] == [[2]]
    assert chalknet.run_json("eval line.toml --data data.txt --separator space")["output"] == [[2]]
    Path("class.txt").write_text("id name\n1 Ada\n")
    assert "--separator space" in chalknet.run_failing("worksheet 1-1 --students class.txt -o quiz")
    Path("data.txt").write_text("the width,the height\n1,2\n")
    assert "--separator" not in chalknet.run_failing("eval line.toml --data data.txt")
