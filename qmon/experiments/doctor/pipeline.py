"""The checks of one pipeline: what its settings need, against what the device, the driver and the host provide."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from qmon.acquisition.sizing import ORDINARY_STALL_NS
from qmon.analysis.advice.predict import most_buffers
from qmon.experiments.doctor.checks.speed import link_bytes_per_s
from qmon.experiments.doctor.examination import Bar, Check, Rating
from qmon.experiments.doctor.measure import Measurements
from qmon.experiments.doctor.trial_run import ChainTimes, TrialRun
from qmon.experiments.trials import Trial, is_live
from qmon.model.doctor.measurements import Bandwidth, HostStalls, Kind
from qmon.model.errors import Failure, QmonError
from qmon.model.settings import AUTO, Settings
from qmon.model.source_kinds import kind_named
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate

_COMFORTABLE_LOAD = 0.75
_NEGLIGIBLE_SAVING = 0.05
_STALL_MARGIN = 3  # times the longest stall seen
_TRIAL = "Trial run"
_ON_ARRIVAL = "Set submit to on-arrival."
_NO_TIMES = "The trial run gave no device times that can be trusted."


def _check(
    key: str, title: str, figure: str, rating: Rating, answer: str, method: str,
    load: float | None = None, bars: tuple[Bar, ...] = (),
) -> Check:  # fmt: skip
    return Check(key, title, "measured", answer, "", method, bars=bars, figure=figure, rating=rating, load=load)


def _unknown(key: str, title: str, reason: str) -> Check:
    return Check(key, title, "not measured", reason, "", "", rating="unknown")


def _percent(load: float) -> str:
    return f"{load:.0%}" if load >= 0.01 else "under 1%"


def _period_bars(needed_ns: float, period_ns: float, kind: Kind) -> tuple[Bar, ...]:
    return (
        Bar("Needed per buffer", format_ns(needed_ns), kind, 0, round(needed_ns)),
        Bar("Period", format_ns(period_ns), "wait", 0, round(period_ns)),
    )


def _kept_up(trial: Trial) -> bool:
    return not (trial.loss or trial.filling)


def _rating(load: float, trial: Trial) -> Rating:
    """A load above 1 is only a caution if the trial run kept up, as it can when several commands run at once."""
    if load <= _COMFORTABLE_LOAD:
        return "ok"
    return "caution" if load <= 1 or _kept_up(trial) else "problem"


def trial_failed(error: QmonError, driver_failed: bool) -> Check:
    """If the driver also hung or crashed with qmon's own kernels, the failure says nothing about the workload."""
    reason = str(error)
    if driver_failed and isinstance(error, Failure):
        reason = "The driver also hung or crashed in qmon's own checks, so update it or choose another device."
    return Check("trial", _TRIAL, "not measured", f"The trial run failed. {reason}", "", "", rating="problem")


def _trial(run: TrialRun) -> Check:
    trial, length = run.trial, format_ns(run.trial.length_s * 1e9)
    method = " ".join(["A short run of these settings on this device.", *run.notices])
    if not trial.records:
        return _unknown("trial", _TRIAL, "No record was complete before the trial run ended.")
    if not trial.setup.paced:
        figure = f"{format_rate(trial.records_per_s)} records/s at full speed"
        answer = f"This pipeline processed {figure} in a trial run of {length}."
        return _check("trial", _TRIAL, figure, "info", answer, method)
    rating: Rating = "problem"
    rate = f"{format_rate(trial.setup.rate or 0)} records/s in a trial run of {length}"
    if trial.loss:
        figure = f"lost {trial.loss * 100:.3g}% of the records"
        answer = f"This pipeline {figure} at {rate}."
    elif trial.filling:
        figure = "the backlog kept growing"
        answer = f"This pipeline fell behind {rate}, so a longer run would lose records."
    else:
        figure = f"no records lost, {trial.headroom or 0:.0%} headroom"
        answer = f"This pipeline kept up with {rate}, with {trial.headroom or 0:.0%} headroom."
        rating = _rating(1 - (trial.headroom or 0), trial)
    times_ns: list[tuple[str, Kind, float]] = [
        ("p99 latency", "kernel", trial.held_s[0] * 1e9),
        ("Longest latency", "kernel", trial.held_s[1] * 1e9),
        ("Deadline", "wait", trial.setup.deadline_ns or 0),
    ]
    bars = tuple(Bar(lane, format_ns(time_ns), kind, 0, round(time_ns)) for lane, kind, time_ns in times_ns)
    return _check("trial", _TRIAL, figure, rating, answer, method, bars=bars)


