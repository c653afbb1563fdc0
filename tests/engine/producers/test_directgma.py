"""The DirectGMA binding against a stand-in, written from the extension's specification, on top of the real device."""

import ctypes
import sys
import threading
import time
from contextlib import closing
from ctypes import POINTER, c_int32, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from qmon.engine import run as run_module
from qmon.engine.opencl import directgma, waits
from qmon.model.errors import Failure
from qmon.plugin import Overflow, PeerCard
from qmon.station import engine_watch
from qmon.station.session import Session
from tests.stations import eventually

BUS_ADDRESSABLE, WRAP = 1 << 30, 1 << 32
OUT_OF_HOST_MEMORY, INVALID_MEM_OBJECT, INVALID_OPERATION = -6, -38, -59
FUNCTION = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)
EVENTS = (c_uint32, c_void_p, POINTER(c_void_p))


class StandIn:
    """The driver's side, reached through C function pointers, and the bus that a card writes to."""

    def __init__(self, monkeypatch):
        self.buffers, self.surfaces, self.markers, self.pending, self.waits = {}, {}, {}, [], []
        self.aperture_bytes, self.lock, self.dma = 1 << 20, threading.Lock(), None
        self.blocks_from = WRAP  # a wait for this marker or a higher one blocks its caller, as on older AMD drivers
        functions = self.functions = {
            b"clEnqueueWaitSignalAMD": FUNCTION(c_int32, c_void_p, c_void_p, c_uint32, *EVENTS)(self.wait_signal),
            b"clEnqueueMakeBuffersResidentAMD": FUNCTION(
                c_int32, c_void_p, c_uint32, POINTER(c_void_p), c_uint32, POINTER(c_uint64), *EVENTS
            )(self.make_resident),
        }
        loader = SimpleNamespace(
            clGetExtensionFunctionAddressForPlatform=lambda _, name: ctypes.cast(functions[name], c_void_p).value
        )
        monkeypatch.setattr(directgma, "loader", lambda: loader)
        monkeypatch.setattr(directgma, "cl", SimpleNamespace(**vars(cl) | {"Buffer": self.create_buffer}))
        real = property(lambda device: f"{device.get_info(cl.device_info.EXTENSIONS)} cl_amd_bus_addressable_memory")
        monkeypatch.setattr(cl.Device, "extensions", real)

    def create_buffer(self, context, flags, nbytes):
        assert not flags & (cl.mem_flags.ALLOC_HOST_PTR | cl.mem_flags.USE_HOST_PTR)
        buffer = cl.Buffer(context, flags & ~BUS_ADDRESSABLE, nbytes)
        if flags & BUS_ADDRESSABLE:
            self.buffers[buffer.int_ptr] = buffer
        self.dma = self.dma or cl.CommandQueue(context)
        return buffer

    def make_resident(self, queue, count, handles, blocking, addresses, *events):
        if blocking != 1 or any(handles[at] not in self.buffers for at in range(count)):
            return INVALID_OPERATION
        if sum(self.buffers[handles[at]].size for at in range(count)) > self.aperture_bytes:
            return OUT_OF_HOST_MEMORY
        for at in range(count):
            address = (0x38 << 40) + (len(self.surfaces) << 24)
            addresses[2 * at], addresses[2 * at + 1] = address, address - 4096
            self.surfaces[address] = self.buffers[handles[at]]
            self.markers[address - 4096] = 0xDEADBEEF  # undefined until it is written
        return 0

    def wait_signal(self, queue, handle, value, count, wait_list, event):
        if handle not in self.buffers:
            return INVALID_MEM_OBJECT
        (address,) = (address for address, buffer in self.surfaces.items() if buffer.int_ptr == handle)
        queue = cl.CommandQueue.from_int_ptr(queue)
        signal = cl.UserEvent(queue.context)
        barrier = cl.enqueue_barrier(queue, wait_for=[signal])
        native_loader().clRetainEvent(c_void_p(barrier.int_ptr))
        event[0] = barrier.int_ptr
        with self.lock:
            self.waits.append(value)
            self.pending.append((address - 4096, value, signal))
            self.release()
        while value >= self.blocks_from and signal.command_execution_status:
            time.sleep(0.001)
        return 0

    def release(self):
        for wait in [wait for wait in self.pending if self.markers[wait[0]] >= wait[1]]:
            self.pending.remove(wait)
            wait[2].set_status(cl.command_execution_status.COMPLETE)

    def write(self, address, data):
        cl.enqueue_copy(self.dma, self.surfaces[address], data)

    def write_marker(self, address, value):
        with self.lock:
            self.markers[address] = value
            self.release()


native_loader = directgma.loader


