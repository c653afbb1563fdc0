"""Captions for exported pictures, so that they can be understood in a logbook."""

from datetime import datetime
from pathlib import PurePath

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.figures import figures_between
from qmon.analysis.history.history import History
from qmon.analysis.summary import summarise
from qmon.analysis.summary_text import in_words
from qmon.model.messages import Setup
from qmon.model.processing import ResultsChanged, TableStatus
from qmon.model.settings import OPTIONS, Settings
from qmon.model.units import counted, exact_hertz, exact_number, format_bytes, format_ns, format_rate

Range = tuple[int, int]

MEASURED = ("Records", "Lost upstream", "Incomplete", "Throughput", "Latency", "Headroom")
_MAX_CHANGES = 3
_ROUNDING = 1.001
_ALWAYS = ("queues", "buffers", "batch", "layout")
_WHEN_CHANGED = (
    "exposure",
    "gain",
    "region",
    "threads",
    "submit",
    "memory",
    "allocate",
    "host_time",
    "engine",
    "fill",
    "jitter",
    "burst",
)


def time_of_day(history: History, time_ns: int, digits: int = 0) -> str:
    """The wall-clock time, or the seconds since the start if the trace has no start time."""
    if history.wall_time_s is None:
        return f"{time_ns / 1e9:.{digits}f} s"
    text = datetime.fromtimestamp(history.wall_time_s + time_ns / 1e9).strftime("%H:%M:%S.%f")
    return text[: 9 + digits].rstrip(".")


def describe_setup(setup: Setup) -> str:
    settings, source, form = setup.resolved, setup.source, setup.source.format
    rate = "" if setup.rate is None else f"rate {OPTIONS['rate'].kind.show(float(f'{setup.rate:.6g}'))}"
    rate += " records/s" * setup.paced
    names: list[str] = [name for name in ("fft_size", "kernel_time") if name in setup.plan.uses]
    names += [*_ALWAYS, *(name for name in settings.differences(Settings()) if name in _WHEN_CHANGED)]
    parts = [setup.plan.name, rate, f"records of {format_bytes(setup.record_bytes)} ({form.dtype} × {form.channels})"]
    for name, hertz in (("sample rate", source.sample_rate), ("centre frequency", source.centre_frequency)):
        parts += [f"{name} {exact_hertz(hertz)}"] if hertz else []
    parts += [f"{name} {value}" for name, value in settings.source_options]
    parts += [f"{name} {exact_number(value)}" for name, value in setup.plan.parameter_values(settings.param).items()]
    parts += [f"{OPTIONS[name].key} {settings.text(name)}" for name in names]
    return ", ".join(filter(None, [*parts, f"on-overrun {setup.policy}"]))


def _describe_tables(history: History, setup: Setup, time_ns: int) -> list[str]:
    """Where the tables came from. A captured table is known only while it is current."""
    status, change = history.latest.get(TableStatus), history.latest.get(ResultsChanged)
    from_files = [f"{name} from {PurePath(file).name}" for name, file in setup.settings.table]
    if not isinstance(status, TableStatus) or not setup.plan.tables:
        return from_files
    earlier = (one.record for one in history.signal.snapshot().previews if (one.time_ns or 0) <= time_ns)
    if isinstance(change, ResultsChanged) and change.record > max(earlier, default=-1):
        return [*from_files, "the tables may have changed since"]
    return [f"{name} from {origin}" for name, origin in status.origins.items() if origin]


def note_lines(note: str) -> list[str]:
    return [f"Note: {note.strip()}"] if note.strip() else []


def describe_run(history: History, time_ns: int) -> list[str]:
    """A line for the source and the device, and one for the settings that were in force at that time."""
    rows = dict(in_words(summarise(history, Assessment())))
    source = " · ".join(filter(None, [history.title, rows.get("Device")]))
    if setup := history.setup_at(time_ns):
        return [source, ", ".join([describe_setup(setup), *_describe_tables(history, setup, time_ns)])]
    return [source, f"Commands: {rows['Commands']}"]


def _describe_range(history: History, start_ns: int, end_ns: int) -> str:
    when = f"{start_ns / 1e9:.6f} s"
    if history.wall_time_s is not None:
        moment = datetime.fromtimestamp(history.wall_time_s + max(0, start_ns) / 1e9).astimezone()
        when = moment.isoformat(" ", "milliseconds")
    extent = f"{format_ns(end_ns - start_ns)} from {when}"
    if history.setup is None:
        return f"{extent}."
    figures = figures_between(history, start_ns, end_ns)
    parts = [f"{counted(figures.lost, 'record')} lost"]
    if figures.records_per_s is not None:
        parts.append(f"{format_rate(figures.records_per_s)} records/s")
    if figures.longest_latency_ns is not None:
        parts.append(f"latency up to {format_ns(figures.longest_latency_ns)}")
    if figures.least_headroom is not None:
        parts.append(f"least headroom {figures.least_headroom:.0%}")
    changes = [one for one in history.log if one.kind == "change" and start_ns <= one.time_ns <= end_ns]
    words = [f"{one.text} at {time_of_day(history, one.time_ns)}" for one in changes[-_MAX_CHANGES:]]
    if len(changes) > _MAX_CHANGES:
        words.insert(0, counted(len(changes) - _MAX_CHANGES, "earlier change"))
    changed = f" Changed: {'; '.join(words)}." if words else ""
    overruns = [one for one in history.episodes.all if one.start_ns < end_ns and one.end_ns > start_ns]
    causes = "; ".join(dict.fromkeys(one.cause for one in overruns if one.cause))
    cause = f" Cause: {causes}." if causes else ""
    return f"{extent}: {', '.join(parts)}.{cause}{changed}"


def _describe_totals(history: History) -> str:
    rows = dict(in_words(summarise(history, Assessment())))
    counts = [f"{label}: {rows[label].rstrip('.')}." for label in MEASURED if label in rows]
    settings = ", with all its settings" if len(history.setups) > 1 else ""
    return " ".join([f"Whole run{settings}: {rows['Duration']}.", *counts, *_describe_left_out(history)])


def _describe_left_out(history: History) -> list[str]:
    """Explains why the totals give a shorter latency than the plots, if they do."""
    if history.setup is None or not history.setup.paced:
        return []
    longest_ns = figures_between(history, 0, history.now_ns).longest_latency_ns
    if longest_ns is None or longest_ns <= _ROUNDING * history.totals.latency_ns.maximum:
        return []
    return [
        "This latency and headroom leave out records that a change or a backlog delayed. "
        f"The plots include them, with latency up to {format_ns(longest_ns)}."
    ]


def caption(history: History, start_ns: int, end_ns: int, note: str = "", trends_ns: Range | None = None) -> list[str]:
    """For a picture of the timeline, which may include trends with a range of their own."""
    shown = [f"The timeline shows {_describe_range(history, start_ns, end_ns)}"]
    if trends_ns:
        shown.append(f"The trends show {_describe_range(history, *trends_ns)}")
    return _framed(history, end_ns, shown, note)


def trends_caption(history: History, start_ns: int, end_ns: int, note: str) -> list[str]:
    return _framed(history, end_ns, [f"The trends show {_describe_range(history, start_ns, end_ns)}"], note)


def _framed(history: History, time_ns: int, shown: list[str], note: str) -> list[str]:
    lines = [*describe_run(history, time_ns), *shown, _describe_totals(history), *note_lines(note)]
    return [line for line in lines if line]
