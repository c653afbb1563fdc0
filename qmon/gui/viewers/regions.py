"""Regions on an image: their outlines, which the operator drags, and the plot of their sums."""

from bisect import bisect_left
from itertools import count
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QCursor, QFont
from PySide6.QtWidgets import QGraphicsRectItem, QInputDialog, QMenu, QWidget

from qmon.analysis.history.signal import Point
from qmon.analysis.history.subjects import Scale
from qmon.gui.parts.theme import Theme, colour
from qmon.gui.parts.widgets import sized
from qmon.gui.viewers.axes import Plot
from qmon.gui.viewers.levels import rounded
from qmon.model.measures import Box, checked_region

_SHOWN_S = 30  # of the sums. Each region's own panel has the whole run.
_MOST_COVERED = 0.75  # of the height of the plot of the sums, by its readings
_MULTIPLES = ("", "thousands", "millions", "billions")
_BAD_NAME = "{!r} cannot name a region. Use up to 40 letters, digits and underscores, and begin with a letter."


class _Outline(pg.ROI):  # type: ignore[misc]
    def __init__(self, name: str, font: QFont) -> None:
        super().__init__((0, 0), rotatable=False, invertible=True)
        self.setAcceptedMouseButtons(Qt.MouseButton.LeftButton | Qt.MouseButton.RightButton)
        self.setZValue(10)
        self.region = name
        self.name_tag = pg.TextItem(name, anchor=(0, 1))
        self.name_tag.setFont(sized(font, 0.9, bold=True))
        self.name_tag.textItem.document().setDocumentMargin(1)
        self.name_tag.setParentItem(self)
        self.is_dragged = False
        self.handleSize = 5
        for corner in (0, 1):
            self.addScaleHandle((corner, corner), (1 - corner, 1 - corner))

    def set_look(self, pen: str, theme: Theme, editable: bool) -> None:
        self.setPen(pg.mkPen(pen, width=2))
        self.hoverPen = pg.mkPen(pen, width=3)
        self.name_tag.setColor(theme.text_on(pen))
        self.name_tag.fill = pg.mkBrush(pen)
        self.translatable = editable
        for handle in self.getHandles():
            handle.pen = handle.currentPen = pg.mkPen(pen, width=2)
            handle.setVisible(editable)


class RegionEditor(QObject):
    """Shows the `region` setting on a plot of an image, and turns drags and clicks into edits of it."""

    edited = Signal(str)  # as the option's text
    refused = Signal(str)

    def __init__(self, owner: QWidget, plot: Plot, ranks: dict[str, int]) -> None:
        """`ranks` has each region's place among the theme's colours. The editor adds to it."""
        super().__init__(owner)
        self._ranks = ranks
        self._owner = owner
        self._plot = plot
        self.outlines: dict[str, _Outline] = {}
        self.boxes: dict[str, Box] = {}
        self.colours: dict[str, str] = {}
        self.shape = (1, 1)  # of the image
        self.is_transposed = False
        self.is_editable = False
        self._sketch = QGraphicsRectItem()
        self._sketch.setZValue(10)
        self._sketch.hide()
        plot.vb.addItem(self._sketch, ignoreBounds=True)

    def show_boxes(self, boxes: dict[str, Box], theme: Theme) -> None:
        for name in self.outlines.keys() - boxes.keys():
            self._plot.removeItem(self.outlines.pop(name))
        self.boxes = boxes
        self._choose_colours(theme)
        self._sketch.setPen(pg.mkPen(theme.accent, width=2, style=Qt.PenStyle.DashLine))
        for name, box in boxes.items():
            outline = self.outlines.get(name) or self._add_outline(name)
            outline.set_look(self.colours[name], theme, self.is_editable)
            if not outline.is_dragged:
                rect = self.rect_of(box)
                outline.setPos(rect.topLeft(), finish=False)
                outline.setSize((rect.width(), rect.height()), finish=False)

    def _choose_colours(self, theme: Theme) -> None:
        """A region keeps its colour, and a new one gets the first that is free."""
        ranks = self._ranks
        for name in self.boxes:
            if name not in ranks:
                for removed in ranks.keys() - self.boxes.keys():
                    del ranks[removed]
                ranks[name] = next(rank for rank in count() if rank not in ranks.values())
        self.colours = {name: theme.curves[ranks[name] % len(theme.curves)] for name in self.boxes}

    def _add_outline(self, name: str) -> _Outline:
        outline = _Outline(name, self._owner.font())
        self.outlines[name] = outline
        # Qt would hold on to a lambda, and through it to the whole viewer.
        outline.sigRegionChangeStarted.connect(self._grabbed)
        outline.sigRegionChangeFinished.connect(self._moved)
        outline.sigClicked.connect(self._clicked)
        self._plot.addItem(outline, ignoreBounds=True)
        return outline

    def rect_of(self, box: Box) -> QRectF:
        if self.is_transposed:
            return QRectF(box.row - 0.5, box.column - 0.5, box.rows, box.columns)
        return QRectF(box.column - 0.5, box.row - 0.5, box.columns, box.rows)

    def _box_of(self, rect: QRectF) -> Box:
        """The whole pixels that a rectangle covers, cut to the image."""
        rect = rect.normalized().translated(0.5, 0.5)
        spans = [(rect.top(), rect.bottom()), (rect.left(), rect.right())]
        if self.is_transposed:
            spans.reverse()
        firsts = [min(max(0, round(low)), size - 1) for (low, _), size in zip(spans, self.shape, strict=True)]
        ends = [min(round(high), size) for (_, high), size in zip(spans, self.shape, strict=True)]
        return Box(firsts[0], firsts[1], max(1, ends[0] - firsts[0]), max(1, ends[1] - firsts[1]))

    def sketch(self, rect: QRectF, is_finished: bool) -> None:
        """A drag that draws a new region."""
        self._sketch.setRect(self.rect_of(self._box_of(rect)))
        self._sketch.setVisible(not is_finished)
        if is_finished:
            self.add(rect)

    def add(self, rect: QRectF) -> None:
        name = next(name for name in (f"region{number}" for number in count(1)) if name not in self.boxes)
        self.edited.emit(f"{name}={self._box_of(rect)}")

    def _grabbed(self, outline: _Outline) -> None:
        outline.is_dragged = True

    def _moved(self, outline: _Outline) -> None:
        name = outline.region
        outline.is_dragged = False
        rect = QRectF(outline.pos(), outline.pos() + outline.size()).normalized()
        if rect.size() == self.rect_of(self.boxes[name]).size():  # it stops at the image's edge, and keeps its size
            image = self.rect_of(Box(0, 0, *self.shape))
            rect.moveLeft(max(image.left(), min(round(rect.left() + 0.5) - 0.5, image.right() - rect.width())))
            rect.moveTop(max(image.top(), min(round(rect.top() + 0.5) - 0.5, image.bottom() - rect.height())))
        self.edited.emit(f"{name}={self._box_of(rect)}")

    def _clicked(self, outline: _Outline, event: Any) -> None:
        name = outline.region
        if not self.is_editable:
            return
        if event.button() == Qt.MouseButton.RightButton:
            menu = QMenu(self._owner)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Rename…", lambda: self._ask_name(name))
            menu.addAction("Remove", lambda: self.edited.emit(f"{name}="))
            menu.popup(QCursor.pos())
        elif event.double():
            self._ask_name(name)

    def _ask_name(self, name: str) -> None:
        text, agreed = QInputDialog.getText(
            self._owner, "Rename", "The name of the region and of its result:", text=name
        )
        if agreed:
            self.rename(name, text.strip())

    def rename(self, name: str, new_name: str) -> None:
        if new_name == name or name not in self.boxes:
            return
        try:
            checked_region(new_name, "")
        except ValueError:
            self.refused.emit(_BAD_NAME.format(new_name[:60]))
            return
        if new_name in self.boxes:
            self.refused.emit(f"There is a region named {new_name} already.")
            return
        self._ranks[new_name] = self._ranks.pop(name)
        self.edited.emit(f"{name}=,{new_name}={self.boxes[name]}")


