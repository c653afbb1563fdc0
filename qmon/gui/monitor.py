"""The main page: the timeline, with the data beside it and the trends and the log below."""

import time

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QSplitter, QTabWidget, QWidget

from qmon.gui.panels.events import EventsPanel
from qmon.gui.panels.trends import TrendsPanel
from qmon.gui.panels.waits import WaitsPanel
from qmon.gui.theme import Theme
from qmon.gui.timeline.panel import TimelinePanel
from qmon.gui.viewers.signal import SignalPanel
from qmon.gui.widgets import column
from qmon.model.trace import NONE
from qmon.station.views.run_view import RunView

_SLOW_TURN_S = 0.12
_SIGNAL_S = 0.06
_SETTLE_MS = 80


def splitter(orientation: Qt.Orientation, name: str, *parts: tuple[QWidget, int, int]) -> QSplitter:
    """Each part is a widget, its first size, and its share of any more room."""
    result = QSplitter(orientation)
    result.setObjectName(name)
    for at, (widget, _, stretch) in enumerate(parts):
        result.addWidget(widget)
        result.setStretchFactor(at, stretch)
    result.setSizes([size for _, size, _ in parts])
    return result


class Monitor(QWidget):
    def __init__(self, watched: RunView, theme: Theme) -> None:
        super().__init__()
        self.panel, self.signal = TimelinePanel(watched, theme), SignalPanel(theme)
        self.trends, self.events, self.waits = TrendsPanel(), EventsPanel(), WaitsPanel()
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(self.events, "Events")
        self.tabs.addTab(self.waits, "Waits")
        self.tabs.setTabToolTip(0, "Overruns, changes and notes.")
        self.tabs.setTabToolTip(
            1, "Where the time in the timeline's range went, and the selected record's critical path."
        )
        across = Qt.Orientation.Horizontal
        top = splitter(across, "top", (self.panel, 840, 4), (self.signal, 260, 1))
        bottom = splitter(across, "bottom", (self.trends, 700, 2), (self.tabs, 400, 1))
        self.setLayout(column(splitter(Qt.Orientation.Vertical, "rows", (top, 380, 2), (bottom, 230, 1))))
        # The slow panels take turns, so that no frame pays for all of them.
        self._slow = (self._refresh_trends, self._refresh_events, self._refresh_waits, self._refresh_tracks)
        self._turn, self._turn_s, self._signal_s, self._record = 0, 0.0, 0.0, NONE
        self._settle = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._settle.timeout.connect(self._after_move)
        self.panel.timeline.moved.connect(lambda: None if self._settle.isActive() else self._settle.start())
        self.tabs.currentChanged.connect(self._refresh_waits)
        self.trends.range_changed.connect(self._refresh_trends)
        self.trends.picked.connect(self.panel.jump)
        self.events.picked.connect(self.panel.jump)
        self.set_theme(theme)

    @property
    def watched(self) -> RunView:
        return self.panel.timeline.watched

    def set_theme(self, theme: Theme) -> None:
        self._theme = self.panel.timeline.theme = theme
        self.signal.set_theme(theme)
        self.trends.set_theme(theme)
        self.events.reset()
        self.refresh(everything=True)

    def set_watched(self, watched: RunView) -> None:
        self.panel.set_watched(watched)
        self.events.reset()
        history = watched.history
        if history.finished and history.now_ns:
            self.trends.range.setCurrentText("Whole run")
            if watched.focus_ns:
                self.panel.view.show(*watched.focus_ns)
            elif history.observed:
                self.panel.show_all()
        self.refresh(everything=True)

    def refresh(self, everything: bool = False) -> None:
        now_s = time.monotonic()
        self.panel.refresh(at_once=everything)
        if everything or (now_s - self._signal_s > _SIGNAL_S and self.signal.isVisible()):
            self._signal_s = now_s
            self.signal.refresh(self.watched.history)
        if everything:
            for refresh in self._slow:
                refresh()
        elif now_s - self._turn_s > _SLOW_TURN_S:
            self._turn, self._turn_s = self._turn + 1, now_s
            self._slow[self._turn % len(self._slow)]()

    def _after_move(self) -> None:
        if self.panel.view.record not in (self._record, NONE) and self.panel.timeline.underMouse():
            self.tabs.setCurrentWidget(self.waits)
        self._record = self.panel.view.record
        self._refresh_trends()
        self._refresh_waits()

    def _refresh_trends(self) -> None:
        self.trends.refresh(self.watched.history, self.panel.view)

    def _refresh_events(self) -> None:
        self.events.refresh(self.watched.history, self._theme)

    def _refresh_waits(self) -> None:
        if self.tabs.currentWidget() is self.waits:
            self.waits.refresh(self.watched.history, self.panel.view, self._theme)

    def _refresh_tracks(self) -> None:
        self.watched.history.detail.refresh_tracks()
