"""What all viewers have: a row of controls, a canvas, a readout, and a line that says what is shown."""

import time
from dataclasses import replace
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QMenu, QSpinBox, QToolButton, QWidget
from superqt import QFlowLayout

from qmon.analysis.history.lines import Coverage
from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, label, row, tip, tool, yielding
from qmon.gui.viewers.axes import Plot
from qmon.gui.viewers.levels import Levels
from qmon.model.results.tiles import MAX_PIXELS, Crop

_HINT = "Wheel zooms · drag pans · double click shows all"


class Viewer(QWidget):
    """Draws one subject. `DataPanels` gives it snapshots, and asks it which crop the engine should send."""

    crop_changed = Signal()
    edited = Signal(str, str)  # an option and its text
    refused = Signal(str)
    saved = Signal()
    copied = Signal()

    interval_s = 0.11  # the least time between two pictures; drawing more often would slow the timeline

    def __init__(self, subject: Subject, levels: str, zooms: tuple[bool, bool]) -> None:
        super().__init__()
        self.subject, self.snapshot, self.frozen = subject, Snapshot(), False
        self.coverage = Coverage()
        self.pointer: QPointF | None = None  # in the scene
        self.theme: Theme
        self._drawn_s = 0.0
        self.canvas = pg.GraphicsLayoutWidget()
        self.canvas.ci.setContentsMargins(4, 8, 8, 6)
        self.canvas.ci.setSpacing(2)
        self.canvas.setMinimumSize(280, 140)
        self.canvas.viewport().setCursor(Qt.CursorShape.CrossCursor)
        self.plot = Plot(self.font(), zooms)
        self.canvas.addItem(self.plot, 0, 0)
        self.plane = QSpinBox(prefix=f"{subject.plane_name.capitalize()} ", maximum=subject.planes - 1)
        self.plane.setToolTip(tip(f"Which {subject.plane_name} is shown."))
        guard_wheel(self.plane)
        self.levels = Levels(levels)
        self.readout, self.status = yielding(label(_HINT)), yielding(label(faint=True, wraps=True))
        self.status.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._status_lines = 1
        self._controls = QFlowLayout()
        self._controls.setContentsMargins(0, 0, 0, 0)
        self._controls.setHorizontalSpacing(6)
        self._controls.setVerticalSpacing(2)
        export = QToolButton(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        export.setText("Export ")
        export.setToolTip(tip("This plot alone, with its caption."))
        export.setMenu(menu := QMenu(export))
        menu.addAction("Save as PNG, SVG or PDF…", self.saved.emit)
        menu.addAction("Copy", self.copied.emit)
        scaling = row((self.levels, 1), tool("Fit", "Zoom out to all of it.", self.show_all), export, spacing=4)
        self.setLayout(
            column(self._controls, scaling, (self.canvas, 1), self.readout, self.status, margin=2, spacing=2)
        )
        self.plane.valueChanged.connect(self.reframe)
        self.levels.changed.connect(self.redraw)
        self.levels.refused.connect(self.refused)
        self.plot.vb.double_clicked.connect(self.show_all)
        self.canvas.scene().sigMouseMoved.connect(self.point_at)

    def add_controls(self, *controls: QWidget) -> None:
        for control in (self.plane, *controls) if self.subject.planes > 1 else controls:
            control.setFixedHeight(self.levels.low.sizeHint().height())
            self._controls.addWidget(control)

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.canvas.setBackground(theme.base)
        self.plot.set_theme(theme)

    def set_subject(self, subject: Subject) -> None:
        """The same result in another run, or with other sizes."""
        is_other = subject != self.subject
        self.subject, self.snapshot, self.coverage = subject, Snapshot(), Coverage()
        if is_other:
            self.show_all()

    def set_editable(self, editable: bool) -> None:
        """Whether there is a run whose settings its controls could change."""

    def show_snapshot(self, snapshot: Snapshot, frozen: bool, at_once: bool) -> None:
        changed = frozen != self.frozen
        if frozen and changed and self.snapshot.previews:  # hold the very record that is on screen
            snapshot = self.snapshot
        elif frozen and self.snapshot.previews:
            snapshot = replace(self.snapshot, repeats=snapshot.repeats)
        now_s = time.monotonic()
        if changed or at_once or now_s - self._drawn_s >= self.interval_s:
            is_new = _identity(snapshot) != _identity(self.snapshot)
            self.snapshot, self.frozen = snapshot, frozen
            if is_new or changed:
                self._drawn_s = now_s
                self.redraw()

    def crop(self) -> Crop:
        """What it needs of a large result."""
        return Crop(self.subject.result)

    def framed(self, first: tuple[int, int], end: tuple[int, int], saturation: float | None = None) -> Crop:
        box, ratio = self.plot.vb, self.devicePixelRatioF()
        height, width = (min(MAX_PIXELS, max(64, round(one * ratio))) for one in (box.height(), box.width()))
        record = self.snapshot.previews[-1].record if self.frozen and self.snapshot.previews else None
        return Crop(self.subject.result, self.plane.value(), first, end, (height, width), saturation, record)

    def reframe(self) -> None:
        self.crop_changed.emit()
        self.redraw()

    def redraw(self) -> None:
        if not self.snapshot.previews:
            self.status.setText("No result yet")
            return
        self.draw()
        self._show_readout()
        text = " · ".join(filter(None, ["Frozen" * self.frozen, *self.describe()]))
        if text != self.status.text():
            self.status.setText(text)
            self.status.setToolTip(tip(text))
            self._fit_status()

    def _fit_status(self) -> None:
        """Once it has needed a second line it keeps that, so that the plot does not jump as the words change."""
        metrics = self.status.fontMetrics()
        if metrics.horizontalAdvance(self.status.text()) > self.status.width() and self.isVisible():
            self._status_lines = 2
        self.status.setFixedHeight(self._status_lines * metrics.lineSpacing())

    def resizeEvent(self, event: QResizeEvent) -> None:
        if event.size().width() != event.oldSize().width():
            self._status_lines = 1
            self._fit_status()

    def point_at(self, pointer: QPointF | None) -> None:
        self.pointer = pointer
        self._show_readout()

    def pointed(self, plot: Any) -> QPointF | None:
        if self.pointer is None or not plot.isVisible() or not plot.vb.sceneBoundingRect().contains(self.pointer):
            return None
        point: QPointF = plot.vb.mapSceneToView(self.pointer)
        return point

    def _show_readout(self) -> None:
        self.readout.setText((self.snapshot.previews and self.read()) or _HINT)

    def leaveEvent(self, event: QEvent) -> None:
        self.point_at(None)

    def draw(self) -> None:
        raise NotImplementedError

    def read(self) -> str:
        """What lies under the pointer."""
        raise NotImplementedError

    def describe(self) -> list[str]:
        """What is on screen, for the line beneath it and for its caption."""
        raise NotImplementedError

    def show_all(self) -> None:
        raise NotImplementedError


def _identity(snapshot: Snapshot) -> list[int]:
    return [id(one) for one in (*snapshot.previews[-1:], *snapshot.repeats[-1:])]
