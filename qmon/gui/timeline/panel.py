"""The timeline with its buttons."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QScrollBar, QWidget

from qmon.analysis.run_view import RunView
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, row, switch, tool
from qmon.gui.timeline.view import View, opening_span_ns
from qmon.gui.timeline.widget import Timeline
from qmon.model.trace import NONE


class TimelinePanel(QWidget):
    def __init__(self, watched: RunView, theme: Theme) -> None:
        super().__init__()
        self.timeline = Timeline(watched, theme)
        self.freeze = switch(
            "Freeze", "Freeze the timeline and the data plots. Acquisition continues (Space).", self.toggle_freeze
        )
        self.cursors = switch(
            "Cursors", "Measure the time between two lines that you can drag (C).", self.toggle_cursors
        )
        self.buffers = switch(
            "Ring",
            "Show the ring: one lane per buffer, or a single lane for a large ring (B).",
            self.toggle_buffers,
        )
        self.folds = switch(
            "Shorten idle",
            "Where chains would be too thin to read, draw the idle time between them short (I).",
            self.toggle_folds,
        )
        self._filled_ns = 0
        self._scroll = QScrollBar(Qt.Orientation.Vertical)
        self._scroll.hide()
        self._scroll.valueChanged.connect(self._scrolled)
        buttons = row(
            tool("Records", "Zoom to a few records, or a few chains of them (Home).", self.fit),
            tool("Whole run", "Zoom out to the whole run (End).", self.show_all),
            tool("−", "Zoom out (−, or the mouse wheel).", lambda: self.zoom(2)),
            tool("+", "Zoom in (+, or the mouse wheel).", lambda: self.zoom(0.5)),
            self.freeze,
            self.cursors,
            self.buffers,
            self.folds,
            None,
            margin=1,
            spacing=4,
        )
        self.setLayout(column(buttons, (row((self.timeline, 1), self._scroll, spacing=0), 1), spacing=3))
        self.timeline.moved.connect(self._show_state)
        self.timeline.laid_out.connect(self._fit_scroll, Qt.ConnectionType.QueuedConnection)
        self._show_state()

    @property
    def view(self) -> View:
        return self.timeline.view

    def set_watched(self, watched: RunView) -> None:
        self.timeline.set_watched(watched)
        self.refresh(at_once=True)
        self.timeline.changed()

    def refresh(self, at_once: bool = False) -> None:
        watched, view = self.timeline.watched, self.view
        if at_once and view.follows:  # make a recording load the rows that align the sweep
            end_ns = watched.history.report.settled_ns
            watched.need(end_ns - 3 * (opening_span_ns(watched.history) or view.span_ns), end_ns)
        fills, now_ns = watched.history.detail.fills.rows, watched.history.now_ns
        open_ns = min(now_ns - 10**8, self._filled_ns)  # rows after this time may be new since the last refresh
        self._filled_ns = int(fills["start"][-1]) if len(fills) else now_ns
        growing = self.timeline.scene is not None and view.end_ns > open_ns and view.start_ns < now_ns
        if view.follow(watched.history, at_once) or at_once or (growing and not view.follows):
            self.timeline.update()

    def _show_state(self) -> None:
        view = self.view
        self.freeze.setChecked(not view.follows)
        self.cursors.setChecked(bool(view.cursors_ns))
        self.buffers.setChecked(view.shows_buffers)
        self.folds.setChecked(view.may_fold)

    def _fit_scroll(self) -> None:
        overflow_px = self.timeline.scene.overflow_px if self.timeline.scene else 0
        self._scroll.setVisible(overflow_px > 0)
        self._scroll.setRange(0, overflow_px)
        self._scroll.setPageStep(self.timeline.height())
        self._scroll.setValue(self.view.scroll_px)

    def _scrolled(self, value: int) -> None:
        if value != self.view.scroll_px:
            self.view.scroll_px = value
            self.timeline.update()

    def toggle_freeze(self) -> None:
        self.view.follows, self.view.record = not self.view.follows, NONE
        self.refresh(at_once=True)
        self.timeline.changed()

    def toggle_cursors(self) -> None:
        view = self.view
        view.cursors_ns = [] if view.cursors_ns else [view.start_ns + view.span_ns * third // 3 for third in (1, 2)]
        self.timeline.changed()

    def toggle_buffers(self) -> None:
        self.view.shows_buffers = not self.view.shows_buffers
        self.timeline.changed()

    def toggle_folds(self) -> None:
        self.view.may_fold = not self.view.may_fold
        self.fit()

    def zoom(self, factor: float) -> None:
        self.view.zoom(self.timeline.watched.history, factor)
        self.timeline.changed()

    def pan(self, share: float) -> None:
        self.view.pan(self.timeline.watched.history, round(share * self.view.span_ns))
        self.timeline.changed()

    def fit(self) -> None:
        view, history = self.view, self.timeline.watched.history
        if not view.follows:
            commands = history.detail.commands
            shown_ns = commands.rows["start"][commands.index(view.start_ns) : commands.index(view.end_ns)]
            view.zoom(history, (view.fitting_span_ns(history, view.end_ns) or view.span_ns) / view.span_ns)
            # A program may spend most of its time starting up, so that the middle of the range is empty.
            if len(shown_ns) and commands.index(view.start_ns) == commands.index(view.end_ns):
                view.start_ns = int(shown_ns[len(shown_ns) // 2]) - view.span_ns // 2
        view.fits, view.whole = True, False
        self.refresh(at_once=True)
        self.timeline.changed()

    def show_all(self) -> None:
        history = self.timeline.watched.history
        follows = self.view.follows and history.finished is None
        self.view.show(0, max(history.now_ns, 10**6))
        self.view.follows, self.view.whole = follows, True
        self.timeline.changed()

    def show_main_part(self) -> None:
        """The whole run, or the main loop of a program that spent most of its time on other things."""
        history = self.timeline.watched.history
        self.show_all()
        if not (history.observed and history.observed.program.loops):
            return
        start_ns, end_ns = history.observed.program.pace.longest_stay_ns
        if 0 < 2 * (end_ns - start_ns) < history.now_ns:
            self.view.show(start_ns, end_ns)
            self.timeline.changed()

    def jump(self, time_ns: int, record: int = NONE) -> None:
        self.view.centre(self.timeline.watched.history, time_ns)
        self.view.record = record
        self.timeline.changed()
