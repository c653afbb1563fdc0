"""Finds the first record of each script's reading: the first that begins after the script asked."""

from collections.abc import Callable
from time import perf_counter_ns

from qmon.engine.pipeline.tables import Edit
from qmon.engine.producers.producer import Producer
from qmon.engine.reconfigurer import Reconfigurer
from qmon.engine.scheduler import Scheduler
from qmon.model.messages import RunEvent
from qmon.model.results.reading import Read, ReadBegins
from qmon.model.steps import Steps


class Readings:
    """The loop calls `poll` after the instrument has advanced and before any chain starts, so no record slips by.

    A source may take long to tell, since a shared ring shows a claim only once its record is published. Other requests
    go ahead meanwhile.
    """

    def __init__(
        self,
        producer: Producer,
        scheduler: Scheduler,
        reconfigurer: Reconfigurer,
        tell_sinks: Callable[[RunEvent], None],
        epoch_ns: int,
    ) -> None:
        self._producer = producer
        self._scheduler = scheduler
        self._reconfigurer = reconfigurer
        self._tell_sinks = tell_sinks
        self._epoch_ns = epoch_ns
        self.waiting: list[tuple[Read, int]] = []  # with the time at which each asked

    def begin(self, read: Read) -> None:
        """At once, so that a slow change from another client costs the reading no record."""
        self.waiting.append((read, self._now_ns()))

    def begin_with_reset(self, read: Read, again: Callable[[Read], None]) -> Steps[None]:
        """A job for the reconfigurer. `again` queues the request once more."""
        yield from self._reconfigurer.edit(Edit(reset=True, is_quiet=True), self._await_fresh_chain(read, again))

    def poll(self) -> None:
        for read, asked_ns in list(self.waiting):
            if (record := self._producer.first_record_after(asked_ns)) is not None:
                self.waiting.remove((read, asked_ns))
                self._tell_sinks(ReadBegins(read, record))

    def forget(self, reader: str) -> list[Read]:
        """Returns the requests of a reader that has gone."""
        gone = [read for read, _ in self.waiting if read.reader == reader]
        self.waiting = [entry for entry in self.waiting if entry[0].reader != reader]
        return gone

    def _await_fresh_chain(self, read: Read, again: Callable[[Read], None]) -> Steps[None]:
        """Returns when the next chain will hold only fresh records. The state is reset in the same step."""
        asked_ns = self._now_ns()
        first = self._producer.first_record_after(asked_ns)
        while first is None or self._scheduler.next_record < first:
            if self._producer.instrument.exhausted(self._now_ns()):
                break
            if self._reconfigurer.has_queue and not self._producer.instrument.ring.ledger.in_flight:
                again(read)
                return
            yield
            if first is None:
                first = self._producer.first_record_after(asked_ns)
        self._tell_sinks(ReadBegins(read, self._scheduler.next_record))

    def _now_ns(self) -> int:
        return perf_counter_ns() - self._epoch_ns
