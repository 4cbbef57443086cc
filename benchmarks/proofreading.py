"""Proofreading 300 different formulas, cold. Importing the libraries is the baseline."""

import itertools
import tempfile
from pathlib import Path

from timing import build_command, time_interleaved

FORMULA_COUNT = 300
NETWORK = "4-9-9-9-9-3"
PREAMBLE = r"\newcommand{\pd}[2]{\frac{\partial #1}{\partial #2}}"
SENTENCE = "The next step follows from the chain rule, applied to each unit $i$ of the layer $l$."
#: <l> is a layer, <p> the previous one, <n> the next one, and <i> and <j> are units.
TEMPLATES = [
    r"z^{[<l>]} = W^{[<l>]} a^{[<p>]} + b^{[<l>]}",
    r"dz^{[<l>]} = \bigl(W^{[<n>]T} dz^{[<n>]}\bigr) \odot \sigma'(z^{[<l>]})",
    r"\pd{L}{W^{[<l>]}} = dz^{[<l>]} a^{[<p>]T}",
    r"z^{[<l>]}_{<i>} = \sum_k w^{[<l>]}_{<i>k} a^{[<p>]}_k + b^{[<l>]}_{<i>}",
    r"a^{[<l>]}_{<i>} = \sigma(z^{[<l>]}_{<i>}) = \frac{1}{1 + e^{-z^{[<l>]}_{<i>}}}",
    r"dz^{[<l>]}_{<i>} = \pd{L}{a^{[<l>]}_{<i>}} a^{[<l>]}_{<i>} (1 - a^{[<l>]}_{<i>})",
    r"\pd{L}{w^{[<l>]}_{<i><j>}} = dz^{[<l>]}_{<i>} a^{[<p>]}_{<j>}",
]


def build_document():
    formulas = {}
    for j, i, layer, template in itertools.product(
        range(1, 10), range(1, 10), (2, 3, 4), TEMPLATES
    ):
        numbers = {"l": layer, "p": layer - 1, "n": layer + 1, "i": i, "j": j}
        for name, number in numbers.items():
            template = template.replace(f"<{name}>", str(number))
        formulas[template] = None
    displays = [f"{SENTENCE}\n\\[ {formula} \\]" for formula in formulas]
    assert len(displays) >= FORMULA_COUNT
    return "\n\n".join([PREAMBLE, *displays[:FORMULA_COUNT]])


def run_benchmarks():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "notes.tex"
        path.write_text(build_document())
        command = "-m", "chalknet", "proofread", path, "--network", NETWORK
        given, detected, imports = time_interleaved(
            build_command(*command, "--notation", "ng"),
            build_command(*command),
            build_command("-c", "import sympy, numpy"),
        )
    baseline = "`import sympy, numpy`"
    yield "cold `proofread` of 300 formulas", baseline, given, imports, 1 / 5
    yield "the same, detecting the notation", baseline, detected, imports, 1 / 5
