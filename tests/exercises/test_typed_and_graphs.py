"""Worksheets on typed layers, typed losses and graphs. The keys are compared with PyTorch."""

import csv
import json

import pytest
import torch

from chalknet.cli.main import main

SIAMESE = """
inputs = { u = 2, v = 2 }
output_layers = ["left", "right"]
loss = "d = sum[i]((left[i] - right[i])^2); L = y * d + (1 - y) * max(0, 30 - d)"
layers = [
  { name = "left", inputs = ["u"], units = 1, activation = "identity" },
  { name = "right", inputs = ["v"], tied_to = "left" },
]
"""
MARGIN = """
inputs = 2
loss = "sum[i](max(0, 1 - y[i] * a[i]))"
[[layers]]
parameters = { W = true }
constants = { c = true }
equations = "a[i: 1] = sum[j](W[i, j] * (x[j] - c[j]))"
"""


def compute_siamese_loss(layer, example, weights):
    u, v = (torch.tensor(example["x"][name], dtype=torch.float64) for name in "uv")
    distance = ((weights @ (u - v)) ** 2).sum()
    assert example["y"] in (0, 1)
    return distance if example["y"] else (30 - distance).relu()


def compute_margin_loss(layer, example, weights):
    centred = torch.tensor(example["x"]) - torch.tensor(layer["constants"]["c"])
    assert example["y"] in ([-1], [1])
    return (1 - example["y"][0] * weights @ centred.double()).relu().sum()


@pytest.mark.parametrize(
    ("text", "compute_loss"), [(SIAMESE, compute_siamese_loss), (MARGIN, compute_margin_loss)]
)
def test_the_keys_match_pytorch_and_get_full_marks(text, compute_loss, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.toml").write_text(text)
    assert main(["worksheet", "net.toml", "--backward", "--count", "3", "-o", "out"]) == 0
    assert main(["mark", "out", "out/keys/answers.csv", "-o", "marks.csv"]) == 0
    assert (tmp_path / "marks.csv").read_text("utf-8-sig").count("All answers are right") == 3
    for row in csv.DictReader(
        (tmp_path / "out/keys/answers.csv").read_text("utf-8-sig").splitlines()
    ):
        variant = json.loads((tmp_path / f"out/variants/{row['id']}.json").read_text())
        layer = variant["layers"][0]
        values = layer.get("weights") or layer["parameters"]["W"]
        weights = torch.tensor(values, dtype=torch.float64, requires_grad=True)
        loss = compute_loss(layer, variant["examples"][0], weights)
        loss.backward()
        assert float(row["q2_loss"]) == pytest.approx(loss.item())
        gradients = [float(value) for key, value in row.items() if key.startswith("q3_dW")]
        assert gradients == pytest.approx(weights.grad.flatten().tolist())
        assert any(gradients)
