"""Pictures of the main window and of its timeline, with captions that describe the time shown."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime

from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStackedWidget

from qmon.analysis.caption import caption
from qmon.gui.export import Picture, timeline_picture, widget_picture
from qmon.gui.monitor import Monitor
from qmon.gui.trends.frame import TrendFrame


@dataclass
class WindowPictures:
    """`showing_past` makes the window's status and controls describe the time on the timeline while it is entered."""

    pages: QStackedWidget
    monitor: Monitor
    showing_past: Callable[[], AbstractContextManager[None]]

    @property
    def shows_monitor(self) -> bool:
        return self.pages.currentWidget() is self.monitor

    @property
    def has_trends(self) -> bool:
        return self.shows_monitor and self.monitor.docks["trends"].is_available

    def of_timeline(self, with_trends: bool) -> Picture:
        if not self.shows_monitor:
            return self._of_page()
        frame = None
        if with_trends and self.has_trends:
            frame = self.monitor.trend_frame(reaches_view=True)
        return timeline_picture(self.monitor.panel.timeline, self._caption(frame), frame)

    def of_window(self) -> Picture:
        if not self.shows_monitor:
            return self._of_page()
        words = self._caption(self.monitor.trend_frame() if self.monitor.docks["trends"].is_on_screen else None)
        current = widget_picture(self.pages.window(), words, self.monitor.theme)

        def draw(painter: QPainter) -> None:
            with self.showing_past():
                current.draw(painter)

        return replace(current, draw=draw)

    def _of_page(self) -> Picture:
        now = datetime.now().astimezone()
        return widget_picture(self.pages, [f"qmon, {now:%Y-%m-%d %H:%M:%S %z}"], self.monitor.theme)

    def _caption(self, frame: TrendFrame | None) -> list[str]:
        view = self.monitor.panel.view
        trends_ns = None
        if frame:
            trends_ns = (frame.start_ns, min(frame.end_ns, frame.history.now_ns))
        return caption(self.monitor.watched.history, view.start_ns, view.end_ns, trends_ns=trends_ns)
