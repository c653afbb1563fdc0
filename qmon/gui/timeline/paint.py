"""Painting a scene, on the screen or into a file."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetricsF, QImage, QPainter, QPen, QPolygonF

from qmon.analysis.caption import time_of_day
from qmon.analysis.explain.breakdown import why_no_detail
from qmon.analysis.explain.waits import Cause
from qmon.analysis.history.history import History
from qmon.gui.parts.theme import colour
from qmon.gui.timeline.legend import ROW_PX, SWATCH_PX
from qmon.gui.timeline.marked import marked_pixels
from qmon.gui.timeline.marks import camera_marks, marks_between
from qmon.gui.timeline.scene import Bar, Lane, Layer, Scene
from qmon.gui.timeline.words import KEPT, SILENT, UNTIMED, activity_label, printable
from qmon.model.trace import NONE, Activity
from qmon.model.units import exact_number, format_ns

_MIDDLE = Qt.AlignmentFlag.AlignCenter
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_TICK_PX = 90
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MARK_PX = 3
_MAX_OVERRUN_LINES = 8  # more strong lines would hide the lanes
_MAX_LABEL_PX = 190


def label_px(history: History, font: QFont) -> float:
    names = ["Device idle", "Buffer 31", *(history.observed.queues if history.observed else ())]
    return min(_MAX_LABEL_PX, math.ceil(max(map(QFontMetricsF(font).horizontalAdvance, names))) + 14)


def clock_ticks_ns(history: History, start_ns: int, end_ns: int, least_ns: float) -> range:
    """Round times of day that are at least `least_ns` apart."""
    least_s = least_ns / 1e9
    step_ns = next((step for step in _CLOCK_STEPS_S if step >= least_s), 86400 * math.ceil(least_s / 86400)) * 10**9
    wall_ns = round((history.wall_time_s or 0) % 86400 * 1e9)
    return range(start_ns + -(start_ns + wall_ns) % step_ns, end_ns, step_ns)


def runs_of(pixels: NDArray[np.bool_]) -> list[list[int]]:
    runs: list[list[int]] = np.flatnonzero(np.diff(pixels, prepend=False, append=False)).reshape(-1, 2).tolist()
    return runs


def occupancy_image(layers: list[Layer], height: int) -> QImage:
    """Stack the layers' shares. Any busy time is at least one pixel high, and a gap always means real idle time."""
    shares = np.array([layer.shares for layer in layers])
    total = shares.sum(axis=0)
    tops = np.cumsum(shares, axis=0) * np.clip(height * total, 1, height) / np.maximum(total, 1e-12)
    # Each column is a run of pixels per layer, from the bottom up, and then a transparent run.
    lengths = np.diff(np.floor(tops + 0.5).astype(np.intp).clip(0, height), axis=0, prepend=0, append=height)
    colours = np.array([*(colour(layer.colour).rgba() for layer in layers), 0], np.uint32)
    columns = np.repeat(np.tile(colours, len(total)), lengths.T.ravel()).reshape(len(total), height)
    pixels = np.ascontiguousarray(columns.T[::-1])
    return QImage(pixels.data, len(total), height, QImage.Format.Format_ARGB32_Premultiplied).copy()


