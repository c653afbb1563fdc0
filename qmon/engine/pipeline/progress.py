"""Tells kernels with state each chain's record number and count, and whether a gap came before it."""

from collections.abc import Callable

from qmon.engine.pipeline.chain import Chain
from qmon.engine.pipeline.shared import SharedArrays, StateArray
from qmon.model.messages import RunEvent
from qmon.model.plan import AFTER_GAP, FIRST_RECORD, RECORDS
from qmon.model.processing import ResultsChanged, StateRestarted


class Progress:
    """The scheduler calls `place` for each such chain, in ring order, once the chain's records have arrived."""

    def __init__(self, announce: Callable[[RunEvent], None]) -> None:
        self._announce = announce
        self._state: dict[str, StateArray] = {}
        self._next_state = self._state
        self._reasons: list[str] = []
        self._next_record = 0
        self.is_expecting = False

    def expect(self, shared: SharedArrays, reason: str) -> None:
        """The next chain to start will use this state. A chain that is already armed keeps the old state."""
        self._next_state, self.is_expecting = shared.state, True
        self._reasons += [reason] if reason else []

    def switch(self, record: int) -> None:
        self._state, self.is_expecting = self._next_state, False
        if self._reasons:
            self._announce(ResultsChanged(record, "; ".join(self._reasons)))
            self._reasons.clear()

    def place(self, chain: Chain) -> None:
        block, seen = chain.block, {name: array.records for name, array in self._state.items()}
        follows_on = block.record == self._next_record and not block.after_gap
        after_gap = bool(block.count) and not follows_on and any(seen.values())
        values = {RECORDS: block.count, FIRST_RECORD: block.record, AFTER_GAP: after_gap}
        chain.workspace.set_progress(values, seen)
        if block.count:
            self._next_record = block.record + block.count
            for array in self._state.values():
                array.records += block.count
        if after_gap and chain.workspace.minds_gaps:
            self._announce(StateRestarted((block.record,)))
