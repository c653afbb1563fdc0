"""The part of the data that is sent to be looked at."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.model.samples import Bytes


@dataclass(frozen=True, slots=True)
class Preview:
    """A good record: the start of its input, and its spectra (channels by bins) if the workload gives those."""

    record: int
    data: Bytes
    spectra: NDArray[np.float32] | None
