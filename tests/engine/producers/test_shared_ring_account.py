"""Whatever befalls a shared ring, each record is a result in its right place, or a run has counted it."""

import itertools
import random
import re
import uuid
from dataclasses import dataclass, field
from time import perf_counter_ns
from types import SimpleNamespace

import numpy as np
import pytest

from qmon import ring
from qmon.engine.producers.shared_ring import SharedRingProducer
from qmon.model.counts import Ledger
from qmon.model.errors import Failure
from qmon.model.messages import Totals
from qmon.model.settings import Settings
from qmon.sources.processes.shared_ring import RingReader


@dataclass
class Account:
    """What a run has told the world. What it had not reported when it was killed is gone."""

    results: list = field(default_factory=list)  # the record's number, the sample in it, its time and any gap mark
    dropped: int = 0
    abandoned: int = 0
    notices: str = ""
    killed: bool = False


class Run:
    """The real reader, producer and ring rule, with this test as the device and the reporter."""

    def __init__(self, name, batch):
        settings = Settings(source=f"shm:{name}", memory="pageable", batch=batch, loop=True)
        self.source = RingReader(settings)
        self.producer = SharedRingProducer(self.source, settings)
        slots = self.source.slots
        setup = SimpleNamespace(
            settings=settings,
            policy="drop",
            rate=None,
            batch=batch or 1,
            buffers=slots // (batch or 1),
            chain_records=0 if batch else slots // 2,
        )
        self.epoch_ns = self.producer.start(SimpleNamespace(setup=setup, arena=self.producer.allocate(None, setup)))
        self.instrument = self.producer.instrument
        self.account = Account()
        self.unreported = []
        self.work(0)

    def work(self, blocks):
        now_ns = perf_counter_ns() - self.epoch_ns
        self.instrument.advance(now_ns)
        for _ in range(blocks):
            if block := self.instrument.ring.next_ready(now_ns, self.producer.lend):
                numbers = range(block.record, block.record + block.count)
                marks = [number in block.holed for number in numbers]
                samples = block.data.view(np.int64).tolist()
                self.unreported += zip(numbers, samples, block.times_ns().tolist(), marks, strict=True)
                self.instrument.ring.take(block)
                self.producer.release(block)

    def report(self):
        self.producer.watch(0, None)
        ledger = self.instrument.ring.ledger
        self.producer.add_to(Totals(Ledger(processed=ledger.processed, dropped=ledger.dropped)))
        self.account.results += self.unreported
        self.unreported = []
        self.account.dropped = ledger.dropped
        self.account.abandoned = self.source.losses["abandoned"]
        self.account.notices += " ".join(notice.text for notice in self.source.news())

    def stop(self):
        self.instrument.stop(perf_counter_ns() - self.epoch_ns)
        while not self.instrument.exhausted(perf_counter_ns() - self.epoch_ns):
            self.work(4)
        self.work(1000)
        self.report()
        self.producer.close()
        self.source.close()

    def kill(self):
        self.account.killed = True
        self.source._closed = True
        self.source._file.close()


class Bench:
    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.name = f"test-{uuid.uuid4().hex}"
        self.slots = self.choose.choice([4, 7, 16])
        self.writer = ring.Writer(self.name, 8, self.slots)
        self.sent = 0
        self.restarts = set()  # the first sample of each later writer
        self.accounts = []
        self.start_run()

    def start_run(self):
        self.run = Run(self.name, self.choose.choice([0, 0, 1, 2]))
        self.accounts.append(self.run.account)

    def send(self):
        for _ in range(self.choose.choice([1, 1, 3, self.slots + 2])):
            if (slot := self.writer.claim()) is not None:
                slot.view(np.int64)[0] = self.sent
                self.writer.publish()
            self.sent += 1

    def work(self):
        self.run.work(self.choose.choice([1, 2, 100]))

    def report(self):
        self.run.report()

    def restart_writer(self):
        if self.choose.random() < 0.5:
            self.writer.close()
        else:
            self.writer._finish.detach()
            self.writer._file.close()
        self.writer = ring.Writer(self.name, 8, self.slots)
        self.restarts.add(self.sent)

    def intrude(self):
        with pytest.raises(FileExistsError):
            ring.Writer(self.name, 8, self.slots)
        with pytest.raises(Failure):
            RingReader(Settings(source=f"shm:{self.name}"))

    def kill_run(self):
        self.run.kill()
        if self.choose.random() < 0.5:
            self.send()
        self.start_run()

    def stop_run(self):
        self.run.stop()
        self.start_run()


@pytest.fixture(autouse=True)
def no_waiting_for_locks(monkeypatch):
    lock = ring.RingFile.lock
    monkeypatch.setattr(ring.RingFile, "lock", lambda file, byte, timeout_s=0: lock(file, byte))


@pytest.mark.parametrize("seeds", range(3))
def test_each_sample_is_in_its_place_or_counted(seeds):
    for seed in range(100 * seeds, 100 * seeds + 100):
        bench = Bench(seed)
        steps = {bench.send: 8, bench.work: 8, bench.report: 3, bench.restart_writer: 0.5, bench.intrude: 0.3}
        steps[bench.kill_run] = 0.6 * (seed % 2)
        steps[bench.stop_run] = 0.3 * (seed % 3)
        for step in bench.choose.choices(list(steps), list(steps.values()), k=60):
            step()
        bench.run.stop()
        bench.writer.close()
        check(bench, seed)


def check(bench, seed):
    kept = [sample for account in bench.accounts for _, sample, _, _ in account.results]
    assert kept == sorted(set(kept)), seed
    counted = sum(account.dropped + account.abandoned for account in bench.accounts)
    for account in bench.accounts:
        counted += excused(account.notices)
        for before, after in itertools.pairwise(account.results):
            follows_restart = any(before[1] < first <= after[1] for first in bench.restarts)
            is_marked = after[3]
            assert after[0] - before[0] == after[1] - before[1] or is_marked, seed
            assert is_marked or not follows_restart, seed
            assert after[2] >= before[2], seed
    if any(account.killed for account in bench.accounts):  # what was reported last is counted again, to be safe
        assert len(kept) + counted >= bench.sent, seed
    else:
        assert len(kept) + counted == bench.sent, seed


def excused(notices):
    """The records that a run says came before it."""
    return sum(map(int, re.findall(r"(?:skipped|dropped) (\d+) record(?:(?!They ).)*They do not count", notices)))
