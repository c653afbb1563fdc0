"""Reducing a result to screen resolution. NumPy does the work, with the interpreter lock released."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo

MAX_PIXELS = 4096  # along one side of a plot
_LIST_AXES = ("channel", "region")
_MAX_SCALARS = 64  # any more are drawn as a line

Array = NDArray[Any]
Pair = tuple[int, int]  # rows, then columns
Kind = Literal["scalars", "lines", "image"]


@dataclass(frozen=True, slots=True)
class Crop:
    """The part of a result that one plot shows, and the plot's size in pixels."""

    result: int  # an index into the plan's results
    plane: int = 0  # which line or image, where the result has several
    first: Pair = (0, 0)
    end: Pair = (1 << 31, 1 << 31)
    pixels: Pair = (256, 256)
    saturation: float | None = None  # pixels at or above it are marked
    record: int | None = None  # the record of a frozen plot; None means the latest


@dataclass(frozen=True, slots=True)
class Tile:
    """Part of an image or of some lines, with one value for each `step` values of the result.

    In an image each value is the mean of its step, unless `is_sampled`. Each line is one row, with the maximum of each
    step in `values` and the minimum in `lows`.
    """

    result: int
    values: Array
    plane: int = 0  # of the image, or of the first line
    first: Pair = (0, 0)
    step: Pair = (1, 1)
    lows: Array | None = None
    is_sampled: bool = False  # each value is the first pixel of its step
    saturated: Array | None = None  # true where any pixel of a step is saturated
    saturated_count: int = 0
    is_corrected: bool = False  # saturation was judged before a dark frame and a flat field, so `values` do not tell it
    crop: Crop | None = None  # the request that this tile answers

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (self.values, self.lows, self.saturated) if one is not None)


def drawn_axes(info: ArrayInfo) -> list[int]:
    """The axes that a plot draws. The other axes select a plane."""
    long = [at for at, axis in enumerate(info.axes) if axis.size > 1]
    drawn = [at for at in long if info.axes[at].name not in _LIST_AXES][-2:]
    return long[-1:] if not drawn and info.size > _MAX_SCALARS else drawn


def kind_of(info: ArrayInfo) -> Kind:
    kinds: tuple[Kind, ...] = ("scalars", "lines", "image")
    return kinds[len(drawn_axes(info))]


def plane_count(info: ArrayInfo) -> int:
    return info.size // math.prod(info.shape[at] for at in drawn_axes(info))


def is_spectrum(info: ArrayInfo) -> bool:
    return kind_of(info) == "lines" and (info.is_power or info.axes[drawn_axes(info)[0]].name == "frequency")


def whole_tile(result: int, info: ArrayInfo, array: Array, plane: int = 0) -> Tile:
    """One image of a record's result, or all its lines, with each axis in rising order."""
    drawn = drawn_axes(info)
    array = np.moveaxis(array.reshape(info.shape), drawn, range(-len(drawn), 0))
    if is_image := len(drawn) == 2:
        array = array[np.unravel_index(plane, array.shape[:-2])]
    else:
        array = array.reshape(plane_count(info), -1)
    if wrapped := [at - len(drawn) for at, axis in enumerate(drawn) if info.axes[axis].wraps]:
        array = np.fft.fftshift(array, wrapped)
    if array.dtype.kind == "c" and (is_image or is_spectrum(info)):
        array = np.abs(array)
    return Tile(result, array, plane if is_image else 0)


def _span(tile: Tile, crop: Crop, axis: int) -> tuple[int, int, int]:
    """The first index, the end and the step. Aligning to the step keeps a picture steady while it is panned."""
    size = tile.values.shape[axis]
    first = min(max(0, crop.first[axis]), size - 1)
    end = max(first + 1, min(size, crop.end[axis]))
    step = -(-(end - first) // min(MAX_PIXELS, max(1, crop.pixels[axis])))
    return first - first % step, min(size, end + -end % step), step


def _fold(values: Array, step: int, how: np.ufunc, dtype: Any) -> Array:
    """Reduces each `step` rows to one. This is several times faster than `reduceat`."""
    whole = len(values) - len(values) % step
    folded = np.empty((-(-len(values) // step), values.shape[1]), dtype)
    how.reduce(values[:whole].reshape(-1, step, values.shape[1]), axis=1, dtype=dtype, out=folded[: whole // step])
    if whole < len(values):
        how.reduce(values[whole:], axis=0, dtype=dtype, out=folded[-1])
    return folded


def _bin(values: Array, step: Pair, how: np.ufunc, dtype: Any) -> Array:
    rows = _fold(values, step[0], how, dtype)
    binned = rows[:, :: step[1]].copy()
    for at in range(1, min(step[1], rows.shape[1])):
        more = rows[:, at :: step[1]]
        how(binned[:, : more.shape[1]], more, out=binned[:, : more.shape[1]])
    return binned


def _mean(values: Array, step: Pair) -> Array:
    means = _bin(values, step, np.add, np.result_type(values, np.float32))
    means /= step[0] * step[1]
    means[-1] *= step[0] / (values.shape[0] % step[0] or step[0])
    means[:, -1] *= step[1] / (values.shape[1] % step[1] or step[1])
    return means


def cut_image(whole: Tile, crop: Crop, samples: bool = False, levels: Array | None = None) -> Tile:
    """With `samples`, pixels are subsampled instead of averaged, which is faster but can miss a small feature.

    The whole tile's own marks, or else `levels` with one for each pixel, take the place of the crop's saturation.
    """
    (top, bottom, down), (left, right, across) = _span(whole, crop, 0), _span(whole, crop, 1)
    part, step = whole.values[top:bottom, left:right], (down, across)
    is_exact = step == (1, 1)
    with np.errstate(all="ignore"):
        values = part[::down, ::across].copy() if samples or is_exact else _mean(part, step)
    tile = Tile(whole.result, values, whole.plane, (top, left), step, is_sampled=samples and not is_exact, crop=crop)
    if crop.saturation is None:
        return tile
    tile = replace(tile, is_corrected=whole.saturated is not None or levels is not None)
    looked_at = np.s_[top:bottom:down, left:right:across] if samples else np.s_[top:bottom, left:right]
    if whole.saturated is not None:
        saturated = whole.saturated[looked_at]
    else:
        saturated = (values if samples else part) >= (crop.saturation if levels is None else levels[looked_at])
    if not (count := int(np.count_nonzero(saturated))):
        return tile
    marks = saturated if samples or is_exact else _bin(saturated, step, np.logical_or, bool)
    return replace(tile, saturated=marks, saturated_count=count)


def _extremes(lines: Array, step: int, how: np.ufunc) -> Array:
    """The maximum or minimum of each step. I and Q are treated separately."""
    if lines.dtype.kind == "c":
        extremes = _extremes(lines.real, step, how).astype(lines.dtype)
        extremes.imag = _extremes(lines.imag, step, how)
        return extremes
    result: Array = how.reduceat(lines, np.arange(0, lines.shape[1], step), axis=1)
    return result


def cut_lines(whole: Tile, crop: Crop, count: int = 1) -> Tile:
    """Reduces `count` lines, starting at the crop's plane. Every peak is kept, however narrow."""
    left, right, step = _span(whole, crop, 1)
    part = whole.values[crop.plane - whole.plane :][:count, left:right]
    if step == 1:
        return Tile(whole.result, part.copy(), crop.plane, (0, left), crop=crop)
    highs, lows = _extremes(part, step, np.maximum), _extremes(part, step, np.minimum)
    return Tile(whole.result, highs, crop.plane, (0, left), (1, step), lows, crop=crop)
