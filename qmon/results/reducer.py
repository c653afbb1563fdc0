"""Screen-sized previews of large results, made on a background thread."""

import time
from collections import deque
from dataclasses import dataclass, replace
from threading import Event, Thread

import numpy as np

from qmon.model.arrays import ArrayInfo
from qmon.model.results.preview import WHOLE_BYTES, Preview
from qmon.model.results.tiles import Array, Crop, Tile, cut_image, cut_lines, kind_of, plane_count, whole_tile
from qmon.model.samples import Bytes
from qmon.results.correction import Correction
from qmon.results.sink import ResultBlock

_INTERVAL_S = 0.025
_POLL_S = 0.008  # shorter than _INTERVAL_S, or two previews would often land in one report
_UNWATCHED_INTERVAL_S = 0.5
_SUBSAMPLE_S = 2
_OVERVIEW_PIXELS = (192, 192)
_OVERVIEW_POINTS = (16, 2048)  # minimum and maximum per line
_OVERVIEW_VALUES = 32768
_KEPT_RECORDS = 8  # a Freeze request arrives a few records late
_KEPT_BYTES = 128 << 20
_FINAL_BYTES = 64 << 20

# A block, its parts, their types and correction, and its last record's ordinal and input.
# A tuple, as one is made per block.
Latest = tuple[ResultBlock, tuple[Bytes, ...], tuple[ArrayInfo, ...], Correction | None, int, Bytes | None]


