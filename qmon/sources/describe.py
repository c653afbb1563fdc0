"""Combines the format that a source declares with the user's settings."""

import math
from typing import Literal

from qmon.model.errors import BadInput, suggest
from qmon.model.samples import MAX_CHANNELS, SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo, kind_named
from qmon.model.units import counted
from qmon.sources.interface.byte_order import is_big_endian

MAX_RECORD_BYTES = 1 << 30


def describe(
    settings: Settings, kind: Literal["SIMULATED", "REPLAY", "LIVE"], name: str, own: SampleFormat | None = None,
    sample_rate: float | None = None, frames: int | None = None, notices: tuple[str, ...] = (),
    centre_frequency: float | None = None, *, record: tuple[int, ...] = (), rate_is_inferred: bool = False,
) -> SourceInfo:  # fmt: skip
    """`record` is the size that the source gives a record: the frames of a shot, or an image's rows and columns."""
    form = own or SampleFormat(settings.dtype or "i16", settings.channels or 1)
    if own and settings.dtype == f"c{own.dtype}" and own.channels % 2 == 0:
        form = SampleFormat(settings.dtype, own.channels // 2)  # I/Q is often saved as a stereo file
    if own == SampleFormat("u8") and (packed := SampleFormat(settings.dtype or "u8")).packing:
        form = packed  # formats that know no packed pixels hold them as bytes
        frames = frames and form.frames_in(frames)
        record = _packed_record(name, form, record)
    if settings.dtype not in (None, form.dtype) or settings.channels not in (None, form.channels):
        holds = f"{name} holds {form.dtype} with {counted(form.channels, 'channel')}"
        notices += (f"{holds}, so dtype and channels are ignored.",)
    if form.channels > MAX_CHANNELS:
        raise BadInput(
            f"{name} has {form.channels:,} channels, and the limit is {MAX_CHANNELS}. Save one column per channel."
        )
    if kind == "LIVE" and settings.rate is not None:
        notices += ("A live source sets its own pace, so rate is ignored.",)
    kind_given = kind_named(settings.source)
    if (settings.exposure, settings.gain) != (None, None) and not (kind_given.is_live and kind_given.gives_images):
        notices += (f"{name} is no camera that qmon drives, so exposure and gain are ignored.",)
    if settings.centre_frequency is not None:
        centre_frequency = settings.centre_frequency
    if asked := settings.shape:
        if kind == "LIVE" and record and math.prod(record) != math.prod(asked):
            notices += (f"{name} gives records of {shape_text(record)}, so shape is ignored.",)
        else:
            if len(record) == 2 and record != asked:
                notices += (f"{name} holds images of {shape_text(record)}, which are reshaped to {shape_text(asked)}.",)
            record = asked
    if record and math.prod(record) % form.group_frames:
        raise BadInput(
            f"A record of {shape_text(record)} from {name} ends inside a byte, since {form.dtype} packs "
            f"{form.group_frames} pixels together. Give a shape that includes the padding."
        )
    if record and form.unpacked.nbytes(math.prod(record)) > MAX_RECORD_BYTES:
        raise BadInput(f"A record of {shape_text(record)} from {name} is over the limit of 1 GiB. Make it smaller.")
    return SourceInfo(
        kind, name, form, settings.sample_rate or sample_rate, frames, notices, centre_frequency,
        record_frames=math.prod(record) if record else None, shape=record if len(record) == 2 else (),
        rate_is_inferred=rate_is_inferred and sample_rate is not None and settings.sample_rate is None,
        bit_depth=form.packing.bits if form.packing else None,
        is_big_endian=kind == "LIVE" and own is None and is_big_endian(settings),
    )  # fmt: skip


def _packed_record(name: str, form: SampleFormat, record: tuple[int, ...]) -> tuple[int, ...]:
    """The pixels of a record whose last axis counts bytes."""
    if record and record[-1] % form.group_bytes:
        raise BadInput(f"{name} has rows of {record[-1]:,} bytes, which end inside a {form.dtype} pixel. Check dtype.")
    return (*record[:-1], *map(form.frames_in, record[-1:]))


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def source_options(settings: Settings, *known: str) -> dict[str, str]:
    options = dict(settings.source_options)
    for unknown in sorted(options.keys() - set(known)):
        raise BadInput(f"This source has no option {unknown[:60]!r}. {suggest(unknown, known)}")
    return options


def source_option(settings: Settings, name: str) -> str | None:
    """The value of the one option that a source has."""
    return source_options(settings, name).get(name)


def cut_short(name: str, frames: int, promised: int, noun: str = "frames") -> tuple[str, ...]:
    if frames >= promised:
        return ()
    return (f"{name} is cut short: it holds {frames:,} of the {promised:,} {noun} that it declares. Those are played.",)
