"""Gathering what the scheduler measured into reports."""

from array import array
from collections.abc import Generator
from dataclasses import replace
from itertools import repeat

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.clock import DeviceClock
from qmon.model.messages import Report, Setup, Totals
from qmon.model.preview import Preview
from qmon.model.ring.buffers import Fill
from qmon.model.ring.instrument import Instrument
from qmon.model.samples import Bytes
from qmon.model.trace import CARD_STOPPED, COMMAND, FILL, LOSS, NONE, SPAN, Activity, Outcome, Rows, Times, to_rows

_PREVIEW_BURST = 256
_PREVIEWS_PER_NS = 60e-9
_PREVIEW_FRAMES = 2048
_CHEAP_PREVIEW_BYTES = 1 << 16
_LATENCY_POINTS = 64
_STAMPS = [int(getattr(cl.profiling_info, name)) for name in ("QUEUED", "SUBMIT", "START", "END")]


class Collector:
    """The scheduler appends plain integers, row by row; they become columns once for each report."""

    def __init__(self, instrument: Instrument, clock: DeviceClock, epoch_ns: int) -> None:
        self._instrument, self._clock, self._epoch_ns = instrument, clock, epoch_ns
        self.fills, self.spans = array("q"), array("q")
        # Of the commands: each one's record, its place, and the two ends of its enqueue call.
        self.records, self.places, self.calls = array("q"), array("q"), array("q")
        self.events: list[cl.Event] = []  # finished, with their stamps not yet read
        self.stamps = [array("q") for _ in _STAMPS]
        self.preview_credit = float(_PREVIEW_BURST)
        self.occupied = self.holed = self.processed_at_ns = 0
        self._previews: list[Preview] = []
        self._totals = Totals()
        self._reported_ns = 0

    def span(self, activity: Activity, start_ns: int, end_ns: int, fill: Fill | None = None) -> None:
        record, buffer = (fill.record, fill.buffer) if fill else (NONE, NONE)
        self.spans.extend((record, buffer, NONE, NONE, activity, start_ns, end_ns))

    def fill(self, fill: Fill, outcome: Outcome, end_ns: int) -> None:
        self.fills.extend(
            (fill.record, fill.count, fill.buffer, outcome, fill.begin_ns, fill.complete_ns, end_ns, fill.deadline_ns)
        )

    def preview(self, setup: Setup, fill: Fill, results: dict[int, Bytes]) -> None:
        """Copy as many of a buffer's records as the credit allows, which is a few dozen a second."""
        assert fill.data is not None
        form, batch = setup.source.format, setup.settings.batch
        nbytes = min(setup.record_bytes, max(_PREVIEW_FRAMES, setup.settings.fft_size) * form.frame_bytes)
        if setup.source.peer:
            nbytes = 0
            if not setup.plan.gives_spectra:
                return
        spectra = None
        if setup.plan.gives_spectra:
            (result,) = results.values()
            spectra = result.view(np.float32).reshape(batch, form.channels, -1)
        cost = max(1.0, (nbytes + (0 if spectra is None else spectra[0].nbytes)) / _CHEAP_PREVIEW_BYTES)
        count = max(1, min(fill.count, int(self.preview_credit / cost)))
        for index in range(count):
            at = index * fill.count // count
            data = fill.data[at * setup.record_bytes :][:nbytes].copy()
            self._previews.append(Preview(fill.record + at, data, None if spectra is None else spectra[at].copy()))
        self.preview_credit -= count * cost

    def read_stamps(self) -> None:
        """Many at once, since a loop in C over one call costs a fraction of as many calls from Python."""
        events, self.events = self.events, []
        read = [list(map(cl.Event.get_profiling_info, events, repeat(stamp))) for stamp in _STAMPS]
        for column, values in zip(self.stamps, read, strict=True):
            column.fromlist(values)

    def _take_commands(self) -> Times:
        if self.events:
            self.read_stamps()
        grid = np.empty((len(self.records), len(COMMAND.descr)), np.int64)
        grid[:, 0], grid[:, 1:5] = self.records, np.reshape(self.places, (-1, 4))
        grid[:, 5:7] = np.reshape(self.calls, (-1, 2))
        grid[:, 7:] = self._clock.fit.to_host(np.array(self.stamps, np.int64)).T
        grid[:, 5:] -= self._epoch_ns
        for column in (self.records, self.places, self.calls, *self.stamps):
            del column[:]
        return grid

    def report(self, now_ns: int, settled_ns: int, paced: bool) -> Generator[None, None, Report]:
        """It takes what there is in its first step, and yields between the others so that no record waits long."""
        instrument, ring, before = self._instrument, self._instrument.ring, self._totals
        while instrument.holds:
            hold = instrument.holds.pop()
            if paced:
                self.span(Activity.HELD, *hold)
        grid, listed, lost = self._take_commands(), (self.fills, self.spans), ring.losses
        self.fills, self.spans, ring.losses = array("q"), array("q"), []
        ledger, held_ns, holed = replace(ring.ledger), instrument.held_ns if paced else 0, self.holed
        produced_at_ns = max(ring.produced_at_ns, before.produced_at_ns)
        processed_at_ns = self.processed_at_ns
        since_ns, occupied, previews = self._reported_ns, max(self.occupied, ring.occupied), tuple(self._previews)
        self.preview_credit = min(_PREVIEW_BURST, self.preview_credit + (now_ns - since_ns) * _PREVIEWS_PER_NS)
        self._reported_ns, self.occupied, self._previews = now_ns, 0, []
        yield
        commands, fills, spans, losses = map(to_rows, (grid, *listed, lost), (COMMAND, FILL, SPAN, LOSS))
        queues_used = before.queues_used.union(np.flatnonzero(np.bincount(grid[:, 2])).tolist())
        yield
        self._totals = totals = Totals(
            ledger, before.latency_ns.copy(), before.deadline_used.copy(), before.commands + len(commands),
            queues_used, held_ns, holed=holed, produced_at_ns=produced_at_ns, processed_at_ns=processed_at_ns,
        )  # fmt: skip
        good = fills["outcome"] == Outcome.PROCESSED
        _count_latencies(totals, fills if good.all() else fills[good])
        if lost:
            totals.deadline_used.add(np.ones(len(losses)), losses["count"] * (losses["holder"] != CARD_STOPPED))
        yield
        return Report(
            since_ns, now_ns, settled_ns, totals, occupied,
            intake_share=instrument.intake_share(), silent_ns=instrument.silent_ns(now_ns),
            commands=commands, fills=fills, spans=spans, losses=losses, previews=previews,
        )  # fmt: skip


def _count_latencies(totals: Totals, fills: Rows) -> None:
    if not len(fills):
        return
    counts, latency_ns = fills["count"], fills["end"] - fills["complete"]
    judged = fills["deadline"] != NONE
    totals.deadline_used.add(np.minimum(latency_ns / np.maximum(fills["deadline"], 1), 1e3)[judged], counts[judged])
    if (points := min(_LATENCY_POINTS, int(counts.max()))) == 1:
        totals.latency_ns.add(latency_ns, counts)
        return
    # The earlier records of a batch also waited for it to fill. Each point stands for the records up to the next.
    edges = counts[:, None] * np.arange(points + 1) // points
    waited_ns = (fills["complete"] - fills["start"])[:, None] * (1 - (edges[:, :-1] + 1) / counts[:, None])
    totals.latency_ns.add((latency_ns[:, None] + waited_ns).ravel(), np.diff(edges).ravel())
