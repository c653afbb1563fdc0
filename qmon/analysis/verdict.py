"""The few lines that a report opens with: what ran, what was kept and where, and what was lost and why."""

from collections.abc import Iterator

from qmon.analysis.history.history import History
from qmon.analysis.saving import saves_of
from qmon.analysis.status import HELD_WARNING
from qmon.model.endings import Ending, ending_text
from qmon.model.losses import LOSS_KINDS
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.results.condition import LAST
from qmon.model.results.file_names import raw_remark
from qmon.model.results.saving import OUTPUT, SavingStatus
from qmon.model.summary import SaveSummary, Summary
from qmon.model.timing.clock_time import format_moment, format_time
from qmon.model.units import counted, format_bytes, format_ns

Row = tuple[str, str]

_SHOWN_SAVES = 4


def _save_summary(status: SavingStatus) -> SaveSummary:
    disk = status.disk if status.state != "closed" else None
    return SaveSummary(
        key=status.key,
        is_output=status.key == OUTPUT,
        is_snapshot=status.snapshot,
        closed=status.state == "closed",
        place=status.place,
        files=status.files,
        first_file=status.first_file or None,
        last_file=status.last_file or None,
        records=status.saved,
        bytes=status.saved_bytes,
        keep=status.keep,
        events=status.events,
        left_out=status.left_out,
        skipped=status.skipped,
        missing=status.missing,
        why_skipped=status.why_skipped or None,
        error=status.error,
        disk=disk.name if disk else None,
        disk_full_in_s=disk.full_in_s if disk else None,
        fits=bool(disk and disk.fits),
    )


def save_summaries(history: History) -> list[SaveSummary]:
    return [_save_summary(status) for status in saves_of(history).statuses]


def save_text(save: SaveSummary, has_ended: bool) -> str:
    if not save["files"] and has_ended and not save["closed"]:
        return f"Nothing in {save['place']} as of the last report."
    if not save["files"]:
        return f"Nothing{'' if has_ended else ' yet'} in {save['place']}. What was there is untouched."
    if save["error"] and not save["records"]:
        return f"Nothing: the save to {save['place']} failed."
    text = f"{counted(save['records'], 'record')} ({format_bytes(save['bytes'])}) in {save['place']}"
    text += raw_remark(save["first_file"] or save["place"])
    if save["keep"] == LAST:
        text += ": only the last"
    elif save["keep"]:
        text += f": {counted(save['events'], 'event')} with {save['keep']}, and {save['left_out']:,} left out"
    if save["closed"]:
        return f"{text}."
    if has_ended:
        return f"At least {text}. That is as of the last report, and this save is not known to have been closed."
    if save["disk_full_in_s"] is None:
        return f"{text}, so far."
    return f"{text}, so far. The disk at {save['disk']} will be full in {format_ns(save['disk_full_in_s'] * 1e9)}."


def _kept_rows(summary: Summary) -> Iterator[Row]:
    """The output comes first, and then the latest other saves."""
    saves = summary["saves"]
    others = [save for save in saves if not save["is_output"]]
    for save in (*(one for one in saves if one["is_output"]), *others[-_SHOWN_SAVES:]):
        yield "Kept", save_text(save, bool(summary["ended"]))
    if (more := len(others) - _SHOWN_SAVES) > 0:
        yield "Kept", f"And {counted(more, 'earlier save')}, which --json lists."


def _moment(summary: Summary, time_s: float) -> str:
    return format_moment(summary["started"], time_s)


def _failures(summary: Summary) -> Iterator[str]:
    end = _moment(summary, summary["duration_s"])
    if summary["error"]:
        yield f"The run failed at {end}. {summary['error']}"
    if summary["ended"] == Ending.NEVER_CLOSED:
        yield f"The recording was cut off at {end}, and nothing is known after that. All counts are as of then."
    for failure in summary["failures"]:
        if Subsystem(failure["subsystem"]).writes_a_file:
            yield f"At {_moment(summary, failure['time_s'])}: {failure['text']}"


def _losses(summary: Summary) -> Iterator[str]:
    for kind in LOSS_KINDS:
        if count := summary["losses"].get(kind.name):
            yield kind.describe(count, summary["loss_unit"])
    if episodes := summary["episodes"]:
        worst = max(episodes, key=lambda episode: episode["records"])
        which = "The overrun" if len(episodes) == 1 else f"The largest of {len(episodes):,} overruns"
        first_sentence = "".join(worst["explanation"].partition(". ")[:2])  # the details give the rest
        yield f"{which} began at {_moment(summary, worst['start_s'])}. {first_sentence}".strip()
    yield from dict.fromkeys(save["why_skipped"] for save in summary["saves"] if save["why_skipped"])


def _earlier_runs(summary: Summary) -> Iterator[str]:
    for text, kind in zip(summary["notices"], summary["notice_kinds"], strict=True):
        if kind in (NoticeKind.KILLED_BEFORE, NoticeKind.CARRIED_OVER):
            yield text


def _blind_spot(summary: Summary) -> str:
    """Why this run may have lost data that it could not count, or an empty string."""
    source = summary["source"]
    settings = summary["settings"]
    assert source and settings
    if source["kind"] == "LIVE" and summary["held_s"] and settings.get("on-overrun") != "wait":
        return f"The source had to wait for {format_ns(summary['held_s'] * 1e9)}. {HELD_WARNING}"
    unit = summary["loss_unit"]
    if summary["lost_upstream"] is None and (summary["packets"] or unit == "message"):
        return f"The {unit}s have no numbers, so one that never reached this computer would not be missed."
    return ""


def _what_ran(summary: Summary) -> str:
    source = summary["source"]
    settings = summary["settings"]
    assert source and settings
    text = f"{settings['workload']} on {source['name']} for {format_ns(summary['duration_s'] * 1e9)}"
    if summary["started"]:
        text += f" from {format_time(summary['started'])}"
    text += f", with {counted(summary['records']['processed'] or 0, 'record')} processed."
    if summary["ended"]:
        text += f" Ended: {ending_text(summary['ended'])}."
    if (silences := summary["silences"]) and silences["count"]:
        text += f" The source was silent for {format_ns(silences['total_s'] * 1e9)}."
    return text


def verdict_rows(summary: Summary) -> list[Row]:
    """Empty for another program's trace, which saves nothing."""
    settings = summary["settings"]
    if not (settings and summary["source"]):
        return []
    failures = " ".join(_failures(summary))
    losses = " ".join(_losses(summary))
    earlier = " ".join(_earlier_runs(summary))
    if failures:
        verdict = failures
    elif losses:
        verdict = "Data was lost."
    elif not summary["records"]["processed"]:
        verdict = "No record arrived."
    elif blind_spot := _blind_spot(summary):
        verdict = f"This run counted no loss. {blind_spot}"
    elif earlier:
        verdict = "This run counted no loss."
    else:
        verdict = "Nothing was lost." if summary["ended"] else "Nothing has been lost so far."
    kept = list(_kept_rows(summary))
    if not kept and "output" in settings:  # recordings of version 1 do not list saves
        kept = [("Kept", f"The output was {settings['output']}.")]
    rows = [
        ("Verdict", f"{verdict} {earlier}".strip()),
        ("Ran", _what_ran(summary)),
        *(kept or [("Kept", "No save is listed.")]),
    ]
    return [*rows, ("Lost", losses)] if losses else rows
