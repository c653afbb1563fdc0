"""The base of camera sources. Each image is a record, and gaps in the image numbers count as dropped records."""

import math
import re
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qmon.model.camera import CameraControls
from qmon.model.errors import BadInput, Failure, QmonError, suggest
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings, parse_as, seconds, size
from qmon.model.stamps import LARGEST, UNKNOWN
from qmon.model.units import counted
from qmon.plugin import Overflow
from qmon.sources.describe import describe
from qmon.sources.interface.camera import Adjustment, CameraStream
from qmon.sources.interface.stream import SILENCE_S

_LONGEST_READOUT_S = 0.1
_RETRY_S = 1.0
_LISTED_NAMES = 8


@dataclass(frozen=True, slots=True)
class CameraInfo:
    name: str
    format: SampleFormat
    shape: tuple[int, int]
    bit_depth: int | None


class Image(NamedTuple):
    number: int
    pixels: NDArray[Any]  # valid until the next image is taken
    time_ns: int = UNKNOWN  # on the camera's or its library's clock


class IncompleteImage(Exception):
    """The library has discarded an image that arrived with parts missing."""


def error_text(error: BaseException) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def first_few(names: list[str]) -> str:
    """A camera may have hundreds of settings."""
    more = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def match_name(camera: str, wanted: str, names: Iterable[str], hint: str = "") -> str:
    """Find a camera setting, ignoring case, spaces and punctuation, since option names cannot contain all of them.

    If no name is even close, the error ends with `hint`, or else with the first few names.
    """

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    known = list(names)
    if found := wanted if wanted in known else next((name for name in known if plain(name) == plain(wanted)), None):
        return found
    if known and not get_close_matches(wanted, known, n=1):
        hint = hint or f"Choose from {first_few(known)}."
    else:
        hint = suggest(wanted, known)
    raise BadInput(f"{camera} has no setting {wanted[:60]!r}. {hint}")


