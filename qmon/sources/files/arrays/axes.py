"""Gives an array what its file states about its axes: a rate, a tuning, channels, and the times of its rows."""

import math
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from qmon.model.arrays import Axis
from qmon.model.samples import MAX_CHANNELS
from qmon.sources.files.arrays.stored import StoredArray
from qmon.sources.files.stated import Stated, usable_rate
from qmon.sources.files.timeline import Timeline, read_timeline
from qmon.sources.files.units import time_label
from qmon.sources.interface.gaps import Gaps

_MOST_TIMES = 1 << 26  # they are loaded whole


def note_stated(array: StoredArray, stated: Stated) -> None:
    array.sample_rate = stated.sample_rate()
    array.centre_frequency = stated.centre_frequency()
    array.notices += stated.notices


def note_channels(array: StoredArray) -> None:
    """For a table whose columns are known to be channels, however few its rows are."""
    if len(array.shape) == 2:
        array.record_axes = (Axis("channel", array.shape[1]),)


def time_axis(array: StoredArray, count: int) -> int | None:
    """The stored axis to which so many times belong, if they can be read."""
    axis = next((axis for axis in array.order if array.shape[axis] == count > 1), None)
    if axis is not None and count > _MOST_TIMES:
        array.notices += (f"{array.name} has over {_MOST_TIMES:,} times, so they are not searched for a rate or gaps.",)
        return None
    return axis


def note_times(array: StoredArray, axis: int, name: str, times: NDArray[Any], unit: str = "") -> None:
    """`name` is that of the times, and may end with their unit."""
    label = time_label(name)
    timeline = read_timeline(array.name, times, unit or (label.unit if label else ""), array.sample_rate)
    array.timeline = replace(timeline, axis=axis)


def timed_axes(array: StoredArray, axes: list[int]) -> list[int] | None:
    """A table's axis of time and its axis of channels, if the file's times say so against the table's shape."""
    if array.timeline is None or array.timeline.axis not in axes:
        return None
    time = array.timeline.axis
    [other] = (axis for axis in axes if axis != time)
    return [time, other] if array.shape[time] < array.shape[other] <= MAX_CHANNELS else None


def played_timeline(array: StoredArray, axes: list[int], record_axes: int) -> Timeline:
    """Of the frames, where these stored axes are played in this order, and the last few make a shot or an image."""
    stated = array.timeline or Timeline(array.sample_rate)
    rate = stated.rate if stated.axis == axes[-1] and record_axes < 2 else array.sample_rate
    gaps = stated.gaps if stated.axis == axes[0] else Gaps()
    gaps = replace(gaps, filled=array.unwritten_along(axes[0]))
    if record_axes:
        gaps = replace(gaps, unit=("shot", "image")[record_axes - 1])
    return Timeline(usable_rate(rate), gaps.scaled(math.prod(array.shape[axis] for axis in axes[1:])), stated.notices)
