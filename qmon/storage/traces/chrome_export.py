"""A trace as Chrome trace JSON, for Perfetto. The arguments hold every field, so qmon can open it again."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import msgspec
import numpy as np

from qmon.model.messages import Report
from qmon.model.text import as_valid
from qmon.model.trace import HOST_LANE, NONE, Activity, Rows, Times
from qmon.storage.traces import cells
from qmon.storage.traces.exported import MISSING, OUTCOMES, About, span_keys, span_name

_DEVICE = 1
_HOST = 2
_RING = 3
_PROCESSES = {_DEVICE: "Device", _HOST: "Host", _RING: "Ring"}
_encode = msgspec.json.Encoder().encode

Lane = tuple[int, str]  # its process, and its name


@dataclass(frozen=True, slots=True)
class _Slices:
    """Slices of one category in one lane."""

    lane: Lane
    category: str
    names: cells.Part  # as JSON
    starts_ns: Times
    ends_ns: Times
    arguments: dict[str, Rows]


def _names(keys: Rows, name: Callable[[int], str]) -> cells.Cells:
    return cells.labels(keys, lambda key: _encode(name(key)))


def _of_rows(lane: Lane, category: str, names: cells.Cells, rows: Rows) -> _Slices:
    arguments = {name: rows[name].copy() for name in rows.dtype.names or () if name not in ("start", "end")}
    return _Slices(lane, category, names, rows["start"], rows["end"], arguments)


def _span_lanes(spans: Rows) -> Iterator[tuple[str, Rows]]:
    is_host = np.isin(spans["activity"], HOST_LANE)
    is_call = spans["activity"] == Activity.HOST_STAGE
    yield "Host", spans[is_host]
    yield "Waiting", spans[~is_host & ~is_call]
    calls = spans[is_call]
    for stage, worker in np.unique(calls[["stage", "queue"]]).tolist():
        yield f"Host stage {stage}, worker {worker}", calls[(calls["stage"] == stage) & (calls["queue"] == worker)]


def _slices(report: Report, about: About) -> Iterator[_Slices]:
    commands = report.commands
    for queue in np.unique(commands["queue"]).tolist():
        rows = commands.compress(commands["queue"] == queue)
        names = _names(rows["stage"], lambda at: about.stages[at].name)
        yield _of_rows((_DEVICE, about.queues[queue]), "qmon.command", names, rows)
    calls = commands.compress((commands["call_start"] != NONE) & (commands["call_end"] != NONE))
    names = _names(calls["stage"], lambda at: f"enqueue {about.stages[at].name}")
    yield _Slices(
        (_HOST, "Host"), "qmon.call", names, calls["call_start"], calls["call_end"], {"record": calls["record"]}
    )
    for lane, rows in _span_lanes(report.spans):
        yield _of_rows((_HOST, lane), "qmon.span", _names(span_keys(rows), lambda key: span_name(about, key)), rows)
    for lane, category, rows in (("Buffers", "qmon.fill", report.fills), ("Overruns", "qmon.loss", report.losses)):
        yield _of_rows((_RING, lane), category, _names(rows["outcome"], OUTCOMES.__getitem__), rows)


class _Tracks:
    """Perfetto drops a slice that overlaps another on its track, so a lane has as many tracks as it needs."""

    def __init__(self) -> None:
        self._names: list[tuple[Lane, int]] = []  # with the track's number in the lane
        self._free: dict[Lane, list[tuple[int, int]]] = defaultdict(list)  # heaps of time and track

    def place(self, lane: Lane, starts_ns: Times, ends_ns: Times) -> Rows:
        """The track of each slice."""
        order = np.argsort(starts_ns, kind="stable")
        ends_ns = np.maximum(ends_ns, starts_ns + 1)
        free = self._free[lane]
        tracks = []
        for start_ns, end_ns in zip(starts_ns[order].tolist(), ends_ns[order].tolist(), strict=True):
            if free and free[0][0] <= start_ns:
                track = free[0][1]
                heapq.heapreplace(free, (end_ns, track))
            else:
                self._names.append((lane, len(free) + 1))
                track = len(_PROCESSES) + len(self._names)  # Perfetto takes tid == pid for a main thread
                heapq.heappush(free, (end_ns, track))
            tracks.append(track)
        placed = np.empty(len(order), np.int64)
        placed[order] = tracks
        return placed

    def labels(self) -> Iterator[dict[str, Any]]:
        for process, name in _PROCESSES.items():
            yield {"ph": "M", "name": "process_name", "pid": process, "tid": process, "args": {"name": name}}
        for track, ((process, lane), number) in enumerate(self._names, len(_PROCESSES) + 1):
            name = lane if number == 1 else f"{lane} ({number})"
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": name}}


def _arguments(slices: _Slices) -> Iterator[cells.Cells]:
    has_earlier = np.zeros(len(slices.starts_ns), bool)
    for name, values in slices.arguments.items():
        is_known = values != NONE
        yield cells.only(is_known & has_earlier, b",")
        yield cells.only(is_known, _encode(name) + b":", cells.numbers(values))
        has_earlier |= is_known


def _events(slices: _Slices, tracks: Rows) -> bytes:
    """Times are written from integers, since a float's rounding can make neighbours overlap."""
    parts: list[cells.Part] = [
        b'{"ph":"X","cat":%s,"name":' % _encode(slices.category),
        slices.names,
        b',"pid":%d,"tid":' % slices.lane[0],
        cells.numbers(tracks),
        b',"ts":',
        cells.thousandths(slices.starts_ns),
        b',"dur":',
        cells.thousandths(np.maximum(0, slices.ends_ns - slices.starts_ns)),
        b',"args":{',
        *_arguments(slices),
        b"}},\n",
    ]
    return cells.text(parts, len(tracks))


def _placed(groups: Iterable[_Slices], tracks: _Tracks) -> Iterator[bytes]:
    lanes = defaultdict(list)
    for group in groups:
        if len(group.starts_ns):  # Perfetto drops negative times, and a device timestamp can be just before 0
            lanes[group.lane].append(replace(group, starts_ns=np.maximum(0, group.starts_ns)))
    for lane, together in lanes.items():
        starts_ns = np.concatenate([group.starts_ns for group in together])
        ends_ns = np.concatenate([group.ends_ns for group in together])
        edges = np.cumsum([len(group.starts_ns) for group in together])[:-1]
        yield from map(_events, together, np.split(tracks.place(lane, starts_ns, ends_ns), edges))


def write_chrome(file: BinaryIO, reports: Iterable[Report], about: About) -> None:
    log = tuple((time_ns, kind, as_valid(text)) for time_ns, kind, text in about.log)
    about = replace(about, title=as_valid(about.title), log=log)
    tracks = _Tracks()
    file.write(b'{"traceEvents":[\n')
    starts_ns, ends_ns = np.array(about.missing, np.int64).reshape(-1, 2).T
    missing = _Slices((_DEVICE, "No detail"), "qmon.missing", _encode(MISSING), starts_ns, ends_ns, {})
    file.writelines(_placed([missing], tracks))
    for time_ns, kind, text in about.log:
        microseconds = msgspec.Raw(b"%d.%03d" % divmod(time_ns, 1000))
        event = {"ph": "i", "s": "p", "cat": f"qmon.{kind}", "name": text, "pid": _RING, "ts": microseconds}
        file.write(_encode(event) + b",\n")
    for report in reports:
        file.writelines(_placed(_slices(report, about), tracks))
    file.write(b",\n".join(map(_encode, tracks.labels())))
    file.write(b'\n],"displayTimeUnit":"ns","otherData":{"qmon":%s}}\n' % _encode(about))
