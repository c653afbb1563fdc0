"""The device's commands in the timeline's visible range, by name, as a table that can be sorted."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from qmon.analysis.explain.breakdown import why_no_detail
from qmon.analysis.history.history import History
from qmon.analysis.program_rates import loop_summary, loop_words
from qmon.analysis.top import Named, by_name, times_between
from qmon.gui.parts.widgets import button, column, label, row, tip, yielding
from qmon.gui.timeline.view import View
from qmon.gui.timeline.words import UNTIMED, printable
from qmon.model.units import format_ns

_COLUMNS = ("Name", "Kind", "Count", "Total", "Mean", "Share")
_TOTAL = _COLUMNS.index("Total")
_FIRST_NUMBER = _COLUMNS.index("Count")
_MAX_ROWS = 200
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_HINT = "Click a row to mark its commands."


class _Row(QTreeWidgetItem):
    def __init__(self, named: Named) -> None:
        super().__init__()
        self.named = named
        self.setToolTip(0, tip(printable(named.name)))
        for at in range(_FIRST_NUMBER, len(_COLUMNS)):
            self.setTextAlignment(at, _RIGHT)

    def show(self, named: Named, all_ns: int) -> None:
        self.named = named
        about = "≈ " if named.estimated else ""
        times = (about + format_ns(time_ns) for time_ns in (named.total_ns, named.total_ns / named.count))
        texts = printable(named.name), named.kind, f"{named.count:,}", *times, f"{named.total_ns / all_ns:.1%}"
        for at, text in enumerate(texts):
            self.setText(at, text)

    def _key(self, at: int) -> tuple[str, float]:
        named = self.named
        numbers = 0, 0, named.count, named.total_ns, named.total_ns / named.count, named.total_ns
        return self.text(at).casefold() if at < _FIRST_NUMBER else "", numbers[at]

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        tree = self.treeWidget()
        assert tree and isinstance(other, _Row)
        return self._key(tree.sortColumn()) < other._key(tree.sortColumn())


def _in_view(history: History, view: View) -> tuple[list[Named], str]:
    """The rows, and what they cover."""
    if history.setup and not history.setup.timed:
        return [], UNTIMED
    times = history.totals.stage_times
    if view.start_ns <= 0 and (view.whole or view.end_ns >= history.now_ns) and times.counts:
        return by_name(history.stages, times), "The whole run." + " ≈ marks an estimate." * any(times.estimated)
    named = by_name(history.stages, times_between(history, view.start_ns, view.end_ns))
    if history.detail.missing.covered(view.start_ns, view.end_ns):
        return named, "Only the part of the visible range that has detail." if named else why_no_detail(
            history, view.start_ns, view.end_ns
        )
    return named, "The visible range." if named else "No commands in the visible range."


def _main_loop(history: History) -> str:
    if not (history.observed and history.observed.program.loops):
        return ""
    loop = loop_summary(history.observed.program.loops[0], sum(history.totals.stage_times.totals_ns))
    return printable(f"The records are the {loop_words(loop, len(history.observed.program.loops) > 1)}")


class TopPanel(QWidget):
    """Its owner passes `marked` on to the timeline, and opens the trace again for `cycle_chosen`."""

    marked = Signal(frozenset)  # of stages
    cycle_chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[tuple[str, str], _Row] = {}
        self._marked: frozenset[int] = frozenset()
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setUniformRowHeights(True)
        self.table.setFrameShape(QFrame.Shape.NoFrame)
        self.table.setHeaderLabels(_COLUMNS)
        header = self.table.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(_TOTAL, Qt.SortOrder.DescendingOrder)
        self.table.itemClicked.connect(self._toggle)
        self.scope = yielding(label(faint=True))
        self.cycle = button(
            "Use as the cycle", "Count each launch of the marked kernel as one record.", self._choose_cycle
        )
        self.cycle.hide()
        self.loop = label(wraps=True)
        self.loop.hide()
        footer = row((column(self.loop, self.scope, spacing=1), 1), self.cycle, margin=3)
        self.setLayout(column((self.table, 1), footer, spacing=0))

    def _marked_row(self) -> _Row | None:
        return next((one for one in self._rows.values() if self._marked.intersection(one.named.stages)), None)

    def _toggle(self, item: _Row) -> None:
        self.marked.emit(frozenset() if item is self._marked_row() else frozenset(item.named.stages))

    def _choose_cycle(self) -> None:
        if marked := self._marked_row():
            self.cycle_chosen.emit(marked.named.name)

    def refresh(self, history: History, view: View) -> None:
        named, scope = _in_view(history, view)
        if len(named) > _MAX_ROWS:
            scope += f" The {_MAX_ROWS} largest totals of {len(named):,}."
        self.scope.setText(f"{scope} {_HINT}" if named else scope)
        self.loop.setText(_main_loop(history))
        self.loop.setVisible(bool(self.loop.text()))
        self._show_rows(named)
        self._marked = view.marked
        marked = self._marked_row()
        for item in self._rows.values():
            item.setSelected(item is marked)
        self.cycle.setVisible(history.observed is not None)
        self.cycle.setEnabled(marked is not None and marked.named.kind == "kernel")

    def _show_rows(self, named: list[Named]) -> None:
        """Rows are kept from one refresh to the next, and so is the scroll position."""
        all_ns = max(1, sum(one.total_ns for one in named))
        shown = {(one.name, str(one.kind)): one for one in named[:_MAX_ROWS]}
        self.table.setSortingEnabled(False)
        for key in self._rows.keys() - shown.keys():
            self.table.takeTopLevelItem(self.table.indexOfTopLevelItem(self._rows.pop(key)))
        for key, one in shown.items():
            if key not in self._rows:
                self._rows[key] = _Row(one)
                self.table.addTopLevelItem(self._rows[key])
            self._rows[key].show(one, all_ns)
        self.table.setSortingEnabled(True)
