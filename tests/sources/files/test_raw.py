import socket
import sys

import h5py
import numpy as np
import pytest

from qmon.model.errors import BadInput

VALUES = np.random.default_rng(0).integers(0, 30_000, 1540)
BIG = "byte-order=big"


def test_spikeglx_gives_its_channels_and_rate_beside_the_samples(opened, played, tmp_path):
    VALUES.astype("<i2").tofile(path := tmp_path / "probe.imec0.ap.bin")
    meta = path.with_suffix(".meta")
    meta.write_text("fileSizeBytes=7700\r\nimSampRate=30000.5\r\nnSavedChans=385\r\n~imroTbl=(0,384)\r\n")
    info, values = played(path)
    assert (info.sample_rate, values.tolist()) == (30_000.5, VALUES.reshape(4, 385).tolist())
    assert "gives 385 channels" in info.notices[0] and "4 of the 10 frames" in info.notices[1]
    assert meta in opened(path).files
    meta.write_text("nSavedChans=all\n")
    with pytest.raises(BadInput, match="nSavedChans as 'all'"):
        played(path)


@pytest.mark.parametrize(("dtype", "stored"), [("i16", ">i2"), ("cu16", ">u2"), ("f32", ">f4"), ("cf64", ">f8")])
def test_a_big_endian_file(played, tmp_path, dtype, stored):
    VALUES.astype(stored).tofile(tmp_path / "a.dat")
    info, values = played(tmp_path / "a.dat", dtype=dtype, source_options=BIG)
    assert (values.ravel().tolist(), info.notices) == (VALUES.tolist(), ())


def test_a_big_endian_stream_is_swapped_and_padded_with_silence(run, tmp_path):
    VALUES.astype(">u2").tofile(tmp_path / "a.dat")
    code = "import os, sys; data = open(sys.argv[1], 'rb'); [os.write(1, data.read(333)) for _ in range(10)]"
    source = f'cmd:"{sys.executable}" -S -c "{code}" "{tmp_path / "a.dat"}"'
    run(source=source, dtype="u16", source_options=BIG, workload="copy", record_size=1024, output=tmp_path / "o.h5")
    with h5py.File(tmp_path / "o.h5") as file:
        assert file["results"][:].view("<u2").ravel().tolist() == [*VALUES, *[32768] * 508]


def test_packets_and_messages_are_swapped_once_with_the_silence_in_their_gaps(opened, free_port):
    for name in (f"udp://127.0.0.1:{free_port()}", f"zmq+tcp://127.0.0.1:{free_port(socket.SOCK_STREAM)}"):
        source = opened(name, dtype="u16", source_options=BIG)
        assert source.info.is_big_endian and source.silence[:2].tolist() == [128, 0]
    assert not opened(f"udp://127.0.0.1:{free_port()}", header="seq", source_options=BIG).info.is_big_endian


@pytest.mark.parametrize(
    ("source", "dtype", "words"), [("shm:big", "i16", "in its writer"), ("cmd:true", "u12p", "own order of bits")]
)
def test_what_cannot_be_big_endian_is_refused(opened, source, dtype, words):
    with pytest.raises(BadInput, match=words):
        opened(source, dtype=dtype, source_options=BIG)


def test_a_misspelt_option_is_refused(played, tmp_path):
    VALUES.astype(">i2").tofile(tmp_path / "a.dat")
    with pytest.raises(BadInput, match=r"no option 'byteorder'.*byte-order"):
        played(tmp_path / "a.dat", dtype="i16", source_options="byteorder=big")
