"""What a save needs of the run, in memory and on the disk. The dialog shows these figures before the save starts."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from qmon.model.arrays import ArrayInfo
from qmon.model.errors import BadInput, suggest
from qmon.model.messages import Setup
from qmon.model.results.columns import (
    INPUT,
    Columns,
    choose_columns,
    input_goes_beside,
    parts_read,
    row_bytes,
    sizes_of,
)
from qmon.model.results.condition import ALL, LAST, condition_of
from qmon.model.results.file_names import format_of
from qmon.model.results.saving import StartSaving
from qmon.model.results.spans import Span
from qmon.model.units import format_byte_rate, format_bytes, format_ns

_ROUNDING_S = 1e-8  # so that a time of whole records gains none


def span_in_run(text: str | None, setup: Setup) -> Span:
    """A file that plays as fast as it can has no pace of its own, so a time there is a time of its signal."""
    span = Span.parse(text or "0")
    source = setup.source
    if span.unit != "s" or setup.paced or source.kind == "LIVE" or not source.sample_rate or source.record_frames:
        return span
    frames = source.format.frames_in(setup.record_bytes)
    return Span(math.ceil(round(span.amount * source.sample_rate / frames, 6)), "records")


def margin_in_run(text: str | None, setup: Setup) -> Span:
    """The span around a match. In a continuous signal, it includes the record in which the time ends."""
    span = span_in_run(text, setup)
    if span.unit != "s" or not span or setup.source.record_frames or not (setup.paced and setup.rate):
        return span
    return replace(span, slack_s=max(0, 1 / setup.rate - _ROUNDING_S))


def history_bytes(before: Span, record_bytes: int, records_per_s: float | None) -> int | None:
    """The memory that holds the past. None if it depends on a rate that is not known."""
    if before.unit == "records" or not before:
        return int(before.amount) * record_bytes
    return math.ceil(before.amount * records_per_s) * record_bytes if records_per_s else None


@dataclass(frozen=True, slots=True)
class Needs:
    columns: Columns
    with_sigmf: bool
    is_split: bool
    keeps_all: bool
    records_per_s: float | None
    records: float | None  # how many the save is planned to take, if that is known
    history_bytes: int | None  # 0 without a history of its own

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.columns)


def with_measures(setup: Setup, measures: Iterable[str]) -> Setup:
    """The setup as far as saving is concerned, once the device has added these measures."""
    known = {INPUT, *(array.name for array in setup.plan.results if not array.is_raw)}
    added = []
    for name in (one for one in measures if one not in known):
        if (array := name.partition("(")[2].removesuffix(")")) not in known:
            raise BadInput(f"{name[:60]} needs a result of that name, or {INPUT}. {suggest(array, sorted(known))}")
        added.append(ArrayInfo(name, "float32", is_extra=True))
    return replace(setup, plan=replace(setup.plan, results=(*setup.plan.results, *added)))


def needs_of(request: StartSaving, setup: Setup, records_per_s: float | None) -> Needs:
    """Raises BadInput for what the engine would refuse, as far as that can be known from here."""
    options = request.options_in(setup.settings)
    form = format_of(request.file)
    setup = with_measures(setup, options.measures)
    columns = choose_columns(setup, form, options.arrays)
    condition = condition_of(options.keep)
    before = span_in_run(options.keep_before, setup)
    if condition:
        parts_read(condition, setup)
    elif before and options.keep != LAST:
        check_history(before, span_in_run(setup.settings.keep_before, setup))
    limits = [options.records, options.duration and records_per_s and options.duration * records_per_s]
    return Needs(
        columns,
        input_goes_beside(columns, form),
        bool(Span.parse(options.split or "0")),
        options.keep in (None, ALL),
        records_per_s,
        min(filter(None, limits), default=None),
        history_bytes(before, row_bytes(columns), records_per_s) if condition else 0,
    )


def check_history(wanted: Span, kept: Span) -> None:
    """Raises BadInput unless the run's history lets a save begin this far in the past."""
    if not kept:
        raise BadInput(
            f"The run keeps no history, so a save cannot begin {wanted} in the past. "
            "Start the run with keep-before, or give a condition with --keep."
        )
    if wanted.unit == kept.unit and wanted.amount > kept.amount:
        raise BadInput(f"The run keeps a history of {kept}, which is less than {wanted}. Lower keep-before.")


def _describe_disk(needs: Needs, folder: Path) -> str:
    try:
        free_bytes = shutil.disk_usage(folder).free
    except (OSError, ValueError):
        return ""
    text = f"The disk has {format_bytes(free_bytes)} free"
    if needs.keeps_all and needs.records and needs.records * needs.row_bytes > free_bytes:
        return f"{text}, so this save will not fit."
    if needs.records_per_s:
        time = format_ns(free_bytes / needs.row_bytes / needs.records_per_s * 1e9)
        return f"{text}: room for {time}{'' if needs.keeps_all else ' of kept records'}."
    return f"{text}."


def describe_needs(needs: Needs, folder: Path | None) -> str:
    """`folder` is that of the file, if it is on this computer."""
    size = f"{format_bytes(needs.row_bytes)} per record"
    if needs.keeps_all and needs.records:
        size += f", and {format_bytes(needs.records * needs.row_bytes)} in all"
    elif needs.keeps_all and needs.records_per_s:
        per_s = needs.row_bytes * needs.records_per_s
        size += f": {format_byte_rate(per_s)}, or {format_bytes(3600 * per_s)} per hour"
    sentences = [f"{size}.", _describe_disk(needs, folder) if folder else ""]
    if needs.history_bytes:
        memory = format_bytes(needs.history_bytes)
        sentences.append(f"The history takes {memory} of memory, and as much again while an event is written.")
    if needs.with_sigmf:
        sentences.append("The input goes into a SigMF recording beside the file.")
    return " ".join(filter(None, sentences))


def check_output(setup: Setup, before: Setup | None) -> None:
    """Raises BadInput if the output cannot take this setup's results, or cannot go on with them after `before`."""
    settings = setup.settings
    if not settings.output:
        return
    form = format_of(settings.output)
    columns = choose_columns(setup, form, settings.arrays)
    if condition := condition_of(settings.keep):
        parts_read(condition, setup)
    if before and not Span.parse(settings.split or "0"):
        earlier = choose_columns(before, form, settings.arrays)
        if sizes_of(columns, bool(settings.arrays)) != sizes_of(earlier, bool(settings.arrays)):
            raise BadInput("This would change the size or type of the results in the output file. Stop the run first.")
