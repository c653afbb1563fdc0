"""The layout of one timeline frame: its lanes, holding either single bars or the occupancy of each pixel."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF

from qmon.analysis.explain.path import ACTIVITY_WORDS
from qmon.analysis.explain.waits import Cause, Waits, explain
from qmon.analysis.history.detail import Slice
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track, touched
from qmon.analysis.saving import saves_of
from qmon.gui.parts.theme import Theme
from qmon.gui.timeline.legend import LegendEntry, legend_of, stage_colours
from qmon.gui.timeline.marked import dimmed_unless_marked
from qmon.gui.timeline.ring import MAX_BUFFER_LANES, ring_size, share_in_use
from qmon.gui.timeline.scale import TimeScale, find_folds
from qmon.gui.timeline.threads import HostLanes
from qmon.gui.timeline.view import View
from qmon.gui.timeline.words import activity_label
from qmon.model.trace import HOST_LANE, NONE, Activity, Outcome, Rows, Times

RULER_PX = 36
CALL_LABEL = activity_label(Activity.CALL)
_MAX_ROWS = 1000  # in view, for single bars
_MAX_EXPLAINED = 4000  # another program's commands in view, for the causes of idle time
_MAX_STAGE_TRACKS = 200
_MIN_LANE_PX, _MAX_LANE_PX = 16, 400
_NARROW_PX = 3
_WEIGHTS = {"instrument": 0.7, "queue": 1.0, "idle": 0.5, "host": 0.7, "buffer": 0.4, "ring": 1.3, "untimed": 0.7}
_WEIGHTS["host stage"] = 1.0
_THIRDS = {"upload": 0, "kernel": 1, "other": 1, "download": 2}

LaneKind = Literal["instrument", "queue", "idle", "host", "host stage", "buffer", "ring", "untimed"]
BarKind = Literal["fill", "loss", "command", "call", "span", "idle"]
Shares = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Lane:
    kind: LaneKind
    index: int
    label: str
    top: float
    height: float


@dataclass(slots=True)  # not frozen: frozen instances are several times slower to create
class Bar:
    rect: QRectF
    colour: str
    label: str
    kind: BarKind
    row: Any
    record: int = NONE
    command: int = NONE  # its place in the scene's slice
    hatched: bool = False
    longer: tuple[str, ...] = ()  # labels to prefer where there is room, the best first


@dataclass(frozen=True, slots=True)
class Layer:
    name: str
    colour: str
    shares: Shares  # by pixel


class Scene:
    """Everything that one frame shows. `Painting` draws it, and `describe` explains the part under the pointer."""

    def __init__(
        self,
        history: History,
        view: View,
        theme: Theme,
        width: float,
        height: float,
        label_px: float,
        legend_px: float,
        pixel_ratio: float = 1,
    ) -> None:
        self.history, self.view, self.theme = history, view, theme
        self.start_ns, self.span_ns, self.end_ns = view.start_ns, view.span_ns, view.end_ns
        self.area = QRectF(label_px, RULER_PX, max(1.0, width - label_px - 6), max(1.0, height - RULER_PX - legend_px))
        self.height = height
        self._left = label_px
        self._right = self.area.right()
        detail = history.detail
        has_bars = self._has_few_rows()
        folds = []
        if has_bars and view.folds:
            folds = find_folds(detail.commands.between(self.start_ns, self.end_ns), self.start_ns, self.end_ns)
        self.scale = TimeScale(self.start_ns, self.end_ns, label_px, self.area.width(), folds)
        self.x = self.scale.x
        self.time_ns = self.scale.time_ns
        self.edges_ns = self.scale.edges_ns(round(self.area.width() * pixel_ratio))
        self.colours = dimmed_unless_marked(stage_colours(history, view, theme), view.marked, theme.base)
        self._hosts = HostLanes(history)
        self._stages_in_view: set[int] = set()
        self.bars: list[Bar] = []
        self.layers: dict[Lane, list[Layer]] = {}
        self.piece: Slice | None = None
        self.waits: Waits | None = None
        self.legend_entries: list[LegendEntry] = []  # as laid out by the widget
        self.is_timed = history.setup is None or history.setup.timed
        self.lanes = self._lay_lanes()
        if has_bars:
            self._add_bars()
        else:
            self.layers = {lane: self._occupancy(lane) for lane in self.lanes.values()}
        self.legend = legend_of(history, view, theme, self._stages_in_view)
        marks = history.episodes.marks
        self.marks = marks[(marks["end"] >= self.start_ns) & (marks["start"] <= self.end_ns)]
        self.lost = touched(self.marks["start"], self.marks["end"], self.edges_ns)
        silences_ns = np.array(history.silences.spans_ns if history.silences else (), np.int64).reshape(-1, 2)
        self.silent = touched(silences_ns[:, 0], silences_ns[:, 1], self.edges_ns)
        kept_ns = np.array([(one.start_ns, one.end_ns) for one in saves_of(history).events], np.int64).reshape(-1, 2)
        self.kept = touched(np.sort(kept_ns[:, 0]), np.sort(kept_ns[:, 1]), self.edges_ns)
        self.missing = touched(detail.missing.starts, detail.missing.ends, self.edges_ns)

    def _has_few_rows(self) -> bool:
        """A slow run has far more reports than records, and those must not hide its single bars."""
        commands, fills, spans, losses = (
            table.near(self.start_ns, self.end_ns) for table in self.history.detail.tables
        )
        count = len(commands) + len(fills) + len(losses)
        if count > _MAX_ROWS or len(spans) > 20 * _MAX_ROWS:
            return False
        return count + int(np.count_nonzero(~np.isin(spans["activity"], (Activity.REPORT, Activity.LINK)))) <= _MAX_ROWS

    def pixel(self, x: float) -> int:
        return int(np.clip(np.searchsorted(self.edges_ns, self.time_ns(x), "right") - 1, 0, len(self.edges_ns) - 2))

    def lane_at(self, y: float) -> Lane | None:
        return next((lane for lane in self.lanes.values() if lane.top <= y < lane.top + lane.height), None)

    def bar_at(self, point: QPointF) -> Bar | None:
        hits = [bar for bar in self.bars if bar.rect.adjusted(-2, 0, 2, 0).contains(point)]
        return min(hits, key=lambda bar: bar.rect.width() + 4 * (not bar.rect.contains(point)), default=None)

    def _lay_lanes(self) -> dict[tuple[str, int], Lane]:
        history, wanted = self.history, list[tuple[LaneKind, int, str]]()
        shown = [
            history.setup_at(self.start_ns),
            *(one for at, one in history.setups if self.start_ns <= at <= self.end_ns),
        ]
        queues = max((setup.settings.queues for setup in shown if setup), default=0)
        buffers = self.ring_size = max([ring_size(history, self.end_ns), *(one.buffers for one in shown if one)])
        if history.setups and self.start_ns < history.setups[0][0]:  # earlier settings have been forgotten
            queues = max(queues, *(queue + 1 for queue, _ in history.detail.lanes))
        if not history.observed or history.observed.reports_overruns or history.observed.program.acquisition:
            wanted.append(("instrument", 0, "Instrument"))
        if not self.is_timed:  # with no commands, the device would look idle all the time
            wanted.append(("untimed", 0, "Device"))
        else:
            used = sorted({queue for queue, _ in history.detail.lanes}) if history.observed else range(queues)
            wanted += [("queue", queue, history.queue_name(queue)) for queue in used]
            wanted.append(("idle", 0, "Device idle"))
        wanted += [("host", thread, name) for thread, name in self._hosts.labels.items()]
        self.host_stages = max((setup.plan.host_stages for setup in reversed(shown) if setup), key=len, default=())
        wanted += [("host stage", index, stage.name) for index, stage in enumerate(self.host_stages)]
        if self.view.shows_buffers and buffers > MAX_BUFFER_LANES:
            wanted.append(("ring", 0, "Ring"))
        elif self.view.shows_buffers:
            wanted += [("buffer", buffer, f"Buffer {buffer}") for buffer in range(buffers)]
        weights = np.array([_WEIGHTS[kind] for kind, _, _ in wanted])
        heights = np.full(len(wanted), float(_MIN_LANE_PX))
        for unit in range(min(_MAX_LANE_PX, int(self.area.height() / weights.sum()) + 1), _MIN_LANE_PX, -1):
            if (tried := np.maximum(np.floor(weights * unit), _MIN_LANE_PX)).sum() <= self.area.height():
                heights = tried
                break
        self.overflow_px = max(0, round(heights.sum() - self.area.height()))
        tops = self.area.top() + np.cumsum(heights) - heights - min(self.view.scroll_px, self.overflow_px)
        visible = (tops + heights > self.area.top()) & (tops < self.area.bottom())
        return {
            wanted[at][:2]: Lane(*wanted[at], float(tops[at]), float(heights[at])) for at in np.flatnonzero(visible)
        }

    def _bar(
        self,
        key: tuple[str, int],
        start_ns: int,
        end_ns: int,
        level: tuple[int, int] = (0, 1),
        third: int | None = None,
        **bar: Any,
    ) -> None:
        if (lane := self.lanes.get(key)) is None or end_ns < self.start_ns or start_ns > self.end_ns:
            return
        left, right = max(self.x(start_ns), self._left - 4), min(self.x(end_ns), self._right + 4)
        if right - left < _NARROW_PX and third is not None:  # otherwise the next stage would hide it
            level, right = (third, 3), left + _NARROW_PX
        height = (lane.height - 4) / level[1]
        self.bars.append(Bar(QRectF(left, lane.top + 2 + level[0] * height, max(1.0, right - left), height), **bar))

    def buffers_of(self, fill: Any) -> int:
        setup = self.history.setup_at(int(fill["complete"]))
        return int(fill["count"]) if setup and setup.chain_records else 1

    def _ring_bar(self, first: int, width: int, start_ns: int, end_ns: int, **bar: Any) -> None:
        """In the lane of a large ring, the first buffer is at the top and the last at the bottom."""
        if (lane := self.lanes.get(("ring", 0))) is None:
            for buffer in range(first, min(first + width, MAX_BUFFER_LANES)):
                self._bar(("buffer", buffer), start_ns, end_ns, **bar)
        elif end_ns >= self.start_ns and start_ns <= self.end_ns:
            self._bar(("ring", 0), start_ns, end_ns, (first, self.ring_size), **bar)
            rect = self.bars[-1].rect
            rect.setHeight(max(_NARROW_PX, rect.height() * width))
            rect.moveBottom(min(rect.bottom(), lane.top + lane.height - 1))

    def _add_bars(self) -> None:
        history, theme = self.history, self.theme
        piece = self.piece = history.slice(
            self.start_ns, max(self.start_ns, min(self.end_ns, history.report.settled_ns))
        )
        fills = history.detail.fills.between(self.start_ns, self.end_ns)
        for fill, shown_start_ns in zip(fills, _starts_in_sequence(fills).tolist(), strict=True):
            record, count, buffer, outcome, start_ns, complete_ns, end_ns, _ = fill.item()
            same = {
                "label": f"{record:,}" if count <= 1 else f"×{count:,}",
                "longer": () if count <= 1 else (f"{record:,} ×{count:,}",),
                "kind": "fill",
                "row": fill,
                "record": record,
                "hatched": outcome != Outcome.PROCESSED,
            }
            self._bar(("instrument", 0), shown_start_ns, complete_ns, colour=theme.record, **same)
            width = self.buffers_of(fill)
            for times_ns, colour in (((start_ns, complete_ns), theme.record), ((complete_ns, end_ns), theme.in_use)):
                self._ring_bar(buffer, width, *times_ns, colour=colour, **same)
        for loss in history.detail.losses.between(self.start_ns, self.end_ns):
            label = f"{loss['count']:,} lost" if loss["count"] > 1 else "lost"
            self._bar(
                ("instrument", 0), loss["start"], loss["end"], colour=theme.overrun, label=label, kind="loss", row=loss
            )
        self._add_spans(history.detail.spans.between(self.start_ns, self.end_ns))
        if not self.is_timed:
            return
        self.waits = explain(piece)
        self._add_commands(piece)
        idle = self.waits.idle
        self._add_idle(idle[history.detail.missing.covered(idle["start"], idle["end"]) == 0])

    def function_of(self, stage: int) -> str:
        """The function that another program called for this stage, if its trace names it."""
        if not (observed := self.history.observed) or not 0 <= stage < len(observed.stages):
            return ""
        is_call = observed.stages[stage].kind == "other"
        return observed.program.stage(stage).call or observed.stages[stage].name * is_call

    def records_of(self, command: int) -> int:
        """How many records a command of the slice carried."""
        if self.waits is None or self.piece is None or self.waits.fill[command] == NONE:
            return 1
        return int(self.piece.fills["count"][self.waits.fill[command]])

    def _add_spans(self, spans: Rows) -> None:
        looks = {one.value: (activity_label(one), self.theme.activity(one)) for one in ACTIVITY_WORDS}
        spans = spans[spans["activity"] != Activity.LINK]
        for span in spans if len(spans) <= _MAX_ROWS else spans[spans["activity"] != Activity.REPORT]:
            record, _, queue, stage, activity, start_ns, end_ns = span.item()
            if activity == Activity.HOST_STAGE:
                self._add_host_call(span)
                continue
            gate, held, (name, fill) = activity == Activity.GATE, activity == Activity.HELD, looks[activity]
            function = "" if activity == Activity.SLEEP else self.function_of(stage)
            key = ("queue", queue) if gate else ("instrument", 0) if held else ("host", self._hosts.of(stage))
            count = len(self.bars)
            self._bar(
                key, start_ns, end_ns, (3, 4) if gate else (0, 1), colour=fill, label=name, kind="span", row=span,
                record=record, hatched=gate or held, longer=(function,) if function else (),
            )  # fmt: skip
            if len(self.bars) > count and activity == Activity.STALL:
                self._shorten_last_bar(start_ns, end_ns)

    def _add_host_call(self, span: Any) -> None:
        """Each worker has a level of its stage's lane."""
        record, _, worker, index, activity, start_ns, end_ns = span.item()
        if index < len(self.host_stages):
            stage = self.host_stages[index]
            level = (worker, max(stage.workers, worker + 1))
            look = {"colour": self.theme.activity(activity), "label": stage.name, "kind": "span"}
            longer = _longer_labels(stage.name, record, 1)
            self._bar(("host stage", index), start_ns, end_ns, level, row=span, record=record, longer=longer, **look)

    def _shorten_last_bar(self, start_ns: int, end_ns: int) -> None:
        """A bar that is narrower than a pixel is drawn one pixel wide, so its height shows the fraction."""
        if (width_px := self.x(end_ns) - self.x(start_ns)) < 1:
            rect = self.bars[-1].rect
            rect.setTop(rect.bottom() - max(_NARROW_PX, rect.height() * width_px))

    def _add_idle(self, stretches: Rows) -> None:
        looks = {int(one): (Cause(one).label, self.theme.cause(one)) for one in np.unique(stretches["cause"])}
        for idle in stretches:
            start_ns, end_ns, cause, _ = idle.item()
            self._bar(
                ("idle", 0), start_ns, end_ns, colour=looks[cause][1], label=looks[cause][0], kind="idle", row=idle
            )
            if self.bars and self.bars[-1].row is idle:
                self._shorten_last_bar(start_ns, end_ns)

    def _add_commands(self, piece: Slice) -> None:
        """The slice holds whole chains, and so behind a long backlog thousands of commands that are out of view."""
        commands = piece.commands
        stages = self.history.stages
        ran = (commands["end"] >= self.start_ns) & (commands["start"] <= self.end_ns)
        called = (commands["call_end"] >= self.start_ns) & (commands["call_start"] <= self.end_ns)
        shown = np.flatnonzero(ran | called)
        self._stages_in_view.update(commands["stage"][ran].tolist())
        for at, level in zip(shown.tolist(), _levels(commands[shown], piece.false_overlap_ns), strict=True):
            command = commands[at]
            record, _, queue, stage, _, call_start_ns, call_end_ns, _, _, start_ns, end_ns = command.item()
            name, kind, same = stages[stage].name, stages[stage].kind, {"row": command, "record": record, "command": at}
            self._bar(
                ("queue", queue),
                start_ns,
                end_ns,
                level,
                _THIRDS[kind],
                colour=self.colours[stage],
                label=name,
                kind="command",
                longer=_longer_labels(name, record, self.records_of(at)),
                **same,
            )
            if call_start_ns != NONE:
                longer = (self.function_of(stage) or CALL_LABEL,)
                waits = stage in self._hosts.blocking
                self._bar(
                    ("host", self._hosts.of(stage)),
                    call_start_ns,
                    call_end_ns,
                    colour=self.theme.activity(Activity.WAIT if waits else Activity.CALL),
                    label=activity_label(Activity.WAIT) if waits else "enqueue",
                    longer=longer,
                    kind="call",
                    **same,
                )

    def _idle_by_cause(self) -> list[Layer]:
        history = self.history
        piece = history.slice(self.start_ns, max(self.start_ns, min(self.end_ns, history.report.settled_ns)))
        idle = explain(piece).idle
        idle = idle[history.detail.missing.covered(idle["start"], idle["end"]) == 0]
        layers = []
        for cause in map(Cause, np.unique(idle["cause"]).tolist()):
            covered_ns = np.diff(Track.of(idle[idle["cause"] == cause]).covered_until(self.edges_ns))
            shares = covered_ns / np.maximum(np.diff(self.edges_ns), 1)
            layers.append(Layer(cause.label, self.theme.cause(cause), shares))
        return layers

    def _occupancy(self, lane: Lane) -> list[Layer]:
        detail, edges_ns, theme = self.history.detail, self.edges_ns, self.theme
        if lane.kind == "untimed":
            return []
        if lane.kind == "queue":
            if len(detail.lanes) >= _MAX_STAGE_TRACKS:
                return [Layer("commands", theme.accent, detail.commands.occupancy(edges_ns, (("queue", lane.index),)))]
            layers = []
            for queue, stage in sorted(detail.lanes):
                if queue == lane.index:
                    shares = detail.commands.occupancy(edges_ns, (("queue", queue), ("stage", stage)))
                    layers.append(Layer(self.history.stages[stage].name, self.colours[stage], shares))
                    if shares.any():
                        self._stages_in_view.add(stage)
            return layers
        if lane.kind == "idle":
            settled = (edges_ns[1:] <= self.history.report.settled_ns) & (edges_ns[:-1] >= 0)
            if self.history.observed and len(detail.commands.near(self.start_ns, self.end_ns)) <= _MAX_EXPLAINED:
                return self._idle_by_cause()
            colour = theme.faint if self.history.observed else theme.cause(Cause.NO_RECORD)
            return [Layer("idle", colour, (1 - detail.commands.occupancy(edges_ns)) * settled)]
        if lane.kind == "host stage":
            drawn = self.host_stages[lane.index]
            calls = (("activity", int(Activity.HOST_STAGE)), ("stage", lane.index))
            busy = [detail.spans.occupancy(edges_ns, (*calls, ("queue", worker))) for worker in range(drawn.workers)]
            return [Layer(drawn.name, theme.activity(Activity.HOST_STAGE), np.mean(busy, axis=0))]
        if lane.kind == "ring":
            return [Layer("in use", theme.in_use, share_in_use(self.history, edges_ns))]
        if lane.kind == "buffer" and (setup := self.history.setup_at(self.end_ns)) and setup.chain_records:
            fills = detail.fills.near(self.start_ns, self.end_ns)
            fills = fills[(fills["buffer"] <= lane.index) & (lane.index < fills["buffer"] + fills["count"])]
            covered_ns = np.diff(Track.of(fills).covered_until(edges_ns))
            return [Layer("in use", theme.in_use, covered_ns / np.maximum(np.diff(edges_ns), 1))]
        if lane.kind == "buffer":
            return [Layer("in use", theme.in_use, detail.fills.occupancy(edges_ns, (("buffer", lane.index),)))]
        where = self._hosts.rows_of(lane.index) if lane.kind == "host" else ()
        if lane.kind == "instrument":
            layers = [Layer("writing", theme.record, detail.fills.occupancy(edges_ns, (), "start", "complete"))]
            activities = detail.activities & {Activity.HELD}
        else:
            calling = detail.commands.occupancy(edges_ns, where, "call_start", "call_end")
            layers = [Layer(CALL_LABEL, theme.activity(Activity.CALL), calling)]
            if blocking := self._hosts.blocking_in(lane.index):
                waiting = detail.commands.occupancy(edges_ns, (("stage", blocking),), "call_start", "call_end")
                calling -= waiting
                layers.append(Layer("wait in a blocking call", theme.activity(Activity.WAIT), waiting))
            activities = {one for one in detail.activities if one in HOST_LANE}
        return layers + [
            Layer(
                activity_label(one), theme.activity(one), detail.spans.occupancy(edges_ns, (("activity", one), *where))
            )
            for one in sorted(activities)
        ]


