"""A stack of images in a TIFF file, or in the several files of an OME-TIFF or NDTiff set."""

import contextlib
import json
import math
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings, count, parse_as
from qmon.model.units import counted, format_ns
from qmon.sources.extras import import_extra
from qmon.sources.files.arrays.derived import Stretches, wants_scale, with_scaling
from qmon.sources.files.arrays.stored import Box, NoSamples, PlainArray, StoredArray, opening, reading
from qmon.sources.files.arrays.tiff_depth import stated_bit_depth
from qmon.sources.files.arrays.tiff_notes import calibration, colour_notices, frame_interval_s
from qmon.sources.files.arrays.tiff_pages import Listing, choose_pages, is_one_run
from qmon.sources.files.positional import PositionalFile
from qmon.sources.files.timeline import Timeline
from qmon.sources.interface.gaps import Gaps, true_ranges
from qmon.sources.interface.library_warnings import LibraryWarnings

_BUILT_IN_COMPRESSIONS = (1, 8, 32773, 32946, 34925)  # none, Deflate, PackBits and LZMA
# By the tag Orientation: whether rows and columns swap, and then the step along each.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def _has_colour_planes(page: Any) -> bool:
    """tifffile marks any three or four images as colours, so its own files do not count."""
    first = page.keyframe
    return bool(first.shaped[0] > 1 and first.photometric == tifffile.PHOTOMETRIC.RGB and not first.parent.is_shaped)


def _orientation(page: Any) -> tuple[bool, int, int] | None:
    return _ORIENTATIONS.get(page.keyframe.tags.valueof("Orientation"))


def _is_as_stored(page: Any) -> bool:
    return bool(page.keyframe.is_final and is_one_run(page) and not (_has_colour_planes(page) or _orientation(page)))


def _arranged(page: Any, values: NDArray[Any]) -> NDArray[Any]:
    """A page's values as images by rows by columns, and then by channels if there are several."""
    values = values.reshape(page.keyframe.shaped)
    if _has_colour_planes(page):
        values = values.swapaxes(0, -1)
    swaps, down, across = _orientation(page) or (False, 1, 1)
    values = (values.swapaxes(2, 3) if swaps else values)[:, :, ::down, ::across]
    return values.reshape(-1, *values.shape[2 : 5 if values.shape[4] > 1 else 4])


def _stack_shape(page: Any, pages: int) -> tuple[int, ...]:
    images, *image = _arranged(page, np.broadcast_to(False, page.keyframe.shaped)).shape
    return (pages * images, *image)


def _is_whole(page: Any) -> bool:
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    return bool(page.dataoffsets and max(ends) <= page.parent.filehandle.size)


