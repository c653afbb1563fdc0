"""Samples as files store them: any byte order, a few types that kernels do not read, and either way round."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.samples import DTYPES, Bytes, SampleFormat

_PLAYED_AS = {"u32": "i32", "f16": "f32", "i64": "f64", "u64": "f64"}


@dataclass(frozen=True, slots=True)
class FileSampleFormat:
    component: np.dtype[Any]
    components: int = 1

    @classmethod
    def of(cls, name: str, dtype: np.dtype[Any]) -> "FileSampleFormat":
        stored = cls(dtype)
        if dtype.kind == "c":
            stored = cls(np.empty(0, dtype).real.dtype, 2)
        elif [one[:1].lower() for one in dtype.names or ()] in (["r", "i"], ["i", "q"]):
            packed = np.dtype([(one, dtype[0]) for one in dtype.names or ()])
            stored = cls(dtype[0], 2) if dtype == packed else stored
        if stored.component.kind not in "iuf" or stored.format(1).dtype not in DTYPES:
            raise BadInput(f"{name} holds {str(dtype)[:80]}, which is no sample type. Save it as int16 or float32.")
        return stored

    @property
    def _name(self) -> str:
        return f"{self.component.kind}{8 * self.component.itemsize}"

    @property
    def sample_bytes(self) -> int:
        return self.component.itemsize * self.components

    def format(self, channels: int) -> SampleFormat:
        return SampleFormat("c" * (self.components - 1) + _PLAYED_AS.get(self._name, self._name), channels)

    def notices(self, name: str) -> tuple[str, ...]:
        played = _PLAYED_AS.get(self._name)
        return (f"{name} holds {self._name}, which is played as {played}.",) if played else ()

    def convert(self, values: NDArray[Any], into: Bytes) -> None:
        components = np.ascontiguousarray(values).reshape(-1).view(self.component)
        if self._name == "u32":  # centred on half its range, like every unsigned type
            components = components ^ np.uint32(1 << 31)
        np.copyto(into.view(self.format(1).component), components, casting="unsafe")


def orient(name: str, shape: tuple[int, ...], channels: int | None) -> tuple[int, int, bool, tuple[str, ...]]:
    """An array's frames and channels, whether its rows are the channels, and what to say of that."""
    sizes = [size for size in shape if size != 1] or [1]
    if len(sizes) > 2 or min(sizes) < 0:
        raise BadInput(f"{name} has the shape {shape}. Save it as frames, or as frames by channels.")
    if len(sizes) == 1 or not min(sizes):
        return min(sizes), 1, False, ()
    rows, columns = sizes
    if channels == columns or (rows >= columns and channels != rows):
        return rows, columns, False, ()
    return columns, rows, True, (f"{name} has the shape {shape}, which is read as channels by frames.",)
