"""Settling a source's format between what it says of itself and what the settings say."""

from typing import Literal

from qmon.model.errors import BadInput, suggest
from qmon.model.samples import MAX_CHANNELS, SampleFormat
from qmon.model.settings import Settings
from qmon.model.source import SourceInfo


def describe(
    settings: Settings, kind: Literal["SIMULATED", "REPLAY", "LIVE"], name: str, own: SampleFormat | None = None,
    sample_rate: float | None = None, frames: int | None = None, notices: tuple[str, ...] = (),
    centre_frequency: float | None = None,
) -> SourceInfo:  # fmt: skip
    form = own or SampleFormat(settings.dtype or "i16", settings.channels or 1)
    if own and settings.dtype == f"c{own.dtype}" and own.channels % 2 == 0:
        form = SampleFormat(settings.dtype, own.channels // 2)  # I/Q is often saved as a stereo file
    if settings.dtype not in (None, form.dtype) or settings.channels not in (None, form.channels):
        notices += (f"{name} holds {form.dtype} with {form.channels} channel(s), so dtype and channels are ignored.",)
    if form.channels > MAX_CHANNELS:
        raise BadInput(
            f"{name} has {form.channels:,} channels, and the limit is {MAX_CHANNELS}. Store frames by channels."
        )
    if kind == "LIVE" and settings.rate is not None:
        notices += ("A live source sets its own pace, so rate is ignored.",)
    if settings.centre_frequency is not None:
        centre_frequency = settings.centre_frequency
    return SourceInfo(kind, name, form, settings.sample_rate or sample_rate, frames, notices, centre_frequency)


def source_option(settings: Settings, name: str) -> str | None:
    """The value of the one option that a source has."""
    options = dict(settings.source_options)
    for unknown in options.keys() - {name}:
        raise BadInput(f"This source has no option {unknown[:60]!r}. {suggest(unknown, [name])}")
    return options.get(name)


def cut_short(name: str, frames: int, promised: int) -> tuple[str, ...]:
    if frames >= promised:
        return ()
    return (f"{name} is cut short: it holds {frames:,} of the {promised:,} frames that it promises. Those are played.",)
