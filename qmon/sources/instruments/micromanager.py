"""A Micro-Manager camera, through pymmcore: `mm:CONFIG.cfg`, or `mm:demo`."""

import contextlib
import math
import os
import re
import time
from collections import deque
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from qmon.model.camera import CameraControls
from qmon.model.errors import BadInput, Failure
from qmon.model.samples import SampleFormat
from qmon.model.settings import Settings
from qmon.model.stamps import LARGEST, UNKNOWN
from qmon.sources.extras import import_extra
from qmon.sources.instruments.camera import Camera, CameraInfo, Image, error_text, first_few, match_name

_POLL_S = 0.0005  # the library has no call that waits for an image
_TIMED_IMAGES = 64
_TYPES = {1: "u8", 2: "u16", 4: "f32"}  # by the bytes of a component
_INSTALLATIONS = (
    ("C:/Program Files", "Micro-Manager*"),
    ("/Applications", "Micro-Manager*"),
    ("/usr/local/lib", "micro-manager"),
)
_COMMON_PROPERTIES = ("Binning", "Exposure", "Gain", "Offset", "PixelType")
_PURPOSE = "A Micro-Manager camera"


@cache
def _core_for(source: str, options: object) -> Any:
    """A core that is never destroyed: its destructor can wait for ever for a logging thread that missed the stop.

    Only runs with the same settings share one, because a core remembers its adapters and its own properties.
    """
    core = import_extra("pymmcore", "micromanager", _PURPOSE).CMMCore()
    core.thisown = False
    core.enableStderrLog(False)
    return core


