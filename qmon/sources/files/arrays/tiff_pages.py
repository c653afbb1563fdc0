"""Which of a TIFF file's images make up its stack. Its description is followed as far as its directories agree."""

import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from qmon.model.errors import BadInput
from qmon.model.units import counted
from qmon.sources.files.arrays.stored import choose

# Width, length, bits, compression, orientation, samples per pixel, rows per strip, planes, predictor and sample format
_FORM_TAGS = {256, 257, 258, 259, 274, 277, 278, 284, 317, 339}


@dataclass(frozen=True, slots=True)
class Listing:
    pages: list[Any]  # in order, with None for each that the description lists and the files lack
    axes: dict[str, int] = field(default_factory=dict)  # that count the images, by tifffile's letters, slowest first
    notices: tuple[str, ...] = ()


def is_one_run(page: Any) -> bool:
    """Whether its strips follow each other in the file."""
    strips = zip(page.dataoffsets, page.databytecounts, page.dataoffsets[1:], strict=False)
    return all(offset + nbytes == following for offset, nbytes, following in strips)


def _form(file: Any, page: Any) -> list[tuple[int, bytes]]:
    """The entries of a directory that say how to read its pixels. Parsing every tag would take ten times as long."""
    layout = file.tiff
    file.filehandle.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.filehandle.read(layout.tagnosize))
    entry = layout.tagformat1 + layout.tagformat2[1:]
    entries = struct.iter_unpack(entry, file.filehandle.read(count * layout.tagsize))
    return [(tag, value) for tag, _, values, value in entries if tag in _FORM_TAGS and values == 1]


def _checked(page: Any, file: Any, form_of: Callable[[Any], object]) -> Any:
    """tifffile reads most images as if they were like the first. One that is not gets its whole directory read."""
    if page is None or not any(page.dataoffsets):
        return None
    first = page.keyframe
    if page is first or page.parent is not file or page.is_virtual or first.parent is not file:
        return page
    is_alike = _form(file, page) == form_of(first) and (is_one_run(page) or not first.is_contiguous)
    return page if is_alike else page.aspage()


def _stack_name(page: Any) -> str:
    return f"{'x'.join(map(str, page.keyframe.shape))}-{page.keyframe.dtype}"


def _axes(series: Any) -> dict[str, int]:
    counting = len(series.shape) - len(series.keyframe.shape)
    axes = dict(zip(series.axes[:counting], series.shape, strict=False))
    return axes if len(axes) == counting else {}


def _series_pages(name: str, file: Any, series: Any) -> list[Any]:
    if series.kind == "mdgel" and series.transform is not None:
        raise BadInput(f"{name} is a gel scanner's image with a scale, which qmon does not play. Export it as TIFF.")
    if series.is_truncated:
        raise BadInput(f"{name} has images with no directory, in a way that qmon does not read. Save it again.")
    form_of = cache(partial(_form, file))
    return [_checked(page, file, form_of) for page in series]


def _in_stored_order(file: Any, listed: list[Any], stack: str) -> list[Any]:
    """The file's images of this shape and type, if the description leaves any of them out."""
    known = {page.dataoffsets[:1] for page in listed if page is not None and page.parent is file}
    if len(known) >= len(file.pages):
        return []
    pages = [page.aspage() for page in file.pages]
    alike = [page for page in pages if _stack_name(page) == stack and not page.is_reduced and page.dataoffsets]
    return alike if any(page.dataoffsets[:1] not in known for page in alike) else []


def choose_pages(name: str, file: Any, wanted: str | None) -> Listing:
    """Programs that save image by image make a series of each, so all the images of one shape and type are a stack."""
    stacks: dict[str, list[Any]] = defaultdict(list)
    axes: dict[str, dict[str, int]] = {}
    for series in file.series:
        usual = _stack_name(series.keyframe)
        for page in _series_pages(name, file, series):
            stacks[usual if page is None else _stack_name(page)].append(page)
        axes[usual] = _axes(series) if axes.get(usual, _axes(series)) == _axes(series) else {}
    firsts = {stack: first.keyframe for stack, pages in stacks.items() if (first := next(filter(None, pages), None))}
    sizes = {stack: first.size * len(stacks[stack]) for stack, first in firsts.items()}
    full_size = {stack: size for stack, size in sizes.items() if not firsts[stack].is_reduced}
    stack, notices = choose(name, sizes if wanted or not full_size else full_size, wanted, "stack")
    if stored := _in_stored_order(file, stacks[stack], stack):
        unfit = f"The description in {name} does not fit its {counted(len(stored), 'image')}"
        return Listing(stored, notices=(*notices, f"{unfit}, so they play in the order in which they are stored."))
    return Listing(stacks[stack], axes.get(stack, {}), notices)