def _starts_in_sequence(fills: Rows) -> Times:
    """A live source's start times are estimates, and may overlap. Draw each record from the end of the one before."""
    order = np.argsort(fills["complete"], kind="stable")
    starts_ns: Times = fills["start"].copy()
    starts_ns[order[1:]] = np.maximum(starts_ns[order[1:]], fills["complete"][order[:-1]])
    return starts_ns


def _longer_labels(name: str, record: int, count: int) -> tuple[str, ...]:
    if count > 1:
        return f"{name} #{record:,} ×{count:,}", f"{name} ×{count:,}"
    return () if record == NONE else (f"{name} #{record:,}",)


def _levels(commands: Rows, false_overlap_ns: int) -> list[tuple[int, int]]:
    """Stack commands that overlap in one queue. Returns each command's level and its queue's number of levels."""
    ends_ns: dict[int, list[int]] = {}
    placed = []
    for queue, start_ns, end_ns in zip(*(commands[name].tolist() for name in ("queue", "start", "end")), strict=True):
        ends = ends_ns.setdefault(queue, [])
        free_by_ns = start_ns + max(false_overlap_ns, (end_ns - start_ns) // 20)
        level = next((at for at, one in enumerate(ends) if one <= free_by_ns), len(ends))
        ends[level : level + 1] = [end_ns]
        placed.append((queue, level))
    return [(level, len(ends_ns[queue])) for queue, level in placed]
