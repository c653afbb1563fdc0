"""A plug-in's card that writes into device memory through DirectGMA."""

import numpy as np
import pyopencl as cl

from qmon.engine.feeds.card import CardFeed
from qmon.engine.feeds.peer import PeerFeed
from qmon.engine.opencl.directgma import DirectGma
from qmon.engine.pipeline.slot import Slot
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Setup
from qmon.model.plan import Plan
from qmon.model.ring.buffers import Fill
from qmon.model.ring.live import Arrival, Pool
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import CardSource
from qmon.model.trace import Outcome
from qmon.plugin import Buffer, PeerCard

_WRAP = 1 << 32
_NEAR_WRAP = 1 << 24  # more buffers than a free-running card gains on the host before a run is given up as hung


class _BusBlocks(list[Bytes]):
    """Empty blocks, which stand for the device's buffers in the pool."""

    def __init__(self, memory: list[tuple[cl.Buffer, int, int]]) -> None:
        super().__init__(np.empty(0, np.uint8) for _ in memory)
        self.memory = memory


class PeerCardFeed(CardFeed, PeerFeed):
    """Fills are numbered without end. A marker is the low 32 bits of such a number."""

    _card: PeerCard
    blocks_on_host = False

    def __init__(self, source: CardSource, frames: int, device: cl.Device) -> None:
        super().__init__(source, frames)
        self._gma = DirectGma(device)
        self._number = 0  # of the last fill that was expected
        self._numbers: dict[int, int] = {}  # by buffer: of the fill that is in it
        self._tainted: dict[int, int] = {}  # by buffer: the last fill that had begun when its last chain ended
        self._chains = 0
        self._stranded: Exception | None = None

    def policy(self, settings: Settings) -> str:
        if not self._card.free_running:
            return super().policy(settings)
        if settings.on_overrun not in (None, "overwrite") or settings.buffers < 2:
            raise BadInput(f"{self._name} never waits for a buffer. Set on-overrun to overwrite, and buffers above 1.")
        return "overwrite"

    def accept(self, plan: Plan, settings: Settings) -> None:
        if [plan.buffers[name] for name in plan.inputs] != [self.shape(settings)[0]]:
            raise BadInput(f"{self._name} fills one buffer. Choose a workload with one upload, of input_bytes.")
        if settings.allocate != "once":
            raise BadInput(f"{self._name} keeps its buffers for as long as it runs. Set allocate to once.")
        if (settings.submit, settings.threads) == ("pre-armed", "per-queue"):
            raise BadInput("A pre-armed wait for the card could overtake the chain before it. Set threads to single.")

    def allocate(self, queue: cl.CommandQueue, settings: Settings) -> list[Bytes]:
        return _BusBlocks(self._gma.allocate(queue, *self.shape(settings)))

    def equip(self, slots: list[Slot], blocks: list[Bytes]) -> None:
        assert isinstance(blocks, _BusBlocks)
        for slot, (memory, _, _) in zip(slots, blocks.memory, strict=True):
            slot.memory[slot.inputs[0]] = memory
            slot.bind(slot.arguments or {})

    def pause(self, setup: Setup, blocks: list[Bytes], now_ns: int) -> None:
        """Any new pipeline stops the card: a wait cannot be withdrawn, and the ring starts again at buffer 0."""
        self._intake.wanted_pool = Pool(blocks, setup.settings.batch, 0)

    def signals(self, fill: Fill, slot: Slot, gate: list[cl.Event]) -> list[cl.Event]:
        number = self._numbers[fill.buffer]
        marker = number % _WRAP
        # The device waits for marker >= value. Just after the wrap, the marker of the lap before would pass for this
        # one; just before it, that of a later lap would never pass. There the host says when the record has arrived.
        by_host = marker >= _WRAP - _NEAR_WRAP or (number >= _WRAP and marker < self.instrument.ring.buffers)
        event = self._gma.wait_signal(slot.commands[0].queue, slot.memory[slot.inputs[0]], 0 if by_host else marker)
        self._chains += 1
        return [event, *gate] if by_host else [event]

    def spoiled(self, fill: Fill) -> bool:
        try:
            if not (self._card.free_running and fill.count):
                return False
            number = self._numbers[fill.buffer]
            # A kernel that works in place also spoils the record that the card was writing over its input.
            tainted = number <= self._tainted.get(fill.buffer, -1)
            begun = self._tainted[fill.buffer] = self._written(number) + 1
            return tainted or begun >= number + self.instrument.ring.buffers
        finally:
            self._chains -= 1

    def check(self) -> None:
        if self._stranded is not None:
            raise self._stranded

    def _written(self, near: int) -> int:
        """The number of the last fill that the card has completed."""
        return near + (self._call(self._card.marker) - near + _WRAP // 2) % _WRAP - _WRAP // 2

    def _buffers(self, pool: Pool) -> list[Buffer]:
        assert isinstance(pool.blocks, _BusBlocks)
        return [
            Buffer(at, pool.batch, pool.batch * self.record_bytes, pool.blocks[at], address, marker_address)
            for at, (_, address, marker_address) in enumerate(pool.blocks.memory)
        ]

    def _drained(self, pool: Pool) -> bool:
        return super()._drained(pool) and not self._chains

    def _start(self) -> None:
        self._number = self._call(self._card.marker) % _WRAP
        self._tainted.clear()
        for buffer in self._posted:  # a new marker's value is undefined, and an old one's may be too high
            self._call(self._card.signal, buffer, self._number)
        super()._start()

    def _stop(self) -> None:
        try:
            super()._stop()
            if self._intake.filling is not None:  # only its marker lets a pre-armed chain run out
                self._call(self._card.signal, self._posted[0], self._posted[0].marker)
        except Failure as error:
            self._stranded = self.instrument.error or error
            raise

    def _expect(self, pool: Pool, buffer: Buffer) -> Arrival | None:
        number, buffers = self._number + 1, len(pool.blocks)
        if self._card.free_running and (laps := (self._written(number) + 1 - number) // buffers) > 0:
            self._lose(pool, laps * buffers * pool.batch, Outcome.OVERWRITTEN)
            number += laps * buffers
            if self._record >= self._limit:
                return None
        self._number = self._numbers[buffer.index] = number
        buffer.marker = number % _WRAP
        return super()._expect(pool, buffer)