class _Pages(StoredArray):
    def __init__(self, path: Path, file: Any, pages: list[Any]) -> None:
        first = pages[0].keyframe
        self._file = file
        self._pages = pages
        self._per_page = _stack_shape(first, 1)[0]
        dtype = np.dtype(np.uint8) if first.dtype.kind == "b" else first.dtype
        super().__init__(path.name, path, _stack_shape(first, len(pages)), dtype)
        others = dict.fromkeys(page.parent for page in pages if page.parent is not file)
        self.files = (path, *(Path(other.filehandle.path) for other in others))

    def _page(self, index: int) -> NDArray[Any]:
        page = self._pages[index]
        handle = page.parent.filehandle
        with contextlib.ExitStack() as stack:
            if handle.closed:  # the other files of an OME-TIFF
                handle.open()
                stack.callback(handle.close)
            return _arranged(page, np.asarray(page.asarray(maxworkers=1), self.dtype))

    def read(self, box: Box) -> NDArray[Any]:
        first, skipped = divmod(box[0].start, self._per_page)
        with reading(self.name):
            pages = [self._page(index) for index in range(first, -(-box[0].stop // self._per_page))]
        images = pages[0] if len(pages) == 1 else np.concatenate(pages)
        return images[(slice(skipped, skipped + box[0].stop - box[0].start), *box[1:])]

    def whole_along(self, axis: int) -> int:
        whole = next((index for index, page in enumerate(self._pages) if not _is_whole(page)), len(self._pages))
        if axis == 0:
            return whole * self._per_page
        return self.shape[axis] if whole == len(self._pages) else 0

    def shortfall(self, held: int, promised: int, noun: str) -> tuple[str, ...]:
        if not self.is_damaged:
            return super().shortfall(held, promised, noun)
        # The directories that were lost would have said how many images there were.
        return (f"{self.name} is cut short or damaged. qmon plays the {counted(held, 'image')} that it could find.",)

    def plain(self) -> tuple[PositionalFile, list[tuple[int, int]]] | None:
        is_native = np.dtype(self._file.byteorder + self.dtype.char) == self.dtype
        if not is_native or not all(page.parent is self._file and _is_as_stored(page) for page in self._pages):
            return None
        values = self._per_page * math.prod(self.shape[1:])
        runs = [(index * values, page.dataoffsets[0]) for index, page in enumerate(self._pages)]
        self.close()
        return PositionalFile(self.files[0]), runs

    def close(self) -> None:
        self._file.close()


def _pages_after_one_directory(file: Any) -> int:
    first = file.pages.first
    if file.is_stk:
        return int(first.tags["UIC2tag"].count)
    if file.is_imagej:
        return int(file.imagej_metadata.get("images", 1))
    if first.shaped_description and (match := re.search(r'"shape": (\[[\d, ]*\])', first.shaped_description)):
        return int(math.prod(json.loads(match[1])) // first.size)
    return 1


def _contiguous_stack(path: Path, file: Any) -> StoredArray | None:
    """ImageJ, MetaMorph and tifffile write all the images after one directory, and any others at the end."""
    first = file.pages.first
    pages = _pages_after_one_directory(file)
    if not _is_as_stored(first) or len(file.pages) >= pages:
        return None
    if len(file.pages) > 1:
        second = file.pages[1].aspage()
        if second.dataoffsets[:1] != (first.dataoffsets[0] + first.nbytes,) or second.shaped_description:
            return None
    dtype = np.dtype(file.byteorder + first.dtype.char)
    return PlainArray(path.name, PositionalFile(path), first.dataoffsets[0], _stack_shape(first, pages), dtype)


def _imagej_axes(file: Any) -> dict[str, int]:
    stated = file.imagej_metadata or {}
    names = {"T": "frames", "Z": "slices", "C": "channels"}
    return {axis: int(stated[name]) for axis, name in names.items() if name in stated}


def _check_decodable(name: str, page: Any) -> None:
    first = page.keyframe
    is_packed = first.bitspersample not in (1, 8, 16, 32, 64, 128)
    if first.compression not in _BUILT_IN_COMPRESSIONS or first.predictor > 2 or is_packed:
        compression = getattr(first.compression, "name", first.compression)
        import_extra("imagecodecs", "codecs", f"{name} is packed or compressed ({compression}), and reading it")


def _listed_stack(path: Path, file: Any, listing: Listing) -> StoredArray:
    pages = [page for page in listing.pages if page is not None]
    _check_decodable(path.name, pages[0])
    array = _Pages(path, file, pages)
    if _is_whole(pages[0]) and not _is_as_stored(pages[0]):
        array.read(tuple(slice(0, 1) for _ in array.shape))
    return array


def _channel_of_each(name: str, images: int, axes: dict[str, int], wanted: str) -> NDArray[np.bool_]:
    """Marks the images of the wanted channel."""
    if axes.get("C", 1) == 1:
        raise BadInput(f"{name} does not say that its images belong to several channels. Leave channel out.")
    channel = parse_as(count(0, axes["C"] - 1), "channel", wanted)
    in_a_row = math.prod(list(axes.values())[list(axes).index("C") + 1 :])
    return np.asarray(np.arange(images) // in_a_row % axes["C"] == channel)


def _note_missing(array: StoredArray, is_there: NDArray[np.bool_]) -> None:
    """Of the images that the description lists. Those after the last are no gap: the acquisition was stopped."""
    runs = true_ranges(is_there)
    held = int(is_there.sum())
    end = runs[-1].stop if runs else 0
    if missing := end - held:
        starts = accumulate(map(len, runs), initial=0)
        places = tuple(start for start, run in zip(starts, runs, strict=False) if run.start)
        array.timeline = Timeline(gaps=Gaps(places, missing, unit="image"))
    if held < len(is_there):
        array.notices += (
            f"{array.name} describes {counted(len(is_there), 'image')}, and {held:,} of them can be found. Those are "
            "played, and none is filled in. If a set has other files, put them in this folder under their own names.",
        )


def _chosen_images(array: StoredArray, listing: Listing, channel: str | None) -> tuple[StoredArray, dict[str, int]]:
    """The images to play, and the axes that count them."""
    axes = {axis: size for axis, size in listing.axes.items() if size > 1}
    is_there = np.ones(array.shape[0], bool)
    if listing.pages:
        is_listed = np.array([page is not None for page in listing.pages])
        each = array.shape[0] // int(is_listed.sum())
        is_there = is_listed.repeat(each)
        if each > 1:
            axes["C" if "C" not in axes else "S"] = each
    if channel is not None:
        is_wanted = _channel_of_each(array.name, len(is_there), axes, channel)
        held = array.whole_along(0)
        array.notices += array.shortfall(held, array.shape[0], "images")
        array = Stretches(array, list(true_ranges(is_wanted[is_there][:held])))
        is_there = is_there[is_wanted]
        del axes["C"]
    elif "C" in axes and len(axes) > 1:
        array.notices += (
            f"{array.name} has {axes['C']:,} channels, whose images play in turn. To play one of them, use "
            "--source-options channel=N, from 0.",
        )
    _note_missing(array, is_there)
    return array, axes


def _note_interval(array: StoredArray, file: Any, axes: dict[str, int]) -> None:
    """It does not set the pace: a time-lapse would take hours, and a fast camera's frames would be dropped."""
    interval_s = frame_interval_s(file)
    if interval_s is None or array.shape[0] < 2:
        return
    at_once = axes.get("C", 1)
    if "T" in axes and not file.is_scanimage:  # which times its planes, and not its volumes
        at_once = math.prod(list(axes.values())[list(axes).index("T") + 1 :])
    array.frame_interval_s = interval_s
    states = f"{array.name} states {format_ns(interval_s * 1e9)} from one frame to the next"
    array.notices += (f"{states}. To play it at that pace, set rate to {at_once / interval_s:.6g}.",)


def _open_stack(path: Path, file: Any, wanted: str | None) -> tuple[StoredArray, Listing]:
    first = file.pages.first
    listing = Listing([], _imagej_axes(file))
    array = _contiguous_stack(path, file)
    if array is None:
        listing = choose_pages(path.name, file, wanted)
        first = next(page for page in listing.pages if page is not None).keyframe
        array = _listed_stack(path, file, listing)
    array.image_channels = array.shape[3] if len(array.shape) > 3 else 1
    array.bit_depth = stated_bit_depth(first)
    array.notices += listing.notices + colour_notices(path.name, first)
    if _orientation(first):
        array.notices += (f"{path.name} is turned or mirrored as its tag Orientation says.",)
    return array, listing


def _no_image(path: Path) -> NoSamples:
    return NoSamples(f"{path.name} is cut short or damaged, and holds no whole image. Check that it is complete.")


def open_array(path: Path, settings: Settings) -> StoredArray:
    with contextlib.ExitStack() as stack, opening(path.name, "a TIFF file"), LibraryWarnings().listening() as heard:
        # For an old ScanImage file, tifffile would guess where the images lie instead of reading their directories.
        file: Any = stack.enter_context(tifffile.TiffFile(path, is_scanimage=False))
        if not file.pages:
            raise _no_image(path)
        file.is_scanimage = file.pages.first.is_scanimage
        options = dict(settings.source_options)
        array, listing = _open_stack(path, file, options.get("dataset"))
        stack.callback(array.close)
        if not array.whole_along(0):
            raise _no_image(path)
        array.is_damaged = heard.has_errors and isinstance(array, _Pages)
        array, axes = _chosen_images(array, listing, options.get("channel"))
        _note_interval(array, file, axes)
        if wants_scale(settings) and (scaling := calibration(path.name, file)):
            array = with_scaling(array, scaling)
        if not listing.pages:
            file.close()
        stack.pop_all()
        return array
