import os
import subprocess
import sys
import time

import h5py
import numpy as np
import psutil
import pytest

import qmon
from qmon import ring
from qmon.station.link import local
from tests.stations import eventually, has_gone


@pytest.fixture
def qmon_command(request):
    return request.getfixturevalue("qmon")


DYING_SCRIPT = """
import os, sys, qmon
theirs = qmon.attach("bench")
pieces = theirs.results()
next(pieces)
ours = qmon.start(source=f"shm:never-{os.getpid()}", workload="copy", name="mine")
print(0, flush=True)
sys.stdin.read()
"""


def test_a_file_waits_for_the_script_and_is_given_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = np.arange(40 * 16, dtype=np.uint16).reshape(40, 4, 4)
    np.save("frames.npy", frames)
    with qmon.start(
        source=tmp_path / "frames.npy",
        workload="camera",
        rate=400,
        buffers=64,
        duration=5,
        table={"dark": np.full((4, 4), 2)},
    ) as run:
        time.sleep(0.2)
        assert run.summary()["records"]["produced"] == 0
        following = run.results()
        assert run.save("whole.npy").wait()["records"] == 40
        pieces = list(following)
        assert np.array_equal(np.concatenate([piece["image"] for piece in pieces]), frames - 2.0)
        assert list(pieces[0].axes["image"]) == ["row", "column"]
        assert run.wait()["ended"] == "end of source"
        with pytest.raises(qmon.SourceEnded):
            run.acquire(1)
        with pytest.raises(qmon.BadInput, match="Cannot open the source"):
            run.restart(source="absent.npy")
        run.restart(source="frames.npy")
        assert run.acquire(2).record.tolist() == [0, 1]
    assert run.summary()["ended"] and run.name not in local.names()
    with pytest.raises(qmon.Error, match="has ended"):
        run.reset()


def test_a_reading_can_begin_before_its_source_and_outlasts_a_timeout():
    name = f"late-{os.getpid()}"
    with qmon.start(source=f"shm:{name}", workload="copy") as run:
        pieces = run.results(timeout_s=0.1)
        with pytest.raises(qmon.Timeout):
            next(pieces)
        with pytest.raises(qmon.BadInput, match="sets its own pace"):
            run.set(rate=5)
        with pytest.raises(qmon.BadInput, match="no region spot"):
            run.set(region="spot=")
        with ring.Writer(name, 64, 16) as writer:
            assert writer.wait_for_reader(60)
            eventually(lambda: run.status().records_per_s is not None)
            for number in range(5):
                writer.claim()[:] = number
                writer.publish()
        run.wait()
        assert [row.flat[0] for piece in pieces for array in piece.values() for row in array.view(np.uint8)] == [
            *range(5)
        ]
        with pytest.raises(qmon.SourceEnded):
            run.capture("dark")


def test_a_save_holds_the_records_that_were_asked_for(serve, tmp_path):
    serve(source="sim:camera", shape="4x4", workload="camera")
    with qmon.attach("bench") as run:
        counted = run.save(tmp_path / "a.npy", records=5)
        assert counted.wait()["records"] == 5 and np.load(tmp_path / "a.npy").shape == (5, 4, 4)
        with pytest.raises(qmon.BadInput, match="exists"):
            run.save(tmp_path / "a.npy")
        endless = run.save(tmp_path / "b.h5", arrays=["image", "input"])
        with pytest.raises(qmon.Timeout):
            endless.wait(0.05)
        shots = run.acquire(3)
        assert endless.stop()["closed"]
        short = run.save(tmp_path / "c.npy", records=10**6)
        run.stop()
        with pytest.raises(qmon.SourceEnded, match="of the 1,000,000 records"):
            short.wait()
    with h5py.File(tmp_path / "b.h5") as file:
        assert file["record"][0] == endless.first_record
        assert np.array_equal(file["results"][:][shots.record - endless.first_record], shots["image"])


