"""Painting the trend plots, on the screen or into a file. Every size follows the font, so they also fill a wall."""

from itertools import pairwise

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen

from qmon.analysis.caption import time_of_day
from qmon.analysis.history.intervals import touched
from qmon.analysis.history.trends import Values
from qmon.gui.parts.theme import Theme, colour
from qmon.gui.timeline.paint import clock_ticks_ns, runs_of
from qmon.gui.timeline.words import printable
from qmon.gui.trends.frame import Curve, Trend, TrendFrame

Steps = list[list[float]]  # the left, the right and the height of each

_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_MIDDLE = Qt.AlignmentFlag.AlignCenter
# In lines of text.
_TITLE_HEIGHT = 1.75
_AXIS_HEIGHT = 1.35
_TICK_SPACING = 6.5
_KEY_WIDTH = 1.2
_LEAST_FLAG_WIDTH = 3
_FLAG_GAP_PX = 3


class TrendLayout:
    """Where the plots lie, and the time at each position."""

    def __init__(self, frame: TrendFrame, size: QSizeF, font: QFont) -> None:
        self.frame = frame
        self.size = size
        self.font = font
        metrics = QFontMetricsF(font)
        self.line_px = metrics.height()
        self.left = round(metrics.horizontalAdvance("888,888") + self.line_px / 2)
        self.width = max(1, round(size.width() - self.left - self.line_px * 0.7))
        has_flags = len(frame.loss_starts_ns) > 0 or any(mark.text for mark in frame.marks)
        flags_px = round(self.line_px) * has_flags
        row_px = (size.height() - _AXIS_HEIGHT * self.line_px - flags_px) // len(frame.trends)
        title_px = round(_TITLE_HEIGHT * self.line_px)
        self.areas = [
            QRectF(self.left, at * row_px + title_px, self.width, max(1, row_px - title_px))
            for at in range(len(frame.trends))
        ]
        self.flags = QRectF(self.left, self.areas[0].bottom() + 2, self.width, flags_px)  # where they cover no curve
        for area in self.areas[1:]:
            area.translate(0, flags_px)
        self._px_per_ns = self.width / (frame.end_ns - frame.start_ns)

    def x(self, time_ns: float) -> float:
        return self.left + (time_ns - self.frame.start_ns) * self._px_per_ns

    def time_ns(self, x: float) -> int:
        return self.frame.start_ns + round((x - self.left) / self._px_per_ns)


