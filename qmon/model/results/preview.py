"""The part of the data that is sent to be looked at."""

from dataclasses import dataclass, replace

import numpy as np

from qmon.model.results.tiles import Array, Crop, Tile
from qmon.model.samples import Bytes

MAX_CROPS = 32
WHOLE_BYTES = 64 << 10  # results up to this size are sent as they are


@dataclass(frozen=True, slots=True)
class Summary:
    """A result's scalars over all the good records since the preview before."""

    result: int
    records: int
    means: Array
    lows: Array
    highs: Array

    def joined(self, other: "Summary") -> "Summary":
        records = self.records + other.records
        with np.errstate(all="ignore"):
            means = (self.means * self.records + other.means * other.records) / records
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return Summary(self.result, records, means, lows, highs)


@dataclass(frozen=True, slots=True)
class Preview:
    """A good record: the start of its input, and its results, whole where they are small and reduced where not."""

    record: int
    data: Bytes
    whole: tuple[Array | None, ...] = ()  # for each of the plan's results
    overviews: tuple[Tile, ...] = ()  # coarse pictures of the others
    summaries: tuple[Summary, ...] = ()
    time_ns: int | None = None  # when it was complete
    ordinal: int | None = None  # how many good records came before it
    shapes: tuple[tuple[int, ...], ...] | None = None  # of the results, since a report can straddle a change
    details: tuple[Tile, ...] = ()  # the parts that windows show, at their screens' resolution
    is_repeat: bool = False  # it was sent before, and comes again with details for a frozen plot

    @property
    def nbytes(self) -> int:
        parts = (self.data, *self.whole, *self.overviews, *self.details)
        return sum(part.nbytes for part in parts if part is not None)


@dataclass(frozen=True, slots=True)
class Viewport:
    """What one window's plots show."""

    crops: tuple[Crop, ...] = ()


def fit(preview: Preview, viewport: Viewport, is_latest: bool) -> Preview:
    """What a window needs of a preview: nothing that was cut for another, and no image that it would never draw."""
    details = tuple(tile for tile in preview.details if tile.crop is None or tile.crop in viewport.crops)
    if is_latest or preview.is_repeat:
        return replace(preview, details=details)
    return without_images(replace(preview, details=details))


def without_images(preview: Preview) -> Preview:
    """What a waterfall, an average or a trend needs of an earlier preview."""
    overviews = tuple(tile for tile in preview.overviews if not tile.is_sampled)
    details = tuple(tile for tile in preview.details if tile.nbytes <= WHOLE_BYTES)
    return replace(preview, overviews=overviews, details=details)
