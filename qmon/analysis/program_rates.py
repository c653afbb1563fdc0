"""Another program's rates and loops, in the forms that the summary and the status use."""

from collections.abc import Iterator

from qmon.analysis.explain.waits import Cause
from qmon.analysis.history.history import History
from qmon.model.program.info import LATE, Program, ProgramLoop
from qmon.model.program.summary import LoopSummary
from qmon.model.summary import Summary
from qmon.model.timing.stage_times import StageTimes
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate

_RATE_WINDOW_NS = 1_000_000_000
_SHOWN_LOOPS = 4
_LEAST_SHOWN_IDLE = 0.01


def current_rates(history: History, program: Program) -> tuple[float | None, float | None]:
    """Records/s and uploaded bytes/s: recent values while the program runs, overall values once it has ended."""
    pace, end_ns = program.pace, history.report.settled_ns
    if history.finished or not pace.records:
        return pace.per_s(pace.records), pace.per_s(pace.uploaded_bytes)
    per_s = history.trends.rate("processed", end_ns - max(_RATE_WINDOW_NS, round(3 * history.period_ns)), end_ns)
    if per_s is not None and per_s < 0:  # another loop has just become the main one
        per_s = pace.per_s(pace.records)
    return per_s, per_s * pace.uploaded_bytes / pace.records if per_s is not None and pace.uploaded_bytes else None


def loop_summary(loop: ProgramLoop, device_ns: int) -> LoopSummary:
    return LoopSummary(
        name=loop.name,
        threads=list(loop.threads),
        records=loop.records,
        records_per_s=loop.pace.per_s(loop.pace.records),
        start_s=loop.start_ns / 1e9,
        end_s=loop.pace.until_ns / 1e9,
        share=min(1.0, loop.device_ns / max(1, device_ns)),
    )


def add_program_figures(summary: Summary, program: Program, times: StageTimes) -> None:
    """The keys of a summary that differ for another program's trace, or that only such a trace has."""
    pace = program.pace
    summary["records_per_s"] = pace.per_s(pace.records)
    summary["bytes_per_s"] = pace.per_s(pace.uploaded_bytes)
    summary["download_bytes_per_s"] = pace.per_s(pace.downloaded_bytes)
    summary["uses_streams"] = program.has_streams
    summary["cycle_commands"] = round(pace.commands / pace.records) if pace.records else None
    summary["loops"] = [loop_summary(loop, sum(times.totals_ns)) for loop in program.loops]
    summary["timed_commands"] = (summary["commands"] or 0) - sum(times.estimated)
    summary["estimated"] = ["top", "overlap"] if any(times.estimated) else []
    if program.is_sampled(times):
        summary["estimated"] += ["latency_s", "headroom", "device_busy", "idle"]
    if program.loops and program.loops[0].is_partial:
        summary["estimated"] += ["records_per_s", "bytes_per_s", "download_bytes_per_s", "loops"]
    summary["missed_calls"] = program.missed
    summary["unseen_calls"] = list(program.unseen)
    summary["period_s"] = program.acquisition.period_ns / 1e9 if program.acquisition else None


def loop_words(loop: LoopSummary, names_threads: bool) -> str:
    text = f"{loop['records']:,} passes through {loop['name']}"
    if names_threads:
        text += f" on thread{'s' * (len(loop['threads']) > 1)} {', '.join(map(str, loop['threads'][:8]))}"
    time = f"from {format_ns(loop['start_s'] * 1e9)} to {format_ns(loop['end_s'] * 1e9)}"
    return f"{text}, {time}, with {loop['share']:.0%} of the device time."


def _loop_rows(loops: list[LoopSummary]) -> Iterator[tuple[str, str]]:
    names_threads = len({thread for loop in loops for thread in loop["threads"]}) > 1
    for rank, loop in enumerate(loops[:_SHOWN_LOOPS]):
        text = loop_words(loop, names_threads)
        if rank == 0 and len(loops) > 1:
            text += " Records, rates and advice are about this loop; --cycle NAME chooses another."
        yield "Other loop" if rank else "Loop", text


def idle_words(summary: Summary) -> Iterator[tuple[str, str]]:
    if (busy := summary.get("device_busy")) is None:
        return
    text = f"{1 - busy:.0%} of the time"
    shown = [one for one in summary["idle"] if one["share"] >= _LEAST_SHOWN_IDLE]
    if shown:
        text += ": " + ", ".join(f"{Cause[one['cause'].upper()].label} {one['share']:.0%}" for one in shown)
    yield "Device idle", text + " (estimated)" * ("idle" in summary["estimated"])


def program_words(summary: Summary) -> list[tuple[str, str]]:
    per_s, up, down = summary["records_per_s"], summary["bytes_per_s"], summary["download_bytes_per_s"]
    rates = [
        per_s and f"{format_rate(per_s)} records/s",
        up and f"{format_byte_rate(up)} up",
        down and f"{format_byte_rate(down)} down",
    ]
    rows = [("Throughput", ", ".join(rate for rate in rates if isinstance(rate, str)))]
    rows += _loop_rows(summary["loops"])
    if per_s:
        cycle = f"{counted(summary['cycle_commands'] or 0, 'command')} every {format_ns(1e9 / per_s)}"
        rows.append(("Cycle", f"{cycle}, counted as one record"))
        if (period_s := summary["period_s"]) and 1 / per_s > LATE * period_s:
            offered = f"The instrument delivers a record every {format_ns(period_s * 1e9)}."
            rows.append(("Too slow", f"{offered} The program runs at {per_s * period_s:.0%} of that rate."))
    is_partial = "loops" in summary["estimated"]
    if is_partial:
        partial = "Rates and the loop's times are of the longest stretch with full detail, and its share is estimated."
        rows.append(("In part", f"{partial} For exact figures, give --cycle to qmon watch."))
    if "overlap" in summary["estimated"]:
        exact = "Counts are exact." if is_partial else "Counts and rates are exact."
        timed = f"{summary['timed_commands']:,} of {counted(summary['commands'] or 0, 'command')} were timed."
        rows.append(("Sampled", f"{timed} {exact} --time-all times every command."))
    if summary["missed_calls"]:
        rows.append(("Missed", f"{counted(summary['missed_calls'], 'call')} could not be recorded."))
    return rows
