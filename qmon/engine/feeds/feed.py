"""How a source's records get into host memory that uploads can read."""

from abc import ABC, abstractmethod
from time import perf_counter_ns

import numpy as np
import pyopencl as cl

from qmon.engine.collector import Collector
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.pipeline.slot import Slot
from qmon.model.messages import Setup
from qmon.model.plan import Plan
from qmon.model.ring.buffers import Fill, Ring
from qmon.model.ring.instrument import Instrument, PacedInstrument
from qmon.model.ring.schedule import NEVER, Schedule
from qmon.model.samples import Bytes
from qmon.model.settings import MAX_RATE, Settings
from qmon.model.source import Pattern, Replay, Source
from qmon.model.trace import Activity

SIMULATED_RATE = 100.0


class Feed(ABC):
    instrument: Instrument
    has_thread = False
    blocks_on_host = True
    intake_ns = 0

    def __init__(self, source: Source, frames: int) -> None:
        self.source, self.frames = source, frames
        self.record_bytes = frames * source.info.format.frame_bytes

    @property
    def padded_bytes(self) -> int:
        return 0

    def rate(self, settings: Settings) -> float | None:
        if settings.rate is not None:
            return settings.rate
        if (sample_rate := self.source.info.sample_rate) and not self.source.info.rate_is_inferred:
            return sample_rate / self.frames
        return SIMULATED_RATE if isinstance(self.source, Pattern) else MAX_RATE

    def policy(self, settings: Settings) -> str:
        return "wait" if self.rate(settings) == MAX_RATE else settings.on_overrun or "drop"

    def accept(self, plan: Plan, settings: Settings) -> None:  # noqa: B027
        """Raises BadInput if the source cannot feed this."""

    def shape(self, settings: Settings) -> tuple[int, int]:
        """The size and the number of the blocks that it needs."""
        return self.record_bytes * settings.batch, settings.buffers

    def allocate(self, queue: cl.CommandQueue, settings: Settings) -> list[Bytes]:
        """Runs on another thread while the run goes on."""
        return host_blocks(queue, *self.shape(settings), settings.memory == "pinned")

    def equip(self, slots: list[Slot], blocks: list[Bytes]) -> None:  # noqa: B027
        """Put any device memory of its own into a new pipeline, which has been warmed up without it."""

    def start(self, setup: Setup, blocks: list[Bytes], epoch_ns: int) -> None:
        settings = setup.settings
        self._epoch_ns = epoch_ns
        schedule = Schedule(setup.rate or MAX_RATE, settings.fill, settings.jitter, settings.burst, settings.seed)
        records = min(settings.records or NEVER, self._records(settings))
        end_ns = round(settings.duration * 1e9) if settings.duration else NEVER
        self.instrument = PacedInstrument(
            Ring(settings.buffers), settings.batch, setup.policy, schedule, records, end_ns
        )
        self.resume(setup, blocks)

    def pause(self, setup: Setup, blocks: list[Bytes], now_ns: int) -> None:
        """Let the ring drain, on the way to this setup."""
        self.instrument.pause(now_ns)

    def resume(self, setup: Setup, blocks: list[Bytes]) -> None:
        self._blocks, self._buffer_bytes = blocks, self.record_bytes * setup.settings.batch
        self.instrument.ring.resize(setup.settings.buffers)
        self.instrument.resume(setup.settings.batch)

    def _records(self, settings: Settings) -> int:
        return NEVER

    @abstractmethod
    def load(self, fill: Fill, collector: Collector) -> None:
        """Give a fill its data."""

    def release(self, fill: Fill) -> None:  # noqa: B027
        """Nothing will read this fill's data again."""

    def watch(self, ran_ns: int, patience_s: float) -> None:  # noqa: B027
        """Called with each report. Raises Failure if the source has hung."""

    def close(self) -> None:  # noqa: B027
        """Make sure that nothing writes into the blocks any more."""


class PatternFeed(Feed):
    """Each record is a window on one pool, which holds the pattern's period and one buffer more."""

    def __init__(self, source: Pattern, frames: int) -> None:
        super().__init__(source, frames)
        self._period = source.period()

    def shape(self, settings: Settings) -> tuple[int, int]:
        return len(self._period) + self.record_bytes * settings.batch, 1

    def allocate(self, queue: cl.CommandQueue, settings: Settings) -> list[Bytes]:
        (pool,) = super().allocate(queue, settings)
        for at in range(0, len(pool), len(self._period)):
            np.copyto(pool[at : at + len(self._period)], self._period[: len(pool) - at])
        return [pool]

    def load(self, fill: Fill, collector: Collector) -> None:
        at = fill.record * self.record_bytes % len(self._period)
        fill.data = self._blocks[0][at : at + self._buffer_bytes]


class ReplayFeed(Feed):
    def __init__(self, source: Replay, frames: int) -> None:
        super().__init__(source, frames)
        self._replay, self._file_frames = source, source.info.frames or 0
        self._file_records = -(-self._file_frames // frames)

    def _records(self, settings: Settings) -> int:
        return NEVER if settings.loop else self._file_records

    @property
    def padded_bytes(self) -> int:
        plays = self.instrument.ring.ledger.produced // self._file_records
        return plays * (-self._file_frames % self.frames) * self.source.info.format.frame_bytes

    def load(self, fill: Fill, collector: Collector) -> None:
        start_ns, form = perf_counter_ns(), self.source.info.format
        fill.data, done = self._blocks[fill.buffer], 0
        while done < fill.count:
            record = (fill.record + done) % self._file_records
            count = min(fill.count - done, self._file_records - record)
            into = fill.data[done * self.record_bytes : (done + count) * self.record_bytes]
            nbytes = min(len(into), (self._file_frames - record * self.frames) * form.frame_bytes)
            self._replay.read(record * self.frames, into[:nbytes])
            form.pad(into[nbytes:])
            done += count
        collector.span(Activity.READ, start_ns - self._epoch_ns, perf_counter_ns() - self._epoch_ns, fill)
