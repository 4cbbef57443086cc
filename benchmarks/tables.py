"""A million rows from CSV to CSV, against pandas with scikit-learn. Both sides start cold."""

from __future__ import annotations

import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor
from timing import build_command, time_interleaved

from chalknet import Dense, Network

ROW_COUNT = 1_000_000
COLUMN_NAMES = ["length", "width", "depth", "mass"]
PEER_SCRIPT = """
import pickle
import pandas as pd

with open("model.pickle", "rb") as file:
    model = pickle.load(file)
frame = pd.read_csv("in.csv")
frame["price"] = model.predict(frame[model.feature_names_in_])
frame.to_csv("peer.csv", index=False)
"""


def run_benchmarks():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_inputs(directory)
        arguments = ["-m", "chalknet", "eval", "model.json", "--data", "in.csv", "-o", "ours.csv"]
        times = time_interleaved(
            build_command(*arguments, directory=directory),
            build_command("-c", PEER_SCRIPT, directory=directory),
            rounds=2,
        )
        actual, expected = (pd.read_csv(directory / f"{side}.csv") for side in ("ours", "peer"))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-12)
    yield f"{ROW_COUNT:,} rows from CSV to CSV, 4-16-1", "pandas + scikit-learn", *times, 1.0


def _write_inputs(directory: Path) -> None:
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(ROW_COUNT, 4)).round(4), columns=COLUMN_NAMES
    )
    with warnings.catch_warnings(action="ignore"):  # The time doesn't depend on convergence.
        peer = MLPRegressor(hidden_layer_sizes=(16,), max_iter=5, random_state=0)
        peer.fit(frame[:500], frame[:500].sum(axis=1))
    (directory / "model.pickle").write_bytes(pickle.dumps(peer))
    parts = zip(("relu", "identity"), peer.coefs_, peer.intercepts_, strict=True)
    layers = [Dense(len(b), activation, w.T, b) for activation, w, b in parts]
    Network(COLUMN_NAMES, layers, outputs=["price"], dtype="float64").save(directory / "model.json")
    frame.insert(0, "id", [f"item{n}" for n in range(ROW_COUNT)])
    frame.to_csv(directory / "in.csv", index=False)
