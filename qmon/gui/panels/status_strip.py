"""The status strip, which shows at a glance whether the pipeline is keeping up."""

import math
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QFrame, QLabel, QLayout, QSizePolicy, QWidget

from qmon.analysis.history.history import History
from qmon.analysis.saving import time_to_full
from qmon.analysis.status import State, Status
from qmon.gui.parts.labels import with_labels
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import button, column, holding, label, row, sized, tip, yielding
from qmon.model.arrays import shape_text
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate

_UNKNOWN = "–"
_WIDEST = {"throughput": "88.8 MB/s ", "p99 latency": "88.8 ms "}  # reserved, so that the figures do not move
_STATES = (
    "KEEPING UP: nothing is lost, and there is headroom.\nAT RISK: an overrun, or a full disk, is near.\n"
    "OVERRUN: records found no free buffer.\nDATA LOST: data went missing before it reached qmon.\n"
    "A filled badge: data is being lost now. An outlined one: the loss is over, and awaits acknowledgement.\n"
    "NOT SAVING, NOT RECORDING: a file has stopped being written.\n"
    "NO DATA: the source is sending nothing.\nFULL SPEED: at rate max there is no deadline.\n"
    "CHANGING: a change is under way, and records may wait until it ends.\n"
    "STALE: the link to the station is broken, so the figures are out of date."
)
_FIGURES = {
    "throughput": "The input processed in the last second.",
    "headroom": "The share of the deadline that 99% of recent records left unused. "
    "The deadline is the time until a record's buffer is needed again.",
    "p99 latency": "For 99% of recent records, the result was collected within this time of the record's arrival.",
    "records lost": "Records dropped, overwritten or aborted in the whole run. "
    "Data lost upstream never reached the ring, and is counted separately.",
}


