"""The summary of a run: the object that `--json` prints, and its plain-text form."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.packets import packet_advice
from qmon.analysis.endings import ending_text
from qmon.analysis.history.history import EntryKind, History
from qmon.analysis.program_rates import program_summary, program_words
from qmon.analysis.status import HELD_WARNING, describe_gaps, headroom
from qmon.analysis.upstream import unit_of, upstream_unit
from qmon.model.timing.clock_time import format_moment, format_time, iso_time
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate

Summary = dict[str, Any]
_COUNTS = ("produced", "processed", "dropped", "overwritten", "aborted")
_SHOWN_EPISODES = 5
_SHOWN_SILENCES = 5
_SHOWN_CHANGES = 10
_UNTIMED = "Not measured, because this driver's timestamps cannot be trusted."
_BOTTLENECKS = {
    "upload": "upload to the device",
    "kernel": "kernel time",
    "download": "download from the device",
    "host": "the host",
    "allocation": "memory allocation",
    "ring": "ring too small",
    "output": "writing the output",
    "source": "the source",
}


def bottleneck_text(bottleneck: str) -> str:
    """Readable words for a `bottleneck` value of the JSON summary."""
    return _BOTTLENECKS.get(bottleneck, bottleneck)


def _at(history: History, time_ns: int) -> str | None:
    return None if history.wall_time_s is None else iso_time(history.wall_time_s + time_ns / 1e9)


def _silences(history: History) -> Summary | None:
    if not (history.setup and history.setup.source.kind == "LIVE" and (silences := history.silences)):
        return None
    spans = [
        {"at": _at(history, start_ns), "start_s": start_ns / 1e9, "end_s": end_ns / 1e9}
        for start_ns, end_ns in silences.spans_ns
    ]
    return {"count": silences.count, "total_s": silences.total_ns / 1e9, "spans": spans}


def _entries(history: History, kind: EntryKind) -> list[Summary]:
    return [
        {"at": _at(history, entry.time_ns), "time_s": entry.time_ns / 1e9, "text": entry.text}
        for entry in history.log
        if entry.kind == kind
    ]


def _advice(history: History, assessment: Assessment) -> list[Summary]:
    """Advice on packets covers the whole run. The rest may concern settings that have since been changed."""
    earlier, since_ns = None, assessment.settings_ns
    if since_ns is not None and (until_ns := next((at_ns for at_ns, _ in history.setups if at_ns > since_ns), None)):
        earlier = {"start_s": since_ns / 1e9, "end_s": until_ns / 1e9}
    on_packets = {one.cause for one in packet_advice(history.totals, upstream_unit(history.setup))}
    return [
        asdict(one) | {"earlier_settings": None if one.cause in on_packets else earlier} for one in assessment.advice
    ]


def summarise(history: History, assessment: Assessment) -> Summary:
    """A figure that cannot be measured, as in another program's trace, is None."""
    totals, setup, observed, finished = history.totals, history.setup, history.observed, history.finished
    ledger, duration_s, own = totals.ledger, history.now_ns / 1e9, observed is None
    records = {name: getattr(ledger, name) if own else None for name in _COUNTS}
    if observed and observed.reports_overruns:
        records["dropped"] = ledger.dropped
    if observed and ledger.processed:
        records["processed"] = ledger.processed
    if own and ledger.in_flight:  # the run is still going, or outlasted its recording
        records["in_flight"] = ledger.in_flight
    per_s = (ledger.processed / duration_s if duration_s else 0.0) if own else None
    latency_ns = [totals.latency_ns.quantile(share) for share in (0.5, 0.99)] + [totals.latency_ns.maximum or None]
    lacks_times = setup is not None and not setup.timed
    return {
        "source": {"kind": setup.source.kind, "name": setup.source.name}
        if setup
        else observed and {"kind": "TRACE", "name": observed.name},
        "device": setup.device.name if setup else observed and observed.device,
        "driver": setup and f"{setup.device.platform} {setup.device.driver}",
        "device_timed": setup and setup.timed,
        "started": history.wall_time_s,
        "started_at": _at(history, 0),
        "duration_s": duration_s,
        "ended": finished and finished.ended,
        "error": str(finished.error) if finished and finished.error else None,
        "records": records,
        "lost_upstream": totals.lost_upstream,
        "packets": totals.packets and asdict(totals.packets),
        "holed_records": totals.holed if own else None,
        "unwritten_records": totals.unwritten if own else None,
        "unsaved_records": totals.unsaved if own else None,
        "padded_bytes": totals.padded_bytes if own else None,
        "held_s": totals.held_ns / 1e9 if own else None,
        "records_per_s": per_s,
        "bytes_per_s": per_s and setup and per_s * setup.record_bytes,
        "latency_s": {
            name: value and value / 1e9 for name, value in zip(("p50", "p99", "max"), latency_ns, strict=True)
        },
        "headroom": headroom(totals),
        "overlap": history.overlapped_ns / history.busy_ns if history.busy_ns else None,
        "commands": totals.commands,
        "queues_used": len(totals.queues_used),
        "bottleneck": assessment.bottleneck if assessment.advice or (own and not lacks_times) else None,
        "advice": _advice(history, assessment),
        "episodes": [
            {
                "at": _at(history, one.start_ns),
                "start_s": one.start_ns / 1e9,
                "end_s": one.end_ns / 1e9,
                "records": one.records,
                "explanation": one.explanation,
            }
            for one in history.episodes.all
        ],
        "silences": _silences(history),
        "notices": [entry.text for entry in history.log if entry.kind == "notice"],
        "notes": _entries(history, "note"),
        "changes": _entries(history, "change"),
        "settings": setup and setup.resolved.as_options(),
    } | (program_summary(observed.program) if observed else {})


