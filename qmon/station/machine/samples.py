"""Low-cost readings of the machine's load. A reading that the system does not provide is None."""

import mmap
import os
import re
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import psutil

from qmon.station.machine.nvidia import GpuReading, Nvidia

_PRESSURE = Path("/proc/pressure")
_INTERPRETER = re.compile(r"(?i)(.*[/\\])?python[\w.]*|-\w")  # or one of its flags
_PROGRAM = re.compile(r"(.*[/\\])?qmon(\.exe)?|.*qmon\.__main__.*")
_WINDOW_COMMANDS = ("gui", "attach", "open", "picture")


@dataclass(frozen=True, slots=True)
class Work:
    """A process's total CPU time and disk traffic."""

    name: str = ""
    cpu_s: float = 0.0
    disk_bytes: int = 0
    children_s: float = 0.0  # CPU time of child processes that have exited

    def disk_bytes_since(self, earlier: "Work") -> int:
        """Zero if a child has just exited: Linux then adds the child's bytes, however old, to its parent's."""
        return self.disk_bytes - earlier.disk_bytes if self.children_s == earlier.children_s else 0


@dataclass(frozen=True, slots=True)
class Busiest:
    """The process, other than this run's own and qmon's windows, that used the most CPU time or disk bandwidth."""

    name: str
    pid: int
    per_s: float


@dataclass(frozen=True, slots=True)
class Sample:
    """The machine's load between two Unix timestamps. Each share is a fraction of that interval."""

    start_s: float
    end_s: float
    cores: int = 1
    busy_share: float = 0.0  # of all cores
    load: float | None = None
    cpu: Busiest | None = None  # in cores
    disk: Busiest | None = None  # in bytes read and written
    core_wait_share: float | None = None  # of the engine's scheduling thread: ready to run, but with no core
    swapped_per_s: float | None = None  # bytes
    disk_wait_share: float | None = None  # in which some task waited for a disk
    memory_wait_share: float | None = None
    gpus: tuple[GpuReading, ...] = ()
    is_engine_suspended: bool = False  # at the end of the interval


def _pressure_s(resource: str) -> float | None:
    with suppress(OSError, ValueError):
        return int((_PRESSURE / resource).read_text().partition("\n")[0].rpartition("=")[2]) / 1e6
    return None


def _core_wait_s(pid: int) -> float | None:
    with suppress(OSError, ValueError, IndexError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return None


def _is_suspended(pid: int) -> bool:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def _swapped_bytes() -> float | None:
    with suppress(OSError, ValueError):
        counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return (int(counts.get("pswpin", 0)) + int(counts.get("pswpout", 0))) * mmap.PAGESIZE
    return None


def _work_done(own: Iterable[int]) -> dict[int, Work]:
    """Keyed by process ID, because a kernel thread changes its name. Other users' disk traffic cannot be read."""
    done = {}
    for pid in set(psutil.pids()).difference(own, [0]):  # 0 is Windows' idle time
        with suppress(psutil.Error, OSError), (process := psutil.Process(pid)).oneshot():
            times, nbytes = process.cpu_times(), 0
            with suppress(psutil.AccessDenied, AttributeError, RuntimeError, ValueError):
                counts = process.io_counters()
                nbytes = counts.read_bytes + counts.write_bytes
            done[pid] = Work(
                process.name(), times.user + times.system, nbytes, times.children_user + times.children_system
            )
    return done


def opens_a_window(command: list[str]) -> bool:
    """Whether this command line is that of a qmon window. One that is still starting has not yet told its station."""
    words = list(dropwhile(_INTERPRETER.fullmatch, command))
    if not (words and _PROGRAM.fullmatch(words[0])):
        return False
    if len(words) == 1 or words[1] in _WINDOW_COMMANDS:
        return True
    return words[1].startswith("-") and not words[1].endswith("-process")


def _is_window(pid: int) -> bool:
    with suppress(psutil.Error, OSError):
        return opens_a_window(psutil.Process(pid).cmdline())
    return False


class Sampler:
    """Each `sample` covers the time since the one before."""

    def __init__(self, engine_pid: int, gpus: Nvidia | None = None) -> None:
        self._engine_pid, self.gpus = engine_pid, gpus
        self._time_s, self._counters, self._work = self._read()

    def _read(self) -> tuple[float, list[float | None], dict[int, Work]]:
        times = psutil.cpu_times()
        idle_s = times.idle + getattr(times, "iowait", 0)
        counters = [idle_s, _core_wait_s(self._engine_pid), _swapped_bytes(), _pressure_s("io"), _pressure_s("memory")]
        return time.time(), counters, _work_done((os.getpid(), self._engine_pid))

    def sample(self, window_pids: Container[int] = ()) -> Sample:
        start_s, counters, work = self._time_s, self._counters, self._work
        self._time_s, self._counters, self._work = self._read()
        length_s, cores = max(self._time_s - start_s, 1e-3), psutil.cpu_count() or 1
        idle, core_wait, swapped, disk_wait, memory_wait = (
            None if before is None or now is None else max(0.0, now - before) / length_s
            for before, now in zip(counters, self._counters, strict=True)
        )

        def busiest(since: Callable[[Work, Work], float]) -> Busiest | None:
            """All the work of a new process counts towards this interval."""
            rises = ((since(done, work.get(pid, Work())), pid, done.name) for pid, done in self._work.items())
            for rise, pid, name in sorted(rises, reverse=True):
                if rise > 0 and pid not in window_pids and not _is_window(pid):
                    return Busiest(name, pid, rise / length_s)
            return None

        return Sample(
            start_s=start_s,
            end_s=self._time_s,
            cores=cores,
            busy_share=max(0.0, 1 - (idle or 0) / cores),
            load=os.getloadavg()[0] if hasattr(os, "getloadavg") else None,
            cpu=busiest(lambda done, earlier: done.cpu_s - earlier.cpu_s),
            disk=busiest(Work.disk_bytes_since),
            core_wait_share=core_wait,
            swapped_per_s=swapped,
            disk_wait_share=disk_wait,
            memory_wait_share=memory_wait,
            gpus=self.gpus.read() if self.gpus else (),
            is_engine_suspended=_is_suspended(self._engine_pid),
        )