class SumsPlot(Plot):
    """The latest sums of every region, each in the colour of its outline."""

    def __init__(self, font: QFont) -> None:
        super().__init__(font)
        self.lines: dict[str, pg.PlotCurveItem] = {}
        self.readings = pg.TextItem(anchor=(0, 0))
        self.readings.setFont(sized(font, 0.9, bold=True))
        self.readings.setParentItem(self.vb)
        self.readings.setPos(QPointF(2, -4))
        self.show_range(0, -_SHOWN_S, 0)
        self.show_range(1, 0, 1)
        self.across.set_scale(Scale("Time (s)"))

    def show_sums(self, trends: dict[str, tuple[Point, ...]], colours: dict[str, str]) -> None:
        trends = {name: points for name, points in trends.items() if points and name in colours}
        for name in self.lines.keys() - trends.keys():
            self.removeItem(self.lines.pop(name))
        end_ns = max((points[-1][0] for points in trends.values()), default=0)
        recent = {name: _since(points, end_ns) for name, points in trends.items()}
        known = np.concatenate([np.empty(0), *(sums[np.isfinite(sums)] for _, sums in recent.values())])
        low, high = rounded(known.min(), known.max()) if len(known) else (0.0, 1.0)
        low -= (high - low) / 12
        self._show_readings(trends, colours)
        covered = min(_MOST_COVERED, self.readings.boundingRect().height() / max(1, self.vb.height()))
        high = low + (high - low) / (1 - covered)  # the curves stay below the readings
        power = min(3, int(np.log10(max(1, abs(low), abs(high))) // 3))
        self.up.set_scale(Scale("Sum", _MULTIPLES[power], low / 1000**power, (high - low) / 1000**power))
        for name, (times_s, sums) in recent.items():
            if name not in self.lines:
                self.lines[name] = pg.PlotCurveItem(connect="finite")
                self.addItem(self.lines[name])
            self.lines[name].setData(times_s, (sums - low) / (high - low), pen=colour(colours[name]))

    def _show_readings(self, trends: dict[str, tuple[Point, ...]], colours: dict[str, str]) -> None:
        readings = []
        for name, points in trends.items():
            latest = float(points[-1][1].means[0])
            text = f"{latest:,.0f}" if 1e5 <= abs(latest) < 1e15 else f"{latest:,.6g}"
            readings.append(f"<span style='color:{colours[name]}'>{name}&nbsp;{text}</span>")
        self.readings.setTextWidth(self.vb.width())
        self.readings.setHtml(" &nbsp; ".join(readings))  # a region's name holds no markup


def _since(points: tuple[Point, ...], end_ns: int) -> tuple[np.ndarray, np.ndarray]:
    """The times and the mean sums of the points that the plot shows."""
    first = bisect_left(points, end_ns - _SHOWN_S * 10**9, key=lambda point: point[0])
    times_s = np.array([time_ns - end_ns for time_ns, _ in points[first:]]) / 1e9
    return times_s, np.array([summary.means[0] for _, summary in points[first:]], float)
