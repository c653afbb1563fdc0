"""Another program's rates, in the forms that the summary and the status use."""

from qmon.analysis.history.history import History
from qmon.model.program.info import Program
from qmon.model.summary import Summary
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate

_RATE_WINDOW_NS = 1_000_000_000
_LATE = 1.02  # of the period


def current_rates(history: History, program: Program) -> tuple[float | None, float | None]:
    """Records/s and uploaded bytes/s: recent values while the program runs, overall values once it has ended."""
    pace, end_ns = program.pace, history.report.settled_ns
    if history.finished or not pace.records:
        return pace.per_s(pace.records), pace.per_s(pace.uploaded_bytes)
    per_s = history.trends.rate("processed", end_ns - max(_RATE_WINDOW_NS, round(3 * history.period_ns)), end_ns)
    return per_s, per_s * pace.uploaded_bytes / pace.records if per_s is not None and pace.uploaded_bytes else None


def add_program_figures(summary: Summary, program: Program) -> None:
    """The keys of a summary that differ for another program's trace, or that only such a trace has."""
    pace = program.pace
    summary["records_per_s"] = pace.per_s(pace.records)
    summary["bytes_per_s"] = pace.per_s(pace.uploaded_bytes)
    summary["download_bytes_per_s"] = pace.per_s(pace.downloaded_bytes)
    summary["cycle_commands"] = round(pace.commands / pace.records) if pace.records else None
    summary["missed_calls"] = program.missed
    summary["period_s"] = program.acquisition.period_ns / 1e9 if program.acquisition else None


def program_words(summary: Summary) -> list[tuple[str, str]]:
    per_s, up, down = summary["records_per_s"], summary["bytes_per_s"], summary["download_bytes_per_s"]
    rates = [
        per_s and f"{format_rate(per_s)} records/s",
        up and f"{format_byte_rate(up)} up",
        down and f"{format_byte_rate(down)} down",
    ]
    rows = [("Throughput", ", ".join(rate for rate in rates if isinstance(rate, str)))]
    if per_s:
        cycle = f"{counted(summary['cycle_commands'] or 0, 'command')} every {format_ns(1e9 / per_s)}"
        rows.append(("Cycle", f"{cycle}, counted as one record"))
        if (period_s := summary["period_s"]) and 1 / per_s > _LATE * period_s:
            offered = f"The instrument delivers a record every {format_ns(period_s * 1e9)}."
            rows.append(("Too slow", f"{offered} The program runs at {per_s * period_s:.0%} of that rate."))
    if summary["missed_calls"]:
        rows.append(("Missed", f"{counted(summary['missed_calls'], 'call')} could not be recorded."))
    return rows
