import bz2
import contextlib
import gzip
import io
import lzma
import re
import shlex
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import soundfile
import tifffile

from qmon.model.errors import BadInput, QmonError
from qmon.sources.files.tables import read_array

RAMP = (np.arange(8192) % 1000 + 1).astype("<i2")
DATA = RAMP.tobytes()


def hdf5(file, **more):
    with h5py.File(file, "w", **more) as opened:
        opened["data"] = RAMP


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


WRITERS = {
    "wav": lambda file: soundfile.write(file, RAMP, 8000, format="WAV"),
    "npy": lambda file: np.save(file, RAMP),
    "npz": lambda file: np.savez(file, ramp=RAMP, fs=8000),
    "compressed npz": lambda file: np.savez_compressed(file, t=np.arange(8192), ramp=RAMP),
    "hdf5": hdf5,
    "hdf5 after a user block": lambda file: hdf5(file, userblock_size=1024),
    "tiff": lambda file: tifffile.imwrite(file, RAMP.reshape(2, 64, 64)),
    "csv": lambda file: np.savetxt(file, RAMP, "%d"),
}


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.bin", DATA)


def cards(**keys):
    return "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in keys.items()).encode()


def vdif(places, extended=0, log2_channels=0):
    """A frame for each second, frame number and thread."""
    size = log2_channels << 24 | 132
    return b"".join(
        struct.pack("<8I", second, number, size, 7 << 26 | thread << 16, extended << 24, 0, 0, 0) + DATA[:1024]
        for second, number, thread in places
    )


DADA = (
    b"HEADER DADA\nHDR_VERSION 1.0\nHDR_SIZE 4096\nNBIT 16\nNDIM 1\nNPOL 1\nNCHAN 1\nTSAMP 1\n".ljust(4096, b"\0")
    + DATA
)
FILTERBANK = b"\x0c\0\0\0HEADER_START\5\0\0\0nbits\x10\0\0\0\6\0\0\0nchans\x20\0\0\0\n\0\0\0HEADER_END" + DATA
FOREIGN = {
    "PSRDADA": DADA,
    "filterbank": FILTERBANK,
    "GUPPI": cards(BACKEND="'GUPPI'", OBSNCHAN=4, NPOL=4, BLOCSIZE=16384) + DATA,
    "VDIF": vdif([(9, number, 0) for number in range(4)]),
    "File Meta Sink": b"\x09\x07\x02\x00\x04strt\x0b" + bytes(8) + b"\x09\x07\x02\x00\x07rx_rate\x04" + DATA,
    "zip archive": written(zipped),
    "gzip": gzip.compress(DATA),
    "bzip2": bz2.compress(DATA),
    "xz": lzma.compress(DATA),
    "FLAC": written(lambda file: soundfile.write(file, RAMP, 8000, format="FLAC")),
    "SPHERE": written(lambda file: soundfile.write(file, RAMP, 8000, format="NIST")),
    "Creative Voice": written(lambda file: soundfile.write(file, RAMP, 8000, format="VOC")),
    "IRCAM": written(lambda file: soundfile.write(file, RAMP, 8000, format="IRCAM")),
    "SoX": b".SoX" + DATA,
    "NorPix": b"\xed\xfe\0\0" + "Norpix seq".encode("utf-16-le") + DATA,
    "Princeton": bytes(2996) + struct.pack("<I", 0x01234567) + DATA,
    "Phantom": struct.pack("<2s3H", b"CI", 44, 0, 1) + DATA,
    "Andor": b"Andor Technology Multi-Channel File\n" + DATA,
    "Gatan": struct.pack(">3I2BIB", 3, 9999, 1, 1, 0, 14, 20) + DATA,
    "Merlin": b"MQ1,000001,00384,01,0256,0256,U16" + DATA,
    "ADSC": b"{\nHEADER_BYTES=  512;\n" + DATA,
    "FITS": cards(SIMPLE="T") + DATA,
    "UTF-16": ("time,volts\r\n" + "1,2\r\n" * 9).encode("utf-16"),
}


