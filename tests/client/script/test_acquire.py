"""`acquire` gives no record from before the call, and leaves no gap unsaid."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import numpy as np
import pytest

import qmon
from qmon import ring
from qmon.client.script import reader
from tests.stations import eventually
from tests.systems import posix_only

SAMPLES = 64


@contextmanager
def sending(send, ready=lambda: None):
    """An instrument that looks at a scene. Yields the scene, as a list of one number."""
    scene = [0]
    done = Event()

    def run():
        ready()
        number = 0
        while not done.wait(0.002):
            send(number, lambda: np.full(SAMPLES, scene[0], "<i2"))
            number += 1

    thread = Thread(target=run)
    thread.start()
    try:
        yield scene
    finally:
        done.set()
        thread.join()


@contextmanager
def through_a_ring(serve, tmp_path, **options):
    name = f"script-{os.getpid()}"
    with ring.Writer(name, 2 * SAMPLES, 4096) as writer:

        def send(number, look):
            slot = writer.claim()
            frame = look()
            time.sleep(0.002)  # the exposure, during which a call may come
            slot.view("<i2")[:] = frame
            writer.publish()

        serve(source=f"shm:{name}", **options)
        with sending(send) as scene:
            yield scene


@contextmanager
def through_udp(serve, tmp_path, **options):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    serve(source=f"udp://127.0.0.1:{address[1]}", header="seq", record_size=6 * SAMPLES, **options)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:

        def send(number, look):
            sender.sendto(number.to_bytes(8, "little") + look().tobytes(), address)

        with sending(send) as scene:
            yield scene


@contextmanager
def through_a_pipe(serve, tmp_path, **options):
    os.mkfifo(tmp_path / "pipe")
    serve(source=tmp_path / "pipe", record_size=6 * SAMPLES, **options)
    with (tmp_path / "pipe").open("wb", buffering=0) as pipe, sending(lambda _, look: pipe.write(look())) as scene:
        yield scene


def samples_of(results):
    (array,) = results.values()
    return array.reshape(len(array), -1).view("<i2")


@pytest.mark.parametrize(
    "source", [through_a_ring, through_udp, pytest.param(through_a_pipe, marks=posix_only("a FIFO"))]
)
@pytest.mark.parametrize(("batch", "host_time"), [("auto", "30ms"), (4, 0)])
def test_each_position_gets_only_its_own_records(serve, tmp_path, source, batch, host_time):
    with source(serve, tmp_path, batch=batch, host_time=host_time) as scene, qmon.attach("bench") as run:
        for position in range(1, 6):
            time.sleep(0.02)
            scene[0] = position
            time.sleep(0.001)  # a sender that has just looked must have sent
            shots = run.acquire(3)
            assert (samples_of(shots) == position).all()
            assert np.diff(shots.record).tolist() == [1, 1] and shots.missing == 0
            assert (np.diff(shots.time_s) >= 0).all()


@pytest.mark.parametrize("batch", [1, 3, "auto"])
def test_a_reset_comes_exactly_before_the_first_record(serve, tmp_path, batch):
    frames = np.random.default_rng(0).integers(0, 1000, (60, 8, 8), np.uint16)
    np.save(tmp_path / "frames.npy", frames)
    serve(source=tmp_path / "frames.npy", loop=True, workload="camera", param="average=50", rate=200, batch=batch)
    with qmon.attach("bench") as run, ThreadPoolExecutor() as threads:
        for shots in [run.acquire(4, reset=True), threads.submit(run.acquire, 4, True).result()]:
            expected = np.cumsum([frames[one % 60] for one in shots.record], 0) / np.arange(1, 5)[:, None, None]
            assert np.allclose(shots["image"], expected, rtol=1e-5)


def test_a_loss_among_the_records_raises_unless_gaps_are_accepted(serve):
    serve(buffers=1, rate=200, host_time="15ms")
    with qmon.attach("bench") as run:
        with pytest.raises(qmon.DataLost, match="The run lost") as raised:
            run.acquire(20)
        for shots in (raised.value.results, run.acquire(20, gaps=True)):
            assert 0 < shots.missing == 20 - len(shots.record) and shots.skipped == 0
            assert sorted([*shots.record, *(one for gap in shots.gaps for one in gap)]) == list(shots.span)
        assert run.status().state == "OVERRUN"


def test_a_silent_ring_times_out_and_holds_up_no_other_request(serve):
    name = f"silent-{os.getpid()}"
    with ring.Writer(name, 128, 64, dtype="u16", shape=(8, 8)) as writer, ThreadPoolExecutor() as threads:
        station = serve(source=f"shm:{name}", workload="camera", param="average=4")
        with qmon.attach("bench") as run:
            with pytest.raises(qmon.Timeout, match="after 0 of 2 records"):
                run.acquire(2, timeout_s=0.1)
            waiting = threads.submit(run.acquire, 2, reset=True)
            eventually(lambda: station.session.unanswered)
            assert run.set(queues=3) == 0
            while not waiting.done():
                writer.claim().view("<u2")[:] = 7
                writer.publish()
                time.sleep(0.01)
            assert (waiting.result()["image"] == 7).all()


def test_a_run_that_ends_first_leaves_what_there_is(serve):
    station = serve()
    with qmon.attach("bench") as run, ThreadPoolExecutor() as threads:
        waiting = threads.submit(run.acquire, 100_000)
        first = run.acquire(5).record[0]
        run.acquire(5)
        run.stop()
        with pytest.raises(qmon.SourceEnded, match="of 100,000 records") as raised:
            waiting.result()
        shots = raised.value.results
        assert shots.record[-1] == station.session.history.totals.ledger.produced - 1 > first and not shots.missing
        assert run.summary()["ended"] == "stopped" and run.status().state == "STOPPED"


@pytest.mark.parametrize("platform", ["linux", "one with no shared memory"])
def test_a_slow_reader_costs_the_run_nothing_and_learns_what_it_missed(serve, monkeypatch, platform):
    if platform != "linux":
        monkeypatch.setattr(reader, "_CAN_SHARE", False)
    record_bytes = 2 << 20
    station = serve(record_size=record_bytes, rate="max", buffers=4)
    room = (1 << 30 if reader._CAN_SHARE else 64 << 20) // record_bytes
    with qmon.attach("bench") as run, ExitStack() as stack:
        frozen = run.results()
        stack.callback(frozen.close)
        first = next(frozen)
        kept = {name: array.copy() for name, array in first.items()}
        eventually(lambda: station.session.history.totals.ledger.processed > first.span.stop + room + 20)
        assert run.acquire(3).missing == 0
        until = first.span.stop
        for piece in frozen:
            assert piece.span.start == until and piece.missing == piece.skipped
            until = piece.span.stop
            if piece.missing:
                break
        assert all(np.array_equal(first[name], kept[name]) for name in kept)
        assert not any(run.summary()["losses"].values())