def state_colours(state: State, theme: Theme) -> tuple[str, str]:
    """The background colour and the text colour."""
    if state.is_latched or state == State.FAILED:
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
        self.state = label()
        self.state.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.when = label()  # of a loss
        self.when.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.badge = QFrame()
        self.badge.setLayout(column(None, self.state, self.when, None, spacing=0))
        self.badge.setToolTip(tip(_STATES))
        self.source, self.reason = yielding(label()), yielding(label(wraps=True))
        # Its type follows the window's size, so it must not keep a large window from shrinking.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.reason.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.acknowledge = button(
            "Acknowledge", "Clear the alarm. The loss counts are kept (A).", self.acknowledged.emit
        )
        self.restart = button("Restart", "Start a new run with the same settings.", self.restarted.emit)
        self.values: dict[str, QLabel] = {name: label(_UNKNOWN) for name in _FIGURES}
        self._captions = {name: label(name, faint=True) for name in _FIGURES}
        self.figures = [self._figure(name) for name in _FIGURES]
        self.setLayout(self._lay_out())
        self._style = ""
        self._scales = (0.0, 0.0)
        self.set_scale(1, 1)

    def _lay_out(self) -> QLayout:
        words = column(None, self.source, self.reason, None, spacing=0)
        return row(self.badge, (words, 1), self.acknowledge, self.restart, *self.figures, margin=6, spacing=14)

    def set_scale(self, figures_scale: float, text_scale: float) -> None:
        """Size the state with the figures, and the other text, relative to those of a 1366 × 720 window."""
        large = max(1.0, math.floor(4 * figures_scale) / 4)
        scale = max(1.0, math.floor(4 * text_scale) / 4)
        if (large, scale) == self._scales:
            return
        self._scales = (large, scale)
        font = self.font()
        self._state_font = sized(font, 2.4 * large, bold=True)
        self.state.setFont(self._state_font)
        self.when.setFont(sized(font, 0.95 * large, bold=True))
        self.state.setFixedHeight(round(0.85 * self.state.fontMetrics().height()))
        width = self.state.fontMetrics().horizontalAdvance(State.KEEPING_UP) + round(24 * large)
        self.badge.setFixedSize(width, self.state.height() + self.when.fontMetrics().height() + round(8 * large))
        self.source.setFont(sized(font, 1.2 * scale, bold=True))
        for text in (self.reason, *self._captions.values()):
            text.setFont(sized(font, scale))
        self.reason.setFixedHeight(2 * self.reason.fontMetrics().lineSpacing() + 2)
        for name, value in self.values.items():
            value.setFont(sized(font, 2 * large, bold=True))
            value.setMinimumWidth(value.fontMetrics().horizontalAdvance(_WIDEST.get(name, "100% ")))

    def _figure(self, name: str) -> QWidget:
        widget = holding(column(None, self.values[name], self._captions[name], None, spacing=0))
        widget.setToolTip(tip(_FIGURES[name]))
        return widget

    def _colour_badge(self, state: State, theme: Theme, is_outlined: bool) -> None:
        """A loss that goes on fills the badge. One that is over only outlines it, which needs no colour vision."""
        fill, text = state_colours(state, theme)
        outline = fill
        if is_outlined:
            fill = theme.base
            text = outline
        border = f"{round(3 * self._scales[0])}px solid {outline}"
        style = f".QFrame {{ background: {fill}; border: {border} }}"
        if style != self._style:
            self._style = style
            self.badge.setStyleSheet(style)
            for words in (self.state, self.when):
                words.setStyleSheet(f"color: {text}")

    def _show_state(self, text: str) -> None:
        """A long state is set smaller, so that the badge keeps its size."""
        width_of = QFontMetrics(self._state_font).horizontalAdvance
        self.state.setFont(sized(self._state_font, min(1, width_of(State.KEEPING_UP) / width_of(text)), bold=True))
        self.state.setText(text)

    def show_status(
        self, status: Status, history: History, theme: Theme, opened: Path | None, name: str = "", is_past: bool = False
    ) -> None:
        state = status.state
        alarmed = state.is_latched
        is_loss = state in (State.OVERRUN, State.DATA_LOST) and not is_past
        is_over = is_loss and not status.is_losing
        self._colour_badge(state, theme, is_over)
        self.when.setText("earlier, not now" if is_over else "losing data now")
        self.when.setVisible(is_loss and not history.finished)
        self._show_state("EARLIER" if is_past and not alarmed else state)
        title = f"Recording of {history.title}" if opened and history.setup else history.title
        self.source.setText(" · ".join(filter(None, (title, name))))
        reason = with_labels(status.reason) or _input(status, history)
        self.reason.setText(reason if is_past else f"{reason} {time_to_full(history)}".strip())
        self.reason.setVisible(bool(self.reason.text()))
        self.acknowledge.setVisible(alarmed and not is_past)
        self.restart.setVisible(state == State.FAILED and opened is None)
        for name, value, show in (
            ("throughput", status.bytes_per_s, format_byte_rate),
            ("headroom", status.headroom, "{:.0%}".format),
            ("p99 latency", status.latency_p99_ns, format_ns),
            ("records lost", status.lost, "{:,}".format),
        ):
            self.values[name].setText(_UNKNOWN if value is None else show(value))
        self._captions["p99 latency"].setText("max latency" if is_past else "p99 latency")
        per_s = status.records_per_s
        self._captions["throughput"].setText("throughput" if per_s is None else f"{format_rate(per_s)} records/s")
        lost, unit = status.lost_upstream, history.loss_unit
        if lost and not status.lost:  # a large 0 would contradict DATA LOST
            self.values["records lost"].setText(f"{lost:,}")
            self._captions["records lost"].setText(f"{unit}s lost upstream")
        else:
            upstream = f", {counted(lost, unit)} upstream" if lost else ""
            self._captions["records lost"].setText(f"records lost{upstream}")


def _input(status: Status, history: History) -> str:
    setup = history.setup
    if setup is None or setup.source.kind != "LIVE" or status.input_per_s is None:
        return ""
    if setup.source.shape:
        rate = f"{format_rate(status.input_per_s)} frames/s of {shape_text(setup.source.shape)} pixels"
    else:
        rate = f"{format_rate(status.input_per_s * setup.source.format.frames_in(setup.record_bytes))} samples/s"
    intake = "" if history.report.intake_share is None else f" The intake is {history.report.intake_share:.0%} full."
    return f"Measured input: {rate}.{intake}"
