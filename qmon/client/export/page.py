"""A run's report as one HTML page that needs no other file and runs no script."""

import base64
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qmon.analysis.history.history import History
from qmon.analysis.summary_text import current_rows, outdated_advice_rows
from qmon.analysis.verdict import verdict_rows
from qmon.ipc import pictures
from qmon.model.summary import Summary
from qmon.model.timing.clock_time import format_moment
from qmon.model.units import counted, format_ns
from qmon.storage.files import replacing
from qmon.storage.pages import render_page

_PICTURED_EPISODES = 3
_PICTURED_COMMANDS = 150

Figure = tuple[str, pictures.View, tuple[int, int] | None]  # its heading, and what it shows


def _figures(history: History) -> Iterator[Figure]:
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
        title = f"{counted(episode.records, 'record')} lost at {format_moment(history.wall_time_s, at_ns / 1e9)}"
        yield title, "timeline", (max(0, at_ns - half_ns), max(at_ns + 1, min(now_ns, at_ns + half_ns)))
    if not history.setup:  # another program's work need not be spread evenly
        yield "The whole timeline", "timeline", None
    elif not worst:
        yield f"The last {format_ns(min(now_ns, 2 * half_ns))}", "timeline", (max(0, now_ns - 2 * half_ns), now_ns)


def _pictures(trace: Path, history: History) -> Iterator[tuple[str, str]]:
    """Each heading, and its PNG in Base64."""
    figures = list(_figures(history))
    with tempfile.TemporaryDirectory() as folder:
        shots = [pictures.Shot(f"{folder}/{at}.png", *figure[1:]) for at, figure in enumerate(figures)]
        if shots:
            pictures.draw_several(trace, shots)
        for (heading, _, _), shot in zip(figures, shots, strict=True):
            yield heading, base64.b64encode(Path(shot.file).read_bytes()).decode()


def _log(history: History) -> list[tuple[str, str]]:
    """The log entries and overruns, in time order."""
    entries = [(entry.time_ns, entry.text) for entry in history.log]
    for one in history.episodes.all:
        lost = f"Overrun: {counted(one.records, 'record')} lost in {format_ns(one.end_ns - one.start_ns)}."
        entries.append((one.start_ns, f"{lost} {one.explanation}"))
    entries.sort(key=lambda entry: entry[0])
    return [(format_moment(history.wall_time_s, time_ns / 1e9), text) for time_ns, text in entries]


def write_page(page: Path, trace: Path, history: History, summary: Summary) -> None:
    shots = list(_pictures(trace, history))
    text = render_page(
        "run.html",
        name=trace.name,
        verdict=verdict_rows(summary),
        trends=shots[:1] if history.setup else [],
        summary=current_rows(summary),
        pictures=shots[1:] if history.setup else shots,
        outdated=list(outdated_advice_rows(summary)),
        log=_log(history),
        settings=summary["settings"],
        code=history.setup and history.setup.plan.code,
    )
    with replacing(page) as scratch:
        scratch.write_text(text, "utf-8", "replace")
