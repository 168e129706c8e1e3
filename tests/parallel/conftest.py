"""Fixtures: a held worker, Ctrl-C and a fresh interpreter."""

import _thread
import contextlib
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import autodiff as ad

PATIENCE = 30


class Gate:
    """A callable that says when it has been entered, and returns only once it is opened."""

    def __init__(self):
        self._entered, self._opened = threading.Semaphore(0), threading.Event()

    def __call__(self, *_):
        self._entered.release()
        assert self._opened.wait(PATIENCE)

    def await_entry(self, count=1):
        assert all(self._entered.acquire(timeout=PATIENCE) for _ in range(count))

    def open(self):
        self._opened.set()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def lone_pool():
    with ad.RunHandlerPool(threads=1) as pool:
        yield pool


@pytest.fixture
def ctrl_c():
    """A block that Ctrl-C must end. The signal only sets a flag, as it does on Windows."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives Ctrl-C")

    @contextlib.contextmanager
    def interrupted():
        timer = threading.Timer(0.08, _thread.interrupt_main)
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
        timer.join()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupted
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def run_python():
    """Run source in a new interpreter, which must end cleanly, and give the words it printed."""

    def run(source):
        done = subprocess.run(
            [sys.executable, "-c", source],
            cwd=Path(ad.__file__).parent.parent,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run
