"""Worker processes, for work that holds the interpreter's lock.

Each is a fresh interpreter on a private pipe, and ends when that pipe does, so none outlives its
party. `multiprocessing` would run the user's script again in each. It and `loky` leave workers behind
after a kill, and `loky` is several times dearer to start and to hand an array to.
"""

import contextlib
import os
import pickle  # noqa: TID251 (Only between a party and its own children.)
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from runtime.compute import usage
from runtime.compute.usage import ONE_BLAS_THREAD
from runtime.errors import BlindjoinError

Call = tuple[Callable[..., Any], tuple[Any, ...]]
_NICENESS = 5  # On a busy core, the party's event loop gets three times a worker's share.


def module_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def child_environment(**extra: str) -> dict[str, str]:
    """A child finds the same copy of the product as this process, installed or not."""
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    return {**ONE_BLAS_THREAD, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **extra}


def load(modules: Iterable[str]) -> None:
    for module in modules:
        import_module(module)


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            module_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=child_environment(),
            process_group=0,  # Ctrl-C is for the party to handle.
        )
        self.cpu_s = 0.0
        self.peak_rss_mb = 0.0

    def call(self, call: Call) -> Any:
        requests, replies = self.process.stdin, self.process.stdout
        if requests is None or replies is None:
            raise EOFError
        pickle.dump(call, requests, pickle.HIGHEST_PROTOCOL)
        requests.flush()
        outcome, self.cpu_s, self.peak_rss_mb = pickle.load(replies)
        return outcome

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:
            pass


class ProcessPool:
    """Processes start when first needed. `call` blocks, and may come from any thread."""

    def __init__(self, size: int) -> None:
        self._started: list[_Worker] = []
        self._closed = False
        self._idle: list[_Worker | None] = [None] * size  # Those that have started come last.
        self._changed = threading.Condition()
        self._urgent_waiting = 0

    @property
    def cpu_s(self) -> float:
        return sum(worker.cpu_s for worker in self._started)

    @property
    def peak_rss_mb(self) -> float:
        return sum(worker.peak_rss_mb for worker in self._started)

    def _take(self, urgent: bool, may_start: bool = True) -> _Worker | None:
        def is_free() -> bool:
            usable = may_start or not self._started or any(self._idle[-1:])
            return usable and len(self._idle) > (0 if urgent else self._urgent_waiting)

        with self._changed:
            self._urgent_waiting += urgent
            self._changed.wait_for(is_free)
            self._urgent_waiting -= urgent
            return self._idle.pop()

    def call(self, call: Call, urgent: bool = False, may_start: bool = True) -> Any:
        """An `urgent` call gets the next process that comes free. Without `may_start`, one that runs."""
        worker = self._take(urgent, may_start)
        try:
            if self._closed:
                raise EOFError
            if worker is None or worker.process.poll() is not None:
                worker = _Worker()
                self._started.append(worker)
            outcome = worker.call(call)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            if worker:
                worker.close()
            raise BlindjoinError("a worker process died", "the system may have run out of memory.") from None
        finally:
            with self._changed:
                self._idle.insert(len(self._idle) if worker else 0, worker)
                self._changed.notify_all()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        self._closed = True
        for worker in self._started:
            worker.close()


def _serve() -> None:
    os.nice(_NICENESS)
    usage.keep_freed_memory()
    # Not sys.stdout: under PYTHONUNBUFFERED it is raw, and pickle ignores a write that a signal cuts short.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints stays out of the replies.
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                outcome = function(*arguments)
            except Exception as error:
                outcome = error
            pickle.dump((outcome, time.process_time(), usage.peak_rss_mb()), replies, -1)
            replies.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
