"""One run, from opening the device to the last report."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from time import perf_counter_ns, sleep

from qmon.engine.collector import Collector
from qmon.engine.feeds.card import CardFeed
from qmon.engine.feeds.feed import Feed, PatternFeed, ReplayFeed
from qmon.engine.feeds.live import StreamFeed
from qmon.engine.feeds.peer import NO_WAVEFORM, PeerFeed, PeerScheduler, SimulatedPeerFeed
from qmon.engine.feeds.peer_card import PeerCardFeed
from qmon.engine.opencl.clock import DeviceClock
from qmon.engine.opencl.devices import Device, hung
from qmon.engine.pipeline.builder import build, draft
from qmon.engine.reconfigurer import Reconfigurer
from qmon.engine.scheduler import Scheduler
from qmon.model.errors import BadInput
from qmon.model.messages import Change, Message, Notice, Request, Setup, Started, Stop
from qmon.model.settings import MAX_RATE, SOURCE_OPTIONS, Settings
from qmon.model.source import CardSource, Pattern, Replay, ResultWriter, Source, names_a_file
from qmon.model.stream import Stream
from qmon.model.trace import NONE, Activity
from qmon.model.units import format_ns

_REPORT_NS = 30_000_000
_LEAD_NS = 10_000_000
_STALL_NS = 1_000_000
_LONGEST_NAP_NS = 1_000_000
_SHORTEST_NAP_NS = 20_000
_OVERSLEEP_NS = 80_000
_SPIN_BELOW_NS = 20_000_000
_QUIET_NS = 2_000_000_000


@dataclass(frozen=True, slots=True)
class Wiring:
    """The engine's ties to the rest of qmon."""

    send: Callable[[Message], None]
    requests: SimpleQueue[Request | None]  # None ends the worker
    open_source: Callable[[Settings], Source]
    open_writer: Callable[[Setup, float], ResultWriter | None]


