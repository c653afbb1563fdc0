"""The small timeline under the selected check of the Doctor page."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from qmon.experiments.doctor.examination import Bar
from qmon.gui.pages.base import ExperimentPage
from qmon.model.units import format_ns

_ROOMY_LANES = 8  # more lanes than this get no space between them


class EvidenceTimeline(QWidget):
    def __init__(self, page: ExperimentPage) -> None:
        super().__init__(visible=False)
        self._page = page
        self._bars: tuple[Bar, ...] = ()

    def show_bars(self, bars: tuple[Bar, ...]) -> None:
        self._bars = bars
        self._lanes = list(dict.fromkeys(bar.lane for bar in bars))
        self._lane_px = self.fontMetrics().height() + (10 if len(self._lanes) <= _ROOMY_LANES else 0)
        self.setVisible(bool(bars))
        self.setFixedHeight(self._lane_px * (len(self._lanes) + 1) + 8)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._bars:
            return
        theme, metrics, lane_px = self._page.theme, self.fontMetrics(), self._lane_px
        colours = {kind: shades[0] for kind, shades in theme.stages.items()} | {"other": theme.faint}
        colours |= {"host": colours["other"], "wait": theme.record}
        left = max(map(metrics.horizontalAdvance, self._lanes)) + 14
        width = self.width() - left - 8
        length_ns = max(1, *(bar.end_ns for bar in self._bars))
        middle = Qt.AlignmentFlag.AlignVCenter
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.base))
            painter.setPen(QColor(theme.text))
            for at, lane in enumerate(self._lanes):
                painter.drawText(QRectF(6, 4 + at * lane_px, left, lane_px), middle, lane)
            ruler = QRectF(left, 4 + len(self._lanes) * lane_px, width, lane_px)
            painter.drawText(ruler, middle, "0")
            painter.drawText(ruler, middle | Qt.AlignmentFlag.AlignRight, format_ns(length_ns))
            for bar in self._bars:
                top = 5 + self._lanes.index(bar.lane) * lane_px
                bar_px = max(2, (bar.end_ns - bar.start_ns) * width / length_ns - 1)
                rect = QRectF(left + bar.start_ns * width / length_ns, top, bar_px, lane_px - 2)
                painter.fillRect(rect, QColor(colours[bar.kind]))
                label_px, text_area = metrics.horizontalAdvance(bar.label) + 4, rect.adjusted(0, -3, 0, 3)
                if label_px < rect.width():
                    painter.setPen(QColor(theme.on_colour))
                    painter.drawText(text_area, Qt.AlignmentFlag.AlignCenter, bar.label)
                elif bar.is_last_of(self._bars) and rect.right() + label_px < self.width():
                    painter.setPen(QColor(theme.text))
                    painter.drawText(text_area.adjusted(bar_px + 4, 0, label_px + 4, 0), middle, bar.label)
