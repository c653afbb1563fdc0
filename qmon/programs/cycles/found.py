"""Records that qmon finds itself: each is one frame of one of the program's loops."""

import numpy as np

from qmon.model.program.info import Acquisition, ProgramLoop
from qmon.model.trace import FILL, NONE, Rows, Times, join
from qmon.programs.cycles.cycle import MIN_PHASE, Frames
from qmon.programs.cycles.search import Loop, Search
from qmon.programs.cycles.steps import STEP, Alphabet, Flags, ends_ns
from qmon.programs.cycles.tally import RECORD, Tally

OPEN_STEPS = 1 << 15
_KEPT_STEPS = 4096  # once a loop is known
_MAX_LOOPS = 16
_FEW_RECORDS = 8


def _resumes(steps: Rows, frames: Frames) -> Flags:
    """For each frame, whether the loop's threads were in another phase just before it."""
    is_own = frames.of_step != NONE
    is_their_thread = np.bincount(steps["thread"], is_own)[steps["thread"]] > 0
    others = np.cumsum(is_their_thread & ~is_own)[frames.begins]
    resumes: Flags = (np.diff(others, prepend=0) >= MIN_PHASE) | (steps["resumes"][frames.begins] > 0)
    return resumes


def _records(steps: Rows, frames: Frames) -> Rows:
    """A row for each frame, with the place of its last step in `record`."""
    records = np.empty(len(frames.begins), RECORD)
    records["called"] = steps["called"][frames.begins]
    for name, values in (("record", np.arange(len(steps))), ("end", ends_ns(steps))):
        greatest = np.zeros(len(records) + 1, np.int64)
        np.maximum.at(greatest, frames.of_step, values)
        records[name] = greatest[:-1]
    records["resumes"] = _resumes(steps, frames)
    records["commands"] = frames.sums()
    records["untimed"] = frames.sums(steps["end"] == NONE)
    for name in ("uploaded", "downloaded", "length"):
        records[name] = frames.sums(steps[name])
    return records


def _count(tally: Tally, records: Rows, wanted: Flags) -> Rows:
    counted = records.compress(wanted)
    counted["record"] = tally.records + np.arange(len(counted))
    return tally.add(counted)


def _runs_beside(one: Tally, other: Tally) -> bool:
    shared_ns = min(one.pace.until_ns, other.pace.until_ns) - max(one.start_ns, other.start_ns)
    return not one.threads & other.threads and 2 * shared_ns > one.pace.until_ns - one.start_ns


