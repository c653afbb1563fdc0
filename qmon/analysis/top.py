"""`top`: the device's commands by name, with the largest total time first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from qmon.analysis.history.history import History
from qmon.model.messages import Report
from qmon.model.summary import Summary, TopRow
from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import Stage, StageKind
from qmon.model.units import counted, format_ns

_SHOWN = 5
_LEAST_SHOWN_SHARE = 0.01
_MAX_NAME = 60
_MAX_READ_COMMANDS = 2_000_000


@dataclass(slots=True)
class Named:
    """The stages that share a name and a kind, with their sums."""

    name: str
    kind: StageKind
    stages: tuple[int, ...] = ()
    count: int = 0
    total_ns: int = 0
    estimated: int = 0


def by_name(stages: tuple[Stage, ...], times: StageTimes) -> list[Named]:
    """Largest total first."""
    found: dict[tuple[str, StageKind], Named] = {}
    columns = zip_longest(times.counts, times.totals_ns, times.estimated, fillvalue=0)
    for number, (stage, (count, total_ns, estimated)) in enumerate(zip(stages, columns, strict=False)):
        named = found.setdefault((stage.name, stage.kind), Named(stage.name, stage.kind))
        named.stages += (number,)
        named.count += count
        named.total_ns += total_ns
        named.estimated += estimated
    return sorted((one for one in found.values() if one.count > 0), key=lambda one: -one.total_ns)


def top_rows(stages: tuple[Stage, ...], times: StageTimes) -> list[TopRow]:
    named = by_name(stages, times)
    all_ns = max(1, sum(one.total_ns for one in named))
    rows = [
        TopRow(
            name=one.name,
            kind=one.kind,
            count=one.count,
            total_s=one.total_ns / 1e9,
            mean_s=one.total_ns / one.count / 1e9,
            share=one.total_ns / all_ns,
        )
        for one in named
    ]
    for one, row in zip(named, rows, strict=True):
        if one.estimated:
            row["estimated"] = True
    return rows


def times_between(history: History, start_ns: int, end_ns: int) -> StageTimes:
    """Of the commands that start in a window and whose rows are at hand."""
    table = history.detail.commands
    return StageTimes().including(table.rows[table.index(start_ns) : table.index(end_ns)])


def times_from_detail(pieces: Iterable[Report], commands: int) -> StageTimes:
    """For a recording without these totals. If it no longer has all of its `commands`, the rest are estimated."""
    times = StageTimes()
    for piece in pieces:
        times = times.including(piece.commands)
        if sum(times.counts) > _MAX_READ_COMMANDS:
            break
    if not 0 < sum(times.counts) < commands:
        return times
    factor = commands / sum(times.counts)
    return StageTimes(
        tuple(round(count * factor) for count in times.counts),
        tuple(round(total_ns * factor) for total_ns in times.totals_ns),
        tuple(round(count * factor) - count for count in times.counts),
    )


def top_words(summary: Summary) -> Iterator[tuple[str, str]]:
    """The first rows, each as a label and its text."""
    for rank, row in enumerate(summary["top"][:_SHOWN], 1):
        if row["share"] >= _LEAST_SHOWN_SHARE:
            label = " (estimated)" if row.get("estimated") else ""
            each = f"{counted(row['count'], 'command')}, {format_ns(row['mean_s'] * 1e9)} each"
            yield f"Top {rank}", f"{row['name'][:_MAX_NAME]}: {row['share']:.0%} of the device time, {each}{label}"
