"""Gathering what the scheduler measured into reports."""

from array import array
from dataclasses import replace

import numpy as np

from qmon.engine.clock import DeviceClock
from qmon.model.instrument import Instrument
from qmon.model.messages import Preview, Report, Setup, Totals
from qmon.model.ring import Fill
from qmon.model.samples import Bytes
from qmon.model.trace import COMMAND, FILL, LOSS, NONE, SPAN, Activity, Outcome, Rows, to_rows

_PREVIEW_BURST = 256
_PREVIEWS_PER_NS = 60e-9
_PREVIEW_FRAMES = 2048
_CHEAP_PREVIEW_BYTES = 1 << 16
_LATENCY_POINTS = 64


class Collector:
    """The scheduler appends plain integers, row by row; they become columns once for each report."""

    def __init__(self, instrument: Instrument, clock: DeviceClock, epoch_ns: int) -> None:
        self._instrument, self._clock, self._epoch_ns = instrument, clock, epoch_ns
        self.commands, self.fills, self.spans = array("q"), array("q"), array("q")
        self.preview_credit = float(_PREVIEW_BURST)
        self.occupied = self.holed = self.produced_at_ns = self.processed_at_ns = 0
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

    def report(self, now_ns: int, settled_ns: int, paced: bool) -> Report:
        instrument, ring = self._instrument, self._instrument.ring
        while instrument.holds:
            hold = instrument.holds.pop()
            if paced:
                self.span(Activity.HELD, *hold)
        commands, fills, spans = to_rows(self.commands, COMMAND), to_rows(self.fills, FILL), to_rows(self.spans, SPAN)
        losses = to_rows(ring.losses, LOSS)
        del self.commands[:], self.fills[:], self.spans[:], ring.losses[:]
        for name in ("queued", "submitted", "start", "end"):
            commands[name] = self._clock.fit.to_host(commands[name]) - self._epoch_ns
        for name in ("call_start", "call_end"):
            commands[name] -= self._epoch_ns
        totals = self._totals
        self._totals = totals = Totals(
            replace(ring.ledger), totals.latency_ns.copy(), totals.deadline_used.copy(),
            commands=totals.commands + len(commands),
            queues_used=totals.queues_used.union(np.flatnonzero(np.bincount(commands["queue"])).tolist()),
            held_ns=instrument.held_ns if paced else 0, holed=self.holed,
            produced_at_ns=self.produced_at_ns, processed_at_ns=self.processed_at_ns,
        )  # fmt: skip
        _count_latencies(totals, fills[fills["outcome"] == Outcome.PROCESSED])
        totals.deadline_used.add(np.ones(len(losses)), losses["count"])
        report = Report(
            self._reported_ns, now_ns, settled_ns, totals, max(self.occupied, ring.occupied),
            intake_share=instrument.intake_share(), silent_ns=instrument.silent_ns(now_ns),
            commands=commands, fills=fills, spans=spans, losses=losses, previews=tuple(self._previews),
        )  # fmt: skip
        self.preview_credit = min(_PREVIEW_BURST, self.preview_credit + (now_ns - self._reported_ns) * _PREVIEWS_PER_NS)
        self._previews.clear()
        self._reported_ns, self.occupied = now_ns, 0
        return report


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
