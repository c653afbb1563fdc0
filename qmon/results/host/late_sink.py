"""A sink that cannot be made until the host stages have given the shapes of their results."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from qmon.model.messages import Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.processing import RunListener
from qmon.model.results.saving import AbandonResults, StartSaving, StopSaving
from qmon.results.saving.sink import SavingSink
from qmon.results.sink import Gate, Provenance, ResultBlock, Sink

OpenSaving = Callable[[Setup, Provenance], SavingSink]


def saving_sink(setup: Setup, provenance: Provenance, open_saving: OpenSaving) -> Sink:
    if setup.plan.host_stages:
        return LateSink(setup, provenance, open_saving)
    return open_saving(setup, provenance)


class LateSink(Sink, RunListener, Gate):
    """Files state their arrays first. So this opens the saving sink at the first result, and then catches it up.

    The opening runs on a thread, so that the ring does not wait for it.
    """

    holds_the_ring = True

    def __init__(self, setup: Setup, provenance: Provenance, open_saving: OpenSaving) -> None:
        self._setup = setup
        self._provenance = provenance
        self._open_saving = open_saving
        self._opening: Future[SavingSink] | None = None
        self._sink: SavingSink | None = None
        self._missed: deque[Callable[[SavingSink], object]] = deque()

    def _tell(self, call: Callable[[SavingSink], object]) -> None:
        self._missed.append(call)
        self._catch_up()

    def _catch_up(self) -> None:
        if self._sink is None and self._opening is not None and self._opening.done():
            self._sink = self._opening.result()
        while self._sink is not None and self._missed:
            self._missed.popleft()(self._sink)

    def _open(self) -> None:
        pool = ThreadPoolExecutor(1, "qmon late sink")
        self._opening = pool.submit(self._open_saving, self._setup, self._provenance)
        pool.shutdown(wait=False)

    @property
    def input_bytes(self) -> int:
        return self._setup.record_bytes if self._sink is None else self._sink.input_bytes

    def has_room(self, blocks: int) -> bool:
        return self._sink is None or not self._sink.holds_the_ring or self._sink.has_room(blocks)

    def put(self, result: ResultBlock) -> None:
        if self._opening is None:
            self._open()
        result.hold()
        self._tell(partial(_put_and_release, result))

    def describe(self, provenance: Provenance) -> None:
        if self._opening is None:
            self._provenance = provenance
        else:
            self._tell(lambda sink: sink.describe(provenance))

    def change(self, setup: Setup) -> None:
        if self._opening is not None:
            self._tell(lambda sink: sink.change(setup))
            return
        self._setup = setup
        if not setup.plan.host_stages:
            self._open()

    def hear(self, message: RunRequest | RunEvent) -> None:
        if isinstance(message, AbandonResults) and self._opening is None:
            self._open()
        if self._opening is not None or isinstance(message, StartSaving | StopSaving):
            self._tell(lambda sink: sink.hear(message))

    def check(self) -> None:
        self._catch_up()
        if self._sink is not None:
            self._sink.check()

    def add_to(self, report: Report) -> Report:
        return report if self._sink is None else self._sink.add_to(report)

    def close(self, totals: Totals) -> None:
        """If no result came, the output is written all the same, and lists every record as a gap."""
        if self._opening is None:
            self._open()
        assert self._opening is not None
        self._sink = self._opening.result()
        self._catch_up()
        self._sink.close(totals)


def _put_and_release(result: ResultBlock, sink: SavingSink) -> None:
    sink.put(result)
    result.release()