@pytest.mark.parametrize("name", ["a.dat", "a.wav", "a.csv", "a.zip"])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_format_is_known_by_its_content(played, tmp_path, kind, name):
    (tmp_path / name).write_bytes(written(WRITERS[kind]))
    np.testing.assert_array_equal(played(tmp_path / name)[1].ravel(), RAMP)
    np.testing.assert_array_equal(read_array(tmp_path / name).ravel(), RAMP)


@pytest.mark.parametrize("options", [{}, {"dtype": "i16"}])
@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_format_is_refused_by_its_name(played, tmp_path, kind, options):
    (tmp_path / "a.bin").write_bytes(FOREIGN[kind])
    with pytest.raises(BadInput, match=f"a.bin is .*{kind}.*, which qmon does not play"):
        played(tmp_path / "a.bin", **options)


@pytest.mark.parametrize(
    ("content", "flags"),
    [(DADA, "i16 --channels 1 --sample-rate 1000000"), (FILTERBANK, "u16 --channels 1 --shape 256x32")],
    ids=["dada", "filterbank"],
)  # fmt: skip
def test_the_recipe_plays_just_the_samples(played, tmp_path, content, flags):
    (path := tmp_path / "my beam").write_bytes(content)
    with pytest.raises(BadInput) as refusal:
        played(path)
    command = re.search(r"`qmon (.*)`", str(refusal.value))[1]
    words = shlex.split(command)
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert command.endswith(f"--dtype {flags}") and played(options.pop("source"), **options)[1].tobytes() == DATA


def test_a_rohde_and_schwarz_waveform_is_known_by_its_two_suffixes(played, tmp_path):
    (path := tmp_path / "RefCurve.Wfm.bin").write_bytes(struct.pack("<2I", 1, len(RAMP)) + DATA)
    with pytest.raises(BadInput, match="Rohde & Schwarz"):
        played(path, dtype="i16")


@pytest.mark.parametrize(("codec", "shape"), [("png", (6, 10, 3)), ("bmp", (6, 10)), ("bmp", (6, 10, 3))])
def test_a_picture_plays_as_one_image(played, tmp_path, codec, shape):
    image = np.random.default_rng(0).integers(0, 256, shape, "u1")
    (tmp_path / "a").write_bytes(getattr(pytest.importorskip("imagecodecs"), f"{codec}_encode")(image))
    info, values = played(tmp_path / "a")
    assert (info.shape, values.tolist()) == ((6, 10), image.reshape(60, -1).tolist())


def test_an_explicit_format_wins(played, tmp_path):
    (path := tmp_path / "a.dada").write_bytes(DADA)
    assert played(path, dtype="i16", source_options="format=raw,offset=4096")[1].tobytes() == DATA
    with pytest.raises(BadInput, match="Did you mean raw"):
        played(path, source_options="format=row")


@pytest.mark.parametrize("dtype", ["u1", "i1", "<i2", "<i4", "<f4"])
def test_ordinary_raw_signals_are_not_taken_for_a_format(played, tmp_path, dtype):
    random, steps = np.random.default_rng(0), np.arange(40_000)
    signals = [steps * 0, steps * 0 + 10, steps * 0 + 49, steps, steps // 64 % 2 * 20, 100 + 20 * np.sin(steps / 9)]
    for signal in signals + [random.integers(8, high, len(steps)) for high in (10, 127)]:
        (data := signal.astype(dtype)).tofile(path := tmp_path / "a.bin")
        assert played(path)[1].tobytes() == data.tobytes()


@pytest.mark.parametrize("kind", ["wav", "npy", "npz", "hdf5", "tiff"])
def test_plain_samples_are_read_by_several_threads_at_once(opened, tmp_path, kind):
    (path := tmp_path / "a").write_bytes(written(WRITERS[kind]))
    source, parts = opened(path), np.zeros((128, 128), np.uint8)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(source.read, range(0, 8192, 64), parts))
    assert (source.parallel, source.files, parts.tobytes()) == (True, (path,), DATA)