class Grabber(PeerCard):
    """It fills a buffer when the test says so. Every sample of a record is the count of the fills before it."""

    dtype, channels = "i32", 1
    bus, first, running, overflow, broken = None, 0, False, None, False

    def __init__(self):
        self.counter, self.filled, self.starts = self.first, 0, 0
        type(self).instance = self

    def start(self, buffers):
        assert not any(buffer.data.size for buffer in buffers)
        self.held, self.starts, self.running = list(buffers), self.starts + 1, True

    def post(self, buffer):
        if not self.free_running:
            self.held.append(buffer)

    def fill(self):
        buffer = self.held.pop(0)
        if self.free_running:
            self.held.append(buffer)
        self.bus.write(buffer.address, np.full(buffer.nbytes // 4, self.filled, np.int32))
        self.bus.write_marker(buffer.marker_address, (self.counter + 1) % WRAP)
        self.counter, self.filled = (self.counter + 1) % WRAP, self.filled + 1

    def wait(self, buffer, timeout_s):
        if self.overflow is not None:
            error, self.overflow = self.overflow, None
            raise error
        return super().wait(buffer, timeout_s)

    def marker(self):
        return self.counter

    def signal(self, buffer, marker):
        assert not self.running
        if self.broken:
            raise OSError("no answer")
        self.bus.write_marker(buffer.marker_address, marker)

    def stop(self):
        self.running = False


@pytest.fixture
def rig(monkeypatch, settings, until, tmp_path):
    """Starts a session in this process, where the stand-in is."""
    sessions, bus, path = [], StandIn(monkeypatch), tmp_path / "out.bin"
    monkeypatch.setattr(sys, "path", [*sys.path])

    def rig(attributes=(), blocks_from=WRAP, **options):
        bus.blocks_from = blocks_from
        kind = type("Card", (Grabber,), {"bus": bus, "instance": None, **dict(attributes)})
        monkeypatch.setitem(sys.modules, "grabber", SimpleNamespace(Card=kind, __spec__=None))
        options = {"workload": "copy", "record_size": 64, "buffers": 4, "submit": "pre-armed"} | options
        session = Session(settings(source="py:grabber:Card", engine="thread", output=path, **options))
        sessions.append(session)

        def wait(condition):
            until(session, condition)

        def feed(count):
            """One record at a time, each after its chain has been armed."""
            for _ in range(count):
                wait(lambda: kind.instance and kind.instance.running and kind.instance.held)
                before = session.history.totals.ledger.processed
                kind.instance.fill()
                wait(lambda before=before: session.history.totals.ledger.processed > before)

        def finish():
            session.stop()
            session.wait()
            assert session.history.finished.error is None and session.history.totals.ledger.balanced
            assert not bus.pending
            rows = np.fromfile(path, np.int32).reshape(-1, 16)
            assert (rows == rows[:, :1]).all()
            return rows[:, 0].tolist()

        return SimpleNamespace(session=session, bus=bus, kind=kind, wait=wait, feed=feed, finish=finish)

    yield rig
    for session in sessions:
        if session.running:
            session.stop()
            session.wait()
        session.close()
    for _, _, signal in bus.pending:
        signal.set_status(cl.command_execution_status.COMPLETE)


@pytest.mark.parametrize("layout", ["per-buffer", "per-stage", "out-of-order"])
@pytest.mark.parametrize("submit", ["on-arrival", "pre-armed", "blocking"])
def test_chains_wait_on_a_rising_marker(rig, layout, submit):
    one = rig(layout=layout, submit=submit, workload="busy", kernel_time="10us")
    one.feed(6)
    assert one.finish() == list(range(6))
    assert one.bus.waits[1:7] == [1, 2, 3, 4, 5, 6]  # the first wait is the trial before the run
    assert [stage.kind for stage in one.session.history.setup.stages] == ["kernel", "download"]


def test_stop_releases_a_pending_wait(rig):
    one = rig()
    one.wait(lambda: one.session.history.setup and one.bus.pending)
    assert one.finish() == []


def test_a_marker_that_wraps_lets_no_chain_start_early(rig):
    one = rig({"first": WRAP - 3})
    one.feed(10)
    assert one.finish() == list(range(10))
    assert one.bus.waits[1:11] == [0] * 6 + [4, 5, 6, 7]
    assert one.kind.instance.starts == 1


@pytest.mark.parametrize("first", [0, WRAP - 9])
def test_laps_are_counted_and_never_passed_on(rig, first):
    one = rig({"free_running": True, "first": first})
    one.feed(2)
    card, ledger = one.kind.instance, lambda: one.session.history.totals.ledger
    # The host looks again only when the card is three laps and one buffer further on.
    card.marker = lambda seen=card.counter: seen
    for _ in range(13):
        card.fill()
    del card.marker
    one.wait(lambda: ledger().produced == 15 and not ledger().in_flight)
    for _ in range(8):
        card.fill()
        one.wait(lambda: ledger().produced == card.filled and not ledger().in_flight)
    got = one.finish()
    assert got == sorted(set(got)) and got[:2] == [0, 1] and got[-4:] == [19, 20, 21, 22]
    assert not set(got) & set(range(2, 12))
    assert (ledger().overwritten, ledger().dropped) == (23 - len(got), 0)


@pytest.mark.parametrize(("lost", "starts"), [(5, 1), (None, 2)])
def test_an_overflow_with_a_wait_pending(rig, lost, starts):
    one = rig()
    one.feed(3)
    one.wait(lambda: one.bus.pending)
    one.kind.instance.overflow = Overflow(lost)
    one.wait(lambda: one.session.history.totals.ledger.dropped)
    one.feed(5)
    assert one.finish() == list(range(8))
    assert one.kind.instance.starts == starts
    assert lost in (None, one.session.history.totals.ledger.dropped)


def test_a_change_restarts_the_card_on_the_new_buffers(rig):
    one = rig()
    for starts, change in enumerate(({"queues": "1"}, {"buffers": "2"}), 2):
        one.feed(3)
        one.session.change(one.session.settings.with_options(change))
        one.wait(lambda starts=starts: one.kind.instance.starts == starts)
    one.feed(3)
    assert one.finish() == list(range(9))
    assert len(one.bus.surfaces) == 4 + 2


@pytest.mark.parametrize("broken", [False, True])
def test_an_exception_with_a_wait_pending_keeps_its_message(rig, broken):
    one = rig()
    one.feed(1)
    one.wait(lambda: one.bus.pending)
    one.kind.instance.broken, one.kind.instance.overflow = broken, RuntimeError("link down")
    one.session.wait()
    assert "link down" in str(one.session.history.finished.error)
    assert one.session.history.totals.ledger.balanced and bool(one.bus.pending) == broken


def test_a_blocking_wait_is_found_before_the_card_starts(rig, monkeypatch):
    monkeypatch.setattr(waits, "BLOCKED_S", 0.5)
    one = rig(blocks_from=0)
    one.session.wait()
    error = one.session.history.finished.error
    assert error.exit_status == 2 and "clEnqueueWaitSignalAMD blocks" in str(error) and "kernel" not in str(error)
    assert (one.kind.instance.starts, one.bus.pending) == (0, [])


def test_a_blocking_wait_works_on_arrival_and_refuses_a_change_to_pre_armed(rig, monkeypatch):
    monkeypatch.setattr(waits, "BLOCKED_S", 0.1)
    one = rig(blocks_from=0, submit="on-arrival")
    one.feed(2)
    one.session.change(one.session.settings.with_options({"submit": "pre-armed"}))
    one.wait(lambda: one.session.history.log[-1].kind == "refused")
    assert "clEnqueueWaitSignalAMD blocks" in one.session.history.log[-1].text
    one.feed(2)
    assert one.finish() == list(range(4))


def test_the_card_is_stopped_when_the_driver_blocks_in_mid_run(rig, monkeypatch):
    monkeypatch.setattr(engine_watch, "_MARGIN_S", 60)  # so that only the card's own thread can end it
    one = rig(blocks_from=2, hang_timeout=1)
    one.wait(lambda: one.session.history.setup and one.bus.pending)
    one.kind.instance.fill()
    one.session.wait()
    history = one.session.history
    assert f"was stopped. The driver {history.setup.device.driver_name} appears" in str(history.finished.error)
    assert not one.kind.instance.running and history.totals.ledger.balanced


def test_the_card_is_stopped_when_the_run_fails_as_it_starts(rig, monkeypatch):
    def fail(*_):
        eventually(lambda: Grabber.__subclasses__()[-1].instance.running)
        raise Failure("no scheduler")

    monkeypatch.setattr(run_module, "Scheduler", fail)
    one = rig()
    one.session.wait()
    assert str(one.session.history.finished.error) == "no scheduler"
    assert (one.kind.instance.starts, one.kind.instance.running) == (1, False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"record_size": "1MiB"}, "enlarge the DirectGMA aperture"),
        ({"workload": "mixed"}, "one upload"),
        ({"allocate": "per-record"}, "Set allocate to once"),
        ({"threads": "per-queue"}, "Set threads to single"),
    ],
)
def test_settings_that_directgma_cannot_run_are_refused(rig, options, said):
    session = rig(**options).session
    session.wait()
    assert said in str(session.history.finished.error)


def test_a_device_without_the_extension_is_refused(settings, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(cl.Device, "extensions", "cl_khr_fp64")
    monkeypatch.setitem(sys.modules, "grabber", SimpleNamespace(Card=Grabber, __spec__=None))
    with closing(Session(settings(source="py:grabber:Card", engine="thread"))) as session:
        session.wait()
    error = session.history.finished.error
    assert error.exit_status == 2 and "needs AMD's DirectGMA" in str(error)
