"""The event log, newest first, and a field for the operator's notes. Each event is one line until it is clicked."""

from dataclasses import dataclass
from functools import lru_cache

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import (
    QFrame,
    QLineEdit,
    QListView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOption,
    QStyleOptionViewItem,
    QWidget,
)

from qmon.analysis.caption import time_of_day
from qmon.analysis.events import EventText, describe_event
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import History
from qmon.analysis.history.log import Entry, EntryKind
from qmon.gui.parts.labels import change_with_labels, with_labels
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, tip
from qmon.model.trace import NONE

_MAX_SHOWN = 200  # log entries, and as many overrun episodes
_PADDING_PX = 4
_MARK_PX = 3
_ARROW_PX = 16
_WRAPPED = Qt.TextFlag.TextWordWrap | Qt.AlignmentFlag.AlignLeft

Index = QModelIndex | QPersistentModelIndex


@dataclass(slots=True)
class _Row:
    event: Entry | Episode
    clock: str = ""
    text: EventText | None = None
    is_open: bool = False

    @property
    def full_text(self) -> str:
        return "\n".join(filter(None, (self.text.line, self.text.detail))) if self.text else ""


def _time_ns(event: Entry | Episode) -> int:
    return event.time_ns if isinstance(event, Entry) else event.start_ns


def _describe(event: Entry | Episode) -> EventText:
    if isinstance(event, Episode):
        return describe_event(event)
    return _describe_entry(
        event.kind, change_with_labels(event) if event.kind == "change" else event.shown or event.text
    )


@lru_cache(2 * _MAX_SHOWN)
def _describe_entry(kind: EntryKind, text: str) -> EventText:
    if kind not in ("note", "change"):
        text = with_labels(text)
    return describe_event(Entry(0, kind, text))


class _RowPainter(QStyledItemDelegate):
    """Draws a coloured mark for the severity, the time, the text, and an arrow if the row has more to show."""

    def __init__(self, view: QListWidget, rows: list[_Row], theme: Theme) -> None:
        super().__init__(view)
        self._view, self._rows, self.theme = view, rows, theme

    def _text_area(self, row: _Row, top: int, height: int) -> QRect:
        left = _MARK_PX + 4 * _PADDING_PX + self._view.fontMetrics().horizontalAdvance(row.clock)
        width = self._view.viewport().width() - left - _ARROW_PX - _PADDING_PX
        return QRect(left, top + _PADDING_PX, max(1, width), height - 2 * _PADDING_PX)

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        row, metrics = self._rows[index.row()], self._view.fontMetrics()
        height = metrics.height()
        if row.is_open:
            height = metrics.boundingRect(self._text_area(row, 0, 1 << 16), _WRAPPED, row.full_text).height()
        return QSize(1, height + 2 * _PADDING_PX)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        row, theme, rect, metrics = self._rows[index.row()], self.theme, option.rect, self._view.fontMetrics()
        if row.text is None:
            return
        painter.save()
        if row.is_open or option.state & QStyle.StateFlag.State_HasFocus:
            painter.fillRect(rect, QColor(theme.raised))
        marks = {"loss": theme.overrun, "error": theme.overrun, "warning": theme.warning, "note": theme.accent}
        if mark := marks.get(row.text.severity):
            painter.fillRect(QRect(0, rect.top() + 1, _MARK_PX, rect.height() - 2), QColor(mark))
        area = self._text_area(row, rect.top(), rect.height())
        painter.setPen(QColor(theme.faint))
        painter.drawText(rect.adjusted(_MARK_PX + _PADDING_PX, _PADDING_PX, 0, 0), _WRAPPED, row.clock)
        painter.setPen(QColor(theme.text))
        line = metrics.elidedText(" ".join(row.text.line.split()), Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, _WRAPPED, row.full_text if row.is_open else line)
        if line != row.full_text:
            arrow, kinds = QStyleOption(), QStyle.PrimitiveElement
            arrow.initFrom(self._view)
            arrow.rect = QRect(area.right() + _PADDING_PX, area.top(), _ARROW_PX, metrics.height())
            kind = kinds.PE_IndicatorArrowUp if row.is_open else kinds.PE_IndicatorArrowDown
            self._view.style().drawPrimitive(kind, arrow, painter, self._view)
        painter.restore()


class EventsPanel(QWidget):
    picked = Signal("qint64", "qint64")  # type: ignore[arg-type]
    noted = Signal(str)

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._rows: list[_Row] = []
        self.list = QListWidget()
        self._painter = _RowPainter(self.list, self._rows, theme)
        self.list.setItemDelegate(self._painter)
        self.list.setFrameShape(QFrame.Shape.NoFrame)
        self.list.setResizeMode(QListView.ResizeMode.Adjust)
        self.list.setWordWrap(True)  # makes Qt measure the rows again when the width changes
        self.list.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setToolTip(
            tip("Click an event for its explanation. Double-click it to show that time on the timeline.")
        )
        self.list.itemClicked.connect(self._toggle)
        self.list.itemActivated.connect(self._jump_to)
        self.note = QLineEdit(placeholderText="Add a note to the log, the recording and the captions", maxLength=2000)
        self.note.setToolTip(tip("Press Enter to add the note at the current time of the run (Ctrl+N)."))
        self.note.returnPressed.connect(self._add_note)
        self.setLayout(column((self.list, 1), self.note, spacing=2))

    def _add_note(self) -> None:
        if text := self.note.text().strip():
            self.noted.emit(text)
            self.note.clear()

    def _toggle(self, item: QListWidgetItem) -> None:
        clicked = self._rows[self.list.row(item)]
        for row in self._rows:
            row.is_open = row is clicked and not row.is_open
        self.list.doItemsLayout()
        self.list.scrollToItem(item)
        if clicked.is_open and isinstance(clicked.event, Episode):
            self._jump_to(item)

    def _jump_to(self, item: QListWidgetItem) -> None:
        event = self._rows[self.list.row(item)].event
        self.picked.emit(_time_ns(event), max(NONE, event.holder) if isinstance(event, Episode) else NONE)

    def set_theme(self, theme: Theme) -> None:
        self._painter.theme = theme
        self.list.viewport().update()

    def reset(self) -> None:
        self.list.clear()
        self._rows.clear()

    def refresh(self, history: History) -> None:
        events: list[Entry | Episode] = [*list(history.log)[-_MAX_SHOWN:], *history.episodes.all[-_MAX_SHOWN:]]
        events = sorted(events, key=_time_ns)[::-1]
        wanted = {id(event) for event in events}
        for at in reversed(range(len(self._rows))):
            if id(self._rows[at].event) not in wanted:
                self.list.takeItem(at)
                del self._rows[at]
        for at, event in enumerate(events):
            if at == len(self._rows) or self._rows[at].event is not event:
                self._rows.insert(at, _Row(event, time_of_day(history, _time_ns(event))))
                self.list.insertItem(at, QListWidgetItem())
            row = self._rows[at]
            if (text := _describe(event)) != row.text:
                row.text, item = text, self.list.item(at)
                item.setText(f"{row.clock}  {text.line}")
                item.setData(Qt.ItemDataRole.AccessibleDescriptionRole, text.detail)
                if row.is_open:
                    self.list.doItemsLayout()
