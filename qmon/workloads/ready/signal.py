"""The arrays that ready stages pass to each other, most of which are never stored."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from qmon.model.arrays import ArrayInfo, Axis


class Argument(NamedTuple):
    c_type: str
    name: str
    value: str | float
    is_literal: bool = False  # a kernel has it compiled in


class Pending(Protocol):
    """A kernel that has not been added yet, so that the maps after it can still become part of it."""

    def settle(self, signal: "Signal") -> "Signal":
        """Adds the kernel with the maps that lead to `signal`. Any value of the result can be read."""


class Interleaving(NamedTuple):
    """How the uploaded samples lie that a signal's channels are read from."""

    channels: int
    frames: int
    sample_bytes: int
    samples: Argument
    is_planar: Argument


class Scaling(NamedTuple):
    """Each channel's true values are the signal's times 2 ** (`degree` × (its exponent + `shift`))."""

    exponents: "Signal"
    shift: Argument
    degree: int = 1


@dataclass(frozen=True, slots=True)
class Signal:
    """An array as a C expression in `record`, `row` and `column`. It reads a buffer, or computes values on demand."""

    info: ArrayInfo
    expression: str
    arguments: tuple[Argument, ...]
    buffer: str | None = None  # set if the values are stored in a buffer
    is_flat: bool = False  # a column may run on into the following rows
    is_finite: bool = False  # it comes from integers, so it cannot hold NaN or infinity
    centre_frequency: float = 0.0
    real_points: int = 0  # of the real FFT whose one-sided result it is
    pending: Pending | None = None  # while it is set, a value can only be computed at its own place
    residual: "Signal | None" = None  # what rounding int32 or float64 to float32 has left out
    interleaving: Interleaving | None = None
    scaling: Scaling | None = None

    @property
    def is_complex(self) -> bool:
        return self.info.dtype.startswith("complex")

    @property
    def float_type(self) -> str:
        return "complex64" if self.is_complex else "float32"

    @property
    def floats(self) -> ArrayInfo:
        return replace(self.info, dtype=self.float_type)

    @property
    def last_axis(self) -> Axis:
        return self.info.axes[-1] if self.info.axes else Axis("value", 1)

    @property
    def length(self) -> int:
        return self.last_axis.size

    @property
    def rows(self) -> int:
        return self.info.size // self.length

    @property
    def channels(self) -> int:
        is_by_channel = bool(self.info.axes) and self.info.axes[0].name == "channel"
        return self.info.shape[0] if is_by_channel else 1

    def settled(self) -> "Signal":
        return self.pending.settle(self) if self.pending else self

    def shaped(self, *last: Axis, dropped: int = 1) -> ArrayInfo:
        """Floats in this signal's shape, with its last `dropped` axes replaced by these."""
        return replace(self.floats, axes=(*self.info.axes[:-dropped], *last))

    def resized(self, length: int) -> ArrayInfo:
        return self.shaped(replace(self.last_axis, size=length))

    def along(self, axis: Axis) -> "Signal":
        """The signal with another last axis of the same size."""
        return replace(self, info=replace(self.info, axes=(*self.info.axes[:-1], axis)))

    def inheriting(self, source: "Signal") -> "Signal":
        """This signal with what is known about the values of the one that it was computed from."""
        return replace(
            self,
            is_finite=source.is_finite,
            centre_frequency=source.centre_frequency,
            real_points=source.real_points,
            scaling=source.scaling,
        )
