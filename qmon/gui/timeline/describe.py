"""The tooltip for whatever is under the pointer on the timeline."""

from typing import Any

import numpy as np
from PySide6.QtCore import QPointF

from qmon.analysis.caption import time_of_day
from qmon.analysis.explain.path import ACTIVITY_WORDS, with_host
from qmon.analysis.explain.waits import Cause
from qmon.gui.timeline.scene import Bar, Scene
from qmon.gui.timeline.words import UNTIMED, numbered
from qmon.model.program.info import StageTraits
from qmon.model.trace import CARD_STOPPED, NONE, Activity, Outcome
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns

_LANES = {
    "instrument": "When each record was being written, and which ones were lost.",
    "queue": "The commands of one queue, timed by the device's timestamps.",
    "idle": "When no command was running on the device, coloured by the cause.",
    "untimed": f"{UNTIMED} The counts, latency and headroom use the host's clock, and are still valid.",
    "host": "What the thread that feeds the device was doing.",
    "host stage": "The calls of one Python stage, with a level for each worker. Zoomed out, the share that is busy.",
    "buffer": "One buffer of the ring: being written, and then in use until its result is collected.",
    "ring": "The ring's {buffers:,} buffers, with the first at the top. Zoomed out, the share that is in use.",
}
_MAX_KEYS = 20


def describe(scene: Scene, point: QPointF) -> str:
    if point.y() > scene.area.bottom():
        keys = (key for group in scene.legend.values() for key in group[:_MAX_KEYS])
        return "\n".join(f"{key.name[:80]}: {key.meaning}" for key in keys)
    if point.y() < scene.area.top():
        return "Scroll to zoom, and drag to pan.\nClick a command to trace its record, or double-click to zoom in."
    if (lane := scene.lane_at(point.y())) is None or point.x() > scene.area.right():
        return ""
    if point.x() < scene.area.left() or lane.kind == "untimed":
        return _worded(scene, _LANES[lane.kind].format(buffers=scene.ring_size))
    bar, pixel = scene.bar_at(point), scene.pixel(point.x())
    if lane.kind == "instrument" and scene.silent[pixel] and (silences := scene.history.silences):
        start_ns, end_ns = next(span for span in silences.spans_ns if span[1] >= scene.edges_ns[pixel])
        return (
            f"The source sent nothing for {format_ns(end_ns - start_ns)} from {time_of_day(scene.history, start_ns)}."
        )
    if bar is None and lane.kind == "queue":  # a gap in a queue is explained where the whole device is idle
        bar = next(
            (one for one in scene.bars if one.kind == "idle" and one.rect.left() <= point.x() <= one.rect.right()), None
        )
    if bar is not None:
        return _DESCRIBERS[bar.kind](scene, bar)
    first_ns, last_ns = scene.edges_ns[max(0, pixel - 2)], scene.edges_ns[min(pixel + 3, len(scene.edges_ns) - 1)]
    marks = scene.marks[(scene.marks["end"] >= first_ns) & (scene.marks["start"] <= last_ns)]
    lines = [f"Overrun: {counted(int(marks['count'].sum()), 'record')} lost near here."] if len(marks) else []
    if scene.missing[pixel]:
        lines.append("No command detail is loaded here, but the counts are complete. In a recording, zoom in.")
    elif layers := scene.layers.get(lane):
        shares = ", ".join(f"{layer.name} {layer.shares[pixel]:.1%}" for layer in layers if layer.shares[pixel])
        width = format_ns(int(np.diff(scene.edges_ns)[pixel]))
        lines.append(f"{lane.label}, in this {width}: {shares or 'nothing'}.\nZoom in to see single commands.")
    return "\n".join(lines)


def _worded(scene: Scene, text: str) -> str:
    observed = scene.history.observed
    return observed.program.in_own_words(text) if observed else text


def _records(row: Any) -> str:
    return numbered("Record", row["record"], row["count"])


def _traits(traits: StageTraits) -> list[str]:
    groups = f" in {counted(traits.work_groups, 'group')}" if traits.work_groups > 0 else ""
    lines = [counted(traits.work_items, "work item") + groups] if traits.work_items > 0 else []
    return lines + ["A blocking call"] * bool(traits.blocking) + ["Pageable memory"] * bool(traits.pageable)


