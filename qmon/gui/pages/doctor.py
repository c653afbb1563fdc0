"""The doctor's page: its verdicts on the left, and the evidence for the chosen one on the right."""

import html
from collections.abc import Callable

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QHeaderView, QTextBrowser, QTreeWidget, QTreeWidgetItem, QWidget

from qmon.experiments.doctor.doctor import run_doctor
from qmon.experiments.doctor.examination import Bar, Check, Examination
from qmon.experiments.doctor.report import to_html
from qmon.experiments.job import Job
from qmon.gui.controller import Controller
from qmon.gui.dialogs.save import name_to_save
from qmon.gui.pages.base import ExperimentPage
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import button, column, row
from qmon.model.errors import QmonError
from qmon.model.units import format_ns
from qmon.storage.files import replacing

_PURPOSE = "Measures what the driver really does, whatever it advertises. It takes under half a minute."
_LANE_PX = 22


class _Evidence(QWidget):
    def __init__(self, page: ExperimentPage) -> None:
        super().__init__(visible=False)
        self._page = page
        self._bars: tuple[Bar, ...] = ()

    def show_bars(self, bars: tuple[Bar, ...]) -> None:
        self._bars, self._lanes = bars, list(dict.fromkeys(bar.lane for bar in bars))
        self._lane_px = min(_LANE_PX, max(13, 230 // max(1, len(self._lanes))))
        self.setVisible(bool(bars))
        self.setFixedHeight(self._lane_px * len(self._lanes) + _LANE_PX + 6)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, metrics, lane_px = self._page.theme, self.fontMetrics(), self._lane_px
        colours = {kind: one[0] for kind, one in theme.stages.items()} | {
            "host": theme.activities["take"],
            "wait": theme.faint,
        }
        left, length_ns = (
            max(map(metrics.horizontalAdvance, self._lanes)) + 14,
            max(1, *(bar.end_ns for bar in self._bars)),
        )
        px_per_ns, middle = (self.width() - left - 8) / length_ns, Qt.AlignmentFlag.AlignVCenter
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.base))
            painter.setPen(QColor(theme.text))
            for at, lane in enumerate(self._lanes):
                painter.drawText(QRectF(6, 4 + at * lane_px, left, lane_px), middle, lane)
            ruler = QRectF(left, self.height() - _LANE_PX, self.width() - left - 8, _LANE_PX)
            painter.drawText(ruler, middle, "0")
            painter.drawText(ruler, middle | Qt.AlignmentFlag.AlignRight, format_ns(length_ns))
            painter.setPen(QColor(theme.on_colour))
            for bar in self._bars:
                top = 5 + self._lanes.index(bar.lane) * lane_px
                rect = QRectF(
                    left + bar.start_ns * px_per_ns,
                    top,
                    max(2, (bar.end_ns - bar.start_ns) * px_per_ns - 1),
                    lane_px - 2,
                )
                painter.fillRect(rect, QColor(colours[bar.kind]))
                if metrics.horizontalAdvance(bar.label) < rect.width() - 4:
                    painter.drawText(rect.adjusted(0, -3, 0, 3), Qt.AlignmentFlag.AlignCenter, bar.label)


def _markup(check: Check) -> str:
    words = [html.escape(text) for text in (check.title, check.answer, check.advertised, check.measured)]
    rows = "".join(
        "<tr>" + "".join(f"<{tag} align=left>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
        for tag, cells in zip(["th"] + ["td"] * len(check.table), check.table, strict=False)
    )
    return (
        "<h3>{}</h3><p>{}</p><p><b>Advertised:</b> {}</p><p><b>Measured:</b> {}</p>".format(*words)
        + f"<table cellpadding=3>{rows}</table>"
    )


class DoctorPage(ExperimentPage):
    def __init__(self, controller: Controller, theme: Theme) -> None:
        super().__init__(controller, theme, "Examine the driver", _PURPOSE)
        self.examination: Examination | None = None
        self.save_button = button(
            "Save the report…", "One HTML page that holds every check and its timeline.", self._save
        )
        self.save_button.setEnabled(False)
        self.checks = QTreeWidget()
        self.checks.setRootIsDecorated(False)
        self.checks.setAlternatingRowColors(True)
        self.checks.setHeaderLabels(["Verdict", "Question"])
        self.checks.header().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.checks.currentItemChanged.connect(self._show_check)
        self.words = QTextBrowser()
        self.words.setPlaceholderText("The evidence for the chosen check appears here.")
        self.evidence = _Evidence(self)
        self.controls.addWidget(self.save_button)
        details = row((self.checks, 1), (column((self.words, 1), self.evidence), 1))
        self.setLayout(column(self.controls, self.verdict, (details, 1), margin=8, spacing=8))

    def prepare(self) -> Callable[[Job], Examination]:
        device = self.controller.settings.device
        return lambda job: run_doctor(device, job)

    def clear_result(self) -> None:
        self.examination = None
        self.save_button.setEnabled(False)
        self.checks.clear()
        self.words.clear()
        self.evidence.show_bars(())

    def show_result(self, result: Examination) -> None:
        self.examination, device = result, result.device
        self.verdict.setText(
            f"{device.name} ({device.platform} {device.driver}), examined in {result.duration_s:.0f} s."
        )
        self.save_button.setEnabled(True)
        self.checks.clear()
        self.checks.addTopLevelItems([QTreeWidgetItem([check.verdict.upper(), check.title]) for check in result.checks])
        self.checks.setCurrentIndex(self.checks.model().index(0, 0))

    def _show_check(self, item: QTreeWidgetItem | None) -> None:
        if item is not None and self.examination is not None:
            check = self.examination.checks[self.checks.indexOfTopLevelItem(item)]
            self.words.setHtml(_markup(check))
            self.evidence.show_bars(check.bars)

    def _save(self) -> None:
        if self.examination and (path := name_to_save(self, "Save the report", "doctor", {"HTML": "html"})):
            try:
                with replacing(path) as scratch:
                    scratch.write_text(to_html(self.examination), encoding="utf-8")
            except QmonError as error:
                self.controller.failed.emit(str(error))
