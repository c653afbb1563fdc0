"""The window's labels for the options, which the engine and the command line name by their keys."""

import re
from functools import lru_cache

from qmon.analysis.history.log import Difference, Entry
from qmon.model.settings import OPTIONS, Option
from qmon.model.units import exact_number

_LABELS = {
    "rate": "Records/s",
    "fft_size": "FFT size",
    "dtype": "Sample type (dtype)",
    "param": "Parameters",
    "table": "Calibration tables",
    "force": "Replace files",
    "record": "Timeline file",
    "fill": "Duty cycle (fill)",
}
_BY_KEY = {option.key: option for option in OPTIONS.values()}
_KEYS = "|".join(_BY_KEY)
_HYPHENATED_KEYS = "|".join(key for key in _BY_KEY if "-" in key)  # the other keys are also ordinary words
_MENTION = re.compile(
    rf"""`[^`]*` | (?<!\w)'[^']*' | \bqmon(?:\ [a-z]+)?\ --.*  # commands and quoted text stay as they are
    | (?<![^\s(]) (?P<key> --(?:{_KEYS}) | {_HYPHENATED_KEYS} | ^(?:{_KEYS})(?=\ cannot\ be\ ) )
      (?=[.,:;)]?(?:\s|$))""",
    re.VERBOSE,
)


def title(option: Option) -> str:
    return _LABELS.get(option.name, option.name.replace("_", " ").capitalize())


def explanation(option: Option) -> str:
    return f"{with_labels(option.help)} On the command line: --{option.key}"


def with_labels(message: str) -> str:
    """Replace the option keys in one of qmon's messages with the labels of their controls."""
    return _MENTION.sub(
        lambda match: f"“{title(_BY_KEY[match['key'].removeprefix('--')])}”" if match["key"] else match[0], message
    )


def change_with_labels(entry: Entry) -> str:
    """The same for a logged change of settings, such as "FFT size 1024 → 256, Queues 2 → 3"."""
    return ", ".join(map(_difference_text, entry.changes)) or entry.shown or entry.text


@lru_cache(4096)  # the trends word every change in their range, five times a second
def _difference_text(change: Difference) -> str:
    if change.table and change.after == "no file":
        return f"Table {change.table} no longer uses {change.before}"
    if change.table:
        return f"Table {change.table} loaded from {change.after}"
    option = _BY_KEY.get(change.subject)
    if option and option.kind.placeholder.startswith("NAME="):
        return _entries_text(option, change)
    return f"{title(option) if option else change.subject.capitalize()} {change.before} → {change.after}"


def _entries_text(option: Option, change: Difference) -> str:
    """Of a list such as the parameters, only the entries that changed."""
    before, after = (dict(option.kind.parse(text)) if "=" in text else {} for text in (change.before, change.after))
    gone = sorted(before.keys() - after.keys())
    added = sorted(after.keys() - before.keys())
    if option.name == "region" and len(gone) == len(added) == 1 and before[gone[0]] == after[added[0]]:
        return f"{gone[0]} renamed {added[0]}"
    words = []
    for name in sorted(before.keys() | after.keys()):
        old = before.get(name)
        new = after.get(name)
        if old != new and option.name == "region":
            words.append(f"{name} {'removed' if new is None else 'added' if old is None else 'moved'}")
        elif old != new:
            words.append(f"{dict(change.labels).get(name, name)} {_entry_text(old)} → {_entry_text(new)}")
    return ", ".join(words)


def _entry_text(value: str | float | None) -> str:
    if value is None:
        return "default"
    return value if isinstance(value, str) else exact_number(value)
