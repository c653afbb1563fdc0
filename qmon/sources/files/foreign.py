"""Formats that qmon knows but does not play. As raw samples they would be noise, so each is refused with advice."""

import re
import shlex
import struct
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from qmon.model.samples import MAX_CHANNELS


@dataclass(frozen=True, slots=True)
class Foreign:
    what: str
    remedy: str  # FILE stands for the file

    def refusal(self, path: Path) -> str:
        quoted = f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))
        remedy = self.remedy.replace("FILE", quoted)
        return f"{path.name} is {self.what}, which qmon does not play. {remedy}"


_UNPACK = "Unpack it, and open the file inside."
_CONVERT = "Convert it to WAV, .npy or raw samples."
_AS_CSV = "Save it as CSV."
_SOUND = "Convert it with `sox FILE capture.wav`."
_PICTURE = "Save it as TIFF or .npy."
_VIDEO = "Pipe it in: `ffmpeg -i FILE -f rawvideo -pix_fmt gray - | qmon --source - --dtype u8 --shape ROWSxCOLUMNS`."
_EXPORT = "Export it as TIFF."
_SCOPE = "Save the waveform as CSV, MATLAB or HDF5."
_NOT_SAMPLES = "Choose a file of samples."


def _with(package: str) -> str:
    return f"Read it with the Python package {package}, and save it as .npy or TIFF."


_RSCIIO = _with("rosettasciio")


def _piped(program: str) -> str:
    return f"Unpack it, or pipe raw samples in: `{program} FILE | qmon --source - --dtype TYPE`."


