"""Two runs next to each other, on the same time scale."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QGridLayout, QWidget

from qmon.analysis.caption import MEASURED, describe_setup
from qmon.analysis.run_view import RunView
from qmon.analysis.status import status
from qmon.analysis.summary_text import in_words
from qmon.client.views.static import StaticView
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, label, yielding
from qmon.gui.timeline.panel import TimelinePanel
from qmon.programs.advice.comparison import compare_summaries

_SHOWN = ("Device", "Duration", *MEASURED, "Commands", "Bottleneck")
_FOLLOW_MS = 200


class SideBySide(QWidget):
    def __init__(self, names: tuple[str, str], runs: tuple[RunView, RunView], theme: Theme) -> None:
        super().__init__()
        self.runs, self.panels = runs, [TimelinePanel(run, theme) for run in runs]
        self._names = names
        self.headings = [yielding(label("", 1.1, bold=True)) for _ in runs]
        self.facts = [yielding(label(wraps=True)) for _ in runs]
        sides = QGridLayout()
        sides.setHorizontalSpacing(12)
        sides.setRowStretch(1, 1)
        for side, (heading, panel, words) in enumerate(zip(self.headings, self.panels, self.facts, strict=True)):
            words.setAlignment(words.alignment().AlignTop)
            for at, part in enumerate((heading, panel, words)):
                sides.addWidget(part, at, side)
            sides.setColumnStretch(side, 1)
            panel.refresh(at_once=True)
            panel.timeline.moved.connect(lambda panel=panel: self._match(panel))
        self.verdict = yielding(label(bold=True, wraps=True))
        self.setLayout(column((sides, 1), self.verdict))
        self._show_summaries()
        self._match(max(self.panels, key=lambda panel: panel.view.span_ns))
        self._timer = QTimer(self, interval=_FOLLOW_MS)
        self._timer.timeout.connect(self._follow)
        self._timer.start()

    def _follow(self) -> None:
        """Either run may be a recording that is still growing."""
        grown = [panel for run, panel in zip(self.runs, self.panels, strict=True) if run.pump()]
        for panel in grown:
            panel.refresh(at_once=panel.view.follows)
        if grown:
            self._show_summaries()

    def _show_summaries(self) -> None:
        summaries = []
        for name, run, heading, words in zip(self._names, self.runs, self.headings, self.facts, strict=True):
            history, is_trial = run.history, isinstance(run, StaticView)  # a trial is never analysed
            summaries.append(summary := run.summary() | ({"bottleneck": None} if is_trial else {}))
            facts = [describe_setup(history.setup)] if history.setup else []
            facts += (f"{what}: {text}" for what, text in in_words(summary) if what in _SHOWN)
            words.setText("\n".join(facts))
            title = history.title.removesuffix(f" · {name}")  # a trace is titled by its file name
            heading.setText(" · ".join(filter(None, (name, title, "" if is_trial else status(history).state))))
        self.verdict.setText(compare_summaries(*summaries).verdict)
        self.verdict.setVisible(all(run.history.observed for run in self.runs))

    def _match(self, leader: TimelinePanel) -> None:
        for panel in self.panels:
            if panel is not leader and panel.view.span_ns != leader.view.span_ns:
                panel.view.zoom(panel.timeline.watched.history, leader.view.span_ns / panel.view.span_ns)
                panel.view.span_ns = leader.view.span_ns
                panel.timeline.update()

    def set_theme(self, theme: Theme) -> None:
        for panel in self.panels:
            panel.timeline.theme = theme
            panel.timeline.update()
