"""Pixels of 10, 12 or 14 bits that share bytes. One table gives both the host's and the device's unpacking."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_GROUPS_AT_ONCE = 1 << 15  # so that NumPy's temporary arrays stay in the processor's cache


class Field(NamedTuple):
    """Neighbouring bits of a pixel that lie in one byte: `(group[byte] >> shift & mask) << place`."""

    byte: int
    shift: int
    mask: int
    place: int


@dataclass(frozen=True, slots=True)
class Packing:
    """A group is the fewest pixels that end on a byte."""

    bits: int
    group_bytes: int
    pixels: tuple[tuple[Field, ...], ...]  # the fields of each pixel of a group

    @property
    def group_pixels(self) -> int:
        return len(self.pixels)

    def unpack(self, data: NDArray[np.uint8]) -> NDArray[np.uint16]:
        """`data` holds whole groups."""
        groups = data.reshape(-1, self.group_bytes)
        unpacked = np.empty((len(groups), self.group_pixels), np.uint16)
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            some = slice(start, start + _GROUPS_AT_ONCE)
            planes = groups[some].T.astype(np.uint16, order="C")
            for at, fields in enumerate(self.pixels):
                unpacked[some, at] = sum((planes[byte] >> shift & mask) << place for byte, shift, mask, place in fields)
        return unpacked.reshape(-1)

    def pack(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint8]:
        """`pixels` holds whole groups."""
        groups = pixels.reshape(-1, self.group_pixels)
        packed = np.zeros((len(groups), self.group_bytes), np.uint8)
        for at, fields in enumerate(self.pixels):
            for byte, shift, mask, place in fields:
                packed[:, byte] |= ((groups[:, at] >> place & mask) << shift).astype(np.uint8)
        return packed.reshape(-1)


# Each of these says where a bit of a pixel lies in its group. Bit 0 is the lowest, and bit 8 the next byte's lowest.
def _lowest_first(bits: int, pixel: int, bit: int) -> int:
    """GenICam's Mono10p, Mono12p and Mono14p."""
    return pixel * bits + bit


def _highest_first(bits: int, pixel: int, bit: int) -> int:
    """As in TIFF and in Phantom cameras."""
    return (pixel * bits + bits - 1 - bit) ^ 7


def _gige(bits: int, pixel: int, bit: int) -> int:
    """GigE Vision's Mono10Packed and Mono12Packed. The lowest bits of two pixels share the byte between theirs."""
    low_bits = bits - 8
    return 8 + 4 * pixel + bit if bit < low_bits else 16 * pixel + bit - low_bits


def _mipi(bits: int, pixel: int, bit: int) -> int:
    """MIPI CSI-2's RAW10, RAW12 and RAW14. Each pixel's highest bits have a byte, and all the lowest follow those."""
    low_bits = bits - 8
    pixels = 8 // math.gcd(bits, 8)
    return 8 * pixels + pixel * low_bits + bit if bit < low_bits else 8 * pixel + bit - low_bits


def _fields(positions: list[int]) -> tuple[Field, ...]:
    """From the position of each bit of a pixel."""
    fields = []
    for byte, run in groupby(range(len(positions)), key=lambda bit: positions[bit] // 8):
        bits = list(run)
        fields.append(Field(byte, positions[bits[0]] % 8, (1 << len(bits)) - 1, bits[0]))
    return tuple(fields)


def _packing(position: Callable[[int, int, int], int], bits: int, stored_bits: int) -> Packing:
    group_bits = math.lcm(stored_bits, 8)
    pixels = range(group_bits // stored_bits)
    fields = tuple(_fields([position(bits, pixel, bit) for bit in range(bits)]) for pixel in pixels)
    return Packing(bits, group_bits // 8, fields)


PACKINGS = {
    **{f"u{bits}p": _packing(_lowest_first, bits, bits) for bits in (10, 12, 14)},
    **{f"u{bits}gige": _packing(_gige, bits, 12) for bits in (10, 12)},
    **{f"u{bits}mipi": _packing(_mipi, bits, bits) for bits in (10, 12, 14)},
    **{f"u{bits}msb": _packing(_highest_first, bits, bits) for bits in (10, 12, 14)},
}
