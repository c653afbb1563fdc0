"""A view of a recording: its summaries at once, its detail on demand, and more as the file grows."""

import heapq
import platform
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.detail import Detail
from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.history.log import Entry, ending_entry
from qmon.analysis.history.table import pick
from qmon.analysis.history.trends import Trends
from qmon.analysis.run_view import RunView
from qmon.analysis.summary import summarise
from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import Finished, Message, Note, Notice, Report, Totals
from qmon.model.results.saving import Saves
from qmon.model.summary import Summary
from qmon.model.trace import LOSS, NEVER, Outcome, Rows, join, lanes_of, merge_losses
from qmon.station.recorder import Findings
from qmon.storage.locks import is_locked
from qmon.storage.recording.format import DETAIL, Head
from qmon.storage.recording.reader import (
    FINDINGS,
    LOSSES,
    READ_TIMEOUT_S,
    TRENDS,
    Busy,
    Chunk,
    Damaged,
    RecordingReader,
)
from qmon.storage.recording.writer import append_note

MAX_WINDOW_ROWS = 1_000_000
_NEVER_CLOSED = (
    "The recording was never closed: its writer was killed, or lost its disk or power. "
    "Nothing is known after its end. Records that were in flight then may have been processed and saved."
)
_MAX_CHUNKS = 2000
_MAX_MARKS = 50_000
_POLL_S = 0.1
_PAINT_TIMEOUT_S = 0.02  # how long painting may wait for the writer's commit
_SILENT_S = 10
_MAX_DAMAGE = 20  # notices
_UNKNOWN_HEAD = Head(0.0, "unknown, as the file is damaged", NEVER, frozenset(), frozenset())
_ONLY_IN_TOTALS = ("commands", "queues_used", "lost_upstream", "packets", "holed_records", "padded_bytes", "held_s")


