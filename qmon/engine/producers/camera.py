"""A camera's stream, whose exposure and gain can change during the run."""

from collections.abc import Callable

from qmon.engine.producers.producer import Producer
from qmon.engine.producers.stream import StreamProducer
from qmon.model.errors import BadInput
from qmon.model.messages import RunEvent
from qmon.model.processing import CameraChanged, ResultsChanged
from qmon.model.settings import Settings
from qmon.model.steps import Steps
from qmon.sources.interface.camera import CameraStream


class CameraProducer(StreamProducer):
    """No library says which image is the first with a new setting, so the earliest and the latest are both marked."""

    source: CameraStream

    def __init__(self, source: CameraStream, settings: Settings) -> None:
        super().__init__(source, settings)
        self._adjusted_record = 0  # the first that surely has the latest settings

    def first_record_after(self, asked_ns: int) -> int | None:
        record = super().first_record_after(asked_ns)
        return None if record is None else max(record, self._adjusted_record)

    def adjust(self, exposure_s: float | None, gain: float | None, announce: Callable[[RunEvent], None]) -> Steps[int]:
        adjusting = self.source.adjust(exposure_s, gain)
        while not adjusting.done():
            if self._intake.finished:
                raise BadInput(f"{self.source.info.name} has stopped.")
            yield
        before, after, earliest = adjusting.result()
        words = after.in_words()
        announce(ResultsChanged(earliest, f"the camera may have {words}"))
        # The camera's latency now allows for the new exposure, and an image that has begun may have a longer one.
        longer_s = max(0.0, (before.exposure_s or 0) - (after.exposure_s or 0))
        asked_ns = self._now_ns() + round(1e9 * longer_s)
        while (certain := self.first_record_after(asked_ns)) is None:
            yield
        if certain > earliest:  # a camera that runs freely may take up a setting one image late
            certain += 1
        self._adjusted_record = certain
        announce(ResultsChanged(certain, f"the camera has {words}"))
        announce(CameraChanged(after, earliest, certain))
        doubt = f" Records {earliest:,} to {certain - 1:,} may have either setting." if certain > earliest else ""
        self.source.tell(f"The camera has {words} from record {certain:,}.{doubt}")
        return earliest


def adjust_camera(
    producer: Producer, before: Settings, after: Settings, announce: Callable[[RunEvent], None]
) -> Steps[int | None]:
    """Returns the first record that may differ, or None if exposure and gain stay. Raises BadInput if refused."""
    exposure_s = None if after.exposure == before.exposure else after.exposure
    gain = None if after.gain == before.gain else after.gain
    if exposure_s is None and gain is None:
        return None
    if not isinstance(producer, CameraProducer):
        raise BadInput(f"{producer.source.info.name} has no exposure or gain to set.")
    return (yield from producer.adjust(exposure_s, gain, announce))
