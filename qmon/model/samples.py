"""How the bytes of a record are to be read as samples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.packing import PACKINGS, Packing

Bytes = NDArray[np.uint8]

_COMPONENTS = {"i8": "i1", "u8": "u1", "i16": "<i2", "u16": "<u2", "i32": "<i4", "f32": "<f4", "f64": "<f8"}
DTYPES = (*_COMPONENTS, *(f"c{name}" for name in _COMPONENTS))
DTYPE_ALIASES = {
    **{"s8": "i8", "s16": "i16", "s32": "i32", "cs8": "ci8", "cs16": "ci16", "cs32": "ci32"},  # rtl_433 and SatDump
    **{"sc8": "ci8", "sc16": "ci16", "fc32": "cf32", "fc64": "cf64"},  # UHD
    **{"mono10p": "u10p", "mono12p": "u12p", "mono14p": "u14p", "mono10packed": "u10gige", "mono12packed": "u12gige"},
}
MAX_CHANNELS = 1024


@dataclass(frozen=True, slots=True)
class SampleFormat:
    """A frame is one sample of every channel. A sample has one component, or two for I/Q.

    Packed pixels are u16 once they are unpacked, and the properties that describe values describe them so.
    """

    dtype: str = "i16"
    channels: int = 1

    @property
    def components(self) -> int:
        return 2 if self.dtype.startswith("c") else 1

    @property
    def component(self) -> np.dtype[Any]:
        return np.dtype(_COMPONENTS["u16" if self.packing else self.dtype.removeprefix("c")])

    @property
    def packing(self) -> Packing | None:
        return PACKINGS.get(self.dtype)

    @property
    def unpacked(self) -> "SampleFormat":
        return SampleFormat("u16", self.channels) if self.packing else self

    @property
    def frame_bytes(self) -> int:
        assert self.packing is None, "packed frames share bytes"
        return self.component.itemsize * self.components * self.channels

    @property
    def group_frames(self) -> int:
        """The fewest frames that end on a byte. Records, reads and gaps hold whole groups."""
        return math.lcm(self.packing.group_pixels, self.channels) // self.channels if self.packing else 1

    @property
    def group_bytes(self) -> int:
        if packing := self.packing:
            return self.group_frames * self.channels // packing.group_pixels * packing.group_bytes
        return self.frame_bytes

    def nbytes(self, frames: int) -> int:
        """Of the groups that hold this many frames."""
        return -(-frames // self.group_frames) * self.group_bytes

    def frames_in(self, nbytes: int) -> int:
        """Of the whole groups in this many bytes."""
        return nbytes // self.group_bytes * self.group_frames

    @property
    def full_scale(self) -> int:
        return 1 if self.component.kind == "f" else 1 << (8 * self.component.itemsize - 1)

    @property
    def silence(self) -> int:
        return self.full_scale if self.component.kind == "u" else 0

    def pad(self, tail: Bytes) -> None:
        """Packed pixels are padded with black."""
        if self.packing:
            tail.fill(0)
        else:
            tail.view(self.component).fill(self.silence)

    def unpack(self, data: Bytes) -> Bytes:
        """The same frames in the format `unpacked`."""
        return self.packing.unpack(data).view(np.uint8) if self.packing else data

    def encode(self, values: NDArray[Any]) -> Bytes:
        """From values of the type's full range. Packed pixels keep their highest bits."""
        components = values.astype(self.component).reshape(-1)
        if packing := self.packing:
            return packing.pack(components >> 16 - packing.bits)
        return components.view(np.uint8)

    def decode(self, data: Bytes) -> NDArray[Any]:
        """Frames by channels, with integers scaled to ±1."""
        values = (self.unpack(data).view(self.component).astype(np.float64) - self.silence) / self.full_scale
        return values.view(np.complex128 if self.components == 2 else np.float64).reshape(-1, self.channels)
