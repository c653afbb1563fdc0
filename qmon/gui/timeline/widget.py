"""The timeline widget and its mouse handling."""

from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QFontMetricsF, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QToolTip, QWidget

from qmon.analysis.run_view import RunView
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import tip
from qmon.gui.timeline.describe import describe
from qmon.gui.timeline.legend import ROW_PX, lay_out_legend
from qmon.gui.timeline.paint import Painting, label_px
from qmon.gui.timeline.scene import Scene
from qmon.gui.timeline.view import View
from qmon.model.trace import NONE

_GRAB_PX = 5
_DRAG_PX = 4


def _rows_of(scene: Scene) -> int:
    return scene.legend_entries[-1].row + 1 if scene.legend_entries else 0


class Timeline(QWidget):
    moved = Signal()  # by the operator
    laid_out = Signal()

    def __init__(self, watched: RunView, theme: Theme) -> None:
        super().__init__()
        self.watched, self.theme, self.view = watched, theme, View()
        self.scene: Scene | None = None
        self._legend_rows = 1  # only grows, so that the lanes do not jump as entries come and go
        self._pressed: QPointF | None = None
        self._dragged, self._cursor = False, NONE
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(320, 150)

    def make_scene(self, width: float, height: float, pixel_ratio: float, legend_rows: int = 1) -> Scene:
        """The legend gets `legend_rows` rows, or more if its entries need them."""
        view, font = self.view, self.font()
        self.watched.need(view.start_ns, view.end_ns)
        history = self.watched.history
        history.viewed = None if view.follows else (view.start_ns, view.end_ns)
        legend_px = legend_rows * ROW_PX + 4
        scene = Scene(history, view, self.theme, width, height, label_px(history, font), legend_px, pixel_ratio)
        scene.legend_entries = lay_out_legend(scene.legend, scene.area.right(), QFontMetricsF(font))
        if (needed := _rows_of(scene)) > legend_rows:
            return self.make_scene(width, height, pixel_ratio, needed)
        return scene

    def paintEvent(self, event: QPaintEvent) -> None:
        self.scene = self.make_scene(self.width(), self.height(), self.devicePixelRatioF(), self._legend_rows)
        self._legend_rows = max(self._legend_rows, _rows_of(self.scene))
        with QPainter(self) as painter:
            Painting(painter, self.scene).paint()
        self.laid_out.emit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._legend_rows = 1

    def set_watched(self, watched: RunView) -> None:
        self.watched = watched
        self.view = View(shows_buffers=self.view.shows_buffers, may_fold=self.view.may_fold)
        self._legend_rows = 1

    def changed(self) -> None:
        self.update()
        self.moved.emit()

    def _cursor_at(self, x: float) -> int:
        xs = [self.scene.x(cursor) for cursor in self.view.cursors_ns] if self.scene else []
        return next((at for at, one in enumerate(xs) if abs(one - x) <= _GRAB_PX), NONE)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.scene is None:
            return
        area, steps, history = self.scene.area, event.angleDelta(), self.watched.history
        if event.position().x() < area.left():
            self.view.scroll_px = max(0, min(self.scene.overflow_px, self.view.scroll_px - steps.y() // 3))
        elif sideways := steps.x() or (steps.y() if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 0):
            self.view.pan(history, -self.view.span_ns * sideways // 1200)
        else:
            share = (event.position().x() - area.left()) / area.width()
            if self.scene.scale.folds and self.view.folds:  # the time under the pointer stays there as the folds open
                self.view.start_ns = self.scene.time_ns(event.position().x()) - round(share * self.view.span_ns)
            self.view.zoom(history, 1.4 ** (-steps.y() / 120), share)
        self.changed()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._pressed, self._dragged, self._cursor = event.position(), False, self._cursor_at(event.position().x())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point, scene = event.position(), self.scene
        if scene is None:
            return
        if self._pressed is None:
            on_cursor = self._cursor_at(point.x()) != NONE
            self.setCursor(Qt.CursorShape.SizeHorCursor if on_cursor else Qt.CursorShape.ArrowCursor)
            QToolTip.showText(
                event.globalPosition().toPoint(),
                tip(describe(scene, point)).replace("<qt>", "<qt style='white-space:pre'>"),
                self,
            )
        elif self._dragged or abs(point.x() - self._pressed.x()) > _DRAG_PX or self._cursor != NONE:
            if self._cursor == NONE:
                share = (self._pressed.x() - point.x()) / scene.area.width()
                self.view.pan(self.watched.history, round(share * scene.span_ns))
            else:
                self.view.cursors_ns[self._cursor] = self._snapped_ns(scene, point)
            self._pressed, self._dragged = point, True
            self.changed()

    def _snapped_ns(self, scene: Scene, point: QPointF) -> int:
        """A cursor that is dragged over a command's edge takes that exact time."""
        bar = scene.bar_at(point)
        edges_ns = [int(bar.row["start"]), int(bar.row["end"])] if bar and bar.kind == "command" else []
        near = [edge for edge in edges_ns if abs(scene.x(edge) - point.x()) <= _GRAB_PX]
        return near[0] if near else scene.time_ns(min(max(point.x(), scene.area.left()), scene.area.right()))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._pressed is not None and not self._dragged and self.scene is not None:
            bar = self.scene.bar_at(event.position())
            self.view.record = NONE if bar is None else bar.record
            if self.view.record != NONE:
                self.view.start_ns, self.view.follows = self.scene.start_ns, False
            self.changed()
        self._pressed = None

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Zoom in on the clicked record's chain, or else on the clicked time."""
        if (scene := self.scene) is None:
            return
        bar = scene.bar_at(event.position())
        rows = [
            one.row
            for one in scene.bars
            if one.kind == "command" and bar and (one is bar or one.record == bar.record != NONE)
        ]
        if rows:
            first_ns = min(
                int(row["start"] if row["call_start"] == NONE else max(row["call_start"], row["queued"]))
                for row in rows
            )
            last_ns = max(int(row["end"]) for row in rows)
            self.view.show(first_ns - (last_ns - first_ns) // 4, last_ns + (last_ns - first_ns) // 4)
        else:
            at_ns = scene.time_ns(event.position().x())
            self.view.show(at_ns - scene.span_ns // 20, at_ns + scene.span_ns // 20)
        self.changed()
