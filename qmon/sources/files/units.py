"""The units in which files state times and rates, and the labels of their time axes."""

import re
import unicodedata
from dataclasses import dataclass

_TIME_UNITS = {
    1e-15: "fs femtosecond",
    1e-12: "ps psec picosecond",
    1e-9: "ns nsec nanosec nanosecond nano",
    1e-6: "us usec microsec microsecond micro",
    1e-3: "ms msec millisec millisecond milli",
    1.0: "s sec second sek sekunde sekunden seconde",
    60.0: "min minute",
    3600.0: "h hr hour",
    86400.0: "d day",
}
_SECONDS = {name: seconds for seconds, names in _TIME_UNITS.items() for name in names.split()}
_MICRO = re.compile("[µμ\ufffd]")  # the last is a µ that was not written as UTF-8
_RATE_UNIT = re.compile(r"(?i)(|[kmg]|kilo|mega|giga) ?(hz|hertz|sps|(s|sa|samples?|1) ?(/| per ) ?(s|sec|second))")
_MULTIPLES = {"": 1.0, "k": 1e3, "kilo": 1e3, "m": 1e6, "mega": 1e6, "g": 1e9, "giga": 1e9}

_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "timeaxis", "timevector", "zeit", "temps", "tiempo"}
_FILLER_WORDS = {
    *("x", "axis", "value", "vector", "stamp", "in", "since", "start", "elapsed", "relative", "rel", "absolute"),
    *("date", "epoch", "unix", "posix", "utc", "gps", "system", "sample", "experiment"),
}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_WORD_BREAK = re.compile(r"[\s_/:,.-]+|(?<=[a-z]{2})(?=[A-Z])")


def seconds_in(unit: str) -> float | None:
    """None if that is no unit of time. netCDF follows the unit with an epoch, as in `hours since 1970-01-01`."""
    name = _MICRO.sub("u", unit).lower().partition(" since ")[0].strip(" .")
    if name not in _SECONDS and len(name) > 2:
        name = name.removesuffix("s")
    return _SECONDS.get(name)


def hertz_in(unit: str) -> float | None:
    """None if that is no unit of frequency or of samples per second."""
    if unit.strip() == "mHz":
        return 1e-3
    match = _RATE_UNIT.fullmatch(unit.strip())
    return _MULTIPLES[match[1].lower()] if match else None


def words(label: str) -> list[str]:
    """Of `Time Stamp`, `time_stamp` and `timeStamp` alike."""
    return [word for word in _WORD_BREAK.split(label) if word]


@dataclass(frozen=True, slots=True)
class TimeLabel:
    is_named: bool  # as time; a signal can have a unit of time too, as a pulse's width does
    unit: str  # as it is written, or empty


def time_label(*labels: str) -> TimeLabel | None:
    """What a column's or an array's labels say, such as its name and the unit below that. None unless it is time."""
    text = unicodedata.normalize("NFKC", " ".join(labels))
    named = words(_BRACKETED.sub(" ", text))
    bracketed = [one.strip() for one in _BRACKETED.findall(text) if one.strip().lower() not in {"", *_FILLER_WORDS}]
    told = [word for word in named if word.lower() not in _FILLER_WORDS]
    first = told[0].lower() if told else ""
    is_bare_axis = not first and bool({"axis", "value", "epoch", "elapsed"} & {word.lower() for word in named})
    if first in _TIME_WORDS or first == "t" or is_bare_axis:
        rest = told[1:]
        unit = next(iter(bracketed), "") or next(filter(seconds_in, rest), "")
        unit = unit or " ".join(word for word in rest if not word[-1].isdigit())
        if first == "t" and unit and not seconds_in(unit):  # a temperature
            return None
        return TimeLabel(True, unit)
    unit = next(iter(bracketed or told[-1:]), "")
    is_ratio = not bracketed and re.search(r"\b\w{1,3}(/|_per_)\w+$", text)  # as in m/s
    is_letter = not bracketed and unit.lower() in ("d", "h")  # as in `Channel D`
    if not seconds_in(unit) or is_ratio or is_letter:
        return None
    return TimeLabel(told == [unit] or any(word.lower() in _TIME_WORDS for word in told), unit)


def names_time(path: str) -> bool:
    """Whether an array, a field or a channel is named as a time axis, and as nothing more."""
    name = re.split(r"[/.]", _BRACKETED.sub("", path))[-1] + "".join(f"({one})" for one in _BRACKETED.findall(path))
    label = time_label(name)
    if label is None or not label.is_named:
        return False
    has_time_word = any(word.lower() in {"t", *_TIME_WORDS} for word in words(_BRACKETED.sub("", name)))
    return has_time_word and bool(not label.unit or seconds_in(label.unit) or _BRACKETED.search(name))