def lost_anything(summary: Summary) -> bool:
    counts = [summary["lost_upstream"], summary["holed_records"], *(summary["records"][name] for name in _COUNTS[2:])]
    counts += [summary.get("unsaved_records"), summary["ended"] and summary.get("unwritten_records")]
    if packets := summary["packets"]:
        counts += [packets["socket_dropped"], packets["unplaced"]]
    return any(counts)


def _silence_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary["source"] and summary["source"]["kind"] == "LIVE" and summary["records"]["produced"] == 0:
        yield "No data", f"The source sent no record in {format_ns(summary['duration_s'] * 1e9)}."
    elif (silences := summary["silences"]) and (count := silences["count"]):
        total = f"The source sent nothing for {format_ns(silences['total_s'] * 1e9)}, in {counted(count, 'silence')}."
        yield "Silent", total + f" The {_SHOWN_SILENCES} longest follow." * (count > _SHOWN_SILENCES)
        longest = sorted(silences["spans"], key=lambda one: one["start_s"] - one["end_s"])[:_SHOWN_SILENCES]
        for one in sorted(longest, key=lambda one: one["start_s"]):
            length = format_ns((one["end_s"] - one["start_s"]) * 1e9)
            yield "Silence", f"At {format_moment(summary['started'], one['start_s'])}, for {length}."


def _change_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    if (more := len(summary["changes"]) - _SHOWN_CHANGES) > 0:
        yield "Change", f"After {counted(more, 'earlier change')}, which --json lists:"
    for one in summary["changes"][-_SHOWN_CHANGES:]:
        yield "Change", f"At {format_moment(summary['started'], one['time_s'])}: {one['text']}"


def _advice_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    if earlier := next(filter(None, (one["earlier_settings"] for one in summary["advice"])), None):
        start, end = (format_moment(summary["started"], earlier[key]) for key in ("start_s", "end_s"))
        yield "Advice", f"It concerns earlier settings, in force from {start} to {end}, and may no longer apply."
    for rank, advice in enumerate(summary["advice"], 1):
        flags = " ".join(f"--{key} {value.replace(' ', '')}" for key, value in advice["options"].items())
        text = f"{advice['action']}{f' ({flags})' if flags else ''}. {advice['evidence']} {advice['gain']}"
        yield f"Advice {rank}", f"For the earlier settings: {text}" if advice["earlier_settings"] else text


