"""The entry point. Exit status: 0 done, 1 a check failed, 2 bad input."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from chalknet.cli.arguments import parse_arguments
from chalknet.cli.console import print_notice
from chalknet.errors import ChalknetError, CheckFailed

#: Each command's handler, as module:function. It is imported on demand, to keep the start fast.
_HANDLERS = {
    "notes": "commands:run_notes",
    "eval": "eval_command:run_eval",
    "check": "commands:run_check",
    "summary": "commands:run_summary",
    "code": "commands:run_code",
    "train": "train_command:run_train",
    "worksheet": "worksheet_command:run_worksheet",
    "mark": "mark_command:run_mark",
    "proofread": "proofread_command:run_proofread",
}


def main(argv: Sequence[str]) -> int:
    try:
        arguments = parse_arguments(argv)
        return resolve_name(f"chalknet.cli.{_HANDLERS[arguments.command]}")(arguments) or 0
    except ChalknetError as error:
        print_notice(f"chalknet: {error}")
        return 1 if isinstance(error, CheckFailed) else 2
    except MemoryError:
        print_notice("chalknet: out of memory. Try a smaller network or fewer examples.")
        return 2


def _raise_system_exit(signal_number: int, frame: object) -> None:
    """Unwind the stack, so that temporary files are removed."""
    raise SystemExit(128 + signal_number)


def run() -> None:
    # Importing SymPy makes many objects and no garbage, and the collector would scan them often.
    gc.set_threshold(400_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _raise_system_exit)
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        # Otherwise Python would flush the remaining output again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0 if isinstance(error, BrokenPipeError) else 2  # As in `chalknet | head`.
        if status:
            location = error.filename or "the output"
            print_notice(f"chalknet: {location}: {error.strerror or error}. Check the disk.")
    gc.freeze()
    sys.exit(status)
