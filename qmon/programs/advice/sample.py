"""Selects the part of another program's trace on which advice and the causes of idle time are based."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from qmon.analysis.explain.waits import Cause, explain
from qmon.analysis.history.detail import Slice
from qmon.analysis.history.history import History
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.timing.overlap import busy_and_overlapped_ns
from qmon.model.trace import NEVER, NONE, Activity, Rows, join
from qmon.programs.cycles.records import Records
from qmon.programs.cycles.steps import called_ns

Detail = Callable[[int, int], Iterable[Report]]

LEAST_RECORDS = 3
USUAL_COMMANDS = 2500
_USUAL_RECORDS, _MOST_RECORDS = 8, 600
_MOST_COMMANDS = 60_000
_SAMPLING_NS = 30_000_000_000  # a layer times at least one stretch in this long
_IDLE_COMMANDS = 20_000


@dataclass(frozen=True, slots=True)
class Sample:
    """Whole records of the main loop that follow one another, and the host's calls among them."""

    info: ExternalTraceInfo
    commands: Rows
    spans: Rows


def is_sampled(history: History) -> bool:
    return bool(history.observed and history.observed.program.is_sampled(history.totals.stage_times))


def _rows(detail: Detail, start_ns: int, end_ns: int) -> Report:
    tables = zip(Report().tables, *(piece.tables for piece in detail(start_ns, end_ns)), strict=True)
    commands, fills, spans, _ = (join(list(parts)) for parts in tables)
    return Report(commands=commands, fills=fills, spans=spans)


def _whole_records(rows: Report, start_ns: int, end_ns: int, count: int, has_gaps: bool) -> Rows:
    fills = rows.fills[(rows.fills["complete"] >= start_ns) & (rows.fills["end"] <= end_ns)]
    records = np.intersect1d(fills["record"], rows.commands["record"])
    if has_gaps:
        records = max(np.split(records, np.flatnonzero(np.diff(records) > 1) + 1), key=len)
    records = records[max(0, len(records) - count) // 2 :][:count]
    if len(records) < LEAST_RECORDS:
        return rows.commands[:0]
    return rows.commands.compress(np.isin(rows.commands["record"], records))


def _renumbered(commands: Rows, info: ExternalTraceInfo) -> Report:
    """The commands of a slow loop were stored before it had shown itself, and so without its numbers."""
    main = info.program.loops[0]
    commands["record"] = NONE
    records = Records(info.program.acquisition, patient=False, cycle=main.name if main.is_chosen else None)
    commands, fills = records.add(commands, info, NEVER)
    return Report(commands=commands, fills=fills)


def take_sample(history: History, info: ExternalTraceInfo, detail: Detail) -> Sample | None:
    """The latest cycles of a running program. For a finished one, the most typical of three intervals."""
    pace = info.program.pace
    has_gaps = is_sampled(history)
    length = max(1, round(pace.commands / pace.records))
    count = min(_MOST_RECORDS, max(_USUAL_RECORDS, USUAL_COMMANDS // length), _MOST_COMMANDS // length)
    period_ns = round(history.period_ns)
    since_ns, until_ns = pace.longest_stay_ns
    first_ns = since_ns - period_ns // 8  # a record may begin before the one before it has ended
    span_ns = min(until_ns - first_ns, max((count + 2) * period_ns, _SAMPLING_NS * has_gaps))
    shares = (0.3, 0.6, 0.9) if history.finished else (1.0,)
    stretches = []
    for start_ns in sorted({first_ns + round(share * (until_ns - first_ns - span_ns)) for share in shares}):
        window_ns = start_ns, start_ns + span_ns
        rows = _rows(detail, *window_ns)
        commands = _whole_records(rows, *window_ns, count, has_gaps)
        if info.program.loops and not has_gaps and 2 * len(commands) < min(count, pace.records) * length:
            rows = _rows(detail, start_ns - 2 * period_ns, window_ns[1])
            commands = _whole_records(_renumbered(rows.commands, info), *window_ns, count, has_gaps)
        stretches.append(commands)
    fullest = max(map(len, stretches))
    full = sorted((one for one in stretches if 5 * len(one) >= 4 * fullest), key=_ns_per_command)
    commands = full[(len(full) - 1) // 2]
    if not 0 < len(commands) <= 2 * _MOST_COMMANDS:
        return None
    start_ns = int(called_ns(commands).min())
    spans = _rows(detail, start_ns, int(called_ns(commands).max())).spans
    threads = np.array([*(info.program.stage(stage).thread for stage in range(len(info.stages))), NONE])
    is_own = np.isin(threads[np.minimum(spans["stage"], len(info.stages))], [*set(threads[commands["stage"]]), NONE])
    return Sample(info, commands, spans[(spans["start"] >= start_ns) & (is_own | (spans["activity"] == Activity.LINK))])


def _ns_per_command(commands: Rows) -> float:
    return float(np.ptp(commands["end"])) / len(commands) if len(commands) else 0.0


def idle_shares(history: History, sample: Sample | None, detail: Detail) -> dict[Cause, float] | None:
    """Why the device stood idle in the main loop, or in the whole program if it has none. A long one is sampled."""
    assert history.observed
    program = history.observed.program
    start_ns, end_ns = program.pace.longest_stay_ns
    if is_sampled(history) or program.pace.commands > _IDLE_COMMANDS:
        if sample:
            start_ns, end_ns = int(sample.commands["start"].min()), int(sample.commands["end"].max())
        elif is_sampled(history):
            return None
        else:
            start_ns = end_ns - (end_ns - start_ns) * _IDLE_COMMANDS // program.pace.commands
    rows = _rows(detail, start_ns, end_ns)
    if program.unseen or end_ns <= start_ns or not len(rows.commands):
        return None
    commands = rows.commands.take(np.argsort(rows.commands["start"], kind="stable"))
    fills = rows.fills.take(np.argsort(rows.fills["start"], kind="stable"))
    start_ns = max(start_ns, int(commands["start"][0]))
    piece = Slice(start_ns, end_ns, history.stages, commands, fills, rows.spans, rows.losses, program=program)
    idle_ns = explain(piece).idle_ns()
    shares = idle_ns / max(1, end_ns - start_ns)
    running_ns, _ = busy_and_overlapped_ns(commands["start"], commands["end"])
    busy = program.estimated_busy(running_ns, int((commands["end"] - commands["start"]).sum()))
    if busy is not None:  # the timed stretch only divides the idle time up
        shares = (1 - busy) * idle_ns / max(1, idle_ns.sum())
    return {cause: float(shares[cause]) for cause in Cause if shares[cause]}