class Painting:
    def __init__(self, painter: QPainter, scene: Scene) -> None:
        self._painter, self._scene, self._theme, self._area = painter, scene, scene.theme, scene.area
        self._metrics = painter.fontMetrics()
        self._pixel_px = scene.area.width() / (len(scene.edges_ns) - 1)
        bottom = max((lane.top + lane.height for lane in scene.lanes.values()), default=scene.area.bottom())
        self._lanes = QRectF(self._area.topLeft(), QPointF(self._area.right(), min(bottom, self._area.bottom())))

    def paint(self) -> None:
        painter, scene, area = self._painter, self._scene, self._area
        painter.save()
        painter.fillRect(QRectF(0, 0, area.right() + 6, scene.height), QColor(self._theme.base))
        self._ruler()
        self._legend()
        painter.setClipRect(QRectF(0, area.top(), area.right(), area.height()))
        for lane in scene.lanes.values():
            self._lane(lane)
        painter.setClipRect(self._lanes)
        self._tints()
        for bar in sorted(scene.bars, key=lambda bar: -bar.rect.width()):  # so that none hides a narrower one
            self._bar(bar)
        self._selection()
        self._marked()
        self._missing()
        self._silences()
        self._kept_events()
        self._folds()
        self._camera_changes()
        painter.setClipRect(QRectF(area.left() - 4, 0, area.width() + 8, self._lanes.bottom()))
        self._overruns()
        self._marks()
        self._cursors()
        painter.restore()

    def _text(self, rect: QRectF, text: str, pen: str, alignment: Qt.AlignmentFlag = _LEFT) -> None:
        self._painter.setPen(QColor(pen))
        self._painter.drawText(
            rect, alignment, self._metrics.elidedText(printable(text), Qt.TextElideMode.ElideRight, int(rect.width()))
        )

    def _ruler(self) -> None:
        scene, area, history = self._scene, self._area, self._scene.history
        least_ns = scene.span_ns * _TICK_PX / area.width()
        if scene.scale.folds:
            ticks = []
            self._folded_ruler()
        elif least_ns > 5e8:
            times = clock_ticks_ns(history, scene.start_ns, scene.end_ns, least_ns)
            ticks = [(at, time_of_day(history, at + 1000)) for at in times]
        else:
            power = 10 ** math.floor(math.log10(least_ns))
            step_ns = next(one * power for one in (1, 2, 5, 10) if one * power >= least_ns)
            unit, size = next(
                (unit, size)
                for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1))
                if scene.span_ns >= 2 * size
            )
            ticks = [
                (scene.start_ns + at, f"+{exact_number(at / size)} {unit}") for at in range(0, scene.span_ns, step_ns)
            ]
        for time_ns, text in ticks:
            x = round(scene.x(time_ns))
            self._painter.fillRect(
                QRectF(x, area.top() - 16, 1, self._lanes.height() + 16), colour(self._theme.line, 0.6)
            )
            if x + 4 + self._metrics.horizontalAdvance(text) < area.right():
                self._text(QRectF(x + 4, area.top() - 19, _TICK_PX, 16), text, self._theme.faint)
        digits = 3 if scene.span_ns > 1e7 else 6
        heading = f"{format_ns(scene.span_ns)} from {time_of_day(history, scene.start_ns, digits)}"
        if not scene.view.follows and history.finished is None and history.setup:
            heading += " · frozen"
        if scene.scale.folds:
            heading += " · idle time shortened"
        if scene.layers:
            heading += " · bar height = share of time busy"
        self._text(QRectF(6, 1, area.right() - 6, 16), heading, self._theme.faint)

    def _folded_ruler(self) -> None:
        """Gives the length of each stretch that is drawn to scale."""
        scene = self._scene
        edges_ns = (edge for fold in scene.scale.folds for edge in (fold.start_ns, fold.end_ns))
        top = self._area.top() - 19
        for at, (start_ns, end_ns) in enumerate(pairwise([scene.start_ns, *edges_ns, scene.end_ns])):
            room = QRectF(QPointF(scene.x(start_ns), top), QPointF(scene.x(end_ns), top + 16))
            text = format_ns(end_ns - start_ns)
            spare_px = (room.width() - self._metrics.horizontalAdvance(text)) / 2 - 4
            if at % 2 == 0 and spare_px > 0:
                self._text(room, text, self._theme.faint, _MIDDLE)
                for left in (room.left(), room.right() - spare_px):
                    self._painter.fillRect(QRectF(left, top + 8, spare_px, 1), colour(self._theme.faint))
                for x in (room.left(), room.right()):
                    self._painter.fillRect(QRectF(round(x), top + 4, 1, 9), colour(self._theme.faint))

    def _folds(self) -> None:
        """A zigzag cut through the lanes, as on a broken axis, with the length of the time that it stands for."""
        painter = self._painter
        scene = self._scene
        queues = [lane for lane in scene.lanes.values() if lane.kind == "queue"]
        if not queues:
            return
        top = queues[0].top
        bottom = queues[-1].top + queues[-1].height
        for fold in scene.scale.folds:
            x = round((scene.x(fold.start_ns) + scene.x(fold.end_ns)) / 2)
            text = format_ns(fold.end_ns - fold.start_ns)
            text_px = self._metrics.horizontalAdvance(text) + 8
            painter.save()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(colour(self._theme.faint, 0.6))
            ys = range(round(top), round(bottom), 5)
            painter.drawPolyline([QPointF(x + 2.5 - 5 * (at % 2), y) for at, y in enumerate(ys)])
            if text_px < bottom - top:
                painter.translate(x, (top + bottom) / 2)
                painter.rotate(-90)
                room = QRectF(-text_px / 2, -8, text_px, 16)
                painter.fillRect(room, colour(self._theme.base))
                self._text(room, text, self._theme.faint, _MIDDLE)
            painter.restore()

    def _legend(self) -> None:
        for entry in self._scene.legend_entries:
            top = self._area.bottom() + 3 + entry.row * ROW_PX
            swatch = QRectF(round(entry.left), top + 2, 10, 10)
            if entry.key and entry.key.hatched:
                self._hatch(swatch, colour(entry.key.colour))
            elif entry.key:
                self._painter.fillRect(swatch, colour(entry.key.colour))
            pen = self._theme.faint if entry.key else self._theme.text
            self._text(QRectF(entry.left + SWATCH_PX, top - 1, entry.name_width, ROW_PX), entry.name, pen)

    def _hatch(self, rect: QRectF, pen: QColor) -> None:
        self._painter.fillRect(rect, QBrush(pen, Qt.BrushStyle.BDiagPattern))
        self._painter.setPen(pen)
        self._painter.drawRect(rect)

    def _lane(self, lane: Lane) -> None:
        area = self._area
        self._painter.fillRect(QRectF(0, lane.top, area.right(), 1), colour(self._theme.line, 0.6))
        self._text(QRectF(6, lane.top, area.left() - 8, lane.height), lane.label, self._theme.text)
        if lane.kind == "untimed":
            self._painter.setPen(QColor(self._theme.faint))
            room = QRectF(area.left(), lane.top + 1, area.width(), lane.height - 1)
            self._painter.fillRect(room, QColor(self._theme.base))
            self._painter.drawText(room, _MIDDLE | Qt.TextFlag.TextWordWrap, UNTIMED)
        if layers := self._scene.layers.get(lane):
            image = occupancy_image(layers, round((lane.height - 4) / self._pixel_px))
            self._painter.drawImage(QRectF(area.left(), lane.top + 2, area.width(), lane.height - 4), image)

    def _tints(self) -> None:
        """One row of pixels, stretched over the queues: blending hundreds of thin strips would be far slower."""
        scene, area = self._scene, self._area
        queues = [lane for lane in scene.lanes.values() if lane.kind == "queue"]
        gaps = [bar for bar in scene.bars if bar.kind == "idle" and bar.label != Cause.NO_RECORD.label]
        gaps = [bar for bar in gaps if bar.rect.width() > 1]
        if queues and gaps:
            pixels = np.zeros(len(scene.edges_ns) - 1, np.uint32)
            for bar in gaps:
                first = max(0, round((bar.rect.left() - area.left()) / self._pixel_px))
                end = max(0, round((bar.rect.right() - area.left()) / self._pixel_px))
                pixels[first:end] = colour(bar.colour, 0.16).rgba()
            height = queues[-1].top + queues[-1].height - queues[0].top
            image = QImage(pixels.data, len(pixels), 1, QImage.Format.Format_ARGB32).copy()
            self._painter.drawImage(QRectF(area.left(), queues[0].top, area.width(), height), image)

    def _bar(self, bar: Bar) -> None:
        painter, rect, selected = self._painter, bar.rect, self._scene.view.record
        dimmed = selected not in (NONE, bar.record) and bar.kind not in ("loss", "idle")
        fill = colour(bar.colour, 0.3 if dimmed else 1)
        if (width := rect.width()) > 5:
            rect = rect.adjusted(0, 0, -1, 0)  # so that neighbours of one colour stay apart
        if bar.hatched:
            self._hatch(rect, colour(self._theme.overrun) if bar.kind == "fill" else fill)
        else:
            painter.fillRect(rect, fill)
        if width > 17 and rect.height() > 10:
            visible = rect.intersected(self._area)
            fitting = (text for text in bar.longer if self._metrics.horizontalAdvance(text) < visible.width() - 4)
            text = next(fitting, bar.label)
            if self._metrics.horizontalAdvance(text) < visible.width() - 4 or visible.width() > 90:
                pen = self._theme.text if dimmed or bar.hatched else self._theme.text_on(bar.colour)
                self._text(visible.adjusted(1, -3, -1, 3), text, pen, _MIDDLE)

    def _marked(self) -> None:
        scene = self._scene
        for lane in scene.lanes.values():
            if lane.kind == "queue" and scene.view.marked:
                for run in runs_of(marked_pixels(scene.history, scene.view.marked, lane.index, scene.edges_ns)):
                    across = self._across(*run)
                    rect = QRectF(across.left(), lane.top + 1, max(1.0, across.width()), _MARK_PX)
                    self._painter.fillRect(rect, colour(self._theme.text))

    def _selection(self) -> None:
        record, painter = self._scene.view.record, self._painter
        mine = [bar for bar in self._scene.bars if bar.record == record != NONE]
        painter.setPen(QColor(self._theme.text))
        for bar in mine:
            painter.drawRect(bar.rect)
        fills = [bar for bar in mine if bar.kind == "fill"][:1]
        takes = [bar for bar in mine if bar.kind == "span" and bar.label == activity_label(Activity.TAKE)]
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for one, other in pairwise([*fills, *(bar for bar in mine if bar.kind == "command"), *takes]):
            painter.drawLine(
                QLineF(one.rect.right(), one.rect.center().y(), other.rect.left(), other.rect.center().y())
            )
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)

    def _across(self, first: int, end: int) -> QRectF:
        return QRectF(
            self._area.left() + first * self._pixel_px,
            self._lanes.top(),
            (end - first) * self._pixel_px,
            self._lanes.height(),
        )

    def _missing(self) -> None:
        scene = self._scene
        for first, end in runs_of(scene.missing):
            rect = self._across(first, end)
            self._painter.fillRect(rect, QColor(self._theme.base))
            self._painter.fillRect(rect, QBrush(QColor(self._theme.line), Qt.BrushStyle.BDiagPattern))
            if rect.width() > 150:
                self._text(rect, why_no_detail(scene.history, scene.start_ns, scene.end_ns), self._theme.text, _MIDDLE)
        settled, now = scene.x(scene.history.report.settled_ns), scene.x(scene.history.now_ns)
        if scene.history.finished is None and now - settled > 2:
            rect = QRectF(settled, self._lanes.top(), now - settled, self._lanes.height()).intersected(self._lanes)
            self._painter.fillRect(rect, colour(self._theme.faint, 0.12))
            if rect.width() > 70:
                self._flag(rect.left() + 2, rect.top() + 2, "in flight", self._theme.raised, self._theme.text)

    def _silences(self) -> None:
        """Covers the record that was half written when the source fell silent."""
        if (lane := self._scene.lanes.get(("instrument", 0))) is None:
            return
        for first, end in runs_of(self._scene.silent):
            across = self._across(first, end)
            rect = QRectF(across.left(), lane.top + 2, across.width(), lane.height - 4)
            self._painter.fillRect(rect, QColor(self._theme.base))
            self._painter.fillRect(rect.adjusted(0, rect.height() - _MARK_PX, 0, 0), QColor(self._theme.warning))
            if rect.width() > self._metrics.horizontalAdvance(SILENT) + 4:
                self._text(rect, SILENT, self._theme.warning, _MIDDLE)

    def _kept_events(self) -> None:
        if (lane := self._scene.lanes.get(("instrument", 0))) is None:
            return
        for first, end in runs_of(self._scene.kept):
            across = self._across(first, end)
            rect = QRectF(across.left(), lane.top + 2, max(across.width(), _MARK_PX), lane.height - 4)
            self._painter.fillRect(rect, QColor(self._theme.good))
            if rect.width() > self._metrics.horizontalAdvance(KEPT) + 4:
                self._text(rect, KEPT, self._theme.on_colour, _MIDDLE)

    def _camera_changes(self) -> None:
        scene = self._scene
        lane = scene.lanes.get(("instrument", 0))
        for mark in camera_marks(scene.history):
            if lane is None or mark.certain_ns < scene.start_ns or mark.earliest_ns > scene.end_ns:
                continue
            left = max(self._area.left() - 2, scene.x(mark.earliest_ns))
            right = min(self._area.right() + 2, scene.x(mark.certain_ns))
            self._hatch(QRectF(left, lane.top + 2, right - left, lane.height - 4), colour(self._theme.text))
            if mark.certain_ns <= scene.end_ns:
                self._painter.fillRect(QRectF(right - 1, lane.top, 2, lane.height + 16), colour(self._theme.text))
                self._flag(right, lane.top + lane.height, mark.text, self._theme.text, self._theme.base)

    def _overruns(self) -> None:
        painter, overrun = self._painter, self._theme.overrun
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(overrun))
        runs = runs_of(self._scene.lost)
        for first, end in runs:
            rect = self._across(first, end)
            left, top = rect.left(), rect.top()
            is_line = rect.width() <= _MARK_PX and len(runs) <= _MAX_OVERRUN_LINES
            painter.fillRect(rect, colour(overrun, 0.8 if is_line else 0.13))
            painter.fillRect(QRectF(left, top - 2, max(_MARK_PX, rect.width()), 4), QColor(overrun))
            painter.drawPolygon(
                QPolygonF([QPointF(left - 4, top - 6), QPointF(left + 5, top - 6), QPointF(left + 0.5, top + 2)])
            )
        painter.setBrush(Qt.BrushStyle.NoBrush)

    def _marks(self) -> None:
        scene = self._scene
        last_x = 0.0
        free_x = 0.0
        for mark in marks_between(scene.history, scene.start_ns, scene.end_ns):
            x = scene.x(mark.time_ns)
            if x - last_x > 2:
                last_x = x
                self._painter.setPen(QPen(QColor(self._theme.text), 1, Qt.PenStyle.DashLine))
                self._painter.drawLine(QLineF(x, self._lanes.top(), x, self._lanes.bottom()))
                if x > free_x and mark.text:
                    self._flag(x + 2, self._lanes.bottom() - 17, mark.text, self._theme.raised, self._theme.text)
                    free_x = x + 200

    def _flag(self, x: float, y: float, text: str, fill: str, pen: str) -> None:
        width = min(self._metrics.horizontalAdvance(text) + 10, 260)
        rect = QRectF(max(self._area.left(), min(x, self._area.right() - width)), y, width, 16)
        self._painter.fillRect(rect, QColor(fill))
        self._text(rect, text, pen, _MIDDLE)

    def _cursors(self) -> None:
        if cursors_ns := self._scene.view.cursors_ns:
            xs = [self._scene.x(cursor) for cursor in cursors_ns]
            for x in xs:
                self._painter.fillRect(
                    QRectF(round(x) - 1, self._area.top() - 20, 2, self._lanes.height() + 20),
                    QColor(self._theme.accent),
                )
            apart_ns = abs(cursors_ns[1] - cursors_ns[0])
            text = f"Δ {format_ns(apart_ns)}"
            self._flag(
                sum(xs) / 2 - self._metrics.horizontalAdvance(text) / 2 - 5,
                self._area.top() - 19,
                text,
                self._theme.accent,
                self._theme.base,
            )
