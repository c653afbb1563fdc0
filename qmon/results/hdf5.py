"""Results in HDF5, with record numbers, times, gaps and settings."""

import io
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

import qmon
from qmon.model.messages import Setup
from qmon.model.sink import ResultBlock
from qmon.results.writer import ResultFile, rows_of

VERSION = 1
_CHUNK_BYTES = 64 << 10
_LIST_CHUNK_BYTES = 4 << 10
_CLOSING_BYTES = 32 << 10  # for the last gap, and the indexes that grow with it


class _Reserving(io.FileIO):
    """A write that fails ruins an HDF5 file, so space is taken beforehand. Going through Python also frees the
    interpreter lock while the disk is slow."""

    end = 0  # of what the library uses

    def truncate(self, size: int | None = None, /) -> int:
        self.end = size or 0
        return self.end

    def reserve(self, nbytes: int) -> None:
        if sys.platform == "linux":
            os.posix_fallocate(self.fileno(), self.end, nbytes)
        else:
            super().truncate(self.end + nbytes)

    def trim(self) -> None:
        super().truncate(self.end)


def _frequencies(setup: Setup) -> NDArray[Any]:
    source, rate = setup.source, setup.source.sample_rate
    if source.format.components == 1:
        return np.fft.rfftfreq(setup.settings.fft_size, 1 / (rate or 1))
    return np.fft.fftfreq(setup.settings.fft_size, 1 / (rate or 1)) + ((source.centre_frequency or 0) if rate else 0)


def _times_s(result: ResultBlock) -> NDArray[Any]:
    """Only a buffer is timed, so its records are spread evenly over the time that it took to fill."""
    count = result.block.count
    return (
        result.block.begin_ns + (result.block.complete_ns - result.block.begin_ns) / count * np.arange(1, count + 1)
    ) / 1e9


class H5File(ResultFile):
    def __init__(self, path: Path, setup: Setup, wall_time_s: float) -> None:
        self.path, self._next_record = path, 0
        self._disk = _Reserving(path, "w+")
        options = json.dumps(setup.settings.as_options())
        try:
            self._disk.reserve(
                4 * _CLOSING_BYTES + 8 * setup.settings.fft_size * setup.plan.gives_spectra + 2 * len(options)
            )
        except OSError:
            self._disk.close()
            raise
        self._disk.trim()  # the library wants an empty file
        file = self._file = h5py.File(self._disk, "w", rdcc_nbytes=0)
        source = setup.source
        about = {
            "format": "qmon results", "version": VERSION, "qmon": qmon.__version__, "settings": options,
            "start_time": datetime.fromtimestamp(wall_time_s, UTC).isoformat(), "device": setup.device.name,
            "dtype": source.format.dtype, "channels": source.format.channels, "record_bytes": setup.record_bytes,
            "sample_rate": source.sample_rate, "centre_frequency": source.centre_frequency, "produced": -1,
        }  # fmt: skip
        file.attrs.update({name: value for name, value in about.items() if value is not None})
        if setup.plan.gives_spectra:
            file["frequency"] = _frequencies(setup)
            file["frequency"].attrs["unit"] = "Hz" if source.sample_rate else "cycles a sample"
            self._results = self._list("results", "<f4", (source.format.channels, len(file["frequency"])), _CHUNK_BYTES)
        else:
            self._results = self._list("results", "u1", (setup.result_bytes,), _CHUNK_BYTES)
        self._record, self._time_s = self._list("record", "<i8"), self._list("time_s", "<f8")
        self._gaps, self._holed = self._list("gaps", "<i8", (2,)), self._list("holed", "<i8")
        file.flush()

    def _list(self, name: str, dtype: str, row: tuple[int, ...] = (), chunk_bytes: int = _LIST_CHUNK_BYTES) -> Any:
        rows = max(1, chunk_bytes // np.dtype((dtype, row)).itemsize)
        return self._file.create_dataset(
            name, (0, *row), dtype, maxshape=(None, *row), chunks=(rows, *row), fill_time="never"
        )

    def _append(self, rows: dict[Any, NDArray[Any]], margin_bytes: int) -> None:
        nbytes = sum(values.nbytes for values in rows.values())
        self._disk.reserve(nbytes + nbytes // 16 + margin_bytes)
        for dataset, values in rows.items():
            if len(values):
                dataset.resize(len(dataset) + len(values), axis=0)
                dataset[-len(values) :] = values
        self._file.flush()  # so that a killed qmon leaves a readable file

    def write(self, results: list[ResultBlock]) -> None:
        data = rows_of(results[0]) if len(results) == 1 else np.concatenate([rows_of(result) for result in results])
        records = np.concatenate(
            [np.arange(result.block.record, result.block.record + result.block.count) for result in results]
        )
        due = np.append(self._next_record, records[:-1] + 1)
        rows = {
            self._results: data.view(self._results.dtype).reshape(-1, *self._results.shape[1:]),
            self._record: records,
            self._time_s: np.concatenate([_times_s(result) for result in results]),
            self._gaps: np.column_stack([due, records - due])[records > due],
            self._holed: np.array([record for result in results for record in result.block.holed], np.int64),
        }
        self._append(rows, _CHUNK_BYTES + 3 * _CLOSING_BYTES)
        self._next_record = int(records[-1]) + 1

    def close(self, produced: int) -> None:
        with self._disk:
            with self._file:
                self._file.attrs.modify("produced", produced)
                if produced > self._next_record:
                    gap = np.array([[self._next_record, produced - self._next_record]])
                    self._append({self._gaps: gap}, _CLOSING_BYTES)
            self._disk.trim()