def test_tables_settings_and_notes_take_effect_at_the_record_that_they_name(serve, attach, qmon_command, tmp_path):
    np.save(tmp_path / "frames.npy", np.full((8, 4, 4), 100, np.uint16))
    serve(source=tmp_path / "frames.npy", loop=True, workload="camera", param="average=2", rate=100)
    window = attach()
    with qmon.attach("bench") as run:
        pieces = run.results()
        captured = run.capture("dark", records=3)
        assert (run.table("dark") == 100).all()
        run.acquire(3)
        run.set(param={"average": 1})
        replaced = run.set(table={"dark": np.full((4, 4), 40.0)})
        run.acquire(3)
        cleared = run.set(table={"dark": None})
        levels = {}
        for piece in pieces:
            levels |= zip(piece.record.tolist(), piece["image"][:, 0, 0].tolist(), strict=True)
            if cleared in levels:
                break
        assert levels[captured - 1] == 100 and levels[captured] < 100
        assert [levels[one] for one in (replaced - 1, replaced, cleared - 1, cleared)] == [0, 60, 60, 100]
        run.note("lid open")
        run.set(param={"average": 2})
        assert qmon_command("reset", "bench", "--json").json["first_record"] > cleared
        assert "in use from record" in qmon_command("capture", "bench", "dark", "--records", "2").stderr
    eventually(lambda: any(entry.text == "lid open" for entry in window.history.log), window)
    assert window.running
    with pytest.raises(qmon.BadInput, match="has left bench"):
        run.acquire(1)


def test_bad_arguments_raise_at_once_in_the_words_of_the_command_line(serve, tmp_path):
    (tmp_path / "lab.toml").write_text('source = "cmd:mkdir ran"')
    for options, words in (
        ({"queues": 0}, "queues cannot be '0'. Give a whole number from 1 to 16."),
        ({"bufers": 4}, "Did you mean buffers"),
        ({"shape": (1, 2, 3)}, "rows and columns"),
        ({"config": tmp_path / "lab.toml"}, "would run this on your computer"),
    ):
        with pytest.raises(qmon.BadInput, match=words):
            qmon.start(**options)
    serve(source="sim:camera", shape="64x64", workload="camera")
    with pytest.raises(qmon.BadInput, match="Did you mean bench"):
        qmon.attach("bnch")
    with qmon.attach("bench") as run:
        for call, words in (
            (lambda: run.acquire(0), "n cannot be '0'"),
            (lambda: run.acquire(2.5), "n cannot be"),
            (lambda: run.acquire(10**9), "more than the free memory"),
            (lambda: run.acquire(1)["imag"], "Did you mean image"),
            (lambda: run.set(record_size=64), "cannot change during a run"),
            (lambda: run.set(on_alarm="true"), "No client can set on-alarm"),
            (lambda: run.set(table={"dark": np.ones((3, 3))}), "needs 64 × 64 values"),
            (lambda: run.set(table={"dark": [["a"]]}), "an array of numbers"),
            (lambda: run.capture("drak"), "Did you mean dark"),
            (run.reset, "nothing to reset"),
            (lambda: run.note(" "), "0 characters"),
            (lambda: run.wait(0), "still going"),
        ):
            with pytest.raises((qmon.Error, KeyError), match=words):
                call()
        assert len(run.acquire(2, reset=True).record) == 2


def test_a_script_that_is_killed_ends_its_own_run_and_no_other(serve):
    station = serve()
    command = [sys.executable, "-c", DYING_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        assert script.stdout.readline().strip() == b"0"
        processes = psutil.Process(script.pid).children(recursive=True)
        script.kill()
    eventually(lambda: all(map(has_gone, processes)))
    eventually(lambda: not station.session.unanswered)
    assert local.names() == ["bench"] and station.session.running and len(processes) >= 2


def test_the_ring_writer_brings_none_of_this():
    code = "import sys, qmon.ring; print(*sorted(name for name in sys.modules if name.startswith('qmon')))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"qmon", b"qmon.ring"]
