"""How the time in view was spent, and the critical path of the selected record."""

import html
from collections import defaultdict
from collections.abc import Callable

from PySide6.QtWidgets import QFrame, QTextBrowser

from qmon.analysis.explain.breakdown import Breakdown, break_down, why_no_detail
from qmon.analysis.explain.path import critical_path
from qmon.analysis.explain.waits import Cause, explain
from qmon.analysis.history.history import History
from qmon.gui.parts.theme import Theme
from qmon.gui.timeline.legend import stage_colours
from qmon.gui.timeline.view import View
from qmon.gui.timeline.words import UNTIMED, numbered, printable
from qmon.model.trace import NONE
from qmon.model.units import format_ns

_MAX_STAGES = 8
_MAX_NAME = 60
_BEHIND_OTHERS = (Cause.DEPENDENCY, Cause.QUEUE, Cause.DEVICE_BUSY)


def _table(title: str, rows: list[tuple[str, str, str]]) -> str:
    """Each row is a colour, a figure and a description."""
    cells = "".join(
        f"<tr><td style='color:{colour}'>■&nbsp;</td><td align=right style='white-space:pre'>{figure}&nbsp;</td>"
        f"<td>{html.escape(printable(words))}</td></tr>"
        for colour, figure, words in rows
    )
    return f"<b>{html.escape(title)}</b><table cellspacing=0>{cells}</table>"


def _percent(share: float) -> str:
    return "&lt;0.1%" if share < 0.0005 else f"{share:.1%}"


def _wait_colour(cause: Cause, theme: Theme) -> str:
    """A command that waits for other commands is no fault of the driver's, unless the device is idle meanwhile."""
    return theme.faint if cause in _BEHIND_OTHERS else theme.cause(cause)


def _causes(shares: dict[Cause, float], colour: Callable[[Cause], str]) -> list[tuple[str, str, str]]:
    largest_first = sorted(shares, key=lambda one: -shares[one])
    return [(colour(cause), _percent(shares[cause]), cause.label) for cause in largest_first]


def _stages(history: History, shares: dict[int, float], colours: list[str]) -> list[tuple[str, str, str]]:
    """The busiest, in their own order. Another program's kernel has a stage for each size, and one row here."""
    by_row: defaultdict[tuple[str, str], float] = defaultdict(float)
    for stage in sorted(shares):
        by_row[colours[stage], history.stages[stage].name[:_MAX_NAME]] += shares[stage]
    busiest = sorted(by_row, key=lambda row: -by_row[row])[:_MAX_STAGES]
    return [(colour, _percent(share), name) for (colour, name), share in by_row.items() if (colour, name) in busiest]


def _breakdown(history: History, view: View, parts: Breakdown, theme: Theme) -> str:
    stages = _stages(history, parts.stages, stage_colours(history, view, theme))
    tables = (
        _table(f"Device idle {1 - parts.busy:.1%}", _causes(parts.idle, theme.cause)),
        _table("Why commands waited", _causes(parts.waits, lambda cause: _wait_colour(cause, theme))),
    )
    overlap = "" if parts.overlap is None else f" ({parts.overlap:.0%} of it overlapped)"
    sampled = "<p>Estimated from samples of the visible range.</p>" if parts.sampled else ""
    columns = "".join(f"<td width='50%'>{table}</td>" for table in tables)
    busy = _table(f"Device busy {parts.busy:.1%}{overlap}, by stage", stages)
    return f"<table width='100%'><tr>{columns}</tr></table>{busy}{sampled}"


def _path(history: History, view: View, theme: Theme) -> str:
    fills = history.detail.fills.near(view.start_ns, view.end_ns)
    if not len(fills := fills[fills["record"] == view.record]):
        return ""
    piece = history.slice(int(fills["start"][0]), int(fills["end"][0]))
    colours, legs = stage_colours(history, view, theme), critical_path(piece, explain(piece), view.record)
    rows, records = [], numbered("record", view.record, fills["count"][0])
    for leg in legs:
        ran = theme.faint if leg.command == NONE else colours[piece.commands["stage"][leg.command]]
        rows.append((ran if leg.cause is None else _wait_colour(leg.cause, theme), format_ns(leg.length_ns), leg.text))
    return (
        _table(f"Critical path of {records}: {format_ns(sum(leg.length_ns for leg in legs))}", rows) + "<br>"
        if legs
        else ""
    )


def _markup(history: History, view: View, theme: Theme) -> str:
    if history.setup and not history.setup.timed:
        return UNTIMED
    path = "" if view.record == NONE else _path(history, view, theme)
    if parts := break_down(history, view.start_ns, view.end_ns):
        return path + _breakdown(history, view, parts, theme)
    if history.detail.missing.covered(view.start_ns, view.end_ns):
        return path + why_no_detail(history, view.start_ns, view.end_ns)
    return f"{path}There are no commands in the timeline's visible range."


class WaitsPanel(QTextBrowser):
    def __init__(self) -> None:
        super().__init__()
        self.setFrameShape(QFrame.Shape.NoFrame)
        self._markup = ""

    def refresh(self, history: History, view: View, theme: Theme) -> None:
        markup = _markup(history, view, theme)
        if markup != self._markup:
            self._markup, place = markup, self.verticalScrollBar().value()
            self.setHtml(markup)
            self.verticalScrollBar().setValue(place)
