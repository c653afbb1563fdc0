"""Facts about another program that its trace's rows do not hold. Unknown values are NONE or None."""

import re
from dataclasses import dataclass
from typing import Literal

from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import NONE

MAX_THREADS = 32  # further ones share the next number
LATE = 1.02  # of the period

Role = Literal["queue", "stream", "default stream", "graph branch"]  # all but the first are CUDA's
_CUDA_WORDS = {
    "queue": "stream",
    "work item": "thread",
    "group": "block",
    "Its wait list": "It waits for",
    "OpenCL": "CUDA",
}


@dataclass(frozen=True, slots=True)
class StageTraits:
    """A stage of another program is one kind of command or host call, made in one way by one thread."""

    call: str = ""  # the function that the program called
    thread: int = 0
    blocking: bool | None = None  # the call's blocking flag was set
    pageable: bool | None = None
    work_items: int = NONE
    work_groups: int = NONE


@dataclass(frozen=True, slots=True)
class QueueTraits:
    device: str = ""
    out_of_order: bool = False
    compute_units: int = NONE
    is_cpu: bool = False
    role: Role = "queue"


@dataclass(frozen=True, slots=True)
class Acquisition:
    """The program's instrument and ring, as the user has stated them."""

    period_ns: int
    buffers: int

    @property
    def deadline_ns(self) -> int:
        return (self.buffers - 1) * self.period_ns


@dataclass(frozen=True, slots=True)
class Pace:
    """The totals of a loop after its warm-up, or of the whole program if it has no loop."""

    since_ns: int = 0
    until_ns: int = 0
    records: int = 0
    commands: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    away_ns: int = 0  # the part of that time which the program spent in other phases
    stay_since_ns: int = 0
    stay_until_ns: int = 0

    @property
    def length_ns(self) -> int:
        return self.until_ns - self.since_ns - self.away_ns

    @property
    def longest_stay_ns(self) -> tuple[int, int]:
        """The start and end of the longest stretch that no other phase interrupts."""
        if self.away_ns:
            return self.stay_since_ns, self.stay_until_ns
        return self.since_ns, self.until_ns

    def per_s(self, count: int) -> float | None:
        return count * 1e9 / self.length_ns if count and self.length_ns > 0 else None


@dataclass(frozen=True, slots=True)
class ProgramLoop:
    name: str  # of a command that occurs once in each frame
    threads: tuple[int, ...]
    records: int
    device_ns: int
    start_ns: int
    pace: Pace
    is_chosen: bool = False  # by the user
    is_sampled: bool = False  # some of its commands were counted but not timed
    is_partial: bool = False  # `start_ns` and `pace` are of one stretch, since the trace lacks the detail of the rest


@dataclass(frozen=True, slots=True)
class Site:
    """A place in the program from which a stage is called, as a sample of the calls shows it."""

    stage: int
    place: str
    since_ns: int
    until_ns: int
    calls_ns: int  # the total length of the sampled calls


@dataclass(frozen=True, slots=True)
class Program:
    stages: tuple[StageTraits, ...] = ()
    queues: tuple[QueueTraits, ...] = ()
    acquisition: Acquisition | None = None
    pace: Pace = Pace()
    missed: int | None = None  # calls that the program made but that are missing from the trace
    pinned_bytes_per_s: float | None = None  # of its device, measured after the program had ended
    loops: tuple[ProgramLoop, ...] = ()  # that qmon found. The first is the main one, which `pace` is of.
    sites: tuple[Site, ...] = ()
    unseen: tuple[str, ...] = ()  # functions through which the program gave the device work that has no rows

    @property
    def has_streams(self) -> bool:
        return bool(self.queues) and all(queue.role != "queue" for queue in self.queues)

    def in_own_words(self, text: str) -> str:
        """`text` is qmon's, in OpenCL's words, and has none of the program's names."""
        for opencl, cuda in _CUDA_WORDS.items() if self.has_streams else ():
            text = re.sub(rf"\b{opencl}", cuda, text)
        return text

    @property
    def keeps_pace(self) -> bool:
        """Whether its records come as fast as the stated instrument delivers them."""
        per_s = self.pace.per_s(self.pace.records)
        return bool(self.acquisition and per_s and LATE * per_s * self.acquisition.period_ns >= 1e9)

    def is_sampled(self, times: StageTimes) -> bool:
        """Whether only a sample of the commands that `pace` is about was timed."""
        return self.loops[0].is_sampled if self.loops else any(times.estimated)

    @property
    def mean_command_ns(self) -> float | None:
        """In the main loop, from the same times as `top`."""
        if not (self.loops and self.loops[0].records and self.pace.commands):
            return None
        return self.loops[0].device_ns / self.loops[0].records * self.pace.records / self.pace.commands

    def estimated_busy(self, running_ns: int, total_ns: int) -> float | None:
        """The share of a sampled loop's time in which the device was busy, as `top` has it.

        Some of its commands, which add up to `total_ns`, kept the device busy for `running_ns`.
        """
        per_s = self.pace.per_s(self.pace.commands)
        if not (per_s and self.mean_command_ns and self.loops[0].is_sampled):
            return None
        return min(1.0, per_s * self.mean_command_ns / 1e9 * running_ns / max(1, total_ns))

    @property
    def blocking_stages(self) -> tuple[int, ...]:
        return tuple(number for number, traits in enumerate(self.stages) if traits.blocking)

    def stage(self, number: int) -> StageTraits:
        return self.stages[number] if 0 <= number < len(self.stages) else StageTraits()

    def queue(self, number: int) -> QueueTraits:
        return self.queues[number] if 0 <= number < len(self.queues) else QueueTraits()
