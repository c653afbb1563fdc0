"""One process's entries as rows of a trace."""

from collections.abc import Iterator
from time import perf_counter_ns
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from qmon.model.program.calls import activity_of
from qmon.model.program.info import QueueTraits, Role, StageTraits
from qmon.model.trace import COMMAND, NEVER, NONE, SPAN, Activity, Rows, StageKind, Times, join, to_rows
from qmon.programs.watch.catalogue import Catalogue
from qmon.programs.watch.channel import (
    ENTRY,
    IS_BETWEEN,
    IS_BLOCKING,
    IS_COMMAND,
    IS_COUNTED,
    IS_DOWNLOAD,
    IS_KERNEL,
    IS_LINK,
    IS_PAGEABLE,
    IS_UNDESCRIBED,
    IS_UNSEEN,
    IS_UNTIMED,
    IS_UPLOAD,
    MAKES_GATE,
    OPENS_GATE,
    CallChannel,
)
from qmon.programs.watch.clock import FALSE_TIMESTAMP, HostClock, WatchedClock
from qmon.programs.watch.links import ORIGIN, Links
from qmon.programs.watch.names import kernel_name

_TRAITS = ("call", "kernel", "flags", "thread", "size", "groups")
_MIXERS = np.random.default_rng(0).integers(1, 1 << 62, len(_TRAITS)) | 1
_KINDS: dict[int, StageKind] = {IS_KERNEL: "kernel", IS_UPLOAD: "upload", IS_DOWNLOAD: "download"}
_LEAST_SLEEP_US = 100
_LONGEST_GAP_NS = 100_000_000  # the layer goes back to timing this soon after a program pauses


def _sleeps(entries: Rows, stages: Times) -> Rows:
    slept = entries["asleep_us"] >= _LEAST_SLEEP_US
    spans = np.full(np.count_nonzero(slept), NONE, SPAN)
    spans["activity"] = Activity.SLEEP
    spans["stage"] = stages[slept]
    spans["end"] = entries["call_start"][slept]
    spans["start"] = spans["end"] - 1000 * entries["asleep_us"][slept].astype(np.int64)
    return spans


