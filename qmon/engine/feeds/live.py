"""Sources that set their own pace, read by a thread straight into the blocks that are uploaded."""

from abc import abstractmethod
from threading import Thread
from time import perf_counter_ns, sleep

import numpy as np

from qmon.engine.collector import Collector
from qmon.engine.feeds.feed import Feed
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Setup
from qmon.model.ring.buffers import Fill, Ring
from qmon.model.ring.live import GRACE_NS, Arrival, Intake, LiveInstrument, Pool
from qmon.model.ring.schedule import NEVER
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.stream import Stream
from qmon.model.trace import NONE

_INTAKE_BYTES = 32 << 20
_INTAKE_BLOCKS = 16384


class LiveFeed(Feed):
    has_thread = True

    def rate(self, settings: Settings) -> float | None:
        sample_rate = self.source.info.sample_rate
        return sample_rate / self.frames if sample_rate else None

    def start(self, setup: Setup, blocks: list[Bytes], epoch_ns: int) -> None:
        settings = setup.settings
        self._epoch_ns, self._limit, self._record = epoch_ns, settings.records or NEVER, 0
        self._pool = Pool(blocks, settings.batch, len(blocks) - settings.buffers)
        self._intake = Intake(self._pool)
        end_ns = round(settings.duration * 1e9) if settings.duration else NEVER
        self.instrument = LiveInstrument(Ring(settings.buffers), setup.policy, self._intake, setup.rate, end_ns)
        self._thread = Thread(target=self._serve, name="qmon intake", daemon=True)
        self._thread.start()

    def pause(self, setup: Setup, blocks: list[Bytes], now_ns: int) -> None:
        self.instrument.pause(now_ns)
        if blocks is not self._pool.blocks:
            self._intake.wanted_pool = Pool(blocks, setup.settings.batch, len(blocks) - setup.settings.buffers)

    def resume(self, setup: Setup, blocks: list[Bytes]) -> None:
        self._pool = self._intake.wanted_pool
        super().resume(setup, blocks)

    def load(self, fill: Fill, collector: Collector) -> None:
        """Fills come with their data."""

    def release(self, fill: Fill) -> None:
        assert fill.data is not None
        self._pool.free.append(fill.data)

    def close(self) -> None:
        self._intake.stopping = True
        self._thread.join(5)
        self.instrument.close()

    def _now_ns(self) -> int:
        return perf_counter_ns() - self._epoch_ns

    def _serve(self) -> None:
        try:
            self._read()
        except Exception as error:
            self.instrument.error = error
        finally:
            self._intake.filling, self._intake.finished = None, True

    def _deliver(self, arrival: Arrival, count: int) -> None:
        arrival.count, arrival.complete_ns = count, self._now_ns()
        self._record += count
        self._intake.arrivals.append(arrival)

    @abstractmethod
    def _read(self) -> None:
        """Fill the intake until it says to stop, the source ends or the limit of records is reached."""


class StreamFeed(LiveFeed):
    intake_ns = GRACE_NS

    def __init__(self, source: Stream, frames: int) -> None:
        super().__init__(source, frames)
        self._stream = source
        self._scratch: Bytes = np.empty(0, np.uint8)
        self._padded_bytes = 0

    @property
    def padded_bytes(self) -> int:
        return self._padded_bytes

    def policy(self, settings: Settings) -> str:
        if settings.on_overrun == "wait" and not self._stream.can_be_held:
            raise BadInput(
                f"{self.source.info.name} cannot be told to wait. Set on-overrun to drop, overwrite or stop."
            )
        return settings.on_overrun or ("wait" if self._stream.can_be_held else "drop")

    def shape(self, settings: Settings) -> tuple[int, int]:
        nbytes, buffers = super().shape(settings)
        return nbytes, buffers + min(_INTAKE_BLOCKS, max(2, _INTAKE_BYTES // nbytes))

    def _read(self) -> None:
        intake, record_bytes, receive = self._intake, self.record_bytes, self._stream.receive
        carried: Bytes = self._scratch[:0]
        while self._record < self._limit and not intake.stopping:
            pool = intake.pool = intake.wanted_pool
            if not pool.free and self.instrument.policy == "wait":
                self._hold(pool)
                continue
            if len(self._scratch) != len(pool.blocks[0]):
                self._scratch = np.empty_like(pool.blocks[0])
            arrival = Arrival(self._record, pool, pool.free.popleft() if pool.free else None)
            into = self._scratch if arrival.data is None else arrival.data
            into = into[: min(pool.batch, self._limit - self._record) * record_bytes]
            if filled := len(carried):
                into[:filled], arrival.begin_ns = carried, self._now_ns()
            intake.filling = arrival
            try:
                while filled < len(into) and intake.wanted_pool is pool and not intake.stopping:
                    if received := receive(into[filled:]):
                        intake.heard_ns = self._now_ns()
                        if not filled:
                            arrival.begin_ns = intake.heard_ns
                        filled += received
            except (EOFError, Failure) as end:
                filled, self._limit = self._pad(into, filled), 0
                if isinstance(end, Failure):
                    raise
            finally:
                count = filled // record_bytes
                carried = into[count * record_bytes : filled].copy()
                self._finish(arrival, into, count)

    def _hold(self, pool: Pool) -> None:
        intake, start_ns = self._intake, self._now_ns()
        while not (pool.free or intake.stopping) and intake.wanted_pool is pool and self._now_ns() - start_ns < 2e7:
            sleep(1e-4)
        intake.heard_ns = end_ns = self._now_ns()
        self.instrument.held_ns += end_ns - start_ns
        self.instrument.holds.append((start_ns, end_ns))

    def _pad(self, into: Bytes, filled: int) -> int:
        form, end = self.source.info.format, filled + -filled % self.record_bytes
        whole_frames = filled - filled % form.frame_bytes
        form.pad(into[whole_frames:end])
        self._padded_bytes = end - whole_frames
        return end

    def _finish(self, arrival: Arrival, into: Bytes, count: int) -> None:
        if arrival.data is None and count and arrival.pool.free:  # a block came free while it was being read
            block = arrival.pool.free.popleft()
            block[: len(into)] = into
            arrival = Arrival(arrival.record, arrival.pool, block, arrival.begin_ns)
        if self._stream.holes:
            arrival.holed = self._holed(arrival.record, arrival.record + count)
        if arrival.begin_ns != NONE:
            self._deliver(arrival, count)

    def _holed(self, first: int, end: int) -> tuple[int, ...]:
        holes, holed = self._stream.holes, set[int]()
        while holes and holes[0][0] < end * self.record_bytes:
            start, stop = holes[0]
            last = max(start, stop - 1) // self.record_bytes
            holed.update(range(max(first, start // self.record_bytes), min(end, last + 1)))
            if last >= end:
                break
            holes.popleft()
        return tuple(sorted(holed))
