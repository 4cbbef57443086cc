"""Cold commands, and writing out every neuron of a wide network."""

import tempfile
from pathlib import Path

import symengine
from timing import build_command, time_interleaved

import chalknet


def print_with_symengine(sizes):
    """Builds each neuron's sum, and prints it as LaTeX."""
    lines = []
    for layer in range(1, len(sizes)):
        inputs = [symengine.Symbol(f"a{layer - 1}_{j}") for j in range(sizes[layer - 1])]
        for i in range(sizes[layer]):
            terms = [symengine.Symbol(f"w{layer}_{i}_{j}") * a for j, a in enumerate(inputs)]
            lines.append(symengine.latex(symengine.Add(*terms, symengine.Symbol(f"b{layer}_{i}"))))
    return lines


def run_benchmarks():
    with tempfile.TemporaryDirectory() as directory:
        small, large = (
            build_command("-m", "chalknet", "notes", shape, "-o", Path(directory) / "notes.tex")
            for shape in ("3-4-2", "10-1000-1000-1000-4")
        )
        small, large, imports = time_interleaved(
            small, large, build_command("-c", "import sympy, numpy")
        )
    yield "cold `notes 3-4-2`", "`import sympy, numpy`", small, imports, 1 / 2
    yield "cold `notes 10-1000-1000-1000-4`", "cold `notes 3-4-2`", large, small, 1 / 1.5
    times = time_interleaved(
        lambda: chalknet.load("784-128-10").forward().neurons(full=True).latex(),
        lambda: print_with_symengine([784, 128, 10]),
    )
    yield "every neuron of 784-128-10 as LaTeX", "SymEngine", *times, 2
