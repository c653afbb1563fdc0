"""A camera's exposure and gain, which can change during a run."""

from dataclasses import dataclass

from qmon.model.units import exact_number, format_ns


@dataclass(frozen=True, slots=True)
class CameraControls:
    """What the camera itself says. A control that it lacks is None, and so is a range that it does not give."""

    exposure_s: float | None = None
    gain: float | None = None  # in the camera's own unit, often decibels
    exposure_range_s: tuple[float, float] | None = None
    gain_range: tuple[float, float] | None = None

    def in_words(self) -> str:
        words = []
        if self.exposure_s is not None:
            words.append(f"exposure {format_ns(1e9 * self.exposure_s)}")
        if self.gain is not None:
            words.append(f"gain {exact_number(self.gain)}")
        return " and ".join(words)


def sensor_area(source_options: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
    """The options that say which of a sensor's pixels an image shows, in Micro-Manager's and GenICam's words."""
    words = ("camera", "roi", "binning", "decimation", "offsetx", "offsety", "reverse", "transpose")
    plain = ((name.lower().replace("-", ""), value) for name, value in source_options)
    return [(name, value) for name, value in plain if name.startswith(words)]
