"""What the engine needs from a camera, beyond its stream of images."""

from abc import abstractmethod
from concurrent.futures import Future
from typing import NamedTuple

from qmon.model.camera import CameraControls
from qmon.sources.interface.stream import Stream


class Adjustment(NamedTuple):
    before: CameraControls
    after: CameraControls
    record: int  # every earlier one had been taken before the camera was told


class CameraStream(Stream):
    @abstractmethod
    def adjust(self, exposure_s: float | None, gain: float | None) -> Future[Adjustment]:
        """From any thread. `receive` sets those that are not None between two images, or fails with BadInput."""
