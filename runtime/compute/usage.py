"""What this process has used, and how its allocator and limits are set."""

import contextlib
import ctypes
import platform
import resource
import sys
from pathlib import Path

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""The workers spread the work over the cores. Threads of OpenBLAS's own would only spin beside them."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def peak_rss_mb() -> float:
    if sys.platform == "linux":
        # Linux's `ru_maxrss` starts from the peak of the parent process.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20)


def allow_many_files() -> None:
    """The usual 1,024 descriptors are fewer than a service's sessions and strangers may hold together."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS states a ceiling that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def keep_freed_memory() -> None:
    """By default glibc returns each large buffer to the kernel, and page faults then halve throughput."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)
