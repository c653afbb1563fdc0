import gc
import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from hypothesis import settings as hypothesis_settings

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.ipc.spawn import own_command
from qmon.model.settings import Settings
from qmon.station.engines import start_engine
from qmon.station.session import Session
from tests.launches import launch_on_threads
from tests.stations import children, eventually, serving

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # in each child process, idle threads would spin for 80 ms
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many child processes would compile qmon anew
_CONFIG = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # on Windows, an ending station holds its log
os.environ["XDG_CONFIG_HOME"] = _CONFIG.name  # not the user's own remembered layout
os.environ["QMON_STATIONS"] = str(Path(_CONFIG.name, "stations"))  # nor the user's own stations
os.environ["QMON_LOG"] = str(Path(_CONFIG.name, "qmon.log"))
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


def make_settings(**options):
    """Options as they are typed: `make_settings(rate="max", record_size="4KiB")`."""
    return Settings().with_options({name: str(value) for name, value in options.items()})


class SharedEngine:
    """One engine process serves all tests, until one of them makes it fail."""

    engine = None

    @classmethod
    def get(cls):
        if cls.engine is None or not cls.engine.alive:
            cls.close()
            cls.engine = start_engine()
        return cls.engine

    @classmethod
    def close(cls):
        if cls.engine is not None:
            cls.engine.close()
        cls.engine = None


def pytest_configure(config):
    config.addinivalue_line("markers", "kernel_fault: runs a crashing or endless kernel, on a CPU device only")
    config.addinivalue_line("markers", "own_processes: its windows launch stations as processes, and not on a thread")


def pytest_collection():
    gc.disable()  # importing creates no garbage


def pytest_collection_finish():
    gc.freeze()  # or each full collection, such as the one after a test of the window, would go through every module
    gc.enable()


def pytest_sessionfinish():
    _CONFIG.cleanup()
    SharedEngine.close()


def child_pids():
    """On Linux, psutil would read the state of every process on the machine, twice for each test."""
    try:
        lists = [(thread / "children").read_text() for thread in Path("/proc/self/task").iterdir()]
        listed = map(psutil.Process, map(int, " ".join(lists).split()))
        return {child.pid for child in listed if child.status() != psutil.STATUS_ZOMBIE}
    except (OSError, psutil.NoSuchProcess):  # another system, or a thread or child has just ended
        return {child.pid for child in children()}


@pytest.fixture(autouse=True)
def nothing_leaks():
    def alive():
        shared = SharedEngine.engine
        threads = {thread for thread in threading.enumerate() if thread.name.startswith("qmon")}
        return (child_pids() | threads) - ({shared.process.pid, shared._reader} if shared else set())

    before = alive()
    yield
    end = time.monotonic() + 10
    while (leaked := alive() - before) and time.monotonic() < end:
        time.sleep(0.02)
    assert not leaked


@pytest.fixture
def settings():
    return make_settings


@pytest.fixture
def start():
    """Starts a session on the real device. It is stopped after the test."""
    sessions = []

    def start(**options):
        sessions.append(Session(make_settings(**options), SharedEngine.get()))
        return sessions[-1]

    yield start
    for session in sessions:
        if session.running and not session.stopping:
            session.stop()
        session.wait()
        session.close()


@pytest.fixture
def run():
    """Runs to the end on the real device, and returns the session."""

    def run(**options):
        with closing(Session(make_settings(**options), SharedEngine.get())) as session:
            session.wait()
        assert session.history.totals.ledger.balanced
        return session

    return run


@pytest.fixture
def until():
    """Pumps a session until a condition holds. The limit only keeps a broken test from hanging."""

    def until(session, condition):
        end = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < end, "the condition never came true"
            assert session.history.finished is None, session.history.finished
            session.pump(0.02)

    return until


@pytest.fixture
def qmon(tmp_path):
    """Runs the command in a scratch folder. With --json, the result's `json` is what it printed."""

    def qmon(*arguments, env=None, **more):
        if "input" not in more:
            more.setdefault("stdin", subprocess.DEVNULL)
        command = own_command(*map(str, arguments))
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, env=os.environ | (env or {}), **more)
        done.stdout = done.stdout.decode().replace(os.linesep, "\n")
        done.stderr = done.stderr.decode().replace(os.linesep, "\n")
        assert "Traceback" not in done.stderr, done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments else None
        return done

    return qmon


@pytest.fixture
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the folder of real inputs is absent")
    return SAMPLES


@pytest.fixture
def serve():
    """Starts a listed station on the real device, in this process. It is ended after the test."""
    with ExitStack() as stack:

        def serve(name="bench", **options):
            chosen = make_settings(**{"workload": "copy", "record_size": 4096, "buffers": 512} | options)
            return stack.enter_context(serving(chosen, name, SharedEngine.get()))

        yield serve


@pytest.fixture
def quick_launches(request, monkeypatch):
    """A station that the test launches borrows the shared engine, unless the test has another use for that."""
    if not (request.node.get_closest_marker("own_processes") or {"start", "run", "serve"} & {*request.fixturenames}):
        launch_on_threads(monkeypatch, SharedEngine.get)


@pytest.fixture
def attach():
    """A view of a station, once it has the history."""
    with ExitStack() as stack:

        def attach(address="bench"):
            view = stack.enter_context(closing(StationClient(Address.parse(address))))
            eventually(lambda: view.history.setup, view)
            return view

        yield attach


@pytest.fixture(autouse=True)
def no_earlier_runs():
    """Tests share the names of stations."""
    for path in Path(_CONFIG.name, "stations").glob("*.handover"):
        path.unlink(missing_ok=True)
