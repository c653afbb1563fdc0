"""The scheduling thread's loop: advance the instrument, step the scheduler, and report in between."""

import os
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from time import perf_counter_ns, sleep

from qmon.engine.collector import Collector
from qmon.engine.producers.producer import Producer
from qmon.engine.readings import Readings
from qmon.engine.reconfigurer import Reconfigurer
from qmon.engine.reporter import REPORT_NS, Reporter
from qmon.engine.scheduler import Scheduler
from qmon.engine.waiting import yield_interpreter
from qmon.model.messages import Request
from qmon.model.trace import NONE, Activity

_STALL_NS = 1_000_000
_SLICE_NS = 15_000  # the time slice for reporting, after which the scheduler runs again
_LONGEST_SLICE_NS = 200_000
_SLICE_DIVISOR = 16  # after a slow scheduler step, the slice is that step's time divided by this
_LONGEST_SLEEP_NS = 1_000_000
_SHORTEST_SLEEP_NS = 20_000
_OVERSLEEP_NS = 80_000
_SPIN_BELOW_NS = 20_000_000  # spin if the deadline is shorter than this
_SPIN_ABOVE_CHAINS = 10  # or if more chains than this start between two reports


class Loop:
    """Drives one run on the scheduling thread. With nothing to do, it sleeps or spins until the next event."""

    def __init__(
        self,
        producer: Producer,
        scheduler: Scheduler,
        reconfigurer: Reconfigurer,
        readings: Readings,
        reporter: Reporter,
        collector: Collector,
    ) -> None:
        self._producer = producer
        self._scheduler = scheduler
        self._reconfigurer = reconfigurer
        self._readings = readings
        self._reporter = reporter
        self._collector = collector
        self._started = 0  # the number of chains that had started by the last report

    def run(self, requests: SimpleQueue[Request | None], obey: Callable[[Request | None, int], None]) -> None:
        """Returns once the source has ended and the ring has drained."""
        instrument = self._producer.instrument
        scheduler = self._scheduler
        reconfigurer = self._reconfigurer
        collector = self._collector
        advance = instrument.advance
        step = scheduler.step
        ring = instrument.ring
        epoch_ns = collector.epoch_ns
        readings = self._readings
        report_steps: Iterator[int] = self._reporter.steps()
        idle_due_ns = busy_due_ns = REPORT_NS  # when the next step of a report is due, if the host is idle or busy
        awake_ns = NONE
        spins = self._may_spin()
        while (early_ns := epoch_ns - perf_counter_ns()) > 0:
            sleep(max(0, early_ns - _LONGEST_SLEEP_NS) / 1e9)
        while True:
            now_ns = perf_counter_ns() - epoch_ns
            if awake_ns != NONE and now_ns - awake_ns > _STALL_NS:
                collector.span(Activity.STALL, awake_ns, now_ns)
            advance(now_ns)
            if not requests.empty():
                obey(requests.get(), now_ns)
            if reconfigurer.busy:
                reconfigurer.step(now_ns)
            if readings.waiting:
                readings.poll()
            awake_ns = NONE
            worked = step(now_ns)
            if now_ns >= (busy_due_ns if worked else idle_due_ns):
                start_ns = perf_counter_ns() - epoch_ns
                # Host work or blocking calls make passes rare. With a fixed slice, one report would take seconds.
                slice_ns = max(_SLICE_NS if spins else 8 * _SLICE_NS, (start_ns - now_ns) // _SLICE_DIVISOR)
                until_ns = epoch_ns + start_ns + slice_ns
                while not (report_ns := next(report_steps)) and perf_counter_ns() < until_ns:
                    pass
                end_ns = perf_counter_ns() - epoch_ns
                collector.span(Activity.REPORT, start_ns, end_ns)
                # Space out a report's steps, especially while records need the host, so that no backlog forms.
                step_ns = min(end_ns - start_ns, _LONGEST_SLICE_NS)
                idle_due_ns = report_ns or end_ns + 3 * step_ns * spins
                busy_due_ns = report_ns or end_ns + (12 if spins else 2) * step_ns
                if report_ns:
                    spins = self._may_spin()
            elif not worked:
                if not (scheduler.is_busy or ring.waiting or reconfigurer.busy) and instrument.exhausted(now_ns):
                    return
                awake_ns = now_ns
                if spins and not (reconfigurer.busy or scheduler.is_blocked):
                    yield_interpreter()
                elif sleep_ns := self._sleep_ns(now_ns):
                    awake_ns += sleep_ns
                    self._producer.doorbell.wait(sleep_ns)

    def _may_spin(self) -> bool:
        """Waking from a sleep can take a millisecond, but spinning starves a CPU device or a window in this process."""
        setup = self._scheduler.build.setup
        chains = self._scheduler.started - self._started
        self._started = self._scheduler.started
        spare_core = setup.device.kind != "CPU" and (os.cpu_count() or 1) >= 4 and setup.settings.engine != "thread"
        urgent = chains > _SPIN_ABOVE_CHAINS or (setup.rate is not None and (setup.deadline_ns or 0) < _SPIN_BELOW_NS)
        return spare_core and urgent and setup.settings.threads == "single"

    def _sleep_ns(self, now_ns: int) -> int:
        sleep_ns = _LONGEST_SLEEP_NS
        if chain := self._scheduler.waiting_for_device():
            # Poll a recently started chain more often, so that the delay stays a small share of its latency.
            age_ns = now_ns - max(chain.since_ns, self._collector.processed_at_ns)
            sleep_ns = min(sleep_ns, max(_SHORTEST_SLEEP_NS, age_ns // 16))
        elif self._producer.instrument.ring.waiting:  # waiting for a result block; file readers wake this thread
            sleep_ns //= 10
        return max(0, min(sleep_ns, self._producer.instrument.next_event_ns(now_ns) - now_ns - _OVERSLEEP_NS))
