"""What a run can plot: its typed results, its input, and a host FFT of the input if there is no typed result."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from qmon.model.arrays import ArrayInfo, Axis, power_spectra
from qmon.model.messages import Setup
from qmon.model.plan import Plan
from qmon.model.results import tiles
from qmon.model.results.preview import WAVEFORM_FRAMES, WHOLE_BYTES, Preview, shot_frames
from qmon.model.results.tiles import Array, Crop, Kind, Tile
from qmon.model.samples import SampleFormat
from qmon.model.source_kinds import SourceInfo

# "regions" is the image on which regions lie. "band" is a radio's whole band, and "tuned" a result beside it.
Role = Literal["plain", "regions", "band", "tuned", "shot"]

_SATURATED_SHARE = 0.95  # below full scale, since a camera may clip early, or a workload subtract an offset


@dataclass(frozen=True, slots=True)
class Scale:
    """Maps an index along a plotted axis to physical units."""

    name: str = ""
    unit: str = ""
    start: float = 0.0
    step: float = 1.0
    size: int = 1

    @classmethod
    def of(cls, axis: Axis) -> "Scale":
        start = axis.start - axis.step * (axis.size // 2) * axis.wraps
        unit = axis.unit.replace("cycles a ", "cycles/")  # results files keep the older spelling
        return cls(axis.bins_of or axis.name, unit, start, axis.step or 1.0, axis.size)

    def value(self, index: Any) -> Any:
        return self.start + self.step * index


@dataclass(frozen=True, slots=True)
class Subject:
    """What one panel draws."""

    info: ArrayInfo
    origin: Literal["device", "input", "host FFT"]
    format: SampleFormat  # of the input
    result: int = -1  # the index in the plan's results, if the origin is the device
    fft_size: int = 0  # 0 unless that setting determines the shape
    role: Role = "plain"
    bit_depth: int | None = None  # of the input, if the source states it

    @property
    def kind(self) -> Kind:
        return tiles.kind_of(self.info)

    @property
    def is_spectrum(self) -> bool:
        return tiles.is_spectrum(self.info)

    @property
    def is_histogram(self) -> bool:
        return self.info.dtype.startswith("uint") and any(axis.bins_of for axis in self.info.axes)

    @property
    def is_large(self) -> bool:
        """Whether the engine must downsample the result for display."""
        return self.origin == "device" and self.kind != "scalars" and self.info.nbytes > WHOLE_BYTES

    @property
    def planes(self) -> int:
        return tiles.plane_count(self.info)

    @property
    def plane_name(self) -> str:
        drawn = tiles.drawn_axes(self.info)
        names = [axis.name for at, axis in enumerate(self.info.axes) if at not in drawn and axis.size > 1]
        return names[0] if len(names) == 1 else "plane"

    @property
    def scales(self) -> list[Scale]:
        return [Scale.of(self.info.axes[at]) for at in tiles.drawn_axes(self.info)]

    @property
    def db_per_decade(self) -> int:
        """0 where the values are shown as they are."""
        return 10 if self.info.is_power else 20 if self.is_spectrum and self.info.dtype.startswith("complex") else 0

    @property
    def unit(self) -> str:
        return ("dBFS" if self.info.unit == "FS²" else "dB") if self.db_per_decade else self.info.unit

    @property
    def is_in_counts(self) -> bool:
        return self.info.unit == "counts" and self.format.component.kind != "f"

    def saturation(self, bit_depth: int | None = None) -> float | None:
        """The level that counts as saturated, for a result in the input's raw counts."""
        if not self.is_in_counts:
            return None
        full_scale = int(np.iinfo(self.format.component).max)
        if bit_depth := self.bit_depth or bit_depth:
            full_scale = min(full_scale, 2**bit_depth - 1)
        return float(round(_SATURATED_SHARE * full_scale))

    def displayed(self, values: Array) -> Array:
        """The values converted to `unit`."""
        with np.errstate(all="ignore"):
            return self.db_per_decade * np.log10(values, dtype=float) if self.db_per_decade else values

    def fits(self, preview: Preview) -> bool:
        if self.origin != "device":
            return len(preview.data) % self.format.group_bytes == 0
        if preview.shapes is not None:
            return preview.shapes[self.result : self.result + 1] == (self.info.shape,)
        return any(one is not None and one.size == self.info.size for one in preview.whole)

    def whole(self, preview: Preview, plane: int) -> Tile | None:
        """At full resolution, if the preview has that."""
        if self.origin == "device":
            if (array := preview.whole[self.result]) is not None:
                return tiles.whole_tile(self.result, self.info, array, plane)
            uncut = (one for one in preview.details if one.crop is None and one.result == self.result)
            return next((one for one in uncut if self.kind != "image" or one.plane == plane), None)
        form = self.format.unpacked
        frames = self.fft_size or self.info.shape[-1]
        data = self.format.unpack(preview.data)
        data = data.reshape(-1, form.channels, form.frame_bytes // form.channels)[:frames, plane]
        if not len(data):
            return None
        if self.info.unit == "counts":
            return Tile(self.result, data.flatten().view(form.component)[None].astype(float), plane)
        samples = SampleFormat(form.dtype).decode(data.flatten())[:, 0]
        return Tile(self.result, (_power(samples, frames) if self.fft_size else samples)[None], plane)

    def line(self, preview: Preview, crop: Crop) -> Tile | None:
        """The crop's line, at the highest resolution that the preview has."""
        tile = self.whole(preview, crop.plane) or self.detail(preview, crop) or self.overview(preview, 0)
        if tile is None:
            return None
        row = slice(crop.plane - tile.plane, crop.plane - tile.plane + 1)
        lows = None if tile.lows is None else tile.lows[row]
        return Tile(self.result, tile.values[row], crop.plane, tile.first, tile.step, lows, crop=tile.crop)

    def detail(self, preview: Preview, crop: Crop) -> Tile | None:
        """The detail tile for that crop, or else the one from before the plot was zoomed or frozen."""
        tiles = [one for one in preview.details if (one.result, one.plane) == (self.result, crop.plane)]
        return next((one for one in tiles if one.crop == crop), tiles[0] if tiles else None)

    def overview(self, preview: Preview, plane: int) -> Tile | None:
        return next((one for one in preview.overviews if (one.result, one.plane) == (self.result, plane)), None)


def _power(samples: Array, points: int) -> Array:
    """As the workload `spectrum` defines it, in double precision. Too few samples are padded with zeros."""
    window = np.hanning(len(samples) + 1)[:-1] if len(samples) > 2 else np.ones(len(samples))
    with np.errstate(all="ignore"):
        weighted = samples * (window / window.sum())
        if np.iscomplexobj(samples):
            return np.fft.fftshift(np.abs(np.fft.fft(weighted, points)) ** 2)
        power: Array = np.abs(np.fft.rfft(weighted, points)) ** 2
        power[1 : (points + 1) // 2] *= 2
    return power


def subjects_of(setup: Setup) -> tuple[Subject, ...]:
    """Images and spectra come first."""
    source, plan, fft_size = setup.source, setup.plan, setup.settings.fft_size
    form, results = source.format, plan.results
    if plan.gives_spectra and not results:  # in a recording of format 1
        results = (power_spectra("spectrum", source, fft_size),)
    bit_depth = setup.settings.bit_depth or source.bit_depth
    typed = []
    for at, info in enumerate(results):
        sized_by = fft_size * ("fft_size" in plan.uses and tiles.is_spectrum(info))
        if not info.is_raw:
            typed.append(Subject(info, "device", form, at, sized_by, _role(info, plan), bit_depth))
    subjects = sorted(typed, key=lambda one: not (one.kind == "image" or one.is_spectrum))
    frames = form.frames_in(setup.record_bytes)
    if source.peer or frames < 2:
        return tuple(subjects)
    if not typed:
        points = min(frames, fft_size)
        subjects.append(Subject(power_spectra("Host FFT", source, points), "host FFT", form, fft_size=points))
    return (
        *subjects,
        Subject(_input_info(source, frames), "input", form, role="shot" if shot_frames(source) else "plain"),
    )


def _role(info: ArrayInfo, plan: Plan) -> Role:
    if info == plan.image:
        return "regions"
    if plan.tuner:
        return "band" if info.name == plan.tuner.result else "tuned"
    return "plain"


def _input_info(source: SourceInfo, frames: int) -> ArrayInfo:
    """The first row of an image, in counts, or else the start of the waveform, relative to full scale."""
    form = source.format
    is_complex = form.components == 2
    unit = "FS"
    samples = min(frames, max(WAVEFORM_FRAMES, shot_frames(source)))
    if source.shape and source.shape[-1] > 1:
        axis = Axis("column", min(frames, source.shape[-1]))
        unit = "FS" if is_complex else "counts"
    elif source.sample_rate and not source.shape:
        axis = Axis("time", samples, "s", step=1 / source.sample_rate)
    else:
        axis = Axis("sample", samples)
    axes = (Axis("channel", form.channels), axis)
    return ArrayInfo(
        "Input", "complex128" if is_complex else "float64", axes, "" if form.component.kind == "f" else unit
    )
