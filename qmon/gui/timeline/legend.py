"""The timeline's legend. It lists what the run can show, not what one frame does, so that it stands still."""

from collections import Counter
from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetricsF

from qmon.analysis.history.history import History
from qmon.analysis.saving import saves_of
from qmon.gui.parts.theme import Theme, activity_group
from qmon.gui.timeline.view import View
from qmon.gui.timeline.words import KEPT, SILENT
from qmon.model.trace import Activity

ROW_PX = 16
SWATCH_PX = 14  # the coloured square and the gap after it
_MAX_ROWS = 6
_MAX_STAGES = 24  # another program may have hundreds of kernels, and then only those in view are listed
_LEFT_PX = 6.0
_GAP_PX = 9
_MORE_PX = 72
_MAX_NAME_PX = 220
# The name and the meaning of each of the theme's colours for the host, and for idle time.
_HOST = {
    "enqueue": ("enqueue", "the host is inside an enqueue call"),
    "collect": ("collect", "the host is collecting a result, or sending a report"),
    "stall": ("stall", "the operating system did not run the engine"),
    "work": ("host work", "the host is working or allocating memory"),
    "files": ("waiting", "the host is waiting, as for the input or the output file"),
}
_PROGRAM_HOST = _HOST | {
    "collect": ("asleep", "the thread is asleep, or waiting for something other than the device"),
    "stall": ("compile", "the thread is compiling kernels"),
    "work": ("allocate", "the thread is allocating or freeing memory"),
    "files": ("waiting", "the thread is waiting for the device"),
}
_IDLE = {
    "no_record": ("no record", "the next record had not arrived"),
    "ring": ("ring full", "the ring had no free buffer"),
    "host": ("host late", "the host had not enqueued the next command, or was blocked"),
    "driver": ("driver", "the driver was launching a command, or holding it for another"),
    "unexplained": ("unexplained", "nothing in the trace explains it"),
}


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    colour: str
    meaning: str = "a stage"
    hatched: bool = False


Legend = dict[str, list[Key]]  # by heading


@dataclass(frozen=True, slots=True)
class LegendEntry:
    name: str
    key: Key | None  # None for plain text, such as a heading or "+3 more"
    row: int
    left: float
    name_width: float


def legend_of(history: History, view: View, theme: Theme, stages_in_view: set[int]) -> Legend:
    setup = history.setup_at(view.end_ns)
    seen = history.detail.activities
    groups = {"enqueue", "collect", "stall"} if setup else {"enqueue"}
    groups |= {activity_group(one) for one in seen if one not in (Activity.GATE, Activity.HELD, Activity.LINK)}
    if history.observed and history.observed.program.blocking_stages:
        groups.add(activity_group(Activity.WAIT))
    words = _PROGRAM_HOST if history.observed else _HOST
    host = [Key(name, theme.activities[group], meaning) for group, (name, meaning) in words.items() if group in groups]
    records = _record_keys(history, view, theme)
    if setup and not setup.timed:
        return {"Records": records, "Host": host}
    stages = _stage_keys(history, view, theme, stages_in_view)
    if Activity.GATE in seen:
        stages.append(Key("pre-armed", theme.faint, "a chain is enqueued, and waits for its record", hatched=True))
    idle = [Key(name, theme.causes[group], meaning) for group, (name, meaning) in _IDLE.items()]
    legend = {"Stages": stages, "Records": records, "Host": host, "Idle": idle}
    return {heading: keys for heading, keys in legend.items() if keys and history.stages}


def _stage_keys(history: History, view: View, theme: Theme, in_view: set[int]) -> list[Key]:
    listed = {stage for _, stage in history.detail.lanes}  # another program's other stages are calls on the host
    if setup := history.setup_at(view.end_ns):
        listed = set(range(setup.first_stage, setup.first_stage + len(setup.plan.steps)))
    listed = in_view if len(listed) > _MAX_STAGES else listed | in_view
    colours = stage_colours(history, view, theme)
    return list(dict.fromkeys(Key(history.stages[stage].name, colours[stage]) for stage in sorted(listed)))


