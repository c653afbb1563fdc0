"""A GenICam camera, through harvesters and the maker's GenTL producer: `gentl:FILE.cti`, or `gentl:demo`."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qmon.model.camera import CameraControls
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.settings import FLAG, Settings
from qmon.model.stamps import LARGEST, UNKNOWN
from qmon.sources.extras import import_extra
from qmon.sources.instruments.camera import Camera, CameraInfo, Image, IncompleteImage, error_text, match_name
from qmon.sources.instruments.genicam_pixels import BufferReader, PixelLayout
from qmon.sources.instruments.library_log import LibraryLog

_MONO_BY_PREFERENCE = ("Mono16", "Mono14", "Mono12", "Mono10", "Mono8", "Mono12p", "Mono12Packed", "Mono10p")
_MIN_BUFFERS, _MAX_BUFFERS = 4, 1024
_LAST_SHORT_NUMBER = 65535  # in GigE Vision 1, image numbers wrap from this to 1
_EXPOSURE_NAMES = ("ExposureTime", "ExposureTimeAbs")  # in microseconds
_GAIN_NAMES = ("Gain", "GainAbs", "GainRaw")
_PROBE_S = 1.0
_WAIT_MS = 2
_PURPOSE = "A GenICam camera"


@contextlib.contextmanager
def _own_interrupt_handler() -> Iterator[None]:
    """Restore qmon's Ctrl-C handler. harvesters installs one that would stop the camera while the run drains."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