def test_a_table_keeps_its_shape_and_values(tmp_path):
    dark = np.arange(12, dtype=">u4").reshape(3, 4)
    np.save(tmp_path / "a.npy", np.asfortranarray(dark))
    np.savez(tmp_path / "a.npz", dark=dark, mask=dark + 1)
    np.savetxt(tmp_path / "a.csv", dark, delimiter=",")
    tifffile.imwrite(tmp_path / "a.tif", dark)
    for name in ("a.npy", "a.npz#dark", "a.csv", "a.tif"):
        values = read_array(tmp_path / name)
        assert values.dtype.isnative and values.tolist() == dark.tolist()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    (tmp_path / "a.bin").write_bytes(DATA)
    for name, words in (("a.npz", "a.npz#NAME"), ("cut.npy", "cut short"), ("a.bin", "its type"), ("b", "Cannot read")):
        with pytest.raises(BadInput, match=words):
            read_array(tmp_path / name)


@pytest.mark.parametrize("kind", ["npz", "compressed npz", "tiff", "csv"])
def test_a_damaged_file_is_played_or_refused(played, tmp_path, kind):
    whole, random = written(WRITERS[kind]), np.random.default_rng(0)
    for _ in range(40):
        content = bytearray(whole)
        content[random.integers(-150, 250)] = random.integers(256)
        (tmp_path / "a").write_bytes(content[: random.choice([len(whole), random.integers(1, len(whole))])])
        with contextlib.suppress(QmonError):
            assert played(tmp_path / "a")[0].frames > 0


def test_an_archive_that_is_cut_short_keeps_its_true_name(played, tmp_path):
    (tmp_path / "a").write_bytes(written(WRITERS["npz"])[:9000])
    with pytest.raises(BadInput, match=r"a NumPy archive.*Check that it is complete"):
        played(tmp_path / "a")


def test_matlab_4_is_known_without_its_suffix(played, tmp_path):
    pytest.importorskip("scipy.io").savemat(path := tmp_path / "a.bin", {"A": RAMP}, format="4")
    assert played(path)[1].ravel().tolist() == RAMP.tolist()


@pytest.mark.parametrize("name", ["a.tif", "a.wav", "a.h5"])
def test_raw_samples_under_a_formats_suffix_are_refused_with_advice(played, tmp_path, name):
    (tmp_path / name).write_bytes(DATA)
    with pytest.raises(BadInput, match="If it holds raw samples, give their dtype"):
        played(tmp_path / name)
    assert played(tmp_path / name, dtype="i16")[1].tobytes() == DATA


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (vdif([(9, 0, 0), (9, 1, 0)]), "sample_rate=RATE"),
        (vdif([(9, 7, 0), (10, 0, 0)]), r"'rs'\)"),
        (vdif([(9, 0, 0), (9, 1, 0)], extended=3), r"'rs'\)"),
        (vdif([(900, 0, 1), (9, 0, 0), (900, 1, 1), (9, 1, 0)]), "--channels 2`"),
        (vdif([(9, 0, 0), (9, 1, 0)], log2_channels=11), "--channels 1 --shape 256x2048"),
        (DADA.replace(b"NCHAN 1\n", b"NCHAN 4\nORDER FT\n"), "in the order of time"),
        (FILTERBANK.replace(b"\5\0\0\0nbits", b"\4\0\0\0nifs\4\0\0\0\5\0\0\0nbits"), "--shape 256x128"),
    ],
    ids=["no rate", "a new second", "a rate", "two clocks", "many channels", "by frequency", "polarisations"],
)
def test_the_recipe_follows_the_header(played, tmp_path, content, words):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(BadInput, match=words):
        played(tmp_path / "a")
