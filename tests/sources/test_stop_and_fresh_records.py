"""What has reached this computer when a stream is stopped, or a script asks for the next records."""

import socket
import struct
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
import zmq

from qmon.acquisition.arena import Arena
from qmon.engine.producers.card import CardProducer
from qmon.engine.producers.stream import StreamProducer
from qmon.model.stamps import stamps_by_record
from qmon.plugin import Card
from qmon.sources.interface.source import CardSource
from tests.sources.processes.conftest import NamedPipe
from tests.sources.programs import python

RECORD, PACKET = 4096, 1024
DATA = np.random.default_rng(0).bytes(40 * PACKET)


def soon(value):
    end_s = time.monotonic() + 20
    while (found := value()) is None or found is False:
        assert time.monotonic() < end_s
        time.sleep(0.001)
    return found


class Fed:
    """A producer with its receiving thread, driven as the scheduler drives it, but with no device."""

    def __init__(self, producer, settings, records=64, piece_records=None, policy="drop"):
        piece_records = piece_records or records
        pieces = [np.zeros(piece_records * producer.record_bytes, np.uint8) for _ in range(records // piece_records)]
        setup = SimpleNamespace(
            settings=settings, batch=1, buffers=records, chain_records=0, policy=policy, rate=None, patience_s=60
        )
        self.producer, self.blocks, self.data = producer, [], b""
        arena = Arena(pieces, piece_records, producer.record_bytes)
        self._epoch_ns = producer.start(SimpleNamespace(setup=setup, arena=arena))

    def now_ns(self):
        return time.perf_counter_ns() - self._epoch_ns

    def process(self):
        instrument = self.producer.instrument
        instrument.advance(self.now_ns())
        while (block := instrument.ring.next_ready(self.now_ns(), self.producer.lend)) is not None:
            self.blocks.append(block)
            self.data += block.data.tobytes()
            instrument.ring.take(block)
            self.producer.release(block)
        return instrument.exhausted(self.now_ns())

    def first_record_after(self, asked_ns):
        return soon(lambda: self.producer.first_record_after(asked_ns))

    def stop(self):
        self.producer.instrument.stop(self.now_ns())
        soon(self.process)
        assert self.producer.instrument.error is None

    def close(self):
        self.producer.close()


@pytest.fixture(params=["pipe", "udp", "seq", "zeromq"])
def link(request, opened, settings, free_port, tmp_path, monkeypatch):
    """A stream whose receiving thread can be kept from reading, and a function that sends its packets by index."""
    with ExitStack() as stack:
        if request.param == "pipe":
            pipe = NamedPipe(tmp_path)
            source = opened(pipe.name)
            write = stack.enter_context(pipe.open(source)).write
        elif request.param == "zeromq":
            publisher = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.XPUB))
            publisher.linger = 0
            source = opened(f"zmq+tcp://127.0.0.1:{publisher.bind_to_random_port('tcp://127.0.0.1')}")
            source.receive(np.empty(1, np.uint8))
            publisher.recv()
            write = publisher.send
            monkeypatch.setattr("qmon.sources.network.zeromq._SETTLE_S", 0.25)  # for a busy machine
        else:
            source = opened(f"udp://127.0.0.1:{free_port()}", header=request.param.replace("udp", "none"))
            sender = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            sender.connect(source.socket.getsockname())
            write = sender.send
        gate, receive = SimpleNamespace(is_shut=False, is_waiting=False), source.receive

        def gated(into):
            gate.is_waiting = gate.is_shut
            time.sleep(0.001 * gate.is_waiting)
            return 0 if gate.is_waiting else receive(into)

        def send(indices):
            for index in indices:
                header = struct.pack("<Q", index + 1) * (request.param == "seq")
                write(header + DATA[index * PACKET :][:PACKET])

        def shut():
            gate.is_shut = True
            soon(lambda: gate.is_waiting)

        source.receive = gated
        chosen = settings(record_size=RECORD)
        fed = stack.enter_context(closing(Fed(StreamProducer(source, chosen), chosen)))
        stack.callback(setattr, gate, "is_shut", False)
        yield SimpleNamespace(fed=fed, send=send, shut=shut, gate=gate, source=source)


