"""Finding the loops in a stretch of a program's commands, the one with the most device time first."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from qmon.model.trace import NONE, Rows, Times
from qmon.programs.cycles.cycle import MIN_REPEATS, Anchor, Cycle, Frames, Lanes
from qmon.programs.cycles.levels import choose_anchor, places_by_symbol
from qmon.programs.cycles.steps import Alphabet, Flags

_MAX_SEARCHES = 6
_EXAMINED_FRAMES = 64


@dataclass(frozen=True, slots=True)
class Loop:
    """A cycle, and the threads that run it."""

    cycle: Cycle
    symbols: frozenset[int]  # any thread that uses these runs the loop
    helpers: frozenset[int]  # threads that do a part of each frame, such as its upload
    is_chosen: bool = False  # by the user

    def frames(self, steps: Rows, free: Flags, has_ended: bool) -> Frames:
        threads = _threads_using(self.symbols, steps, free) | self.helpers
        places = np.flatnonzero(free & np.isin(steps["thread"], list(threads)))
        frames = self.cycle.frames(steps.take(places), has_ended)
        of_step = np.full(len(steps), NONE)
        of_step[places] = frames.of_step
        return Frames(of_step, places[frames.begins], frames.is_whole)


def _threads_using(symbols: frozenset[int], steps: Rows, free: Flags) -> frozenset[int]:
    used = free & np.isin(steps["symbol"], list(symbols))
    pairs = np.flatnonzero(np.bincount(steps["thread"][used] << 14 | steps["symbol"][used]))
    counts = np.bincount(pairs >> 14)
    return frozenset(np.flatnonzero(counts >= 0.8 * len(symbols)).tolist())


def _usual_symbols(heavy: int, steps: Rows) -> frozenset[int]:
    """What the heavy command's busiest thread does about as often, in the same time."""
    launches = steps["symbol"] == heavy
    lead = np.bincount(steps["thread"][launches], steps["length"][launches] + 1).argmax()
    symbols = steps["symbol"][steps["thread"] == lead]
    places = np.flatnonzero(symbols == heavy)
    counts = np.bincount(symbols[places[0] : places[-1] + 1])
    return frozenset(np.flatnonzero(counts >= 0.8 * len(places)).tolist())


