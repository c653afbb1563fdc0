"""The other channels of a line plot, drawn behind the chosen one."""

import pyqtgraph as pg
from PySide6.QtGui import QFont

from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import sized
from qmon.gui.viewers.axes import Plot

MOST_OVERLAID = 8


def overlaid_planes(chosen: int, planes: int) -> range:
    """All the planes, or the group of eight that holds the chosen one."""
    first = chosen - chosen % MOST_OVERLAID
    return range(first, min(planes, first + MOST_OVERLAID))


class Overlay:
    """A curve for each channel other than the chosen one, and the key to all their colours."""

    def __init__(self, plot: Plot, font: QFont) -> None:
        self._plot = plot
        self.curves: dict[int, pg.PlotCurveItem] = {}
        self._key = pg.TextItem(anchor=(1, 0))
        self._key.setFont(sized(font, 0.9, bold=True))
        self._key.setParentItem(plot.vb)

    def show_planes(self, planes: range, chosen: int, theme: Theme) -> None:
        others = [plane for plane in planes if plane != chosen]
        for plane in self.curves.keys() - set(others):
            self._plot.removeItem(self.curves.pop(plane))
        for plane in others:
            if plane not in self.curves:
                self.curves[plane] = pg.PlotCurveItem(connect="finite")
                self.curves[plane].setZValue(-0.5)
                self._plot.addItem(self.curves[plane])
            self.curves[plane].setPen(plane_colour(plane, theme))
        keys = (f"<span style='color:{plane_colour(plane, theme)}'>━&nbsp;{plane}</span>" for plane in planes)
        self._key.setHtml(" ".join(keys) if others else "")
        self._key.setPos(self._plot.vb.width(), -6)


def plane_colour(plane: int, theme: Theme) -> str:
    return theme.curves[plane % MOST_OVERLAID]
