"""Uploaded samples as signals: their channels, and the types that a float cannot hold."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.packing import Packing
from qmon.workloads.ready import reductions
from qmon.workloads.ready.program import Program, Use, c_type
from qmon.workloads.ready.signal import Argument, Interleaving, Scaling, Signal

_SMALL_BYTES = 256 << 10  # of a record for which another launch costs more than scattered loads
_SECTOR_BYTES = 32  # that a GPU reads at least
_MOST_WASTE = 4  # times the bytes that a kernel needs
_TILE_BYTES = 8192
_BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}


class Samples:
    """An uploaded record. I/Q pairs become complex values, and the channel axis moves to the front."""

    def __init__(self, program: Program, stored: ArrayInfo, centre_frequency: float = 0.0) -> None:
        self._program = program
        self._centre_frequency = centre_frequency
        self._component = np.zeros(0, stored.dtype).real.dtype.name
        axes = list(stored.axes)
        self._is_complex = stored.dtype.startswith("complex") or axes[-1].name == "component"
        axes = [axis for axis in axes if axis.name != "component"]
        self._channels = axes[-1].size if axes[-1].name == "channel" else 1
        if self._channels > 1:
            axes.insert(0, axes.pop())
        self._info = replace(stored, dtype="complex64" if self._is_complex else "float32", axes=tuple(axes))
        self._sample_bytes = stored.nbytes // self._info.size
        element = c_type(self._component) + "2" * self._is_complex
        element = _BITS[self._sample_bytes] if self._component == "float64" else element
        self._stored = program.array(self._info, element=element)
        self._is_planar = program.argument("int", "is_planar", 0)._replace(is_literal=True)

    @staticmethod
    def could_be(signal: Signal) -> bool:
        """Whether a stored array has its channels or its I/Q pairs last, as an upload has."""
        last = signal.last_axis
        is_pairs = last.name == "component" and last.size == 2 and not signal.is_complex
        return signal.buffer is not None and len(signal.info.axes) > 1 and (is_pairs or last.name == "channel")

    @property
    def has_doubles(self) -> bool:
        return self._component == "float64"

    def values(self) -> Signal:
        if self.has_doubles:
            return replace(self._read("split_double(part, 0).x"), residual=self._read("split_double(part, 0).y"))
        residual = self._read("split_long(part).y") if self._component == "int32" else None
        return replace(self._read("(float)part"), residual=residual)

    def centred(self) -> Signal:
        """The values, but with silence at zero if they are unsigned I/Q, which has it in the middle of its range."""
        if not (self._is_complex and self._component.startswith("uint")):
            return self.values()
        silence = np.iinfo(self._component).max // 2 + 1
        return self._read(f"((float)part - {silence}.0f)")

    def scaled(self, shift: int) -> Signal:
        """Doubles times 2 ** `shift`, with each channel's largest brought near 1 so that its power fits a float."""
        program = self._program
        sizes = self._read("exponent_of(part)", join="fmax")
        exponents = reductions.reduce(
            program, planar(program, sizes), "max", len(sizes.info.axes) - (self._channels > 1)
        )
        exponents = program.store(exponents, replace(exponents.info, name=f"{program.stage_name}: exponents"))
        exponents = program.reshaped(exponents, [Axis("channel", self._channels), Axis("value", 1)])
        exponent = exponents.expression.replace("row", "channel").replace("column", "0")
        values = self._read(f"split_double(part, convert_int_sat({exponent})).x", others=[exponents])
        return replace(values, scaling=Scaling(exponents, program.argument("int", "shift", shift)))

    def _read(self, decoding: str, join: str = "", others: Sequence[Signal] = ()) -> Signal:
        """`decoding` gives a float from a sample's real or imaginary `part`. `join` makes one float of both."""
        stored = self._stored
        sample = stored.expression.replace("row", "0").replace("column", "at")
        value = decoding.replace("part", sample)
        if self._is_complex:
            parts = (decoding.replace("part", f"{sample}.{half}") for half in ("lo", "hi"))
            value = f"{join or '(float2)'}({', '.join(parts)})"
        source = replace(stored, arguments=(*stored.arguments, self._is_planar))
        defines = {
            "SAMPLE(record, at, channel)": value,
            "CHANNELS": self._channels,
            "is_planar": self._is_planar.name,
        }
        info = replace(self._info, dtype="float32") if join else self._info
        signal = self._program.map(Use("by_channel", source, info, defines, others=others))
        frames = info.size // self._channels
        interleaving = Interleaving(self._channels, frames, self._sample_bytes, stored.arguments[0], self._is_planar)
        return replace(
            signal,
            is_flat=self._channels == 1,
            is_finite=not self._component.startswith("float"),
            centre_frequency=self._centre_frequency,
            interleaving=interleaving if self._channels > 1 else None,
        )