def _link(kind: Kind, trial: Trial, found: Measurements) -> Iterator[Check]:
    setup, title, memory = trial.setup, f"{kind.capitalize()} rate", trial.settings.memory
    record_bytes = sum(step.nbytes for step in setup.plan.steps if step.kind == kind) / setup.block_records
    if not record_bytes:
        return
    if not isinstance(bandwidth := found.get(Bandwidth), Bandwidth):
        yield _unknown(kind, title, "The bandwidth check failed.")
        return
    available = link_bytes_per_s(bandwidth, memory == "pinned", kind)
    link = format_byte_rate(available)
    method = f"Each record {kind}s {format_bytes(record_bytes)}. The available rate is for large {memory} copies."
    if not (setup.rate and setup.paced):
        figure = f"{link}, enough for {format_rate(available / record_bytes)} records/s"
        load = trial.records_per_s * record_bytes / available
        yield _check(kind, title, figure, "info", f"The {kind} rate is {figure}.", method, load)
        return
    load, needed = record_bytes * setup.rate / available, format_byte_rate(record_bytes * setup.rate)
    answer = f"These settings {kind} {needed}, which is {_percent(load)} of the {link} measured."
    if load > _COMFORTABLE_LOAD:
        answer += " Set memory to pinned." if memory == "pageable" else " Lower the rate, or move fewer bytes."
    bars = _period_bars(load * setup.period_ns, setup.period_ns, kind)
    figure = f"{needed} needed, {link} available"
    yield _check(kind, title, figure, _rating(load, trial), answer, method, load, bars)


def _against_period(
    key: str, title: str, subject: str, time_ns: float, kind: Kind, cure: str, trial: Trial, times: ChainTimes
) -> Check:
    """Compares the time that one chain spends on something with the period at which chains must start."""
    time, setup = format_ns(time_ns), trial.setup
    method = f"The median in the trial run, for a chain of {counted(round(times.records), 'record')}."
    if not (setup.rate and setup.paced):
        allowed = f"{format_rate(times.records * 1e9 / max(1, time_ns))} records/s"
        answer = f"{subject} take {time} per buffer. One buffer at a time, that allows {allowed}."
        load = trial.records_per_s * time_ns / times.records / 1e9
        return _check(key, title, f"{time} per buffer, enough for {allowed}", "info", answer, method, load)
    period_ns = times.records * 1e9 / setup.rate
    load, period = time_ns / period_ns, format_ns(period_ns)
    figure = f"{time} per buffer, {_percent(load)} of the {period} period"
    bars = _period_bars(time_ns, period_ns, kind)
    if trial.settings.batch == AUTO and _kept_up(trial) and load > _COMFORTABLE_LOAD:
        answer = f"{subject} take {time} per chain. With batch auto, chains grow until they keep up, as they did here."
        return _check(key, title, figure, "info", answer, method, bars=bars)
    answer = f"{subject} take {time} per buffer, which is {_percent(load)} of the {period} period."
    if load > _COMFORTABLE_LOAD:
        answer += f" {cure}"
    return _check(key, title, figure, _rating(load, trial), answer, method, load, bars)


def _launch_cost(run: TrialRun) -> Check:
    if run.times is None:
        return _unknown("launch", "Launch cost", "The trial run traced no complete buffer.")
    settings = run.trial.settings
    cure = _ON_ARRIVAL if settings.submit == "blocking" else "Raise batch, or set it to auto."
    subject = f"Enqueueing {counted(len(run.trial.setup.plan.steps), 'command')} and collecting the result"
    return _against_period("launch", "Launch cost", subject, run.times.enqueue_ns, "host", cure, run.trial, run.times)


def _kernel_time(trial: Trial, times: ChainTimes | None) -> Iterator[Check]:
    if times is None:
        yield _unknown("kernels", "Kernel time", _NO_TIMES)
    elif times.kernels_ns:
        cure = "Lower the rate or lighten the workload, or let Tune try more queues and a larger batch."
        yield _against_period("kernels", "Kernel time", "The kernels", times.kernels_ns, "kernel", cure, trial, times)


def _stall_cure(run: TrialRun, stall_ns: int) -> str:
    """How to make the deadline as long as this stall."""
    setup = run.trial.setup
    buffers = math.ceil(setup.settings.fill + stall_ns / setup.period_ns)
    if kind_named(run.source).owns_ring:
        return f"give the writer {buffers * setup.batch:,} slots"
    if buffers > most_buffers(setup.settings):
        return "use larger records" if setup.settings.batch == AUTO else "set batch and buffers to auto"
    return "raise max-memory" if setup.settings.buffers == AUTO else f"use {buffers:,} buffers"