def _helpers(anchor: Anchor, own: Rows, others: Rows, alphabet: Alphabet) -> frozenset[int]:
    """Threads that keep step with the frames, and that use the loop's queues or do what it lacks."""
    times_ns = own["called"][anchor.places(own)]
    period_ns = np.ptp(times_ns) // max(1, len(times_ns) - 1)
    others = others.compress(
        (others["called"] >= times_ns.min() - period_ns) & (others["called"] <= times_ns.max() + period_ns)
    )
    own_kinds = {alphabet.kind(symbol) for symbol in places_by_symbol(own["symbol"])}
    slack = min(3, len(times_ns) // 3) + len(times_ns) // 50
    found = set()
    for thread in np.unique(others["thread"]).tolist():
        its_steps = others.compress(others["thread"] == thread)
        places = places_by_symbol(its_steps["symbol"])
        in_step = {symbol for symbol, its in places.items() if abs(len(its) - len(times_ns)) <= slack}
        shares_a_queue = np.isin(its_steps["queue"], own["queue"]).any()
        if in_step and (shares_a_queue or set(map(alphabet.kind, in_step)) - own_kinds):
            found.add(thread)
    return frozenset(found)


def _lanes(symbol: int, steps: Rows, by_thread: bool) -> Lanes:
    """Queues are lanes if the frames take turns on them, each running all of its frame's commands."""
    turns = np.bincount(steps["queue"][steps["symbol"] == symbol])
    queues = np.flatnonzero(4 * turns >= turns.max())
    if len(queues) < 2:
        return Lanes(by_thread)
    for places in places_by_symbol(steps["symbol"]).values():
        if len(places) >= 0.8 * turns[queues].min() and not np.isin(queues, steps["queue"][places]).all():
            return Lanes(by_thread)
    return Lanes(by_thread, by_queue=True)


def _opening(passes: list[Rows], before: Times, alphabet: Alphabet) -> int:
    """Where a frame begins in these equal passes, each of which runs from one anchor to the next, inclusive.

    It begins with its input, or else after the longest pause in which the device had nothing to do, or else as the
    first frame did. `before` are the symbols that precede the first anchor.
    """
    pauses_ns = np.median(
        [one["called"][1:] - np.maximum.accumulate(np.maximum(one["end"], one["returned"]))[:-1] for one in passes], 0
    )
    steps = passes[0][1:]
    is_upload = np.array([alphabet.kind(symbol) == "upload" for symbol in steps["symbol"].tolist()])
    largest = np.flatnonzero(steps["uploaded"] + is_upload == (steps["uploaded"] + is_upload).max())
    after_results = largest[np.cumsum(steps["downloaded"])[largest] > 0]
    upload = int(after_results[0] if len(after_results) else largest[-1])
    is_bulk = alphabet.is_bulk(int(steps["symbol"][upload]))
    length_ns = np.median([one["called"][-1] - one["called"][0] for one in passes])
    if is_upload.any() and (is_bulk or 2 * pauses_ns.max() < length_ns):
        while upload and is_upload[upload - 1]:
            upload -= 1
        return upload
    count = min(len(before), len(steps) - 1)
    is_same = before[::-1][:count] == steps["symbol"][::-1][1 : count + 1]
    first = len(steps) - 1 - int(np.argmin(np.append(is_same, False)))
    return int(pauses_ns.argmax()) if pauses_ns.max() > max(0, 2 * pauses_ns[first]) else first


def _is_orderly(passes: list[Rows]) -> bool:
    """False if most commands come at random: about as often as the anchor, but now in one pass and now not."""
    counts = Counter(symbol for one in passes for symbol in one["symbol"][1:].tolist())
    symbols = [set(one["symbol"][1:].tolist()) for one in passes]
    changes = Counter(symbol for one, other in pairwise(symbols) for symbol in one ^ other)
    erratic = [one for one in counts if 2 * counts[one] > len(passes) and changes[one] > max(2, 0.3 * len(passes))]
    return 2 * sum(counts[one] for one in erratic) <= counts.total()


def _usual(passes: list[Rows]) -> Times:
    """The symbols of a typical pass. A kernel's trial launches before a short loop may outnumber its frames."""
    lengths = Counter(map(len, passes))
    common = [length for length, count in lengths.items() if count >= max(2, len(passes) / 4)]
    length = max(common, key=lambda one: one * lengths[one], default=sorted(map(len, passes))[len(passes) // 2])
    alike = [one for one in passes if len(one) == length]
    symbols: Times = alike[len(alike) // 2]["symbol"]
    return symbols


def _shape(anchor: Anchor, lanes: Lanes, steps: Rows, alphabet: Alphabet, is_chosen: bool) -> Cycle | None:
    """Learns the cycle from passes between one anchor and the next."""
    steps = steps.take(lanes.order(steps))
    places = anchor.places(steps)
    if len(places) < MIN_REPEATS:
        return None
    firsts = np.flatnonzero(np.diff(lanes.of(steps)[places]) == 0)
    if not len(firsts):  # each frame has a thread or a queue of its own
        firsts = np.arange(len(places) - 1)
    firsts = firsts[np.unique(np.linspace(0, len(firsts) - 1, _EXAMINED_FRAMES).astype(int))]
    passes = [steps[places[at] : places[at + 1] + 1] for at in firsts]
    usual = _usual(passes)
    passes = [one for one in passes if len(one) <= 4 * len(usual) + 8]
    if not (is_chosen or _is_orderly(passes)):
        return None
    alike = [one for one in passes if np.array_equal(one["symbol"], usual)]
    begin = 1 + _opening(alike, steps["symbol"][: places[0]], alphabet)
    opener, closer = usual[[begin, begin - 1]].tolist()
    lead = len(usual) - 1 - begin
    if lead and opener not in usual[1:begin]:
        leads = np.array([len(one) - 2 - np.argmax(np.append(one["symbol"][1:-1] == opener, True)) for one in passes])
        if np.mean(leads == lead) < 0.8:
            lead = int(leads.max())
    closers = int(np.count_nonzero(usual[1:] == closer))
    return Cycle(anchor, lanes, opener, lead, closer, closers, max(map(len, passes)) - 1)


def _with_signature(cycle: Cycle, steps: Rows, has_ended: bool) -> Cycle:
    frames = cycle.all_frames(steps, has_ended)
    signatures, which, counts = np.unique(frames.signatures(steps)[0], return_inverse=True, return_counts=True)
    if counts.max() < MIN_REPEATS:
        return cycle
    device_ns = np.bincount(which, frames.sums(steps["length"]) + 1) * (counts >= MIN_REPEATS)
    return replace(cycle, signature=int(signatures[device_ns.argmax()]))


class Search:
    """Looks for loops for `Records`. `period_ns` is the instrument's or 0, and `name` the user's anchor."""

    def __init__(self, alphabet: Alphabet, period_ns: int, name: str | None) -> None:
        self._alphabet = alphabet
        self._period_ns = period_ns
        self._name = name
        self._earlier: set[Anchor] = set()

    def loops(self, steps: Rows, known: list[Loop], has_ended: bool) -> dict[Loop, Frames]:
        """The known loops take their frames first, and new ones are sought in what is left."""
        free = np.ones(len(steps), bool)
        found: dict[Loop, Frames] = {}

        def claim(loop: Loop, least: int) -> bool:
            frames = loop.frames(steps, free, has_ended)
            if len(frames.begins) < least or loop in found:
                return False
            found[loop] = frames
            free[frames.of_step != NONE] = False
            return True

        if self._name and not any(loop.is_chosen for loop in known):
            chosen = self._chosen(steps)
            known = [chosen, *known] if chosen else known
        for loop in known:
            claim(loop, 1)
        untried = np.ones(len(steps), bool)
        for _ in range(_MAX_SEARCHES):
            heavy = self._heaviest(steps.compress(free & untried))
            if heavy is None:
                break
            new = self._around(heavy, steps.compress(free), has_ended)
            if not (new and claim(new, MIN_REPEATS)):
                untried &= steps["symbol"] != heavy
        self._earlier = {
            loop.cycle.anchor for loop in found if self._alphabet.kind(loop.cycle.anchor.symbol) == "kernel"
        }
        return found

    def _heaviest(self, steps: Rows) -> int | None:
        """Of the symbols that recur. Any kernel comes before any transfer."""
        device_ns = np.bincount(steps["symbol"], steps["length"])
        recurring = np.flatnonzero(np.bincount(steps["symbol"]) >= MIN_REPEATS).tolist()
        return max(recurring, key=lambda one: (self._alphabet.kind(one) == "kernel", device_ns[one]), default=None)

    def _chosen(self, steps: Rows) -> Loop | None:
        counts = np.bincount(steps["symbol"])
        named = [one for one in np.flatnonzero(counts).tolist() if self._alphabet.name(one) == self._name]
        if not named:
            return None
        anchor = Anchor(max(named, key=lambda one: counts[one]))
        loop = self._loop(anchor, frozenset([anchor.symbol]), steps, is_chosen=True)
        bare = Cycle(anchor, Lanes(), anchor.symbol, 0, anchor.symbol, 1, 1)
        return loop[0] if loop else Loop(bare, frozenset([anchor.symbol]), frozenset(), is_chosen=True)

    def _around(self, heavy: int, steps: Rows, has_ended: bool) -> Loop | None:
        symbols = _usual_symbols(heavy, steps)
        own = steps.compress(_is_of(_threads_using(symbols, steps, np.ones(len(steps), bool)), steps))
        if np.count_nonzero(own["symbol"] == heavy) < MIN_REPEATS:
            return None
        own = own.take(_lanes(heavy, own, by_thread=True).order(own))
        anchor = choose_anchor(heavy, own, self._alphabet, self._period_ns, self._earlier)
        if (found := self._loop(anchor, symbols, steps, is_chosen=False)) is None:
            return None
        loop, own = found
        return replace(loop, cycle=_with_signature(loop.cycle, own, has_ended))

    def _loop(self, anchor: Anchor, symbols: frozenset[int], steps: Rows, is_chosen: bool) -> tuple[Loop, Rows] | None:
        """The loop, and the steps of its threads."""
        is_own = _is_of(_threads_using(symbols, steps, np.ones(len(steps), bool)), steps)
        helpers = _helpers(anchor, steps.compress(is_own), steps.compress(~is_own), self._alphabet)
        own = steps.compress(is_own | _is_of(helpers, steps))
        by_thread = not helpers and bool(np.ptp(own["thread"]))
        cycle = _shape(anchor, _lanes(anchor.symbol, own, by_thread), own, self._alphabet, is_chosen)
        return (Loop(cycle, symbols, helpers, is_chosen), own) if cycle else None


def _is_of(threads: frozenset[int], steps: Rows) -> Flags:
    return np.isin(steps["thread"], list(threads))
