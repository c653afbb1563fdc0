"""Sets each instrument's intake beside a bare loop over the same library, on its simulated device at full speed."""

import argparse
import multiprocessing
import socket
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[2]))
from common import Row, in_turn, settings

from qmon.plugin import Overflow
from qmon.sources.registry import open_source

SLOTS = 16
MM = {"source": "mm:demo", "source_options": "exposure=0,FastImage=1,PixelType=16bit"}
GENTL = {"source": "gentl:demo", "source_options": "PixelFormat=Mono8,AcquisitionFrameRate=200,Width=800,Height=800"}
HEAP_BYTES = 1 << 16


def rate(store, nbytes, seconds):
    """Bytes a second that `store(into)` puts into a ring of slots. It returns how many it stored."""
    ring, count = np.ones((SLOTS, nbytes), np.uint8), 0
    while not store(ring[0]):
        pass
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        count += store(ring[count // nbytes % SLOTS])
    return count / elapsed


def intake(options, seconds):
    with closing(open_source(settings(**options))) as source:
        if not source.wait_until_ready(10):
            raise TimeoutError("no descriptors came")
        source.max_hole_bytes = 0  # silence for lost heaps is not intake

        def store(into):
            with suppress(Overflow):
                return source.receive(into)
            return 0

        return rate(store, source.info.record_frames * source.info.format.frame_bytes, seconds)


def bare_micromanager(seconds):
    with closing(open_source(settings(**MM))) as camera:  # only to set it up in the same way
        core = camera.core
        core.startContinuousSequenceAcquisition(0)

        def store(into):
            if not core.getRemainingImageCount():
                time.sleep(0.0005)
                return 0
            into[:] = core.popNextImage().reshape(-1).view(np.uint8)
            return len(into)

        return rate(store, core.getImageBufferSize(), seconds)


def bare_gentl(seconds):
    with closing(open_source(settings(**GENTL))) as camera:
        camera.acquirer.start()

        def store(into):
            with camera.acquirer.fetch(timeout=5) as buffer:
                into[:] = buffer.payload.components[0].data
            return len(into)

        return rate(store, camera.info.record_frames, seconds)


def send_heaps(port):
    import spead2.send

    config = spead2.send.StreamConfig(max_packet_size=8972)
    stream = spead2.send.UdpStream(spead2.ThreadPool(), [("127.0.0.1", port)], config)
    items = spead2.send.ItemGroup()
    items.add_item(0x1000, "samples", "", (HEAP_BYTES // 2,), "<i2", value=np.ones(HEAP_BYTES // 2, "<i2"))
    heaps = [items.get_heap(descriptors="all", data="all"), *[items.get_heap(descriptors="none", data="all")] * 199]
    while True:
        for heap in heaps:
            stream.send_heap(heap)


@contextmanager
def spead_sender():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    sender = multiprocessing.get_context("spawn").Process(target=send_heaps, args=(port,), daemon=True)
    sender.start()
    try:
        yield port
    finally:
        sender.kill()
        sender.join()


def bare_spead(port, seconds):
    import spead2.recv

    stream = spead2.recv.Stream(spead2.ThreadPool(), ring_config=spead2.recv.RingStreamConfig(heaps=64))
    stream.add_udp_reader(port, 65536, 32 << 20, "127.0.0.1")
    items = spead2.ItemGroup()

    def store(into):
        if item := items.update(stream.get()).get("samples"):
            into[:] = item.value.view(np.uint8)
        return len(into) if item else 0

    try:
        return rate(store, HEAP_BYTES, seconds)
    finally:
        stream.stop()


def compare(work, rounds, measure, bare):
    ours, theirs = in_turn(rounds, measure, bare)
    return Row(
        work,
        f"{ours / 1e6:,.0f} MB/s",
        f"{theirs / 1e6:,.0f} MB/s",
        f"{ours / theirs:.0%}",
        "90%",
        ours >= 0.9 * theirs,
    )


def micromanager(rounds, seconds):
    return compare(
        "Micro-Manager, 512 × 512 u16", rounds, lambda: intake(MM, seconds), lambda: bare_micromanager(seconds)
    )


def gentl(rounds, seconds):
    return compare("GenICam, 800 × 800 u8", rounds, lambda: intake(GENTL, seconds), lambda: bare_gentl(seconds))


def spead(rounds, seconds):
    with spead_sender() as port:
        options = {"source": f"spead://127.0.0.1:{port}"}
        return compare(
            "SPEAD, 64 KiB heaps", rounds, lambda: intake(options, seconds), lambda: bare_spead(port, seconds)
        )


def main():
    parts = {part.__name__: part for part in (micromanager, gentl, spead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="The length of each measurement.")
    options = parser.parse_args()
    print("| Work | qmon | Bare loop | Result | Target | |\n|---|---|---|---|---|---|")
    for name in [options.only] if options.only else parts:
        try:
            print(parts[name](options.rounds, options.seconds), flush=True)
        except Exception as error:
            print(f"| {name} | failed: {error!r} | | | | |", flush=True)


if __name__ == "__main__":
    main()
