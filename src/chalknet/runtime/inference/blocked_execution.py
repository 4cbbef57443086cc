"""Runs a large batch in blocks of rows, so that intermediates fit the cache."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from functools import cache
from threading import Lock, active_count
from typing import TYPE_CHECKING

from chalknet.runtime.execution.backends import Array

if TYPE_CHECKING:
    from threadpoolctl import LibController, ThreadpoolController

#: More threads than this only wait for the GIL.
_MAX_THREAD_COUNT = 4
#: Fewer blocks than this finish before a thread has started.
MIN_THREADED_BLOCKS = 4
#: One batch at a time gets worker threads, so that concurrent batches don't multiply them.
_WORKER_LOCK = Lock()


def run_in_blocks(
    function: Callable[..., Array],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    block_rows: int,
    threaded: bool,
) -> None:
    """Fill `outputs` with `function(*inputs)`. If `threaded`, use as many threads as BLAS does."""
    row_count = len(inputs[0])
    starts = iter(range(0, row_count, block_rows))

    def process_blocks() -> None:
        for start in starts:
            rows = slice(start, start + block_rows)
            results = function(*[x[rows] for x in inputs])
            for index, result in enumerate(results if len(outputs) > 1 else [results]):
                outputs[index][rows] = result

    is_large = row_count >= MIN_THREADED_BLOCKS * block_rows
    if threaded and is_large and _WORKER_LOCK.acquire(blocking=False):
        try:
            _run_on_threads(process_blocks)
        finally:
            _WORKER_LOCK.release()
    else:
        process_blocks()


def get_thread_count() -> int:
    """Return the number of threads for a large batch: as many as BLAS uses, up to a limit."""
    counts = (library.num_threads for library in _get_blas_controller().lib_controllers)
    return min(_MAX_THREAD_COUNT, min(counts, default=1))


def _run_on_threads(process_blocks: Callable[[], None]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    thread_count = get_thread_count()
    if thread_count < 2:
        process_blocks()
        return
    libraries = _get_blas_controller().lib_controllers
    thread_local = list(filter(_has_thread_local_limit, libraries))

    def run_worker() -> None:
        # These limits end with the worker thread, so there is nothing to restore.
        for library in thread_local:
            library.set_num_threads(1)
        process_blocks()

    # Another thread could save a process-wide limit of 1 and restore it after this batch, so
    # that limit is set only if no other thread exists.
    process_wide = [library.filepath for library in libraries if library not in thread_local]
    with ExitStack() as stack:
        if process_wide and active_count() == 1:
            controller = _get_blas_controller().select(filepath=process_wide)
            stack.enter_context(controller.limit(limits=1))
        pool = stack.enter_context(ThreadPoolExecutor(thread_count))
        # Each thread gets the caller's np.errstate.
        for worker in [pool.submit(copy_context().run, run_worker) for _ in range(thread_count)]:
            worker.result()


def _has_thread_local_limit(library: LibController) -> bool:
    """Whether `set_num_threads` affects only the calling thread. MSVC's OpenMP is process-wide."""
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return bool(library.internal_api == "mkl")


@cache
def _get_blas_controller() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
