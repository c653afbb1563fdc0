import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from qmon.model.errors import BadInput
from qmon.storage.locks import FileLock, is_locked

HOLDER = """
import os, pathlib, sys
from qmon.storage.locks import FileLock
lock = FileLock(pathlib.Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
os._exit(1)
"""


def test_a_lock_keeps_out_a_second_writer_and_leaves_no_file(tmp_path):
    path = tmp_path / "out.h5"
    assert not is_locked(path) and not list(tmp_path.iterdir())
    lock = FileLock(path)
    assert is_locked(path)
    with pytest.raises(BadInput, match="another run"):
        FileLock(path)
    with ThreadPoolExecutor() as pool:
        pool.submit(lock.release).result()
    lock.release()
    assert not is_locked(path) and not list(tmp_path.iterdir())


def test_the_lock_of_a_dead_run_is_ignored(tmp_path):
    path = tmp_path / "out.h5"
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        was_locked = is_locked(path)
    assert was_locked and not is_locked(path)
    FileLock(path).release()
    assert not list(tmp_path.iterdir())
