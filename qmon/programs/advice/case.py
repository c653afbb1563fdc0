"""A sampled loop with its replays, on which advice for another program rests."""

from collections import Counter
from collections.abc import Callable, Iterable
from statistics import median

import numpy as np

from qmon.model.timing.overlap import busy_and_overlapped_ns
from qmon.model.units import format_byte_rate, format_rate
from qmon.programs.advice.loop import Call, Loop, Periods
from qmon.programs.advice.replay import SMALL_BYTES, LoopChange, is_pageable, replay

WORTHWHILE = 1.15
_IN_EVERY_PART = 1.07
_USUAL_LINK_BYTES_PER_S = 24e9  # PCIe 4.0 with 16 lanes
_MAX_NAME = 60


def most(
    calls: Iterable[Call], length_ns: Callable[[Call], float], name: Callable[[Call], str]
) -> tuple[str, list[Call]]:
    """The name that takes the most time, and its calls."""
    calls = list(calls)
    totals: Counter[str] = Counter()
    for call in calls:
        totals[name(call)] += round(length_ns(call))
    first = totals.most_common(1)[0][0]
    return first[:_MAX_NAME], [call for call in calls if name(call) == first]


def busy_ns(commands: Iterable[Call]) -> tuple[int, int]:
    """How long one or more of them ran, and two or more."""
    times_ns = np.array([(call.start_ns, call.end_ns) for call in commands], np.int64).reshape(-1, 2)
    return busy_and_overlapped_ns(*times_ns.T)


class Case:
    """`is_sampled` means that the loop ran faster than this whenever its commands were not being timed."""

    def __init__(self, loop: Loop, is_sampled: bool) -> None:
        self.loop = loop
        self.is_sampled = is_sampled
        lanes = {call.queue for call in loop.commands}
        self.queues = {lane for lane in lanes if loop.program.queue(lane).role != "graph branch"} or lanes
        self.words = loop.program.in_own_words
        self.pageable = [call for call in loop.commands if is_pageable(call)]
        large = [call for call in loop.commands if call.kind in ("upload", "download") and call.nbytes >= SMALL_BYTES]
        speeds = [1e9 * call.nbytes / max(1, call.run_ns) for call in large if call.traits.pageable is False]
        known = loop.program.pinned_bytes_per_s or (median(speeds) if speeds else None)
        self.link_bytes_per_s = known or _USUAL_LINK_BYTES_PER_S
        self.pinned = "pinned memory" if known else f"pinned memory, assumed to reach {format_byte_rate(24e9)},"
        self._periods_ns: dict[LoopChange, Periods] = {}
        pace = loop.program.pace
        self.real_ns = loop.period_ns
        if is_sampled and (per_s := pace.per_s(pace.records)):
            self.real_ns = min(self.real_ns, 1e9 / per_s)
        # A change must beat both the program and its model, or model error would be reported as a gain.
        self.present_ns = min(self.real_ns, self.period_ns(LoopChange()))
        # The replays leave out outliers and delays that nothing explains, and no change would cure those.
        self.irregular_ns = 0.0 if loop.keeps_pace else self.real_ns - self.present_ns

    def _replay(self, change: LoopChange) -> Periods:
        if change not in self._periods_ns:
            self._periods_ns[change] = replay(self.loop, change, self.link_bytes_per_s)
        return self._periods_ns[change]

    def period_ns(self, change: LoopChange) -> float:
        return float(self._replay(change)[0])

    def helps(self, change: LoopChange, beyond: LoopChange | None = None) -> bool:
        """Whether the gain is worth having, and shows all through the sample."""
        before_ns = self._replay(beyond or LoopChange())
        after_ns = self._replay(change)
        is_worthwhile = min(self.present_ns, before_ns[0]) > WORTHWHILE * after_ns[0]
        return bool(is_worthwhile and (before_ns > _IN_EVERY_PART * after_ns).all())

    def share(self, total_ns: float) -> str:
        return f"{self.loop.share_of_cycle(total_ns):.0%}"

    def each_cycle(self, count: int) -> str:
        return format_rate(count / self.loop.records)

    def busy_words(self) -> str:
        running_ns, overlapped_ns = busy_ns(self.loop.commands)
        overlap = overlapped_ns / max(1, running_ns)
        estimate = self.loop.program.estimated_busy(running_ns, sum(call.run_ns for call in self.loop.commands))
        busy = self.share(running_ns) if estimate is None else f"{estimate:.0%}"
        return f"The device is busy {busy} of the time, and commands overlap for {overlap:.0%} of the busy time."

    def place_words(self, calls: list[Call], opening: str = "It is called from") -> str:
        place = self.loop.place_of(calls)
        return f" {opening} {place}." if place else ""
