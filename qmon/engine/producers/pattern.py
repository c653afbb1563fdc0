"""The simulator's records, which need no copy at all."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Block
from qmon.engine.opencl.memory import host_blocks
from qmon.engine.opencl.waits import keep_forever
from qmon.engine.pipeline.build import Build
from qmon.engine.pipeline.workspace import Workspace
from qmon.engine.producers.paced import PacedProducer
from qmon.engine.producers.producer import PeerProducer
from qmon.model.messages import Setup
from qmon.model.samples import Bytes
from qmon.model.settings import SOURCE_OPTIONS, Settings
from qmon.sources.interface.source import Pattern

_SIGNAL_OPTIONS = (*sorted(SOURCE_OPTIONS - {"rate", "record_size"}), "seed")
_last_period: dict[object, Bytes] = {}


def _period_of(source: Pattern, settings: Settings) -> Bytes:
    """Kept for the next run, since computing it takes longer than the rest of a start."""
    key = tuple(getattr(settings, name) for name in _SIGNAL_OPTIONS)
    if key not in _last_period:
        _last_period.clear()
        _last_period[key] = source.period()
    return _last_period[key]


class PatternProducer(PacedProducer):
    """Each block is a view of one piece of memory, which holds one period of the pattern plus one block."""

    _default_rate = 100.0

    def __init__(self, source: Pattern, settings: Settings) -> None:
        super().__init__(source, settings)
        self._period = _period_of(source, settings)

    def fit(self, setup: Setup, measured_rate: float | None) -> Setup:
        return replace(setup, input_bytes=len(self._period) + self.record_bytes * setup.block_records)

    def allocate(self, queue: cl.CommandQueue, setup: Setup) -> Arena:
        (piece,) = host_blocks(queue, setup.input_bytes, 1, setup.settings.memory == "pinned")
        for at in range(0, len(piece), len(self._period)):
            np.copyto(piece[at : at + len(self._period)], self._period[: len(piece) - at])
        return Arena([piece], len(piece) // self.record_bytes, self.record_bytes)

    def lend(self, block: Block) -> bool:
        at = block.record * self.record_bytes % len(self._period)
        block.data = self._arena.pieces[0][at : at + block.count * self.record_bytes]
        return True


class SimulatedPeerProducer(PatternProducer, PeerProducer):
    """Simulates the card's DMA engine with an extra queue, which is not traced."""

    def __init__(self, source: Pattern, settings: Settings, queue: cl.CommandQueue) -> None:
        super().__init__(source, settings)
        self._queue = queue
        self._writes: dict[Workspace, tuple[Block, list[cl.Event]]] = {}  # the latest write into each workspace

    def resume(self, build: Build) -> None:
        self._writes.clear()  # their events hold on to the old memory
        super().resume(build)

    def close(self) -> None:
        events = [event for _, events in self._writes.values() for event in events]
        if unfinished := [event for event in events if event.command_execution_status > 0]:
            keep_forever(unfinished)

    def writing(self, block: Block, workspace: Workspace) -> None:
        if workspace.memory and self._writes.get(workspace, (None,))[0] is not block:
            self.lend(block)
            targets = (workspace.memory[name] for name in workspace.inputs)
            events = [cl.enqueue_copy(self._queue, target, block.data, is_blocking=False) for target in targets]
            self._queue.flush()
            self._writes[workspace] = (block, events)

    def signals(self, block: Block, workspace: Workspace, gate: list[cl.Event]) -> list[cl.Event]:
        self.writing(block, workspace)
        return gate + self._writes[workspace][1]
