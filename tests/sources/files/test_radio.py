import struct

import numpy as np
import pytest
import soundfile

TONE = 16000 * np.exp(-2j * np.pi / 8 * np.arange(16384))
PAIRS = np.column_stack([TONE.real, TONE.imag]).astype("<i2")
DATA = PAIRS.tobytes()
AUXI = (bytes(32) + struct.pack("<II", 7_100_000, 256_000)).ljust(164, b"\0")
XML = '<?xml version="1.0"?><Definition RadioCenterFreq="7100000"/>'.encode("utf-16-le")


def chunk(name, content, length=None):
    return name + struct.pack("<I", (len(content) if length is None else length) % 2**32) + content


def wav(path, *chunks):
    body = b"WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 256_000, 1_024_000, 4, 16)) + b"".join(chunks)
    path.write_bytes(chunk(b"RIFF", body))
    return path


@pytest.mark.parametrize(
    ("name", "auxi", "options", "expected"),
    [("a.wav", AUXI, {}, ("ci16", 7.1e6)), ("a.wav", XML, {}, ("ci16", 7.1e6)),
     ("a.wav", AUXI, {"channels": 2}, ("i16", None)), ("a.wav", AUXI, {"centre_frequency": 5}, ("ci16", 5)),
     ("SDRSharp_20240101_120000Z_7100000Hz_IQ.wav", None, {}, ("ci16", 7.1e6)),
     ("baseband_7100000Hz_12-00-00_01-01-2024.wav", None, {}, ("ci16", 7.1e6)),
     ("HDSDR_20240101_120000Z_7100kHz_RF.wav", None, {}, ("ci16", 7.1e6)),
     ("HDSDR_20240101_120000Z_7100kHz_AF.wav", AUXI, {}, ("i16", None)), ("tone_440Hz.wav", None, {}, ("i16", None))],
)  # fmt: skip
def test_a_baseband_wav_keeps_its_tuning(played, tmp_path, name, auxi, options, expected):
    path = wav(tmp_path / name, chunk(b"auxi", auxi) if auxi else b"", chunk(b"data", DATA))
    info, values = played(path, **options)
    assert ((info.format.dtype, info.centre_frequency), values.tobytes()) == (expected, DATA)


def test_a_baseband_wav_has_its_peak_at_the_true_frequency(run, peak_hz, tmp_path):
    path = wav(tmp_path / "a.wav", chunk(b"auxi", AUXI), chunk(b"data", DATA))
    assert peak_hz(run(source=path, rate="max")) == 7_068_000


@pytest.mark.parametrize("tail", [b"", chunk(b"LIST", b"INFO")])
def test_a_length_that_wrapped_round_at_4_gib(opened, tmp_path, tail):
    path = wav(tmp_path / "a.wav", chunk(b"data", DATA, 2**32 + 4096))
    with path.open("r+b") as file:
        file.seek(44 + 2**32)  # sparse
        file.write(DATA[:4096] + tail)
    source = opened(path)
    assert (source.info.frames, source.parallel) == (2**30 + 1024, True)
    assert "out of date" in source.info.notices[0]
    source.read(2**30, last := np.empty(4096, np.uint8))
    assert last.tobytes() == DATA[:4096]


@pytest.mark.parametrize("suffix", [".wav", ".w64", ".rf64"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_recorder_that_died_after_it_wrote_its_header(played, tmp_path, suffix, subtype):
    soundfile.write(whole := tmp_path / f"a{suffix}", PAIRS, 8000, subtype)
    soundfile.write(early := tmp_path / f"b{suffix}", PAIRS[:1000], 8000, subtype)
    early.write_bytes(early.read_bytes() + whole.read_bytes()[early.stat().st_size :])
    info, values = played(early)
    assert "out of date" in info.notices[0]
    np.testing.assert_array_equal(values, soundfile.read(whole, dtype=info.format.component.name)[0])


def test_chunks_after_and_among_the_samples_are_not_played(played, tmp_path):
    parts = [chunk(b"kiwi", bytes(10)) + chunk(b"data", DATA[at : at + 2048]) for at in range(0, len(DATA), 2048)]
    for chunks in ([chunk(b"data", DATA), chunk(b"abcd", b"odd"), chunk(b"LIST", b"INFO")], parts):
        info, values = played(wav(tmp_path / "a.wav", *chunks))
        assert (values.tobytes(), info.notices) == (DATA, ())


@pytest.mark.parametrize(("subtype", "endian"), [("PCM_24", "BIG"), ("ULAW", "FILE"), ("IMA_ADPCM", "FILE")])
def test_other_encodings_equal_the_librarys(played, tmp_path, subtype, endian):
    soundfile.write(path := tmp_path / "a.wav", PAIRS, 8000, subtype, endian)
    info, values = played(path)
    np.testing.assert_array_equal(values, soundfile.read(path, dtype=info.format.component.name)[0])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [("g001_433.92M_250k.cu8", {}, ("cu8", 250e3, 433.92e6, True)),
     ("g001_433.92M_250k.cu8", {"dtype": "ci8", "sample_rate": 5}, ("ci8", 5, 433.92e6, False)),
     ("gqrx_20240101_120000_145800000_1800000_fc.raw", {}, ("cf32", 1.8e6, 145.8e6, True)),
     ("2024-01-01_12-00-00_6000000SPS_1701300000Hz.s16", {}, ("ci16", 6e6, 1701.3e6, True)),
     ("HackRF-20240101_120000-433_920MHz-2MSps-2MHz.complex16s", {}, ("ci8", 2e6, 433.92e6, True)),
     ("name-f1.000000e+08-s2.000000e+06-t20240101120000.cfile", {}, ("cf32", 2e6, 1e8, True)),
     ("a_100MHz_200MHz.CS16", {}, ("ci16", None, None, False)), ("a.f32", {}, ("f32", None, None, False)),
     ("resistor_250k_10MHz.bin", {}, ("i16", None, None, False))],
)  # fmt: skip
def test_a_recorders_name_gives_type_rate_and_tuning(played, tmp_path, name, options, expected):
    (tmp_path / name).write_bytes(DATA)
    info, _ = played(tmp_path / name, **options)
    assert (info.format.dtype, info.sample_rate, info.centre_frequency, info.rate_is_inferred) == expected


def test_an_inferred_rate_labels_the_axes_and_leaves_the_pace_alone(run, peak_hz, tmp_path):
    (path := tmp_path / "a_1M_0.008k.cs16").write_bytes(DATA)  # half an hour at that rate
    session = run(source=path)
    assert (peak_hz(session), session.history.setup.rate) == (1e6 - 1, np.inf)


def test_perseus_gives_its_tuning(played, tmp_path):
    receiver = chunk(b"rcvr", struct.pack("<IIIH18x", 1_200_000, 3, 1_600_000_000, 0))
    info, values = played(wav(tmp_path / "a.wav", receiver, chunk(b"data", DATA)))
    assert (info.format.dtype, info.centre_frequency, values.tobytes()) == ("ci16", 1.2e6, DATA)


def test_portapack_gives_its_rate_and_tuning_beside_the_samples(played, tmp_path):
    (tmp_path / "a.C16").write_bytes(DATA)
    (tmp_path / "a.TXT").write_text("center_frequency=433920000\nsample_rate=500000\n")
    info, _ = played(tmp_path / "a.C16")
    assert (info.format.dtype, info.sample_rate, info.centre_frequency) == ("ci16", 5e5, 433.92e6)
