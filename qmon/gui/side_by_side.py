"""Two runs next to each other, at one scale of time."""

from PySide6.QtWidgets import QWidget

from qmon.analysis.caption import MEASURED, describe_setup
from qmon.analysis.programs.comparison import compare_summaries
from qmon.analysis.summary import in_words
from qmon.gui.theme import Theme
from qmon.gui.timeline.panel import TimelinePanel
from qmon.gui.widgets import column, label, row, yielding
from qmon.station.views.run_view import RunView
from qmon.station.views.static import StaticView

_SHOWN = ("Device", "Duration", *MEASURED, "Commands", "Bottleneck")


class SideBySide(QWidget):
    def __init__(self, names: tuple[str, str], runs: tuple[RunView, RunView], theme: Theme) -> None:
        super().__init__()
        self.runs, self.panels = runs, [TimelinePanel(run, theme) for run in runs]
        sides, summaries = [], []
        for name, run, panel in zip(names, runs, self.panels, strict=True):
            history = run.history
            summary = run.summary() | ({"bottleneck": None} if isinstance(run, StaticView) else {})  # never analysed
            summaries.append(summary)
            facts = [describe_setup(history.setup)] if history.setup else []
            facts += (f"{what}: {text}" for what, text in in_words(summary) if what in _SHOWN)
            words = yielding(label("\n".join(facts), wraps=True))
            words.setFixedHeight((len(_SHOWN) + 2) * words.fontMetrics().lineSpacing())
            words.setAlignment(words.alignment().AlignTop)
            sides.append((column(yielding(label(f"{name} · {history.title}", 1.1, bold=True)), (panel, 1), words), 1))
            panel.hint.hide()
            panel.refresh(at_once=True)
            panel.timeline.moved.connect(lambda panel=panel: self._match(panel))
        self.verdict = yielding(label(compare_summaries(*summaries).verdict, bold=True, wraps=True))
        self.setLayout(column((row(*sides, spacing=12), 1), self.verdict))
        self.verdict.setVisible(all(run.history.observed for run in runs))
        self._match(max(self.panels, key=lambda panel: panel.view.span_ns))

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
