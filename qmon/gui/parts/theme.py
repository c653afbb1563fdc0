"""Colours, from the theme files."""

from dataclasses import dataclass
from functools import cache

import msgspec
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from qmon.analysis.explain.waits import Cause
from qmon.model.files import RESOURCES, read_toml
from qmon.model.trace import Activity, Stage

THEMES = ("dark", "light")
# Related activities and causes share a colour, which keeps the legend short. Labels and tooltips name each one.
_ACTIVITY_GROUPS = {
    Activity.CALL: "enqueue",
    Activity.TAKE: "collect",
    Activity.REPORT: "collect",
    Activity.STALL: "stall",
    Activity.READ: "files",
    Activity.OUTPUT: "files",
    Activity.WAIT: "files",
    Activity.SLEEP: "collect",
    Activity.BUILD: "stall",
}
_CAUSE_GROUPS = {
    Cause.NO_RECORD: "no_record",
    Cause.NO_BUFFER: "ring",
    Cause.NOT_ENQUEUED: "host",
    Cause.HOST_BLOCKED: "host",
    Cause.UNEXPLAINED: "unexplained",
}
_GOLDEN_ANGLE = 0.381966  # of a turn


def activity_group(activity: int) -> str:
    return _ACTIVITY_GROUPS.get(Activity(activity), "work")


def _spare_colour(rank: int) -> str:
    """For stages beyond the theme's colours."""
    return QColor.fromHslF(rank * _GOLDEN_ANGLE % 1, 0.55, (0.72, 0.42, 0.58)[rank % 3]).name()


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    raised: str
    line: str
    text: str
    faint: str
    accent: str
    shaded: str  # under the trends' solid curves
    limit: str  # of the trends' dashed curves
    on_colour: str
    good: str
    warning: str
    overrun: str
    record: str
    in_use: str
    stages: dict[str, list[str]]
    activities: dict[str, str]
    causes: dict[str, str]

    @property
    def curves(self) -> list[str]:
        """The colours of several curves in one plot."""
        first, *others = self.stages["kernel"]
        return [self.accent, first, *self.stages["download"], *others]

    def stage_colours(self, stages: tuple[Stage, ...], first: int = 0) -> list[str]:
        """The colour of each stage, which no stage of another name has. Those from `first` on choose first."""
        unused = {kind: list(colours) for kind, colours in self.stages.items()}
        by_name: dict[str, str] = {}
        in_turn = [*stages[first:], *stages[:first]]
        # Plain "download" keeps its colour when others are added. Another program's calls on the host choose last.
        in_turn.sort(key=lambda stage: (stage.kind == "other", stage.name != stage.kind))
        for stage in in_turn:
            if stage.name not in by_name:
                pool = unused.get(stage.kind) or unused["kernel"]
                by_name[stage.name] = pool.pop(0) if pool else _spare_colour(len(by_name))
        return [by_name[stage.name] for stage in stages]

    def text_on(self, fill: str) -> str:
        rgb = colour(fill)
        return "#ffffff" if 0.3 * rgb.redF() + 0.59 * rgb.greenF() + 0.11 * rgb.blueF() < 0.45 else self.on_colour

    def activity(self, activity: int) -> str:
        hatched: dict[int, str] = {Activity.GATE: self.faint, Activity.HELD: self.limit}
        return hatched.get(activity) or self.activities[activity_group(activity)]

    def cause(self, cause: int) -> str:
        return self.causes[_CAUSE_GROUPS.get(Cause(cause), "driver")]


@cache
def load_theme(name: str) -> Theme:
    return msgspec.convert(read_toml(RESOURCES / "themes" / f"{name}.toml", 1), Theme)


@cache
def colour(name: str, opacity: float = 1.0) -> QColor:
    """The result is cached and shared, so callers must not modify it."""
    result = QColor(name)
    result.setAlphaF(opacity)
    return result


def tab_style(theme: Theme) -> str:
    """A style sheet for flat tabs, with a line under the selected one."""
    return f"""
        QTabBar::tab {{ color: {theme.faint}; background: {theme.window}; padding: 4px 9px;
                        border: none; border-bottom: 2px solid {theme.window}; }}
        QTabBar::tab:hover {{ color: {theme.text}; }}
        QTabBar::tab:selected {{ color: {theme.text}; border-bottom-color: {theme.accent}; }}
        QTabBar::tab:selected:focus {{ background: {theme.raised}; }}
    """


def apply_theme(theme: Theme) -> None:
    role, palette = QPalette.ColorRole, QPalette(QColor(theme.raised), QColor(theme.window))
    for name, roles in (
        (theme.base, (role.Base, role.ToolTipBase, role.HighlightedText)),
        (theme.window, (role.AlternateBase,)),
        (theme.text, (role.Text, role.WindowText, role.ButtonText, role.ToolTipText)),
        (theme.faint, (role.PlaceholderText,)),
        (theme.accent, (role.Highlight, role.Link, role.Accent)),
    ):
        for one in roles:
            palette.setColor(one, QColor(name))
    for one in (role.Text, role.WindowText, role.ButtonText, role.Highlight):
        palette.setColor(QPalette.ColorGroup.Disabled, one, colour(theme.faint, 0.55))
    QApplication.setPalette(palette)
