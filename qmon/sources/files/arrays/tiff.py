"""A stack of images in a TIFF file, or in the several files of an OME-TIFF."""

import contextlib
import json
import logging
import math
import re
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.sources.describe import shape_text
from qmon.sources.extras import import_extra
from qmon.sources.files.arrays.stored import Box, PlainArray, StoredArray, choose, opening, reading
from qmon.sources.files.arrays.tiff_depth import stated_bit_depth
from qmon.sources.files.positional import PositionalFile

_BUILT_IN_COMPRESSIONS = (1, 8, 32773, 32946, 34925)  # none, Deflate, PackBits and LZMA

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # otherwise it prints warnings about unusual tags


def _image_shape(page: Any) -> tuple[int, ...]:
    rows, columns, channels = page.keyframe.shaped[2:]
    return (rows, columns, channels) if channels > 1 else (rows, columns)


def _images_in(page: Any) -> int:
    return int(math.prod(page.keyframe.shaped[:2]))


def _is_whole(page: Any) -> bool:
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    return bool(page.dataoffsets and max(ends) <= page.parent.filehandle.size)


class _Pages(StoredArray):
    def __init__(self, path: Path, file: Any, pages: list[Any]) -> None:
        first = pages[0].keyframe
        self._file, self._pages, self._per_page = file, pages, _images_in(first)
        dtype = np.dtype(np.uint8) if first.dtype.kind == "b" else first.dtype
        super().__init__(path.name, path, (len(pages) * self._per_page, *_image_shape(first)), dtype)
        self.files = tuple(dict.fromkeys([path, *(Path(page.parent.filehandle.path) for page in pages)]))

    def _page(self, index: int) -> NDArray[Any]:
        page = self._pages[index]
        handle = page.parent.filehandle
        with contextlib.ExitStack() as stack:
            if handle.closed:  # the other files of an OME-TIFF
                handle.open()
                stack.callback(handle.close)
            return np.asarray(page.asarray(maxworkers=1), self.dtype).reshape(-1, *self.shape[1:])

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
        if not is_native or not all(page.parent is self._file and page.keyframe.is_final for page in self._pages):
            return None
        values = self._per_page * math.prod(self.shape[1:])
        runs = [(index * values, page.dataoffsets[0]) for index, page in enumerate(self._pages) if page.dataoffsets]
        self.close()
        return PositionalFile(self.files[0]), runs

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def _logged_problems() -> Iterator[list[logging.LogRecord]]:
    """The library logs damage, and carries on with what it could read."""
    handler, logger = BufferingHandler(1 << 30), logging.getLogger("tifffile")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _contiguous_stack(path: Path, file: Any) -> StoredArray | None:
    """ImageJ and tifffile write all the images after one directory, and the other directories at the end or never."""
    first = file.pages.first
    if not first.is_final:
        return None
    if file.is_imagej:
        pages = int(file.imagej_metadata.get("images", 1))
    elif first.shaped_description and (match := re.search(r'"shape": (\[[\d, ]*\])', first.shaped_description)):
        pages = math.prod(json.loads(match[1])) // first.size
    else:
        return None
    following = file.pages[1].offset if len(file.pages) > 1 else math.inf
    if len(file.pages) >= pages or following < first.dataoffsets[0] + 2 * first.nbytes:
        return None
    shape, dtype = (pages * _images_in(first), *_image_shape(first)), np.dtype(file.byteorder + first.dtype.char)
    return PlainArray(path.name, PositionalFile(path), first.dataoffsets[0], shape, dtype)


def _choose_pages(name: str, file: Any, wanted: str | None) -> tuple[list[Any], tuple[str, ...]]:
    """Programs that save image by image make a series of each, so all the series of one shape and type are a stack."""
    stacks: dict[str, list[Any]] = {}
    sizes: dict[str, int] = {}
    for series in file.series:
        first = series.keyframe
        key = f"{'x'.join(map(str, first.shape))}-{first.dtype}"
        pages = list(series)
        if series.is_truncated or not all(page is not None for page in pages):
            raise BadInput(
                f"{name} describes {shape_text(series.shape)} pixels, and some of those images are missing. "
                "Put all the files of the set in one folder, under their original names."
            )
        stacks.setdefault(key, []).extend(pages)
        sizes[key] = sizes.get(key, 0) + series.size
    key, notices = choose(name, sizes, wanted, "stack")
    if len(file.series) == 1 and len(stacks[key]) < len(file.pages):  # its description no longer fits its pages
        first = stacks[key][0].keyframe
        return [page for page in file.pages if page.aspage().hash == first.hash], notices
    return stacks[key], notices


def _check_decodable(name: str, page: Any) -> None:
    first = page.keyframe
    is_packed = first.bitspersample not in (1, 8, 16, 32, 64, 128)
    if first.compression not in _BUILT_IN_COMPRESSIONS or first.predictor > 2 or is_packed:
        compression = getattr(first.compression, "name", first.compression)
        import_extra("imagecodecs", "codecs", f"{name} is packed or compressed ({compression}), and reading it")


def open_array(path: Path, settings: Settings) -> StoredArray:
    with contextlib.ExitStack() as stack, opening(path.name, "a TIFF file"), _logged_problems() as problems:
        file = stack.enter_context(tifffile.TiffFile(path))
        if array := _contiguous_stack(path, file):
            array.image_channels = file.pages.first.shaped[-1]
            array.bit_depth = stated_bit_depth(file.pages.first)
            return array
        pages, notices = _choose_pages(path.name, file, dict(settings.source_options).get("dataset"))
        _check_decodable(path.name, pages[0])
        array = _Pages(path, file, pages)
        array.image_channels, array.notices = pages[0].keyframe.shaped[-1], notices
        array.bit_depth = stated_bit_depth(pages[0].keyframe)
        if _is_whole(pages[0]):
            array.read(tuple(slice(0, 1) for _ in array.shape))
        array.is_damaged = any(one.levelno >= logging.ERROR for one in problems)
        stack.pop_all()
        return array
