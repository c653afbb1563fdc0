"""Exporting a run's rows as CSV or Chrome trace JSON."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.run_view import RunView
from qmon.client.export.ranges import checked_window
from qmon.model.errors import BadInput
from qmon.model.messages import Report
from qmon.model.settings import MAX_QUEUES
from qmon.storage.files import replacing
from qmon.storage.traces.chrome_export import write_chrome
from qmon.storage.traces.csv_export import write_csv
from qmon.storage.traces.exported import About

_WRITERS = {".csv": write_csv, ".json": write_chrome}
ROW_SUFFIXES = tuple(_WRITERS)
_PIECE_ROWS = 20_000


def _about(history: History, missing: Track, start_ns: int, end_ns: int) -> About:
    setup, observed = history.setup, history.observed
    stretches = np.clip(np.column_stack([missing.starts, missing.ends]), start_ns, end_ns).tolist()
    return About(
        history.title, setup.device.name if setup else observed.device if observed else None, history.wall_time_s,
        start_ns, end_ns, history.stages,
        observed.queues if observed else tuple(map(history.queue_name, range(MAX_QUEUES))),
        observed is None or observed.reports_overruns,
        tuple((start, end) for start, end in stretches if start < end),
        tuple((one.time_ns, one.kind, one.text) for one in history.log if start_ns <= one.time_ns <= end_ns),
        observed.program if observed else None,
    )  # fmt: skip


def _pieces(report: Report) -> Iterator[Report]:
    """Splits all tables at the same times, so that each piece stays small when converted to Python objects."""
    tables = [rows.take(np.argsort(rows["start"], kind="stable")) for rows in report.tables]
    cuts_ns = np.sort(np.concatenate([rows["start"][_PIECE_ROWS::_PIECE_ROWS] for rows in tables]))
    parts = (np.split(rows, np.searchsorted(rows["start"], cuts_ns)) for rows in tables)
    for commands, fills, spans, losses in zip(*parts, strict=True):
        yield Report(commands=commands, fills=fills, spans=spans, losses=losses)


def _reports(watched: RunView, missing: Track, start_ns: int, end_ns: int) -> Iterator[Report]:
    """An overrun is exported even where the detail around it is gone."""
    marks = watched.history.episodes.marks
    inside = missing.covered(marks["start"] - 1, marks["start"] + 1) > 0
    marks = marks[inside & (marks["end"] >= start_ns) & (marks["start"] <= end_ns)]
    for report in watched.detail(start_ns, end_ns):
        marks = marks[~np.isin(marks["start"], report.losses["start"])]
        yield from _pieces(report)
    yield Report(losses=marks)


def export_rows(watched: RunView, path: Path, window_ns: tuple[int, int] | None = None) -> None:
    """Exports the rows that overlap the window, in the format of the suffix. The file is replaced atomically."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise BadInput(f"Cannot export rows as {path.name}. End the name in {' or '.join(ROW_SUFFIXES)}.")
    history = watched.history
    window_ns = checked_window(history, window_ns)
    missing = watched.missing(*window_ns)
    with replacing(path) as scratch, scratch.open("wb") as file:
        write(file, _reports(watched, missing, *window_ns), _about(history, missing, *window_ns))
