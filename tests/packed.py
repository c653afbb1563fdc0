"""Packed pixels as their specifications lay them out, written without qmon's own table."""

import numpy as np


def _bits(values, count):
    """The lowest bit first."""
    return (values[..., None] >> np.arange(count) & 1).astype("u1")


def packed(pixels, dtype):
    """The bytes of these pixels, in one run."""
    pixels = pixels.ravel().astype(int)
    bits = int(dtype[1:3])
    low = bits - 8
    if dtype.endswith("p"):
        return np.packbits(_bits(pixels, bits), bitorder="little")
    if dtype.endswith("msb"):
        return np.packbits(_bits(pixels, bits)[:, ::-1])
    if dtype.endswith("mipi"):
        groups = pixels.reshape(-1, 2 if bits == 12 else 4)
        lowest = np.packbits(_bits(groups, low).reshape(len(groups), -1), axis=1, bitorder="little")
        return np.hstack([groups >> low, lowest]).astype("u1").ravel()
    first, second = np.pad(pixels, (0, len(pixels) % 2)).reshape(-1, 2).T
    middle = first % (1 << low) | second % (1 << low) << 4
    return np.column_stack([first >> low, middle, second >> low]).astype("u1").ravel()[: -(-3 * len(pixels) // 2)]


def random_pixels(dtype, *shape):
    return np.random.default_rng(0).integers(0, 1 << int(dtype[1:3]), shape, np.uint16)
