"""The main page: the timeline, the data, the events, the trends and the waits, each in a dockable panel."""

import time

from PySide6.QtCore import QTimer

from qmon.analysis.run_view import RunView
from qmon.client.station import StationClient
from qmon.gui.docks import DockArea
from qmon.gui.panels.events import EventsPanel
from qmon.gui.panels.top import TopPanel
from qmon.gui.panels.waits import WaitsPanel
from qmon.gui.parts.theme import Theme, tab_style
from qmon.gui.timeline.panel import TimelinePanel
from qmon.gui.trends.frame import TrendFrame
from qmon.gui.trends.panel import WHOLE_RUN, TrendsPanel
from qmon.gui.viewers.panels import DataPanels
from qmon.model.trace import NONE

_SLOW_TURN_S = 0.12
_TRENDS_S = 0.2  # the resolution of their data
_SETTLE_MS = 80


class Monitor(DockArea):
    """Keeps the panels that show a run up to date. The window adds its control panels, and then calls `reset`."""

    def __init__(self, watched: RunView, theme: Theme) -> None:
        super().__init__()
        self.panel = TimelinePanel(watched, theme)
        self.trends = TrendsPanel(theme)
        self.events = EventsPanel(theme)
        self.waits = WaitsPanel()
        self.top = TopPanel()
        for name, widget in (
            ("timeline", self.panel),
            ("trends", self.trends),
            ("events", self.events),
            ("waits", self.waits),
            ("top", self.top),
        ):
            self.add_panel(name, widget)
        self.data = DataPanels(self, theme)
        # The slow panels take turns, so that no single frame has to refresh them all.
        self._slow = (self._refresh_events, self._refresh_waits, self._refresh_tracks)
        self._turn, self._turn_s, self._record = 0, 0.0, NONE
        self._trends_s = 0.0
        self._waits_hid_trends = False
        self._settle = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._settle.timeout.connect(self._after_move)
        self.panel.timeline.moved.connect(lambda: None if self._settle.isActive() else self._settle.start())
        self.panel.timeline.moved.connect(self._refresh_data)
        self.docks["waits"].shown.connect(self._refresh_waits)
        self.docks["top"].shown.connect(self._refresh_waits)
        self.top.marked.connect(self._mark)
        self.docks["trends"].shown.connect(self._refresh_trends)
        self.trends.range_changed.connect(self._refresh_trends)
        self.trends.picked.connect(self.panel.jump)
        self.events.picked.connect(self.panel.jump)
        self.set_theme(theme)

    @property
    def watched(self) -> RunView:
        return self.panel.timeline.watched

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.panel.timeline.theme = theme
        self.data.set_theme(theme)
        self.trends.set_theme(theme)
        self.events.set_theme(theme)
        self.set_tab_style(tab_style(theme))
        self.refresh(everything=True)

    def set_watched(self, watched: RunView) -> None:
        self.panel.set_watched(watched)
        self.events.reset()
        history = watched.history
        self.set_available("trends", history.observed is None)  # another program's trace has no trend data
        if history.finished and history.now_ns:
            self.trends.range.setCurrentText(WHOLE_RUN)
            if watched.focus_ns:
                self.panel.view.show(*watched.focus_ns)
            elif not isinstance(watched, StationClient):
                self.panel.show_main_part()
        self.refresh(everything=True)

    def refresh(self, everything: bool = False) -> None:
        """Floating panels are refreshed even while another page is in front."""
        if not (everything or any(dock.is_on_screen for dock in self.docks.values())):
            return
        now_s = time.monotonic()
        self.panel.refresh(at_once=everything)
        self._refresh_data(everything)
        if everything:
            for refresh in (self._refresh_trends, *self._slow):
                refresh()
        elif now_s - self._trends_s > _TRENDS_S and self._trends_s <= self._turn_s:  # or slow frames leave no turn
            self._refresh_trends()
        elif now_s - self._turn_s > _SLOW_TURN_S:
            self._turn, self._turn_s = self._turn + 1, now_s
            self._slow[self._turn % len(self._slow)]()

    def _after_move(self) -> None:
        """Waits shows the path of a record that was clicked, and gives the place back to the trends afterwards."""
        record = self.panel.view.record
        if record not in (self._record, NONE) and self.panel.timeline.underMouse():
            was_on_screen = self.docks["trends"].is_on_screen
            self.docks["waits"].raise_()
            self._waits_hid_trends |= was_on_screen
        elif record == NONE and self._waits_hid_trends:
            self._waits_hid_trends = False
            self.docks["trends"].raise_()
        self._record = self.panel.view.record
        self._refresh_trends()
        self._refresh_waits()

    def _refresh_data(self, at_once: bool = False) -> None:
        self.data.refresh(self.watched.history, not self.panel.view.follows, at_once)

    def trend_frame(self, reaches_view: bool = False) -> TrendFrame:
        return self.trends.frame(self.watched.history, self.panel.view, reaches_view)

    def _refresh_trends(self) -> None:
        """The trends go on while the timeline is frozen, so that no overrun passes unseen."""
        self._trends_s = time.monotonic()
        if self.docks["trends"].is_on_screen:
            self.trends.canvas.show_frame(self.trend_frame())

    def _refresh_events(self) -> None:
        self.events.refresh(self.watched.history)

    def _mark(self, stages: frozenset[int]) -> None:
        self.panel.view.marked = stages
        self.panel.timeline.changed()

    def _refresh_waits(self) -> None:
        view = self.panel.view
        self.watched.need(view.start_ns, view.end_ns)  # the timeline may not have been painted yet
        if self.docks["top"].is_on_screen:
            self.top.refresh(self.watched.history, view)
        if self.docks["waits"].is_on_screen:
            self.waits.refresh(self.watched.history, self.panel.view, self.theme)

    def _refresh_tracks(self) -> None:
        self.watched.history.detail.refresh_tracks()
