"""Packed pixels, from each kind of source to each place where pixels appear."""

import os
import socket
from contextlib import closing

import h5py
import numpy as np
import pytest

import qmon
from qmon import ring
from qmon.model.errors import BadInput
from qmon.model.packing import PACKINGS
from qmon.model.samples import SampleFormat
from qmon.sources.files.tables import read_array
from qmon.sources.registry import open_source
from tests.client.script.test_acquire import sending
from tests.packed import packed, random_pixels

PIXELS = random_pixels("u12p", 5, 6, 10)
RECORDS = packed(PIXELS, "u12p").reshape(5, -1)
CAMERA = {"dtype": "u12p", "shape": "6x10", "workload": "camera"}


def results_in(path):
    with h5py.File(path) as file:
        return file["results"][()]


@pytest.mark.parametrize("dtype", PACKINGS)
def test_the_host_packs_and_unpacks_as_specified(dtype):
    pixels = random_pixels(dtype, 140_000)
    data = packed(pixels, dtype)
    assert np.array_equal(PACKINGS[dtype].unpack(data), pixels)
    assert np.array_equal(PACKINGS[dtype].pack(pixels), data)
    assert SampleFormat(dtype).nbytes(len(pixels)) == len(data)
    assert ring.Layout(len(data), 1, dtype, 1, (350, 400), 0).dtype == dtype


@pytest.mark.parametrize("dtype", ["u10p", "u12gige", "u14mipi"])
def test_the_device_unpacks_as_specified(checked, dtype):
    pixels = random_pixels(dtype, 4, 6, 46)
    results = checked(packed(pixels, dtype).reshape(4, -1), dtype=dtype, shape="6x46", workload="copy", batch=2)
    assert np.array_equal(results["data"].view("<u2").reshape(pixels.shape), pixels)


def test_a_users_kernel_gets_16_bits_for_each_pixel(process, tmp_path):
    (tmp_path / "own.cl").write_text("kernel void add(global SAMPLE *data) { data[get_global_id(0)] += 10000; }")
    (tmp_path / "own.toml").write_text(
        'program = "own.cl"\nbuffers = { data = "input_bytes" }\nstages = [{ name = "up", upload = "data" },\n'
        '{ name = "add", kernel = "add", args = ["data"], global_size = "input_values" },\n'
        '{ name = "down", download = "data" }]\n'
    )
    results, _ = process(RECORDS, dtype="Mono12p", channels=3, workload=tmp_path / "own.toml", batch="auto")
    assert np.array_equal(results["data"].view("<u2").ravel(), PIXELS.ravel() + 10000)


@pytest.mark.parametrize("suffix", [".h5", ".tif"])
def test_the_input_is_plotted_saved_and_played_again_as_pixels_of_its_depth(run, settings, tmp_path, suffix):
    RECORDS.tofile(tmp_path / "in.raw")
    saved = tmp_path / f"input{suffix}"
    history = run(source=tmp_path / "in.raw", output=saved, arrays="input", **CAMERA).history
    snapshot = history.signal.snapshot()
    image, *_, row = snapshot.subjects
    preview = snapshot.latest
    assert image.saturation() == round(0.95 * 4095)
    assert np.array_equal(row.whole(preview, 0).values[0], PIXELS[preview.record, 0])
    with closing(open_source(settings(source=saved))) as source:
        source.read(0, data := np.empty(PIXELS.nbytes, np.uint8))
    assert (source.info.format.dtype, source.info.shape, source.info.bit_depth) == ("u16", (6, 10), 12)
    assert data.tobytes() == PIXELS.tobytes()


def test_a_file_that_ends_inside_an_image_is_padded_with_black(run, tmp_path):
    RECORDS.ravel()[:-10].tofile(tmp_path / "in.u12p")
    history = run(source=tmp_path / "in.u12p", output=tmp_path / "out.h5", shape="6x10", workload="camera").history
    assert results_in(tmp_path / "out.h5").ravel().tolist() == PIXELS.ravel()[:-8].tolist() + [0] * 8
    assert history.totals.padded_bytes == 12
    assert np.array_equal(read_array(tmp_path / "in.u12p"), PIXELS.ravel()[:-8])


def test_an_array_of_bytes_can_hold_them(run, settings, tmp_path):
    np.save(tmp_path / "in.npy", RECORDS.reshape(5, 6, 15).repeat(2, axis=2))
    with pytest.raises(BadInput, match="rows of 30 bytes"):
        open_source(settings(source=tmp_path / "in.npy", dtype="u14p"))
    np.save(tmp_path / "in.npy", RECORDS.reshape(5, 6, 15))
    run(source=tmp_path / "in.npy", dtype="u12p", workload="camera", output=tmp_path / "out.h5")
    assert np.array_equal(results_in(tmp_path / "out.h5"), PIXELS)


def test_an_image_that_ends_inside_a_byte_is_refused(settings):
    with pytest.raises(BadInput, match="ends inside a byte"):
        open_source(settings(dtype="u10p", shape="3x5"))


def test_the_simulated_camera_packs_its_highest_bits(settings):
    plain, mono12 = (open_source(settings(source="sim:camera", shape="32x48", dtype=one)) for one in ("u16", "u12p"))
    assert np.array_equal(mono12.info.format.unpack(mono12.period()).view("<u2"), plain.period().view("<u2") >> 4)


def test_packets_may_split_pixels_and_a_lost_one_is_black(start, until, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        output = tmp_path / "out.h5"
        session = start(source=f"udp://127.0.0.1:{port}", header="seq-be", records=5, output=output, **CAMERA)
        until(session, lambda: session.history.setup)
        packets = RECORDS.reshape(-1, 10).copy()
        for number in sorted(set(range(len(packets))) - {20}):
            sender.sendto((number + 1).to_bytes(8, "big") + packets[number].tobytes(), ("127.0.0.1", port))
        session.wait()
    packets[20] = 0
    assert np.array_equal(results_in(output).ravel(), PACKINGS["u12p"].unpack(packets))


def test_a_script_captures_a_dark_frame_from_a_ring(serve):
    name = f"packed-{os.getpid()}"

    def send(number, look):
        writer.claim()[:] = RECORDS[look()[0]]
        writer.publish()

    with ring.Writer(name, RECORDS[0].nbytes, 4096, "u12p", shape=(6, 10)) as writer:
        serve(source=f"shm:{name}", workload="camera")
        with sending(send) as scene, qmon.attach("bench") as run:
            run.capture("dark", records=2)
            scene[0] = 1
            image = run.acquire(2)["image"][-1]
    assert np.array_equal(image, PIXELS[1].astype(float) - PIXELS[0])
