"""Where a camera's saturation lies in an image to which a dark frame and a flat field have been applied."""

import numpy as np

from qmon.model.plan import Plan
from qmon.model.results.tiles import Array, kind_of
from qmon.results.sink import Provenance


class Correction:
    """The result at index `result` is (counts - dark) * gain."""

    def __init__(self, result: int, shape: tuple[int, ...], dark: Array | None, gain: Array | None) -> None:
        self.result = result
        self._dark = 0 if dark is None else dark.reshape(shape)
        self._gain = 1 if gain is None else gain.reshape(shape)
        self._latest: tuple[float, Array] | None = None

    def levels(self, counts: float) -> Array:
        """What each pixel shows when the camera reads that many counts. A dead pixel never reaches its level."""
        if self._latest is None or self._latest[0] != counts:
            with np.errstate(over="ignore"):
                levels = np.where(self._gain > 0, (counts - self._dark) * self._gain, np.inf).astype(np.float32)
            self._latest = counts, levels
        return self._latest[1]


def correction_of(plan: Plan, provenance: Provenance) -> Correction | None:
    """None unless the workload's image is in counts, and its flat field or that one's dark frame has been filled."""
    image = plan.image
    if image is None or image.unit != "counts" or kind_of(image) != "image":
        return None
    fitting = {table.array.name: table for table in plan.tables if table.array.shape == image.shape}
    filled = {name: table.values for name, table in provenance.tables.items() if name in fitting}
    for name, table in fitting.items():
        if table.is_flat_field and (name in filled or table.dark in filled):
            return Correction(plan.results.index(image), image.shape, filled.get(table.dark), filled.get(name))
    return None
