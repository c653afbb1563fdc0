"""A dataset of an HDF5 or NeXus file, or a series of them that a detector spread over several files."""

import contextlib
import math
from collections import Counter
from itertools import accumulate, count, pairwise, takewhile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.extras import import_extra
from qmon.sources.files.arrays import digital_rf
from qmon.sources.files.arrays.derived import wants_scale
from qmon.sources.files.arrays.hdf5_choice import Choice, choose_dataset
from qmon.sources.files.arrays.hdf5_files import Hdf5Files, Missing, Node, locate
from qmon.sources.files.arrays.hdf5_notes import described
from qmon.sources.files.arrays.hdf5_results import default_dataset, is_results_file, note_saved_array
from qmon.sources.files.arrays.stored import (
    Box,
    StoredArray,
    listing,
    opening,
    reading,
    whole_in_order,
)
from qmon.sources.files.positional import PositionalFile
from qmon.sources.interface.gaps import true_ranges

_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)  # raised by h5py for a bad file
_MAX_NESTING = 8


def _load_filters(name: str, dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        number, _, _, title = properties.get_filter(index)
        if not h5py.h5z.filter_avail(number):
            what = f"{name} is compressed with {title.decode(errors='replace').partition(';')[0][:40] or number}"
            import_extra("hdf5plugin", "codecs", f"{what}, and reading it")
            if not h5py.h5z.filter_avail(number):
                raise BadInput(f"{what}, whose filter is not installed. Add the filter's folder to HDF5_PLUGIN_PATH.")


def _chunks_written(node: Node, axis: int) -> tuple[int, tuple[range, ...]]:
    """How far along an axis a chunked dataset was written, and where chunks are missing before there."""
    dataset = node.item
    grid = [-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True)]
    is_doubtful = node.file.is_cut or node.file.is_unclosed
    if not is_doubtful and dataset.id.get_num_chunks() >= math.prod(grid):
        return dataset.shape[axis], ()
    chunks: list[Any] = []
    with contextlib.suppress(*_ERRORS):  # the chunk index may be truncated too
        dataset.id.chunk_iter(chunks.append)
    file_bytes, step = node.file.path.stat().st_size, dataset.chunks[axis]
    places = [chunk.chunk_offset[axis] // step for chunk in chunks if chunk.byte_offset + chunk.size <= file_bytes]
    counts = Counter(places)
    in_a_place = math.prod(grid) // grid[axis]
    whole = next(place for place in count() if counts[place] < in_a_place)
    written = whole if is_doubtful else max(places, default=-1) + 1
    complete = [-1, *sorted(place for place in counts if counts[place] >= in_a_place and place < written), written]
    end = min(dataset.shape[axis], step * written)
    return end, tuple(range(step * (a + 1), min(end, step * b)) for a, b in pairwise(complete) if b > a + 1)


def _mapped(dataset: h5py.Dataset, axis: int) -> tuple[int, tuple[range, ...]]:
    """The same for a virtual dataset. Where sources that interleave leave holes, all of their span is named."""
    spaces = [source.vspace for source in dataset.virtual_sources()]
    spans = [[end[axis] for end in space.get_select_bounds()] for space in spaces]
    written = min(dataset.shape[axis], max((last + 1 for _, last in spans), default=0))
    in_a_place = dataset.size // dataset.shape[axis]
    if sum(space.get_select_npoints() for space in spaces) >= in_a_place * written:
        return written, ()
    values = np.zeros(written)
    for space, (first, last) in zip(spaces, spans, strict=True):
        values[first : last + 1] += space.get_select_npoints() / (last + 1 - first)
    return written, true_ranges(values < in_a_place * (1 - 1e-9))


def _external_bytes(dataset: h5py.Dataset) -> int:
    """How many bytes of a dataset exist in its external raw files. HDF5 would read zeros past the end of a file."""
    held = 0
    for name, offset, size in dataset.external:
        present = min(size, max(0, Path(name).stat().st_size - offset))
        held += present
        if present < size:
            break
    return held


class _Datasets(StoredArray):
    """One or more datasets, concatenated along the first axis."""

    def __init__(self, path: Path, files: Hdf5Files, choice: Choice) -> None:
        name = f"{path.name}:/{choice.path}"
        parts = [
            part for part in takewhile(lambda part: isinstance(part, Node), choice.parts) if isinstance(part, Node)
        ]
        missing = listing([part.target for part in choice.parts if isinstance(part, Missing)])
        if not parts:
            raise BadInput(f"{name} links to {missing}, which cannot be opened. Put it beside {path.name}.")
        first = parts[0].item
        if any((part.item.shape[1:], part.item.dtype) != (first.shape[1:], first.dtype) for part in parts):
            raise BadInput(
                f"The parts of {name} differ in shape or type. Choose one with --source-options dataset=NAME."
            )
        self._starts = list(accumulate((part.item.shape[0] for part in parts if part.item.shape), initial=0))
        super().__init__(name, path, first.shape and (self._starts[-1], *first.shape[1:]), first.dtype)
        self._files, self.notices = files, choice.notices
        # Each open dataset has a cache of chunks, so only one is kept open.
        self._parts = [(part.file, part.item.name) for part in parts]
        self._open: tuple[int, Any] = (0, first)
        self._holes: list[range] = []
        for part in parts:
            self._check(part, 0)
        self.files = tuple(dict.fromkeys((*self.files, *(file.path for file in files.opened.values()))))
        if missing:
            self.is_damaged = True
            self.notices += (f"{name} links to {missing}, which cannot be opened. Only the earlier parts are played.",)
        if unclosed := [file.path.name for file in files.opened.values() if file.is_unclosed]:
            self.notices += (
                f"{listing(unclosed)} is still being written, or was never closed. The data so far is played.",
            )

    def _check(self, node: Node, depth: int) -> None:
        """Check that all the data can be read. HDF5 silently returns zeros for a virtual dataset's missing sources."""
        _load_filters(self.name, node.item)
        raw_files = [Path(name) for name, _, _ in node.item.external or ()]
        if absent := [str(path) for path in raw_files if not path.is_file()]:
            raise BadInput(
                f"{self.name} keeps its values in {listing(absent)}, which cannot be found from the current folder. "
                "Start qmon in the folder where the file was written."
            )
        self.files += tuple(raw_files)
        if not node.item.is_virtual:
            return
        missing, short = [], []
        for mapping in node.item.virtual_sources():
            if "%b" in mapping.file_name + mapping.dset_name:  # a pattern: the dataset ends where the files do
                pattern = mapping.file_name.replace("%b", "*")
                self.files += tuple(node.file.path.parent.glob(Path(pattern).name))
                continue
            path = node.file.path if mapping.file_name == "." else locate(node.file.path, mapping.file_name)
            source: Node | Missing | None = None
            if path and depth < _MAX_NESTING:
                with contextlib.suppress(OSError):
                    file = self._files.open(path)
                    source = self._files.find(Node(file, file.root), mapping.dset_name)
            if not isinstance(source, Node) or not isinstance(source.item, h5py.Dataset):
                target = f"{mapping.file_name}:{mapping.dset_name}" if path else mapping.file_name
                missing.append(source.target if isinstance(source, Missing) else target)
            elif not self._holds_all(node, source, mapping):
                short.append(source.file.path.name)
            else:
                self._check(source, depth + 1)
                if source.item.shape and self._written(source, 0) < source.item.shape[0]:
                    self._note_gaps(node)
        if missing:
            raise BadInput(
                f"{self.name} is a virtual dataset over {listing(sorted(set(missing)))}, which cannot be opened. "
                f"Put it beside {node.file.path.name}."
            )
        if short:
            raise BadInput(
                f"{self.name} is a virtual dataset over {listing(sorted(set(short)))}, which is cut short or unclosed. "
                "Use that file as the source to play the data that it has."
            )

    @staticmethod
    def _holds_all(virtual: Node, source: Node, mapping: Any) -> bool:
        if virtual.file.is_wrapped or source.file.is_wrapped or source.file.is_unclosed != virtual.file.is_unclosed:
            return False
        with contextlib.suppress(*_ERRORS):  # an unlimited selection has no size
            if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
                return bool(source.item.size >= mapping.vspace.get_select_npoints())
            last = mapping.src_space.get_select_bounds()[1]
            return all(at < size or at >> 62 for at, size in zip(last, source.item.shape, strict=False))
        return True

    def _node(self, index: int) -> Node:
        file, name = self._parts[index]
        if self._open[0] != index:
            self._open = (index, file.root[name])
        return Node(file, self._open[1])

    def read(self, box: Box) -> NDArray[Any]:
        with reading(self.name):
            if len(self._parts) == 1:
                return np.asarray(self._node(0).item[box])
            pieces = [
                self._node(index).item[(slice(max(0, box[0].start - start), box[0].stop - start), *box[1:])]
                for index, (start, stop) in enumerate(pairwise(self._starts))
                if start < box[0].stop and box[0].start < stop
            ]
            return np.concatenate(pieces, dtype=self.dtype)

    def _written(self, node: Node, axis: int, start: int = 0) -> int:
        """`start` is the dataset's place along that axis."""
        dataset = node.item
        written = int(dataset.shape[axis])
        holes: tuple[range, ...] = ()
        if dataset.is_virtual:
            with contextlib.suppress(*_ERRORS):
                written, holes = _mapped(dataset, axis)
        elif dataset.external:
            return whole_in_order(dataset.shape, axis, _external_bytes(dataset) // dataset.dtype.itemsize)
        elif dataset.chunks:
            written, holes = _chunks_written(node, axis)
        elif (offset := dataset.id.get_offset()) is not None and dataset.id.get_storage_size():
            return whole_in_order(dataset.shape, axis, (node.file.path.stat().st_size - offset) // self.dtype.itemsize)
        elif not dataset.id.get_storage_size():
            return 0
        if holes:
            self._note_gaps(node)
            self._holes += (range(start + hole.start, start + hole.stop) for hole in holes)
        return written

    def _note_gaps(self, node: Node) -> None:
        notice = f"Parts of {self.name} were never written. They play as {node.item.fillvalue}."
        if notice not in self.notices:
            self.notices += (notice,)

    def whole_along(self, axis: int) -> int:
        self._holes = []
        with opening(self.name, "HDF5"):
            for index, start in enumerate(self._starts[:-1]):
                node = self._node(index)
                if (written := self._written(node, axis, start * (axis == 0))) < node.item.shape[axis]:
                    return start + written if axis == 0 else written if len(self._parts) == 1 else 0
        return self.shape[axis]

    def unwritten_along(self, axis: int) -> tuple[range, ...]:
        return tuple(self._holes)

    def plain(self) -> tuple[PositionalFile, list[tuple[int, int]]] | None:
        node = self._node(0)
        dataset, offset = node.item, node.item.id.get_offset()
        if len(self._parts) > 1 or offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
            return None
        self.close()
        return PositionalFile(node.file.path), [(0, offset)]

    def close(self) -> None:
        self._files.close()


def open_array(path: Path, settings: Settings) -> StoredArray:
    path.open("rb").close()  # for a missing file, this error is shorter than HDF5's
    with contextlib.ExitStack() as stack, opening(path.name, "HDF5"):
        files = stack.enter_context(contextlib.closing(Hdf5Files()))
        file = files.open(path)
        wanted = dict(settings.source_options).get("dataset") or default_dataset(file.root)
        digital_rf.refuse_channel(path.name, file.root)
        if not wanted and digital_rf.is_digital_rf(file.root):
            wanted = digital_rf.SAMPLES
        choice = choose_dataset(files, Node(file, file.root), wanted)
        array: StoredArray = _Datasets(path, files, choice)
        first = next(part.item for part in choice.parts if isinstance(part, Node))
        if is_results_file(first.file):
            note_saved_array(array, first)
        else:
            array = described(array, first, wants_scale(settings))
        stack.pop_all()
        return array
