"""A trace as one table, with a line for each command, host span, buffer, overrun and log entry."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

from qmon.model.messages import Report
from qmon.model.text import as_cell
from qmon.model.trace import NONE, Rows
from qmon.storage.traces import cells
from qmon.storage.traces.exported import MISSING, OUTCOMES, About, span_keys, span_name

_TIMES = ("start", "end", "call_start", "call_end", "queued", "submitted", "complete", "deadline")
_COUNTS = ("record", "count", "buffer", "holder", "bytes")
COLUMNS = ("type", "name", "kind", "queue", *(f"{name}_ns" for name in _TIMES), *_COUNTS)


def _csv(*lines: Iterable[Any], ending: str = "\r\n") -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    return (text.getvalue().removesuffix("\r\n") + ending).encode(errors="replace")


def _line(*given: Any) -> tuple[Any, ...]:
    return (*given, *[""] * (len(COLUMNS) - len(given)))


def _table(rows: Rows, *labels: cells.Part) -> bytes:
    """`labels` are the columns before the numbers."""
    parts = list(labels)
    commas = b""
    for name in (*_TIMES, *_COUNTS):
        commas += b","
        if name in (rows.dtype.names or ()):
            values = rows[name].copy()  # side by side, they are read faster
            parts += [commas, cells.only(values != NONE, cells.numbers(values))]
            commas = b""
    return cells.text([*parts, commas + b"\r\n"], len(rows))


def _tables(report: Report, about: About) -> Iterator[bytes]:
    def labels(keys: Rows, words: Callable[[Any], Iterable[str]]) -> cells.Cells:
        return cells.labels(keys, lambda key: _csv(map(as_cell, words(key)), ending=""))

    commands = report.commands
    stages = labels(commands["stage"], lambda at: ("command", about.stages[at].name, about.stages[at].kind))
    yield _table(commands, stages, labels(commands["queue"], lambda at: ("", about.queues[at])))
    yield _table(report.spans, labels(span_keys(report.spans), lambda key: ("host", span_name(about, key), "", "")))
    yield _table(report.fills, labels(report.fills["outcome"], lambda key: ("buffer", OUTCOMES[key], "", "")))
    yield _table(report.losses, labels(report.losses["outcome"], lambda key: ("overrun", OUTCOMES[key], "", "")))


def write_csv(file: BinaryIO, reports: Iterable[Report], about: About) -> None:
    began = about.wall_time_s and datetime.fromtimestamp(about.wall_time_s, UTC).isoformat()
    facts = {"format": f"qmon {about.version}", "source": about.title, "device": about.device, "started": began}
    file.write(
        _csv(
            COLUMNS,
            *(_line("about", as_cell(value), key) for key, value in facts.items() if value),
            *(_line("missing", MISSING, "", "", *stretch) for stretch in about.missing),
            *(_line("log", as_cell(words), kind, "", time_ns, time_ns) for time_ns, kind, words in about.log),
        )
    )
    for report in reports:
        file.writelines(_tables(report, about))