def test_stop_pads_and_processes_what_waits_in_the_systems_buffers(link):
    link.send(range(9))
    soon(lambda: link.source.position == 9 * PACKET)
    link.shut()
    link.send(range(9, 22))
    link.fed.producer.instrument.stop(link.fed.now_ns())
    link.gate.is_shut = False
    link.fed.stop()
    assert link.fed.data == DATA[: 22 * PACKET] + bytes(2 * PACKET)
    assert [block.padded_bytes for block in link.fed.blocks] == [0] * 5 + [2 * PACKET]


@pytest.mark.parametrize(("packets", "first"), [(20, 5), (21, 6)])
def test_a_fresh_record_follows_the_backlog_and_any_record_that_has_begun(link, packets, first):
    link.send(range(9))
    soon(lambda: link.source.position == 9 * PACKET)
    link.shut()
    link.send(range(9, packets))
    asked_ns = link.fed.now_ns()
    link.fed.producer.first_record_after(asked_ns)
    link.gate.is_shut = False
    assert link.fed.first_record_after(asked_ns) == first
    link.send(range(packets, 32))
    assert link.fed.first_record_after(link.fed.now_ns()) == 8


@pytest.mark.parametrize("link", ["seq"], indirect=True)
def test_stop_counts_a_gap_that_was_still_awaited_and_blocks_carry_their_numbers(link):
    link.send([*range(12), 13, 14])
    link.fed.stop()
    assert link.fed.data == DATA[: 12 * PACKET] + bytes(PACKET) + DATA[13 * PACKET : 15 * PACKET] + bytes(PACKET)
    assert (link.source.lost_upstream, link.fed.blocks[-1].holed) == (1, (3,))
    numbers = [stamps_by_record(block.stamps, block.record, 1, RECORD)["number"][0] for block in link.fed.blocks]
    assert numbers == [1, 5, 9, -1]


def test_a_stopped_commands_last_bytes_reach_the_file(start, until, tmp_path):
    command = python("sys.stdout.buffer.write(b'ab' * 3000); sys.stdout.flush(); time.sleep(999)")
    session = start(source=f"cmd:{command}", workload="copy", record_size=RECORD, buffers=4, output=tmp_path / "o")
    until(session, lambda: session.history.totals.ledger.processed)
    session.stop()
    session.wait()
    assert (tmp_path / "o").read_bytes() == (b"ab" * 3000).ljust(2 * RECORD, b"\0")
    assert session.history.totals.padded_bytes == 2 * RECORD - 6000


class Triggered(Card):
    """It has filled `filled` buffers, and is filling the next."""

    filled = taken = 0

    def wait(self, buffer, timeout_s):
        time.sleep(min(timeout_s, 0.001))
        is_filled = self.taken < self.filled
        self.taken += is_filled
        return is_filled

    def start(self, buffers): ...

    def post(self, buffer): ...

    def stop(self): ...


def test_a_cards_fresh_record_follows_its_filled_buffers_and_the_one_that_it_is_filling(settings, opened):
    chosen, card = settings(record_size=RECORD), Triggered()
    source = CardSource("the card", card)
    source.info = opened("sim").info
    producer = CardProducer(source, chosen)
    with closing(Fed(producer, chosen, records=8, piece_records=1)) as fed:
        card.filled = 3
        asked_ns = fed.now_ns()
        assert producer.first_record_after(asked_ns) is None
        soon(lambda: card.taken == 3 and producer._stale_buffers == 1)
        assert producer.first_record_after(asked_ns) is None
        card.filled = 6
        assert fed.first_record_after(asked_ns) == 4


def test_a_cameras_fresh_image_was_not_yet_exposing(opened, settings):
    pytest.importorskip("mm_test_adapters")
    camera = opened("mm:demo", source_options="exposure=30,OnCameraCCDXSize=64,OnCameraCCDYSize=32,buffer=1MiB")
    with closing(Fed(StreamProducer(camera, settings()), settings(), records=512)) as fed:
        for _ in range(3):
            soon(lambda: fed.process() or len(fed.blocks) > 1)
            asked_ns = fed.now_ns()
            first = fed.first_record_after(asked_ns)
            soon(lambda first=first: fed.process() or len(fed.blocks) > first)
            assert fed.blocks[first].complete_ns >= asked_ns + 2 * 30e6
        stamps = [stamps_by_record(block.stamps, block.record, 1, 64 * 32)[0] for block in fed.blocks]
        assert [stamp["number"] for stamp in stamps] == list(range(len(stamps)))
        assert np.diff([stamp["time_ns"] for stamp in stamps]).min() >= 29e6
