"""`qmon watch`."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from qmon.analysis.summary_text import in_words
from qmon.cli.output import print_json, print_rows, say
from qmon.cli.recordings import Buffers, Cycle, Period, parse_acquisition
from qmon.client.views.opening import open_trace
from qmon.ipc.spawn import ENDING_SIGNALS, own_command
from qmon.model.errors import Failure
from qmon.model.settings import OPTIONS, Settings, parse_as
from qmon.programs.watch.watcher import Watcher
from qmon.storage.recording.writer import claim_recording

_SCRATCH_BYTES = 256 << 20
_WINDOW_POLL_S = 0.1


def _print_notice(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the watched program
        say(f"qmon: {text}")


def _comes_from_the_terminal(number: int) -> bool:
    """The terminal sends Ctrl-C to the program too. Forwarding a second one could interrupt its shutdown."""
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open() as terminal:
            return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _forwarding_signals(watcher: Watcher) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        watcher.waits_for_children = False
        if watcher.program and not _comes_from_the_terminal(number):
            watcher.program.send_signal(number)

    # A signal that qmon ignores, as under nohup, must stay ignored in the program.
    numbers = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = [signal.signal(number, forward) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _wait_for_window(window: subprocess.Popen[bytes], watcher: Watcher) -> None:
    """A signal to end, now or while the program ran, closes the window."""
    with _forwarding_signals(watcher):
        if watcher.waits_for_children and window.poll() is None:
            _print_notice("The program has ended. Close the window to finish.")
        while watcher.waits_for_children and window.poll() is None:
            time.sleep(_WINDOW_POLL_S)
    window.terminate()
    window.wait()


def _own_status(status: int) -> int:
    """The program's exit status, as qmon must give it for its caller to see the same."""
    if status >= 1 << 31:  # such as Windows's 0xC0000005; Python can exit only with a signed 32-bit number
        return status - (1 << 32)
    return status if status >= 0 else 128 - status


def watch(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    no_window: Annotated[bool, typer.Option("--no-window", help="Open no window.")] = False,
    record: Annotated[str | None, typer.Option(metavar="FILE", help="Keep the recording in this file.")] = None,
    record_limit: Annotated[str | None, typer.Option(metavar="SIZE", help="Discard old detail past this size.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the recording if it already exists.")] = False,
    period: Period = None,
    buffers: Buffers = None,
    cycle: Cycle = None,
    time_all: Annotated[
        bool, typer.Option("--time-all", help="Time every command, even at rates where that slows the program.")
    ] = False,
    loader: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The OpenCL loader that the program uses. qmon says when to give it."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary as JSON on standard output, after the program's output.")
    ] = False,
) -> None:
    """Run an unmodified OpenCL or CUDA program, and advise on its speed. Its input, output and status pass through."""
    acquisition, limit_bytes = parse_acquisition(period, buffers), Settings().record_limit if record else _SCRATCH_BYTES
    if record_limit is not None:
        limit_bytes = parse_as(OPTIONS["record_limit"].kind, "record-limit", record_limit)
    has_display = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
    if not (no_window or has_display):
        raise Failure("There is no display to open a window on. Set DISPLAY, or add --no-window.")
    with ExitStack() as stack:
        scratch = partial(tempfile.TemporaryDirectory, prefix="qmon-", ignore_cleanup_errors=True)
        name = record or Path(stack.enter_context(scratch())) / "watched.qmon"
        path = claim_recording(name, force)
        watcher = Watcher(command, path, limit_bytes, _print_notice, acquisition, loader, cycle, time_all)
        stack.callback(watcher.close)
        with _forwarding_signals(watcher):
            watcher.start()
            # The window has its own process, so a slow or closed window affects neither program nor recording.
            quiet = subprocess.DEVNULL
            window = None if no_window else subprocess.Popen(own_command("open", str(path)), stdin=quiet, stdout=quiet)
            status = watcher.follow()
        if watcher.recorded:
            with closing(open_trace(path)) as recording, suppress(BrokenPipeError):
                if as_json:
                    print_json(recording.summary())
                elif recording.history.totals.commands:
                    with redirect_stdout(sys.stderr):
                        print_rows(in_words(recording.summary()))
        if window:
            _wait_for_window(window, watcher)
    raise typer.Exit(_own_status(status))