@dataclass(frozen=True, slots=True, eq=False)
class _Record:
    preview: Preview
    results: tuple[ArrayInfo, ...]
    arrays: dict[int, Array]  # copies of its large results
    correction: Correction | None

    def has(self, crop: Crop) -> bool:
        """False if the crop was meant for another workload."""
        return crop.result in self.arrays and 0 <= crop.plane < plane_count(self.results[crop.result])

    def _is_corrected(self, crop: Crop) -> bool:
        return self.correction is not None and self.correction.result == crop.result

    def _levels(self, crop: Crop) -> Array | None:
        if self.correction is None or crop.saturation is None or not self._is_corrected(crop):
            return None
        return self.correction.levels(crop.saturation)

    def whole(self, crop: Crop) -> Tile:
        """A window has no tables, so it could not find the saturated pixels of a corrected image."""
        tile = whole_tile(crop.result, self.results[crop.result], self.arrays[crop.result], crop.plane)
        if not self._is_corrected(crop):
            return tile
        levels = self._levels(crop)
        return replace(tile, saturated=np.zeros(tile.values.shape, bool) if levels is None else tile.values >= levels)

    def _cut(self, crop: Crop, samples: bool) -> Tile:
        info = self.results[crop.result]
        whole = whole_tile(crop.result, info, self.arrays[crop.result], crop.plane)
        if kind_of(info) == "image":
            return cut_image(whole, crop, samples, self._levels(crop))
        return cut_lines(whole, crop)

    def details(self, crops: list[Crop], samples: bool = False) -> tuple[Tile, ...]:
        return tuple(self._cut(crop, samples) for crop in crops if self.has(crop))

    def overview(self, crop: Crop) -> Tile:
        """All of the crop's image, or all the lines of its result."""
        result = crop.result
        if kind_of(self.results[result]) == "image":
            saturation = crop.saturation if self._is_corrected(crop) else None  # otherwise a window can tell
            everything = Crop(result, crop.plane, pixels=_OVERVIEW_PIXELS, saturation=saturation)
            return replace(self._cut(everything, samples=True), crop=None)
        whole = whole_tile(result, self.results[result], self.arrays[result])
        points = int(np.clip(_OVERVIEW_VALUES // len(whole.values), *_OVERVIEW_POINTS))
        return replace(cut_lines(whole, Crop(result, pixels=(1, points)), len(whole.values)), crop=None)


class Reducer:
    """Reduces the latest large result on its own thread, which is busy for at most half of the time.

    It never holds a block, so it cannot delay a chain. It copies from the pool, and discards the copy if the pool has
    reused the memory meanwhile. For a while after that it subsamples instead of copying, which is faster.
    """

    def __init__(self) -> None:
        self.latest: Latest | None = None  # both are set by the scheduling thread
        self.crops: tuple[Crop, ...] = ()
        self._done: Latest | None = None
        self._made: deque[Preview] = deque()
        self._kept: deque[_Record] = deque()
        self._frozen: dict[int, _Record] = {}
        self._answered: set[Crop] = set()
        self._spare: dict[int, Array] = {}  # reused, since freeing a large array holds the interpreter lock
        self._subsamples_until_s = 0.0
        self._closing = Event()
        self._thread: Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._thread = Thread(target=self._work, name="qmon previews", daemon=True)
            self._thread.start()

    def take(self) -> list[Preview]:
        return [self._made.popleft() for _ in range(len(self._made))]

    def _work(self) -> None:
        rest_s = due_s = 0.0
        while not self._closing.wait(rest_s):
            began_s, began_cpu_s = time.monotonic(), time.thread_time()
            interval_s = _POLL_S if self.crops else _INTERVAL_S
            if (self.crops or began_s >= due_s) and self.turn():
                interval_s, due_s = _INTERVAL_S, began_s + _UNWATCHED_INTERVAL_S
            rest_s = max(interval_s - (time.monotonic() - began_s), time.thread_time() - began_cpu_s, 0.001)

    def turn(self) -> bool:
        """Returns whether there was a new record to show."""
        self._answer_frozen()
        if (latest := self.latest) is None or latest is self._done:
            return False
        self._done = latest
        if preview := self.reduce(latest):
            self._made.append(preview)
        return preview is not None

    def reduce(self, latest: Latest) -> Preview | None:
        """Returns None if the pool reused the memory before the preview was finished."""
        result, parts, results, correction, ordinal, data = latest
        block, crops = result.block, self.crops
        arrays = {at: parts[at][-1].view(info.dtype) for at, info in enumerate(results) if not info.is_raw}
        large = {
            at: one for at, one in arrays.items() if one.nbytes > WHOLE_BYTES and kind_of(results[at]) != "scalars"
        }
        if correction:
            large[correction.result] = arrays[correction.result]
        preview = Preview(
            block.record + block.count - 1,
            np.empty(0, np.uint8) if data is None else data,
            tuple(arrays[at].copy() if at in arrays and at not in large else None for at in range(len(results))),
            time_ns=block.complete_ns,
            ordinal=ordinal,
            shapes=tuple(info.shape for info in results),
        )
        has_time = time.monotonic() >= self._subsamples_until_s
        is_watched = any(crop.result in large for crop in crops)
        copies = bool(large) and (self._closing.is_set() or (has_time and is_watched))
        record = _Record(preview, results, self._copy(large) if copies else large, correction)
        if not copies:
            record = self._with_tiles(record, crops, samples=True)
        if not result.is_intact:
            self._subsamples_until_s = time.monotonic() + _SUBSAMPLE_S
            self._spare = record.arrays if copies else self._spare
            return None
        if copies:
            self._keep(record := self._with_tiles(record, crops, samples=False))
        return record.preview

    def _copy(self, large: dict[int, Array]) -> dict[int, Array]:
        spare, self._spare = self._spare, {}
        for at, array in large.items():
            if at not in spare or (spare[at].shape, spare[at].dtype) != (array.shape, array.dtype):
                spare[at] = np.empty_like(array)
            np.copyto(spare[at], array)
        return {at: spare[at] for at in large}

    def _with_tiles(self, record: _Record, crops: tuple[Crop, ...], samples: bool) -> _Record:
        overviews: list[Tile] = []
        for at in record.arrays:
            planes = {crop.plane: crop for crop in crops if crop.result == at and record.has(crop)}
            is_by_plane = planes and kind_of(record.results[at]) == "image"
            overviews += map(record.overview, planes.values() if is_by_plane else [Crop(at)])
        details = record.details([crop for crop in crops if crop.record is None], samples)
        return replace(record, preview=replace(record.preview, overviews=tuple(overviews), details=details))

    def _keep(self, record: _Record) -> None:
        self._kept.append(record)
        nbytes = sum(array.nbytes for array in record.arrays.values())
        while len(self._kept) > max(1, min(_KEPT_RECORDS, _KEPT_BYTES // nbytes)):
            if (oldest := self._kept.popleft()).preview.record not in self._frozen:
                self._spare = oldest.arrays

    def _answer_frozen(self) -> None:
        """A frozen plot can be zoomed, so its record is kept for as long as a window requests it."""
        crops = [crop for crop in self.crops if crop.record is not None]
        known = {one.preview.record: one for one in self._kept} | self._frozen
        self._frozen = {crop.record: known[crop.record] for crop in crops if crop.record in known}
        for number, record in self._frozen.items():
            if details := record.details([one for one in crops if one.record == number and one not in self._answered]):
                self._made.append(replace(record.preview, details=details, is_repeat=True))
        self._answered = set(crops)

    def close(self) -> None:
        """Sends the last record at full resolution, since the engine will not be there to answer a later zoom."""
        if self._thread is None:
            return
        self._closing.set()
        self._thread.join()
        self._done = None  # reduce the last record again, as it may only have been subsampled
        self.turn()
        for record in dict.fromkeys([*self._frozen.values(), *list(self._kept)[-1:]]):
            crops = [crop for crop in self.crops if record.has(crop)] or [Crop(min(record.arrays))]
            planes = {(crop.result, crop.plane): crop for crop in crops}
            tiles = tuple(map(record.whole, planes.values()))
            if sum(tile.nbytes for tile in tiles) <= _FINAL_BYTES:
                self._made.append(replace(record.preview, details=tiles, is_repeat=True))
        self.latest = self._done = None
