"""The worker threads of a large batch, and BLAS's thread limits around them."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl

from chalknet.runtime.inference import blocked_execution


def get_thread_counts():
    return {
        library.num_threads for library in blocked_execution._get_blas_controller().lib_controllers
    }


def run_batch(on_block):
    def double_rows(rows):
        on_block()
        return 2 * rows

    output = np.empty(8)
    blocked_execution.run_in_blocks(double_rows, [np.arange(8.0)], [output], 1, threaded=True)
    assert output.tolist() == [0, 2, 4, 6, 8, 10, 12, 14]


@pytest.fixture
def two_blas_threads():
    """Sets the count directly: inside a limiter, threadpoolctl ignores other threads' changes."""
    libraries = blocked_execution._get_blas_controller().lib_controllers
    if not libraries:
        pytest.skip("threadpoolctl does not support this BLAS")
    limiter = blocked_execution._get_blas_controller().limit(limits=2)
    with threadpoolctl.threadpool_limits(None):
        pass  # Leaving a limiter gives up this thread's control of OpenBLAS.
    yield
    with limiter:
        pass


def test_a_limiter_that_outlasts_the_batch_restores_the_original_count(two_blas_threads):
    started, entered, finished = threading.Event(), threading.Event(), threading.Event()

    def limit_in_another_thread():
        started.wait(10)
        with blocked_execution._get_blas_controller().limit(limits=1):
            entered.set()
            finished.wait(10)

    thread = threading.Thread(target=limit_in_another_thread)
    thread.start()
    run_batch(lambda: (started.set(), entered.wait(10)))
    finished.set()
    thread.join()
    assert get_thread_counts() == {2}


def test_without_other_threads_blas_is_limited_and_restored(two_blas_threads, monkeypatch):
    monkeypatch.setattr(blocked_execution, "active_count", lambda: 1)
    counts = set()
    run_batch(lambda: counts.update(get_thread_counts()))
    assert (counts, get_thread_counts()) == ({1}, {2})


class ThreadLocalBlas(threading.local):
    """As with OpenMP, each new thread starts with the default count."""

    num_threads = 2
    threading_layer = "openmp"

    def __init__(self, internal_api):
        self.internal_api = internal_api

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.mark.parametrize("internal_api", ["openblas", "mkl"])
def test_each_worker_sets_a_thread_local_limit(monkeypatch, internal_api):
    library = ThreadLocalBlas(internal_api)
    monkeypatch.setattr(
        blocked_execution,
        "_get_blas_controller",
        lambda: SimpleNamespace(lib_controllers=[library]),
    )
    monkeypatch.setattr(blocked_execution, "sys", SimpleNamespace(platform="linux"))
    barrier, counts = threading.Barrier(2, timeout=10), set()
    run_batch(lambda: (barrier.wait(), counts.add(library.num_threads)))
    assert (counts, library.num_threads) == ({1}, 2)
