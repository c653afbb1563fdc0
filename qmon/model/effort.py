"""Whether a thread that reads or writes a file is copying, or waiting for the disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from time import perf_counter_ns, thread_time_ns


@dataclass(frozen=True, slots=True)
class Effort:
    """Summed over all the threads that do the work."""

    wall_ns: int = 0
    cpu_ns: int = 0

    def cpu_share(self, since: "Effort") -> float | None:
        wall_ns = self.wall_ns - since.wall_ns
        return min(1.0, (self.cpu_ns - since.cpu_ns) / wall_ns) if wall_ns > 0 else None


class EffortMeter:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.total = Effort()
        self._lock = Lock()

    @contextmanager
    def measuring(self) -> Iterator[None]:
        wall_ns, cpu_ns = perf_counter_ns(), thread_time_ns()
        yield
        cpu_ns, wall_ns = thread_time_ns() - cpu_ns, perf_counter_ns() - wall_ns
        with self._lock:
            self.total = Effort(self.total.wall_ns + wall_ns, self.total.cpu_ns + cpu_ns)
