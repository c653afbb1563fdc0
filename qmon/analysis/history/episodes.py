"""Groups overruns that are close in time into episodes."""

from dataclasses import dataclass

import numpy as np

from qmon.model.trace import LOSS, Rows, join, merge_losses

_MAX_EPISODES = 1000
_MAX_MARKS = 20_000
_QUIET_NS = 2e9
_QUIET_PERIODS = 5


@dataclass(slots=True)
class Episode:
    start_ns: int
    end_ns: int
    records: int
    buffer: int  # of the first overrun
    holder: int  # the record that was still in that buffer
    explanation: str = ""
    cause: str = ""  # in a few words, with which the explanation begins


class Episodes:
    def __init__(self) -> None:
        self.all: list[Episode] = []
        self.marks = np.empty(0, LOSS)  # every loss of the run; the closest are joined when there are too many

    @staticmethod
    def quiet_ns(period_ns: float) -> float:
        """The time without an overrun after which an episode has ended."""
        return max(_QUIET_NS, _QUIET_PERIODS * period_ns)

    def add(self, losses: Rows, period_ns: float) -> None:
        if not len(losses):
            return
        losses = losses[np.argsort(losses["start"], kind="stable")]
        self.marks = join([self.marks, losses])
        if len(self.marks) > _MAX_MARKS:
            self.marks = merge_losses(self.marks, _MAX_MARKS // 2)
        quiet_ns, reach = self.quiet_ns(period_ns), np.maximum.accumulate(losses["end"])
        for group in np.split(losses, np.flatnonzero(losses["start"][1:] - reach[:-1] > quiet_ns) + 1):
            start_ns, first = int(group["start"][0]), group[0]
            if not self.all or start_ns - self.all[-1].end_ns > quiet_ns:
                self.all.append(Episode(start_ns, start_ns, 0, int(first["buffer"]), int(first["holder"])))
            self.all[-1].end_ns = max(self.all[-1].end_ns, int(group["end"].max()))
            self.all[-1].records += int(group["count"].sum())
        while len(self.all) > _MAX_EPISODES:
            second = self.all.pop(1)
            self.all[0].end_ns, self.all[0].records = second.end_ns, self.all[0].records + second.records
