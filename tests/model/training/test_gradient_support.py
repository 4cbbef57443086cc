"""A network that records why its gradients would differ from its source's refuses them."""

import pickle

import numpy as np
import pytest

from chalknet import ChalknetError, load
from chalknet.cli.main import main
from chalknet.lessons.section_registry import SECTION_BUILDERS_BY_PART

REASON = "layer 2 (Dropout) is in training mode"
BASE = load("2-2-1").initialized(0).with_examples([1, 2], [1])
NO_TRAINING = BASE.replace(training_unsupported=[REASON])
NO_JACOBIAN = BASE.replace(jacobian_unsupported=[REASON])

GRADIENT_ROUTES = {
    "gradients": lambda net: net.gradients(),
    "exact gradients": lambda net: net.gradients(exact=True),
    "train": lambda net: net.train(steps=1),
    "equations": lambda net: net.backward().matrices(),
    "general rule": lambda net: net.backward().layer("l").matrices(),
    "notes": lambda net: net.notes("legend", "backward").latex(),
    "code": lambda net: net.code(backward=True),
    "diagnose": lambda net: net.diagnose(lambda W1, b1, W2, b2, x, y: 0, "dW1"),
}


@pytest.mark.parametrize("net", [NO_TRAINING, NO_JACOBIAN], ids=["training", "jacobian"])
@pytest.mark.parametrize("route", GRADIENT_ROUTES)
def test_gradient_route_names_the_reason(net, route):
    with pytest.raises(ChalknetError, match=r"layer 2 \(Dropout\)"):
        GRADIENT_ROUTES[route](net)


@pytest.mark.parametrize("section", SECTION_BUILDERS_BY_PART["backward"])
def test_backward_section_names_the_reason(section):
    with pytest.raises(ChalknetError, match="Dropout"):
        NO_JACOBIAN.notes(section).latex()


def test_jacobian_is_refused_only_by_its_own_key():
    np.testing.assert_array_equal(NO_TRAINING.jacobian([1, 2]), BASE.jacobian([1, 2]))
    with pytest.raises(ChalknetError, match="Dropout"):
        NO_JACOBIAN.jacobian([1, 2])
    with pytest.raises(ChalknetError, match="Dropout"):
        NO_JACOBIAN.forward().jacobian().matrices()


@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_reasons_are_saved_only_when_present(tmp_path, suffix):
    path = tmp_path / f"refused{suffix}"
    NO_TRAINING.save(path)
    assert load(path).model.training_unsupported == (REASON,)
    assert "jacobian_unsupported" not in path.read_text()


def test_reasons_survive_transformations():
    transformed = NO_TRAINING.folded().initialized(1).replace(loss="mse").with_examples([0, 1])
    assert pickle.loads(pickle.dumps(transformed)).model.training_unsupported == (REASON,)


def test_deleting_the_reasons_restores_training():
    restored = NO_TRAINING.replace(training_unsupported=())
    assert restored.train(steps=1).losses == BASE.train(steps=1).losses


@pytest.mark.parametrize(("net", "skipped_count"), [(NO_TRAINING, 1), (NO_JACOBIAN, 2)])
def test_check_reports_refused_comparisons_as_not_made(net, skipped_count):
    report = net.check()
    skipped = [comparison for comparison in report.comparisons if not comparison.value_count]
    assert report
    assert len(skipped) == skipped_count
    assert all("not compared" in c.outcome and REASON in c.outcome for c in skipped)
    jacobian_checked = any(c.value_count and "Jacobian" in c.subject for c in report.comparisons)
    assert jacobian_checked == (net is NO_TRAINING)


@pytest.mark.parametrize(
    "arguments",
    [
        ["notes", "--backward", "-o", "notes.html"],
        ["train", "--steps", "1", "-o", "trained.toml"],
        ["worksheet", "--backward", "--count", "1", "-o", "sheets"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_is_refused_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    NO_TRAINING.save("refused.toml")
    assert main([arguments[0], "refused.toml", *arguments[1:]]) != 0
    assert REASON in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["refused.toml"]


@pytest.mark.parametrize("value", [True, [""], [1], {"a": "b"}])
def test_malformed_reasons_are_rejected(value):
    with pytest.raises(ChalknetError, match="training_unsupported"):
        BASE.replace(training_unsupported=value)
