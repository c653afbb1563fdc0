"""Records whose numbers the program has supplied."""

import numpy as np

from qmon.model.program.info import Acquisition
from qmon.model.trace import NEVER, NONE, Rows, join
from qmon.programs.cycles.tally import RECORD, SUMS, Tally

_QUIET_NS = 1_000_000_000  # an earlier record that gets no command for this long is complete
_MAX_OPEN = 4096


def _by_record(parts: Rows) -> Rows:
    parts = parts.take(np.argsort(parts["record"], kind="stable"))
    firsts = np.flatnonzero(np.diff(parts["record"], prepend=NONE))
    records: Rows = parts.take(firsts)
    for name, combine in (("called", np.minimum), ("end", np.maximum), *((name, np.add) for name in SUMS)):
        records[name] = combine.reduceat(parts[name], firsts)
    return records


class GivenRecords:
    """Gathers each record's commands, and tallies the record once no more are expected."""

    def __init__(self, acquisition: Acquisition | None) -> None:
        self.tally = Tally(acquisition)
        self._open = np.empty(0, RECORD)
        self._length = NEVER  # of a whole record, in commands

    def add(self, parts: Rows, until_ns: int) -> Rows:
        """Takes a RECORD row for each command. Returns FILL rows."""
        records = _by_record(join([self._open, parts[parts["record"] >= 0]]))
        later = np.arange(len(records))[::-1]  # how many records follow each
        quiet = (later > 0) & (records["end"] < until_ns - _QUIET_NS)
        over = quiet | (later > _MAX_OPEN) | (records["commands"] >= self._length) | (until_ns == NEVER)
        if quiet.any():
            self._length = int(records["commands"][quiet].max())
        self._open = records[~over]
        return self.tally.add(records[over])
