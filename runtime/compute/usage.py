"""What this process has used, and how its allocator and limits are set."""

import contextlib
import ctypes
import gc
import os
import platform
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""The workers spread the work over the cores. Threads of OpenBLAS's own would only spin beside them."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
PROCESS, CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_MEMORY_LIMITS = {
    "": ("memory.max", "memory.high"),
    "memory": ("memory.limit_in_bytes",),
}  # cgroup v2 and v1.


def _read(path: Path) -> str:
    """Empty on other systems, and in sandboxes that hide it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def peak_rss_mb() -> float:
    """Linux's `ru_maxrss` starts from the peak of the parent process, so it serves only without `VmHWM`."""
    if words := _read(PROCESS / "status").partition("VmHWM:")[2].split():
        return int(words[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1 << (20 if sys.platform == "darwin" else 10)
    )


def memory_bytes() -> int:
    """The host's memory, or the lowest limit on this process's cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for _, controllers, group in (line.split(":", 2) for line in _read(PROCESS / "cgroup").splitlines()):
        own = Path(group.lstrip("/"))
        for name in _MEMORY_LIMITS.get(controllers, ()):
            # A container may have its own group mounted as the root, whatever path it is told.
            texts = (_read(CGROUPS / controllers / folder / name).strip() for folder in (own, *own.parents))
            limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)


def allow_many_files() -> None:
    """The usual 1,024 descriptors are fewer than a service's sessions and strangers may hold together."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS states a ceiling that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage. Collections over them would slow all that follows."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """By default glibc returns each large buffer to the kernel, and page faults then halve throughput."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)
