"""Copying a history to a window that attaches late: all summaries at once, and detail one time range at a time."""

from dataclasses import replace

import numpy as np

from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.model.messages import Report
from qmon.model.trace import NEVER, Times
from qmon.station.link.protocol import Backlog, Excerpt


def take_backlog(history: History, with_previews: Report | None) -> Backlog:
    """The backlog shares no mutable data with the history, so another thread may send it."""
    report = replace(history.report.without_detail(), previews=with_previews.previews if with_previews else ())
    return Backlog(
        setups=tuple(history.setups),
        wall_time_s=history.wall_time_s,
        report=report,
        recent=tuple(history.recent),
        finished=history.finished,
        log=tuple(map(replace, history.log)),
        latest=tuple(history.latest.values()),
        ticks=history.trends.rows[1:].copy(),
        episodes=tuple(map(replace, history.episodes.all)),
        marks=history.episodes.marks.copy(),
        lanes=set(history.detail.lanes),
        activities=set(history.detail.activities),
        silences=history.silences,
        account=history.account,
    )


def restore_history(backlog: Backlog) -> History:
    history = History()
    history.setups.extend(backlog.setups)
    history.wall_time_s = backlog.wall_time_s
    history.report = backlog.report
    history.recent.clear()
    history.recent.extend(backlog.recent)
    history.finished = backlog.finished
    history.log.extend(backlog.log)
    history.latest.update({type(event): event for event in backlog.latest})
    if len(backlog.ticks):
        history.trends.add(backlog.ticks)
    history.episodes.all = list(backlog.episodes)
    history.episodes.marks = backlog.marks
    history.silences = backlog.silences
    history.account = backlog.account
    history.detail.lanes = backlog.lanes
    history.detail.activities = backlog.activities
    history.detail.mark_missing(0, history.now_ns)
    if history.setup:
        history.signal.add(backlog.report.previews, history.setup)
    return history


def within(track: Track, start_ns: int, end_ns: int) -> tuple[Times, Times]:
    starts, ends = np.maximum(track.starts, start_ns), np.minimum(track.ends, end_ns)
    return starts[starts < ends], ends[starts < ends]


def take_excerpt(history: History, start_ns: int, end_ns: int, max_rows: int) -> Excerpt | None:
    """Returns None if the time range has more than `max_rows` rows."""
    tables = [table.rows[table.index(start_ns) : table.index(end_ns)] for table in history.detail.tables]
    if sum(map(len, tables)) > max_rows:
        return None
    missing = within(history.detail.missing, start_ns, end_ns)
    return Excerpt(start_ns, end_ns, tuple(rows.copy() for rows in tables), missing)


def take_latest(history: History, max_rows: int) -> Excerpt | None:
    tables = history.detail.tables
    most = max_rows // len(tables)
    start_ns = max(int(table.rows["start"][-most]) + 1 if len(table) > most else -NEVER for table in tables)
    return take_excerpt(history, start_ns, NEVER, max_rows)


def add_excerpt(history: History, excerpt: Excerpt) -> None:
    detail = history.detail
    for table, rows in zip(detail.tables, excerpt.tables, strict=True):
        table.forget(excerpt.start_ns, excerpt.end_ns)
        table.add(rows)
    before, after = within(detail.missing, -NEVER, excerpt.start_ns), within(detail.missing, excerpt.end_ns, NEVER)
    detail.missing = Track(*(np.concatenate(parts) for parts in zip(before, excerpt.missing, after, strict=True)))
    if detail.too_full:
        detail.thin((), (excerpt.start_ns, excerpt.end_ns))
