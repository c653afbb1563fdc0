"""Captions for exported pictures, so that they can be understood in a logbook."""

from datetime import datetime
from pathlib import PurePath

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.summary import in_words, summarise
from qmon.model.messages import Setup
from qmon.model.processing import ResultsChanged, TableStatus
from qmon.model.settings import OPTIONS, Settings
from qmon.model.units import exact_hertz, exact_number, format_bytes, format_ns

MEASURED = ("Records", "Lost upstream", "Incomplete", "Throughput", "Latency", "Headroom")
_ALWAYS = ("queues", "buffers", "batch", "layout")
_WHEN_CHANGED = ("threads", "submit", "memory", "allocate", "host_time", "engine", "fill", "jitter", "burst")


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


def caption(history: History, start_ns: int, end_ns: int, note: str = "") -> list[str]:
    rows, setup = dict(in_words(summarise(history, Assessment()))), history.setup_at(end_ns)
    when = f"from {start_ns / 1e9:.6f} s"
    if history.wall_time_s is not None:
        moment = datetime.fromtimestamp(history.wall_time_s + max(0, start_ns) / 1e9).astimezone()
        when = f"from {moment.isoformat(' ', 'milliseconds')}"
    counts = [f"{label}: {rows[label].rstrip('.')}" for label in MEASURED if label in rows]
    lines = [
        " · ".join(filter(None, [history.title, rows.get("Device")])),
        ", ".join([describe_setup(setup), *_describe_tables(history, setup, end_ns)])
        if setup
        else f"Commands: {rows['Commands']}",
        f"The timeline shows {format_ns(end_ns - start_ns)} {when}. Whole run: {rows['Duration']}. "
        + ". ".join(counts),
        *note_lines(note),
    ]
    return [line for line in lines if line]
