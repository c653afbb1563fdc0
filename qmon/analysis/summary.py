"""Works out the summary of a run, and the exit status that it calls for."""

from dataclasses import asdict

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.packets import packet_advice
from qmon.analysis.history.history import History
from qmon.analysis.history.log import EntryKind
from qmon.analysis.program_rates import add_program_figures
from qmon.analysis.status import headroom
from qmon.analysis.top import top_rows
from qmon.analysis.verdict import save_summaries
from qmon.model.errors import Failure
from qmon.model.losses import count_losses
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.summary import (
    AdviceSummary,
    EpisodeSummary,
    EventSummary,
    FailureSummary,
    Latency,
    Period,
    RecordCounts,
    SilenceSummary,
    SourceSummary,
    Summary,
    TimedPeriod,
)
from qmon.model.timing.clock_time import iso_time

LOST_DATA = 3  # an exit status


def summarise(history: History, assessment: Assessment) -> Summary:
    totals = history.totals
    setup = history.setup
    finished = history.finished
    tells = history.tells
    duration_s = history.now_ns / 1e9
    records_per_s = totals.ledger.processed / duration_s if duration_s else 0.0
    notices = [entry for entry in history.log if entry.kind == "notice"]
    summary = Summary(
        source=_source(history),
        device=setup.device.name if setup else None,
        driver=setup.device.driver_name if setup else None,
        device_timed=setup.timed if setup else None,
        started=history.wall_time_s,
        started_at=_at(history, 0),
        duration_s=duration_s,
        ended=finished.ended if finished else None,
        error=str(finished.error) if finished and finished.error else None,
        failures=_failures(history),
        records=_records(history),
        losses=count_losses(totals),
        loss_unit=history.loss_unit,
        lost_upstream=totals.lost_upstream,
        packets=asdict(totals.packets) if totals.packets else None,
        holed_records=totals.holed,
        unwritten_records=totals.unwritten,
        unsaved_records=totals.unsaved,
        padded_bytes=totals.padded_bytes,
        held_s=totals.held_ns / 1e9,
        records_per_s=records_per_s,
        bytes_per_s=records_per_s * setup.record_bytes if setup else 0.0,
        latency_s=_latency(history),
        headroom=headroom(totals),
        overlap=history.overlapped_ns / history.busy_ns if history.busy_ns else None,
        commands=totals.commands,
        queues_used=len(totals.queues_used),
        top=top_rows(history.stages, totals.stage_times),
        estimated=[],
        bottleneck=assessment.bottleneck if assessment.advice or (tells.records and tells.device_times) else None,
        advice=_advice(history, assessment),
        episodes=_episodes(history),
        saves=save_summaries(history),
        silences=_silences(history),
        notices=[entry.text for entry in notices],
        notice_kinds=[(entry.notice or NoticeKind.REMARK).value for entry in notices],
        notes=_entries(history, "note"),
        changes=_entries(history, "change"),
        settings=setup.resolved.shareable().as_options() if setup else None,
    )
    if not tells.records:
        summary.update(
            {
                "holed_records": None,
                "unwritten_records": None,
                "unsaved_records": None,
                "padded_bytes": None,
                "held_s": None,
            }
        )
    if history.observed:
        summary["device"] = history.observed.device
        add_program_figures(summary, history.observed.program, totals.stage_times)
    return summary


def lost_anything(summary: Summary) -> bool:
    return any(summary["losses"].values())


def exit_status(summary: Summary) -> int:
    """For a run that has started. One that was refused has the status of its error."""
    if summary["error"] or any(Subsystem(one["subsystem"]).writes_a_file for one in summary["failures"]):
        return Failure.exit_status
    return LOST_DATA if lost_anything(summary) else 0


def _at(history: History, time_ns: int) -> str | None:
    return None if history.wall_time_s is None else iso_time(history.wall_time_s + time_ns / 1e9)


def _period(history: History, start_ns: int, end_ns: int) -> TimedPeriod:
    return TimedPeriod(at=_at(history, start_ns), start_s=start_ns / 1e9, end_s=end_ns / 1e9)


def _event(history: History, time_ns: int, text: str) -> EventSummary:
    return EventSummary(at=_at(history, time_ns), time_s=time_ns / 1e9, text=text)


def _source(history: History) -> SourceSummary | None:
    if history.setup:
        return SourceSummary(kind=history.setup.source.kind, name=history.setup.source.name)
    return SourceSummary(kind="TRACE", name=history.observed.name) if history.observed else None


def _records(history: History) -> RecordCounts:
    ledger = history.totals.ledger
    if not history.tells.records:
        dropped = ledger.dropped if history.tells.overruns else None
        processed = ledger.processed or None
        return RecordCounts(produced=None, processed=processed, dropped=dropped, overwritten=None, aborted=None)
    counts = RecordCounts(
        produced=ledger.produced,
        processed=ledger.processed,
        dropped=ledger.dropped,
        overwritten=ledger.overwritten,
        aborted=ledger.aborted,
    )
    if ledger.in_flight:
        counts["in_flight"] = ledger.in_flight
    return counts


def _latency(history: History) -> Latency:
    latencies_ns = history.totals.latency_ns
    values_ns = (latencies_ns.quantile(0.5), latencies_ns.quantile(0.99), latencies_ns.maximum or None)
    p50, p99, longest = (value and value / 1e9 for value in values_ns)
    return Latency(p50=p50, p99=p99, max=longest)


def _failures(history: History) -> list[FailureSummary]:
    return [
        {**_event(history, fault.time_ns, fault.text), "subsystem": fault.subsystem.value}
        for fault in history.account.faults
    ]


def _episodes(history: History) -> list[EpisodeSummary]:
    return [
        {**_period(history, one.start_ns, one.end_ns), "records": one.records, "explanation": one.explanation}
        for one in history.episodes.all
    ]


def _silences(history: History) -> SilenceSummary | None:
    silences = history.silences
    if not (history.setup and history.setup.source.kind == "LIVE" and silences):
        return None
    spans = [_period(history, start_ns, end_ns) for start_ns, end_ns in silences.spans_ns]
    return SilenceSummary(count=silences.count, total_s=silences.total_ns / 1e9, spans=spans)


def _entries(history: History, kind: EntryKind) -> list[EventSummary]:
    return [_event(history, entry.time_ns, entry.text) for entry in history.log if entry.kind == kind]


def _earlier_settings(history: History, since_ns: int | None) -> Period | None:
    """The time for which the settings of `since_ns` were in force, if they no longer are."""
    if since_ns is None:
        return None
    until_ns = next((at_ns for at_ns, _ in history.setups if at_ns > since_ns), None)
    return Period(start_s=since_ns / 1e9, end_s=until_ns / 1e9) if until_ns else None


def _advice(history: History, assessment: Assessment) -> list[AdviceSummary]:
    """Advice on packets covers the whole run. The rest may concern settings that have since been changed."""
    earlier = _earlier_settings(history, assessment.settings_ns)
    on_packets = {one.cause for one in packet_advice(history.totals, history.loss_unit)}
    return [
        AdviceSummary(
            cause=one.cause,
            bottleneck=one.bottleneck,
            evidence=one.evidence,
            action=one.action,
            options=dict(one.options),
            gain=one.gain,
            predicted_records_per_s=one.predicted_records_per_s,
            earlier_settings=None if one.cause in on_packets else earlier,
        )
        for one in assessment.advice
    ]