class FoundRecords:
    """Keeps the latest steps open, and reads them afresh each time that more arrive.

    So a loop that shows only after a while is still counted from its first frame, and the answer does not depend on
    how the commands were batched. Older frames are closed into their loop's tally, and that loop is then known.
    """

    def __init__(self, alphabet: Alphabet, acquisition: Acquisition | None, name: str | None) -> None:
        self._alphabet = alphabet
        self._acquisition = acquisition
        self._search = Search(alphabet, acquisition.period_ns if acquisition else 0, name)
        self._steps = np.empty(0, STEP)
        self._frames: dict[Loop, Frames] = {}
        self._records: dict[Loop, Rows] = {}  # one for each of those frames
        self._closed: dict[Loop, Tally] = {}
        self._tallies: dict[Loop, Tally] = {}  # with the open frames, and the main loop first
        self._next_record = 0
        self._device_ns = 0

    @property
    def tally(self) -> Tally:
        """Of the main loop."""
        return next(iter(self._tallies.values()), None) or Tally(None)

    @property
    def loops(self) -> tuple[ProgramLoop, ...]:
        return tuple(
            ProgramLoop(
                self._alphabet.name(loop.cycle.anchor.symbol),
                tuple(sorted(tally.threads)),
                tally.records,
                tally.device_ns,
                tally.start_ns,
                tally.pace,
                loop.is_chosen,
                tally.is_sampled,
            )
            for loop, tally in self._tallies.items()
        )

    def add(self, steps: Rows, wanted: int, has_ended: bool) -> tuple[Times, Flags, Rows]:
        """For the last `wanted` steps: their records, and whether they are in any loop. Also the new FILL rows."""
        held = wanted - len(steps)
        if len(self._steps) > max(OPEN_STEPS, held):
            self._close(len(self._steps) - max(_KEPT_STEPS if self._closed else OPEN_STEPS // 2, held))
        self._device_ns += int(steps["length"].sum())
        steps = self._steps = join([self._steps, steps])
        self._frames = self._search.loops(steps, list(self._closed), has_ended)
        self._records = {loop: _records(steps, frames) for loop, frames in self._frames.items()}
        tallies = dict(self._closed)
        whole_fills = {}
        for loop, frames in self._frames.items():
            tallies[loop] = tallies.get(loop, Tally(self._acquisition)).copy()
            tallies[loop].threads |= self._threads(frames)
            whole_fills[loop] = _count(tallies[loop], self._records[loop], frames.is_whole)
        self._rank(tallies)

        numbers = np.full(len(steps), NONE)
        is_in_loop = np.zeros(len(steps), bool)
        fills = [np.empty(0, FILL)]
        for loop in sorted(self._frames, key=lambda one: self._frames[one].begins[0]):
            frames = self._frames[loop]
            is_own = frames.of_step != NONE
            is_in_loop |= is_own
            if self._is_shown(loop):
                numbers[is_own] = self._number(frames)[frames.of_step[is_own]]
                fills.append(self._new_fills(loop, whole_fills[loop]))
        first = len(steps) - wanted
        return numbers[first:], is_in_loop[first:], join(fills)

    def _threads(self, frames: Frames) -> set[int]:
        return set(np.flatnonzero(np.bincount(self._steps["thread"][frames.of_step != NONE])).tolist())

    def _rank(self, tallies: dict[Loop, Tally]) -> None:
        """A few repetitions make a loop only if they are most of the program. Any set-up repeats some commands."""
        loops = [loop for loop in tallies if tallies[loop].records]
        loops.sort(key=lambda loop: (not loop.is_chosen, -tallies[loop].device_ns))
        self._tallies = {}
        for loop in loops:
            tally = tallies[loop]
            if loop.is_chosen or tally.records >= _FEW_RECORDS or 2 * tally.device_ns > self._device_ns:
                self._tallies[loop] = tally

    def _is_shown(self, loop: Loop) -> bool:
        """The timeline has one row of records, so of two loops that run at once only the heavier gets numbers."""
        for other, tally in self._tallies.items():
            if other == loop:
                return True
            if other.is_chosen or (loop in self._tallies and _runs_beside(self._tallies[loop], tally)):
                return False
        return False

    def _number(self, frames: Frames) -> Times:
        began = self._steps["began"]
        new = frames.begins[began[frames.begins] == NONE]
        began[new] = self._next_record + np.arange(len(new))
        self._next_record += len(new)
        numbers: Times = began[frames.begins]
        return numbers

    def _new_fills(self, loop: Loop, fills: Rows) -> Rows:
        """Of the FILL rows of the loop's whole and timed frames, those that have not been reported yet."""
        frames = self._frames[loop]
        begins = frames.begins[frames.is_whole & (self._records[loop]["untimed"] == 0)]
        fills["record"] = self._steps["began"][begins]
        is_new = self._steps["has_fill"][begins] == 0
        self._steps["has_fill"][begins] = True
        return fills.compress(is_new)

    def _close(self, count: int) -> None:
        """Forgets the first steps, and tallies for good the frames that lie among them."""
        kept = np.arange(len(self._steps)) >= count
        for loop, frames in self._frames.items():
            self._steps["resumes"][frames.begins] = self._records[loop]["resumes"]
            is_over = self._records[loop]["record"] < count
            if (is_over & frames.is_whole).any():
                tally = self._closed.setdefault(loop, Tally(self._acquisition))
                tally.threads |= self._threads(frames)
                _count(tally, self._records[loop], is_over & frames.is_whole)
            kept |= ~np.append(is_over, True)[frames.of_step]
        self._steps = self._steps.compress(kept)
        heaviest = sorted(self._closed, key=lambda loop: (not loop.is_chosen, -self._closed[loop].device_ns))
        self._closed = {loop: self._closed[loop] for loop in heaviest[:_MAX_LOOPS]}
