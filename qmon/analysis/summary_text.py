"""A summary in words, as rows of a label and its text."""

from collections.abc import Iterator

from qmon.analysis.program_rates import idle_words, program_words
from qmon.analysis.status import HELD_WARNING
from qmon.analysis.top import top_words
from qmon.analysis.verdict import verdict_rows
from qmon.model.endings import ending_text
from qmon.model.losses import LOSS_KINDS
from qmon.model.notices import NoticeKind
from qmon.model.summary import Summary
from qmon.model.timing.clock_time import format_moment, format_time
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate

Row = tuple[str, str]

_ALWAYS_COUNTED = ("produced", "processed", "dropped")
_SHOWN_EPISODES = 5
_SHOWN_SILENCES = 5
_SHOWN_CHANGES = 10
_SHOWN_NOTICES = 10
_UNTIMED = "Not measured, because this driver's timestamps cannot be trusted."
_BOTTLENECKS = {
    "upload": "upload to the device",
    "kernel": "kernel time",
    "download": "download from the device",
    "host": "the host",
    "allocation": "memory allocation",
    "ring": "ring too small",
    "output": "writing the output",
    "host stage": "a host stage",
    "source": "the source",
}


def bottleneck_text(bottleneck: str) -> str:
    """Readable words for a `bottleneck` value of the JSON summary."""
    return _BOTTLENECKS.get(bottleneck, bottleneck)


def in_words(summary: Summary) -> list[Row]:
    """What was not measured is left out, and so are the notices."""
    return [*current_rows(summary), *outdated_advice_rows(summary)]


def current_rows(summary: Summary) -> list[Row]:
    sections = (
        _run_rows,
        _record_rows,
        _silence_rows,
        _loss_rows,
        _speed_rows,
        _input_rows,
        _bottleneck_rows,
        _change_rows,
        _overrun_rows,
        _advice_rows,
        _note_rows,
    )
    return [(label, text.strip()) for section in sections for label, text in section(summary) if text]


def summary_rows(summary: Summary) -> list[Row]:
    """The whole report, with its verdict and the latest notices."""
    if summary["source"]:
        rows = current_rows(summary)
    elif summary["ended"] and not summary["error"]:
        rows = [("Records", f"None: the source was not there yet. Ended: {summary['ended']}.")]
    else:
        return []
    verdict = verdict_rows(summary)
    gap = [("", "")] if verdict else []
    return [*verdict, *gap, *rows, *_notice_rows(summary, rows), *outdated_advice_rows(summary)]


def _moment(summary: Summary, time_s: float) -> str:
    return format_moment(summary["started"], time_s)


def _run_rows(summary: Summary) -> Iterator[Row]:
    if source := summary["source"]:
        yield "Source", f"{source['kind']} · {source['name']}"
    if device := summary["device"]:
        yield "Device", f"{device} ({summary['driver']})" if summary["driver"] else device
    if summary["device_timed"] is False:
        yield "Device times", _UNTIMED
    if started_s := summary["started"]:
        yield "Time", f"{format_time(started_s)} to {format_time(started_s + summary['duration_s'])}"
    ending = f", ended: {ending_text(summary['ended'])}" if summary["ended"] else ""
    yield "Duration", format_ns(summary["duration_s"] * 1e9) + ending
    yield "Error", summary["error"] or ""
    for failure in summary["failures"]:
        yield "Failure", f"At {_moment(summary, failure['time_s'])}: {failure['text']}"
    for text in summary.get("damage", ()):
        yield "Damage", text


def _record_rows(summary: Summary) -> Iterator[Row]:
    counts = [
        f"{count:,} {name.replace('_', ' ')}"
        for name, count in summary["records"].items()
        if count or (count == 0 and name in _ALWAYS_COUNTED)
    ]
    yield "Records", ", ".join(counts)


def _silence_rows(summary: Summary) -> Iterator[Row]:
    silences = summary["silences"]
    if summary["source"] and summary["source"]["kind"] == "LIVE" and summary["records"]["produced"] == 0:
        yield "No data", f"The source sent no record in {format_ns(summary['duration_s'] * 1e9)}."
    elif silences and (count := silences["count"]):
        total = f"The source sent nothing for {format_ns(silences['total_s'] * 1e9)}, in {counted(count, 'silence')}."
        yield "Silent", total + f" The {_SHOWN_SILENCES} longest follow." * (count > _SHOWN_SILENCES)
        longest = sorted(silences["spans"], key=lambda one: one["start_s"] - one["end_s"])[:_SHOWN_SILENCES]
        for one in sorted(longest, key=lambda one: one["start_s"]):
            length = format_ns((one["end_s"] - one["start_s"]) * 1e9)
            yield "Silence", f"At {_moment(summary, one['start_s'])}, for {length}."


def _loss_rows(summary: Summary) -> Iterator[Row]:
    if summary["lost_upstream"] is not None:
        yield "Lost upstream", counted(summary["lost_upstream"], summary["loss_unit"])
    if packets := summary["packets"]:
        text = f"{packets['received']:,} received, {packets['discarded']:,} discarded"
        if packets["socket_dropped"]:
            text += f", {packets['socket_dropped']:,} lost in the socket buffer"
        yield "Packets", text
    for kind in LOSS_KINDS:
        if kind.label and (count := summary["losses"].get(kind.name)):
            yield kind.label, kind.describe(count, summary["loss_unit"])


