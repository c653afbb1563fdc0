"""A picture of one plot, with a caption for a logbook."""

from datetime import datetime
from typing import TYPE_CHECKING

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from qmon.analysis.caption import describe_run, note_lines
from qmon.analysis.history.history import History
from qmon.gui.export import Picture
from qmon.gui.parts.theme import colour

if TYPE_CHECKING:
    from qmon.gui.viewers.base import Viewer


def plot_caption(viewer: "Viewer", history: History, note: str) -> list[str]:
    subject, previews = viewer.subject, viewer.snapshot.previews
    time_ns = (previews[-1].time_ns or 0) if previews else 0
    when = f"{time_ns / 1e9:.3f} s after the start"
    if history.wall_time_s is not None:
        when = datetime.fromtimestamp(history.wall_time_s + time_ns / 1e9).astimezone().isoformat(" ", "milliseconds")
    what = f"{subject.info.name}, {' × '.join(f'{size:,}' for size in subject.info.shape) or 'a scalar'}"
    if subject.planes > 1 and viewer.plane.isEnabled():
        what += f", {subject.plane_name} {viewer.plane.value()}"
    shown = " · ".join(filter(None, [what, when, *viewer.describe()]))
    return [*describe_run(history, time_ns), shown, *note_lines(note)]


def plot_picture(viewer: "Viewer", history: History, note: str) -> Picture:
    """Curves, axes and text are vectors in SVG and PDF."""
    canvas = viewer.canvas
    viewer.point_at(None)

    def draw(painter: QPainter) -> None:
        room = QRectF(canvas.viewport().rect())
        painter.fillRect(room, colour(viewer.theme.base))
        canvas.scene().render(painter, room, canvas.mapToScene(canvas.viewport().rect()).boundingRect())

    return Picture(canvas.viewport().size(), draw, plot_caption(viewer, history, note), viewer.theme, viewer)