def _command(scene: Scene, bar: Bar) -> str:
    row, history = bar.row, scene.history
    length_ns, nbytes = int(row["end"] - row["start"]), int(row["bytes"])
    count, setup = scene.records_of(bar.command), history.setup_at(int(row["start"]))
    counts = {"record": count, "buffer": count if setup and setup.chain_records else 1}
    place = [history.queue_name(row["queue"])]
    place += (numbered(name, row[name], counts[name]) for name in counts if row[name] != NONE)
    lines = [
        history.stages[row["stage"]].name[:200],
        ", ".join(place),
        f"Ran for {format_ns(length_ns)} from {time_of_day(history, row['start'], 6)}",
    ]
    if count > 1:
        lines.append(f"Its chain carried {count:,} records")
    if history.observed:
        lines += (_worded(scene, line) for line in _traits(history.observed.program.stage(row["stage"])))
    if nbytes > 0:
        lines.append(f"{format_bytes(nbytes)} at {format_byte_rate(nbytes * 1e9 / max(1, length_ns))}")
    if row["call_start"] != NONE:
        function = scene.function_of(row["stage"]) or "The enqueue call"
        lines.append(f"{function} took {format_ns(row['call_end'] - row['call_start'])}")
    stamps = [f"{name} {format_ns(row['start'] - row[name])}" for name in ("queued", "submitted") if row[name] != NONE]
    if stamps:
        lines.append(f"It was {' and '.join(stamps)} before it started".capitalize())
    if history.observed and scene.piece and row["call_start"] != NONE:
        links = scene.piece.spans[scene.piece.spans["activity"] == Activity.LINK]
        if names := [history.stages[one].name[:60] for one in links["stage"][links["end"] == row["call_start"]][:8]]:
            lines.append(_worded(scene, "Its wait list: ") + ", ".join(names))
    if scene.waits and (waited_ns := int(row["start"] - scene.waits.edges[bar.command, 0])) > 0:
        cause = _worded(scene, scene.waits.main_cause(bar.command).sentence)
        lines.append(f"It waited {format_ns(waited_ns)}, mostly because {cause}.")
    return "\n".join(lines)


def _fill(scene: Scene, bar: Bar) -> str:
    row = bar.row
    text = f"{_records(row)} in {numbered('buffer', row['buffer'], scene.buffers_of(row))}"
    text += f": {Outcome(row['outcome']).name.lower()}"
    if row["count"] > 1:
        text += f"\nOne chain of {row['count']:,} records"
    text += f"\nWritten in {format_ns(row['complete'] - row['start'])}, "
    text += f"and released {format_ns(row['end'] - row['complete'])} later"
    return text + ("" if row["deadline"] == NONE else f"\nDeadline {format_ns(row['deadline'])}")


def _loss(scene: Scene, bar: Bar) -> str:
    row = bar.row
    if row["record"] == NONE:
        return f"Overrun: {counted(int(row['count']), 'record')} lost."
    text = f"{_records(row)}: {Outcome(row['outcome']).name.lower()}."
    if row["holder"] == CARD_STOPPED:
        return f"{text}\nThe card was stopped for a change of settings."
    return text + ("" if row["holder"] == NONE else f"\nBuffer {row['buffer']} still held record {row['holder']:,}.")


def _span(scene: Scene, bar: Bar) -> str:
    row, activity = bar.row, Activity(bar.row["activity"])
    if activity == Activity.HOST_STAGE:
        stage = scene.host_stages[row["stage"]]
        took = format_ns(row["end"] - row["start"])
        return f"{stage.title}\nWorker {row['queue']} took {took}, from record {row['record']:,} on."
    if activity != Activity.SLEEP and (function := scene.function_of(row["stage"])):
        return f"The host was in {function} for {format_ns(row['end'] - row['start'])}."
    subject = {Activity.GATE: "A pre-armed chain", Activity.HELD: "The full ring"}.get(activity, "The host")
    record = "" if row["record"] == NONE else f" (record {row['record']:,})"
    return f"{subject} was {ACTIVITY_WORDS[activity]} for {format_ns(row['end'] - row['start'])}{record}."


def _idle(scene: Scene, bar: Bar) -> str:
    cause, start_ns, end_ns = Cause(bar.row["cause"]), int(bar.row["start"]), int(bar.row["end"])
    text = f"The device was idle for {format_ns(end_ns - start_ns)}: {_worded(scene, cause.sentence)}"
    if scene.piece and cause in (Cause.NOT_ENQUEUED, Cause.HOST_BLOCKED, Cause.NO_BUFFER):
        text = with_host(text, scene.piece, start_ns, end_ns)
    return f"{text}."


_DESCRIBERS = {"command": _command, "call": _command, "fill": _fill, "loss": _loss, "span": _span, "idle": _idle}
