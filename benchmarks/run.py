"""Every speed target, as a ratio against a peer in the same run: python benchmarks/run.py

Name modules to run only those: python benchmarks/run.py forward notes

Each module's `run_benchmarks` yields the workload, the peer, our seconds, the peer's seconds, and
the target for the peer's time divided by ours.
"""

import compileall
import importlib
import logging
import platform
import sys
from pathlib import Path

import chalknet

MODULES = [
    "forward",
    "layers",
    "equations",
    "training",
    "calls",
    "commands",
    "notes",
    "proofreading",
    "page",
    "worksheets",
    "importing",
    "tables",
    "gpu",
]


def format_duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def main():
    logging.disable(logging.WARNING)
    # pip compiles what it installs, as it has the peers. An editable install may not be compiled.
    compileall.compile_dir(Path(chalknet.__file__).parent, quiet=1)
    print(f"Python {platform.python_version()} on {platform.machine()}\n")
    print("| Work | Peer | Ours | Peer's | Peer's / ours | Target |\n|---|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or MODULES:
        module = importlib.import_module(name)
        for workload, peer, seconds, peer_seconds, target in module.run_benchmarks():
            ratio = peer_seconds / seconds
            target_text = f"{target:.2f}" if target else ""
            if target and ratio < target:
                target_text += " (missed)"
            durations = map(format_duration, (seconds, peer_seconds))
            cells = workload, peer, *durations, f"{ratio:.2f}", target_text
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
