"""Finding a camera's bit depth from where its pixels clip, for sources that do not state it."""

import numpy as np

from qmon.model.results.tiles import Array

_DEPTHS = (10, 12, 14)
_LEAST_CLIPPED = 3  # one pixel may hit the value by chance


class ClipFinder:
    """Pixels that pile up at 2ⁿ − 1, with none ever above it, show a depth of n bits. A dim scene shows nothing."""

    def __init__(self) -> None:
        self.bit_depth: int | None = None
        self._highest = 0.0

    def add(self, counts: Array) -> None:
        """A highest value with a fraction comes from a gain table or an average, and says nothing about the camera."""
        highest = float(np.fmax.reduce(counts, axis=None, initial=0))
        if not highest.is_integer():
            return
        if highest > self._highest:
            self._highest = highest
            self.bit_depth = None
        depth = int(highest).bit_length()
        is_full_scale = highest == self._highest == 2**depth - 1 and depth in _DEPTHS
        if is_full_scale and np.count_nonzero(counts == highest) >= _LEAST_CLIPPED:
            self.bit_depth = depth
