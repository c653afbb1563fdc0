"""The viewer for a radio's whole band, on which the operator tunes."""

import math

import pyqtgraph as pg
from PySide6.QtCore import QTimer

from qmon.analysis.history.subjects import Subject
from qmon.gui.parts.fields import TextField
from qmon.gui.parts.theme import Theme, colour
from qmon.gui.parts.widgets import holding, label, row, tip
from qmon.gui.viewers.lines import LineViewer
from qmon.model.messages import Setup
from qmon.model.plan import Parameter, Tuner
from qmon.model.settings import Settings
from qmon.model.units import exact_hertz, exact_number, parse_number

_CLICK_MS = 220  # a double click, which shows the whole band, must not tune
_DRAG_MS = 150
_HELP = "The frequency to tune to, such as 100.3 MHz. Or click the band, or drag the shaded pass band."


class BandViewer(LineViewer):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._tuner: Tuner | None = None
        self._parameter = Parameter(0, 0, 0)
        self._tuned_hz = 0.0
        self._wanted_hz = 0.0
        self._is_editable = False
        self.pass_band = pg.LinearRegionItem()
        for edge in self.pass_band.lines:
            edge.setMovable(False)
        self.plot.addItem(self.pass_band, ignoreBounds=True)
        self.frequency = TextField("", is_number=True)
        self.frequency.setToolTip(tip(_HELP))
        self.frequency.setFixedWidth(self.fontMetrics().horizontalAdvance("8888.888888 MHz") + 10)
        self.add_main_control(
            holding(row(label("Whole band", bold=True), label("tuned to"), self.frequency, spacing=5))
        )
        self.size_choice.hide()  # the tuned signal's panel has it
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(lambda: self._tune(self._wanted_hz))
        self.frequency.edited.connect(self._typed)
        self.pass_band.sigRegionChanged.connect(self._dragged)
        self.pass_band.sigRegionChangeFinished.connect(self._dropped)
        for plot in (self.plot, self.waterfall_plot):
            plot.vb.clicked.connect(self._clicked)
            plot.vb.double_clicked.connect(self._timer.stop)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self.pass_band.setBrush(colour(theme.limit, 0.22))
        self.pass_band.setHoverBrush(colour(theme.limit, 0.35))
        for edge in self.pass_band.lines:
            edge.setPen(theme.limit)

    def set_editable(self, editable: bool) -> None:
        self._is_editable = editable
        self.frequency.setEnabled(editable)
        self.pass_band.movable = editable

    def show_settings(self, settings: Settings, setup: Setup) -> None:
        if tuner := setup.plan.tuner:
            self._tuner = tuner
            self._parameter = setup.plan.parameters[tuner.parameter]
            value = setup.plan.parameter_values(settings.param)[tuner.parameter]
            self._tuned_hz = tuner.centre_hz + value * tuner.unit_hz
            self._show_tuning()

    def _show_tuning(self) -> None:
        if self._tuner is None or self.pass_band.moving:
            return
        (scale,) = self.subject.scales
        edges_hz = (self._tuned_hz + side * self._tuner.width_hz / 2 for side in (-1, 1))
        self.pass_band.blockSignals(True)
        self.pass_band.setRegion([(edge_hz - scale.start) / scale.step for edge_hz in edges_hz])
        self.pass_band.blockSignals(False)
        self.frequency.show_text(exact_hertz(round(self._tuned_hz, 3)))

    def _limits_hz(self, tuner: Tuner) -> list[float]:
        return sorted(tuner.centre_hz + one * tuner.unit_hz for one in (self._parameter.min, self._parameter.max))

    def _pointed_hz(self, index: float) -> float:
        """Rounded to the digits that one pixel resolves."""
        (scale,) = self.subject.scales
        low, high = self.plot.vb.viewRange()[0]
        pixel_hz = abs(scale.step) * (high - low) / max(1, self.plot.vb.width())
        return float(round(scale.value(index), -math.floor(math.log10(pixel_hz))))

    def _clicked(self, index: float) -> None:
        if self._is_editable:
            self._wanted_hz = self._pointed_hz(index)
            self._timer.start(_CLICK_MS)

    def _dragged(self) -> None:
        self._wanted_hz = self._pointed_hz(sum(self.pass_band.getRegion()) / 2)
        if not self._timer.isActive():
            self._timer.start(_DRAG_MS)

    def _dropped(self) -> None:
        self._dragged()
        self._timer.start(0)

    def _typed(self, text: str) -> None:
        if self._tuner is None:
            return
        low_hz, high_hz = self._limits_hz(self._tuner)
        hertz = frequency_in(text, low_hz, high_hz)
        if hertz is None:
            band = f"{exact_hertz(low_hz)} to {exact_hertz(high_hz)}"
            self.refused.emit(f"{text[:40]!r} is not a frequency in this band, which reaches from {band}.")
            self._show_tuning()
        else:
            self._tune(hertz)

    def _tune(self, hertz: float) -> None:
        if tuner := self._tuner:
            low_hz, high_hz = self._limits_hz(tuner)
            value = round((min(max(hertz, low_hz), high_hz) - tuner.centre_hz) / tuner.unit_hz, 9)
            if self._parameter.whole:
                value = round(value)
            self.tuned.emit(f"{tuner.parameter}={exact_number(value)}")


def frequency_in(text: str, low_hz: float, high_hz: float) -> float | None:
    """The frequency that the text names, if it is in the band. A bare number may be in Hz, kHz, MHz or GHz."""
    typed = text.strip().replace("−", "-")
    has_unit = typed[-1:].isalpha()
    try:
        number = parse_number(typed.replace("m", "M"))  # nobody tunes in millihertz
    except ValueError:
        return None
    factors = [1.0] if has_unit else [1e6, 1e3, 1e9, 1.0]
    return next((number * factor for factor in factors if low_hz <= number * factor <= high_hz), None)
