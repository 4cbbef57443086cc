import pickle
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("source", ["3", "3-4-", "3,4,2", "3-4.5-2", "", "xor", 3, None, [3, 4]])
def test_invalid_source_is_refused(source, get_load_error):
    message = get_load_error(source)
    assert message.startswith(f"{source!r} is not a network") and "3-4-2" in message


@pytest.mark.parametrize("name", ["a.onnx", "a.keras", "a.npz", "a.safetensors", "a.tml"])
def test_missing_file_is_reported(name, tmp_path, get_load_error):
    assert get_load_error(tmp_path / name).startswith(f"{tmp_path / name}: there is no such file")


def test_unreadable_source_is_refused(tmp_path, get_load_error):
    (tmp_path / "rows.csv").write_text("1,2")
    (tmp_path / "directory.onnx").mkdir()
    assert "not a kind of file that is read" in get_load_error(tmp_path / "rows.csv")
    assert "is a directory" in get_load_error(tmp_path)
    assert "can't be read" in get_load_error(tmp_path / "directory.onnx")
    assert "model.keras" in get_load_error(tmp_path / "old.h5")
    assert "Leave out --activation" in get_load_error(tmp_path / "a.onnx", activation="relu")
    assert "dictionary of arrays" in get_load_error({"weight": np.ones((2, 2))})


class TouchOnUnpickling:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("suffix", "expected_message"),
    [
        *((suffix, "torch.onnx.export") for suffix in (".pt", ".PTH")),
        *((suffix, "skl2onnx") for suffix in (".pkl", ".joblib")),
        *((suffix, "is damaged") for suffix in (".npz", ".onnx", ".keras", ".safetensors")),
    ],
)
def test_nothing_is_unpickled(suffix, expected_message, tmp_path, get_load_error):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(pickle.dumps(TouchOnUnpickling(tmp_path / "ran")))
    assert expected_message in get_load_error(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("extra", "package"), [("onnx", "onnx"), ("keras", "h5py"), ("safetensors", "safetensors")]
)
def test_a_missing_package_names_its_extra(extra, package, tmp_path, monkeypatch, get_load_error):
    for name in [n for n in sys.modules if n.startswith(f"chalknet.importers.{extra}_models.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    (path := tmp_path / f"model.{extra}").touch()
    assert f"pip install '.[{extra}]'" in get_load_error(path)
