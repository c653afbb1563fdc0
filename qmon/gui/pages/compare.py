"""The Compare page: two variants of the present settings, the verdict, and their timelines."""

from collections.abc import Callable

from qmon.client.views.static import StaticView
from qmon.experiments.compare.compare import TRIAL_S, Comparison, compare
from qmon.experiments.job import Job
from qmon.gui.controller import Controller
from qmon.gui.pages.base import ExperimentPage
from qmon.gui.pages.trial_plot import TrialPlot
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import clear, column, entry, label, row
from qmon.gui.side_by_side import SideBySide
from qmon.model.settings import parse_as, parse_share, seconds
from qmon.model.units import exact_seconds
from qmon.storage.presets import Preset

_PURPOSE = "Is B really faster than A?"
_HELP = (
    "Enter the options that differ in A and B, such as queues=1 and queues=2, and press Compare.\n"
    "A and B run in turn at full speed. All other settings are as on the Monitor page.\n\n"
    "The result is the ratio of their throughputs with a 95% interval, from 8 to 24 pairs of short trials."
)
_SIDE = "Options and their values, as in queues=2,layout=per-stage. The rest are as on the Monitor page."


class ComparePage(ExperimentPage):
    def __init__(self, controller: Controller, theme: Theme) -> None:
        super().__init__(controller, theme, "Compare", _PURPOSE, _HELP)
        self.a, self.b = entry("queues=1", _SIDE), entry("queues=2", _SIDE)
        self.both = entry("", _SIDE, "as on the Monitor page")
        self.smallest = entry(
            "5%", "A difference in throughput smaller than this counts as no difference.", width_px=60
        )
        self.trial_time = entry(exact_seconds(TRIAL_S), "How long each trial runs.", width_px=70)
        self.result: SideBySide | None = None
        self._results = column(spacing=8)
        form = row(
            label("A"),
            (self.a, 2),
            label("B"),
            (self.b, 2),
            label("Both"),
            (self.both, 3),
            label("Smallest difference"),
            self.smallest,
            label("Trial time"),
            self.trial_time,
        )
        self.lay_out(form, self._results)

    def run_preset(self, preset: Preset) -> None:
        settings, wanted = self.present_settings(), preset.settings(self.controller.settings)
        both = {name.replace("_", "-"): wanted.text(name) for name in wanted.differences(settings)} | preset.options
        for box, options in ((self.a, preset.a), (self.b, preset.b), (self.both, both)):
            box.setText(", ".join(f"{key}={value}" for key, value in options.items()))
        self.run()

    def prepare(self) -> Callable[[Job], Comparison]:
        both = self.present_settings().with_text("rate", "max").with_pairs(self.both.text())
        a = both.with_pairs(self.a.text())
        b = both.with_pairs(self.b.text())
        smallest = parse_share("The smallest difference", self.smallest.text())
        trial_s = parse_as(seconds(0.01, 600), "The trial time", self.trial_time.text())
        self._names = (f"A: {self.a.text() or 'unchanged'}", f"B: {self.b.text() or 'unchanged'}")
        return lambda job: compare(a, b, job, smallest, trial_s)

    def clear_result(self) -> None:
        clear(self._results)
        self.result = None

    def show_result(self, result: Comparison) -> None:
        self.show_verdict(result.sentence.replace(": ", ". ", 1))
        clear(self._results)
        first, second = (f"{name} · one typical trial of {len(result.trials)}" for name in self._names)
        views = StaticView(result.histories[0]), StaticView(result.histories[1])
        self.plot = TrialPlot(result, self.theme)
        self.result = SideBySide((first, second), views, self.theme)
        self._results.addWidget(self.plot)
        self._results.addWidget(self.result, 1)
        self.show_results_area(True)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        if self.result:
            self.result.set_theme(theme)
            self.plot.theme = theme
            self.plot.update()
