"""A new layer is one file, a new notation one value, and a new section needs no format."""

import json
import zipfile
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from attrs import frozen
from support.external_tools import compile_tex, extract_pdf_text
from support.rendered_notes import skip_readback
from sympy import Rational, sqrt

import chalknet
from chalknet import Dense, Network
from chalknet.cli.main import main
from chalknet.export.page import page_builder
from chalknet.ir.axes import AxisLength, Index
from chalknet.ir.equations import Equation
from chalknet.ir.sums import IndexSum
from chalknet.lessons import section_registry
from chalknet.lessons.document.wording import WORDING_FILE_NAME, _load_default_phrases
from chalknet.lessons.forward import overview
from chalknet.model.layers import LAYERS
from chalknet.model.layers.base import Layer
from chalknet.model.layers.fields import Weights, parse_weights
from chalknet.model.named_field import named_field
from chalknet.typesetting.notations.notation import NOTATION_PRESETS

FORMATS = ("tex", "typ", "pdf", "md", "html", "docx")


@frozen
class RMSNorm(Layer):
    """No other code knows its type or the names of its tensors."""

    type = "rms_norm"
    parameter_fields: ClassVar = {"gain": "weights"}

    weights: Weights = named_field(default=None, converter=parse_weights)

    def build_equations(self, inputs, scope):
        (x,) = inputs
        *t, i = x.get_generic_entry().subscripts
        j, n = Index("j", i.axis), AxisLength.from_axis(i.axis)
        rms = scope.create_tensor("rms", x.axes[:-1], is_stepwise=True)[*t]
        gain = scope.create_parameter("gain", (i.axis,))
        return (
            Equation(rms, sqrt(IndexSum(x[*t, j] ** 2, j) / n + Rational(1, 1000))),
            Equation(scope.create_output(x.axes)[*t, i], gain[i] * x[*t, i] / rms),
        )


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # The preset notations take most of a page's rendering time, and have their own test.
    monkeypatch.setattr(page_builder, "NOTATION_PRESETS", {})

    def run_command(command):
        status = main(command.split())
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return run_command


def extract_text(path):
    if path.suffix == ".docx":
        return zipfile.ZipFile(path).read("word/document.xml").decode()
    return extract_pdf_text(path) if path.suffix == ".pdf" else path.read_text("utf-8")


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_new_layer_works_in_every_command(shape, run_command, tmp_path, monkeypatch):
    monkeypatch.setitem(LAYERS, RMSNorm.type, RMSNorm)
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape) - 2.5
    y = np.full((*shape[:-1], 2), 0.5)
    net = Network(list(shape), [RMSNorm(), Dense(2, "tanh")]).initialized(0).with_examples(x, y)
    net.save("net.toml")

    parameters = {name: torch.tensor(a, requires_grad=True) for name, a in net.parameters.items()}
    normed = torch.nn.functional.rms_norm(torch.tensor(x), (3,), parameters["gain1"], 0.001)
    output = torch.tanh(normed @ parameters["W2"].T + parameters["b2"])
    (((output - torch.tensor(y)) ** 2).sum() / 2).backward()
    result = json.loads(run_command("eval net.toml --gradients --json"))
    np.testing.assert_allclose(result["output"][0], output.detach(), 1e-12)
    for name, tensor in parameters.items():
        np.testing.assert_allclose(result["gradients"][name], tensor.grad, 1e-10)

    assert "rms_norm" in run_command("summary net.toml")
    run_command("check net.toml --notation d2l")
    run_command("train net.toml --steps 3 -o trained.toml")
    assert chalknet.load("trained.toml").gradients().loss < result["loss"]
    exec(run_command("code net.toml --style loops --backward"), namespace := {})
    np.testing.assert_allclose(namespace["predict"](x), output.detach(), 1e-12)
    formats = ("tex",) if shape[1:] else FORMATS
    outputs = " ".join(f"-o notes.{suffix}" for suffix in formats)
    # `check` has read the formulas back, and each format would repeat that.
    with skip_readback():
        run_command(f"notes net.toml --backward {outputs}")
    for suffix in formats:
        assert "rms norm" in extract_text(tmp_path / f"notes.{suffix}")
    compile_tex(tmp_path / "notes.tex")


def test_every_layer_is_exported():
    for layer in LAYERS.values():
        assert getattr(chalknet, layer.__name__) is layer and layer.__name__ in chalknet.__all__


def test_new_notation_is_one_value(run_command, monkeypatch):
    notation = replace(
        NOTATION_PRESETS["d2l"], name="ours", matrix="V", weight="v", bias="c", mark="[l]"
    )
    monkeypatch.setitem(NOTATION_PRESETS, "ours", notation)
    notes = run_command("notes 2-3-1 --notation ours --backward --compare ng").replace(" ", "")
    assert r"\mathbf{x}\mathbf{V}^{[1]}+\mathbf{c}^{[1]}" in notes
    assert "x @ V1 + c1" in run_command("code 2-3-1 --seed 0 --notation ours --style vector")


@pytest.mark.usefixtures("without_readback")
def test_new_section_appears_in_every_format(run_command, tmp_path, monkeypatch):
    def build_widths_section(lesson):
        yield lesson.build_paragraph("widths.text", count=max(lesson.model.sizes))

    monkeypatch.setattr(overview, "build_widths_section", build_widths_section, raising=False)
    monkeypatch.setitem(
        section_registry.SECTION_BUILDERS_BY_PART["closer"],
        "widths",
        "forward.overview.build_widths_section",
    )
    monkeypatch.setitem(
        section_registry.SECTION_GROUPS,
        "lesson",
        [*section_registry.SECTION_GROUPS["lesson"], "widths"],
    )
    phrases = _load_default_phrases(WORDING_FILE_NAME)
    monkeypatch.setitem(phrases, "widths.title", "Widths")
    monkeypatch.setitem(phrases, "widths.text", "The widest layer has {count} units.")
    run_command("notes 2-3-1 " + " ".join(f"-o notes.{suffix}" for suffix in FORMATS))
    for suffix in FORMATS:
        assert "The widest layer has 3 units." in extract_text(tmp_path / f"notes.{suffix}"), suffix
