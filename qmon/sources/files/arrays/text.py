"""An oscilloscope's CSV, or any table in text: which columns are signals, and what the sample rate is."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.samples import MAX_CHANNELS
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.sources.files.arrays.axes import note_channels, note_stated
from qmon.sources.files.arrays.stored import LoadedArray, StoredArray, choose, listing, opening
from qmon.sources.files.arrays.text_settings import read_settings
from qmon.sources.files.arrays.text_table import TextTable, read_table
from qmon.sources.files.timeline import Timeline, read_timeline, spacing
from qmon.sources.files.units import time_label

_INDEX = re.compile(r"(?i)(x|n|no|index|sequence|counter|samples?|points?)\b")
_SIGNAL = re.compile(r"(?i)(ch|volt|ampl|[ivqy]\b|real|re\b)")
_MOST_REPEATS = 10  # of a time that has too few digits


def _counts_up(values: NDArray[np.float64]) -> bool:
    """Whether a column rises in equal steps, but for a few gaps."""
    found = spacing(values)
    if found is None or not found.is_even or found.resolution > _MOST_REPEATS * found.step:
        return False
    return bool((values[found.breaks] > values[found.breaks - 1]).all()) and len(found.breaks) <= len(values) // 10


def _mostly_rises(values: NDArray[np.float64]) -> bool:
    """Times start again with each segment of a sequence."""
    rises = np.count_nonzero(values[1:] > values[:-1])
    falls = np.count_nonzero(values[1:] < values[:-1])
    return bool(falls <= rises // 10 and (rises or len(values) < 2))


def _axis_columns(table: TextTable, guess: bool) -> list[int]:
    """The columns that count time or samples. With `guess`, also a first column that rises evenly."""
    values = table.values
    axes: list[int] = []
    for column, labels in enumerate(table.labels):
        time = time_label(*labels)
        is_time = time is not None and (time.is_named or column == 0)
        is_index = any(map(_INDEX.match, labels)) or (column == 0 and labels[-1:] == [""])
        may_be_axis = guess and column == 0 and not any(map(_SIGNAL.match, labels))
        repeats = bool(axes) and np.array_equal(values[:, column], values[:, axes[0]]) and not any(labels)
        if (is_time and _mostly_rises(values[:, column])) or (
            (time or is_index or may_be_axis or repeats) and _counts_up(values[:, column])
        ):
            axes.append(column)
    return axes if len(axes) < values.shape[1] else axes[: values.shape[1] - 1]


def _timeline(name: str, table: TextTable, axes: list[int], rate: float | None, stated_unit: str) -> Timeline:
    """From a column of times, or else from clock times. Sample numbers give only the gaps."""
    counts = None
    for column in axes:
        values = table.values[:, column]
        labels = table.labels[column]
        time = time_label(*labels)
        is_bare = all(label in ("", "X") for label in labels) and not np.array_equal(values, values.round())
        if time or is_bare:
            return read_timeline(name, values, (time.unit if time else "") or stated_unit, rate)
        counts = counts or spacing(values)
    if table.clock_s is not None:
        return read_timeline(name, table.clock_s, "s", rate)
    return Timeline(rate, counts.gaps()) if counts else Timeline(rate)


def _read(path: Path) -> TextTable:
    with opening(path.name, "a table"):
        return read_table(path)


def _array(path: Path, table: TextTable, settings: Settings, guess: bool) -> StoredArray:
    count = table.values.shape[1]
    names = [
        next((label for label in labels if label), f"column {column + 1}") for column, labels in enumerate(table.labels)
    ]
    axes = [] if settings.channels == count else _axis_columns(table, guess)
    columns = [column for column in range(count) if column not in axes]
    notices = table.notices
    if wanted := dict(settings.source_options).get("dataset"):
        columns = [names.index(choose(path.name, dict.fromkeys(names, 2), wanted, "column")[0])]
    elif guessed := [f"column {at + 1}" for at in axes[:1] if at not in _axis_columns(table, guess=False)]:
        notices += (
            f"In {path.name}, columns that rise evenly are taken as the time axis: {listing(guessed)}. "
            f"Set channels to {count} to play every column.",
        )
    values = table.values[:, columns]
    if unusable := np.count_nonzero(~np.isfinite(values)):
        notices += (f"{path.name} has {counted(int(unusable), 'infinite or undefined value')}.",)
    has_names = any(re.search(r"[^\W\d]", label) for column in columns for label in table.labels[column])
    has_channels = guess and (has_names or bool(axes)) and len(columns) <= MAX_CHANNELS
    if len(columns) == 1 or (len(values) == 1 and not has_channels):
        values = values.reshape(-1)
    array = LoadedArray(path.name, path, values)
    array.notices = notices
    array.is_damaged = table.is_cut
    stated = read_settings(path.name, table.remarks)
    note_stated(array, stated)
    timeline = _timeline(path.name, table, axes, array.sample_rate, stated.time_unit)
    array.timeline = timeline if axes or table.clock_s is not None else None
    if has_channels:
        note_channels(array)
    centre = stated.number("IQ_centre_frequency")
    return _paired(array, values, timeline, centre) if centre and values.ndim == 1 and len(values) % 2 == 0 else array


def _paired(rows: StoredArray, values: NDArray[np.float64], timeline: Timeline, centre: float) -> StoredArray:
    """Tektronix writes I and Q in alternate rows."""
    array = LoadedArray(rows.name, rows.files[0], np.ascontiguousarray(values).view(np.complex128))
    array.notices = rows.notices
    array.is_damaged = rows.is_damaged
    array.centre_frequency = centre
    gaps = replace(timeline.gaps, frames=tuple(row // 2 for row in timeline.gaps.frames))
    array.timeline = replace(timeline, rate=timeline.rate and timeline.rate / 2, gaps=gaps)
    return array


def open_array(path: Path, settings: Settings) -> StoredArray:
    return _array(path, _read(path), settings, guess=not settings.shape)


def open_table(path: Path, settings: Settings) -> StoredArray:
    """In a workload's table, a column that rises evenly is a value like any other, and none may be left out."""
    table = _read(path)
    if table.flaw:
        raise BadInput(f"{table.flaw}. Correct it.")
    return _array(path, table, settings, guess=False)
