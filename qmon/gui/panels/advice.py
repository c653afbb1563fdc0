"""The ranked advice. One item is open, with its evidence; the others take one line each until they are clicked."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPalette, QResizeEvent
from PySide6.QtWidgets import QWidget

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.analysis.summary_text import bottleneck_text
from qmon.gui.parts.widgets import button, column, holding, label, row, scrolling, tool, yielding

_SHOWN = 3
_MARGIN_PX = 8
_MAX_RESERVED_LINES = 24  # in a very narrow panel, longer advice scrolls


def _change_first(action: str) -> str:
    """A line that is cut short must show the change, and not only the condition with which an action may begin."""
    condition, _, change = action.partition(", ")
    if not (condition.startswith("If ") and change):
        return action
    return f"{change[0].upper()}{change[1:]}, if {condition.removeprefix('If ')}"


class _Card(QWidget):
    """One item of advice. Cards are reused, so that new figures never move a button from under the pointer."""

    applied = Signal(object)
    opened = Signal()

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.advice: Advice | None = None
        self.action, self.evidence = label(scale=1.1, bold=True, wraps=True), label(wraps=True)
        self.summary = yielding(label())
        self.why = tool("Why?", "Show the evidence and the predicted gain.", self.opened.emit)
        self.why.setAutoRaise(True)
        self.apply = button("Apply", "Change the settings as advised.", lambda: self.applied.emit(self.advice))
        layout = row((column(self.action, self.evidence, self.summary, spacing=2), 1), self.why)
        layout.addWidget(self.apply, 0, Qt.AlignmentFlag.AlignTop)
        self.setLayout(layout)

    def show_advice(self, rank: int, advice: Advice | None, can_apply: bool, is_open: bool) -> None:
        self.advice = advice
        self.setVisible(advice is not None)
        if advice is None:
            return
        self.action.setText(f"{rank}. {advice.action}")
        self.summary.setText(" · ".join(filter(None, [f"{rank}. {_change_first(advice.action)}", advice.gain])))
        self.evidence.setText(f"{advice.evidence} {advice.gain}")
        for part in (self.action, self.evidence):
            part.setVisible(is_open)
        for collapsed_part in (self.summary, self.why):
            collapsed_part.setVisible(not is_open)
        self.apply.setVisible(can_apply and bool(advice.options))


class AdvicePanel(QWidget):
    applied = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.heading = yielding(label(faint=True))
        self.setBackgroundRole(QPalette.ColorRole.Base)
        self.setAutoFillBackground(True)
        self._outlook = label(wraps=True)
        self.cards = [_Card() for _ in range(_SHOWN)]
        self._open = 0
        self._can_apply = False
        for at, card in enumerate(self.cards):
            card.applied.connect(self.applied)
            card.opened.connect(lambda at=at: self._open_card(at))
        self._content = holding(column(self._outlook, *self.cards, None, spacing=6))
        self.scroll_area = scrolling(self._content)
        self._content.setBackgroundRole(QPalette.ColorRole.Base)
        self.setLayout(column(self.heading, (self.scroll_area, 1), margin=_MARGIN_PX, spacing=2))

    def refresh(self, assessment: Assessment, can_apply: bool) -> None:
        advice = assessment.advice[:_SHOWN]
        heading = "Advice" if advice else "No advice"
        if assessment.bottleneck != "none":
            heading += f" · Bottleneck: {bottleneck_text(assessment.bottleneck)}"
        self.heading.setText(heading)
        self._outlook.setText(assessment.outlook)
        self._outlook.setVisible(not advice)
        if [one.cause for one in advice] != [card.advice.cause for card in self.cards if card.advice]:
            self._open = 0
        self._can_apply = can_apply
        for at, card in enumerate(self.cards):
            card.show_advice(at + 1, advice[at] if at < len(advice) else None, can_apply, at == self._open)
        self._reserve_height()

    def _open_card(self, opened: int) -> None:
        self._open = opened
        for at, card in enumerate(self.cards):
            card.show_advice(at + 1, card.advice, self._can_apply, at == opened)
        self._reserve_height()

    def _reserve_height(self) -> None:
        """Grow the panel if necessary, so that the advice never needs scrolling."""
        area = self.scroll_area
        width = area.width() - area.verticalScrollBar().sizeHint().width()
        needed = self._content.heightForWidth(width) if self.isVisible() else 0
        area.setMinimumHeight(max(0, min(needed, _MAX_RESERVED_LINES * self.fontMetrics().lineSpacing())))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._reserve_height()