def stage_colours(history: History, view: View, theme: Theme) -> list[str]:
    """The workload in view gets the clearest colours."""
    setup = history.setup_at(view.end_ns)
    return theme.stage_colours(history.stages, setup.first_stage if setup else 0)


def _record_keys(history: History, view: View, theme: Theme) -> list[Key]:
    observed = history.observed
    if observed and not (observed.reports_overruns or observed.program.acquisition):
        return []
    keys = [
        Key("arriving", theme.record, "the instrument is writing a record"),
        Key("lost", theme.overrun, "records found no free buffer"),
    ]
    if view.shows_buffers:
        keys.append(Key("in use", theme.in_use, "a complete record is in the buffer"))
    ledger = history.totals.ledger
    if ledger.overwritten or ledger.aborted or (history.setup and history.setup.policy == "overwrite"):
        keys.append(Key("abandoned", theme.overrun, "the record was overwritten or aborted", hatched=True))
    if Activity.HELD in history.detail.activities:
        keys.append(Key("source held", theme.limit, "the ring was full, so the source had to wait", hatched=True))
    if any(save.keep for save in saves_of(history).statuses):
        keys.append(Key(KEPT, theme.good, "an event that a save kept by its condition"))
    if history.signal.camera_changes:
        keys.append(Key("either exposure", theme.text, "the frame may have the old setting or the new", hatched=True))
    if history.silences and history.silences.spans_ns:
        keys.append(Key(SILENT, theme.warning, "the source sent nothing"))
    if len(history.detail.missing.starts):
        keys.append(Key("no detail", theme.line, "only the counts and trends of this time are kept", hatched=True))
    return keys


def _short_names(keys: list[Key], metrics: QFontMetricsF) -> list[str]:
    """Kernels of one family share the start of their names. Those that would still read alike stay whole."""
    short = {key.name: metrics.elidedText(key.name, Qt.TextElideMode.ElideMiddle, _MAX_NAME_PX) for key in keys}
    uses = Counter(short.values())
    return [short[key.name] if uses[short[key.name]] == 1 else key.name for key in keys]


def lay_out_legend(legend: Legend, width: float, metrics: QFontMetricsF) -> list[LegendEntry]:
    """A group starts a new row unless all of it fits into the present one."""
    entries: list[LegendEntry] = []
    row = 0
    left = _LEFT_PX
    for at, (heading, keys) in enumerate(legend.items()):
        names = _short_names(keys, metrics)
        widths = [min(metrics.horizontalAdvance(name) + 2, width - _LEFT_PX - SWATCH_PX) for name in names]
        heading_px = metrics.horizontalAdvance(f"{heading}:") + 2
        if entries and left + heading_px + sum(widths) + len(keys) * (SWATCH_PX + _GAP_PX) > width:
            row += 1
            left = _LEFT_PX
        entries.append(LegendEntry(f"{heading}:", None, row, left - SWATCH_PX, heading_px))
        left += heading_px + _GAP_PX / 2
        last_row = _MAX_ROWS - len(legend) + at  # leaves a row for each later group
        for shown, (key, name, name_px) in enumerate(zip(keys, names, widths, strict=True)):
            if row >= last_row and left + SWATCH_PX + name_px > width - _MORE_PX * (shown < len(keys) - 1):
                entries.append(LegendEntry(f"+{len(keys) - shown} more", None, row, left - SWATCH_PX, _MORE_PX))
                left = width
                break
            if left + SWATCH_PX + name_px > width:
                row += 1
                left = _LEFT_PX
            entries.append(LegendEntry(name, key, row, left, name_px))
            left += SWATCH_PX + name_px + _GAP_PX
        left += _GAP_PX
    return entries