def _host_stalls(run: TrialRun, found: Measurements) -> Check:
    title, setup = "Host stalls", run.trial.setup
    if not isinstance(stalls := found.get(HostStalls), HostStalls):
        return _unknown("stalls", title, "The check of host stalls failed.")
    longest_ns = max(stalls.longest_ns, run.longest_stall_ns)
    longest = format_ns(longest_ns)
    seen = f"The host's longest stall was {longest}"
    method = (
        f"The longest delay in the trial run, or of a thread that woke every millisecond for "
        f"{format_ns(stalls.watched_ns)}. So short a check misses rare stalls."
    )
    if setup.deadline_ns is None:
        return _check("stalls", title, f"longest {longest}", "info", f"{seen}. There is no deadline.", method)
    deadline, load = format_ns(setup.deadline_ns), longest_ns / max(1, setup.deadline_ns)
    answer = f"{seen}, and the deadline is {deadline}."
    wanted_ns = max(ORDINARY_STALL_NS, _STALL_MARGIN * longest_ns)
    rating: Rating = "ok"
    figure = f"longest {longest}, deadline {deadline}"
    if setup.deadline_ns < wanted_ns:
        live, cure = is_live(run.source), _stall_cure(run, wanted_ns)
        rating = "problem" if load > 1 and not live else "caution"
        figure += f": {cure}"
        answer += f" Longer runs meet longer stalls. To survive one of {format_ns(wanted_ns)}, {cure}."
        if live:
            answer += " The live source's own buffering may already be enough: a run with it shows the true deadline."
    bars = (
        Bar("Longest stall", longest, "host", 0, longest_ns),
        Bar("Deadline", deadline, "wait", 0, round(setup.deadline_ns)),
    )
    return _check("stalls", title, figure, rating, answer, method, load, bars)


def _overlap(trial: Trial, times: ChainTimes | None, driver: dict[str, Check]) -> Iterator[Check]:
    """Overlap matters only if a buffer's copies and kernels, one after the other, take most of the period."""
    settings, setup, title = trial.settings, trial.setup, "Copies overlap kernels"
    if times is None:
        yield _unknown("overlap", title, _NO_TIMES)
        return
    if not (times.kernels_ns and times.copies_ns):
        return
    out_of_order = settings.layout == "out-of-order"
    source = driver["out_of_order" if out_of_order and settings.queues == 1 else "copy_compute_overlap"]
    verdict, answer, serial_ns = source.verdict, source.answer, times.kernels_ns + times.copies_ns
    if verdict == "yes" and settings.queues == 1 and not out_of_order:
        verdict, answer = "no", "The driver can overlap them, but not in a single queue: use 2 queues."
    rating: Rating = "ok" if verdict == "yes" else "caution" if verdict == "no" else "unknown"
    saving_ns = min(times.kernels_ns, times.copies_ns)
    figure = f"overlap {'saves' if verdict == 'yes' else 'would save'} up to {format_ns(saving_ns)} per buffer"
    if setup.rate and setup.paced:
        load = serial_ns * setup.rate / times.records / 1e9
        need = f"One after the other, a buffer's copies and kernels take {_percent(load)} of the period"
        if load <= _COMFORTABLE_LOAD:
            rating, answer = "ok", f"{need}, so overlap is not needed. {answer}"
        elif saving_ns < _NEGLIGIBLE_SAVING * serial_ns:
            rating, answer = "ok", f"{need}, and overlap changes that very little. {answer}"
        else:
            rating, answer = _rating(load, trial) if verdict == "no" else rating, f"{need}. {answer}"
    yield replace(source, key="overlap", title=title, verdict=verdict, answer=answer, figure=figure, rating=rating)


def _relied_on(settings: Settings, driver: dict[str, Check]) -> Iterator[Check]:
    """The driver's limits that these settings run into."""
    other_driver, pinned = "Another driver or device may do better.", settings.memory == "pinned"
    for key, applies, title, cure in (
        ("timestamps", True, "Timestamps keep time", other_driver),
        ("out_of_order", settings.layout == "out-of-order", "Out-of-order queue overlaps", "Set layout to per-buffer."),
        ("nonblocking_pageable", not pinned, "Pageable copies return at once", "Set memory to pinned."),
        ("nonblocking_enqueue", pinned, "Enqueue calls return at once", other_driver),
        ("nonblocking_gated", settings.submit == "pre-armed", "Pre-armed calls return at once", _ON_ARRIVAL),
        ("allocation_stalls", settings.allocate == "per-record", "Allocation stalls the device", ""),
    ):
        if applies and (check := driver[key]).rating in ("caution", "problem"):
            yield replace(check, title=title, answer=f"{check.answer} {cure}".strip())


def judge_pipeline(run: TrialRun, found: Measurements, driver_checks: Sequence[Check]) -> tuple[Check, ...]:
    """The trial run comes first, which the summary relies on."""
    trial, driver = run.trial, {check.key: check for check in driver_checks}
    device_times = run.times if trial.setup.timed else None
    return (
        _trial(run),
        *_link("upload", trial, found),
        *_link("download", trial, found),
        _launch_cost(run),
        *_kernel_time(trial, device_times),
        _host_stalls(run, found),
        *_overlap(trial, device_times, driver),
        *_relied_on(trial.settings, driver),
    )
