"""What the engine does about 33 times a second: check for hangs, synchronise the clocks, and publish a report."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter_ns

from qmon.engine.collector import Collector
from qmon.engine.pipeline.hangs import Enqueued, explain_hang
from qmon.engine.producers.producer import Producer
from qmon.engine.scheduler import Scheduler
from qmon.engine.waiting import Watchdog
from qmon.model.messages import Message, Notice, Report, Totals
from qmon.model.notices import NoticeKind
from qmon.model.steps import Steps
from qmon.model.trace import NEVER
from qmon.results.sink import Sink
from qmon.sources.interface.source import LiveSource

REPORT_NS = 30_000_000


class Reporter:
    """Runs on the scheduling thread in short steps, so that reporting never delays a record for long."""

    def __init__(
        self,
        producer: Producer,
        scheduler: Scheduler,
        sinks: list[Sink],
        collector: Collector,
        send: Callable[[Message], None],
        publish: Callable[[Report], Steps[None]],
        review: Callable[[Report], None],
    ) -> None:
        self._producer = producer
        self._scheduler = scheduler
        self._sinks = sinks
        self._collector = collector
        self._send = send
        self._publish_report = publish
        self._review = review
        self._publishing: Iterator[None] = iter(())
        self._watchdog = Watchdog()
        self._quiet_ns = 0
        self._steady_ns = 0  # the latest report that no change was disturbing
        self._last = Report()

    def steps(self) -> Iterator[int]:
        """Yields 0 in the middle of a report, and after its last step the time at which the next report is due."""
        last_ns = 0
        while True:
            now_ns = perf_counter_ns() - self._collector.epoch_ns
            self._check_for_hangs(min(now_ns - last_ns, 3 * REPORT_NS))
            yield 0
            self._collector.clock.update()
            yield 0
            self._publishing = self._publish()
            for _ in self._publishing:
                yield 0
            last_ns = now_ns
            yield now_ns + REPORT_NS - now_ns % REPORT_NS

    def publish_the_rest(self) -> None:
        for _ in itertools.chain(self._publishing, self._publish(last=True)):
            pass

    def final_totals(self) -> Totals:
        """The totals with the sinks' latest figures. Nothing is in flight after `publish_the_rest`."""
        report = self._last
        for sink in self._sinks:
            report = sink.add_to(report)
        return report.totals

    def publish_again(self) -> None:
        """Publishes the final counts again, with the figures that the sinks have now that they are closed."""
        time_ns = self._last.time_ns
        for _ in self._send_with_sinks(Report(time_ns, time_ns, time_ns, self._last.totals)):
            pass

    def _send_with_sinks(self, report: Report) -> Steps[None]:
        self._last = report
        for sink in self._sinks:
            yield
            report = sink.add_to(report)
        news = self._scheduler.host_stages.news
        while news:  # a new shape of results must come before their previews
            self._send(news.pop(0))
        yield from self._publish_report(report)

    def _check_for_hangs(self, ran_ns: int) -> None:
        chain = self._scheduler.waiting_for_device()
        setup = self._scheduler.build.setup
        self._producer.watch(ran_ns, setup)
        for sink in self._sinks:
            sink.check()
        if (stuck_s := self._watchdog.pending_s(chain and chain.block, ran_ns)) > setup.patience_s:
            chains = [Enqueued(one.events, one.signals or ()) for one in self._scheduler.chains]
            raise explain_hang(setup, chains, stuck_s)

    def _publish(self, last: bool = False) -> Iterator[None]:
        scheduler = self._scheduler
        setup = scheduler.build.setup
        source = self._producer.source
        for notice in source.news():
            self._send(notice)
        settled_ns = now_ns = perf_counter_ns() - self._collector.epoch_ns
        if scheduler.chains and not last:
            settled_ns = min(now_ns, scheduler.chains[0].since_ns)
        used = None if last else self._oldest_used(now_ns)
        host_stages = scheduler.host_stages
        self._collector.spans.fromlist(host_stages.spans)
        host_stages.spans.clear()
        add_host_stages = host_stages.counts()
        report = yield from self._collector.report(now_ns, settled_ns, setup)
        yield
        totals = add_host_stages(self._producer.add_to(report.totals))
        if isinstance(source, LiveSource):
            totals = totals.with_losses(source.losses.copy())
        yield
        totals = replace(totals, stage_times=self._last.totals.stage_times.including(report.commands))
        if scheduler.disturbed_until_ns != NEVER:
            self._steady_ns = now_ns
        report = replace(report, totals=totals, oldest_used=used, changing_ns=now_ns - self._steady_ns)
        yield from self._send_with_sinks(report)
        if not last:
            self._report_silence(report, setup.period_ns)
            yield
            self._review(report)

    def _oldest_used(self, now_ns: int) -> float | None:
        chains = self._scheduler.chains
        waiting = self._producer.instrument.ring.waiting
        oldest = chains[0].block if chains else waiting[0] if waiting else None
        if oldest is None or oldest.deadline_ns <= 0 or oldest.begin_ns < self._scheduler.disturbed_until_ns:
            return None
        return max(0, now_ns - oldest.complete_ns) / oldest.deadline_ns

    def _report_silence(self, report: Report, period_ns: float) -> None:
        """Ignores the wait for the first record."""
        is_quiet = report.is_silence(period_ns) and report.totals.ledger.produced > 0
        if is_quiet and not self._quiet_ns:
            self._send(Notice.of(NoticeKind.QUIET))
        elif self._quiet_ns and not is_quiet:
            self._send(Notice.of(NoticeKind.BACK, quiet_ns=self._quiet_ns))
        self._quiet_ns = report.silent_ns * is_quiet
