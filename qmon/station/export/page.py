"""A run's report as one HTML page that needs no other file and runs no script."""

import base64
import tempfile
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from qmon.analysis.history.history import History
from qmon.analysis.summary import Summary, in_words
from qmon.model.units import counted, format_ns
from qmon.station.export import pictures
from qmon.storage.files import replacing

_PICTURED_EPISODES = 3
_PICTURED_COMMANDS = 150
_STYLE = (
    "body{font:15px/1.45 system-ui,sans-serif;max-width:75em;margin:2em auto;padding:0 1em;color-scheme:light dark}"
    "th{text-align:left;white-space:nowrap;padding-right:1.5em}th,td{vertical-align:top;padding-block:.15em}"
    "img{max-width:100%}pre{overflow:auto}"
)

Shot = tuple[str, pictures.View, tuple[int, int] | None]


def _shots(history: History) -> Iterator[Shot]:
    now_ns, commands = history.now_ns, history.totals.commands
    if history.setup:
        yield "The whole run", "trends", None
    if not commands:
        return
    half_ns = max(1, now_ns * _PICTURED_COMMANDS // commands // 2)
    if history.setup and history.setup.deadline_ns:
        half_ns = max(half_ns, round(2 * history.setup.deadline_ns))
    worst = sorted(history.episodes.all, key=lambda episode: -episode.records)[:_PICTURED_EPISODES]
    for episode in sorted(worst, key=lambda episode: episode.start_ns):
        at_ns = episode.start_ns
        title = f"The overrun at {at_ns / 1e9:.3f} s, {counted(episode.records, 'record')} lost"
        yield title, "timeline", (max(0, at_ns - half_ns), max(at_ns + 1, min(now_ns, at_ns + half_ns)))
    if not history.setup:  # another program's work need not be spread evenly
        yield "The whole timeline", "timeline", None
    elif not worst:
        yield f"The last {format_ns(min(now_ns, 2 * half_ns))}", "timeline", (max(0, now_ns - 2 * half_ns), now_ns)


def _table(rows: Iterable[tuple[str, object]]) -> str:
    cells = (f"<tr><th>{escape(label)}</th><td>{escape(str(text))}</td></tr>\n" for label, text in rows)
    return f"<table>\n{''.join(cells)}</table>"


def write_page(page: Path, trace: Path, history: History, summary: Summary) -> None:
    title = escape(f"qmon report: {trace.name}")
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        "style-src 'unsafe-inline'\">",
        f"<title>{title}</title><style>{_STYLE}</style>\n<h1>{title}</h1>",
        _table(in_words(summary)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for heading, view, window_ns in _shots(history):
            pictures.draw(trace, picture := Path(folder) / f"{view}.png", view, window_ns)
            data = base64.b64encode(picture.read_bytes()).decode()
            parts.append(f'<h2>{heading}</h2><img alt="{heading}" src="data:image/png;base64,{data}">')
    if history.log:
        parts += "<h2>Log</h2>", _table((f"{entry.time_ns / 1e9:.3f} s", entry.text) for entry in history.log)
    if history.setup:
        parts += "<h2>Settings</h2>", _table(summary["settings"].items())
        if code := history.setup.plan.code:
            parts.append(f"<details><summary>Kernel source</summary><pre>{escape(code)}</pre></details>")
    with replacing(page) as scratch:
        scratch.write_text("\n".join([*parts, "</html>\n"]), "utf-8", "replace")
