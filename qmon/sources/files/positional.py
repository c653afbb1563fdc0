"""Reading a file at given positions, straight into the caller's memory."""

import os
import sys
from pathlib import Path

from qmon.model.errors import Failure
from qmon.model.samples import Bytes


class PositionalFile:
    """Reads release the interpreter lock, and several threads may read at once where `parallel` is true."""

    parallel = sys.platform != "win32"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, position: int, into: Bytes) -> None:
        rest = into.data
        try:
            while len(rest):
                if sys.platform == "win32":
                    self._file.seek(position)
                    count = self._file.readinto(rest)
                else:
                    count = os.preadv(self._file.fileno(), [rest], position)
                if not count:
                    raise Failure(f"{self.path.name} became shorter while it was played. Start again.")
                position, rest = position + count, rest[count:]
        except OSError as error:
            raise Failure(f"Cannot read {self.path.name}: {error.strerror}. Check the disk.") from None

    def close(self) -> None:
        self._file.close()
