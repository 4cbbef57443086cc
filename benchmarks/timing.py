"""Timing of several candidates, interleaved so that they share any system noise."""

import subprocess
import sys
import time
import timeit


def time_interleaved(*candidates, rounds=7, seconds=0.04):
    """Return each candidate's best time per call. A round calls it for about `seconds`."""
    timers = [timeit.Timer(candidate) for candidate in candidates]
    for timer in timers:
        timer.timeit(1)
    call_counts = [max(1, int(seconds / timer.timeit(1))) for timer in timers]
    best_times = [float("inf")] * len(candidates)
    for _ in range(rounds):
        for index, (timer, count) in enumerate(zip(timers, call_counts, strict=True)):
            time.sleep(0.03)  # The previous candidate's threads may still be spinning.
            best_times[index] = min(best_times[index], timer.timeit(count) / count)
    return best_times


def build_command(*arguments, directory=None):
    """Return a function that runs a new Python process with `arguments`."""
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True)
