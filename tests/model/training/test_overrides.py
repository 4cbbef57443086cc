"""An unsupported loss, penalty or optimizer is refused until the user overrides that setting."""

import pytest

from chalknet import ChalknetError, load
from chalknet.cli.main import main

REASON = "the source's setting has no equivalent"
BASE = load("2-1").initialized(0).with_examples([1, 2], [1])
CASES = [
    ("loss_unsupported", "loss", "mse"),
    ("penalty_unsupported", "weight_decay", 0),
    ("optimizer_unsupported", "learning_rate", 0.5),
]


@pytest.mark.parametrize(("key", "setting", "value"), CASES)
def test_only_the_matching_setting_clears_a_reason(key, setting, value):
    net = BASE.replace(**{key: [REASON]})
    other_settings = {name: other for _, name, other in CASES if name != setting}
    for unresolved in (net, net.replace(**other_settings), net.replace(**{setting: None})):
        with pytest.raises(ChalknetError, match=f"{REASON}.*{setting}="):
            unresolved.train(steps=1)
    assert net.replace(**{setting: value}) == BASE.replace(**{setting: value})


@pytest.mark.parametrize(("key", "setting", "value"), CASES)
def test_saved_reason_is_cleared_by_option_or_file_key(key, setting, value, tmp_path, capsys):
    path, option = tmp_path / "network.toml", f"--{setting.replace('_', '-')}"
    BASE.replace(**{key: [REASON]}).save(path)
    command = ["train", str(path), "--steps", "1", "-o", str(tmp_path / "trained.toml")]
    assert main(command) != 0
    assert option in capsys.readouterr().err
    assert main([*command, option, str(value)]) == 0
    path.write_text(f"{setting} = {value!r}\n{path.read_text()}")
    assert load(path) == BASE.replace(**{setting: value})


@pytest.mark.parametrize("key", ["loss_unsupported", "penalty_unsupported"])
def test_unsupported_objective_refuses_gradients(key):
    with pytest.raises(ChalknetError, match=REASON):
        BASE.replace(**{key: [REASON]}).gradients()


def test_unsupported_optimizer_refuses_only_the_update():
    net = BASE.replace(optimizer_unsupported=[REASON])
    assert net.gradients().loss == BASE.gradients().loss
    with pytest.raises(ChalknetError, match=REASON):
        net.notes("training").latex()
