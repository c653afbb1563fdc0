"""The pixels in a GenTL producer's raw buffer. harvesters' own unpacking goes wrong with offsets and padding."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from qmon.model.samples import Bytes, SampleFormat
from qmon.sources.instruments.camera import IncompleteImage

_PIXEL_FORMAT = re.compile(r"(?:Mono|Bayer[RGB]{2})(8|10|12|14|16)(p|Packed|)")
_SUFFIXES = {"p": "p", "Packed": "gige"}
_BIG_ENDIAN = 2  # GenTL's PIXELENDIANNESS_BIG


@dataclass(frozen=True, slots=True)
class Placement:
    """Where an image lies in its buffer."""

    offset: int = 0
    row_padding: int = 0  # bytes
    nbytes: int = 0  # from the offset to the end of what arrived, or 0 if the producer does not say
    is_big_endian: bool = False


@dataclass(frozen=True, slots=True)
class PixelLayout:
    """How a camera sends its images."""

    sent: SampleFormat
    bit_depth: int
    rows: int
    columns: int

    @classmethod
    def of(cls, pixel_format: str, rows: int, columns: int) -> "PixelLayout | None":
        """None for a format that qmon does not play."""
        match = _PIXEL_FORMAT.fullmatch(pixel_format)
        if match is None:
            return None
        bits = int(match[1])
        if not match[2]:
            return cls(SampleFormat("u8" if bits == 8 else "u16"), bits, rows, columns)
        packed = SampleFormat(f"u{bits}{_SUFFIXES[match[2]]}")
        return cls(packed, bits, rows, columns) if packed.packing else None

    @property
    def played(self) -> SampleFormat:
        """Packed pixels stay packed for the device, unless an image ends inside a byte."""
        return self.sent.unpacked if self.rows * self.columns % self.sent.group_frames else self.sent

    def _nbytes(self, pixels: int) -> int:
        return math.ceil(pixels * self.sent.group_bytes / self.sent.group_frames)

    def pixels(self, raw: bytes, place: Placement) -> Bytes:
        """The image in the format `played`. It is a view of `raw` unless there is padding to remove."""
        lines, length = self._lines(place)
        line_bytes = self._nbytes(length)
        pitch = line_bytes + place.row_padding
        if (lines - 1) * pitch + line_bytes > min(place.nbytes or len(raw), len(raw) - place.offset):
            raise IncompleteImage
        data: Bytes = np.ndarray((lines, line_bytes), np.uint8, raw, place.offset, (pitch, 1))
        if length % self.sent.group_frames:
            return self._realigned(data, length)
        if place.is_big_endian and self.sent.dtype == "u16":
            data = data.view(">u2").astype("<u2").view(np.uint8)
        return data.reshape(-1)

    def _lines(self, place: Placement) -> tuple[int, int]:
        """How many runs of pixels begin on a byte, and their length. With no padding, a row may begin inside a byte."""
        if place.row_padding or place.nbytes == self.rows * self._nbytes(self.columns):
            return self.rows, self.columns
        return 1, self.rows * self.columns

    def _realigned(self, lines: Bytes, length: int) -> Bytes:
        packing = self.sent.packing
        assert packing is not None
        whole_groups = np.pad(lines, ((0, 0), (0, self.sent.nbytes(length) - lines.shape[1])))
        pixels = packing.unpack(whole_groups).reshape(len(lines), -1)[:, :length].flatten()
        return packing.pack(pixels) if self.played.packing else pixels.view(np.uint8)


class BufferReader:
    """Finds the image in each buffer. A producer may refuse any question about a buffer, by raising `refusal`."""

    def __init__(self, layout: PixelLayout, format_number: int, refusal: type[Exception]) -> None:
        self._layout = layout
        self._format_number = format_number
        self._refusal = refusal

    def stated(self, owner: Any, name: str) -> Any:
        """0 if the producer does not say."""
        try:
            return getattr(owner, name)
        except self._refusal:
            return 0

    def pixels(self, buffer: Any) -> Bytes:
        """Raises IncompleteImage, and ValueError if the buffer holds another kind of image than the camera said."""
        if parts := self.stated(buffer, "parts"):
            image = next((part for part in parts if self._fits(part, "data_format")), None)
            if image is None:
                raise ValueError("no part of its buffer has the size and pixel format that it had at the start")
            offset = image.data_offset
            padding = self.stated(image, "x_padding")
            nbytes = self.stated(image, "data_size")
        elif self._fits(buffer, "pixel_format"):
            image = buffer
            offset = self.stated(buffer, "image_offset")
            padding = self.stated(buffer, "padding_x")
            nbytes = max(0, self.stated(buffer, "size_filled") - offset)
        else:
            raise ValueError("it changed the size or pixel format of its images")
        if 0 < self.stated(image, "delivered_image_height") < self._layout.rows:
            raise IncompleteImage
        is_big_endian = self.stated(buffer, "pixel_endianness") == _BIG_ENDIAN
        return self._layout.pixels(buffer.raw_buffer, Placement(offset, padding, nbytes, is_big_endian))

    def _fits(self, image: Any, format_name: str) -> bool:
        expected = {"width": self._layout.columns, "height": self._layout.rows}
        format_number = self.stated(image, format_name)
        if format_number >> 24 in (1, 2):  # GenICam's numbers; a maker's own cannot be compared
            expected[format_name] = self._format_number
        return all(self.stated(image, name) in (0, value) for name, value in expected.items())
