"""Results as raw bytes, with a list of any gaps beside them."""

import contextlib
from pathlib import Path

import numpy as np

from qmon.model.source import Result
from qmon.storage.results import ResultFile

_GAPS_HEADER = "# qmon gaps, version 1\nkind,first_record,records,byte_offset\n"


def gaps_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.gaps.csv")


class BinFile(ResultFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("wb", buffering=0)
        gaps_path(path).unlink(missing_ok=True)
        self._next_record = self._nbytes = 0
        self._has_gaps = False

    def write(self, results: list[Result]) -> None:
        record, nbytes, gaps = self._next_record, self._nbytes, []
        for result in results:
            if result.record > record:
                gaps.append(f"lost,{record},{result.record - record},{nbytes}\n")
            gaps += (f"holed,{one},1,{nbytes + (one - result.record) * result.data.shape[1]}\n" for one in result.holed)
            record, nbytes = result.record + len(result.data), nbytes + result.data.nbytes
        data = results[0].data if len(results) == 1 else np.concatenate([result.data for result in results])
        try:
            left = data.reshape(-1).data
            while left:
                left = left[self._file.write(left) :]
            self._list(gaps)
        except OSError:
            with contextlib.suppress(OSError):  # a pipe or a device cannot be cut
                self._file.truncate(self._nbytes)
            raise
        self._next_record, self._nbytes = record, nbytes

    def _list(self, gaps: list[str]) -> None:
        if gaps:
            with gaps_path(self.path).open("a", encoding="ascii") as file:
                file.writelines([_GAPS_HEADER] * (not self._has_gaps) + gaps)
            self._has_gaps = True

    def close(self, produced: int) -> None:
        self._file.close()
        if produced > self._next_record:
            self._list([f"lost,{self._next_record},{produced - self._next_record},{self._nbytes}\n"])
