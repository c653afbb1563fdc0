"""The ranked advice, each piece with its evidence and a button that applies it."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.gui.parts.widgets import column, holding, label, row, scrolling, tool

_ALL_WELL = "None: nothing points to a problem."
_SHOWN = 3


class _Card(QWidget):
    """It is reused, so that new figures never take a button away from under the pointer."""

    applied = Signal(object)

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.advice: Advice | None = None
        self._action, self._why = label(bold=True, wraps=True), label(faint=True, wraps=True)
        self.apply = tool("Apply", "Change the settings as advised.", lambda: self.applied.emit(self.advice))
        heading = row((self._action, 1))
        heading.addWidget(self.apply, 0, Qt.AlignmentFlag.AlignTop)
        self.setLayout(column(heading, self._why, spacing=1))

    def show_advice(self, rank: int, advice: Advice | None, can_apply: bool) -> None:
        self.advice = advice
        self.setVisible(advice is not None)
        if advice is not None:
            self._action.setText(f"{rank}. {advice.action}")
            self._why.setText(f"{advice.evidence} {advice.gain}")
            self.apply.setVisible(can_apply and bool(advice.options))


class AdvicePanel(QWidget):
    applied = Signal(object)
    undone = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.heading = label(bold=True)
        self.undo = tool(
            "Undo", "Go back to the settings from before the last advice was applied (Ctrl+Z).", self.undone.emit
        )
        self._nothing = label(_ALL_WELL, faint=True, wraps=True)
        self.cards = [_Card() for _ in range(_SHOWN)]
        for card in self.cards:
            card.applied.connect(self.applied)
        cards = scrolling(holding(column(self._nothing, *self.cards, None, spacing=8)))
        self.setLayout(column(row((self.heading, 1), self.undo), (cards, 1), margin=6))

    def refresh(self, assessment: Assessment, can_apply: bool, can_undo: bool) -> None:
        self.heading.setText("" if assessment.bottleneck == "none" else f"Limit: {assessment.bottleneck}")
        self._nothing.setText(assessment.outlook or _ALL_WELL)
        self._nothing.setVisible(not assessment.advice)
        self.undo.setVisible(can_undo)
        for at, card in enumerate(self.cards):
            card.show_advice(at + 1, assessment.advice[at] if at < len(assessment.advice) else None, can_apply)
