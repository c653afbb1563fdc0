"""Gathering what the scheduler measured into reports."""

from array import array
from collections.abc import Generator
from dataclasses import replace
from itertools import repeat

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.clock import DeviceClock
from qmon.engine.pipeline.chain import Chain
from qmon.model.messages import Report, Setup, Totals
from qmon.model.ring.buffers import Block
from qmon.model.ring.instrument import Instrument
from qmon.model.settings import MAX_RATE
from qmon.model.trace import CARD_STOPPED, COMMAND, FILL, LOSS, NONE, SPAN, Activity, Outcome, Rows, Times, to_rows

_LATENCY_POINTS = 64  # for each block, and fewer where a report has many
_REPORT_POINTS = 1024
_STAMPS = [int(getattr(cl.profiling_info, name)) for name in ("QUEUED", "SUBMIT", "START", "END")]


class Collector:
    """The scheduler appends plain integers, row by row; they become columns once for each report."""

    def __init__(self, instrument: Instrument, clock: DeviceClock, epoch_ns: int) -> None:
        self._instrument = instrument
        self.clock = clock
        self.epoch_ns = epoch_ns
        self.fills = array("q")  # rows of FILL
        self.spans = array("q")  # rows of SPAN
        self.chains = array("q")  # first record, buffer, records copied, commands
        self.places = array("q")  # of each command: queue, stage, bytes for each record
        self.calls = array("q")  # the start and the end of its enqueue call
        self.stamps = [array("q") for _ in _STAMPS]
        self.events: list[cl.Event] = []  # finished, with their stamps not yet read
        self.occupied = self.holed = self.processed_at_ns = 0
        self._totals = Totals()
        self._reported_ns = 0

    def span(self, activity: Activity, start_ns: int, end_ns: int, block: Block | None = None) -> None:
        record, buffer = (block.record, block.buffer) if block else (NONE, NONE)
        self.spans.extend((record, buffer, NONE, NONE, activity, start_ns, end_ns))

    def fill(self, block: Block, outcome: Outcome, end_ns: int) -> None:
        times_ns = block.begin_ns, block.complete_ns, end_ns, block.deadline_ns
        self.fills.extend((block.record, block.count, block.buffer, outcome, *times_ns))

    def chain(self, chain: Chain) -> None:
        self.chains.fromlist([chain.block.record, chain.block.buffer, chain.records, len(chain.events)])
        self.places += chain.workspace.trace_columns
        self.calls.fromlist(chain.calls_ns)
        self.events += chain.events

    def read_stamps(self) -> None:
        """Many at once, since a loop in C over one call costs a fraction of as many calls from Python."""
        events, self.events = self.events, []
        read = [list(map(cl.Event.get_profiling_info, events, repeat(stamp))) for stamp in _STAMPS]
        for column, values in zip(self.stamps, read, strict=True):
            column.fromlist(values)

    def _take_commands(self) -> Times:
        if self.events:
            self.read_stamps()
        chains = np.array(self.chains, np.int64).reshape(-1, 4)
        chains = np.repeat(chains[:, :3], chains[:, 3], axis=0)
        grid = np.empty((len(chains), len(COMMAND.descr)), np.int64)
        grid[:, :2] = chains[:, :2]  # record, buffer
        grid[:, 2:5] = np.reshape(self.places, (-1, 3))  # queue, stage, bytes
        grid[:, 4] *= chains[:, 2]
        grid[:, 5:7] = np.reshape(self.calls, (-1, 2))
        grid[:, 7:] = self.clock.fit.to_host(np.array(self.stamps, np.int64)).T
        grid[:, 5:] -= self.epoch_ns
        for column in (self.chains, self.places, self.calls, *self.stamps):
            del column[:]
        return grid

    def report(self, now_ns: int, settled_ns: int, setup: Setup) -> Generator[None, None, Report]:
        """It takes what there is in its first step, and yields between the others so that no record waits long."""
        instrument, ring, before = self._instrument, self._instrument.ring, self._totals
        paced = setup.rate != MAX_RATE
        while instrument.holds:
            hold = instrument.holds.pop()
            if paced:
                self.span(Activity.HELD, *hold)
        grid, listed, lost = self._take_commands(), (self.fills, self.spans), ring.losses
        self.fills, self.spans, ring.losses = array("q"), array("q"), []
        ledger, held_ns, holed = replace(ring.ledger), instrument.held_ns if paced else 0, self.holed
        produced_at_ns = max(ring.produced_at_ns, before.produced_at_ns)
        processed_at_ns = self.processed_at_ns
        since_ns, occupied = self._reported_ns, max(self.occupied, ring.occupied)
        self._reported_ns, self.occupied = now_ns, 0
        yield
        commands, fills, spans, losses = map(to_rows, (grid, *listed, lost), (COMMAND, FILL, SPAN, LOSS))
        queues_used = before.queues_used.union(np.flatnonzero(np.bincount(grid[:, 2])).tolist())
        yield
        self._totals = totals = Totals(
            ledger, before.latency_ns.copy(), before.deadline_used.copy(), before.commands + len(commands),
            queues_used, held_ns, holed=holed, produced_at_ns=produced_at_ns, processed_at_ns=processed_at_ns,
        )  # fmt: skip
        good = fills["outcome"] == Outcome.PROCESSED
        _count_latencies(totals, fills if good.all() else fills[good], bool(setup.chain_records))
        if lost:
            totals.deadline_used.add(np.ones(len(losses)), losses["count"] * (losses["holder"] != CARD_STOPPED))
        yield
        return Report(
            since_ns, now_ns, settled_ns, totals, occupied,
            intake_share=instrument.intake_share(), silent_ns=instrument.silent_ns(now_ns),
            commands=commands, fills=fills, spans=spans, losses=losses,
        )  # fmt: skip


def _count_latencies(totals: Totals, fills: Rows, slots: bool) -> None:
    """With `slots`, each record has a buffer and so a deadline of its own. Otherwise a block has one."""
    if not len(fills):
        return
    counts, deadline_ns = fills["count"][:, None], fills["deadline"][:, None]
    judged = fills["deadline"] != NONE
    late_ns = latency_ns = (fills["end"] - fills["complete"])[:, None]
    weights = counts
    if (points := min(_LATENCY_POINTS, int(counts.max()), max(4, _REPORT_POINTS // len(fills)))) > 1:
        # The earlier records of a block also waited for the later ones. A point stands for those up to the next.
        edges = counts * np.arange(points + 1) // points
        waited_ns = (fills["complete"] - fills["start"])[:, None] * (1 - (edges[:, :-1] + 1) / counts)
        latency_ns, weights = latency_ns + waited_ns, np.diff(edges)
        if slots:
            late_ns, deadline_ns, counts = latency_ns, deadline_ns + waited_ns[:, :1], weights
    totals.latency_ns.add(latency_ns.ravel(), weights.ravel())
    used = np.minimum(late_ns / np.maximum(deadline_ns, 1), 1e3)
    totals.deadline_used.add(used[judged].ravel(), counts[judged].ravel())
