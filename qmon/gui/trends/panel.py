"""The trend plots as a widget, with their range and their mouse handling."""

import numpy as np
from PySide6.QtCore import QEvent, QSizeF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QComboBox, QToolTip, QWidget

from qmon.analysis.history.history import History
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, holding, row, switch, tip
from qmon.gui.timeline.view import View
from qmon.gui.trends.frame import TrendFrame, make_frame, trend_range_ns
from qmon.gui.trends.paint import TrendLayout, TrendPainting

WHOLE_RUN = "Whole run"
_RANGES_NS = {
    "Last minute": 60 * 10**9,
    "Last 10 minutes": 600 * 10**9,
    "Last hour": 3600 * 10**9,
    "Last 8 hours": 8 * 3600 * 10**9,
    WHOLE_RUN: None,
}
_SNAP_PX = 5
_HINT = "Red: data was lost. Dotted: a change of settings, or a note. Click to see that moment on the timeline."


class TrendPlots(QWidget):
    """Draws a `TrendFrame`. A click picks a moment, or the start of a loss near it."""

    picked = Signal("qint64")  # type: ignore[arg-type]

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.theme = theme
        self.frame = make_frame(History(), *trend_range_ns(History(), None), View(), with_latency=False)
        self._pointer_x: float | None = None
        self.setMouseTracking(True)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(320, 130)

    def show_frame(self, frame: TrendFrame) -> None:
        self.frame = frame
        self.update()

    def lay_out(self) -> TrendLayout:
        return TrendLayout(self.frame, QSizeF(self.size()), self.font())

    def paintEvent(self, event: QPaintEvent) -> None:
        layout = self.lay_out()
        pointed_ns = None
        if self._pointer_x is not None and self._pointer_x >= layout.left:
            pointed_ns = layout.time_ns(self._pointer_x)
        with QPainter(self) as painter:
            TrendPainting(painter, layout, self.theme, pointed_ns).paint()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._pointer_x = event.position().x()
        self.update()

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer_x = None
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton or not self.frame.history.now_ns:
            return
        layout = self.lay_out()
        x = event.position().x()
        time_ns = layout.time_ns(x)
        moments_ns = self.frame.loss_starts_ns
        if len(moments_ns):
            nearest_ns = int(moments_ns[np.abs(moments_ns - time_ns).argmin()])
            if abs(layout.x(nearest_ns) - x) <= _SNAP_PX:
                time_ns = nearest_ns
        self.picked.emit(min(max(self.frame.start_ns, time_ns), self.frame.history.now_ns))

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent):
            return super().event(event)
        plots_above = sum(area.bottom() < event.y() for area in self.lay_out().areas[:-1])
        QToolTip.showText(event.globalPos(), tip(f"{self.frame.trends[plots_above].help}\n{_HINT}"), self)
        return True


class TrendsPanel(QWidget):
    picked = Signal("qint64")  # type: ignore[arg-type]
    range_changed = Signal()

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.canvas = TrendPlots(theme)
        self.canvas.picked.connect(self.picked)
        self.range = QComboBox()
        self.range.addItems(list(_RANGES_NS))
        self.range.setToolTip(tip("The time range of the plots."))
        self.range.currentIndexChanged.connect(lambda: self.range_changed.emit())
        guard_wheel(self.range)
        self.latency = switch("Latency", "Also plot the latency against the deadline.", self.range_changed.emit)
        self._controls = holding(row(self.latency, self.range, margin=1))
        self._controls.setCursor(Qt.CursorShape.ArrowCursor)
        self.setLayout(column(self.canvas, spacing=0))
        self._controls.setParent(self)

    def resizeEvent(self, event: QEvent) -> None:
        """The controls share the row of the first plot's title, if that is long enough."""
        self._controls.adjustSize()
        self._controls.move(self.width() - self._controls.width(), 0)
        titles_px = self.canvas.fontMetrics().horizontalAdvance("x" * 78)
        has_room = self._controls.x() >= titles_px
        self.setContentsMargins(0, 0 if has_room else self._controls.height(), 0, 0)

    def set_theme(self, theme: Theme) -> None:
        self.canvas.theme = theme
        self.canvas.update()

    def frame(self, history: History, view: View, reaches_view: bool = False) -> TrendFrame:
        """With `reaches_view`, the range also goes back to a little before what the timeline shows."""
        start_ns, end_ns = trend_range_ns(history, _RANGES_NS[self.range.currentText()])
        if reaches_view and view.start_ns < start_ns:
            start_ns = max(0, view.start_ns - (end_ns - view.start_ns) // 10)
        return make_frame(history, start_ns, end_ns, view, self.latency.isChecked())