class MicroManagerCamera(Camera):
    first_number = 0

    def __init__(self, settings: Settings) -> None:
        self._library = import_extra("pymmcore", "micromanager", _PURPOSE)
        name = settings.source.removeprefix("mm:")
        self.files = () if name == "demo" else (Path(name).expanduser(),)
        if self.files and not self.files[0].is_file():
            raise BadInput(f"There is no configuration file {name[:200]!r}. Write mm:FILE.cfg, or mm:demo.")
        self.core = _core_for(settings.source, settings.source_options)
        self._times_ns: deque[int] = deque(maxlen=_TIMED_IMAGES)  # of the latest images with consecutive numbers
        self._has_explained = False
        super().__init__(settings)

    def _adapter_folders(self, named: str | None) -> list[str]:
        folders = [Path(one).expanduser() for one in (named, os.environ.get("MICROMANAGER_PATH")) if one]
        if named and not folders[0].is_dir():
            raise BadInput(f"There is no folder {named[:200]!r}. Set adapters to Micro-Manager's folder.")
        folders += [self.files[0].resolve().parent]
        folders += [one for place, name in _INSTALLATIONS for one in sorted(Path(place).glob(name), reverse=True)]
        if find_spec("mm_test_adapters"):
            folders.append(_demo_folder())
        return list(map(str, folders))

    def _load(self, adapters: str | None) -> None:
        core = self.core
        if not self.files:
            core.setDeviceAdapterSearchPaths([str(_demo_folder())])
            core.loadDevice("Camera", "DemoCamera", "DCam")
            core.initializeAllDevices()
            core.setCameraDevice("Camera")
            return
        core.setDeviceAdapterSearchPaths(folders := self._adapter_folders(adapters))
        if os.name == "nt":  # the makers' libraries lie beside the adapters
            os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.environ["PATH"].split(os.pathsep), *folders]))
        try:
            core.loadSystemConfiguration(str(self.files[0]))
        except Exception as error:
            raise Failure(
                f"Micro-Manager cannot load {self.files[0].name}: {error_text(error)}. Check that its devices are on "
                "and free, and that the source option adapters names a Micro-Manager folder with "
                f"{core.getAPIVersionInfo().partition(',')[0].lower()}."
            ) from None

    def _apply(self, camera: str, wanted: str, value: str) -> None:
        """A property of the camera, a configuration group, or DEVICE-PROPERTY."""
        core = self.core
        properties = {name: (camera, name) for name in core.getDevicePropertyNames(camera)}
        groups = core.getAvailableConfigGroups()
        settable = [name for name in properties if not core.isPropertyReadOnly(camera, name)]
        settable.sort(key=lambda name: name not in _COMMON_PROPERTIES)
        hint = f"Its properties are {first_few(settable)}. " + (
            f"The configuration's groups are {first_few(list(groups))}." if groups else "No preset groups are defined."
        )
        for device in core.getLoadedDevices():
            if wanted.lower().startswith(device[:1].lower()):
                properties |= {f"{device}-{name}": (device, name) for name in core.getDevicePropertyNames(device)}
        name = match_name(camera, wanted, [*properties, *groups], hint)
        if name not in properties:
            core.setConfig(name, match_name(name, value, core.getAvailableConfigs(name)))
            return
        if core.isPropertyReadOnly(*properties[name]):
            raise BadInput(f"{name} cannot be set. Leave it out.")
        try:
            core.setProperty(*properties[name], value)
        except Exception as error:
            allowed = ", ".join(core.getAllowedPropertyValues(*properties[name]))
            remedy = f"Choose from {allowed}" if allowed else f"Micro-Manager says: {error_text(error)}"
            raise BadInput(f"{name} cannot be {value[:60]!r}. {remedy}.") from None
        self.note_if_changed(name, value, core.getProperty(*properties[name]))

    def _set_roi(self, text: str) -> None:
        if not (match := re.fullmatch(r"(\d{1,6})x(\d{1,6})(?:\+(\d{1,6})\+(\d{1,6}))?", text)):
            raise BadInput(f"roi cannot be {text[:60]!r}. Give WIDTHxHEIGHT+X+Y, as in 256x128+0+64.")
        width, height, x, y = map(int, match.groups("0"))
        self.core.clearROI()
        if not (0 < width <= self.core.getImageWidth() - x and 0 < height <= self.core.getImageHeight() - y):
            sensor = f"{self.core.getImageWidth()}x{self.core.getImageHeight()}"
            raise BadInput(f"roi {text} does not fit in the camera's {sensor} pixels. Make it smaller.")
        self.core.setROI(x, y, width, height)
        self.note_if_changed("roi", f"{width}x{height}+{x}+{y}", "{2}x{3}+{0}+{1}".format(*self.core.getROI()))

    def connect(self) -> CameraInfo:
        core, options = self.core, dict(self.options)
        self._load(options.pop("adapters", None))
        cameras = core.getLoadedDevicesOfType(self._library.CameraDevice)
        if (label := options.pop("camera", None)) is not None:
            core.setCameraDevice(match_name("The configuration", label, cameras))
        if not (camera := core.getCameraDevice()):
            remedy = f"Choose with --source-options camera=NAME from: {', '.join(cameras)}" if cameras else "Add one"
            raise BadInput(f"The configuration names no camera. {remedy}.")
        roi = options.pop("roi", None)
        for name, value in options.items():
            self._apply(camera, name, value)
        if roi is not None:
            self._set_roi(roi)
        core.waitForSystem()
        if core.getNumberOfCameraChannels() > 1:
            raise BadInput(f"{camera} combines several cameras. Choose one with --source-options camera=NAME.")
        core.setCircularBufferMemoryFootprint(math.ceil(max(self.buffer_bytes, 2 * core.getImageBufferSize()) / 2**20))
        channels = core.getNumberOfComponents()
        form = SampleFormat(_TYPES[core.getBytesPerPixel() // channels], channels)
        shape = (core.getImageHeight(), core.getImageWidth())
        bit_depth = None if form.dtype == "f32" else min(core.getImageBitDepth(), 8 * form.component.itemsize) or None
        return CameraInfo(f"{core.getDeviceName(camera)} ({camera})", form, shape, bit_depth)

    def controls(self) -> CameraControls:
        core = self.core
        gain = None
        with contextlib.suppress(Exception):  # the camera has no such property, or its values are words
            gain = float(core.getProperty(core.getCameraDevice(), "Gain"))
        return CameraControls(core.getExposure() / 1000, gain, self._range("Exposure", 1e-3), self._range("Gain", 1))

    def _range(self, name: str, scale: float) -> tuple[float, float] | None:
        core = self.core
        where = (core.getCameraDevice(), name)
        if not (core.hasProperty(*where) and core.hasPropertyLimits(*where)):
            return None
        return scale * core.getPropertyLowerLimit(*where), scale * core.getPropertyUpperLimit(*where)

    def set_exposure(self, exposure_s: float) -> None:
        low_s, high_s = self._range("Exposure", 1e-3) or (0, math.inf)
        if not low_s <= exposure_s <= high_s:  # an adapter may ignore it in silence
            raise BadInput(f"exposure cannot be {exposure_s:g} s. Give a time from {low_s:g} s to {high_s:g} s.")
        self.core.setExposure(1000 * exposure_s)
        self.note_if_changed("The exposure in ms", 1000 * exposure_s, self.core.getExposure())
        self._times_ns.clear()

    def set_gain(self, gain: float) -> None:
        self._apply(self.core.getCameraDevice(), "Gain", f"{gain:.12g}")

    def start(self) -> None:
        self._times_ns.clear()
        self.core.startContinuousSequenceAcquisition(0)

    def next_image(self, timeout_s: float) -> Image | None:
        core, end_s = self.core, time.monotonic() + timeout_s
        while not core.getRemainingImageCount():
            if time.monotonic() > end_s:
                if not core.isSequenceRunning() and not core.getRemainingImageCount():
                    raise ConnectionError("Micro-Manager has ended its acquisition")
                return None
            time.sleep(_POLL_S)
        metadata = self._library.Metadata()
        try:
            pixels = core.popNextImageMD(metadata)
        except Exception:
            if core.isSequenceRunning():  # its buffer overflowed just now, which empties it
                return None
            raise
        return Image(int(metadata.GetSingleTag("ImageNumber").GetValue()), pixels, _elapsed_ns(metadata))

    def waiting_images(self) -> int:
        return int(self.core.getRemainingImageCount())

    def missing_before(self, image: Image, expected: int) -> int:
        missing = image.number - expected
        if missing < 0:
            missing = self._lost_in_overflows(image)
        if missing:
            self._times_ns.clear()
        if image.time_ns != UNKNOWN:
            self._times_ns.append(image.time_ns)
        return missing

    def _lost_in_overflows(self, image: Image) -> int:
        """An overflow empties the full buffer. Before version 12, the library then numbers its images from 0 again."""
        capacity = int(self.core.getBufferTotalCapacity())
        times_ns = self._times_ns
        overflows = 1
        if len(times_ns) > 1 and times_ns[0] < times_ns[-1] < image.time_ns:
            period_ns = (times_ns[-1] - times_ns[0]) / (len(times_ns) - 1)
            overflows = max(1, round(((image.time_ns - times_ns[-1]) / period_ns - 1) / capacity))
        if not self._has_explained:
            self._has_explained = True
            self.tell(
                f"Micro-Manager's buffer for {self.info.name} overflowed, and its image numbers began again. Each "
                f"overflow loses {capacity:,} images. How often it overflowed is estimated from the images' times."
            )
        return overflows * capacity + image.number

    def disconnect(self) -> None:
        core = self.core
        free_buffer = partial(core.setCircularBufferMemoryFootprint, 1)
        for release in (core.stopSequenceAcquisition, core.unloadAllDevices, free_buffer):
            with contextlib.suppress(Exception):
                release()


def _elapsed_ns(metadata: Any) -> int:
    """Since the acquisition began, as the camera's adapter or else the library gives it."""
    try:
        return round(1e6 * float(metadata.GetSingleTag("ElapsedTime-ms").GetValue())) & LARGEST
    except Exception:  # no such tag, or an adapter's own text
        return UNKNOWN


def _demo_folder() -> Path:
    return Path(import_extra("mm_test_adapters", "micromanager", _PURPOSE).device_adapter_path())


def open_source(settings: Settings) -> MicroManagerCamera:
    return MicroManagerCamera(settings)
