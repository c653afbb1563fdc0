"""The event log, newest first, and a line for the operator's notes."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFrame, QLineEdit, QListView, QListWidget, QListWidgetItem, QWidget

from qmon.analysis.caption import time_of_day
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import Entry, History
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, tip
from qmon.model.trace import NONE
from qmon.model.units import counted, format_ns

_MAX_SHOWN = 200  # of each sort: a long list of wrapped lines is slow to lay out
_PLACE = Qt.ItemDataRole.UserRole


def _words(event: Entry | Episode) -> str:
    if isinstance(event, Entry):
        return f"Note: {event.text}" if event.kind == "note" else event.text
    length = f" in {format_ns(event.end_ns - event.start_ns)}" if event.end_ns > event.start_ns else ""
    return f"OVERRUN: {counted(event.records, 'record')} lost{length}. {event.explanation}"


def _time_ns(event: Entry | Episode) -> int:
    return event.time_ns if isinstance(event, Entry) else event.start_ns


class EventsPanel(QWidget):
    picked = Signal("qint64", "qint64")  # type: ignore[arg-type]
    noted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.list = QListWidget()
        self.list.setWordWrap(True)
        self.list.setTextElideMode(Qt.TextElideMode.ElideNone)
        self.list.setAlternatingRowColors(True)
        self.list.setFrameShape(QFrame.Shape.NoFrame)
        self.list.setResizeMode(QListView.ResizeMode.Adjust)
        self.list.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setToolTip(tip("Click an event to take the timeline there."))
        self.list.itemClicked.connect(lambda item: self.picked.emit(*map(int, item.data(_PLACE).split())))
        self.note = QLineEdit(placeholderText="Add a note to the log, the recording and the captions", maxLength=2000)
        self.note.setToolTip(tip("Enter adds it, at the present time of the run (Ctrl+N)."))
        self.note.returnPressed.connect(self._add_note)
        self.setLayout(column((self.list, 1), self.note, spacing=2))
        self._shown: list[tuple[Entry | Episode, str]] = []

    def _add_note(self) -> None:
        if text := self.note.text().strip():
            self.noted.emit(text)
            self.note.clear()

    def reset(self) -> None:
        self.list.clear()
        self._shown = []

    def refresh(self, history: History, theme: Theme) -> None:
        events: list[Entry | Episode] = [*list(history.log)[-_MAX_SHOWN:], *history.episodes.all[-_MAX_SHOWN:]]
        events = sorted(events, key=_time_ns)[::-1]
        wanted = {id(event) for event in events}
        for at in reversed(range(len(self._shown))):
            if id(self._shown[at][0]) not in wanted:
                del self._shown[at]
                self.list.takeItem(at)
        for at, event in enumerate(events):
            if at == len(self._shown) or self._shown[at][0] is not event:
                self._shown.insert(at, (event, ""))
                self.list.insertItem(at, item := QListWidgetItem())
                item.setData(
                    _PLACE, f"{_time_ns(event)} {max(NONE, event.holder) if isinstance(event, Episode) else NONE}"
                )
                if isinstance(event, Episode) or event.kind in ("error", "refused", "upstream"):
                    item.setForeground(QColor(theme.overrun))
            if (words := _words(event)) != self._shown[at][1]:
                self._shown[at] = (event, words)
                self.list.item(at).setText(f"{time_of_day(history, _time_ns(event))}  {words}")