def _feed(device: Device, source: Source, settings: Settings) -> Feed:
    frame_bytes = source.info.format.frame_bytes
    if not (frames := source.info.record_frames or settings.record_size // frame_bytes):
        raise BadInput(
            f"A record of {settings.record_size} B cannot hold a frame of {frame_bytes} B. Raise record-size."
        )
    if isinstance(source, Pattern):
        return SimulatedPeerFeed(source, frames, device.queue()) if source.info.peer else PatternFeed(source, frames)
    if isinstance(source, CardSource):
        return PeerCardFeed(source, frames, device.cl) if source.info.peer else CardFeed(source, frames)
    if isinstance(source, Replay):
        return ReplayFeed(source, frames)
    assert isinstance(source, Stream)
    return StreamFeed(source, frames)


def _vet(feed: Feed, device: Device, wiring: Wiring, before: Settings, settings: Settings) -> None:
    """Raises what starting with these would, as far as can be told with no second use of a device or a stream."""
    differing, source = set(settings.differences(before)), feed.source
    if "device" in differing:
        return
    with ExitStack() as stack:
        if differing & SOURCE_OPTIONS - {"rate", "record_size"}:
            path = Path(settings.source).expanduser()
            if not names_a_file(settings.source) or (path.exists() and not path.is_file()):
                return
            source = stack.enter_context(closing(wiring.open_source(settings)))
        elif isinstance(source, CardSource):
            return
        draft(device, _feed(device, source, settings), settings)


class Run:
    """No cycle may lead to its memory: the collector would free that in the middle of a later run."""

    def __init__(self, device: Device, settings: Settings, wiring: Wiring) -> None:
        self._device, self._settings, self._wiring = device, settings, wiring
        self._stopped = self._ends_worker = False
        self._publishing: Iterator[None] = iter(())
        self._stuck: tuple[object, int] = (None, 0)
        self._quiet_ns = 0

    def go(self) -> str:
        """Returns why it ended. Whatever happens, the last report balances and everything is closed."""
        device, settings, send = self._device, self._settings, self._wiring.send
        with ExitStack() as stack:
            stack.callback(lambda: self._wiring.requests.put(None) if self._ends_worker else None)
            source = self._wiring.open_source(settings)
            stack.callback(source.close)
            feed = self._feed = _feed(device, source, settings)
            first = build(device, feed, draft(device, feed, settings))
            self._clock = DeviceClock(device)
            if writer := self._wiring.open_writer(first.setup, time.time()):
                stack.callback(lambda: writer.close(feed.instrument.ring.ledger.produced))
            # An instrument's clock starts only once the rest is set up, or that work would overrun a short ring.
            lead_ns = 0 if feed.has_thread else _LEAD_NS
            epoch_ns = self._epoch_ns = perf_counter_ns() + lead_ns
            send(Started(first.setup, time.time() + lead_ns / 1e9))
            for text in filter(None, (device.notice, *source.info.notices, NO_WAVEFORM if source.info.peer else None)):
                send(Notice(text))
            feed.start(first.setup, first.blocks, epoch_ns)
            stack.callback(setattr, feed.instrument, "error", None)  # its traceback leads back here
            self._collector = Collector(feed.instrument, self._clock, epoch_ns)
            if isinstance(feed, PeerFeed):
                self._scheduler: Scheduler = PeerScheduler(first, feed, self._collector, writer, epoch_ns)
            else:
                self._scheduler = Scheduler(first, feed, self._collector, writer, epoch_ns)
            self._changer = Reconfigurer(device, feed, self._scheduler, send, partial(_vet, feed, device, self._wiring))
            del first  # or its memory would outlive a change
            stack.callback(self._publish_the_rest)
            stack.callback(self._scheduler.close)
            stack.callback(feed.close)
            while (early_ns := epoch_ns - perf_counter_ns()) > 0:
                sleep(max(0, early_ns - _LONGEST_NAP_NS) / 1e9)
            self._loop()
            if feed.instrument.error is not None:  # raised in here, so that a failure in closing cannot hide it
                raise feed.instrument.error
        return self._why_ended()

    def _loop(self) -> None:
        instrument, scheduler = self._feed.instrument, self._scheduler
        changer, collector, chores = self._changer, self._collector, self._chores()
        advance, step, ring = instrument.advance, scheduler.step, instrument.ring
        epoch_ns, requests = self._epoch_ns, self._wiring.requests
        report_ns, awake_ns, spins = _REPORT_NS, NONE, self._may_spin()
        while True:
            now_ns = perf_counter_ns() - epoch_ns
            if awake_ns != NONE and now_ns - awake_ns > _STALL_NS:
                collector.span(Activity.STALL, awake_ns, now_ns)
            advance(now_ns)
            if not requests.empty():
                self._obey(requests.get(), now_ns)
            if changer.busy:
                changer.step(now_ns)
            awake_ns = NONE
            worked = step(now_ns)
            # A report waits a little for a moment when no record needs the host.
            if now_ns >= report_ns + (_REPORT_NS // 4 if worked else 0):
                start_ns = perf_counter_ns() - epoch_ns
                if report_ns := next(chores):
                    spins = self._may_spin()
                collector.span(Activity.REPORT, start_ns, perf_counter_ns() - epoch_ns)
            elif not worked:
                if not (scheduler.chains or ring.waiting or changer.busy) and instrument.exhausted(now_ns):
                    return
                awake_ns = now_ns
                if not spins or changer.busy:
                    awake_ns += (nap_ns := self._nap_ns(now_ns))
                    if nap_ns:
                        sleep(nap_ns / 1e9)

    def _may_spin(self) -> bool:
        """Waking from a sleep can take a millisecond, but spinning starves a CPU device and this process's threads."""
        setup = self._scheduler.build.setup
        settings = setup.settings
        alone = not (
            self._feed.has_thread or settings.output or settings.engine == "thread" or settings.threads != "single"
        )
        spare_core = setup.device.kind != "CPU" and (os.cpu_count() or 1) >= 4
        return alone and spare_core and (setup.deadline_ns or 0) < _SPIN_BELOW_NS

    def _nap_ns(self, now_ns: int) -> int:
        chain = self._scheduler.waiting_for_device()
        nap_ns = _LONGEST_NAP_NS // 4 if self._feed.has_thread else _LONGEST_NAP_NS
        if chain is not None:  # look often at a young chain, so that the delay stays a small share of its time
            age_ns = now_ns - max(chain.since_ns, self._collector.processed_at_ns)
            nap_ns = min(nap_ns, max(_SHORTEST_NAP_NS, age_ns // 16))
        return max(0, min(nap_ns, self._feed.instrument.next_event_ns(now_ns) - now_ns - _OVERSLEEP_NS))

    def _obey(self, request: Request | None, now_ns: int) -> None:
        if isinstance(request, Change) and not self._stopped:
            self._changer.request(request)
        elif request is None:  # meant for the worker, once this run has drained
            self._ends_worker = True
        elif isinstance(request, Stop):
            self._stopped = True
            self._feed.instrument.stop(now_ns)

    def _chores(self) -> Iterator[int]:
        """In short steps. Yields when the next one is due, which is 0 in the middle of a report."""
        last_ns = 0
        while True:
            now_ns = perf_counter_ns() - self._epoch_ns
            self._watch(now_ns - last_ns)
            self._clock.update()
            yield 0
            self._publishing = self._publish()
            for _ in self._publishing:
                yield 0
            last_ns = now_ns
            yield now_ns + _REPORT_NS - now_ns % _REPORT_NS

    def _publish_the_rest(self) -> None:
        for _ in itertools.chain(self._publishing, self._publish(last=True)):
            pass

    def _watch(self, since_last_ns: int) -> None:
        """Counts only the time for which this thread was running, so that a suspended engine blames no kernel."""
        chain, setup = self._scheduler.waiting_for_device(), self._scheduler.build.setup
        ran_ns = min(since_last_ns, 3 * _REPORT_NS)
        self._feed.watch(ran_ns, setup.settings.hang_timeout)
        stuck_ns = self._stuck[1] + ran_ns if chain and chain.fill is self._stuck[0] else 0
        self._stuck = (chain.fill if chain else None, stuck_ns)
        if stuck_ns > setup.patience_s * 1e9:
            raise hung(stuck_ns / 1e9)

    def _publish(self, last: bool = False) -> Iterator[None]:
        feed, chains, setup = self._feed, self._scheduler.chains, self._scheduler.build.setup
        for text in feed.source.news():
            self._wiring.send(Notice(text))
        now_ns, oldest, used = perf_counter_ns() - self._epoch_ns, chains[0] if chains and not last else None, None
        if oldest and oldest.fill.deadline_ns > 0 and oldest.fill.begin_ns >= self._scheduler.disturbed_until_ns:
            used = max(0, now_ns - oldest.fill.complete_ns) / oldest.fill.deadline_ns
        settled_ns = min(now_ns, oldest.since_ns) if oldest else now_ns
        report = yield from self._collector.report(now_ns, settled_ns, setup.rate != MAX_RATE)
        lost_upstream = feed.source.lost_upstream if isinstance(feed.source, Stream) else None
        packets = feed.source.packets if isinstance(feed.source, Stream) else None
        totals = replace(report.totals, padded_bytes=feed.padded_bytes, lost_upstream=lost_upstream, packets=packets)
        self._wiring.send(replace(report, totals=totals, oldest_used=used))
        self._tell_of_silence(report.silent_ns, setup.period_ns)

    def _tell_of_silence(self, silent_ns: int, period_ns: float) -> None:
        """Not of the wait for a first record, nor of a pause that is no longer than a buffer takes."""
        is_quiet = silent_ns > max(_QUIET_NS, 2 * period_ns) and self._feed.instrument.ring.ledger.produced > 0
        if is_quiet and not self._quiet_ns:
            self._wiring.send(Notice("The sender has gone quiet."))
        elif self._quiet_ns and not is_quiet:
            self._wiring.send(Notice(f"The sender is back after {format_ns(self._quiet_ns)}."))
        self._quiet_ns = silent_ns * is_quiet

    def _why_ended(self) -> str:
        instrument, settings = self._feed.instrument, self._settings
        if instrument.overran:
            return "overrun"
        if settings.records and instrument.ring.ledger.produced >= settings.records:
            return "records"
        if self._stopped:
            return "stopped"
        if settings.duration and perf_counter_ns() - self._epoch_ns >= settings.duration * 1e9:
            return "duration"
        return "end of source"
