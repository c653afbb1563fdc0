"""The Doctor page: a summary, the list of checks on the left, and the selected check's evidence on the right."""

import html
from collections.abc import Callable

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSize, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTextBrowser,
    QTreeWidget,
    QTreeWidgetItem,
)

from qmon.experiments.doctor.doctor import run_doctor
from qmon.experiments.doctor.examination import Check, Examination
from qmon.experiments.doctor.report import to_html
from qmon.experiments.job import Job
from qmon.gui.controller import Controller
from qmon.gui.dialogs.save import name_to_save
from qmon.gui.pages.base import ExperimentPage
from qmon.gui.pages.evidence import EvidenceTimeline
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import button, column, label, row, sized, tip
from qmon.model.errors import QmonError
from qmon.storage.files import replacing

_PURPOSE = "Checks the present settings against this computer's measured device, driver and host."
_HELP = (
    "Doctor takes about 15 s, and reports:\n\n"
    "the upload and download rates, against what these settings need\n"
    "the launch cost and kernel time, against the period\n"
    "host stalls, against the deadline\n"
    "whether copies overlap kernels, and what else the driver really does"
)
_EVIDENCE_WIDTH_PX = 300
_RATING, _TITLE, _RESULT = range(3)  # the list's columns


def _markup(check: Check) -> str:
    evidence = "".join(f"<p><b>{name}:</b> {html.escape(text)}</p>" for name, text in check.evidence)
    rows = "".join(
        "<tr>" + "".join(f"<{tag} align=left>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
        for tag, cells in zip(["th"] + ["td"] * len(check.table), check.table, strict=False)
    )
    heading = f"<h3>{html.escape(check.title)}</h3><p>{html.escape(check.answer)}</p>"
    return f"{heading}{evidence}<table cellpadding=4 style='margin-top: 8px'>{rows}</table>"


class _RowDelegate(QStyledItemDelegate):
    """Spaces the rows, and keeps a rating's colour visible when its row is selected."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> None:
        super().initStyleOption(option, index)
        if index.column() == _RATING:
            option.state &= ~(QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_HasFocus)

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return super().sizeHint(option, index) + QSize(8, 6)


class DoctorPage(ExperimentPage):
    def __init__(self, controller: Controller, theme: Theme) -> None:
        super().__init__(controller, theme, "Run the checks", _PURPOSE, _HELP)
        self.examination: Examination | None = None
        self.save_button = button("Save report…", "Save every check and its timeline as one HTML page.", self._save)
        self.save_button.setEnabled(False)
        self.subject = label(faint=True, wraps=True)
        self.checks = QTreeWidget(columnCount=3)
        self.checks.setRootIsDecorated(False)
        self.checks.setHeaderHidden(True)
        self.checks.setItemDelegate(_RowDelegate(self.checks))
        self.checks.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.checks.header().setStretchLastSection(False)
        self.checks.setSizeAdjustPolicy(QTreeWidget.SizeAdjustPolicy.AdjustToContents)
        self.checks.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # so the size hint includes it
        self.checks.currentItemChanged.connect(self._show_check)
        self._rows: dict[QTreeWidgetItem, Check] = {}
        self.words = QTextBrowser()
        self.words.setMinimumWidth(_EVIDENCE_WIDTH_PX)
        self.evidence = EvidenceTimeline(self)
        self.controls.addWidget(self.save_button)
        details = row(self.checks, (column(self.evidence, (self.words, 1)), 1))
        self.lay_out(None, column((details, 1), self.subject))

    def prepare(self) -> Callable[[Job], Examination]:
        settings = self.present_settings()
        return lambda job: run_doctor(settings, job)

    def clear_result(self) -> None:
        self.examination = None
        self._rows = {}
        self.save_button.setEnabled(False)
        self.checks.clear()

    def show_result(self, result: Examination) -> None:
        self.clear_result()
        self.examination = result
        self.show_verdict(result.summary)
        self.subject.setText(" · ".join(filter(None, (result.device.name, result.driver_name, result.settings_text))))
        self.save_button.setEnabled(True)
        for heading, checks in result.sections.items():
            item = QTreeWidgetItem(self.checks, [heading])
            item.setFirstColumnSpanned(True)
            item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            item.setFont(0, sized(self.font(), 1.15, bold=True))
            for check in checks:
                self._add_row(check)
        self._colour_ratings()
        self.show_results_area(True)
        # Start at the first check that needs attention.
        urgency = {"problem": 0, "caution": 1}
        leading = next(iter(result.sections.values()))
        first = min(leading, key=lambda check: urgency.get(check.rating, 2))
        self.checks.setCurrentItem(next(item for item, check in self._rows.items() if check is first))

    def _add_row(self, check: Check) -> None:
        rating = "" if check.rating == "info" else check.rating.upper()
        item = QTreeWidgetItem(self.checks, [rating, check.title, check.result])
        item.setTextAlignment(_RATING, Qt.AlignmentFlag.AlignCenter)
        item.setFont(_RATING, sized(self.font(), 0.85, bold=True))
        item.setFont(_RESULT, sized(self.font(), 1, bold=True))
        item.setToolTip(_TITLE, tip(check.answer))
        self._rows[item] = check

    def _colour_ratings(self) -> None:
        theme = self.theme
        fills = {
            "ok": theme.good,
            "caution": theme.warning,
            "problem": theme.overrun,
            "unknown": theme.faint,
        }
        for item, check in self._rows.items():
            if check.rating in fills:
                item.setBackground(_RATING, QColor(fills[check.rating]))
                item.setForeground(_RATING, QColor(theme.on_colour))

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self._colour_ratings()

    def _show_check(self, item: QTreeWidgetItem) -> None:
        if check := self._rows.get(item):
            self.words.setHtml(_markup(check))
            self.evidence.show_bars(check.bars)

    def _save(self) -> None:
        if self.examination and (path := name_to_save(self, "Save the report", "doctor", {"HTML": "html"})):
            try:
                with replacing(path) as scratch:
                    scratch.write_text(to_html(self.examination), "utf-8", "replace")
            except QmonError as error:
                self.controller.failed.emit(str(error))
