"""The cores and the memory that this process may use, which may be less than the machine's."""

import ctypes
import functools
import multiprocessing
import os
import threading
from contextlib import suppress
from multiprocessing.dummy import DummyProcess
from pathlib import Path

import joblib
import psutil

#: joblib sets both in its worker processes, and Dask sets the second.
_THREAD_LIMITS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller (cgroup v2 names none): the limit's file, the usage's, and a prefix in memory.stat.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for. None is the caller's share of the cores; −1 is all."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores, own_cores = _count_cores(os.getpid())
    if n_jobs is not None:
        return max(cores + 1 + int(n_jobs), 1)
    return max(own_cores // _pool_threads(), 1)


def release_freed_memory() -> None:
    """Have glibc give back what it keeps of freed arrays. Other C libraries have no such call."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def free_host_bytes() -> int:
    """The memory that can still be taken, within the limit of any container."""
    free = psutil.virtual_memory().available
    for folder, (limit_file, usage_file, prefix) in _memory_cgroups(os.getpid()):
        with suppress(OSError, ValueError):  # "max" is no limit
            spare = int((folder / limit_file).read_text()) - int((folder / usage_file).read_text())
            if spare < free:
                free = min(free, max(spare + _cached_bytes(folder, prefix), 0))
    return free


@functools.cache  # it reads several files, which would dominate a one-row prediction
def _count_cores(pid: int) -> tuple[int, int]:
    """All the cores, and this process's share. `pid` makes a forked child count afresh."""
    cores = joblib.cpu_count()
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _THREAD_LIMITS)
    limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting)]
    return cores, min(cores, *limits) if limits else cores // _pool_processes()


def _pool_processes() -> int:
    """How many workers `multiprocessing` has started beside this one, itself included."""
    if multiprocessing.parent_process() is None:
        return 1
    n_workers = 0
    with suppress(psutil.Error):
        program = psutil.Process().exe()
        for sibling in psutil.Process(os.getppid()).children():
            with suppress(psutil.Error):
                is_service = any("resource_tracker" in word for word in sibling.cmdline())
                n_workers += sibling.exe() == program and not is_service
    return max(n_workers, 1)


def _pool_threads() -> int:
    """The size of the `ThreadPool` that the caller is in, as under joblib's threading backend."""
    if not isinstance(threading.current_thread(), DummyProcess):
        return 1
    return sum(isinstance(thread, DummyProcess) for thread in threading.enumerate())


@functools.cache
def _memory_cgroups(pid: int) -> list[tuple[Path, tuple[str, str, str]]]:
    """The folders of this process's control groups and their ancestors, with their files' names.

    A container may see its own group at the root, under a path that names the host's folders.
    """
    groups = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _MEMORY_FILES.keys() & controllers.split(","):
                own, files = Path(path.lstrip("/")), _MEMORY_FILES[controller]
                folders = (_CGROUP_ROOT / controllers / each for each in (own, *own.parents))
                groups += [(folder, files) for folder in folders if (folder / files[0]).exists()]
    return groups


def _cached_bytes(folder: Path, prefix: str) -> int:
    """The cached files that count as a group's usage, but that the system drops on demand."""
    with suppress(OSError):
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(counts.get(prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
    return 0
