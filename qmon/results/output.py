"""`--output`: every good result goes to one file, and a slow disk backs up into the ring."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from qmon.model.errors import Failure
from qmon.model.messages import Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.processing import Listener
from qmon.model.results.saving import CUT_SHORT, AbandonResults, other_format
from qmon.model.settings import Settings
from qmon.model.units import counted
from qmon.results.closing import Closing
from qmon.results.formats.file import ResultFile
from qmon.results.formats.hdf5 import H5File, is_hdf5
from qmon.results.formats.hdf5_layout import EmptyFile
from qmon.results.formats.raw import BinFile, gaps_path
from qmon.results.sink import ResultBlock, Sink
from qmon.results.writer import Writer, marks_for
from qmon.sources.interface.source import Source
from qmon.storage.files import claim, is_device, write_refusal
from qmon.storage.inputs import files_read, refuse_inputs
from qmon.storage.locks import FileLock


def output_files(output: str) -> list[Path]:
    path = Path(output).expanduser()
    return [path] if is_hdf5(path) or not path.name or is_device(path) else [path, gaps_path(path)]


@contextmanager
def reserved(paths: Sequence[Path], force: bool) -> Iterator[None]:
    """Locks the files against other runs. Devices such as /dev/null are not locked, and can be shared."""
    with ExitStack() as stack:
        for path in paths:
            if not is_device(claim(str(path), force)):
                stack.callback(FileLock(path).release)
        yield


@contextmanager
def reserve_outputs(settings: Settings) -> Iterator[None]:
    """Call this before opening the source, since a run may wait a long time for its source."""
    paths = output_files(settings.output) if settings.output else []
    refuse_inputs(paths, files_read(settings))
    with reserved(paths, settings.force):
        yield


@contextmanager
def opening(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_refusal(path, error) from None


def open_output(output: str, setup: Setup, source: Source) -> ResultFile:
    paths = output_files(output)
    refuse_inputs(paths, files_read(setup.settings, source.files, setup.plan))
    for path in paths:  # check again: a file may have appeared while the run waited for its source
        claim(str(path), setup.settings.force, own_lock=True)
    with opening(path := paths[0]):
        if is_hdf5(path):
            return H5File(path, EmptyFile(setup, time.time()))
        return BinFile(path, setup.plan.raw_bytes, len(setup.plan.own_results))


class OutputSink(Sink, Listener):
    """Holds each result block until it is written, so a slow disk empties the result pool and stalls the chains."""

    def __init__(self, file: ResultFile, row_bytes: int, closing: Closing) -> None:
        self._writer = Writer(file, row_bytes)
        self._closing = closing
        self._cut_short = False
        if expected := other_format(file.path.name):
            closing.tell(
                f"{file.path.name} will hold raw bytes with no header, because qmon does not write {expected} files. "
                "For a file that describes its arrays, end the name with .h5 to get HDF5."
            )

    def put(self, result: ResultBlock) -> None:
        result.hold()
        self._writer.put(result)

    def hear(self, message: RunRequest | RunEvent) -> None:
        self._cut_short = self._cut_short or isinstance(message, AbandonResults)
        self._writer.mark(marks_for(message))

    def check(self) -> None:
        if self._writer.error is not None:
            raise Failure(str(self._writer.error))
        if self._cut_short:
            raise Failure(CUT_SHORT)

    def add_to(self, report: Report) -> Report:
        unwritten = max(0, report.totals.ledger.processed - self._writer.written)
        return replace(report, totals=replace(report.totals, unwritten=unwritten, writing=self._writer.meter.total))

    def close(self, totals: Totals) -> None:
        writer = self._writer
        writer.finish(totals.ledger.produced)
        self._closing.wait_for(writer, self._cut_short)
        if writer.error is not None:
            unwritten = writer.given - writer.written
            missing = f" The output lacks {counted(unwritten, 'processed record')}." if unwritten else ""
            raise Failure(f"{writer.error}{missing}")
