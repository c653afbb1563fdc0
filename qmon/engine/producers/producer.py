"""What the scheduler needs from each kind of source."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block
from qmon.acquisition.instrument import Instrument
from qmon.engine.opencl.memory import new_arena
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.workspace import Workspace
from qmon.engine.waiting import Doorbell
from qmon.model.errors import BadInput
from qmon.model.messages import Setup, Totals
from qmon.model.settings import DEFAULT_RECORD_SIZE, Settings
from qmon.sources.interface.source import Source
from qmon.workloads.file import whole_frames

MAX_CHOSEN_BYTES = 64 << 20  # of a record that is rounded up to whole FFTs


@dataclass(frozen=True, slots=True)
class Terms:
    """The rate, overrun policy and ring limits that a source derives from the settings, before planning."""

    rate: float | None  # records/s
    policy: str
    ring_records: int | None = None  # where the source's own memory is the ring
    can_grow: bool = True  # whether its memory can be replaced with no pause in its intake


class Producer(ABC):
    """Brings a source's records into memory that the device can read, and lends that memory to the scheduler.

    The builder calls `terms`, `fit` and `allocate`, at the start and for each change of settings, possibly on another
    thread. Everything else runs on the scheduling thread. Its `instrument` puts blocks and losses into the ring.
    """

    instrument: Instrument

    def __init__(self, source: Source, settings: Settings) -> None:
        form = source.info.format
        self.source = source
        record_size = settings.record_size or DEFAULT_RECORD_SIZE
        self.frames = source.info.record_frames or form.frames_in(record_size)
        if not (settings.record_size or source.info.record_frames):
            frames = whole_frames(settings, self.frames, form.frames_in(MAX_CHOSEN_BYTES))
            self.frames = math.lcm(frames, form.group_frames)
        self.record_bytes = form.nbytes(self.frames)
        self.doorbell = Doorbell()  # for its threads to wake the scheduler
        if not self.frames:
            raise BadInput(
                f"A record of {record_size} B cannot hold a frame of {form.group_bytes} B. Raise record-size."
            )

    @abstractmethod
    def terms(self, settings: Settings) -> Terms:
        """Raises BadInput if the source cannot work with these settings."""

    @abstractmethod
    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        """The setup with its `input_bytes` and any intake. Raises BadInput for a plan that it cannot feed."""

    def allocate(self, queue: cl.CommandQueue, setup: Setup) -> Arena:
        records = setup.ring_records + setup.intake_records
        pinned = setup.settings.memory == "pinned"
        return new_arena(queue, self.record_bytes, records, setup.block_records, pinned)

    @abstractmethod
    def start(self, build: Build) -> int:
        """Creates the instrument. Returns the run's time zero, on the clock of `perf_counter_ns`."""

    @abstractmethod
    def first_record_after(self, asked_ns: int) -> int | None:
        """The first record that surely begins after that moment, which has just passed.

        While that is not known, it returns None, and is called again with the same moment before any chain starts.
        """

    def wait_to_play(self) -> None:  # noqa: B027
        """Called just after `start`. A file then gives no record until `play`; any other source cannot wait."""

    def play(self) -> None:  # noqa: B027
        """Does nothing unless the source is waiting to play."""

    def pause(self, build: Build, now_ns: int) -> None:
        """Lets the ring drain before the switch to `build`."""
        self.instrument.pause(now_ns)

    def resume(self, build: Build) -> None:
        self.instrument.ring.resize(build.setup.buffers, build.setup.chain_records)
        self.instrument.resume(build.setup.batch)
        self._arena = build.arena

    @abstractmethod
    def lend(self, block: Block) -> bool:
        """Sets the block's `data`. Returns False if the data is not available yet."""

    def release(self, block: Block) -> None:  # noqa: B027
        """Nothing will read this block's data again."""

    def watch(self, ran_ns: int, setup: Setup) -> None:  # noqa: B027
        """Called with each report. Raises Failure if the source has hung."""

    def add_to(self, totals: Totals) -> Totals:
        """Returns the totals with the source's own counts added."""
        return totals

    def close(self) -> None:  # noqa: B027
        """Make sure that nothing writes into the arena any more."""


class PeerProducer(Producer):
    """A source that fills device memory itself: its chains wait for its signal, and have no upload."""

    @abstractmethod
    def signals(self, block: Block, workspace: Workspace, gate: list[cl.Event]) -> list[cl.Event]:
        """What the block's chain must wait for. A pre-armed chain has a gate, which the host opens on arrival."""

    def writing(self, block: Block, workspace: Workspace) -> None:
        """The card has begun this block, and no chain is using its workspace. May be called repeatedly."""

    def spoiled(self, block: Block) -> bool:
        """Called once per collected chain. Returns whether the card overwrote the block, which the ring cannot see."""
        return False
