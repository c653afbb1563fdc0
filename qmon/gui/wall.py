"""The wall display, which full screen shows in place of the monitor: status, figures and trends in large type."""

from datetime import datetime

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QLayout, QWidget

from qmon.analysis.advice.advice import Assessment
from qmon.gui.panels.status_strip import StatusStrip
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, label, row, sized, yielding
from qmon.gui.trends.frame import TrendFrame
from qmon.gui.trends.panel import TrendPlots

_BASE_SIZE = (1366, 768)
# Relative to the window's usual type, on a screen of that size.
_FIGURES_SCALE = 2.5
_TEXT_SCALE = 2


class WallStatus(StatusStrip):
    """The status strip in two rows."""

    def _lay_out(self) -> QLayout:
        words = column(None, self.source, self.reason, None, spacing=0)
        for text in (*self.values.values(), *self._captions.values()):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        figures = row(*((figure, 1) for figure in self.figures), spacing=14)
        return column(row(self.badge, (words, 1), self.acknowledge, self.restart, spacing=24), figures, spacing=10)


class Wall(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.strip = WallStatus()
        self.plots = TrendPlots(theme)
        self.advice = yielding(label(bold=True))
        self._clock = label(faint=True)  # shows from afar that the display has not hung
        self._clock.setAlignment(Qt.AlignmentFlag.AlignRight)
        hint = label("F11 or Esc brings back the controls", faint=True)
        foot = row((self.advice, 1), hint, self._clock, spacing=24)
        self.setLayout(column(self.strip, (self.plots, 1), foot, margin=16, spacing=10))
        self.layout().setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)  # type: ignore[union-attr]

    def show_run(self, frame: TrendFrame, assessment: Assessment, name: str, theme: Theme) -> None:
        self.plots.theme = theme
        self.plots.show_frame(frame)
        self.advice.setText("".join(f"Advice: {one.action}" for one in assessment.advice[:1]))
        self._clock.setText(f"{name}   {datetime.now():%H:%M:%S}")

    def resizeEvent(self, event: QResizeEvent) -> None:
        scale = min(self.width() / _BASE_SIZE[0], self.height() / _BASE_SIZE[1])
        self.strip.set_scale(_FIGURES_SCALE * scale, _TEXT_SCALE * scale)
        for part in (self.plots, self._clock, self.strip.acknowledge, self.strip.restart):
            part.setFont(sized(self.font(), _TEXT_SCALE * scale))
        self.advice.setFont(sized(self.font(), _TEXT_SCALE * scale, bold=True))
