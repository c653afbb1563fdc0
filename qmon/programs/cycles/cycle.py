"""A loop's cycle, and cutting a program's commands into the frames that repeat it."""

from dataclasses import dataclass

import numpy as np

from qmon.model.trace import NONE, Rows, Times
from qmon.programs.cycles.steps import Flags

MIN_REPEATS = 3
MIN_PHASE = 16  # repetitions of other commands than usual, from which on they are a loop of their own
_MIXERS = np.random.default_rng(0).integers(1, 1 << 36, 1 << 14)


@dataclass(frozen=True, slots=True)
class Anchor:
    """A command that occurs once in each frame."""

    symbol: int
    size: int = NONE  # if only the commands of this size count
    after: int = NONE  # if only the first since a command with this symbol counts

    def places(self, steps: Rows) -> Times:
        wanted = steps["symbol"] == self.symbol
        if self.size != NONE:
            wanted &= steps["size"] == self.size
        found = np.flatnonzero(wanted)
        if self.after == NONE:
            return found
        passes = np.searchsorted(np.flatnonzero(steps["symbol"] == self.after), found)
        return found[np.diff(passes, prepend=NONE) > 0]


@dataclass(frozen=True, slots=True)
class Lanes:
    """Threads or queues that each run whole frames are lanes. Their frames may interleave in any way."""

    by_thread: bool = False
    by_queue: bool = False

    def of(self, steps: Rows) -> Times:
        lanes: Times = (steps["thread"] << 16) * self.by_thread + steps["queue"] * self.by_queue
        return lanes

    def order(self, steps: Rows) -> Times:
        """The order in which the steps of each lane stand together."""
        return np.argsort(self.of(steps), kind="stable")


@dataclass(frozen=True, slots=True)
class Frames:
    """The frames of one loop, in the order of their beginnings."""

    of_step: Times  # each step's frame, or NONE
    begins: Times  # each frame's first step
    is_whole: Flags  # the others may yet get more commands

    def only(self, kept: Flags) -> "Frames":
        numbers = np.append(np.where(kept, np.cumsum(kept) - 1, NONE), NONE)
        return Frames(numbers[self.of_step], self.begins[kept], self.is_whole[kept])

    def sums(self, values: Times | Flags | None = None) -> Times:
        return np.bincount(self.of_step + 1, values, len(self.begins) + 1)[1:].astype(np.int64)

    def signatures(self, steps: Rows) -> tuple[Times, Times]:
        """For each frame, a number that tells which symbols it has, and how many those are."""
        pairs = np.sort(((self.of_step + 1) << 14) + steps["symbol"])
        pairs = pairs[np.diff(pairs, prepend=NONE) > 0]
        sums = np.bincount(pairs >> 14, _MIXERS[pairs & 0x3FFF], len(self.begins) + 1)
        return sums[1:].astype(np.int64), np.bincount(pairs >> 14, minlength=len(self.begins) + 1)[1:]


def _has_a_phase(symbols: Times, size: int) -> bool:
    """Whether what follows a frame of this size repeats a command that the frame lacks, and so is another loop."""
    later = symbols[size:]
    return bool(np.bincount(later[~np.isin(later, symbols[:size])]).max(initial=0) >= MIN_PHASE)