def unpack(program: Program, packing: Packing, packed: str, pixels: int, into: tuple[str, int]) -> None:
    """Adds the kernel that unpacks records of that many pixels. `into` is the buffer for them, with its bytes."""
    values = (
        " | ".join(f"(bytes[{byte}] >> {shift} & {mask}) << {place}" for byte, shift, mask, place in fields)
        for fields in packing.pixels
    )
    defines = {
        "GROUP_BYTES": packing.group_bytes,
        "PIXELS": f"ushort{packing.group_pixels}",
        "UNPACKED": ", ".join(f"(ushort)({value})" for value in values),
    }
    groups = Signal(ArrayInfo(packed, "uint16", (Axis("group", pixels // packing.group_pixels),)), "0", ())
    use = Use("unpack", groups, groups.info, defines, {"packed": ("global const uchar *", packed)})
    with program.named("unpack"):
        program.launch_each(use, into=[into])


def is_wasteful(program: Program, signal: Signal, channels_at_once: int) -> bool:
    """Whether reading only that many neighbouring channels is worse than separating the channels first."""
    layout = signal.interleaving
    if layout is None or program.limits.is_cpu:
        return False
    frame_bytes = layout.channels * layout.sample_bytes
    waste = min(frame_bytes, _SECTOR_BYTES) / (channels_at_once * layout.sample_bytes)
    return waste > _MOST_WASTE and frame_bytes * layout.frames > _SMALL_BYTES


def planar(program: Program, signal: Signal) -> Signal:
    """The signal for a kernel that reads along each channel. The channels are separated first, where that pays."""
    layout = signal.interleaving
    if layout is None or not is_wasteful(program, signal, 1):
        return signal
    upload = str(layout.samples.value)
    if upload not in program.planar:
        program.planar[upload] = _deinterleave(program, layout)
    changes: dict[Argument, str | int] = {layout.samples: program.planar[upload], layout.is_planar: 1}
    arguments = tuple(one._replace(value=changes.get(one, one.value)) for one in signal.arguments)
    residual = signal.residual and planar(program, signal.residual)
    return replace(signal, arguments=arguments, residual=residual, interleaving=None)


def _deinterleave(program: Program, layout: Interleaving) -> str:
    items = program.limits.items
    width = min(layout.channels, 64)
    frames = max(8, 1 << (_TILE_BYTES // layout.sample_bytes // width).bit_length() - 1)
    defines = {
        "SAMPLE": _BITS[layout.sample_bytes],
        "CHANNELS": layout.channels,
        "ALL_FRAMES": layout.frames,
        "WIDTH": width,
        "FRAMES": frames,
        "PITCH": frames + max(1, 4 // layout.sample_bytes) * max(1, 32 // width),
        "TURNS": math.ceil(width * frames / items),
    }
    name = f"{layout.samples.value} by channel"
    own = {"samples": (f"global const {_BITS[layout.sample_bytes]} *", layout.samples.value)}
    nothing = Signal(ArrayInfo(name, "float32"), "0", ())
    groups = math.ceil(layout.channels / width) * math.ceil(layout.frames / frames)
    into = [(name, layout.channels * layout.frames * layout.sample_bytes * program.batch)]
    program.launch(Use("deinterleave", nothing, nothing.info, defines, own), groups, items, into=into)
    return name


def _shift(signal: Signal, scaling: Scaling) -> tuple[str, Signal]:
    """The exponent of a row's scale in terms of `record` and `row`, and the signal that has its arguments."""
    exponents = scaling.exponents
    exponent = exponents.expression.replace("(row)", f"((row) / {signal.rows // exponents.rows})").replace(
        "column", "0"
    )
    reader = replace(exponents, arguments=(*exponents.arguments, scaling.shift))
    return f"{scaling.degree} * (convert_int_sat({exponent}) + {scaling.shift.name})", reader


def unscaled(program: Program, signal: Signal) -> Signal:
    """The true values, as far as a float can hold them."""
    if signal.scaling is None:
        return signal
    shift, reader = _shift(signal, signal.scaling)
    use = Use("unscale", signal, signal.floats, {"SHIFT(record, row)": shift}, others=[reader])
    return replace(program.map(use), scaling=None)


def widened(program: Program, signal: Signal) -> Signal:
    """The true values of a real signal with a scaling, stored as float64."""
    assert signal.scaling is not None
    shift, reader = _shift(signal, signal.scaling)
    stored = program.stored_as(signal, replace(signal.info, dtype="float64"), f"widened(value, {shift})", [reader])
    return replace(stored, scaling=None)
