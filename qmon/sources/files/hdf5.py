"""Replay of one dataset of an HDF5 file: frames, or frames by channels."""

import contextlib
import io
import math
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.model.source import Replay
from qmon.sources.describe import cut_short, describe, source_option
from qmon.sources.files.raw import RawFile
from qmon.sources.files.sample_format import FileSampleFormat, orient

_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)  # all that h5py makes of a bad file
_CACHE_BYTES = 128 << 20  # or a compressed chunk would be unpacked again for each record in it
_LISTED = 12


class _Endless(io.FileIO):
    """The library refuses a file that is shorter than it says, so zeros follow this one's end."""

    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> int:
        return super().seek(1 << 40 if whence == os.SEEK_END else position, whence % os.SEEK_END)

    def readinto(self, into: Any, /) -> int:
        view = memoryview(into).cast("B")
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        return len(view)


def _choose(name: str, file: h5py.File, wanted: str | None) -> h5py.Dataset:
    if wanted and isinstance(dataset := file.get(wanted), h5py.Dataset) and dataset.shape is not None:
        return dataset
    numeric: list[str] = []

    def note(path: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and item.size > 1:
            with contextlib.suppress(BadInput):
                FileSampleFormat.of(name, item.dtype)
                numeric.append(path)

    file.visititems(note)
    if not numeric:
        raise BadInput(f"{name} holds no numeric dataset. Check that it is the right file.")
    if len(numeric) == 1 and not wanted:
        return file[numeric[0]]
    listed = ", ".join(map(str, numeric[:_LISTED])) + (", …" if len(numeric) > _LISTED else "")
    cause = f"has no dataset {wanted[:80]!r}" if wanted else f"holds {len(numeric)} numeric datasets"
    raise BadInput(f"{name} {cause}. Choose with --source-options dataset=PATH from: {listed}.")


def _number(dataset: h5py.Dataset, *names: str) -> float | None:
    for place in (dataset, dataset.parent, dataset.file):
        for name in names:
            with contextlib.suppress(*_ERRORS):
                if 0.001 <= (value := float(np.asarray(place.attrs[name]).item())) <= 1e12:
                    return value
    return None


def _frames_within(dataset: h5py.Dataset, axis: int, file_bytes: int) -> int:
    """How many frames from the start lie wholly in what is left of a file."""
    frames: int = dataset.shape[axis]
    if dataset.chunks is None:
        if (offset := dataset.id.get_offset()) is None:
            return frames
        samples, channels = (file_bytes - offset) // dataset.dtype.itemsize, dataset.size // frames
        by_channel = math.prod(dataset.shape[:axis]) > 1
        return int(max(0, min(frames, samples - (channels - 1) * frames if by_channel else samples // channels)))
    chunks: list[Any] = []
    with contextlib.suppress(*_ERRORS):  # the index of the chunks may be cut too
        dataset.id.chunk_iter(chunks.append)
    whole = [chunk.chunk_offset[axis] for chunk in chunks if chunk.byte_offset + chunk.size <= file_bytes]
    across = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    step: int = dataset.chunks[axis]
    counts = np.bincount(np.array(whole, np.int64) // step)
    return min(frames, step * int(np.argmin(np.append(counts, 0) == across // -(-frames // step))))


class Dataset(Replay):
    def __init__(self, settings: Settings) -> None:
        path = Path(settings.source).expanduser()
        path.open("rb").close()  # the library's words for a missing file are long
        with contextlib.ExitStack() as stack:
            try:
                self._open(settings, path, stack)
            except _ERRORS as error:
                raise BadInput(
                    f"{path.name} cannot be read as HDF5: {str(error)[:200]}. Check that it is the right file."
                ) from None
            self._opened = stack.pop_all()

    def _open(self, settings: Settings, path: Path, stack: contextlib.ExitStack) -> None:
        cut = False
        try:
            file = stack.enter_context(h5py.File(path, rdcc_nbytes=_CACHE_BYTES))
        except OSError as error:
            if not (cut := "truncated file" in str(error)):
                raise
            file = stack.enter_context(h5py.File(stack.enter_context(_Endless(path)), rdcc_nbytes=_CACHE_BYTES))
        dataset = self._dataset = _choose(path.name, file, source_option(settings, "dataset"))
        name, shape = f"{path.name}:{dataset.name}", dataset.shape or (0,)
        stored = self.stored = FileSampleFormat.of(name, dataset.dtype)
        promised, channels, self._by_channel, notices = orient(name, shape, settings.channels)
        axes = [axis for axis, size in enumerate(shape) if size != 1] or [0]
        self._axis = axes[-1] if self._by_channel else axes[0]
        frames = _frames_within(dataset, self._axis, path.stat().st_size) if cut and promised else promised
        notices += stored.notices(name) + cut_short(name, frames, promised)
        self.files = (path, Path(dataset.file.filename)) if not cut else (path,)
        plain = not self._by_channel and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        self.offset = dataset.id.get_offset() if plain and dataset.id.get_storage_size() else None
        rate, centre = _number(dataset, "sample_rate", "fs"), _number(dataset, "centre_frequency", "center_frequency")
        self.info = describe(settings, "REPLAY", name, stored.format(channels), rate, frames, notices, centre)

    def read(self, frame: int, into: Bytes) -> None:
        count = len(into) // self.info.format.frame_bytes
        try:
            values = self._dataset[(*[slice(None)] * self._axis, slice(frame, frame + count))]
        except _ERRORS as error:
            raise Failure(f"Cannot read {self.info.name}: {str(error)[:200]}. Check the file.") from None
        self.stored.convert(values.reshape(-1, count).T if self._by_channel else values, into)

    def close(self) -> None:
        self._opened.close()


def open_source(settings: Settings) -> Replay:
    source = Dataset(settings)
    if source.offset is None:
        return source
    source.close()
    return RawFile(source.files[-1], source.info, source.offset, source.stored)