# Each row: a pattern for the file's first bytes, suffixes to use if no pattern matches, the format, and the remedy.
_KNOWN = [
    (rb"PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)", ".xlsx .ods", "an office file", _AS_CSV),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", ".xls", "an office file", _AS_CSV),
    (rb"PK\x03\x04|PK\x05\x06", ".zip", "a zip archive", _UNPACK),
    (rb"\x1f\x8b\x08[\x00-\x1f].{4}[\x00\x02\x04][\x00-\x13\xff]", ".gz", "compressed with gzip", _piped("gzip -dc")),
    (rb"BZh[1-9]1AY&SY", ".bz2", "compressed with bzip2", _piped("bzip2 -dc")),
    (rb"\xfd7zXZ\x00", ".xz", "compressed with xz", _piped("xz -dc")),
    (rb"\x28\xb5\x2f\xfd", ".zst", "compressed with Zstandard", _piped("zstd -dc")),
    (rb"\x04\x22\x4d\x18", ".lz4", "compressed with LZ4", _piped("lz4 -dc")),
    (rb"7z\xbc\xaf\x27\x1c", ".7z", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", ".rar", "a RAR archive", _UNPACK),
    (rb".{257}ustar", ".tar", "a tar archive", _UNPACK),
    (rb"fLaC", ".flac", "a FLAC file", _SOUND),
    (rb"OggS\x00", ".ogg", "an Ogg file", _SOUND),
    (rb"ID3[\x02-\x04]\x00", ".mp3", "an MP3 file", _SOUND),
    (rb"FORM....AIF[FC]", ".aif .aiff", "an AIFF file", _SOUND),
    (rb"\.snd\x00\x00|caff\x00\x01", ".au .caf", "an AU or CAF sound file", _SOUND),
    (rb"\.SoX|XoS\.", ".sox", "a sound file in SoX's own format", _SOUND),
    (rb"NIST_1A\n", ".sph", "a NIST SPHERE sound file", _SOUND),
    (rb"Creative Voice File\x1a", ".voc", "a Creative Voice file", _SOUND),
    (rb"\x64\xa3[\x01-\x04]\0.{4}(.\0{3}|\0{3}.)", ".ircam", "an IRCAM sound file", _SOUND),
    (rb"GIF8[79]a", ".gif", "a GIF picture", _PICTURE),
    (rb"\x00\x00\x00.ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", ".m4a .mp4 .avi .mkv", "a video or sound container", _VIDEO),
    (rb"SIMPLE  = {20}T", ".fits", "a FITS file", _with("astropy")),
    (rb".{208}MAP [\x44\x11]", ".mrc", "an MRC file", _with("mrcfile")),
    (rb"###CBF", ".cbf", "a CBF image", _with("fabio")),
    (rb"\s?\{\s+(HeaderID|EDF_DataBlockID)", "", "an ESRF EDF image", _with("fabio")),
    (rb".{128}DICM", ".dcm", "a DICOM file", _PICTURE),
    (rb"\xda\xce\xbe\x0a", ".nd2", "a Nikon ND2 file", _EXPORT),
    (rb"ZISRAWFILE", ".czi .zvi", "a Zeiss microscope's file", _EXPORT),
    (rb"\x70\0\0\0....\x2a....<\0L\0M\0S\0", ".lif .lof", "a Leica microscope's file", _EXPORT),
    (rb"OLYMPUSRAWFORMAT|SIS\0\x40\0\0\0", ".oir .oib .oif .vsi .ets", "an Olympus microscope's file", _EXPORT),
    (None, ".dv .r3d", "a DeltaVision file", _with("mrc")),
    (rb"DCIMG\x00", ".dcimg .his .cxd", "a Hamamatsu camera's file", _EXPORT),
    (rb"IM.{62}\[Application\]", "", "a Hamamatsu streak camera's image", _RSCIIO),
    (rb"\xed\xfe\0\0N\0o\0r\0p\0i\0x\0", ".seq", "a NorPix StreamPix sequence", _with("pims")),
    (rb".{2996}\x67\x45\x23\x01", ".spe", "a Princeton Instruments SPE file", _with("imageio")),
    (rb"CI\x2c\0[\0-\x02]\0[\0\x01]\0", ".cine", "a Phantom Cine file", _with("pims")),
    (rb"Andor Technology Multi-Channel File", ".sif .sifx", "an Andor SIF file", _with("sif_parser")),
    (rb"PCO-", ".b16 .pcoraw", "a PCO camera's file", _EXPORT),
    (None, ".mraw .cihx", "a Photron camera's file", _with("pyMRAW")),
    (rb"LUCAM-RECORDER", "", "a SER video", _VIDEO),
    (rb"FFF\0[A-Za-z]{3}|FLIR ATS-US File", ".csq .ats .fff", "a FLIR thermal camera's file", _with("flirpy")),
    (rb"\0\0\0\x03....\0\0\0[\0\x01][\0\x01]{2}\0\0..[\x14\x15]", ".dm3", "a Gatan DM3 file", _RSCIIO),
    (rb"\0\0\0\x04\0\0\0.{8}[\0\x01]{3}\0{6}..[\x14\x15]", ".dm4", "a Gatan DM4 file", _RSCIIO),
    (rb"II\x97\x01[\x10\x20]\x02|JK\0\x02\0\0\0\0\x04M", ".ser .emi", "an FEI TIA file", _RSCIIO),
    (rb"MQ1,\d{6},", ".mib", "a Merlin detector's file", _RSCIIO),
    (rb"\x34\0\0\0JED-2200|....PTTDFILE", "", "a JEOL microscope's file", _RSCIIO),
    (rb'.\0\0\0\{".{0,400}NDTiffStack', "", "the index of an NDTiff stack", "Open its folder instead."),
    (rb"IMGBLO", ".blo", "a NanoMEGAS block file", _RSCIIO),
    (None, ".tvips .unf .bcf .wdf .sur", "a microscope maker's file", _RSCIIO),
    (rb"TPX3[\0-\x0f]", ".tpx3", "a Timepix3 list of events", "Add its events up into images, and save those as .npy."),
    (rb"PQTTTR\0|PQHISTO\0", ".ptu .phu", "a PicoQuant file", _with("ptufile")),
    (rb"\{\s+HEADER_BYTES=", "", "an ADSC or Rigaku detector's image", _with("fabio")),
    (rb"FORMAT :\s*\d+\s+VERSION:", ".sfrm .gfrm", "a Bruker detector's image", _with("fabio")),
    (rb"(\xd2\x04\0\0|\0\0\x04\xd2).{60}mar research", ".mar2300 .mar3450", "a MAR345 image", _with("fabio")),
    (rb"NRRD000\d", ".nrrd .nhdr", "an NRRD file", _with("pynrrd")),
    (rb".{344}n[+i]1\0", ".nii", "a NIfTI file", _with("nibabel")),
    (rb"ObjectType = Image", ".mha .mhd", "a MetaImage file", _with("SimpleITK")),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51\0", ".jp2 .j2k", "a JPEG 2000 picture", _PICTURE),
    (rb"RIFF....WEBP|\x76\x2f\x31\x01\x02|8BPS\0[\x01\x02]", ".webp .exr .psd", "a WebP, EXR or PSD picture", _PICTURE),
    (rb"P[1-47Ff]\s+(#[^\n]*\n)*(\d+\s+\d+\s|WIDTH)", ".pbm .pfm .pam", "a rare kind of Netpbm picture", _PICTURE),
    (None, ".dng .cr2 .nef .arw .raf", "a photographic camera's raw file", _with("rawpy")),
    (rb"\x0e\x03\x13\x01", "", "an HDF4 file", "Convert it with `h4toh5 FILE`."),
    (rb"CDF[\x01\x02\x05]\x00\x00", "", "a classic netCDF file", "Convert it with `nccopy -k nc4 FILE capture.h5`."),
    (rb"TDSh", "", "the index of a TDMS file", "Open the .tdms file instead."),
    (rb"(.{0,32})WAVEDESC\x00", ".trc", "a LeCroy waveform", _SCOPE),
    (rb"(AG|RG)[01]\d.{3}\x00", "", "a Keysight or Rigol binary waveform", _SCOPE),
    (rb"(\x0f\x0f|\xf0\xf0):WFM#|:WFMP(RE)?:|:WFMOUTPRE:", ".isf", "a Tektronix waveform", _SCOPE),
    (rb"\{TYPE: ?SM[UW]-", ".wv", "a Rohde & Schwarz generator's waveform", _with("RsWaveform")),
    (None, ".wfm", "an oscilloscope's own waveform file", _SCOPE),
    (rb"BLUE(EEEI|IEEE)", "", "a MIDAS Blue file", "Convert it to SigMF with sigmf_convert."),
    (None, ".sdriq", "an SDRangel recording", "Record to WAV or SigMF in SDRangel."),
    (
        rb"[\x07\x09]\x07\x02\x00.{0,200}rx_rate", "", "a GNU Radio File Meta Sink file",
        "Pass it from a File Meta Source to a File Sink, and open that file. "
        "`gr_read_file_metadata FILE` gives its type and rate.",
    ),
    (rb"\xed\xde\xad\xab", ".m5b .m4", "a Mark 4 or Mark 5B recording", "Read it with baseband, and pipe it in."),
    (
        rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\n\r\r\n....\x4d\x3c\x2b\x1a", ".pcap .pcapng",
        "a packet capture", "Send its packets to a udp:// source.",
    ),
    (rb"PAR1\x15|ARROW1\x00", ".parquet", "a Parquet or Arrow table", "Save it as CSV or .npy."),
    (rb"\x80[\x04\x05]\x95.{4}\x00{4}", ".pkl", "a Python pickle", "Save the array with numpy.save."),
    (rb"SQLite format 3\x00", ".qmon", "a qmon recording or other database", "Open a recording: `qmon open FILE`."),
    (rb"%PDF-", ".pdf", "a PDF document", _NOT_SAMPLES),
    (rb"\x7fELF[\x01\x02]", "", "a program", _NOT_SAMPLES),
    (rb"version https://git-lfs", "", "a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|!doctype|html)", ".xml .html", "an XML or HTML page", _NOT_SAMPLES),
    (rb"\xff\xfe([\t\n\r -~\xb5]\x00){16}|\xfe\xff(\x00[\t\n\r -~\xb5]){16}", "", "UTF-16 text", "Save it as UTF-8."),
    (None, ".sigmf-collection", "a SigMF collection", "Open the .sigmf-meta of one of its recordings."),
    (None, ".cl .json .md .py .toml", "source code or a document", _CONVERT),
    (None, ".vdif", "a VDIF recording", "Its frames are not consecutive. Read it with baseband, and pipe it in."),
]  # fmt: skip


def _frame_options(channels: int) -> str:
    """A spectrum with more channels than a frame may have becomes a row of an image."""
    return f"--channels {channels}" if channels <= MAX_CHANNELS else f"--channels 1 --shape 256x{channels}"


def _through_baseband(dtype: str, channels: int, needs_rate: bool = False) -> str:
    units, rate = (", astropy.units as u", ", sample_rate=RATE * u.Hz") if needs_rate else ("", "")
    return (
        f'Pipe it in with the package baseband: `python -c "import sys, baseband{units}; '
        f"f = baseband.open(sys.argv[1], 'rs'{rate}); [sys.stdout.buffer.write(f.read(min(4096, f.shape[0] - at))"
        f'.tobytes()) for at in range(0, f.shape[0], 4096)]" FILE | qmon --source - --dtype {dtype} '
        f"{_frame_options(channels)}`."
    ) + (" The file does not give its sample rate, so write that in place of RATE, in Hz." if needs_rate else "")


def _after_header(header_bytes: int, dtype: str | None, channels: int, more: str = "") -> str:
    if dtype is None:
        return "Unpack its samples to 8 bits or more, and pipe them in: `... | qmon --source - --dtype TYPE`."
    return (
        f"Play the samples after its header: `qmon --source FILE --source-options format=raw,offset={header_bytes} "
        f"--dtype {dtype} {_frame_options(channels)}{more}`."
    )


def _dada(head: bytes) -> Foreign | None:
    if not re.match(rb"[\t\n\r -~]{32}", head) or not re.search(rb"(?m)^HDR_(SIZE|VERSION)\s+\d", head):
        return None
    keys = {key.decode(): float(value) for key, value in re.findall(rb"(?m)^(\w+)[ \t]+(\d{1,12}\.?\d*)\s", head)}
    dtype = {8: "i8", 16: "i16", 32: "f32"}.get(int(keys.get("NBIT", 8)))
    if dtype and keys.get("NDIM") == 2:
        dtype = f"c{dtype}"
    channels = int(keys.get("NPOL", 1) * keys.get("NCHAN", 1))
    if keys.get("NCHAN", 1) > 1 and re.search(rb"(?m)^ORDER[ \t]+[^T\s]", head):  # time is not the slowest axis
        return Foreign(
            "a PSRDADA recording", "Put its samples in the order of time, as with baseband, and pipe them in."
        )
    rate = f" --sample-rate {1e6 / keys['TSAMP']:.12g}" if keys.get("TSAMP") and channels <= MAX_CHANNELS else ""
    return Foreign("a PSRDADA recording", _after_header(int(keys.get("HDR_SIZE", 4096)), dtype, channels, rate))


def _filterbank(head: bytes) -> Foreign | None:
    if not head.startswith(b"\x0c\0\0\0HEADER_START"):
        return None
    found = re.findall(rb"(?s)\0(nbits|nchans|nifs)(....)", head)
    keys = {key: int.from_bytes(value, "little") for key, value in found}
    dtype = {8: "u8", 16: "u16", 32: "f32"}.get(keys.get(b"nbits", 0))
    shape = f" --shape 256x{keys.get(b'nchans', 1) * keys.get(b'nifs', 1)}"
    return Foreign("a SIGPROC filterbank file", _after_header(head.find(b"HEADER_END") + 10, dtype, 1, shape))


def _guppi(head: bytes) -> Foreign | None:
    if not re.match(rb"[A-Z][\w -]{7}= ", head) or b"BLOCSIZE=" not in head:
        return None
    keys = {key: int(value) for key, value in re.findall(rb"(OBSNCHAN|NPOL) *= *'?(\d{1,9})", head)}
    channels = keys.get(b"OBSNCHAN", 1) * (2 if keys.get(b"NPOL", 1) > 2 else 1)
    return Foreign("a GUPPI raw recording", _through_baseband("cf32", channels))


def _vdif(head: bytes, path: Path) -> Foreign | None:
    """VDIF has no signature, but each frame's header gives the frame length and repeats most of the first header."""
    frame_bytes = 8 * int.from_bytes(head[8:11], "little")
    if not 64 <= frame_bytes <= 1 << 20 or (count := min(64, path.stat().st_size // frame_bytes)) < 2:
        return None
    headers = []
    with path.open("rb") as file:
        for index in range(count):
            file.seek(index * frame_bytes)
            headers.append(struct.unpack("<IIIHH", file.read(16)))
        file.seek((path.stat().st_size // frame_bytes - 1) * frame_bytes)
        last_second = int.from_bytes(file.read(4), "little") & 0x3FFFFFFF
    constants = {(number >> 24, size, station, kind >> 10) for _, number, size, station, kind in headers}
    places = [(second & 0x3FFFFFFF, number & 0xFFFFFF, kind & 0x3FF) for second, number, _, _, kind in headers]
    threads = {thread for _, _, thread in places}
    # Some recorders give each thread a clock of its own, so a frame is compared with the last of its thread.
    steps = [pair for thread in threads for pair in pairwise(place for place in places if place[2] == thread)]
    steps_are_small = all(
        (now[0] == before[0] and abs(now[1] - before[1]) <= 1) or (now[0] == before[0] + 1 and now[1] == 0)
        for before, now in steps or pairwise(places)
    )
    if len(constants) > 1 or len(set(places)) < count or not steps_are_small:
        return None
    # Headers with extended data of version 1 or 3 give the rate. Without them, baseband counts a second's frames.
    has_rate = (not head[3] & 0x40 and head[19] in (1, 3)) or last_second > places[0][0]
    remedy = _through_baseband("cf32" if head[15] >> 7 else "f32", len(threads) << (head[11] & 0x1F), not has_rate)
    return Foreign("a VDIF recording", remedy)


def foreign_by_content(path: Path, head: bytes) -> Foreign | None:
    for start, _, what, remedy in _KNOWN:
        if start and re.match(start, head, re.DOTALL):
            return Foreign(what, remedy)
    if path.name.lower().endswith(".wfm.bin"):  # its 8 bytes of header have no signature
        return Foreign("a Rohde & Schwarz oscilloscope's waveform", _SCOPE)
    return _dada(head) or _filterbank(head) or _guppi(head) or _vdif(head, path)


def foreign_by_suffix(path: Path) -> Foreign | None:
    suffix = path.suffix.lower()
    return next((Foreign(what, remedy) for _, suffixes, what, remedy in _KNOWN if suffix in suffixes.split()), None)