def _speed_rows(summary: Summary) -> Iterator[Row]:
    if "cycle_commands" in summary:
        yield from program_words(summary)
    elif summary["records_per_s"]:
        byte_rate = format_byte_rate(summary["bytes_per_s"] or 0)
        yield "Throughput", f"{format_rate(summary['records_per_s'])} records/s, {byte_rate}"
    latency_s = summary["latency_s"]
    if latency_s["max"]:
        p50, p99, longest = (
            format_ns((one or 0) * 1e9) for one in (latency_s["p50"], latency_s["p99"], latency_s["max"])
        )
        yield "Latency", f"p50 {p50}, p99 {p99}, max {longest}"
    if summary["headroom"] is not None:
        yield "Headroom", f"{summary['headroom']:.0%} of the deadline unused"
    if summary["commands"] is not None:
        queues = counted(summary["queues_used"] or 0, "stream" if summary.get("uses_streams") else "queue")
        text = f"{summary['commands']:,} on {queues}"
        if summary["overlap"] is not None:
            text += f", overlapping for {summary['overlap']:.0%} of the busy time"
        yield "Commands", text
    yield from top_words(summary)
    yield from idle_words(summary)


def _input_rows(summary: Summary) -> Iterator[Row]:
    if summary["held_s"]:
        yield "Source waited", f"{format_ns(summary['held_s'] * 1e9)}. {HELD_WARNING}"
    if summary["padded_bytes"]:
        padding = f"{format_bytes(summary['padded_bytes'])} of silence"
        if summary["settings"] and summary["settings"].get("loop"):
            yield "Padding", f"The last record of each pass was padded, with {padding} in all."
        else:
            yield "Padding", f"The last record was padded with {padding}."


def _bottleneck_rows(summary: Summary) -> Iterator[Row]:
    text = bottleneck_text(summary["bottleneck"] or "")
    if summary["advice"] and summary["advice"][0]["earlier_settings"]:
        text += ", with earlier settings"
    yield "Bottleneck", text


def _change_rows(summary: Summary) -> Iterator[Row]:
    if (more := len(summary["changes"]) - _SHOWN_CHANGES) > 0:
        yield "Change", f"After {counted(more, 'earlier change')}, which --json lists:"
    for one in summary["changes"][-_SHOWN_CHANGES:]:
        yield "Change", f"At {_moment(summary, one['time_s'])}: {one['text']}"


def _overrun_rows(summary: Summary) -> Iterator[Row]:
    largest = sorted(summary["episodes"], key=lambda one: -one["records"])[:_SHOWN_EPISODES]
    for one in sorted(largest, key=lambda one: one["start_s"]):
        lost = f"At {_moment(summary, one['start_s'])}, {counted(one['records'], 'record')} lost."
        yield "Overrun", f"{lost} {one['explanation']}"
    if (more := len(summary["episodes"]) - _SHOWN_EPISODES) > 0:
        yield "Overrun", f"{counted(more, 'more overrun')} of equal or smaller size. --json lists them all."


def _advice_rows(summary: Summary) -> Iterator[Row]:
    yield "No advice", summary.get("why_no_advice") or ""
    yield from _ranked_advice(summary, is_outdated=False)


def outdated_advice_rows(summary: Summary) -> Iterator[Row]:
    if earlier := next(filter(None, (one["earlier_settings"] for one in summary["advice"])), None):
        period = f"from {_moment(summary, earlier['start_s'])} to {_moment(summary, earlier['end_s'])}"
        yield "Advice", f"It concerns earlier settings, in force {period}, and may no longer apply."
    yield from _ranked_advice(summary, is_outdated=True)


def _ranked_advice(summary: Summary, is_outdated: bool) -> Iterator[Row]:
    for rank, advice in enumerate(summary["advice"], 1):
        if bool(advice["earlier_settings"]) != is_outdated:
            continue
        flags = " ".join(f"--{key} {value.replace(' ', '')}" for key, value in advice["options"].items())
        action = f"{advice['action']} ({flags})" if flags else advice["action"]
        text = f"{action}. {advice['evidence']} {advice['gain']}".strip()
        yield f"Advice {rank}", f"For the earlier settings: {text}" if advice["earlier_settings"] else text


def _note_rows(summary: Summary) -> Iterator[Row]:
    for note in summary["notes"]:
        yield "Note", f"At {_moment(summary, note['time_s'])}: {note['text']}"


def _notice_rows(summary: Summary, rows: list[Row]) -> Iterator[Row]:
    """Without those that other rows already give, with clock times."""
    given = {NoticeKind.FAILED, NoticeKind.KILLED_BEFORE, NoticeKind.CARRIED_OVER}
    if any(label == "Silence" for label, _ in rows):
        given |= {NoticeKind.QUIET, NoticeKind.BACK}
    notices = [
        text
        for text, kind in zip(summary["notices"], summary["notice_kinds"], strict=True)
        if kind not in given and text not in summary.get("damage", ())
    ]
    if (earlier := len(notices) - _SHOWN_NOTICES) > 0:
        yield "Notice", f"After {counted(earlier, 'earlier notice')}, which --json lists:"
    for text in notices[-_SHOWN_NOTICES:]:
        yield "Notice", text
