"""The short-lived process that performs a `Rehearsal`, and the engine's call that waits for it."""

import os
import subprocess
from contextlib import suppress
from multiprocessing import connection

from qmon.engine.rehearsal import Rehearsal
from qmon.ipc.spawn import REHEARSAL_FLAG, inherited_pipe, spawn, take_signals

_TIMEOUTS = 6  # of hang-timeout, for all its kernels together


def rehearse(rehearsal: Rehearsal) -> None:
    """Whatever goes wrong there goes wrong again in the real build, which reports it."""
    ours, theirs = connection.Pipe()
    with theirs:
        quiet = subprocess.DEVNULL
        process = spawn(REHEARSAL_FLAG, theirs.fileno(), stdin=quiet, stdout=quiet, stderr=quiet)
    with ours, suppress(OSError, subprocess.TimeoutExpired):
        ours.send(rehearsal)
        process.wait(_TIMEOUTS * rehearsal.setup.settings.hang_timeout)
    process.kill()
    process.wait()


def perform_for_engine(handle: int) -> None:
    take_signals(lambda number: os._exit(1))
    try:
        inherited_pipe(handle).recv().perform()
    finally:
        os._exit(0)  # a driver's own clean-up can wait for ever for a hung kernel