class GenicamCamera(Camera):
    def __init__(self, settings: Settings) -> None:
        self._library = import_extra("harvesters.core", "genicam", _PURPOSE)
        self._genapi = import_extra("genicam.genapi", "genicam", _PURPOSE)
        self._gentl = import_extra("genicam.gentl", "genicam", _PURPOSE)
        name = settings.source.removeprefix("gentl:")
        self.files = (Path(self._genapi.__file__).with_name("viky.cti") if name == "demo" else Path(name).expanduser(),)
        if not self.files[0].is_file():
            raise BadInput(
                f"There is no GenTL producer {name[:200]!r}. Write gentl:FILE.cti with the maker's file, which is in "
                "a folder of GENICAM_GENTL64_PATH."
            )
        self._log = LibraryLog(self._library.__name__, counted="^incomplete ")
        self._harvester: Any = None
        self.acquirer: Any = None
        self._buffer: Any = None  # holds the most recent image
        self._known: dict[str, Any] = {}  # the features, by name
        self._heard_s = 0.0
        self._was_incomplete = False
        super().__init__(settings)

    def news(self) -> list[Notice]:
        return super().news() + self._log.news(self.info.name)

    def _choose(self, wanted: str | None) -> int:
        devices, producer = self._harvester.device_info_list, self.files[0].name
        if not devices:
            raise Failure(f"{producer} finds no camera. Check that it is on, and that this is its maker's .cti file.")
        names = [
            [one.property_dict.get(key) for key in ("serial_number", "user_defined_name", "id_")] for one in devices
        ]
        known = ", ".join(f"{serial} ({one.model})" for (serial, *_), one in zip(names, devices, strict=True))
        if wanted is None and len(devices) > 1:
            self.notices.append(
                f"{producer} finds {known}. qmon uses the first. Choose another with --source-options camera=SERIAL."
            )
        for index, own in enumerate(names):
            if wanted is None or wanted in own:
                return index
        raise Failure(
            f"{producer} finds no camera {str(wanted)[:60]!r}. Switch it on, or set camera to one of: {known}."
        )

    def _features(self) -> dict[str, Any]:
        api, node_map = self._genapi, self.acquirer.remote_device.node_map
        kinds = (api.IInteger, api.IFloat, api.IBoolean, api.IEnumeration, api.IString)
        return {one.node.name: one for one in node_map.nodes if isinstance(one, kinds) and one.node.is_feature()}

    def _set(self, name: str, feature: Any, text: str) -> None:
        api = self._genapi
        if not api.is_writable(feature):
            raise BadInput(f"{name} cannot be set, at least with the camera's other settings. Leave it out.")
        value: Any = text
        try:
            if isinstance(feature, api.IEnumeration):
                remedy = f"Choose from {', '.join(feature.symbolics)}"
                value = next((one for one in feature.symbolics if one.lower() == text.lower()), text)
            elif isinstance(feature, api.IBoolean):
                remedy = "Give true or false"
                value = FLAG.parse(text)
            elif isinstance(feature, api.IInteger):
                remedy = f"Give a whole number from {feature.min} to {feature.max}, in steps of {feature.inc}"
                value = int(text)
            elif isinstance(feature, api.IFloat):
                remedy = f"Give a number from {feature.min:g} to {feature.max:g}"
                value = float(text)
            else:
                remedy = "Give a shorter text"
            feature.value = value
        except (ValueError, OverflowError, TypeError, api.GenericException):
            raise BadInput(f"{name} cannot be {text[:60]!r}. {remedy}.") from None
        self.note_if_changed(name, value, feature.value)

    def _apply(self, features: dict[str, Any], values: dict[str, str]) -> None:
        """One feature unlocks or limits another, so retry the refused features while any other succeeds."""
        while values:
            refused, errors = {}, []
            for name, text in values.items():
                try:
                    self._set(name, features[name], text)
                except BadInput as error:
                    refused[name] = text
                    errors.append(error)
            if len(refused) == len(values):
                raise errors[0]
            values = refused

    def _wanted(self, camera: str, features: dict[str, Any], options: dict[str, str]) -> dict[str, str]:
        given = {match_name(camera, name, features): text for name, text in options.items()}
        values = {}
        if "AcquisitionMode" in features and self._genapi.is_writable(features["AcquisitionMode"]):
            values["AcquisitionMode"] = "Continuous"
        if self.exposure_s and (name := self._readable(_EXPOSURE_NAMES)):  # it may limit the frame rate
            self._turn_off("ExposureAuto")
            values[name] = f"{1e6 * self.exposure_s:.12g}"
        present = features["PixelFormat"]
        mono = [name for name in _MONO_BY_PREFERENCE if name in present.symbolics]
        if "PixelFormat" not in given and mono and not PixelLayout.of(present.value, 1, 1):
            self.notices.append(
                f"{camera} was set to {present.value}, which qmon does not play. qmon changed it to {mono[0]}."
            )
            values["PixelFormat"] = mono[0]
        # A selector says what the features after it mean.
        return values | dict(sorted(given.items(), key=lambda pair: not pair[0].endswith("Selector")))

    def connect(self) -> CameraInfo:
        library, options = self._library, dict(self.options)
        self._harvester = library.Harvester()
        try:
            self._harvester.add_file(str(self.files[0]), check_validity=True)
        except OSError as error:
            raise BadInput(
                f"{self.files[0].name} is not a GenTL producer for this computer: {error_text(error)}."
            ) from None
        self._harvester.update()
        index = self._choose(options.pop("camera", None))
        device = self._harvester.device_info_list[index]
        name = f"{device.model} ({device.serial_number})"
        with _own_interrupt_handler():
            no_chunks = library.ParameterSet({library.ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False})
            self.acquirer = self._harvester.create(index, config=no_chunks)
        self.acquirer.timeout_period_on_update_event_data_call = _WAIT_MS
        self._watch_incomplete_images()
        features = self._known = self._features()
        self._apply(features, self._wanted(name, features, options))
        pixel_format = features["PixelFormat"]
        shape = (features["Height"].value, features["Width"].value)
        layout = PixelLayout.of(pixel_format.value, *shape)
        if layout is None:
            raise BadInput(
                f"{name} gives {pixel_format.value}, which qmon does not play. Set PixelFormat to Mono or Bayer."
            )
        self._reader = BufferReader(layout, pixel_format.get_int_value(), self._gentl.GenericException)
        payload = features["PayloadSize"].value if "PayloadSize" in features else layout.sent.nbytes(math.prod(shape))
        fewest = max(_MIN_BUFFERS, self.acquirer.min_num_buffers)
        self.acquirer.num_buffers = max(fewest, min(_MAX_BUFFERS, self.buffer_bytes // payload))
        return CameraInfo(name, layout.played, shape, layout.bit_depth)

    def _readable(self, names: tuple[str, ...]) -> str | None:
        known = self._known
        return next((name for name in names if name in known and self._genapi.is_readable(known[name])), None)

    def _control(self, names: tuple[str, ...], scale: float) -> tuple[float | None, tuple[float, float] | None]:
        name = self._readable(names)
        if name is None or not isinstance(self._known[name], (self._genapi.IFloat, self._genapi.IInteger)):
            return None, None
        feature = self._known[name]
        return feature.value / scale, (feature.min / scale, feature.max / scale)

    def controls(self) -> CameraControls:
        exposure_s, exposure_range_s = self._control(_EXPOSURE_NAMES, 1e6)
        gain, gain_range = self._control(_GAIN_NAMES, 1)
        return CameraControls(exposure_s, gain, exposure_range_s, gain_range)

    def _turn_off(self, automatic: str) -> None:
        if automatic in self._known and self._genapi.is_writable(self._known[automatic]):
            self._set(automatic, self._known[automatic], "Off")

    def _set_control(self, names: tuple[str, ...], automatic: str, value: float) -> None:
        name = self._readable(names)
        assert name is not None
        self._turn_off(automatic)
        self._set(name, self._known[name], f"{value:.12g}")

    def set_exposure(self, exposure_s: float) -> None:
        self._set_control(_EXPOSURE_NAMES, "ExposureAuto", 1e6 * exposure_s)

    def set_gain(self, gain: float) -> None:
        self._set_control(_GAIN_NAMES, "GainAuto", gain)

    def _watch_incomplete_images(self) -> None:
        """harvesters requeues them, and returns as if nothing had come."""
        callback = self._library.Callback()
        callback.emit = lambda context: setattr(self, "_was_incomplete", True)
        self.acquirer.add_callback(self.acquirer.Events.INCOMPLETE_BUFFER, callback)

    def start(self) -> None:
        self.acquirer.start()
        self._heard_s = time.monotonic()

    def next_image(self, timeout_s: float) -> Image | None:
        if self._buffer is not None:
            used, self._buffer = self._buffer, None
            used.parent.queue_buffer(used)
        # It looks at the time only between waits.
        self._buffer = self.acquirer.try_fetch(timeout=timeout_s / 2, is_raw=True)
        if self._was_incomplete:
            self._was_incomplete = False
            raise IncompleteImage
        now_s = time.monotonic()
        if self._buffer is not None:
            self._heard_s = now_s
            return Image(self._buffer.frame_id, self._reader.pixels(self._buffer), self._time_ns())
        if now_s - self._heard_s > _PROBE_S:  # tell an unplugged camera from one that awaits a trigger
            self._heard_s = now_s
            self.acquirer.remote_device.node_map.Width.get_value(False, True)
        return None

    def _time_ns(self) -> int:
        stated = self._reader.stated
        if time_ns := stated(self._buffer, "timestamp_ns"):
            return int(time_ns) & LARGEST
        ticks = stated(self._buffer, "timestamp")
        if not ticks:
            return UNKNOWN
        ticks_per_s = stated(self.acquirer.device.module, "timestamp_frequency")
        if not ticks_per_s and (name := self._readable(("GevTimestampTickFrequency",))):
            ticks_per_s = self._known[name].value
        return int(ticks * 10**9 // (ticks_per_s or 10**9)) & LARGEST

    def waiting_images(self) -> int:
        try:
            return int(self.acquirer.data_streams[0].num_awaiting_delivery)
        except self._gentl.GenericException:
            return int(self.acquirer.num_buffers)

    def missing_before(self, image: Image, expected: int) -> int:
        number = image.number
        if number < expected <= _LAST_SHORT_NUMBER + 1 and expected - number > _LAST_SHORT_NUMBER * 3 // 4:
            return max(0, number + _LAST_SHORT_NUMBER - expected)
        return number - expected

    def disconnect(self) -> None:
        acquirer, harvester = self.acquirer, self._harvester
        self.acquirer = self._harvester = self._buffer = None
        self._known = {}
        for owner, method in ((acquirer, "stop"), (acquirer, "destroy"), (harvester, "reset")):
            if owner is not None:
                with contextlib.suppress(Exception):
                    getattr(owner, method)()


def open_source(settings: Settings) -> GenicamCamera:
    return GenicamCamera(settings)