class Playback(RunView):
    """Reads a .qmon file into a history. Windows and commands call `pump` to follow it, and `need` for detail."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.path, self.history, self._clock = path, History(), clock
        self._findings, self._finished = Findings(), False
        self._revision: int | None = None
        self._seen = dict.fromkeys(("events", "ticks", "losses", "previews"), 0)  # the last id of each
        self._marks = np.empty(0, LOSS)
        self._loaded: dict[int, tuple[Chunk, list[int]]] = {}  # with the count of rows taken from each table
        self._window: tuple[int, int] | None = None  # the time window whose detail is fully loaded
        self._refused: tuple[int, int] | None = None  # a time window with too much detail to load
        self._new_messages: list[Message] = []
        self._broken: set[int] = set()  # chunks
        self.damage: list[str] = []  # a sentence for each part that could not be read
        self._has_totals = True
        self._open = self._following = True
        self._was_locked = is_locked(path)  # checked before each read, since a writer unlocks after its last commit
        self._reader = RecordingReader(path)
        try:
            with self._reader.reading():
                self._catch_up()
                self.focus_ns = self._reader.get("focus", tuple[int, int])
            self._report_damaged_parts()
        except QmonError:
            self.close()
            raise
        self._last_change_s, self._polled_s = min(self._head.written_s, clock()), 0.0
        self._notice_end()

    def pump(self, timeout_s: float = 0) -> list[Message]:
        end_s = time.monotonic() + timeout_s
        while True:
            if self._following and abs(self._clock() - self._polled_s) >= _POLL_S:
                self._poll()
            if self._new_messages or (left_s := end_s - time.monotonic()) <= 0:
                news, self._new_messages = self._new_messages, []
                return news
            time.sleep(min(left_s, _POLL_S))

    def _poll(self) -> None:
        self._polled_s, self._was_locked = self._clock(), is_locked(self.path)
        try:
            with self._reader.reading(_PAINT_TIMEOUT_S):
                if self._reader.revision() != self._revision:
                    self._new_messages += self._catch_up()
                    self._last_change_s = self._polled_s
                    self._report_damaged_parts()
        except Busy:
            return
        except BadInput as error:
            self._following = False
            self.history.finished = Finished(Ending.ERROR, error)
            self.history.log.append(Entry(self.history.now_ns, "error", str(error)))
            self._new_messages.append(self.history.finished)
        self._new_messages += self._notice_end()

    def _notice_end(self) -> list[Message]:
        """Detects the recording's end. The run may have gone on or drained after it, so nothing counts as aborted."""
        history, silent = self.history, self._clock() - self._last_change_s > _SILENT_S
        writer_died = self._head.locked_on == platform.node() and not self._was_locked
        if history.finished or not (why := self._head.closed or ((silent or writer_died) and Ending.NEVER_CLOSED)):
            return []
        history.finished = Finished.named(why)
        history.log.append(ending_entry(history.now_ns, history.finished))
        return [history.finished]

    def _catch_up(self) -> list[Message]:
        reader, history = self._reader, self.history
        self._revision = reader.revision()
        head, report = reader.get("head", Head), reader.get("totals", Report)
        self._head: Head = head or _UNKNOWN_HEAD
        self._following = self._head.closed is None
        if history.finished and not self._finished:  # the writer was only slow
            history.finished = None
            history.log = deque((entry for entry in history.log if entry.kind != "end"), history.log.maxlen)
        news: list[Message] = []
        for number, time_ns, event in reader.events(self._seen["events"]):
            self._seen["events"] = number
            history.report = Report(time_ns=time_ns)
            history.add(event)
            history.account = history.account.unacknowledged()  # whoever opens a recording has not seen its losses
            news.append(event)
            self._finished |= isinstance(event, Finished)
        self._read_series()
        self._has_totals = report is not None
        no_counts = report is None and (head is None or TRENDS in reader.damage or LOSSES in reader.damage)
        if reader.damage and (no_counts or not (history.setup or history.observed)):
            raise ValueError(next(iter(reader.damage.values())))
        history.report = report = report or _report_from(history.trends.rows[-1], self._marks)
        history.account = history.account.after_report(report)
        if self._finished:
            history.close_totals()
        history.recent.add(report, history.period_ns)
        self._apply(reader.get("findings", Findings))
        if overlap := reader.get("overlap", tuple[int, int]):
            history.busy_ns, history.overlapped_ns = overlap
        self._stale = True  # the loaded window may have more rows now
        self._describe_detail()
        return [*news, report]

    def _read_series(self) -> None:
        reader, history, seen = self._reader, self.history, self._seen
        if seen["ticks"] and reader.was_rewritten(seen["ticks"]):
            history.trends = Trends()
        for number, rows in reader.series("ticks", seen["ticks"]):
            seen["ticks"] = number
            history.trends.add(rows)
        marks = [self._marks[:0] if seen["losses"] and reader.was_rewritten(seen["losses"]) else self._marks]
        for number, rows in reader.series("losses", seen["losses"]):
            seen["losses"] = number
            marks.append(rows)
        self._marks = merge_losses(join(marks), _MAX_MARKS)
        for number, preview in reader.previews(seen["previews"]):
            seen["previews"] = number
            if history.setup:
                history.signal.add([preview], history.setup)

    def _apply(self, findings: Findings | None) -> None:
        history, episodes = self.history, Episodes()
        self._findings = findings = findings or Findings()
        episodes.all = list(findings.episodes)
        if findings.time_ns < history.now_ns:  # the analysis had not seen the last losses when these were written
            seen_ns = episodes.all[-1].end_ns if episodes.all else -NEVER
            episodes.add(pick(self._marks, self._marks["start"] >= seen_ns), history.period_ns)
        episodes.marks, history.episodes = self._marks, episodes
        history.busy_ns, history.overlapped_ns = findings.busy_ns, findings.overlapped_ns
        history.silences = findings.silences
        history.latest[Saves] = findings.saves or Saves()
        others = [entry for entry in history.log if entry.kind != "upstream"]
        history.log = deque(heapq.merge(findings.upstream, others, key=lambda one: one.time_ns), history.log.maxlen)

    def need(self, start_ns: int, end_ns: int) -> None:
        start_ns, end_ns = max(0, int(start_ns)), min(int(end_ns), self.history.now_ns)
        if not self._open or start_ns > end_ns:
            return
        if self._window and not self._stale and self._window[0] <= start_ns and end_ns <= self._window[1]:
            return
        if self._refused and start_ns <= self._refused[0] and self._refused[1] <= end_ns:
            return
        try:
            self._load(start_ns, end_ns)
        except Busy:
            pass  # the next frame asks again
        except BadInput as error:
            self._refused = start_ns, end_ns
            self._report_damage(f"Some detail is missing. {error}")

    def _report_damaged_parts(self) -> None:
        for part in self._reader.damage:
            self._report_damage(f"{self.path.name} is damaged, and has lost {part}.")
        if not self._has_totals:
            self._report_damage("The counts of records come from the trends and the list of overruns.")

    def _report_damage(self, text: str) -> None:
        if len(self.damage) == _MAX_DAMAGE:
            text = f"More of {self.path.name} is damaged."
        if text not in self.damage and len(self.damage) <= _MAX_DAMAGE:
            self.damage.append(text)
            self.history.add(notice := Notice(text))
            self._new_messages.append(notice)

    def _chunks(self, start_ns: int, end_ns: int, most: int, timeout_s: float) -> list[Chunk]:
        """The chunks in a window, except those written since the last poll, whose stages may be unknown."""
        with self._reader.reading(timeout_s):
            return [one for one in self._reader.chunks(start_ns, end_ns, most) if one.id <= self._head.last_chunk]

    def _read(self, chunk: Chunk, timeout_s: float) -> list[Rows] | None:
        """None if the chunk is damaged, or has been discarded since it was listed."""
        if chunk.id in self._broken:
            return None
        try:
            with self._reader.reading(timeout_s):
                return self._reader.detail(chunk)
        except Damaged:
            self._broken.add(chunk.id)
            stretch = f"{chunk.since_ns / 1e9:.3f} s to {chunk.until_ns / 1e9:.3f} s"
            self._report_damage(f"{self.path.name} is damaged, and has lost the detail from {stretch}.")
            return None

    def _known(self, commands: Rows) -> bool:
        observed, stage, queue = self.history.observed, commands["stage"], commands["queue"]
        known = (stage >= 0) & (stage < len(self.history.stages)) & (queue >= 0)
        return bool((known & (queue < len(observed.queues)) if observed else known).all())

    def _load(self, start_ns: int, end_ns: int) -> None:
        timeout_s = _PAINT_TIMEOUT_S if self._window else READ_TIMEOUT_S
        # The margin avoids a read for each step of a pan, and includes earlier rows that explain the first ones.
        for margin_ns in (max((end_ns - start_ns) // 2, round(4 * self.history.period_ns)), 0):
            window = max(0, start_ns - margin_ns), end_ns + margin_ns
            chunks = self._chunks(*window, _MAX_CHUNKS + 1, timeout_s)
            if len(chunks) <= _MAX_CHUNKS and sum(chunk.row_count for chunk in chunks) <= MAX_WINDOW_ROWS:
                break
        else:
            self._refused = self.history.detail.too_full_ns = start_ns, end_ns
            return
        together = {number: chunk for number, (chunk, _) in self._loaded.items()} | {one.id: one for one in chunks}
        if sum(chunk.row_count for chunk in together.values()) > MAX_WINDOW_ROWS * 1.25:
            self.history.detail, self._loaded, self._window = Detail(), {}, None
        pieces = [[np.empty(0, dtype) for dtype in DETAIL]]
        try:
            for chunk in chunks:
                known, taken = self._loaded.get(chunk.id, (None, [0] * len(DETAIL)))
                parts = None if chunk == known else self._read(chunk, timeout_s)
                if parts and self._known(parts[0]):  # a chunk that has grown begins with the rows that it had
                    pieces.append([rows[count:] for rows, count in zip(parts, taken, strict=True)])
                    self._loaded[chunk.id] = chunk, [len(rows) for rows in parts]
                    if self._head is _UNKNOWN_HEAD:
                        self.history.detail.lanes |= lanes_of(parts[0])
                        self.history.detail.activities.update(parts[2]["activity"].tolist())
            self._window, self._stale = window, False
        finally:
            for table, column in zip(self.history.detail.tables, zip(*pieces, strict=True), strict=True):
                table.add(join(list(column)))
            self._describe_detail()

    def _describe_detail(self) -> None:
        """Marks as missing all the time that the loaded chunks do not cover."""
        detail, now_ns = self.history.detail, self.history.now_ns
        detail.lanes |= self._head.lanes
        detail.activities |= self._head.activities
        chunks = sorted(chunk for chunk, _ in self._loaded.values())
        starts, ends = [0], []
        for chunk, following in zip(chunks, [*(one.since_ns for one in chunks[1:]), now_ns], strict=False):
            ends.append(chunk.since_ns)
            # A command that was still running at the end of a chunk is in the next one.
            starts.append(chunk.until_ns if following <= chunk.until_ns else max(chunk.since_ns, chunk.settled_ns))
        first, last = np.array(starts), np.array([*ends, now_ns])
        detail.missing = Track(first[first < last], last[first < last])

    def missing(self, start_ns: int, end_ns: int) -> Track:
        """The parts of a window that have no detail in the file. The history also counts unloaded parts as missing."""
        chunks = [one for one in self._chunks(start_ns, end_ns, -1, READ_TIMEOUT_S) if self._read(one, READ_TIMEOUT_S)]
        kept = Track(*np.array([(-1, 0), *((one.since_ns, one.until_ns) for one in chunks)], np.int64).T)
        # A command that was still running at the end of a chunk is in the next one.
        settled_ns = {one.until_ns: max(one.since_ns, one.settled_ns) for one in chunks if one.until_ns < end_ns}
        starts_ns = np.array([settled_ns.get(until_ns, until_ns) for until_ns in kept.ends.tolist()])
        return Track(starts_ns, np.append(kept.starts[1:], max(end_ns, int(starts_ns[-1]))))

    def detail(self, start_ns: int, end_ns: int) -> Iterator[Report]:
        for chunk in self._chunks(max(start_ns, -NEVER), min(end_ns, NEVER), -1, READ_TIMEOUT_S):
            if parts := self._read(chunk, READ_TIMEOUT_S):
                commands, fills, spans, losses = (
                    pick(rows, (rows["end"] >= start_ns) & (rows["start"] <= end_ns)) for rows in parts
                )
                if not self._known(commands):
                    commands = pick(commands, commands["stage"] < len(self.history.stages))
                yield Report(commands=commands, fills=fills, spans=spans, losses=losses)

    def note(self, text: str) -> Path:
        append_note(self.path, Note(self.history.now_ns, text))
        self._poll()
        return self.path

    @property
    def assessment(self) -> Assessment:
        return self._findings.current

    def summary(self) -> Summary:
        summary = summarise(self.history, self._findings.overall)
        if not self._has_totals:
            summary.update(cast(Summary, dict.fromkeys(_ONLY_IN_TOTALS)))
        if FINDINGS in self._reader.damage:
            summary["bottleneck"] = None
        damage = self.damage + [_NEVER_CLOSED] * (summary["ended"] == Ending.NEVER_CLOSED)
        if damage:
            summary["damage"] = damage
        return summary

    def close(self) -> None:
        self._open = self._following = False
        self._reader.close()


def _report_from(tick: Rows, losses: Rows) -> Report:
    """Rebuilds damaged totals from the last trend row and the list of overruns."""
    produced, processed, lost, time_ns = (int(tick[name]) for name in ("produced", "processed", "lost", "time"))
    dropped, overwritten = (
        int(losses["count"][losses["outcome"] == outcome].sum()) for outcome in (Outcome.DROPPED, Outcome.OVERWRITTEN)
    )
    ledger = Ledger(
        produced, processed, dropped, overwritten, lost - dropped - overwritten, produced - processed - lost
    )
    return Report(time_ns=time_ns, settled_ns=time_ns, totals=Totals(ledger))
