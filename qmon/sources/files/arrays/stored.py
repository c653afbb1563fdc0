"""An array in a file, whatever the format, and the choice among several."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import Axis
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.sources.describe import cut_short
from qmon.sources.files.positional import PositionalFile, UnpackedFile
from qmon.sources.files.timeline import Timeline
from qmon.sources.files.units import names_time

Box = tuple[slice, ...]

_LISTED = 12
_DOMINANCE = 100


class NoSamples(BadInput):
    """The file is in order, but empty."""


class StoredArray(ABC):
    """The result of each format's `open_array`. A replay reads it in parts, and a workload's table reads it whole."""

    parallel = False  # whether several threads may call `read` at once
    image_channels = 0  # values per pixel, if the format says that the array is a stack of images
    bit_depth: int | None = None  # if the file states fewer bits than its type holds
    frame_interval_s: float | None = None  # of a stack of images
    is_damaged = False  # in a way that `whole_along` cannot detect
    sample_rate: float | None = None
    rate_is_inferred = True
    centre_frequency: float | None = None
    timeline: Timeline | None = None  # if the file gives the times along one axis
    record_axes: tuple[Axis, ...] = ()  # the later axes, if the file says that the first one counts records

    def __init__(self, name: str, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.order = tuple(range(len(shape)))  # the stored axes, in the order in which the user thinks of them
        self.files: tuple[Path, ...] = (path,)
        self.notices: tuple[str, ...] = ()

    @abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """The values within a start and a stop on every stored axis."""

    def whole_along(self, axis: int) -> int:
        """How far along this axis the file holds every value."""
        return self.shape[axis]

    def unwritten_along(self, axis: int) -> tuple[range, ...]:
        """The places with only filler, among those that `whole_along` has just counted."""
        return ()

    def shortfall(self, held: int, promised: int, noun: str) -> tuple[str, ...]:
        return cut_short(self.name, held, promised, noun)

    def plain(self) -> tuple[PositionalFile | UnpackedFile, list[tuple[int, int]]] | None:
        """If the values are stored in order in one file: the file, and each segment's first index and file offset."""
        return None

    def close(self) -> None:  # noqa: B027
        """Close the array's files."""


def as_text(value: Any) -> str:
    """An attribute's text, which a file may hold as bytes or in an array."""
    values = np.asarray("" if value is None else value).reshape(-1)
    first = values[0] if len(values) else ""
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)


class LoadedArray(StoredArray):
    parallel = True

    def __init__(self, name: str, path: Path, values: NDArray[Any]) -> None:
        super().__init__(name, path, values.shape, values.dtype)
        self._values = values

    def read(self, box: Box) -> NDArray[Any]:
        return np.asarray(self._values[box])


class PlainArray(StoredArray):
    """Values that are stored contiguously from an offset in a file."""

    def __init__(
        self, name: str, file: PositionalFile | UnpackedFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        super().__init__(name, file.path, shape, dtype)
        self._file, self._offset, self.parallel = file, offset, file.parallel

    def read(self, box: Box) -> NDArray[Any]:
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        outer = max((axis for axis, size in enumerate(self.shape) if values.shape[axis] < size), default=0)
        steps = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(box))]
        corner = self._offset + sum(part.start * step for part, step in zip(box, steps, strict=True))
        for index in np.ndindex(values.shape[:outer]):
            position = corner + sum(at * step for at, step in zip(index, steps, strict=False))
            self._file.read(position, values[(*index, ...)].reshape(-1).view(np.uint8))
        return values

    def whole_along(self, axis: int) -> int:
        return whole_in_order(self.shape, axis, (self._file.size - self._offset) // self.dtype.itemsize)

    def plain(self) -> tuple[PositionalFile | UnpackedFile, list[tuple[int, int]]]:
        return self._file, [(0, self._offset)]

    def close(self) -> None:
        self._file.close()


def whole_in_order(shape: tuple[int, ...], axis: int, values: int) -> int:
    """How far along an axis an array is complete, if only its first `values` values are in the file."""
    missing = max(0, math.prod(shape) - values)
    return max(0, shape[axis] - -(-missing // max(1, math.prod(shape[axis + 1 :]))))


def listing(names: list[str]) -> str:
    return ", ".join(name[:200] for name in names[:_LISTED]) + (", …" if len(names) > _LISTED else "")


def choose(file: str, sizes: Mapping[str, int], wanted: str | None, noun: str) -> tuple[str, tuple[str, ...]]:
    """Choose the array to replay, given each array's size. Also returns a notice if qmon chose among several."""
    if wanted and wanted in sizes:
        return wanted, ()
    names = sorted((name for name in sizes if sizes[name] > 1), key=lambda name: -sizes[name])
    if not names:
        raise BadInput(f"{file} holds no numeric {noun}. Check that it is the right file.")
    if len(names) == 1 and not wanted:
        return names[0], ()
    signals = [name for name in names if not names_time(name)]
    if not wanted and signals and (len(signals) == 1 or sizes[signals[0]] >= _DOMINANCE * sizes[signals[1]]):
        return signals[0], chosen(file, signals[0], names, noun)
    cause = f"has no {noun} {wanted[:80]!r}" if wanted else f"holds {len(names)} numeric {noun}s"
    shown = listing(sorted(names[:_LISTED]) + names[_LISTED:])
    raise BadInput(f"{file} {cause}. Choose with --source-options dataset=NAME from: {shown}.")


def choose_array_or_table(
    file: str, arrays: Mapping[str, int], tables: Mapping[str, int], wanted: str | None, noun: str
) -> tuple[str, tuple[str, ...]]:
    """A table beside an array is most often a log, so it is chosen by default only if it is far larger."""
    largest = max((size for name, size in arrays.items() if size > 1 and not names_time(name)), default=0)
    rivals = {name: size for name, size in tables.items() if wanted or size >= _DOMINANCE * largest}
    name, _ = choose(file, {**arrays, **rivals}, wanted, noun)
    sizes = {**arrays, **tables}
    names = sorted((one for one in sizes if sizes[one] > 1), key=lambda one: -sizes[one])
    return name, () if wanted else chosen(file, name, names, noun)


def chosen(file: str, name: str, names: list[str], noun: str) -> tuple[str, ...]:
    if not (others := [other for other in names if other != name]):
        return ()
    return (
        f"qmon plays the {noun} {name} of {file}. "
        f"Choose another with --source-options dataset=NAME from: {listing(others)}.",
    )


@contextlib.contextmanager
def opening(name: str, title: str) -> Iterator[None]:
    """The formats' libraries raise errors of every type on a damaged file."""
    try:
        yield
    except NoSamples:
        raise
    except QmonError as error:
        raise BadInput(str(error)) from None
    except Exception as error:
        raise BadInput(f"{name} cannot be read as {title}: {_error_text(error)}. Check that it is complete.") from None


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except QmonError:
        raise
    except Exception as error:
        raise Failure(f"Cannot read {name}: {_error_text(error)}. Check the file.") from None


def _error_text(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
