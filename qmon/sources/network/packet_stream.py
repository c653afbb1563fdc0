"""What UDP and ZeroMQ share: every packet or message that is received is either stored or counted as discarded."""

from qmon.model.counts import PacketCounts
from qmon.model.source_kinds import SourceInfo
from qmon.model.units import counted
from qmon.sources.assembler import StreamAssembler


class PacketStream(StreamAssembler):
    can_be_held = False

    def __init__(self, info: SourceInfo) -> None:
        super().__init__(info)
        self.received = self._discarded = self._unplaced = 0
        self.socket_dropped: int | None = None
        self.is_refused = False
        self.type_is_assumed = False  # the user gave no dtype, so a sender that names another ends the run
        self.publish_counts()

    def discard(self, reason: str | None, count: int = 1, unplaced: bool = False) -> None:
        """`unplaced` says that their samples are lost, and that no other count shows it."""
        self._discarded += count
        self._unplaced += count * unplaced
        if reason:
            self.tell(reason)

    def discard_at_end(self, count: int) -> None:
        self.discard(f"The run ended with {counted(count, 'packet')} still waiting for earlier ones.", count)

    def discard_all(self) -> None:
        """Count every packet as discarded, because the stream was refused at its start."""
        self._discarded = self._unplaced = self.received
        self.is_refused = True

    def publish_counts(self) -> None:
        """Publish the counts as one immutable value, since another thread reads them."""
        self.packets = PacketCounts(self.received, self._discarded, self.socket_dropped, self._unplaced)
