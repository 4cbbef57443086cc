import compileall
import gc
import os
from pathlib import Path

import pytest

import chalknet

# The test processes already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_sessionstart():
    # Where Python is set to write no bytecode, every subprocess would compile the package anew.
    compileall.compile_dir(Path(chalknet.__file__).parent, quiet=1)
    # Imports create many objects and little garbage.
    gc.disable()


def pytest_collection_finish():
    # Otherwise each full collection traverses all the objects of PyTorch and Keras.
    gc.freeze()
    gc.set_threshold(400_000)
    gc.enable()


@pytest.fixture
def without_readback():
    """For tests of layout, format conversion or the browser. The read-back has its own tests."""
    from support.rendered_notes import skip_readback

    with skip_readback():
        yield
