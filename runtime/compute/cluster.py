"""A party's own Ray cluster, as a place for row-parallel work."""

import threading
import time
from importlib.util import find_spec
from typing import Any

from runtime.compute.processes import Call
from runtime.errors import BlindjoinError, InputError

_RETRIES = 5


def _timed(call: Call) -> tuple[Any, float]:
    """Errors come back as values: Ray would print their text, which may quote data, in its logs."""
    start = time.process_time()
    try:
        outcome = call[0](*call[1])
    except Exception as error:
        outcome = error
    return outcome, time.process_time() - start


class Cluster:
    def __init__(self, address: str) -> None:
        if find_spec("ray") is None:
            raise InputError("workers.ray is set, but Ray is not installed", 'install the "ray" extra.')
        self.cpu_s = 0.0
        self._address = address
        self._lock = threading.Lock()
        self._remote: Any = None

    def connect(self) -> int:
        """Connect if need be, and return how many calls the cluster can run at once."""
        import ray

        with self._lock:
            if self._remote is None:
                try:
                    ray.init(
                        self._address, log_to_driver=False, logging_level="ERROR", ignore_reinit_error=True
                    )
                except (ConnectionError, ValueError):
                    raise BlindjoinError("its Ray cluster cannot be reached (workers.ray)") from None
                # The calls are pure, so one that a dying worker loses is simply run again.
                self._remote = ray.remote(max_retries=_RETRIES)(_timed)
        return max(1, int(ray.cluster_resources().get("CPU", 1)))

    async def call(self, call: Call) -> Any:
        import ray

        try:
            outcome, cpu_s = await self._remote.remote(call)
        except ray.exceptions.RayError as error:
            raise BlindjoinError(f"its Ray cluster failed ({type(error).__name__})") from None
        self.cpu_s += cpu_s
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        if self._remote is not None:
            import ray

            ray.shutdown()
