"""Pictures with a caption, as files or for the clipboard."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from PySide6.QtCore import QBuffer, QMarginsF, QPoint, QRect, QRectF, QSize, QSizeF, Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontMetricsF,
    QImage,
    QPageSize,
    QPaintDevice,
    QPaintEngine,
    QPainter,
    QPdfWriter,
    QPicture,
)
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from qmon.gui.panels.status_strip import StatusStrip
from qmon.gui.parts.theme import Theme
from qmon.gui.timeline.paint import Painting
from qmon.gui.timeline.widget import Timeline
from qmon.gui.trends.frame import TrendFrame
from qmon.gui.trends.paint import TrendLayout, TrendPainting
from qmon.ipc.pictures import PICTURE_SUFFIXES
from qmon.model.errors import BadInput
from qmon.storage.files import replacing

_SCALE = 2
_MARGIN_PX = 8
_MIN_TIMELINE_WIDTH_PX = 1100
_TREND_PX = 125  # the height of each plot
_MAX_HEIGHT_PX = 2000
_WRAPPED = Qt.TextFlag.TextWordWrap | Qt.AlignmentFlag.AlignLeft


@dataclass(frozen=True, slots=True)
class Picture:
    size: QSize
    draw: Callable[[QPainter], None]
    caption: list[str]
    theme: Theme
    widget: QWidget

    def _lines(self) -> list[tuple[QRectF, QFont, str]]:
        lines, y = [], float(self.size.height() + _MARGIN_PX)
        for at, text in enumerate(self.caption):
            font = QFont(self.widget.font())
            font.setBold(at == 0)
            font.setPixelSize(round(font.pointSizeF() * self.widget.logicalDpiY() / 72))
            room = QRectF(_MARGIN_PX, y, self.size.width() - 2 * _MARGIN_PX, _MAX_HEIGHT_PX)
            room.setHeight(QFontMetricsF(font).boundingRect(room.adjusted(0, 0, -20, 0), _WRAPPED, text).height() + 2)
            lines.append((room, font, text))
            y = room.bottom()
        return lines

    @property
    def whole(self) -> QSize:
        lines = self._lines()
        return QSize(self.size.width(), round(lines[-1][0].bottom()) + _MARGIN_PX) if lines else self.size

    def paint_on(self, device: QPaintDevice) -> None:
        with QPainter() as painter:
            if not painter.begin(device):
                raise OSError("the file cannot be opened")
            painter.setFont(self.widget.font())
            painter.fillRect(QRect(QPoint(), self.whole), QColor(self.theme.window))
            self.draw(painter)
            painter.setPen(QColor(self.theme.text))
            for room, font, text in self._lines():
                painter.setFont(font)
                painter.drawText(room, _WRAPPED, text)

    def image(self) -> QImage:
        image = QImage(self.whole * _SCALE, QImage.Format.Format_RGB32)
        image.setDevicePixelRatio(_SCALE)
        self.paint_on(image)
        image.setDevicePixelRatio(1)
        image.setText("Description", "\n".join(self.caption))
        return image

    def still(self) -> "Picture":
        """The picture as it is now, however its widget changes before it is saved."""
        bitmap, vectors = replace(self, caption=[]).image(), QPicture()
        with QPainter(vectors) as recorder:
            recorder.setFont(self.widget.font())
            self.draw(recorder)

        def draw(painter: QPainter) -> None:
            if painter.paintEngine().type() == QPaintEngine.Type.Raster:
                painter.drawImage(QRect(QPoint(), self.size), bitmap)
            else:
                painter.drawPicture(QPoint(), vectors)

        return replace(self, draw=draw)

    def save(self, path: Path, image: QImage | None = None) -> None:
        """If `image` is given, a PNG can be saved on any thread."""
        if (suffix := path.suffix.lower()) not in PICTURE_SUFFIXES:
            raise BadInput(f"{path.name} is not a supported picture format. End the name with .png, .svg or .pdf.")
        buffer = QBuffer()  # Qt cannot open a file whose name is not UTF-8
        buffer.open(QBuffer.OpenModeFlag.WriteOnly)
        with replacing(path) as scratch:
            if suffix == ".png":
                if not (image or self.image()).save(buffer, "PNG", 80):  # type: ignore[call-overload]
                    raise OSError("the picture could not be written")
            elif suffix == ".svg":
                svg = QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)  # the default version cannot clip
                svg.setOutputDevice(buffer)
                svg.setSize(self.whole)
                svg.setViewBox(QRect(QPoint(), self.whole))
                svg.setResolution(self.widget.logicalDpiY())
                svg.setTitle("qmon")
                svg.setDescription("")
                self.paint_on(svg)
                del svg
            else:
                pdf = QPdfWriter(buffer)
                pdf.setResolution(self.widget.logicalDpiY())
                pdf.setPageSize(
                    QPageSize(
                        QSizeF(self.whole) * 72 / pdf.resolution(),
                        QPageSize.Unit.Point,
                        "",
                        QPageSize.SizeMatchPolicy.ExactMatch,
                    )
                )
                pdf.setPageMargins(QMarginsF())
                self.paint_on(pdf)
                del pdf
            scratch.write_bytes(buffer.data().data())


def trends_picture(frame: TrendFrame, caption: list[str], timeline: Timeline) -> Picture:
    """As wide as a picture of the timeline, and in its font and theme."""
    size = QSize(max(timeline.width(), _MIN_TIMELINE_WIDTH_PX), _TREND_PX * len(frame.trends))
    layout = TrendLayout(frame, QSizeF(size), timeline.font())
    theme = timeline.theme
    return Picture(size, lambda painter: TrendPainting(painter, layout, theme).paint(), caption, theme, timeline)


def timeline_picture(timeline: Timeline, caption: list[str], trends: TrendFrame | None = None) -> Picture:
    width = max(timeline.width(), _MIN_TIMELINE_WIDTH_PX)
    height = timeline.height()
    height = min(_MAX_HEIGHT_PX, height + timeline.make_scene(width, height, 1).overflow_px)
    scene = timeline.make_scene(width, height, _SCALE)
    below = trends and trends_picture(trends, [], timeline)

    def draw(painter: QPainter) -> None:
        Painting(painter, scene).paint()
        if below:
            painter.translate(0, height + _MARGIN_PX)
            below.draw(painter)
            painter.translate(0, -height - _MARGIN_PX)

    size = QSize(width, height + _MARGIN_PX + below.size.height() if below else height)
    return Picture(size, draw, caption, timeline.theme, timeline)


def widget_picture(widget: QWidget, caption: list[str], theme: Theme) -> Picture:
    def draw(painter: QPainter) -> None:
        if painter.paintEngine().type() == QPaintEngine.Type.Raster:
            QWidget.render(widget, painter, QPoint())
            return
        # Qt's widgets overpaint one another in a vector file, so only status and timelines are drawn as vectors.
        painter.drawImage(widget.rect(), Picture(widget.size(), draw, [], theme, widget).image())
        words = [label for strip in widget.findChildren(StatusStrip) for label in (strip.state, strip.source)]
        for part in (*words, *widget.findChildren(Timeline)):
            if part.isVisible():
                painter.save()
                painter.translate(part.mapTo(widget, QPoint()))
                if isinstance(part, Timeline):
                    Painting(painter, part.make_scene(part.width(), part.height(), _SCALE)).paint()
                else:
                    part.render(painter, QPoint())
                painter.restore()

    return Picture(widget.size(), draw, caption, theme, widget)
