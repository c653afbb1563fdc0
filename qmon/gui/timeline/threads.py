"""The timeline's host lanes: one for qmon's own runs, and one for each thread of another program."""

from qmon.analysis.history.history import History
from qmon.analysis.history.table import Where


class HostLanes:
    """A stage of another program belongs to one thread, so a row's stage gives its lane."""

    def __init__(self, history: History) -> None:
        self._threads = [traits.thread for traits in history.observed.program.stages] if history.observed else []
        self.blocking = history.observed.program.blocking_stages if history.observed else ()
        threads = sorted(set(self._threads))
        self.labels = {thread: f"Thread {thread}" for thread in threads}
        if len(threads) < 2:
            self._threads = []
            self.labels = {0: "Host"}

    def of(self, stage: int) -> int:
        return self._threads[stage] if 0 <= stage < len(self._threads) else min(self.labels)

    def blocking_in(self, lane: int) -> tuple[int, ...]:
        return tuple(stage for stage in self.blocking if self.of(stage) == lane)

    def rows_of(self, lane: int) -> Where:
        stages = tuple(stage for stage, thread in enumerate(self._threads) if thread == lane)
        return (("stage", stages),) if stages else ()
