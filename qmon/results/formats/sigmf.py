"""I/Q input as a SigMF recording, beside the HDF5 file of its results."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import qmon
from qmon.acquisition.buffers import Block
from qmon.model.messages import Setup
from qmon.model.results.saving import sigmf_paths
from qmon.results.formats.disk import DiskFile, as_bytes, create_whole
from qmon.results.formats.file import PAGE_BYTES, Mark, ResultFile
from qmon.results.sink import ResultBlock

_END = b"\n]}\n"


def _opening_text(setup: Setup, results: Path) -> bytes:
    source, form = setup.source, setup.source.format
    about = {
        "core:version": "1.2.0",
        "core:datatype": form.dtype + "_le" * (form.component.itemsize > 1),
        "core:num_channels": form.channels,
        "core:sample_rate": source.sample_rate,
        "core:recorder": f"qmon {qmon.__version__}",
        "core:description": f"The input of the results in {results.name}.",
    }
    known = json.dumps({name: value for name, value in about.items() if value is not None}, indent=2)
    return f'{{"global": {known},\n"annotations": [],\n"captures": ['.encode()


class WithSigmf(ResultFile):
    """Adds a SigMF recording of the input, which is the last part of each block, to a results file.

    A capture begins after each gap. It is listed in the metadata before its samples are written.
    """

    def __init__(self, results: ResultFile, setup: Setup, wall_time_s: float) -> None:
        self.path = results.path
        self._results, self._setup, self._wall_time_s = results, setup, wall_time_s
        self._opening = _opening_text(setup, results.path)
        self._captures: list[tuple[int, bytes]] = []  # each with its first row
        self._next_record: int | None = None
        data_path, self._meta_path = sigmf_paths(results.path)
        with ExitStack() as on_failure:
            on_failure.callback(results.close, 0, [])
            self._data = on_failure.enter_context(closing(DiskFile(data_path)))
            self._rewrite_meta()
            on_failure.pop_all()

    def _rewrite_meta(self) -> None:
        text = b"".join([self._opening, *(text for _, text in self._captures), _END])
        create_whole(self._meta_path, text)
        self._meta_bytes = len(text)

    def _capture(self, row: int, block: Block) -> bytes:
        source = self._setup.source
        frames = self._setup.record_bytes // source.format.frame_bytes
        capture: dict[str, Any] = {"core:sample_start": row * frames, "core:global_index": block.record * frames}
        if source.centre_frequency is not None:
            capture["core:frequency"] = source.centre_frequency
        if source.kind == "LIVE":
            began = datetime.fromtimestamp(self._wall_time_s + block.begin_ns / 1e9, UTC)
            capture["core:datetime"] = began.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return f"{',' * bool(row)}\n  {json.dumps(capture)}".encode()

    def _list(self, captures: list[tuple[int, bytes]]) -> None:
        """Adds captures in place if one write within a page suffices, so that the file is always valid JSON."""
        self._captures += captures
        at, text = self._meta_bytes - len(_END), b"".join([text for _, text in captures]) + _END
        if at % PAGE_BYTES + len(text) > PAGE_BYTES:
            self._rewrite_meta()
            return
        with closing(DiskFile(self._meta_path, "r+")) as meta:
            meta.write_at(at, [as_bytes(text)])
        self._meta_bytes = at + len(text)

    def write(self, results: Sequence[ResultBlock], marks: Sequence[Mark]) -> None:
        captures, row = [], self.rows
        for result in results:
            if result.block.record != self._next_record:
                captures.append((row, self._capture(row, result.block)))
            row += result.block.count
            self._next_record = result.block.record + result.block.count
        if captures:
            self._list(captures)
        self._data.append([result.parts[-1] for result in results])
        try:
            self._results.write(results, marks)
        finally:
            self.rows = self._results.rows

    def check(self) -> None:
        self._results.check()
        self._data.check()

    def close(self, produced: int, marks: Sequence[Mark]) -> None:
        """After a failure, the input is cut back to the records that have results."""
        with ExitStack() as stack:
            stack.callback(self._results.close, produced, marks)
            with closing(self._data):
                self._data.resize(self.rows * self._setup.record_bytes)
            if self._captures and self._captures[-1][0] >= self.rows:
                self._captures = [one for one in self._captures if one[0] < self.rows]
                self._rewrite_meta()
