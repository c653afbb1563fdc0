"""The range of a run that is to be exported."""

from qmon.analysis.history.history import History
from qmon.model.errors import BadInput
from qmon.model.settings import parse_as, seconds
from qmon.model.timing.clock_time import find_time, format_time, is_clock_time
from qmon.model.trace import NEVER
from qmon.model.units import format_ns


def _time_ns(history: History, key: str, text: str, after_ns: int | None = None) -> int:
    if not is_clock_time(text):
        return round(1e9 * float(parse_as(seconds(0, 1e9), key, text)))
    if (started_s := history.wall_time_s) is None:
        raise BadInput(
            f"This trace does not say when it began, so {key} cannot be a clock time. Give one such as 1.5s."
        )
    after_s = None if after_ns is None else started_s + after_ns / 1e9
    return round(1e9 * (find_time(key, text, started_s, started_s + history.now_ns / 1e9, after_s) - started_s))


def read_range(history: History, start: str | None, end: str | None) -> tuple[int, int]:
    """Each end is a time since the start of the run, or a clock time."""
    start_ns = None if start is None else _time_ns(history, "start", start)
    end_ns = NEVER if end is None else _time_ns(history, "end", end, start_ns)
    if start_ns is None:
        start_ns = -NEVER if end_ns < 0 else 0  # a range that ends before the run is outside it, and not reversed
    return start_ns, end_ns


def checked_window(history: History, window_ns: tuple[int, int] | None) -> tuple[int, int]:
    """The part of a range that lies within the run."""
    start_ns, end_ns = window_ns or (0, NEVER)
    if start_ns >= end_ns:
        raise BadInput("The range must end after it starts. Swap start and end.")
    if start_ns > history.now_ns or end_ns < 0:
        length = format_ns(history.now_ns)
        if (started_s := history.wall_time_s) is not None:
            length += f", from {format_time(started_s)} to {format_time(started_s + history.now_ns / 1e9)}"
        raise BadInput(f"The range lies outside the run, which lasts {length}. Choose another.")
    return max(0, start_ns), min(end_ns, history.now_ns)
