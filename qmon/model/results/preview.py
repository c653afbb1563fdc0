"""Previews: the small share of the data that is sent to windows for plotting."""

from dataclasses import dataclass, replace

import numpy as np

from qmon.model.results.tiles import Array, Crop, Tile
from qmon.model.samples import Bytes
from qmon.model.source_kinds import SourceInfo

MAX_CROPS = 32
WHOLE_BYTES = 64 << 10  # results up to this size are sent unreduced
WAVEFORM_FRAMES = 2048  # of the input, unless a record is a shot
_MAX_SHOT_FRAMES = 32768


def shot_frames(source: SourceInfo) -> int:
    """How much of a shot the plot of the input shows, or 0 if the records are images or part of a stream."""
    return 0 if source.shape else min(source.record_frames or 0, _MAX_SHOT_FRAMES)


@dataclass(frozen=True, slots=True)
class ScalarStatistics:
    """Statistics of a scalar result over all the good records since the previous preview."""

    result: int
    records: int
    means: Array
    lows: Array
    highs: Array
    end_ordinal: int | None = None  # how many good records the run had by the last of these

    def joined(self, other: "ScalarStatistics") -> "ScalarStatistics":
        records = self.records + other.records
        with np.errstate(all="ignore"):
            means = (self.means * self.records + other.means * other.records) / records
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return ScalarStatistics(self.result, records, means, lows, highs, other.end_ordinal)


@dataclass(frozen=True, slots=True)
class Preview:
    """One good record: the start of its input, its small results in full, and its large results reduced."""

    record: int
    data: Bytes
    whole: tuple[Array | None, ...] = ()  # for each of the plan's results
    overviews: tuple[Tile, ...] = ()  # low-resolution versions of the large results
    summaries: tuple[ScalarStatistics, ...] = ()
    time_ns: int | None = None  # when the record was complete
    ordinal: int | None = None  # how many good records came before it
    shapes: tuple[tuple[int, ...], ...] | None = None  # of the results; one report can span a change of workload
    details: tuple[Tile, ...] = ()  # the parts that windows show, at their screens' resolution
    is_repeat: bool = False  # the record was sent before, and is sent again with details for a frozen plot

    @property
    def nbytes(self) -> int:
        parts = (self.data, *self.whole, *self.overviews, *self.details)
        return sum(part.nbytes for part in parts if part is not None)


@dataclass(frozen=True, slots=True)
class Viewport:
    """What one window's plots show."""

    crops: tuple[Crop, ...] = ()


def fit(preview: Preview, viewport: Viewport, is_latest: bool) -> Preview:
    """The preview without other windows' crops, and without images that this window would never draw."""
    details = tuple(tile for tile in preview.details if tile.crop is None or tile.crop in viewport.crops)
    if is_latest or preview.is_repeat:
        return replace(preview, details=details)
    return without_images(replace(preview, details=details))


def without_images(preview: Preview) -> Preview:
    """The preview reduced to what a waterfall, an average or a trend needs from an earlier record."""
    overviews = tuple(tile for tile in preview.overviews if not tile.is_sampled)
    details = tuple(tile for tile in preview.details if tile.nbytes <= WHOLE_BYTES)
    return replace(preview, overviews=overviews, details=details)
