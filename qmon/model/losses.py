"""Every way in which a run can lose data.

The status, the exit status, acknowledgements, restarts, summaries, results files, alarms and metrics all iterate over
`LOSS_KINDS`. A new kind is one row here, and code that counts it in `Totals.losses` under the row's name.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from qmon.model.messages import Totals
from qmon.model.units import counted

Counts = Mapping[str, int]  # by the name of a kind


class Place(StrEnum):
    """Where data was lost. The values name the alarm that it raises, but aborted records raise `failure`."""

    RING = "overrun"
    UPSTREAM = "upstream"
    RESULTS = "failure"


@dataclass(frozen=True, slots=True)
class LossKind:
    name: str  # in the summary's `losses`, in results files and as the metric's label, so it never changes
    place: Place
    unit: str | None  # None for the source's own: a packet, a message or a heap
    sentence: str  # `{}` stands for the count with its unit
    label: str = ""  # of its row in a report; empty where another row has the count
    own_count: Callable[[Totals], int] | None = None  # for a count that has a field of its own

    def count(self, totals: Totals) -> int:
        return self.own_count(totals) if self.own_count else totals.losses.get(self.name, 0)

    def describe(self, count: int, source_unit: str) -> str:
        return self.sentence.format(counted(count, self.unit or source_unit))


ABORTED = LossKind("aborted", Place.RING, "record", "{} aborted.", own_count=lambda totals: totals.ledger.aborted)

# Where several kinds count the same data, the most specific comes first.
LOSS_KINDS = (
    LossKind("dropped", Place.RING, "record", "{} dropped.", own_count=lambda totals: totals.ledger.dropped),
    LossKind("overwritten", Place.RING, "record", "{} overwritten.", "", lambda totals: totals.ledger.overwritten),
    ABORTED,
    LossKind(
        "socket_dropped",
        Place.UPSTREAM,
        "packet",
        "{} lost because this computer's socket buffer was full.",
        own_count=lambda totals: (totals.packets and totals.packets.socket_dropped) or 0,
    ),
    LossKind(
        "upstream",
        Place.UPSTREAM,
        None,
        "{} lost before reaching qmon.",
        own_count=lambda totals: totals.lost_upstream or 0,
    ),
    LossKind(
        "unplaced",
        Place.UPSTREAM,
        "packet",
        "{} discarded: bad header or sequence number.",
        "Discarded",
        lambda totals: totals.packets.unplaced if totals.packets else 0,
    ),
    LossKind("abandoned", Place.UPSTREAM, "record", "Up to {} lost when the run before was killed.", "Abandoned"),
    LossKind("sender_reported", Place.UPSTREAM, "time", "The sender reported lost samples {}.", "Reported lost"),
    LossKind(
        "queue_overflow",
        Place.UPSTREAM,
        "time",
        "qmon's queue of messages was full {}, so an unknown number may be missing.",
        "Queue full",
    ),
    LossKind(
        "held",
        Place.UPSTREAM,
        "time",
        "qmon blocked a live sender {}, so an unknown number of samples may be missing.",
        "Sender blocked",
    ),
    LossKind(
        "holed",
        Place.UPSTREAM,
        "record",
        "The input has a gap in or just before {}, so data is missing.",
        "Incomplete",
        lambda totals: totals.holed,
    ),
    LossKind("host_stage", Place.RESULTS, "record", "A host stage gave no result for {}.", "Host stage"),
    LossKind(
        "unwritten",
        Place.RESULTS,
        "processed record",
        "The output file lacks {}.",
        "Unwritten",
        lambda totals: totals.unwritten if totals.is_final else 0,  # until then, they are on their way
    ),
    LossKind(
        "unsaved", Place.RESULTS, "processed record", "Saving skipped {}.", "Not saved", lambda totals: totals.unsaved
    ),
)


def count_losses(totals: Totals) -> dict[str, int]:
    """The count of every kind, zeros included."""
    return {kind.name: kind.count(totals) for kind in LOSS_KINDS}


def losses_since(counts: Counts, earlier: Counts, places: Iterable[Place] = Place) -> dict[LossKind, int]:
    """The kinds that have risen, and by how much."""
    wanted = set(places)
    rises = {kind: counts.get(kind.name, 0) - earlier.get(kind.name, 0) for kind in LOSS_KINDS if kind.place in wanted}
    return {kind: rise for kind, rise in rises.items() if rise > 0}


def describe_losses(rises: Mapping[LossKind, int], source_unit: str) -> str:
    return " ".join(kind.describe(count, source_unit) for kind, count in rises.items())
