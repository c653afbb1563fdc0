"""Replay of a WAV file."""

import re
from pathlib import Path

import numpy as np
import soundfile

from qmon.model.errors import BadInput, Failure
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.model.source import Replay
from qmon.sources.describe import describe

# Every other encoding is read as i16. The library puts 24 bits into the top of 32.
_DTYPES = {"PCM_U8": "u8", "PCM_24": "i32", "PCM_32": "i32", "FLOAT": "f32", "DOUBLE": "f64"}


class WavFile(Replay):
    def __init__(self, settings: Settings) -> None:
        path = Path(settings.source).expanduser()
        path.open("rb").close()  # the library calls a missing file a "system error"
        try:
            file = self._file = soundfile.SoundFile(path)
        except soundfile.LibsndfileError as error:
            raise BadInput(
                f"{path.name} is not a WAV file: {error.error_string} Check that it is the right file."
            ) from None
        self._stored = SampleFormat(_DTYPES.get(file.subtype, "i16"), file.channels)
        notices: tuple[str, ...] = ()
        if re.search(r"(?m)^data *: \d+ \(should be", file.extra_info):
            notices = (f"{path.name} is cut short. The {file.frames:,} frames that it holds are played.",)
        self.info = describe(settings, "REPLAY", path.name, self._stored, file.samplerate, file.frames, notices)

    def read(self, frame: int, into: Bytes) -> None:
        stored = self._stored
        frames = into.view(stored.component).reshape(-1, stored.channels)
        decoded = np.empty(frames.shape, np.int16) if stored.dtype == "u8" else frames
        try:
            self._file.seek(frame)
            if len(self._file.read(out=decoded)) < len(frames):
                raise Failure(f"{self.info.name} became shorter while it was played. Start again.")
        except soundfile.LibsndfileError as error:
            raise Failure(f"Cannot read {self.info.name}: {error.error_string} Check the file.") from None
        if decoded is not frames:
            frames[:] = (decoded >> 8) + 128

    def close(self) -> None:
        self._file.close()


def open_source(settings: Settings) -> WavFile:
    return WavFile(settings)
