"""A plug-in's card that writes into device memory through DirectGMA."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block
from qmon.acquisition.live import Arrival
from qmon.engine.opencl import waits
from qmon.engine.opencl.directgma import DirectGma
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.workspace import Workspace
from qmon.engine.producers.card import CardProducer
from qmon.engine.producers.producer import PeerProducer
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Setup
from qmon.model.settings import Settings
from qmon.model.trace import Outcome
from qmon.plugin import Buffer, PeerCard
from qmon.sources.interface.source import CardSource

_WRAP = 1 << 32
_NEAR_WRAP = 1 << 24  # more buffers than a free-running card gains on the host before a run is given up as hung


class _BusArena(Arena):
    """An arena whose pieces are empty placeholders. The buffers are on the device, each with its bus addresses."""

    def __init__(self, memory: list[tuple[cl.Buffer, int, int]], batch: int, record_bytes: int) -> None:
        super().__init__([np.empty(0, np.uint8) for _ in memory], batch, record_bytes)
        self.memory = memory


class PeerCardProducer(CardProducer, PeerProducer):
    """Each fill of a buffer has a sequence number that never wraps. Its marker is the low 32 bits of that number."""

    _card: PeerCard

    def __init__(self, source: CardSource, settings: Settings, device: cl.Device) -> None:
        super().__init__(source, settings)
        self._gma = DirectGma(device)
        self._number = 0  # of the last fill that was expected
        self._numbers: dict[int, int] = {}  # by buffer: the sequence number of its current fill
        self._tainted: dict[int, int] = {}  # by buffer: the last fill that had begun when its last chain ended
        self._chains = 0
        self._wait_blocks: bool | None = None  # whether clEnqueueWaitSignalAMD blocks; None until it has been tried
        self._stop_error: Exception | None = None

    def _policy(self, settings: Settings) -> str:
        if not self._card.free_running:
            return super()._policy(settings)
        if settings.on_overrun not in (None, "overwrite") or settings.buffers == 1:
            raise BadInput(f"{self._name} never waits for a buffer. Set on-overrun to overwrite, and buffers above 1.")
        return "overwrite"

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        plan, settings = setup.plan, setup.settings
        if [plan.buffers[name] for name in plan.inputs] != [setup.batch * self.record_bytes]:
            raise BadInput(f"{self._name} fills one buffer. Choose a workload with one upload, of input_bytes.")
        if settings.allocate != "once":
            raise BadInput(f"{self._name} keeps its buffers for as long as it runs. Set allocate to once.")
        if (settings.submit, settings.threads) == ("pre-armed", "per-queue"):
            raise BadInput("A pre-armed wait for the card could overtake the chain before it. Set threads to single.")
        self._refuse_blocking_wait(setup)
        return setup

    def _refuse_blocking_wait(self, setup: Setup) -> None:
        if self._wait_blocks and setup.settings.submit == "pre-armed":
            raise BadInput(
                f"Pre-armed submission cannot run with {self._name}: in the driver {setup.device.driver_name}, "
                "clEnqueueWaitSignalAMD blocks until the card signals. Set submit to on-arrival, or update the driver."
            )

    def _try_wait(self, queue: cl.CommandQueue, arena: _BusArena, setup: Setup) -> bool:
        """Returns whether clEnqueueWaitSignalAMD blocks, as older AMD drivers' does. The card must not be running."""
        buffer, timeout_s = self._buffers(arena)[0], setup.settings.hang_timeout
        self._call(self._card.signal, buffer, 0)
        trial = waits.TrialCall(partial(self._gma.wait_signal, queue, arena.memory[0][0], 1))
        blocks = not trial.returns_within(waits.BLOCKED_S)
        try:
            self._call(self._card.signal, buffer, 1)
            if not (trial.returns_within(timeout_s) and waits.finish_within(trial.events, timeout_s)):
                raise waits.Hung(
                    f"The driver {setup.device.driver_name} has not seen a marker that {self._name} wrote "
                    f"{timeout_s:.3g} s ago. Check the plug-in's signal(), and that DirectGMA is enabled."
                )
        except Failure:
            waits.keep_forever((queue, arena))  # the device is still waiting on this memory
            raise
        return blocks

    def allocate(self, queue: cl.CommandQueue, setup: Setup) -> Arena:
        memory = self._gma.allocate(queue, setup.batch * self.record_bytes, setup.buffers)
        arena = _BusArena(memory, setup.batch, self.record_bytes)
        if self._wait_blocks is None:  # with any submit, since that can change while the card runs
            self._wait_blocks = self._try_wait(queue, arena, setup)
            self._refuse_blocking_wait(setup)
        return arena

    def pause(self, build: Build, now_ns: int) -> None:
        """Any new pipeline stops the card: a wait cannot be withdrawn, and the ring starts again at buffer 0."""
        assert isinstance(build.arena, _BusArena)
        self._intake.wanted_arena = _BusArena(build.arena.memory, build.setup.batch, self.record_bytes)

    def resume(self, build: Build) -> None:
        arena = self._intake.wanted_arena
        assert isinstance(arena, _BusArena)
        for workspace, (memory, _, _) in zip(build.pipeline.workspaces, arena.memory, strict=True):
            workspace.memory[workspace.inputs[0]] = memory
            workspace.bind(build.arguments)
        super().resume(replace(build, arena=arena))

    def signals(self, block: Block, workspace: Workspace, gate: list[cl.Event]) -> list[cl.Event]:
        number = self._numbers[block.buffer]
        marker = number % _WRAP
        # The device waits for marker >= value. Just after the wrap, the previous lap's marker would satisfy that too
        # early. Just before the wrap, a later lap's marker never would. In both cases the host signals the arrival.
        by_host = marker >= _WRAP - _NEAR_WRAP or (number >= _WRAP and marker < self.instrument.ring.buffers)
        memory = workspace.memory[workspace.inputs[0]]
        event = self._gma.wait_signal(workspace.stages[0].queue, memory, 0 if by_host else marker)
        self._chains += 1
        return [event, *gate] if by_host else [event]

    def spoiled(self, block: Block) -> bool:
        try:
            if not (self._card.free_running and block.count):
                return False
            number = self._numbers[block.buffer]
            # A kernel that works in place also spoils the record that the card was writing over its input.
            tainted = number <= self._tainted.get(block.buffer, -1)
            begun = self._tainted[block.buffer] = self._written(number) + 1
            return tainted or begun >= number + self.instrument.ring.buffers
        finally:
            self._chains -= 1

    def watch(self, ran_ns: int, setup: Setup) -> None:
        super().watch(ran_ns, setup)
        if self._stop_error is not None:  # a chain waits for a signal that will never come
            raise self._stop_error

    def _written(self, near: int) -> int:
        """The number of the last fill that the card has completed."""
        return near + (self._call(self._card.marker) - near + _WRAP // 2) % _WRAP - _WRAP // 2

    def _buffers(self, arena: Arena) -> list[Buffer]:
        assert isinstance(arena, _BusArena)
        batch = arena.piece_records
        return [
            Buffer(at, batch, batch * self.record_bytes, arena.pieces[at], address, marker_address)
            for at, (_, address, marker_address) in enumerate(arena.memory)
        ]

    def _drained(self, arena: Arena) -> bool:
        return super()._drained(arena) and not self._chains

    def _start(self) -> None:
        self._number = self._call(self._card.marker) % _WRAP
        self._tainted.clear()
        for buffer in self._posted:  # a new marker's value is undefined, and an old one's may be too high
            self._call(self._card.signal, buffer, self._number)
        super()._start()

    def _stop(self) -> None:
        try:
            super()._stop()
            if self._intake.filling is not None:  # a pre-armed chain can finish only once its marker is written
                self._call(self._card.signal, self._posted[0], self._posted[0].marker)
        except Failure as error:
            self._stop_error = self.instrument.error or error
            raise

    def _expect(self, arena: Arena, buffer: Buffer) -> Arrival | None:
        number, buffers = self._number + 1, len(arena.pieces)
        if self._card.free_running and (laps := (self._written(number) + 1 - number) // buffers) > 0:
            self._lose(arena, laps * buffers * arena.piece_records, Outcome.OVERWRITTEN)
            number += laps * buffers
            if self._record >= self._limit:
                return None
        self._number = self._numbers[buffer.index] = number
        buffer.marker = number % _WRAP
        return super()._expect(arena, buffer)
