"""Gathers the scheduler's measurements into reports."""

from array import array
from copy import copy
from itertools import repeat
from typing import TypeAlias

import numpy as np
import pyopencl as cl

from qmon.acquisition.buffers import Block
from qmon.acquisition.instrument import Instrument
from qmon.engine.opencl.clock import DeviceClock
from qmon.model.messages import Report, Setup, Totals
from qmon.model.settings import MAX_RATE
from qmon.model.steps import Steps
from qmon.model.trace import CARD_STOPPED, COMMAND, FILL, LOSS, NONE, SPAN, Activity, Outcome, Rows, join, to_rows

Integers: TypeAlias = "array[int]"

_LATENCY_POINTS = 64  # for each block, and fewer where a report has many
_REPORT_POINTS = 1024
_TIMESTAMPS = [int(getattr(cl.profiling_info, name)) for name in ("QUEUED", "SUBMIT", "START", "END")]


class Collector:
    """The scheduler appends plain integers row by row, and `report` converts them to NumPy tables."""

    def __init__(self, instrument: Instrument, clock: DeviceClock, epoch_ns: int, timed: bool = True) -> None:
        """Without `timed`, it reads no device timestamps and reports no command rows."""
        self._timed = timed
        self._instrument = instrument
        self.clock = clock
        self.epoch_ns = epoch_ns
        self.fills = array("q")  # rows of FILL
        self.spans = array("q")  # rows of SPAN
        self.chains = array("q")  # first record, buffer, records copied, commands
        self.places = array("q")  # of each command: queue, stage, bytes for each record
        self.calls = array("q")  # the start and the end of its enqueue call
        self._kinds = _TIMESTAMPS if timed else []
        self.stamps = [array("q") for _ in self._kinds]
        self.events: list[cl.Event] = []  # finished, with their timestamps not yet read
        self.occupied = self.holed = self.processed_at_ns = 0
        self._totals = Totals()
        self._reported_ns = 0

    def span(self, activity: Activity, start_ns: int, end_ns: int, block: Block | None = None) -> None:
        place = (block.record, block.buffer) if block else (NONE, NONE)
        self.spans.extend((*place, NONE, NONE, activity, start_ns, end_ns))

    def fill(self, block: Block, outcome: Outcome, end_ns: int) -> None:
        times_ns = block.begin_ns, block.complete_ns, end_ns, block.deadline_ns
        self.fills.extend((block.record, block.count, block.buffer, outcome, *times_ns))

    def read_timestamps(self) -> None:
        """Reads in bulk: `map` loops in C, which costs a fraction of the same calls made from Python."""
        events = self.events
        self.events = []
        try:
            read = self._read(events)
        except cl.Error:
            self._take_commands()  # or the last report would fail on their missing timestamps, and hide this error
            raise
        for column, values in zip(self.stamps, read, strict=True):
            column.fromlist(values)

    def _read(self, events: list[cl.Event]) -> list[list[int]]:
        """During a change of settings, NVIDIA has refused timestamps of a chain whose last command was complete."""
        try:
            return [list(map(cl.Event.get_profiling_info, events, repeat(stamp))) for stamp in self._kinds]
        except cl.Error:
            cl.wait_for_events(events)
            return [[event.get_profiling_info(stamp) for event in events] for stamp in self._kinds]

    def _take_commands(self) -> tuple[Integers, Integers, Integers, list[Integers]]:
        raw_commands = self.chains, self.places, self.calls, self.stamps
        self.chains = array("q")
        self.places = array("q")
        self.calls = array("q")
        self.stamps = [array("q") for _ in self._kinds]
        return raw_commands

    def report(self, now_ns: int, settled_ns: int, setup: Setup) -> Steps[Report]:
        """The first step takes a snapshot of the rows and counts. Each later step makes one or two NumPy calls."""
        instrument = self._instrument
        ring = self._instrument.ring
        before = self._totals
        paced = setup.rate != MAX_RATE
        while instrument.holds:
            hold = instrument.holds.pop()
            if paced:
                self.span(Activity.HELD, *hold)
        if self.events:
            self.read_timestamps()
        raw_fills = self.fills
        raw_spans = self.spans
        lost = ring.losses
        self.fills = array("q")
        self.spans = array("q")
        ring.losses = []
        raw_commands = self._take_commands()
        ledger = copy(ring.ledger)
        held_ns = instrument.held_ns if paced else 0
        holed = self.holed
        produced_at_ns = max(ring.produced_at_ns, before.produced_at_ns)
        processed_at_ns = self.processed_at_ns
        since_ns = self._reported_ns
        occupied = max(self.occupied, ring.occupied)
        self._reported_ns = now_ns
        self.occupied = 0
        yield
        commands = yield from self._command_rows(*raw_commands)
        fills = to_rows(raw_fills, FILL)
        yield
        spans = to_rows(raw_spans, SPAN)
        losses = to_rows(lost, LOSS)
        yield
        queues_used = before.queues_used
        if not queues_used.issuperset(range(setup.settings.queues)):
            queues_used = queues_used.union(raw_commands[1][::3])
        self._totals = totals = Totals(
            ledger=ledger,
            latency_ns=before.latency_ns.copy(),
            deadline_used=before.deadline_used.copy(),
            commands=before.commands + len(commands),
            queues_used=queues_used,
            held_ns=held_ns,
            holed=holed,
            produced_at_ns=produced_at_ns,
            processed_at_ns=processed_at_ns,
        )
        if not self._timed:
            commands, spans = commands[:0], join([spans, _call_spans(commands)])
        yield
        good = fills["outcome"] == Outcome.PROCESSED
        if paced:  # latency covers the same records as headroom: not a backlog, nor those that a change delayed
            good &= fills["deadline"] != NONE
        yield from _count_latencies(totals, fills if good.all() else fills[good], bool(setup.chain_records))
        if lost:
            totals.deadline_used.add(np.ones(len(losses)), losses["count"] * (losses["holder"] != CARD_STOPPED))
        yield
        return Report(
            since_ns,
            now_ns,
            settled_ns,
            totals,
            occupied,
            intake_share=instrument.intake_share(),
            silent_ns=instrument.silent_ns(now_ns),
            commands=commands,
            fills=fills,
            spans=spans,
            losses=losses,
        )

    def _command_rows(self, chains: Integers, places: Integers, calls: Integers, stamps: list[Integers]) -> Steps[Rows]:
        record, buffer, records, commands = np.asarray(chains).reshape(-1, 4).T
        queue, stage, record_bytes = np.asarray(places).reshape(-1, 3).T
        rows = np.empty(len(queue), COMMAND)
        yield
        rows["record"] = record.repeat(commands)
        rows["buffer"] = buffer.repeat(commands)
        yield
        rows["queue"] = queue
        rows["stage"] = stage
        rows["bytes"] = record_bytes * records.repeat(commands)
        yield
        rows["call_start"], rows["call_end"] = np.asarray(calls).reshape(-1, 2).T - self.epoch_ns
        for name, column in zip(("queued", "submitted", "start", "end"), stamps, strict=self._timed):
            yield
            rows[name] = self.clock.fit.to_host(np.asarray(column)) - self.epoch_ns
        yield
        return rows


