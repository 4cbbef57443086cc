"""Counter-based random numbers: a pure function of a key and a counter.

No generator state is shared or advanced, so one student's samples can't depend on another's, and
no release of a library can change them.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chalknet.model.data.values import Floats

Keys = NDArray[np.uint64]


def derive_key(*parts: object) -> int:
    """Return a 64-bit hash of the JSON form of `parts`."""
    digest = hashlib.sha256(json.dumps(parts, default=str).encode()).digest()
    return int.from_bytes(digest[:8], "big")


def split_keys(keys: ArrayLike, counters: Sequence[int]) -> Keys:
    """Return one row of new keys per counter, by the mixing function of SplitMix64."""
    steps = np.array(counters, np.uint64)[:, None] + np.uint64(1)
    bits: Keys = np.asarray(keys, np.uint64) + steps * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def sample_choices(keys: Keys, stream: object, row_count: int, choices: Sequence[float]) -> Floats:
    """Return samples of `choices`, with one column per key. Each `stream` is independent."""
    bits = split_keys(keys ^ np.uint64(derive_key(stream)), range(row_count)) >> np.uint64(32)
    indices: Keys = (bits * np.uint64(len(choices))) >> np.uint64(32)
    return np.asarray(choices, np.float64)[indices]
