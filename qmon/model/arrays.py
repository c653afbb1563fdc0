"""What a workload's arrays mean: their types, shapes, axes and units."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import Failure
from qmon.model.source_kinds import SourceInfo


@dataclass(frozen=True, slots=True)
class Axis:
    name: str
    size: int
    unit: str = ""
    start: float = 0.0
    step: float = 1.0
    wraps: bool = False  # in an FFT's order: the upper half lies below `start`
    bins_of: str = ""  # for a histogram's bins: the name of what was sorted into them

    def values(self) -> NDArray[np.float64]:
        index = np.arange(self.size, dtype=np.float64)
        if self.wraps:
            index[(self.size + 1) // 2 :] -= self.size
        return self.start + self.step * index


@dataclass(frozen=True, slots=True)
class ArrayInfo:
    """One record's part of an array, or a whole table. With no axes it is a scalar."""

    name: str
    dtype: str  # NumPy's name
    axes: tuple[Axis, ...] = ()
    unit: str = ""
    is_power: bool = False  # linear power, which is displayed in dB
    is_raw: bool = False  # plain bytes, whose meaning the workload does not state
    is_extra: bool = False  # a result that raw output leaves out: a measure, a region, or a download marked so
    is_host: bool = False  # the result of a host stage, which no download fills
    is_accumulated: bool = False  # each value covers all the records since the last reset

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_image(self) -> bool:
        """Whether it is one plane of real values, and not a list of lines."""
        is_plane = len(self.axes) == 2 and not any(axis.name in ("channel", "region") for axis in self.axes)
        return is_plane and not self.dtype.startswith("complex")

    @property
    def sample_rate(self) -> float | None:
        """In Hz, if the array is a waveform: it has one axis in seconds, and otherwise only channels or I/Q pairs."""
        match [axis for axis in self.axes if axis.name not in ("channel", "component")]:
            case [Axis(unit="s", step=step)] if step > 0:
                return float(f"{1 / step:.12g}")
        return None


@dataclass(frozen=True, slots=True)
class Table:
    """A constant array that all records share."""

    array: ArrayInfo
    help: str = ""
    default: float | str = 0.0  # each value until it is filled, or "index" for 0, 1, 2... along the last axis
    captures: ArrayInfo | None = None  # the array whose mean over some records can fill it
    is_flat_field: bool = False  # a capture stores the gain that makes that mean uniform
    dark: str = ""  # the table that is subtracted from a flat field first


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape) or "1"


def raw_bytes(name: str, nbytes: int) -> ArrayInfo:
    return ArrayInfo(name, "uint8", (Axis("byte", nbytes),), is_raw=True)


def narrowed_power(power: NDArray[np.float64]) -> NDArray[np.float32]:
    """Spectra as raw output holds them. Raises Failure if one leaves float32's range, beyond its rounding noise."""
    limits = np.finfo(np.float32)
    highest = power.max(axis=-1, keepdims=True)
    is_lost = (power > limits.max) | ((power < limits.tiny) & (power > highest * 1e-14))
    if is_lost.any():
        gain_db = -20 * round(math.log10(np.broadcast_to(highest, power.shape)[is_lost][0].clip(max=1e308)) / 2)
        raise Failure(
            f"Raw output is float32, which cannot hold a power of {power[is_lost][0]:.1e}. Save as .h5 or .npy to get "
            f"float64, or add {gain_db} to the parameter gain_db, which multiplies each result by 1e{gain_db // 10}."
        )
    return power.astype(np.float32)


def power_spectra(name: str, source: SourceInfo, points: int) -> ArrayInfo:
    """Describes a result in the format of the `spectrum` workload."""
    rate, is_complex = source.sample_rate, source.format.components == 2
    centre = (source.centre_frequency or 0.0) if rate and is_complex else 0.0
    bins, unit = points if is_complex else points // 2 + 1, "Hz" if rate else "cycles a sample"
    frequency = Axis("frequency", bins, unit, centre, (rate or 1) / points, wraps=is_complex)
    return ArrayInfo(name, "float32", (Axis("channel", source.format.channels), frequency), "FS²", is_power=True)
