"""The strip that answers from across the room: am I keeping up?"""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QFrame, QLabel, QWidget

from qmon.analysis.history.history import History
from qmon.analysis.status import State, Status
from qmon.analysis.upstream import upstream_unit
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import button, column, holding, label, row, tip, yielding
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate

_UNKNOWN = "–"
_STATES = (
    "KEEPING UP: nothing is lost, and there is headroom.\nAT RISK: a loss is near.\n"
    "OVERRUN: records found no free buffer.\nDATA LOST: data went missing before it reached qmon.\n"
    "NO DATA: the sender is quiet.\nFULL SPEED: at rate max there is no deadline.\n"
    "STALE: the link to the station is broken, so what is shown is old."
)
_FIGURES = {
    "throughput": "Input that was processed in the last second.",
    "headroom": "The share of the deadline that 99% of recent records left unused. "
    "The deadline is the time until a record's buffer is needed again.",
    "p99 latency": "99% of recent records had their result taken within this time of being complete.",
    "records lost": "Records dropped, overwritten or aborted in the whole run.",
}


def state_colours(state: State, theme: Theme) -> tuple[str, str]:
    """The fill and the text."""
    if state in (State.OVERRUN, State.DATA_LOST, State.FAILED):
        return theme.overrun, theme.on_colour
    if state in (State.AT_RISK, State.NO_DATA, State.NO_ANSWER, State.STALE):
        return theme.warning, theme.on_colour
    if state in (State.KEEPING_UP, State.FLAT_OUT):
        return theme.good, theme.on_colour
    return theme.raised, theme.text


class StatusStrip(QFrame):
    acknowledged = Signal()
    restarted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.state = label(scale=2.5, bold=True)
        self.state.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.state.setAutoFillBackground(True)
        self.state.setToolTip(tip(_STATES))
        self.state.setFixedWidth(self.state.fontMetrics().horizontalAdvance(State.KEEPING_UP) + 28)
        self.source, self.reason = yielding(label(scale=1.2, bold=True)), yielding(label(wraps=True))
        self.reason.setFixedHeight(2 * self.reason.fontMetrics().lineSpacing() + 2)
        self.reason.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.acknowledge = button("Acknowledge", "Clear the flag. The counts stay (A).", self.acknowledged.emit)
        self.restart = button("Restart", "Start a new run with the same settings.", self.restarted.emit)
        self.values: dict[str, QLabel] = {name: label(_UNKNOWN, 2.0, bold=True) for name in _FIGURES}
        self._captions = {name: label(name, faint=True) for name in _FIGURES}
        words = column(None, self.source, self.reason, None, spacing=0)
        self.setLayout(
            row(
                self.state,
                (words, 1),
                self.acknowledge,
                self.restart,
                *map(self._figure, _FIGURES),
                margin=4,
                spacing=12,
            )
        )
        self._fill = ("", "")

    def _figure(self, name: str) -> QWidget:
        widget = holding(column(None, self.values[name], self._captions[name], None, spacing=0))
        widest = "888 MB/s " if name == "throughput" else "88.8 ms" if name == "p99 latency" else "100%"
        widget.setMinimumWidth(max(self.values[name].fontMetrics().horizontalAdvance(widest), 80) + 6)
        widget.setToolTip(tip(_FIGURES[name]))
        return widget

    def show_status(self, status: Status, history: History, theme: Theme, opened: Path | None, name: str = "") -> None:
        state = status.state
        alarmed = state in (State.OVERRUN, State.DATA_LOST)
        fill = state_colours(state, theme)
        if fill != self._fill:
            self._fill, palette = fill, QPalette()
            palette.setColor(QPalette.ColorRole.Window, QColor(fill[0]))
            palette.setColor(QPalette.ColorRole.WindowText, QColor(fill[1]))
            self.state.setPalette(palette)
        self.state.setText(state)
        title = f"Recording of {history.title}" if opened and history.setup else history.title
        self.source.setText(" · ".join(filter(None, (title, name))))
        self.reason.setText(status.reason or _input(status, history))
        self.reason.setToolTip(tip(status.reason))
        self.acknowledge.setVisible(alarmed)
        self.restart.setVisible(state == State.FAILED and opened is None)
        for name, value, show in (
            ("throughput", status.bytes_per_s, format_byte_rate),
            ("headroom", status.headroom, "{:.0%}".format),
            ("p99 latency", status.latency_p99_ns, format_ns),
            ("records lost", status.lost, "{:,}".format),
        ):
            self.values[name].setText(_UNKNOWN if value is None else show(value))
        per_s = status.records_per_s
        self._captions["throughput"].setText("throughput" if per_s is None else f"{format_rate(per_s)} records/s")
        lost, unit = status.lost_upstream, upstream_unit(history.setup)
        upstream = f", {counted(lost, unit)} upstream" if lost else ""
        self._captions["records lost"].setText(f"records lost{upstream}")


def _input(status: Status, history: History) -> str:
    setup = history.setup
    if setup is None or setup.source.kind != "LIVE" or status.input_per_s is None:
        return ""
    samples_per_s = status.input_per_s * setup.record_bytes / setup.source.format.frame_bytes
    intake = "" if history.report.intake_share is None else f" The intake is {history.report.intake_share:.0%} full."
    return f"Measured input: {format_rate(samples_per_s)} samples/s.{intake}"