@dataclass(frozen=True, slots=True)
class Cycle:
    """How to recognise the frames of one loop. A frame may vary in length, and may have extra commands."""

    anchor: Anchor
    lanes: Lanes
    opener: int  # a frame begins with the first of this symbol since the previous anchor
    lead: int  # but at most this many steps before its own
    closer: int  # the last frame ends with this symbol
    closers: int  # once it has this many of them
    longest: int  # of the ordinary frames, in steps
    signature: int = NONE  # of the usual frame; NONE if every anchor makes a frame

    def _begins(self, steps: Rows, has_ended: bool) -> tuple[Times, Flags, Flags]:
        """Where each frame begins, whether it is the last of its lane, and whether its anchor has come."""
        order = self.lanes.order(steps)
        lanes = self.lanes.of(steps)[order]
        is_anchor = np.zeros(len(steps), bool)
        if self.lanes.by_thread:
            is_anchor[self.anchor.places(steps.take(order))] = True
        else:
            is_anchor[self.anchor.places(steps)] = True
            is_anchor = is_anchor[order]
        anchors = np.flatnonzero(is_anchor)
        has_come = np.ones(len(anchors), bool)
        if not has_ended and self.opener != self.anchor.symbol:  # each lane's next anchor may be on its way
            lane_ends = np.unique(np.searchsorted(lanes, lanes[anchors], "right"))
            has_come = np.insert(has_come, np.searchsorted(anchors, lane_ends), False)
            anchors = np.insert(anchors, np.searchsorted(anchors, lane_ends), lane_ends)
        its_lanes = lanes[anchors - ~has_come]
        floors = np.maximum(np.searchsorted(lanes, its_lanes), anchors - self.lead)
        floors[1:] = np.maximum(floors[1:], (anchors + has_come)[:-1])
        openers = np.append(np.flatnonzero(steps["symbol"][order] == self.opener), len(steps))
        begins = np.minimum(openers[np.searchsorted(openers, floors)], anchors)
        real = has_come | (begins < anchors)
        is_last = np.diff(its_lanes[real], append=NONE) != 0
        begins = order[begins[real]]
        in_time = np.argsort(begins)
        return begins[in_time], is_last[in_time], has_come[real][in_time]

    def _attribute(self, steps: Rows, begins: Times) -> Times:
        """A step belongs to the frame that its lane began last, or else to the last that any lane began."""
        began = np.full(len(steps), NONE)
        began[begins] = np.arange(len(begins))
        frames = np.maximum.accumulate(began)
        for lanes in dict.fromkeys([Lanes(self.lanes.by_thread), self.lanes]):
            if lanes != Lanes():
                order = lanes.order(steps)
                offsets = lanes.of(steps)[order] << 32
                own = np.maximum.accumulate(offsets + began[order] + 1) - offsets - 1
                frames[order[own != NONE]] = own[own != NONE]
        return frames

    def _close(self, steps: Rows, frames: Frames, has_ended: bool) -> None:
        """Cuts what follows the loop from the frames that no other follows closely."""
        sizes = frames.sums()
        for frame in np.flatnonzero(~frames.is_whole | (sizes >= self.longest + MIN_PHASE)).tolist():
            own = np.flatnonzero(frames.of_step == frame)
            symbols = steps["symbol"][own[: self.longest]]
            closers = np.flatnonzero(symbols == self.closer)
            size = len(symbols)
            if len(closers) >= self.closers:
                size = int(max(closers[self.closers - 1], np.argmax(symbols == self.anchor.symbol))) + 1
            if frames.is_whole[frame] and len(own) <= self.reach and not _has_a_phase(steps["symbol"][own], size):
                continue
            frames.of_step[own[size:]] = NONE
            frames.is_whole[frame] = has_ended or len(closers) >= self.closers or size < len(own)

    @property
    def reach(self) -> int:
        """More steps than this between two frames are no extras, but another phase of the program."""
        return max(256, 4 * self.longest)

    def all_frames(self, steps: Rows, has_ended: bool) -> Frames:
        """One for each anchor."""
        begins, is_last, has_come = self._begins(steps, has_ended)
        frames = Frames(self._attribute(steps, begins), begins, ~is_last)
        self._close(steps, frames, has_ended)
        frames.is_whole[~has_come] = False
        return frames

    def frames(self, steps: Rows, has_ended: bool) -> Frames:
        """Leaves out what only looks like this loop: a warm-up, or an earlier or later loop with the same anchor."""
        frames = self.all_frames(steps, has_ended)
        if self.signature == NONE:
            return frames
        signatures, variety = frames.signatures(steps)
        usual = np.flatnonzero(signatures == self.signature)
        kept = np.zeros(len(signatures), bool)
        if len(usual) < min(2, frames.is_whole.sum()) or not len(usual):
            return frames.only(kept)
        kept[usual[0] : usual[-1] + 1] = True
        resembles = (2 * variety > variety[usual[0]]) & (steps["symbol"][frames.begins] == self.opener)
        resembles |= ~frames.is_whole
        least_phase = max(MIN_PHASE, 2 * np.diff(usual).max(initial=0))
        for edge in (slice(usual[0]), slice(usual[-1] + 1, None)):
            if len(kept[edge]) < least_phase:
                kept[edge] = resembles[edge]
        return frames.only(kept)
