"""The detailed rows of a trace that are kept in memory, up to a limit."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qmon.analysis.history.intervals import Track
from qmon.analysis.history.table import Table
from qmon.model.messages import Report
from qmon.model.program.info import Program
from qmon.model.trace import COMMAND, FILL, LOSS, NEVER, NONE, SPAN, Rows, Stage, lanes_of

MAX_ROWS = 1_000_000
_KEPT_SHARE = 0.6
_EXCERPT_ROWS = 5000
_MAX_EXCERPTS = 30
_CLOCK_SLACK_NS = 50_000


@dataclass(frozen=True, slots=True)
class Slice:
    """The rows that touch a window, and the earlier ones that explain them."""

    start_ns: int
    end_ns: int
    stages: tuple[Stage, ...]
    commands: Rows
    fills: Rows
    spans: Rows
    losses: Rows
    in_order: bool = True
    flat_out: bool = False  # the rate is max, so the source waits only for a free buffer
    drained: bool = False  # the trace already shows every record that a live source has sent
    gathers: bool = False  # under an automatic batch, a chain could have started with its first record
    program: Program | None = None  # if this is another program's trace

    @property
    def false_overlap_ns(self) -> int:
        """How far commands that ran in turn may seem to overlap, if the device's clock was fitted anew between them."""
        return _CLOCK_SLACK_NS if self.in_order and not self.program else 0


class Detail:
    """The history's tables of commands, fills, host spans and losses."""

    def __init__(self, max_rows: int = MAX_ROWS) -> None:
        self.commands, self.fills, self.spans, self.losses = Table(COMMAND), Table(FILL), Table(SPAN), Table(LOSS)
        self.missing = Track()  # the time ranges whose rows were discarded or never received
        self.too_full_ns: tuple[int, int] | None = None  # a range for which a recording has too many rows to load
        self.lanes: set[tuple[int, int]] = set()  # the pairs of queue and stage that have occurred
        self.activities: set[int] = set()
        self._max_rows = max_rows

    @property
    def tables(self) -> tuple[Table, ...]:
        return self.commands, self.fills, self.spans, self.losses

    def add(self, report: Report) -> None:
        for table, rows in zip(self.tables, report.tables, strict=True):
            table.add(rows)
        self.lanes |= lanes_of(report.commands)
        self.activities.update(np.unique(report.spans["activity"]).tolist())
        if not report.detailed:
            self.mark_missing(report.since_ns, report.time_ns)

    def is_too_much(self, start_ns: int, end_ns: int) -> bool:
        return self.too_full_ns is not None and start_ns <= self.too_full_ns[0] and self.too_full_ns[1] <= end_ns

    def mark_missing(self, start_ns: int, end_ns: int) -> None:
        self.missing.add(np.array([start_ns]), np.array([end_ns]))

    def refresh_tracks(self) -> None:
        """Update the running sums incrementally, so that the first zoom out need not sum the whole history."""
        for queue, stage in self.lanes if len(self.lanes) < 200 else ():
            self.commands.track((("queue", queue), ("stage", stage)))
        for activity in self.activities:
            self.spans.track((("activity", activity),))
        self.commands.track((), "call_start", "call_end")
        self.fills.track((), "start", "complete")

    @property
    def too_full(self) -> bool:
        return max(map(len, self.tables)) > self._max_rows

    def thin(self, moments_ns: Iterable[int], viewed: tuple[int, int] | None) -> None:
        """Discard the older rows, except around the latest of these times and in the range on screen."""
        fullest = max(self.tables, key=len)
        starts = fullest.rows["start"]
        until_ns = int(starts[-int(self._max_rows * _KEPT_SHARE)])
        half = min(_EXCERPT_ROWS, self._max_rows // 200) // 2
        middles = [fullest.index(moment) for moment in moments_ns if moment < until_ns][-_MAX_EXCERPTS:]
        kept = [(starts[max(0, at - half)], starts[min(at + half, len(starts) - 1)]) for at in middles]
        if viewed and fullest.index(viewed[1]) - fullest.index(viewed[0]) < self._max_rows // 8:
            kept.append((viewed[0] - (viewed[1] - viewed[0]) // 4, viewed[1]))
        spared = Track(*np.array([*kept, (until_ns, NEVER)], np.int64).T)
        for start_ns, end_ns in zip([0, *spared.ends.tolist()], spared.starts.tolist(), strict=False):
            if start_ns < end_ns:
                for table in self.tables:
                    table.forget(start_ns, end_ns)
                self.mark_missing(start_ns, end_ns)

    def slice(self, start_ns: int, end_ns: int, stages: tuple[Stage, ...], in_order: bool, flat_out: bool) -> Slice:
        fills = self.fills.between(start_ns, end_ns)
        # Whole chains, the command that ends the last gap, and the fills that held these buffers before.
        first_ns, last_ns = min(start_ns, int(fills["start"].min(initial=NEVER))), int(fills["end"].max(initial=end_ns))
        if len(after := self.commands.rows[self.commands.index(end_ns) :][:1]):
            last_ns = max(last_ns, int(after["start"][0]))
        commands = self.commands.between(first_ns, last_ns)
        called = commands["call_start"][commands["call_start"] != NONE]
        first_ns = int(called.min(initial=first_ns))
        before = self.fills.rows[: self.fills.index(first_ns)][-2:]
        first_ns = int(before["end"].min(initial=first_ns))
        return Slice(
            start_ns, end_ns, stages, commands, self.fills.between(first_ns, last_ns),
            self.spans.between(first_ns, last_ns), self.losses.between(start_ns, end_ns), in_order, flat_out,
        )  # fmt: skip