def in_words(summary: Summary) -> list[tuple[str, str]]:
    """Rows of a label and its text. What was not measured is left out."""
    source, latency_s, started_s = summary["source"], summary["latency_s"], summary["started"]
    counts = [
        f"{count:,} {name.replace('_', ' ')}"
        for name, count in summary["records"].items()
        if count or (count == 0 and name in _COUNTS[:3])
    ]
    ending = f", ended: {ending_text(summary['ended'])}" if summary["ended"] else ""
    rows = [
        ("Source", source and f"{source['kind']} · {source['name']}"),
        ("Device", summary["device"] and summary["device"] + (f" ({summary['driver']})" if summary["driver"] else "")),
        ("Device times", summary.get("device_timed") is False and _UNTIMED),
        ("Time", started_s and f"{format_time(started_s)} to {format_time(started_s + summary['duration_s'])}"),
        ("Duration", format_ns(summary["duration_s"] * 1e9) + ending),
        ("Error", summary["error"]),
        *(("Damage", text) for text in summary.get("damage", ())),
        ("Records", ", ".join(counts)),
    ]
    rows += _silence_rows(summary)
    if summary["lost_upstream"] is not None:
        rows.append(("Lost upstream", counted(summary["lost_upstream"], unit_of(source["name"] if source else ""))))
    if packets := summary["packets"]:
        full = f", {count:,} lost in the socket buffer" if (count := packets["socket_dropped"]) else ""
        rows.append(("Packets", f"{packets['received']:,} received, {packets['discarded']:,} discarded{full}"))
    if holed := summary["holed_records"]:
        rows.append(("Incomplete", describe_gaps(holed)))
    if summary["ended"] and (unwritten := summary.get("unwritten_records")):
        rows.append(("Unwritten", f"The output file lacks {counted(unwritten, 'processed record')}."))
    if unsaved := summary.get("unsaved_records"):
        rows.append(("Not saved", f"Saving skipped {counted(unsaved, 'processed record')}."))
    if "cycle_commands" in summary:
        rows += program_words(summary)
    elif summary["records_per_s"]:
        rows.append(
            (
                "Throughput",
                f"{format_rate(summary['records_per_s'])} records/s, {format_byte_rate(summary['bytes_per_s'])}",
            )
        )
    if latency_s["max"]:
        rows.append(("Latency", ", ".join(f"{name} {format_ns(value * 1e9)}" for name, value in latency_s.items())))
    if summary["headroom"] is not None:
        rows.append(("Headroom", f"{summary['headroom']:.0%} of the deadline unused"))
    overlap = "" if summary["overlap"] is None else f", overlapping for {summary['overlap']:.0%} of the busy time"
    if summary["commands"] is not None:
        rows.append(("Commands", f"{summary['commands']:,} on {counted(summary['queues_used'], 'queue')}{overlap}"))
    if summary["held_s"]:
        rows.append(("Source waited", f"{format_ns(summary['held_s'] * 1e9)}. {HELD_WARNING}"))
    if summary["padded_bytes"]:
        padding = f"{format_bytes(summary['padded_bytes'])} of silence"
        if summary["settings"]["loop"]:
            rows.append(("Padding", f"The last record of each pass was padded, with {padding} in all."))
        else:
            rows.append(("Padding", f"The last record was padded with {padding}."))
    is_past = summary["advice"] and summary["advice"][0]["earlier_settings"]
    rows.append(
        ("Bottleneck", bottleneck_text(summary["bottleneck"] or "") + (", with earlier settings" if is_past else ""))
    )
    rows += _change_rows(summary)
    largest = sorted(summary["episodes"], key=lambda one: -one["records"])[:_SHOWN_EPISODES]
    for one in sorted(largest, key=lambda one: one["start_s"]):
        lost = f"At {format_moment(started_s, one['start_s'])}, {counted(one['records'], 'record')} lost."
        rows.append(("Overrun", f"{lost} {one['explanation']}"))
    if (more := len(summary["episodes"]) - _SHOWN_EPISODES) > 0:
        rows.append(("Overrun", f"{counted(more, 'more overrun')} of equal or smaller size. --json lists them all."))
    rows.append(("No advice", summary.get("why_no_advice")))
    rows += _advice_rows(summary)
    rows += (("Note", f"At {format_moment(started_s, note['time_s'])}: {note['text']}") for note in summary["notes"])
    return [(label, text.strip()) for label, text in rows if text]
