"""A threshold that is dragged over a scalar's trend, and becomes the formula of `keep`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QWidget

from qmon.analysis.history.subjects import Subject
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import switch, tip, tool
from qmon.model.results.tiles import Array

_SIDES = {"Above": ">", "Below": "<"}
_DIGITS = 4  # of the range on screen


class Threshold:
    """The line, its controls, and dots on the points that hold a record beyond it.

    The plot's own coordinates run from 0 to 1 over the range on screen, while `level` is in the displayed unit.
    """

    def __init__(self, plot: Any, redraw: Callable[[], None], save: Callable[[], None]) -> None:
        self.level: float | None = None
        self.kept: Array = np.empty(0, bool)  # for each point
        self._redraw = redraw
        self._range = (0.0, 1.0)
        self.is_on = switch("Threshold", "Drag a line to see which records a save would keep.", self._switched)
        self.side = QComboBox()
        self.side.addItems(list(_SIDES))
        self.side.setToolTip(tip("On which side of the line records are kept."))
        self.side.currentIndexChanged.connect(lambda: redraw())
        self.save = tool("Keep these…", "Open Save data with this threshold as its condition.", save)
        self.line = pg.InfiniteLine(angle=0, movable=True, bounds=(0, 1))
        self.line.setCursor(Qt.CursorShape.SizeVerCursor)
        self.line.sigDragged.connect(self._dragged)
        self.dots = pg.ScatterPlotItem(size=6, pen=None)
        for item in (self.dots, self.line):
            plot.addItem(item, ignoreBounds=True)
        self._show()

    @property
    def controls(self) -> list[QWidget]:
        return [self.is_on, self.side, self.save]

    @property
    def _is_above(self) -> bool:
        return _SIDES[self.side.currentText()] == ">"

    def set_theme(self, theme: Theme) -> None:
        self.line.setPen(pg.mkPen(theme.text, style=Qt.PenStyle.DashLine))
        self.line.setHoverPen(pg.mkPen(theme.text, width=3))
        self.dots.setBrush(theme.text)

    def _show(self) -> None:
        for part in (self.side, self.save, self.line, self.dots):
            part.setVisible(self.is_on.isChecked())

    def _switched(self) -> None:
        self.level = None
        self._show()
        self._redraw()

    def _set(self, share: float) -> None:
        low, high = self._range
        self.level = round(low + share * (high - low), _DIGITS - 1 - int(np.floor(np.log10(high - low))))

    def _dragged(self) -> None:
        self._set(float(self.line.value()))
        self._redraw()

    def draw(self, times_s: Array, lows: Array, highs: Array, shown: tuple[float, float]) -> None:
        if not self.is_on.isChecked():
            return
        self._range = shown
        if self.level is None:
            self._set(0.5)
        assert self.level is not None
        low, high = shown
        extremes = highs if self._is_above else lows
        self.kept = extremes > self.level if self._is_above else extremes < self.level
        if not self.line.moving:
            self.line.setValue((self.level - low) / (high - low))
        self.dots.setData(times_s[self.kept], np.clip((extremes[self.kept] - low) / (high - low), 0, 1))

    def formula(self, subject: Subject, plane: int) -> str:
        """In the result's own unit, which is not the displayed one if that is dB."""
        level = self.level or 0.0
        value = f"{10 ** (level / subject.db_per_decade):.4g}" if subject.db_per_decade else f"{level:.12g}"
        name = subject.info.name if subject.info.size == 1 else f"{subject.info.name}[{plane}]"
        return f"{name} {_SIDES[self.side.currentText()]} {value}"