class TrendPainting:
    def __init__(self, painter: QPainter, layout: TrendLayout, theme: Theme, pointed_ns: int | None = None) -> None:
        """The titles give the values at `pointed_ns`, or else the latest. For an ended run, those on the timeline."""
        self._painter = painter
        self._layout = layout
        self._frame = layout.frame
        self._theme = theme
        self._pointed_ns = pointed_ns
        self._metrics = QFontMetricsF(layout.font)
        self._line_px = layout.line_px
        self._stroke_px = max(1, round(layout.line_px / 9))
        edges_ns = np.linspace(self._frame.start_ns, self._frame.end_ns, layout.width + 1).astype(np.int64)
        self._lost = runs_of(touched(self._frame.loss_starts_ns, self._frame.loss_ends_ns, edges_ns))

    def paint(self) -> None:
        painter = self._painter
        painter.save()
        painter.setFont(self._layout.font)
        painter.fillRect(QRectF(QPointF(), self._layout.size), colour(self._theme.base))
        self._time_axis()
        for trend, area in zip(self._frame.trends, self._layout.areas, strict=True):
            self._title(trend, area)
            self._value_axis(trend, area)
            painter.setClipRect(area.adjusted(0, -self._stroke_px, 0, self._stroke_px))
            self._losses(area)
            self._curves(trend, area)
            self._moments(area)
            painter.setClipping(False)
        self._flags(self._layout.flags)
        painter.restore()

    def _text(self, rect: QRectF, text: str, pen: str, alignment: Qt.AlignmentFlag) -> None:
        self._painter.setPen(colour(pen))
        self._painter.drawText(rect, alignment, printable(text))

    def _time_axis(self) -> None:
        layout = self._layout
        frame = self._frame
        length_ns = frame.end_ns - frame.start_ns
        least_ns = length_ns * _TICK_SPACING * self._line_px / layout.width
        ticks_ns = clock_ticks_ns(frame.history, frame.start_ns, frame.end_ns, least_ns)
        for time_ns in ticks_ns or [frame.start_ns + length_ns // 2]:
            x = round(layout.x(time_ns))
            for area in layout.areas:
                self._painter.fillRect(QRectF(x, area.top(), 1, area.height()), colour(self._theme.line, 0.45))
            text = time_of_day(frame.history, time_ns + 1000, 0 if ticks_ns else 3)
            if ticks_ns.step >= 60e9:
                text = text.removesuffix(":00")
            width = self._metrics.horizontalAdvance(text) + 2
            room = QRectF(x - width / 2, layout.areas[-1].bottom(), width, _AXIS_HEIGHT * self._line_px)
            if room.right() < layout.size.width() and frame.history.setups:
                self._text(room, text, self._theme.faint, _MIDDLE)

    def _value_axis(self, trend: Trend, area: QRectF) -> None:
        free_y = area.bottom() + self._line_px
        for value, text in trend.ticks.items():
            y = round(area.bottom() - area.height() * trend.heights(np.array([value]))[0])
            self._painter.fillRect(QRectF(area.left(), y, area.width(), 1), colour(self._theme.line, 0.6))
            if y <= free_y - self._line_px and self._frame.history.setups:
                free_y = y
                room = QRectF(0, y - self._line_px / 2, area.left() - self._line_px / 3, self._line_px)
                self._text(room, text, self._theme.faint, _RIGHT)

    def _title(self, trend: Trend, area: QRectF) -> None:
        painter = self._painter
        line_px = self._line_px
        room = QRectF(area.left(), area.top() - (_TITLE_HEIGHT - 0.2) * line_px, area.width(), 1.4 * line_px)
        bold = QFont(self._layout.font)
        bold.setBold(True)
        painter.setFont(bold)
        self._text(room, trend.title, self._theme.text, _LEFT)
        painter.setFont(self._layout.font)
        room.setLeft(room.left() + QFontMetricsF(bold).horizontalAdvance("Buffers in use") + line_px)
        for curve, pen in ((trend.measured, self._measured_pen()), (trend.limit, self._limit_pen())):
            painter.setPen(pen)
            painter.drawLine(QLineF(0, 0, _KEY_WIDTH * line_px, 0).translated(room.left(), room.center().y()))
            room.setLeft(room.left() + (_KEY_WIDTH + 0.3) * line_px)
            text = f"{curve.name} {self._reading(trend, curve)}"
            self._text(room, text, self._theme.text, _LEFT)
            steady_px = self._metrics.horizontalAdvance("processed 8,888 records/s")  # so that the keys stand still
            room.setLeft(room.left() + max(steady_px, self._metrics.horizontalAdvance(text)) + 0.7 * line_px)

    def _reading(self, trend: Trend, curve: Curve) -> str:
        known = np.isfinite(curve.values)
        if not known.any():
            return ""
        time_ns = self._frame.end_ns
        if self._pointed_ns is not None:
            time_ns = self._pointed_ns
        elif self._frame.viewed_ns and self._frame.history.finished:
            time_ns = sum(self._frame.viewed_ns) // 2
        at = min(int(np.searchsorted(self._frame.times_ns[known], time_ns)), int(known.sum()) - 1)
        return trend.show_value(float(curve.values[known][at]))

    def _measured_pen(self) -> QPen:
        return QPen(QColor(self._theme.accent), self._stroke_px, c=Qt.PenCapStyle.FlatCap)

    def _limit_pen(self) -> QPen:
        return QPen(QColor(self._theme.limit), self._stroke_px, Qt.PenStyle.DashLine, Qt.PenCapStyle.FlatCap)

    def _bands(self, apart_px: float) -> list[list[int]]:
        """The runs of pixels with losses, with those that lie closer together than that joined."""
        bands: list[list[int]] = []
        for first, end in self._lost:
            if bands and first - bands[-1][1] < apart_px:
                bands[-1][1] = end
            else:
                bands.append([first, end])
        return bands

    def _losses(self, area: QRectF) -> None:
        """The strip at the top is exact. The tint joins close losses, which would otherwise look like a bar code."""
        for runs, height, opacity in (
            (self._bands(self._line_px), area.height(), 0.24),
            (self._lost, 2 * self._stroke_px, 1),
        ):
            rects = [
                QRectF(area.left() + first, area.top(), max(end - first, self._stroke_px), height)
                for first, end in runs
            ]
            self._fill(rects, colour(self._theme.overrun, opacity))

    def _steps(self, trend: Trend, values: Values, area: QRectF, joins_gaps: bool) -> Steps:
        """Each value holds from the point before it. Neighbours at one height are merged."""
        edges = np.append(area.left(), self._layout.x(self._frame.times_ns)).round()  # type: ignore[arg-type]
        ys = np.round(area.bottom() - area.height() * trend.heights(values))
        if joins_gaps:
            edges = edges[np.append(True, np.isfinite(ys))]
            ys = ys[np.isfinite(ys)]
        firsts = np.flatnonzero(np.diff(ys, prepend=np.nan) != 0)
        edges = np.append(edges[firsts], edges[-1])
        steps = np.column_stack([edges[:-1], edges[1:], ys[firsts]])
        known: Steps = steps[np.isfinite(steps[:, 2])].tolist()
        return known

    def _fill(self, rects: list[QRectF], fill: QColor) -> None:
        """Rectangles are faster to draw than a polygon, or a line that is wider than a pixel."""
        self._painter.setPen(Qt.PenStyle.NoPen)
        self._painter.setBrush(fill)
        self._painter.drawRects(rects)
        self._painter.setBrush(Qt.BrushStyle.NoBrush)

    def _curves(self, trend: Trend, area: QRectF) -> None:
        stroke = self._stroke_px
        half = stroke // 2
        # At slow rates many intervals have no result, so the measured curve is joined across them.
        steps = self._steps(trend, trend.measured.values, area, joins_gaps=True)
        below = [QRectF(left, y, right - left, area.bottom() - y) for left, right, y in steps]
        self._fill(below, colour(self._theme.shaded))
        line = [QRectF(left, y - half, right - left, stroke) for left, right, y in steps]
        for (_, x, y), (_, _, next_y) in pairwise(steps):
            line.append(QRectF(x - half, min(y, next_y) - half, stroke, abs(next_y - y) + stroke))
        self._fill(line, colour(self._theme.accent))
        self._painter.setPen(self._limit_pen())
        points: list[QPointF] = []
        for left, right, y in self._steps(trend, trend.limit.values, area, joins_gaps=False):
            if points and points[-1].x() != left:  # there was no limit in between
                self._painter.drawPolyline(points)
                points = []
            points += (QPointF(left, y), QPointF(right, y))
        self._painter.drawPolyline(points)

    def _moments(self, area: QRectF) -> None:
        painter = self._painter
        layout = self._layout
        painter.setPen(QPen(colour(self._theme.text, 0.7), (self._stroke_px + 1) // 2, Qt.PenStyle.DotLine))
        for x in {round(layout.x(mark.time_ns)) for mark in self._frame.marks}:
            painter.drawLine(QLineF(x, area.top(), x, area.bottom()))
        if viewed_ns := self._frame.viewed_ns:
            left, right = map(layout.x, viewed_ns)
            viewed = QRectF(left, area.top(), max(2, right - left), area.height())
            painter.fillRect(viewed, colour(self._theme.text, 0.15))
            painter.setPen(colour(self._theme.text))
            painter.drawRect(viewed)
        if self._pointed_ns is not None:
            painter.fillRect(
                QRectF(layout.x(self._pointed_ns), area.top(), 1, area.height()), colour(self._theme.faint)
            )

    def _flags(self, area: QRectF) -> None:
        """Names the marks and losses in a row under the first plot. A notch shows the moment that each names."""
        theme = self._theme
        named = (mark for mark in self._frame.marks if mark.text)
        flags = [(self._layout.x(mark.time_ns), mark.text, theme.raised, theme.text) for mark in named]
        for first, _ in self._bands(4 * self._line_px):
            flags.append((area.left() + first, "lost", theme.overrun, theme.on_colour))
        flags.sort()
        margin_px = self._line_px / 2
        wanted = [(x, self._metrics.horizontalAdvance(text) + margin_px) for x, text, _, _ in flags]
        places = place_flags(wanted, area.left(), area.right(), _LEAST_FLAG_WIDTH * self._line_px)
        for at, (left, right) in places.items():
            x, text, fill, pen = flags[at]
            room = QRectF(left, area.top(), right - left, area.height())
            self._painter.fillRect(room, colour(fill))
            self._painter.fillRect(QRectF(x - 2, area.top() - 2, 4, 4), colour(theme.text))
            text = self._metrics.elidedText(text, Qt.TextElideMode.ElideRight, room.width() - margin_px + 1)
            self._text(room, text, pen, _MIDDLE)


def place_flags(
    flags: list[tuple[float, float]], left_px: float, right_px: float, least_px: float
) -> dict[int, tuple[float, float]]:
    """The ends of each flag that has room, by its index. `flags` has the position and width of each, in order.

    A flag begins at its position. It moves left to make way for a later one, but leaves the one before it half of the
    room between them, and is shortened instead. Only the latest may cover others.
    """
    places = {}
    free_until = right_px
    for at in reversed(range(len(flags))):
        x, width = flags[at]
        free_from = left_px
        if 0 < at < len(flags) - 1:
            earlier_x, earlier_width = flags[at - 1]
            free_from = earlier_x + min(earlier_width + _FLAG_GAP_PX, (x - earlier_x) / 2)
        left = max(free_from, min(x, free_until - width))
        right = min(left + width, free_until)
        if x <= right + 1 and right - left >= min(least_px, width - 1):
            places[at] = (left, right)
            free_until = left - _FLAG_GAP_PX
    return places
