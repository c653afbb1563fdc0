"""What became of a run's records, and of its packets."""

from dataclasses import dataclass


@dataclass(slots=True)
class Ledger:
    """Counts of records."""

    produced: int = 0
    processed: int = 0
    dropped: int = 0
    overwritten: int = 0
    aborted: int = 0
    in_flight: int = 0

    @property
    def lost(self) -> int:
        return self.dropped + self.overwritten + self.aborted

    @property
    def balanced(self) -> bool:
        return self.produced == self.processed + self.lost + self.in_flight

    def abort(self) -> None:
        self.aborted += self.in_flight
        self.in_flight = 0


@dataclass(frozen=True, slots=True)
class PacketCounts:
    received: int = 0  # every received packet is either stored in a record or discarded
    discarded: int = 0
    socket_dropped: int | None = None  # by this host, because the socket's buffer was full
    unplaced: int = 0  # discarded packets whose samples are lost; excludes duplicates and packets from before the run

    @property
    def lost(self) -> int:
        """Packets lost on this host. `lost_upstream` may count the same packets."""
        return (self.socket_dropped or 0) + self.unplaced