class Process:
    """Converts one process's channel entries for the `Watcher`.

    Entries arrive as commands finish. They are kept until all earlier calls have arrived, so that wait lists resolve.
    """

    def __init__(self, channel: CallChannel, catalogue: Catalogue, epoch_ns: int) -> None:
        self.channel, self._catalogue, self._epoch_ns = channel, catalogue, epoch_ns
        self.id = channel.counter("process")
        self.queues: list[int] = []  # by lane
        self.untimed = self.unplaced = 0  # commands with no timestamps, and those past the limit of queues
        self.has_commands = False
        self._kept, self._links = np.empty(0, ENTRY), Links()
        self._counted_ns: int | None = None  # the last call, while the layer is only counting
        self.gaps_ns: list[tuple[int, int]] = []  # of the last `take`: when commands were counted but not timed
        self._devices: dict[int, tuple[str, WatchedClock]] = {}

    def read(self) -> int:
        """Reads new entries. Returns the time before which every call has now been reported, and can be taken."""
        entries, settled_ns = self.channel.read()
        now_ns = perf_counter_ns() - self._epoch_ns
        for name in ("call_start", "call_end"):
            entries[name] -= self._epoch_ns
        self._kept = join([self._kept, entries])
        for lane in self.channel.lanes[len(self.queues) : int(entries["lane"].max(initial=NONE)) + 1]:
            self._add_lane(lane)
        for clock, its in self._by_device(entries):
            if not clock.is_checked:
                clock.examine(entries.compress(its & (entries["flags"] & (IS_UNTIMED | IS_COUNTED) == 0)), now_ns)
        held_ns = (clock.held_from_ns(now_ns) for _, clock in self._devices.values())
        return min(NEVER, settled_ns - self._epoch_ns, *held_ns)

    def notices(self, ended: bool) -> list[str]:
        """What is unusual about the devices' timestamps."""
        notices = (clock.notice(name) for name, clock in self._devices.values() if ended or clock.is_checked)
        return list(filter(None, notices))

    def _by_device(self, entries: Rows) -> Iterator[tuple[WatchedClock, NDArray[np.bool_]]]:
        """Each device's clock, and which of the entries are its commands."""
        devices = self.channel.lanes["device"][entries["lane"]]
        for device, (_, clock) in self._devices.items():
            if (its := (devices == device) & (entries["flags"] & IS_COMMAND != 0)).any():
                yield clock, its

    def _add_lane(self, lane: np.void) -> None:
        if (device := int(lane["device"])) not in self._devices:
            name = lane["device_name"].decode(errors="replace").strip()
            alike = sum(other.partition(" #")[0] == name for other, _ in self._devices.values())
            clock = HostClock(self._epoch_ns) if lane["uses_host_clock"] else WatchedClock()
            self._devices[device] = f"{name} #{alike + 1}" if alike else name, clock
        role = get_args(Role)[lane["role"]]
        traits = bool(lane["out_of_order"]), int(lane["compute_units"]), bool(lane["is_cpu"]), role
        self.queues.append(self._catalogue.queue(QueueTraits(self._devices[device][0], *traits)))

    def take(self, until_ns: int) -> tuple[Rows, Rows]:
        """The commands and the spans of the calls that began before `until_ns`. A counted command has no times."""
        openings = self._kept.compress(self._kept["flags"] & OPENS_GATE != 0)
        due = self._kept["call_start"] < until_ns
        is_link = self._kept["flags"] & IS_LINK != 0
        waits = self._kept.compress(due & is_link)
        entries = self._kept.compress(due & ~is_link)
        self._kept = self._kept.compress(~due)

        queues, stages = np.array([*self.queues, NONE])[entries["lane"]], self._stages(entries)
        self.has_commands |= bool((entries["flags"] & (IS_COMMAND | IS_UNSEEN)).any())
        self._add_sites(entries, stages)
        timed = (entries["flags"] & IS_UNTIMED == 0) & (entries["start"] > FALSE_TIMESTAMP)
        timed &= entries["end"] >= entries["start"]
        has_row = timed | (entries["flags"] & IS_COUNTED != 0)
        for clock, its in self._by_device(entries):
            if clock.check.trusted:
                self.untimed += int(np.count_nonzero(its & ~has_row))
            else:
                has_row &= ~its
        self.unplaced += int(np.count_nonzero(has_row & (queues == NONE)))
        has_row &= queues != NONE
        commands = self._commands(entries.compress(has_row), queues[has_row], stages[has_row])
        is_between = entries["flags"] & IS_BETWEEN != 0
        self._find_gaps(commands, is_between[has_row], until_ns)

        has_event = entries["event"] != 0
        ends_ns = np.where(entries["flags"] & MAKES_GATE, NONE, entries["call_end"])
        ends_ns[has_row] = commands["end"]
        columns = entries["event"], entries["call_start"], np.where(has_row, queues, NONE), stages, ends_ns
        origins = to_rows(np.column_stack([column[has_event] for column in columns]), ORIGIN)
        links = self._links.spans(origins, waits, openings, until_ns)
        is_span = ~has_row & ~is_between
        spans = self._spans(entries.compress(is_span), queues[is_span], stages[is_span])
        return commands, join([spans, links, _sleeps(entries, stages)])

    def _add_sites(self, entries: Rows, stages: Times) -> None:
        for at in np.flatnonzero(entries["place"]).tolist():
            entry = entries[at]
            place = bytes(self.channel.places[entry["place"]])
            self._catalogue.sites.add(int(stages[at]), place, int(entry["call_start"]), int(entry["call_end"]))

    def _find_gaps(self, commands: Rows, is_between: NDArray[np.bool_], until_ns: int) -> None:
        """A gap lasts until the device starts the first command of the next timed stretch."""
        self.gaps_ns = []
        order = np.argsort(commands["call_start"], kind="stable")
        for run in np.split(order, np.flatnonzero(np.diff(is_between[order])) + 1) if len(order) else ():
            first = commands[run[0]]
            if self._counted_ns is not None:
                end_ns = int(first["call_start"] if is_between[run[0]] else first["start"])
                self.gaps_ns.append((self._counted_ns, min(end_ns, self._counted_ns + _LONGEST_GAP_NS)))
                self._counted_ns = None
            if is_between[run[0]]:
                self._counted_ns = int(commands["call_start"][run[-1]])
                self.gaps_ns.append((int(first["call_start"]), self._counted_ns))
        if self._counted_ns is not None:  # the device is still at work on what was only counted
            self.gaps_ns.append((self._counted_ns, min(self._counted_ns + _LONGEST_GAP_NS, until_ns)))

    def _stages(self, entries: Rows) -> Times:
        columns = np.array([entries[name] for name in _TRAITS], np.int64)
        columns[-2:, entries["flags"] & IS_KERNEL == 0] = NONE
        columns[_TRAITS.index("flags")] &= ~(IS_BETWEEN | IS_COUNTED | IS_UNDESCRIBED)
        _, firsts, alike = np.unique(_MIXERS @ columns, return_index=True, return_inverse=True)
        stages = np.empty(len(firsts), np.int64)
        for at in np.argsort(entries["call_start"][firsts]):
            call, kernel, flags, thread, items, groups = columns[:, firsts[at]].tolist()
            traits = StageTraits(
                self.channel.name(call),
                self._catalogue.thread(self.id, thread),
                bool(flags & IS_BLOCKING),
                bool(flags & IS_PAGEABLE),
                items,
                groups,
            )
            kind = _KINDS.get(flags & (IS_KERNEL | IS_UPLOAD | IS_DOWNLOAD), "other")
            stages[at] = self._catalogue.stage(self._command_name(kernel), kind, traits)
            if flags & IS_UNSEEN:
                self._catalogue.unseen[traits.call] = None
        return stages[alike]

    def _command_name(self, number: int) -> str:
        name = self.channel.name(number)
        return kernel_name(name) if self.channel.lanes["role"].any() else name

    def _commands(self, entries: Rows, queues: Times, stages: Times) -> Rows:
        commands = np.full(len(entries), NONE, COMMAND)
        commands["queue"], commands["stage"] = queues, stages
        commands["bytes"] = np.where(entries["flags"] & IS_KERNEL, NONE, entries["size"])
        commands["call_start"], commands["call_end"] = entries["call_start"], entries["call_end"]
        for clock, its in self._by_device(entries):
            its = its & (entries["flags"] & IS_COUNTED == 0)
            if not its.any():
                continue
            for name, times_ns in clock.to_host(entries.compress(its)).items():
                commands[name][its] = times_ns
        return commands

    def _spans(self, entries: Rows, queues: Times, stages: Times) -> Rows:
        spans = np.full(len(entries), NONE, SPAN)
        spans["queue"], spans["stage"] = queues, stages
        spans["start"], spans["end"] = entries["call_start"], entries["call_end"]
        for call in np.unique(entries["call"]).tolist():
            spans["activity"][entries["call"] == call] = activity_of(self.channel.name(call))
        return spans
