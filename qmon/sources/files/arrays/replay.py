"""Replay of a stored array: as frames by channels, as a shot in each row, or as a stack of images."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from qmon.model.samples import MAX_CHANNELS, Bytes
from qmon.model.settings import FLAG, Settings, parse_as
from qmon.model.source_kinds import SourceInfo
from qmon.sources.describe import describe, shape_text
from qmon.sources.files.arrays.axes import played_timeline, timed_axes
from qmon.sources.files.arrays.fields import select_fields
from qmon.sources.files.arrays.stored import NoSamples, StoredArray
from qmon.sources.files.raw import RawFile
from qmon.sources.files.sample_format import FileSampleFormat
from qmon.sources.interface.source import Replay

_SHORTEST_SIDE = 16  # an axis shorter than this is taken as channels, not as a shot or a side of an image
_MANY_CHANNELS = 64
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class _Layout:
    axes: list[int]  # the stored axes in the order in which they are played, the slowest first
    record_axes: int = 0  # how many trailing axes make up a record, not counting channels: 1 for shots, 2 for images
    has_channels: bool = False  # whether the last axis is the channels
    notices: tuple[str, ...] = ()


def _table_layout(array: StoredArray, axes: list[int], settings: Settings, is_transposed: bool) -> _Layout:
    rows, columns = (array.shape[axis] for axis in axes)
    has = f"{array.name} has the shape {shape_text((rows, columns))}"
    if settings.channels == columns:
        return _Layout(axes, has_channels=True)
    if not (settings.channels or settings.shape or is_transposed) and (timed := timed_axes(array, axes)):
        return _Layout(timed, has_channels=True)
    if settings.channels != rows or is_transposed:
        if settings.shape:
            return _Layout(axes)
        if settings.channels == 1 and columns >= _SHORTEST_SIDE:
            return _Layout(axes, 1)
        if min(rows, columns) > MAX_CHANNELS:
            return _Layout(axes, 1, notices=(f"{has}, and each row is played as a shot. Set shape if it is an image.",))
    notices: tuple[str, ...] = ()
    if not is_transposed and (rows < columns or settings.channels == rows):
        axes, notices = axes[::-1], (f"{has}, which is read as channels by frames.",)
    if settings.channels is None and (channels := array.shape[axes[1]]) >= _MANY_CHANNELS:
        remedy = "Set channels to 1 if each row is a shot, or shape if it is an image"
        notices += (f"{array.name} plays as {channels:,} channels. {remedy}.",)
    return _Layout(axes, has_channels=True, notices=notices)


def _saved_layout(array: StoredArray) -> _Layout:
    """For an array with one row per record. The rows of a waveform are joined into one stream."""
    axes = dict(enumerate(array.record_axes, 1))
    channels = [at for at, axis in axes.items() if axis.name in ("channel", "region")][:1]
    others = [at for at in axes if at not in channels]
    is_waveform = len(others) == 1 and axes[others[0]].name in ("time", "sample", "frame")
    return _Layout([0, *others, *channels], 0 if is_waveform else min(2, len(others)), bool(channels))


def _layout(array: StoredArray, settings: Settings) -> _Layout:
    if array.dtype.kind in "iuf" and (settings.dtype or "").startswith("c"):  # I and Q are stored as two channels
        settings = replace(settings, channels=2 * (settings.channels or 1))
    order = list(array.order)
    if parse_as(FLAG, "transpose", dict(settings.source_options).get("transpose", "false")):
        order.reverse()
    elif array.record_axes and array.record_axes[-1].name != "component" and not (settings.channels or settings.shape):
        return _saved_layout(array)
    if array.image_channels and order == list(array.order):
        return _Layout(order, 2, array.image_channels > 1)
    axes = [axis for axis in order if array.shape[axis] != 1] or order[:1]
    if len(axes) == 1:
        return _Layout(axes)
    if len(axes) == 2 and (len(order) == 2 or min(array.shape[axis] for axis in order[-2:]) < _SHORTEST_SIDE):
        return _table_layout(array, axes, settings, order != list(array.order))
    if len(axes) > 2 and settings.channels == array.shape[axes[-1]]:
        return _Layout(axes, min(2, len(axes) - 2), has_channels=True)
    notices: tuple[str, ...] = ()
    if len(axes) > 3 or array.shape[axes[-1]] < _SHORTEST_SIDE:
        sizes = tuple(array.shape[axis] for axis in axes)
        notices = (
            f"{array.name} has the shape {shape_text(sizes)}, and plays as images of {shape_text(sizes[-2:])}. "
            f"Set channels to {sizes[-1]} if its last axis holds channels.",
        )
    return _Layout(axes, 2, notices=notices)


class ArrayReplay(Replay):
    """Reads whole items (frames, shots or images), at least 1 MiB at a time, because each library call is slow."""

    def __init__(self, array: StoredArray, info: SourceInfo, layout: _Layout, stored: FileSampleFormat) -> None:
        self.info, self.files, self.parallel = info, array.files, array.parallel
        self._array, self._stored = array, stored
        outer = max(1, len(layout.axes) - layout.record_axes - layout.has_channels)
        self._outer = layout.axes[:outer]  # the axes that count the items
        self._order = layout.axes + [axis for axis in range(len(array.shape)) if axis not in layout.axes]
        values = math.prod(array.shape[axis] for axis in layout.axes[outer:])
        self._item_bytes = values * stored.format(1).frame_bytes
        self._items = -(-info.format.nbytes(info.frames or 0) // self._item_bytes)
        self._block = (0, np.empty(0, np.uint8))  # the most recent block: its stream offset and its data

    def read(self, frame: int, into: Bytes) -> None:
        start = self.info.format.nbytes(frame)
        first, skipped = divmod(start, self._item_bytes)
        if len(into) >= _BLOCK_BYTES and not skipped and len(into) % self._item_bytes == 0:
            self._read_items(first, into)
            return
        place, block = self._block
        if not place <= start <= place + len(block) - len(into):
            count = min(-(-max(skipped + len(into), _BLOCK_BYTES) // self._item_bytes), self._items - first)
            place, block = start - skipped, np.empty(count * self._item_bytes, np.uint8)
            self._read_items(first, block)
            self._block = (place, block)
        into[:] = block[start - place : start - place + len(into)]

    def _read_items(self, first: int, into: Bytes) -> None:
        shape = self._array.shape
        while len(into):
            index = [int(at) for at in np.unravel_index(first, [shape[axis] for axis in self._outer])]
            count = min(len(into) // self._item_bytes, shape[self._outer[-1]] - index[-1])
            box = [slice(0, size) for size in shape]
            for axis, at in zip(self._outer, index, strict=True):
                box[axis] = slice(at, at + (count if axis == self._outer[-1] else 1))
            nbytes = count * self._item_bytes
            self._stored.convert(self._array.read(tuple(box)).transpose(self._order), into[:nbytes])
            first, into = first + count, into[nbytes:]

    def close(self) -> None:
        self._array.close()


def _replay(array: StoredArray, settings: Settings) -> Replay:
    if not array.shape or 0 in array.shape:
        raise NoSamples(f"{array.name} holds no samples. Check that it is the right file.")
    layout = _layout(array, settings)
    stored = FileSampleFormat.of(array.name, array.dtype, layout.record_axes == 2 or bool(settings.shape))
    sizes = [array.shape[axis] for axis in layout.axes]
    channels = sizes.pop() if layout.has_channels else 1
    record = tuple(sizes[len(sizes) - layout.record_axes :])
    promised = math.prod(sizes) // math.prod(record)
    held = array.whole_along(layout.axes[0]) * math.prod(sizes[1:]) // math.prod(record)
    timeline = played_timeline(array, layout.axes[: len(sizes)], layout.record_axes)
    notices = array.notices + layout.notices + timeline.notices + stored.notices(array.name)
    notices += array.shortfall(held, promised, ("frames", "shots", "images")[layout.record_axes])
    info = describe(
        settings, "REPLAY", array.name, stored.format(channels), timeline.rate, held * math.prod(record), notices,
        array.centre_frequency, record=record, rate_is_inferred=array.rate_is_inferred,
    )  # fmt: skip
    info = replace(info, bit_depth=info.bit_depth or array.bit_depth, frame_interval_s=array.frame_interval_s)
    if layout.record_axes == 1:  # the rate of a shot's samples is not the rate of shots
        info = replace(info, rate_is_inferred=True)
    source: Replay
    if layout.axes == sorted(layout.axes) and not info.format.packing and (plain := array.plain()):
        file, runs = plain
        source = RawFile(file, info, [(value // channels, position) for value, position in runs], stored)
        source.files = array.files
    else:
        source = ArrayReplay(array, info, layout, stored)
    source.gaps = timeline.gaps
    return source


def play(array: StoredArray, settings: Settings) -> Replay:
    """Takes ownership of the array. The replay of a plain array keeps, and later closes, only the array's file."""
    with ExitStack() as stack:
        stack.callback(array.close)
        source = _replay(select_fields(array, dict(settings.source_options).get("field")), settings)
        stack.pop_all()
    return source
