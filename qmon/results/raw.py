"""Results as raw bytes, with a list of any gaps beside them."""

import contextlib
import io
from pathlib import Path

import numpy as np

from qmon.model.sink import ResultBlock
from qmon.results.writer import ResultFile, rows_of

_GAPS_HEADER = "# qmon gaps, version 1\nkind,first_record,records,byte_offset\n"


def gaps_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.gaps.csv")


def _append(file: io.FileIO, data: memoryview) -> None:
    while data:
        data = data[file.write(data) :]


def _cut(file: io.FileIO, nbytes: int) -> None:
    with contextlib.suppress(OSError):  # a pipe or a device cannot be cut
        file.truncate(file.seek(nbytes))


class BinFile(ResultFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = io.FileIO(path, "w")
        gaps_path(path).unlink(missing_ok=True)
        self._next_record = self._nbytes = self._gaps_bytes = 0
        try:
            if path.is_file():  # begun now, since a disk that has filled up has no room for another file
                self._list([""])
        except OSError:
            self._file.close()
            raise

    def write(self, results: list[ResultBlock]) -> None:
        record, nbytes, gaps = self._next_record, self._nbytes, []
        for result in results:
            if result.block.record > record:
                gaps.append(f"lost,{record},{result.block.record - record},{nbytes}\n")
            gaps += (
                f"holed,{one},1,{nbytes + (one - result.block.record) * rows_of(result).shape[1]}\n"
                for one in result.block.holed
            )
            record, nbytes = result.block.record + result.block.count, nbytes + rows_of(result).nbytes
        data = rows_of(results[0]) if len(results) == 1 else np.concatenate([rows_of(result) for result in results])
        try:
            _append(self._file, data.reshape(-1).data)
            self._list(gaps)
        except OSError:
            _cut(self._file, self._nbytes)
            raise
        self._next_record, self._nbytes = record, nbytes

    def _list(self, gaps: list[str]) -> None:
        if gaps and not self.path.is_char_device():
            text = "".join([_GAPS_HEADER] * (not self._gaps_bytes) + gaps).encode()
            with io.FileIO(gaps_path(self.path), "a") as file:
                try:
                    _append(file, memoryview(text))
                except OSError:
                    _cut(file, self._gaps_bytes)
                    raise
            self._gaps_bytes += len(text)

    def close(self, produced: int) -> None:
        self._file.close()
        if produced > self._next_record:
            self._list([f"lost,{self._next_record},{produced - self._next_record},{self._nbytes}\n"])
        if self._gaps_bytes == len(_GAPS_HEADER):
            gaps_path(self.path).unlink(missing_ok=True)
