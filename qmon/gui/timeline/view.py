"""The time range that the timeline shows. This module does not use Qt."""

from dataclasses import dataclass, field

import numpy as np

from qmon.analysis.history.history import History
from qmon.gui.timeline.scale import chain_length_ns
from qmon.model.trace import NONE

_OPENING_BUFFERS = 10
_FOLDED_BUFFERS = 3
_SPARSE_SHARES = (0.15, 0.25)  # of the time that chains fill: folding begins below the first, and ends above the second
_OPENING_COMMANDS = 100
_ROLLS_FROM_NS = 2_000_000_000
_SWEEP_NS = 200_000_000
_SHORTEST_NS = 1000


@dataclass
class View:
    start_ns: int = 0
    span_ns: int = 100_000_000
    follows: bool = True
    fits: bool = True  # keep the span at about ten buffer periods
    may_fold: bool = True  # the operator lets idle time be shortened
    is_sparse: bool = False  # at ten periods, the chains would be hairlines
    whole: bool = False  # the span grows with the run
    cursors_ns: list[int] = field(default_factory=list)
    record: int = NONE
    marked: frozenset[int] = frozenset()  # stages
    shows_buffers: bool = False
    scroll_px: int = 0
    _swept_ns: int = -_SWEEP_NS

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.span_ns

    @property
    def folds(self) -> bool:
        return self.fits and self.may_fold and self.is_sparse

    @property
    def rolls(self) -> bool:
        return self.span_ns >= _ROLLS_FROM_NS and not self.folds

    def fitting_span_ns(self, history: History, at_ns: int | None = None) -> int:
        """About ten records, or three if the idle time between them is to be shortened. Also decides which."""
        span_ns = opening_span_ns(history, at_ns)
        table = history.detail.commands
        commands = table.rows[: len(table) if at_ns is None else table.index(at_ns)][-_OPENING_COMMANDS:]
        chains_ns = _OPENING_BUFFERS * chain_length_ns(commands)
        self.is_sparse = history.setup is not None and 0 < chains_ns < _SPARSE_SHARES[self.is_sparse] * span_ns
        if self.is_sparse and self.may_fold:
            return max(_SHORTEST_NS, span_ns * _FOLDED_BUFFERS // _OPENING_BUFFERS)
        return span_ns

    def follow(self, history: History, at_once: bool = False) -> bool:
        """Short spans are redrawn five times per second, like an oscilloscope's sweep. Long spans scroll."""
        if not self.follows or not (at_once or self.rolls or history.now_ns - self._swept_ns >= _SWEEP_NS):
            return False
        self._swept_ns = history.now_ns
        paced = history.setup is not None and history.setup.paced and not history.setup.chain_records
        if (
            self.fits
            and (span_ns := self.fitting_span_ns(history))
            and (paced or not 0.7 < span_ns / self.span_ns < 1.4)
        ):
            self.span_ns = span_ns
        if self.whole:
            self.span_ns = max(_SHORTEST_NS, history.now_ns)
        rolls = self.rolls and history.finished is None
        start_ns = max(0, history.now_ns - self.span_ns) if rolls else self._trigger_ns(history)
        self.cursors_ns = [cursor + start_ns - self.start_ns for cursor in self.cursors_ns]
        self.start_ns = start_ns
        return True

    def _trigger_ns(self, history: History) -> int:
        """The start of a record in the first queue, so that a steady pipeline gives a steady picture."""
        fills, commands = history.detail.fills, history.detail.commands
        end_ns = history.report.settled_ns
        if len(fills) and (history.finished or history.report.silent_ns < self.span_ns):
            # A later record is not in the trace until its result is collected, and the final drain is not typical.
            end_ns = min(end_ns, int(fills.rows["complete"][-1]))
        elif history.finished and len(commands):
            end_ns = min(end_ns, int(commands.rows["end"][-1]))
        latest_ns = end_ns - self.span_ns
        recent, setup = fills.rows[: fills.index(latest_ns)][-16:], history.setup
        starts_ns = recent["start"][
            recent["buffer"] % (setup.settings.queues if setup and not setup.chain_records else 1) == 0
        ]
        if len(starts_ns) and latest_ns - starts_ns[-1] < 2 * self.span_ns:
            # A folded view begins in the middle of a record, so that its edges cut no chain.
            lead_ns = self.span_ns // (2 * _FOLDED_BUFFERS) if self.folds else self.span_ns // 100
            latest_ns = int(starts_ns[-1]) - lead_ns
        return max(0, latest_ns)

    def show(self, start_ns: int, end_ns: int) -> None:
        self.start_ns, self.span_ns = start_ns, max(_SHORTEST_NS, end_ns - start_ns)
        self.follows = self.fits = self.whole = False

    def centre(self, history: History, time_ns: int) -> None:
        """Freeze on a moment, close enough to see single commands."""
        self.fits = self.fits or self.whole
        span_ns = self.fitting_span_ns(history, time_ns) or self.span_ns
        self.span_ns = span_ns if self.fits else min(self.span_ns, span_ns)
        self.start_ns = time_ns - self.span_ns * 2 // 3
        self.follows = False
        self.whole = False

    def zoom(self, history: History, factor: float, at_share: float = 0.5) -> None:
        span_ns = int(np.clip(self.span_ns * factor, _SHORTEST_NS, max(1.05 * history.now_ns, self.span_ns, 1e10)))
        self.start_ns += round((self.span_ns - span_ns) * at_share)
        self.span_ns, self.fits, self.whole = span_ns, False, False
        self._keep_in_run(history)
        self.follow(history, at_once=True)

    def pan(self, history: History, delay_ns: int) -> None:
        self.start_ns += delay_ns
        self.follows = False
        self._keep_in_run(history)

    def _keep_in_run(self, history: History) -> None:
        self.start_ns = max(-self.span_ns // 20, min(self.start_ns, history.now_ns - self.span_ns * 9 // 10))


def opening_span_ns(history: History, at_ns: int | None = None) -> int:
    """The span of about ten records, or 0 while the period is unknown."""
    setup = history.setup if at_ns is None else history.setup_at(at_ns)
    fills = history.detail.fills
    recent = fills.rows[: len(fills) if at_ns is None else fills.index(at_ns)][-_OPENING_BUFFERS:]
    if setup and setup.chain_records and (recent["count"] > 1).any():
        return max(_SHORTEST_NS, int(recent["end"].max() - recent["start"][0]))
    if setup and setup.paced:
        return max(_SHORTEST_NS, round(_OPENING_BUFFERS * setup.period_ns))
    if setup and history.period_ns:
        return max(_SHORTEST_NS, round(_OPENING_BUFFERS * history.period_ns))
    table, pace = history.detail.commands, history.observed.program.pace if history.observed else None
    if pace and pace.records:  # fewer records where each has many commands, but at least one
        records = np.clip(3 * _OPENING_COMMANDS * pace.records / max(1, pace.commands), 1.2, _OPENING_BUFFERS)
        return max(_SHORTEST_NS, round(float(records) * history.period_ns))
    rows = table.rows[: len(table) if at_ns is None else table.index(at_ns)][-_OPENING_COMMANDS:]
    return max(_SHORTEST_NS, int(1.02 * (rows["end"].max() - rows["start"][0]))) if len(rows) else 0
