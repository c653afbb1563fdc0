"""The base of all data viewers: a row of controls, a canvas, a readout and a status line."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QMenu, QSpinBox, QWidget
from superqt import QFlowLayout

from qmon.analysis.history.lines import Coverage
from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, holding, label, row, sized, tip, tool, yielding
from qmon.gui.viewers.axes import Plot
from qmon.gui.viewers.levels import Levels
from qmon.gui.viewers.values import value_formats
from qmon.model.messages import Setup
from qmon.model.results.tiles import MAX_PIXELS, Array, Crop
from qmon.model.settings import Settings

_MARGIN_PX = 2


class Viewer(QWidget):
    """Draws one subject. `DataPanels` gives it snapshots, and asks it which crop the engine should send."""

    crop_changed = Signal()
    edited = Signal(str, str)  # an option and its text
    tuned = Signal(str)  # the tuning parameter, as the text of `param`
    refused = Signal(str)
    keep_wanted = Signal(str)  # a formula for Save data
    saved = Signal()
    copied = Signal()

    always_reads = False  # whether there is a readout even without the pointer
    interval_s = 0.11  # the minimum time between redraws; drawing more often would slow the timeline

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
        self.warning = pg.TextItem(anchor=(0.5, 0.5))
        self.warning.setFont(sized(self.font(), 1, bold=True))
        self.warning.setParentItem(self.plot.vb)
        self.plane = QSpinBox(prefix=f"{subject.plane_name.capitalize()} ", maximum=subject.planes - 1)
        self.plane.setToolTip(tip(f"Which {subject.plane_name} is shown."))
        guard_wheel(self.plane)
        self._unused = QWidget(self)
        self._unused.hide()
        self.own(self.plane)
        self.levels = Levels(levels)
        self.readout, self.status = yielding(label(wraps=True)), yielding(label(faint=True, wraps=True))
        for text in (self.readout, self.status):
            text.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.readout.hide()
        self._status_lines = 1
        self._lay_out()
        self.plane.valueChanged.connect(self.reframe)
        self.levels.changed.connect(self.redraw)
        self.levels.refused.connect(self.refused)
        self.plot.vb.double_clicked.connect(self.show_all)
        self.canvas.scene().sigMouseMoved.connect(self.point_at)

    def _lay_out(self) -> None:
        self._main_controls = row()
        self._display_controls = QFlowLayout()
        self._display_controls.setContentsMargins(0, 0, 0, 0)
        self._display_controls.setHorizontalSpacing(8)
        self._display_controls.setVerticalSpacing(2)
        self.display_options = holding(column(self._display_controls, self.levels, margin=2, spacing=2))
        self.display_options.hide()
        self.display = tool(
            "Display",
            "Show or hide the display options, such as the range and the colours.",
            lambda: self.display_options.setVisible(self.display.isChecked()),
        )
        self.display.setCheckable(True)
        fit = tool("Fit", "Show all the data (double-click the plot). Scroll to zoom, and drag to pan.", self.show_all)
        export = tool("Export…", "Save or copy this plot, with its caption.", lambda: self._offer_export(export))
        buttons = row(self._main_controls, None, self.display, fit, export, spacing=4)
        parts = (buttons, self.display_options, (self.canvas, 1), self.readout, self.status)
        self.setLayout(column(*parts, margin=_MARGIN_PX, spacing=3))

    def _offer_export(self, button: QWidget) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        *formats, last = "PNG", "SVG", "PDF", *value_formats(self.subject)
        menu.addAction(f"Save as {', '.join(formats)} or {last}…", self.saved.emit)
        menu.addAction("Copy", self.copied.emit)
        menu.popup(button.mapToGlobal(button.rect().bottomLeft()))

    def own(self, *controls: QWidget) -> None:
        """For controls that may never be laid out. With no parent, their connections would keep the viewer for ever."""
        for control in controls:
            control.setParent(self._unused)

    def add_controls(self, main: Sequence[QWidget], display: Sequence[QWidget] = ()) -> None:
        """The `main` controls are always shown, and the others when Display is pressed."""
        for control in (self.plane, *main) if self.subject.planes > 1 else main:
            self._main_controls.addWidget(control)
        for control in display:
            control.setFixedHeight(self.levels.low.sizeHint().height())
            self._display_controls.addWidget(control)

    def add_main_control(self, control: QWidget) -> None:
        self._main_controls.insertWidget(0, control)

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.canvas.setBackground(theme.base)
        self.plot.set_theme(theme)
        self.warning.setColor(theme.text)

    def set_subject(self, subject: Subject) -> None:
        """Show the same result from another run, or with another shape."""
        is_other = subject != self.subject
        self.subject, self.snapshot, self.coverage = subject, Snapshot(), Coverage()
        if is_other:
            self.show_all()

    def set_editable(self, editable: bool) -> None:
        """Enable the controls that change the run's settings."""

    def show_settings(self, settings: Settings, setup: Setup) -> None:
        """Show the settings that this viewer edits. They may be ahead of those in `setup`."""

    def warn_if_empty(self, values: Array) -> None:
        """Explain a plot that is empty. Integers that are read as floats give NaN and huge values."""
        self.warning.setVisible(not np.isfinite(values).any())
        if self.warning.isVisible():
            form = self.subject.format
            text = "Every value is NaN or infinite."
            if form.component.kind == "f":
                text += f"\nThe input is read as {form.dtype}.\nCheck its sample type (--dtype)."
            self.warning.setPlainText(text)
            self.warning.setPos(self.plot.vb.rect().center())

    def show_snapshot(self, snapshot: Snapshot, frozen: bool, at_once: bool) -> None:
        changed = frozen != self.frozen
        if frozen and changed and self.snapshot.previews:  # keep the record that is on screen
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
        """The part of a large result that this viewer needs."""
        return Crop(self.subject.result)

    def crops(self) -> list[Crop]:
        """For a small result, a crop only asks for more frequent previews."""
        return [self.crop() if self.subject.is_large else Crop(self.subject.result)]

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
            self._fit_status()

    def _fit_status(self) -> None:
        """Once the status has needed a second line, keep it, so that the plot does not jump as the text changes."""
        metrics = self.status.fontMetrics()
        needed_px = max(metrics.horizontalAdvance(text.text()) for text in (self.status, self.readout))
        if needed_px > self.contentsRect().width() - 2 * _MARGIN_PX and self.isVisible():
            self._status_lines = 2
        for text in (self.readout, self.status):
            text.setFixedHeight(self._status_lines * metrics.lineSpacing())

    def resizeEvent(self, event: QResizeEvent) -> None:
        if event.size().width() != event.oldSize().width():
            self._status_lines = 1
            self._fit_status()

    def point_at(self, pointer: QPointF | None) -> None:
        self.pointer = pointer
        self._show_readout()
        self._fit_status()

    def pointed(self, plot: Any) -> QPointF | None:
        if self.pointer is None or not plot.isVisible() or not plot.vb.sceneBoundingRect().contains(self.pointer):
            return None
        point: QPointF = plot.vb.mapSceneToView(self.pointer)
        return point

    def _show_readout(self) -> None:
        """While the pointer is on the plot, the value under it replaces the status line."""
        self.readout.setText(text := self.read() if self.snapshot.previews else "")
        self.status.setVisible(not text or self.always_reads)
        self.readout.setVisible(bool(text))

    def leaveEvent(self, event: QEvent) -> None:
        self.point_at(None)

    def draw(self) -> None:
        raise NotImplementedError

    def read(self) -> str:
        """The value under the pointer."""
        raise NotImplementedError

    def describe(self) -> list[str]:
        """Describe what is shown, for the status line and the caption."""
        raise NotImplementedError

    @property
    def coverage_words(self) -> str:
        """An accumulated result holds every record, however seldom it is drawn."""
        return "accumulated since the last reset" if self.subject.info.is_accumulated else str(self.coverage)

    def show_all(self) -> None:
        raise NotImplementedError


def nonfinite_words(values: Array) -> str:
    finite = np.isfinite(values)
    return "" if finite.all() else f"NaN or infinite in {'part' if finite.any() else 'all'} of it"


def _identity(snapshot: Snapshot) -> list[int]:
    return [id(one) for one in (*snapshot.previews[-1:], *snapshot.repeats[-1:])]
