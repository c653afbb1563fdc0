"""Placing the labels of a spectrum's peaks."""

import pyqtgraph as pg
from PySide6.QtCore import QMarginsF, QPointF, QRectF, QSizeF

_MARKER = QRectF(-4, -4, 8, 8)
_LABEL_MARGINS = QMarginsF(2, 5, 2, 5)  # the blank border of a text
_LABEL_GAP_PX = 6
_BELOW = QPointF(0, 36)


def _room_beside(marker: QPointF, size: QSizeF, plot: QRectF, taken: list[QRectF]) -> QRectF | None:
    """Find a place for a label that covers no peak or other label: right, left, or else above."""
    width, height = size.width(), size.height()
    centred = min(max(plot.left(), marker.x() - width / 2), plot.right() - width)
    corners = (
        (marker.x() + _LABEL_GAP_PX, marker.y() - height / 2),
        (marker.x() - _LABEL_GAP_PX - width, marker.y() - height / 2),
        (centred, marker.y() - _LABEL_GAP_PX - height),
    )
    rooms = (QRectF(x, max(plot.top(), y), width, height) for x, y in corners)
    inside = plot.adjusted(-1, -1, 1, 1)
    return next((one for one in rooms if inside.contains(one) and not any(map(one.intersects, taken))), None)


def label_peaks(box: pg.ViewBox, texts: list[pg.TextItem], places: list[QPointF], words: list[str]) -> None:
    """The highest peak comes first. A label for which there is no room is hidden."""
    box.update()  # a moved label does not erase its previous position
    tips = [box.mapViewToScene(place) for place in places]
    taken = [_MARKER.translated(one) for one in tips]
    taken += [QRectF(one.x() - 1, one.y(), 2, box.height()) for one in tips]  # the peaks themselves
    for text in texts:
        text.hide()
    for text, label, marker in zip(texts, words, tips, strict=False):
        text.setPlainText(label)
        size = text.textItem.boundingRect().marginsRemoved(_LABEL_MARGINS).size()
        room = _room_beside(marker, size, box.sceneBoundingRect(), taken)
        if room is None and text is texts[0]:  # the highest peak is labelled even over the curve
            room = _room_beside(marker + _BELOW, size, box.sceneBoundingRect(), [])
        if room:
            text.setPos(box.mapSceneToView(room.center()))
            text.show()
            taken.append(room)
