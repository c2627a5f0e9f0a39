"""A party's own Ray cluster, as a place for row-parallel work.

Ray ends a driver whose head node is gone. So the driver is a child process, in `driver.py`, and the party
outlives it: the calls under way fail, and the next work starts another.
"""

import contextlib
import itertools
import pickle  # noqa: TID251 (Only between a party and its own cluster.)
import subprocess
import threading
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from importlib.util import find_spec
from typing import IO, Any, cast

from runtime.compute.processes import Call, child_environment, module_command
from runtime.errors import BlindjoinError, InputError


class _Driver:
    def __init__(self, address: str) -> None:
        self.cpu_s, self.ended = 0.0, False
        self._process = subprocess.Popen(
            [*module_command(f"{__package__}.driver"), address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Ray keeps logs of its own.
            env=child_environment(RAY_USAGE_STATS_ENABLED="0"),
            process_group=0,
        )
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._pending: dict[int, Future[Any]] = {}
        self._fault = BlindjoinError(
            "it cannot attach to this host's Ray node",
            "the service must be able to see and write that node's folder, by default /tmp/ray.",
        )
        self._sender = ThreadPoolExecutor(1, "ray")
        threading.Thread(target=self._receive, name="ray", daemon=True).start()

    def submit(self, call: Call | None) -> Future[Any]:
        """None asks for the number of cores."""
        future, number = Future[Any](), next(self._numbers)
        with self._lock:
            if self.ended:
                raise self._fault
            self._pending[number] = future
            self._sender.submit(self._send, number, call)
        return future

    def _send(self, number: int, call: Call | None) -> None:
        requests = cast(IO[bytes], self._process.stdin)
        try:
            request = number, call and pickle.dumps(call, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            self._settle(number, error)
            return
        with contextlib.suppress(OSError, ValueError):  # The receiver hears that the driver has ended.
            pickle.dump(request, requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()

    def _receive(self) -> None:
        replies = cast(IO[bytes], self._process.stdout)
        try:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    if isinstance(reply := pickle.load(replies), BlindjoinError):
                        self._fault = reply
                    else:
                        number, outcome, cpu_s = reply
                        self.cpu_s += cpu_s
                        self._settle(number, pickle.loads(outcome))
        finally:
            with self._lock:
                self.ended = True
            self._process.kill()
            self._sender.shutdown(cancel_futures=True)
            for number in list(self._pending):
                self._settle(number, self._fault)
            with contextlib.suppress(OSError), self._process:
                pass

    def _settle(self, number: int, outcome: object) -> None:
        future = self._pending.pop(number)
        with contextlib.suppress(InvalidStateError):  # It was cancelled.
            future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)

    def close(self) -> None:
        self._process.kill()


class Cluster:
    def __init__(self, address: str) -> None:
        if find_spec("ray") is None:
            raise InputError(
                "workers.ray is set, but Ray is not installed",
                'install the "ray" extra, on Python 3.11 to 3.14.',
            )
        self._address, self._closed = address, False
        self._lock = threading.Lock()
        self._drivers: list[_Driver] = []

    @property
    def cpu_s(self) -> float:
        return sum(driver.cpu_s for driver in self._drivers)

    def connect(self) -> int:
        """Connect if need be, and return how many calls the cluster can run at once. It blocks."""
        with self._lock:
            if self._closed:
                raise BlindjoinError("it is stopping")
            if not self._drivers or self._drivers[-1].ended:
                self._drivers.append(_Driver(self._address))
        return max(1, int(self._drivers[-1].submit(None).result()))

    def submit(self, call: Call) -> Future[Any]:
        return self._drivers[-1].submit(call)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for driver in self._drivers[-1:]:
                driver.close()
