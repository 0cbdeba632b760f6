"""CPU and memory readings. Every call that differs between Linux and macOS is here."""

import builtins
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from time import process_time
from typing import Any

import psutil

FORK_IS_SAFE = sys.platform == "linux"  # macOS's system libraries do not survive one


def peak_rss(pid: int) -> int:
    """The kernel's high-water mark of resident memory, or 0 once the process has ended."""
    if sys.platform == "linux":
        # Not ru_maxrss, which a child inherits from its parent.
        with suppress(OSError, IndexError):
            return int(Path(f"/proc/{pid}/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
        return 0
    if pid == os.getpid():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with suppress(psutil.Error):  # macOS shows another process's present size only
        return psutil.Process(pid).memory_info().rss
    return 0


def reset_peak_rss() -> None:
    """Forget this process's earlier runs, where the kernel allows it."""
    if sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


@contextmanager
def growing_at_most(size: int) -> Iterator[None]:
    """Allocations past that many more bytes fail, in every thread. macOS has no such limit."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        limits = [psutil.Process().memory_info().data + size, *set(before) - {resource.RLIM_INFINITY}]
        resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def cpu_seconds(pid: int) -> float:
    """Good to a 10 ms tick: enough for telemetry while a worker is too busy to report."""
    with suppress(psutil.Error):
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system
    return 0.0


class Stopwatch:
    """CPU seconds spent inside `running`, apart from those of imports, which a detector may make at any time."""

    def __init__(self) -> None:
        self.seconds = self.import_seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        plain, importing = builtins.__import__, Lock()

        def timed(name: str, *arguments: Any, **options: Any) -> Any:
            if not importing.acquire(blocking=False):  # the outer import counts it
                return plain(name, *arguments, **options)
            began, loaded = process_time(), len(sys.modules)
            try:
                return plain(name, *arguments, **options)
            finally:
                self.import_seconds += (process_time() - began) * (len(sys.modules) != loaded)
                importing.release()

        started, imports_before = process_time(), self.import_seconds
        vars(builtins)["__import__"] = timed
        try:
            yield
        finally:
            vars(builtins)["__import__"] = plain
            self.seconds += process_time() - started - (self.import_seconds - imports_before)


def usable_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def pin_to_one_cpu(cpu: int) -> None:
    """Confine this process and its future threads and children. macOS has no such call."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {cpu})
