"""What the doctor's probes saw, with no judgement yet. All times are on the host's clock."""

from dataclasses import dataclass
from typing import Literal

from qmon.model.messages import DeviceInfo, Measurement

Kind = Literal["upload", "kernel", "download", "host", "wait"]


@dataclass(frozen=True, slots=True)
class Command:
    """When the host asked for something, and when that ran. For the host's own work the two are the same."""

    kind: Kind
    queue: int | None
    called_ns: int
    returned_ns: int
    start_ns: int
    end_ns: int
    done_on_return: bool = False

    @property
    def call_ns(self) -> int:
        return self.returned_ns - self.called_ns

    @property
    def run_ns(self) -> int:
        return self.end_ns - self.start_ns


Trial = tuple[Command, ...]


@dataclass(frozen=True, slots=True)
class Probing(Measurement):
    """The next probe begins."""

    share: float
    text: str


@dataclass(frozen=True, slots=True)
class ProbeFailed(Measurement):
    """The driver gave an error in place of this kind of measurement."""

    wanted: type[Measurement]
    reason: str


@dataclass(frozen=True, slots=True)
class Advertised(Measurement):
    device: DeviceInfo
    out_of_order: bool
    copy_engines: int | None
    timer_resolution_ns: int
    device_queues: int
    extensions: frozenset[str]


@dataclass(frozen=True, slots=True)
class Pair:
    """Trials of two independent commands, and the least that they took one after the other."""

    trials: tuple[Trial, ...]
    apart_ns: int


@dataclass(frozen=True, slots=True)
class Overlaps(Measurement):
    """Each command of a pair is on an in-order queue of its own."""

    kernel_upload: Pair
    kernel_download: Pair
    upload_download: Pair
    kernel_kernel: Pair


@dataclass(frozen=True, slots=True)
class OutOfOrder(Measurement):
    refusal: str | None = None
    pairs: tuple[Pair, ...] = ()
    gated: tuple[Trial, ...] = ()  # the wait for the gate, the gated command, and a free one behind that


@dataclass(frozen=True, slots=True)
class Queues(Measurement):
    together: tuple[Trial, ...]  # a kernel on each queue
    held: tuple[Trial, ...]  # a long kernel and its follower on one queue, then an empty kernel on each of the others


@dataclass(frozen=True, slots=True)
class Call:
    """Trials of one non-blocking call, which is the last command of each."""

    name: str
    pageable: bool
    held: tuple[Trial, ...]  # behind a running kernel, or a gate
    idle: tuple[Trial, ...] = ()


@dataclass(frozen=True, slots=True)
class Calls(Measurement):
    calls: tuple[Call, ...]


@dataclass(frozen=True, slots=True)
class Allocations(Measurement):
    """A trial is a kernel, what the host does meanwhile, and a kernel enqueued after that."""

    nbytes: int
    control: tuple[Trial, ...]
    actions: dict[str, tuple[Trial, ...]]


@dataclass(frozen=True, slots=True)
class Transfer:
    nbytes: int
    pinned: bool
    command: Command
    wall_ns: int  # from the call until the host knew that it had finished


@dataclass(frozen=True, slots=True)
class Bandwidth(Measurement):
    transfers: tuple[Transfer, ...]


@dataclass(frozen=True, slots=True)
class Launches(Measurement):
    trials: tuple[Trial, ...]  # an empty kernel, and the host's wait for it


@dataclass(frozen=True, slots=True)
class Profiling(Measurement):
    """Wall-clock times of the same work, in pairs: with profiling, and without."""

    chains: int
    small_ns: tuple[tuple[int, int], ...]  # that many chains of upload, kernel and download
    parallel_ns: tuple[tuple[int, int], ...]  # a kernel on each of two queues


@dataclass(frozen=True, slots=True)
class Timer(Measurement):
    stamps_ns: tuple[int, ...]  # starts and ends of commands, on the device's own clock
    brackets: tuple[tuple[int, int, int], ...]  # a reading of that clock, and the host's before and after it
    paired_reading: bool  # whether clGetDeviceAndHostTimer works