def _call_spans(commands: Rows) -> Rows:
    """The enqueue calls are all that is known of commands whose timestamps cannot be trusted."""
    spans = np.empty(len(commands), SPAN)
    for name in ("record", "buffer", "queue", "stage"):
        spans[name] = commands[name]
    spans["activity"] = Activity.CALL
    spans["start"] = commands["call_start"]
    spans["end"] = commands["call_end"]
    return spans


def _count_latencies(totals: Totals, fills: Rows, slots: bool) -> Steps[None]:
    """With `slots`, each record has a buffer and so a deadline of its own. Otherwise a block has one."""
    if not len(fills):
        return
    yield
    counts = fills["count"][:, None]
    deadline_ns = fills["deadline"][:, None]
    late_ns = latency_ns = (fills["end"] - fills["complete"])[:, None]
    weights = counts
    if (points := min(_LATENCY_POINTS, int(counts.max()), max(4, _REPORT_POINTS // len(fills)))) > 1:
        # A block's earlier records also waited for its later ones. Each point represents a group of records.
        yield
        edges = counts * np.arange(points + 1) // points
        yield
        waited_ns = (fills["complete"] - fills["start"])[:, None] * (1 - (edges[:, :-1] + 1) / counts)
        yield
        latency_ns = latency_ns + waited_ns
        weights = edges[:, 1:] - edges[:, :-1]
        if slots:
            late_ns = latency_ns
            deadline_ns = deadline_ns + waited_ns[:, :1]
            counts = weights
    yield
    totals.latency_ns.add(latency_ns.ravel(), weights.ravel())
    yield
    used = np.minimum(late_ns / np.maximum(deadline_ns, 1), 1e3)
    if not (judged := fills["deadline"] != NONE).all():
        used = used[judged]
        counts = counts[judged]
    yield
    totals.deadline_used.add(used.ravel(), counts.ravel())
