"""Plots whose items are placed by index, with axes and readouts in real units.

pyqtgraph's views cannot represent a range of 1e-30, or a few hertz around a gigahertz, so they never get real units.
"""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QFont

from qmon.analysis.history.subjects import Scale
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import sized

_PREFIXES = dict(zip(range(-12, 13, 3), ("p", "n", "µ", "m", "", "k", "M", "G", "T"), strict=True))
_PREFIXED_UNITS = ("Hz", "s", "m", "V", "A", "W")
_MAX_SHORT_UNIT = 4
_MAX_MHZ = 100_000  # radio frequencies are usually given in MHz, even above 1 GHz
_TICK_ROOM_PX = {"bottom": 54, "left": 25, "right": 25}


def prefixed(scale: Scale) -> tuple[float, str]:
    """The factor and the SI-prefixed unit that suit a scale."""
    largest = max(abs(scale.start), abs(scale.value(scale.size - 1)))
    if scale.unit not in _PREFIXED_UNITS or not largest:
        return 1.0, scale.unit
    power = min(12, max(-12, 3 * math.floor(math.log10(largest) / 3)))
    if scale.unit == "Hz" and largest < _MAX_MHZ * 1e6:
        power = min(power, 6)
    return 10.0**power, _PREFIXES[power] + scale.unit


def position_text(scale: Scale, index: float) -> str:
    """The position of an index, with enough digits to tell it from its neighbours."""
    factor, unit = prefixed(scale)
    step = abs(scale.step / factor)
    digits = 0 if step.is_integer() and not unit else max(0, 1 - math.floor(math.log10(step)))
    return f"{scale.value(index) / factor:,.{digits}f} {unit}".strip()


def short_position_text(scale: Scale, index: float) -> str:
    """For labels inside a plot. A long unit, such as cycles/sample, is left to the axis."""
    text = position_text(scale, index)
    return text.removesuffix(f" {scale.unit}") if len(scale.unit) > _MAX_SHORT_UNIT else text


def value_text(value: Any, unit: str) -> str:
    text = f"{value:.1f}" if unit.startswith("dB") else f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return f"{text} {unit}".strip()


class UnitAxis(pg.AxisItem):  # type: ignore[misc]
    def __init__(self, side: str, font: QFont) -> None:
        self._start, self._step, self._words = 0.0, 1.0, ""
        self._indices = (-math.inf, math.inf)
        super().__init__(side)
        self.enableAutoSIPrefix(False)
        self.setStyle(tickFont=sized(font, 0.9), tickLength=3, tickTextOffset=2)
        self.label.setFont(sized(font, 0.9))

    def set_scale(self, scale: Scale) -> None:
        self._indices = (-0.5, scale.size - 0.5) if scale.size > 1 else (-math.inf, math.inf)
        factor, unit = prefixed(scale)
        words = scale.name[:1].upper() + scale.name[1:] + (f" ({unit})" if unit else "")
        if (scale.start / factor, scale.step / factor, words) != (self._start, self._step, self._words):
            self._start, self._step, self._words = scale.start / factor, scale.step / factor, words
            self.setLabel(words)
            self.resizeEvent()  # centres the label
            self.picture = None
            self.update()

    def labelString(self) -> str:
        """The label comes from a workload file, so markup in it is escaped."""
        return self._words.replace("&", "&amp;").replace("<", "&lt;")

    def set_theme(self, theme: Theme) -> None:
        self.setPen(theme.line)
        self.setTextPen(theme.faint)
        self.label.setDefaultTextColor(pg.mkColor(theme.faint))

    def tickValues(self, low: float, high: float, size: float) -> list[tuple[float, list[float]]]:
        least = abs(self._step * (high - low)) * _TICK_ROOM_PX[self.orientation] / max(1.0, size)
        low, high = np.clip((low, high), *self._indices).tolist()  # no ticks in the margins beside an image
        low, high = sorted((self._start + self._step * low, self._start + self._step * high))
        if not 0 < least < math.inf:
            return []
        decade = 10.0 ** math.floor(math.log10(least))
        spacing = next(decade * one for one in (1, 2, 5, 10) if decade * one >= least * 0.999)
        ticks = range(math.ceil(low / spacing), math.floor(high / spacing) + 1)
        return [(spacing, [(tick * spacing - self._start) / self._step for tick in ticks])]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        reals = [round((self._start + self._step * value) / spacing) * spacing for value in values]
        if not 1e-4 <= spacing < 1e5 and self.orientation != "bottom":
            return [f"{real:.3g}".replace("e+0", "e").replace("e-0", "e-") for real in reals]
        return [f"{real:.10g}" for real in reals]


class ZoomBox(pg.ViewBox):  # type: ignore[misc]
    double_clicked = Signal()
    clicked = Signal(float, float)
    sketched = Signal(QRectF, bool)  # the rectangle of a drag, and whether the drag has ended

    def __init__(self) -> None:
        super().__init__(enableMenu=False, defaultPadding=0)
        self.disableAutoRange()
        self.may_sketch = False
        self.shows_all = True  # so there is nothing to pan to
        self._is_sketching = False

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if event.isStart():
            asks = self.shows_all or bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self._is_sketching = self.may_sketch and asks and event.button() == Qt.MouseButton.LeftButton
        if axis is not None or not self._is_sketching:
            super().mouseDragEvent(event, axis)
            return
        event.accept()
        corners = map(self.mapSceneToView, (event.buttonDownScenePos(), event.scenePos()))
        self.sketched.emit(QRectF(*corners), event.isFinish())

    def mouseClickEvent(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            event.accept()
            if event.double():
                self.double_clicked.emit()
            else:
                point = self.mapSceneToView(event.scenePos())
                self.clicked.emit(point.x(), point.y())


class Plot(pg.PlotItem):  # type: ignore[misc]
    def __init__(self, font: QFont, zooms: tuple[bool, bool] = (False, False)) -> None:
        across, up = UnitAxis("bottom", font), UnitAxis("left", font)
        super().__init__(viewBox=ZoomBox(), axisItems={"bottom": across, "left": up}, enableMenu=False)
        self.across, self.up = across, up
        self.up.setWidth(58)
        self.across.setHeight(32)
        self.vb.setMouseEnabled(*zooms)
        self.hideButtons()

    def set_theme(self, theme: Theme) -> None:
        self.across.set_theme(theme)
        self.up.set_theme(theme)

    def show_range(self, axis: int, low: float, high: float) -> None:
        """Axes are costly to lay out, so an unchanged range is not set again."""
        if self.vb.viewRange()[axis] != [low, high]:
            self.vb.setRange(**{("xRange", "yRange")[axis]: (low, high)}, padding=0)

    def indices(self, axis: int, size: int) -> tuple[int, int]:
        """The visible indices, as a half-open range."""
        low, high = self.vb.viewRange()[axis]
        first = min(size - 1, max(0, math.floor(low)))
        return first, max(first + 1, min(size, math.ceil(high) + 1))
