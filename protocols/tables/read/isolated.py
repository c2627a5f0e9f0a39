"""Calls a file's library in a process of its own, under limits on memory and processor time.

Such a library aborts where it cannot allocate what a file announces, and would take a service with it.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack

from protocols.tables.read import library_process
from protocols.tables.read.limits import most_unpacked
from runtime.errors import InputError

_BASE_BYTES, _BASE_SECONDS, _BYTES_PER_SECOND = 2**29, 5, 2**19
_AT_A_LIMIT = (library_process.TOO_LARGE, -signal.SIGABRT, -signal.SIGXCPU, -signal.SIGKILL)


@contextlib.contextmanager
def library(
    path: Path, opening: list[object], unreadable: Callable[[str], InputError], too_large: InputError
) -> Iterator[Callable[..., Any]]:
    """Gives `call(method, *arguments)`. `opening` has a class of `library_process`, then its arguments."""
    size = path.stat().st_size
    limits = _BASE_BYTES + most_unpacked(size), _BASE_SECONDS + size // _BYTES_PER_SECOND
    process = subprocess.Popen(
        [sys.executable, "-P", library_process.__file__, *map(str, limits)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread would take address space.
        process_group=0,  # Ctrl-C is for the party to handle.
    )
    replies = msgpack.Unpacker(process.stdout, max_buffer_size=0, strict_map_key=False)

    def call(*request: object) -> Any:
        with contextlib.suppress(BrokenPipeError):
            if process.stdin:
                process.stdin.write(msgpack.packb(request))
        if (reply := next(replies, None)) is None:
            raise too_large if process.wait() in _AT_A_LIMIT else unreadable("its reader crashed")
        if replies.tell() > most_unpacked(size):
            raise too_large
        reason, result = reply
        if reason is not None:
            raise too_large if "limit exceeded" in reason else unreadable(reason.rstrip(". "))
        return result

    with process:
        try:
            call(*opening)
            yield call
        finally:
            process.kill()
