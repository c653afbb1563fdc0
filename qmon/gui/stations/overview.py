"""The Stations page: a row for each station, with the worst state first."""

import math
from contextlib import suppress

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QPainter, QPen
from PySide6.QtWidgets import (
    QHeaderView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from qmon.analysis.status import State, Status
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.gui.panels.status_strip import state_colours
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import button, column, entry, label, row, sized, tip, yielding
from qmon.model.errors import QmonError
from qmon.model.units import format_byte_rate
from qmon.station.link import local

_REFRESH_MS = 250
_COLUMNS = {
    "State": 15, "Station": 18, "Source": 28, "Device": 20, "Throughput": 11, "Headroom": 10, "Lost": 9,
    "Last minute": 20, "Reason": 10,
}  # fmt: skip
_CENTRED = ("State", "Throughput", "Headroom", "Lost")
_WORST_FIRST = (
    State.FAILED, State.OVERRUN, State.DATA_LOST, State.NOT_SAVING, State.NOT_RECORDING, State.STALE, State.NO_ANSWER,
    State.NO_DATA, State.AT_RISK,
)  # fmt: skip
_UNKNOWN = "–"


def _rank(view: StationClient, status: Status) -> tuple[int, str]:
    """Within a state the order is by name, so that rows stay put under the pointer."""
    calm = len(_WORST_FIRST) + (status.state == State.STOPPED)
    return _WORST_FIRST.index(status.state) if status.state in _WORST_FIRST else calm, str(view.address)


def _texts(view: StationClient, status: Status) -> tuple[str, ...]:
    glance = view.glance
    upstream = f" + {status.lost_upstream:,} upstream" if status.lost_upstream else ""
    return (
        status.state,
        str(view.address),
        glance.title,
        f"{glance.device.index}: {glance.device.name}" if glance.device else "",
        _UNKNOWN if status.bytes_per_s is None else format_byte_rate(status.bytes_per_s),
        _UNKNOWN if status.headroom is None else f"{status.headroom:.0%}",
        _UNKNOWN if status.lost is None else f"{status.lost:,}{upstream}",
        "",
        status.reason,
    )


class _Trend(QStyledItemDelegate):
    """Throughput from zero up, with a mark wherever records were lost."""

    def __init__(self, overview: "Overview") -> None:
        super().__init__(overview)
        self._overview = overview

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().paint(painter, option, index)
        view, theme = self._overview.shown[index.row()], self._overview.theme
        rates, area = view.glance.trend_per_s, QRectF(option.rect).adjusted(4, 4, -4, -4)
        step = area.width() / max(1, len(rates))
        top = 1.15 * max((rate for rate in rates if rate > 0), default=1)
        painter.save()
        for at, lost in enumerate(view.glance.trend_lost):
            if lost:
                painter.fillRect(
                    QRectF(area.left() + at * step, area.bottom() - 3, step + 0.5, 4), QColor(theme.overrun)
                )
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(theme.faint if view.link.stale else theme.accent), 1.2))
        painter.drawPolyline(
            [
                QPointF(area.left() + (at + 0.5) * step, area.bottom() - area.height() * rate / top)
                for at, rate in enumerate(rates)
                if not math.isnan(rate)
            ]
        )
        painter.restore()


class Overview(QWidget):
    """Its links request only summaries, so they keep no station alive. A station that has ended keeps its row."""

    picked = Signal(object)  # an Address

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.theme = theme
        self.shown: list[StationClient] = []  # by row
        self._views: dict[Address, StationClient] = {}
        self._finds_local = True
        self.table = QTableWidget(0, len(_COLUMNS))
        self.table.setShowGrid(False)
        self.table.setWordWrap(True)
        self.table.setAlternatingRowColors(True)
        self.table.setHorizontalHeaderLabels(list(_COLUMNS))
        self.table.setToolTip(tip("Click a station to see its timeline."))
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.table.setItemDelegateForColumn(list(_COLUMNS).index("Last minute"), _Trend(self))
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(3 * self.fontMetrics().lineSpacing())
        header = self.table.horizontalHeader()
        header.setStretchLastSection(True)
        for at, (name, letters) in enumerate(_COLUMNS.items()):
            header.resizeSection(at, self.fontMetrics().horizontalAdvance("n" * letters))
            if name not in _CENTRED and (heading := self.table.horizontalHeaderItem(at)):
                heading.setTextAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
            if name == "Lost":
                header.setSectionResizeMode(at, QHeaderView.ResizeMode.ResizeToContents)
        self.table.cellClicked.connect(self._pick)
        self.table.cellActivated.connect(self._pick)
        self.words = yielding(label(faint=True))
        self.address = entry("", "A station on another computer, reached through SSH.", "HOST:NAME", 260)
        self.address.returnPressed.connect(self._add_typed)
        add = button("Add", "Add this station to the overview.", self._add_typed)
        self.setLayout(column((self.table, 1), row((self.words, 1), self.address, add), margin=6))
        self._refusal = ""
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self.refresh)
        self._timer.start()

    def show_only(self, addresses: list[Address]) -> None:
        self._finds_local = False
        for address in addresses:
            self.add(address)

    def add(self, address: Address) -> None:
        if address not in self._views:
            self._views[address] = StationClient(address, "glance")

    def _add_typed(self) -> None:
        try:
            self.add(Address.parse(self.address.text().strip()))
        except QmonError as error:
            self._refusal = str(error)
        else:
            self._refusal = ""
            self.address.clear()
        self.refresh()

    def _pick(self, at: int) -> None:
        view = self.shown[at]
        self._refusal = f"{view.address} has ended, so its history is no longer available." if view.ended else ""
        if not view.ended:
            self.picked.emit(view.address)

    def refresh(self) -> None:
        """Poll even while hidden, so as not to miss how a station ended."""
        for view in self._views.values():
            view.pump()
        if not self.isVisible():
            return
        if self._finds_local:
            with suppress(QmonError):
                for name in local.names():
                    self.add(Address(name))
        rows = [(view, view.status(view.glance.status)) for view in self._views.values()]
        rows.sort(key=lambda pair: _rank(*pair))
        self.shown = [view for view, _ in rows]
        self.table.setRowCount(len(rows))
        for at, (view, status) in enumerate(rows):
            self._show_row(at, view, status)
        self.table.viewport().update()
        running = "Click a station to see its timeline." if rows else "No station is running. Press Start."
        self.words.setText(self._refusal or running)

    def _show_row(self, at: int, view: StationClient, status: Status) -> None:
        for place, (name, text) in enumerate(zip(_COLUMNS, _texts(view, status), strict=True)):
            if (item := self.table.item(at, place)) is None:
                self.table.setItem(at, place, item := QTableWidgetItem())
                if name in _CENTRED:
                    item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                item.setFont(sized(self.font(), 1, bold=name in ("State", "Station")))
            item.setText(text)
            item.setToolTip(tip(text))
            if name == "State":
                fill, ink = state_colours(status.state, self.theme)
                item.setBackground(QColor(fill))
                item.setForeground(QColor(ink))

    def close_links(self) -> None:
        self._timer.stop()
        for view in self._views.values():
            view.close()