class Camera(CameraStream):
    """Each subclass drives one library. The engine's intake holds the images, so the library's buffer stays empty
    unless the reading thread is kept from running. Record numbers follow the camera's own image numbers.
    """

    can_be_held = False
    first_number: int | None = None  # of an acquisition, where the library says

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.options = dict(settings.source_options)
        self.buffer_bytes = parse_as(size(1 << 20, 1 << 36), "buffer", self.options.pop("buffer", "256MiB"))
        self.exposure_s: float | None = None
        if (exposure := self.options.pop("exposure", None)) is not None:
            self.exposure_s = parse_as(seconds(0, 3600), "exposure", re.sub(r"(?<=[\d.])$", "ms", exposure))
        self.exposure_s = settings.exposure or self.exposure_s
        self.gain = settings.gain
        self._adjustments: deque[tuple[float | None, float | None, Future[Adjustment]]] = deque()
        self.notices: list[str] = []  # added by `connect`
        self._reconnects, self._retry_at_s = settings.loop, 0.0
        self._is_connected, self._is_started = True, False
        self._image: Bytes = np.empty(0, np.uint8)  # the part of the current image not yet returned
        self._expected: int | None = None
        self._records = self._gaps = self._restarts = 0
        self._incomplete = 0
        self._counted_ahead = 0  # incomplete images since the last whole one, whose number will show them again
        self._taken: Image | None = None
        self._unread = 0  # images in the library's buffer from before the mark
        self._started_s = 0.0
        try:
            camera = self._camera = self._connect()
            info = describe(
                settings, "LIVE", camera.name, camera.format, notices=tuple(self.notices), record=camera.shape
            )
            self.info = replace(info, bit_depth=info.bit_depth or camera.bit_depth, camera=self._controls)
        except BaseException:
            self.close()
            raise
        self._image_bytes = camera.format.nbytes(math.prod(camera.shape))

    @abstractmethod
    def connect(self) -> CameraInfo:
        """Open the camera, and apply `options`."""

    @abstractmethod
    def controls(self) -> CameraControls: ...

    @abstractmethod
    def set_exposure(self, exposure_s: float) -> None: ...

    @abstractmethod
    def set_gain(self, gain: float) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def next_image(self, timeout_s: float) -> Image | None:
        """None if none came in that time. Raises IncompleteImage."""

    @abstractmethod
    def waiting_images(self) -> int:
        """How many the library's buffer holds, or can hold if it does not say."""

    @abstractmethod
    def disconnect(self) -> None:
        """Release everything that `connect` acquired, even if it failed part-way. Must not raise."""

    def missing_before(self, image: Image, expected: int) -> int:
        """How many images were lost before this one. Negative if the numbering restarted."""
        return image.number - expected

    def note_if_changed(self, name: str, asked: object, taken: object) -> None:
        """Add a notice if the camera rounded or ignored a requested value."""
        try:
            is_same = math.isclose(float(str(asked)), float(str(taken)), rel_tol=1e-3)
        except ValueError:
            is_same = asked == taken
        notice = f"{name} was set to {asked}, but the camera uses {taken}."
        if not is_same and notice not in self.notices:
            self.notices.append(notice)

    def _connect(self) -> CameraInfo:
        try:
            camera = self.connect()
            self._controls = self.controls()
            self._set_controls(camera.name, self.exposure_s, self.gain)
            return camera
        except QmonError:
            raise
        except Exception as error:  # each maker's driver has errors of its own
            raise Failure(
                f"Cannot open the camera: {error_text(error)}. Check that it is on, and that no other program uses it."
            ) from None

    def _set_controls(self, name: str, exposure_s: float | None, gain: float | None) -> None:
        """Sets both or neither."""
        before = self._controls
        if exposure_s is not None and before.exposure_s is None:
            raise BadInput(f"{name} has no exposure time to set. Leave exposure out.")
        if gain is not None and before.gain is None:
            raise BadInput(f"{name} has no gain to set. Leave gain out.")
        if gain is not None:
            self.set_gain(gain)
        if exposure_s is not None:
            try:
                self.set_exposure(exposure_s)
            except Exception:
                if gain is not None and before.gain is not None:
                    self.set_gain(before.gain)
                raise
        self._controls = self.controls()

    def adjust(self, exposure_s: float | None, gain: float | None) -> Future[Adjustment]:
        adjusting = Future[Adjustment]()
        self._adjustments.append((exposure_s, gain, adjusting))
        return adjusting

    def _adjust(self, exposure_s: float | None, gain: float | None, adjusting: Future[Adjustment]) -> None:
        name, before = self.info.name, self._controls
        self.notices.clear()
        try:
            if not self._is_connected:
                raise BadInput(f"{name} is disconnected. Try again once it is back.")
            self._set_controls(name, exposure_s, gain)
        except BadInput as error:
            adjusting.set_exception(error)
        except Exception as error:  # each maker's driver has errors of its own
            adjusting.set_exception(BadInput(f"{name} refuses that while it runs: {error_text(error)}."))
        else:
            self.exposure_s = exposure_s or self.exposure_s  # for when it reconnects
            self.gain = self.gain if gain is None else gain
            for notice in self.notices:
                self.tell(notice)
            adjusting.set_result(Adjustment(before, self._controls, self._records))

    def receive(self, into: Bytes) -> int:
        if not len(self._image):
            if self._adjustments:
                self._adjust(*self._adjustments.popleft())
            if not self._is_connected:
                self._reconnect()
            elif (taken := self._take()) is not None:
                self._accept(taken)
        if stored := min(len(into), len(self._image)):
            into[:stored], self._image = self._image[:stored], self._image[stored:]
        return stored

    def mark(self) -> None:
        try:
            self._unread = self.waiting_images() if self._is_started else 0
        except Exception:  # the next `receive` says why the camera has stopped
            self._unread = 1

    def position_after_mark(self) -> int | None:
        return None if self._unread else self._records * self._image_bytes

    @property
    def latency_ns(self) -> int:
        """One exposure, and a readout, which cannot take longer than the time from one image to the next."""
        period_s = (time.monotonic() - self._started_s) / max(1, self._records)
        return round(1e9 * ((self._controls.exposure_s or 0) + min(period_s, _LONGEST_READOUT_S)))

    def _fetch(self, timeout_s: float) -> bool:
        self._taken = self.next_image(timeout_s)
        return self._taken is not None

    def _take(self) -> Image | None:
        unread = self._unread
        self._unread = 0
        try:
            if not self._is_started:
                self.start()
                self._is_started, self._expected = True, self.first_number
                self._started_s = self._started_s or time.monotonic()
            if self.wait_until(self._fetch):
                self._unread = max(0, unread - 1)
            taken = self._taken
            self._taken = None
            return taken
        except IncompleteImage:
            self._unread = max(0, unread - 1)
            self._count_incomplete()
            raise Overflow(1) from None
        except Exception as error:
            cause = f"{self.info.name} stopped after {counted(self._records, 'image')}: {error_text(error)}."
            if not self._reconnects:
                raise Failure(f"{cause} Check its cable and power. With --loop, qmon reconnects.") from None
            self.tell(f"{cause} qmon tries to open it again every second.")
            self.close()
            self._retry_at_s = time.monotonic() + _RETRY_S
            return None

    def _count_incomplete(self) -> None:
        self._records += 1
        self._counted_ahead += 1
        self._incomplete += 1
        if self._incomplete.bit_count() == 1:
            self.tell(
                f"{counted(self._incomplete, 'image')} from {self.info.name} arrived incomplete so far. They count as "
                "dropped records. The usual cause is lost packets: lower the packet size or the frame rate, turn on "
                "jumbo frames, or check the cable."
            )

    def _accept(self, image: Image) -> None:
        number, pixels, time_ns = image
        if pixels.nbytes != self._image_bytes:
            raise Failure(f"{self.info.name} changed the size or type of its images during the run. Start again.")
        self._image = pixels.reshape(-1).view(np.uint8)
        missing = 0 if self._expected is None else self.missing_before(image, self._expected)
        if missing > 0:
            missing = max(0, missing - self._counted_ahead)
        self._counted_ahead = 0
        self._expected = number + 1
        if missing < 0:
            self._restarts += 1
            self._mark_break(f"The image numbers of {self.info.name} went back to {number:,}", self._restarts)
        self._records += 1 + max(0, missing)
        self.stamp((self._records - 1) * self._image_bytes, self._image_bytes, (number & LARGEST,), (time_ns,))
        if missing > 0:
            self._gaps += 1
            if self._gaps.bit_count() == 1:  # at gaps 1, 2, 4, 8..., so that an overload does not bury other notices
                self.tell(
                    f"{self.info.name} or its library dropped {counted(missing, 'image')} before record "
                    f"{self._records - 1:,}. "
                    "They count as dropped records. If the computer stalled, raise --source-options buffer=SIZE."
                )
            raise Overflow(missing)

    def _mark_break(self, cause: str, occurrence: int = 1) -> None:
        position = self._records * self._image_bytes
        self.holes.append((position, position))
        if occurrence.bit_count() == 1:
            self.tell(f"{cause}. Images lost meanwhile cannot be counted, so record {self._records:,} is flagged.")

    def _reconnect(self) -> None:
        if time.monotonic() < self._retry_at_s:
            time.sleep(SILENCE_S)
            return
        self._is_connected = True
        try:
            camera = self._connect()
        except QmonError:
            self.close()
            self._retry_at_s = time.monotonic() + _RETRY_S
            return
        if camera != self._camera:
            raise Failure(f"{self.info.name} reconnected with a different name or image format. Start again.")
        self._mark_break(f"{self.info.name} has reconnected")

    def close(self) -> None:
        self._image = np.empty(0, np.uint8)
        if self._is_connected:
            self._is_connected = self._is_started = False
            self.disconnect()
