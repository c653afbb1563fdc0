import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
import typer

from qmon.cli import app, run, stations
from qmon.client.station import StationClient
from qmon.ipc.spawn import own_command
from qmon.model.messages import Notice
from qmon.station.link import local
from tests.stations import eventually


@pytest.fixture
def typed(monkeypatch, capsys):
    """Runs a command in this process, and returns its exit status and all that it printed."""

    def typed(*arguments):
        monkeypatch.setattr(sys, "argv", ["qmon", *arguments])
        monkeypatch.setattr(app.app, "registered_commands", [])
        with pytest.raises(SystemExit) as end:
            app.main()
        return end.value.code or 0, " ".join("".join(capsys.readouterr()).split())

    return typed


@pytest.mark.parametrize("command", ["", "run", "set", "attach", "export"])
def test_help_shows_no_python_types(typed, command):
    status, text = typed(*command.split(), "--help")
    assert status == 0 and "--help" in text
    assert not [word for word in ("<bool>", "<str>", "<list", "<path>", "...}...") if word in text]


def test_a_wrong_flag_leads_to_its_commands_help(typed):
    assert typed("set", "bench", "--buffers") == (2, "No such option: --buffers. See qmon set --help.")


def test_the_commands(typed, serve, monkeypatch):
    def as_json(*arguments):
        status, text = typed(*arguments, "--json")
        assert status == 0
        return json.loads(text)

    monkeypatch.setattr(stations, "_QUIET_ANSWER_S", 600)  # a busy machine may be slow to change
    serve(buffers=256)
    assert [one["name"] for one in as_json("list")["stations"]] == ["bench"]
    assert as_json("set", "bench", "queues=3", "rate=50")["settings"]["queues"] == 3
    status, text = typed("set", "bench", "on-alarm=true")
    assert status == 2 and "No client" in text
    so_far = as_json("status", "bench")
    assert (so_far["settings"]["rate"], so_far["ended"], so_far["name"]) == (50, None, "bench")
    last = as_json("stop", "bench")
    assert last["ended"] == "stopped"
    assert last["records"]["produced"] == last["records"]["processed"] >= so_far["records"]["processed"]
    assert typed("status", "bench")[0] == 2


def test_a_change_or_stop_that_takes_long_says_why_and_keeps_its_json_clean(serve, monkeypatch, capsys):
    serve(buffers=256)
    monkeypatch.setattr(stations, "_QUIET_ANSWER_S", -1)
    stations.set_options("bench", ["queues=3"], as_json=True)
    printed = capsys.readouterr()
    assert "Waiting for bench" in printed.err and "finish the records in its ring" in " ".join(printed.err.split())
    assert json.loads(printed.out)["settings"]["queues"] == 3
    with pytest.raises(typer.Exit):
        stations.stop("bench", as_json=True)
    printed = capsys.readouterr()
    assert "processes every record that it has received" in " ".join(printed.err.split())
    assert json.loads(printed.out)["records"]["aborted"] == 0


def test_status_names_the_files_and_the_latest_notices(typed, serve, tmp_path):
    session = serve(record=tmp_path / "a.qmon", output=tmp_path / "a.bin").session
    for number in range(12):
        session.tell(Notice(f"Number {number}."))
    eventually(lambda: any(entry.text == "Number 11." for entry in list(session.history.log)))  # others may follow
    text = typed("status", "bench")[1]
    assert "Recording" in text and "Output" in text and "earlier notices" in text
    assert "Notice Number 11." in text and "Number 1." not in text


def test_set_and_stop_say_that_the_source_is_not_there_yet(typed, settings, monkeypatch):
    class Cancelled(Exception):
        pass

    def cancel(text):
        raise Cancelled(text)

    with closing(StationClient.launch_for(settings(name="bench", source=f"shm:absent-{os.getpid()}"))) as view:
        eventually(lambda: view.history.log, view)
        monkeypatch.setattr(stations, "say", cancel)
        with pytest.raises(Cancelled, match=r"Waiting for a program .* once bench has started"):
            stations.set_options("bench", ["queues=5"])
        view.pump(0.1)
        assert view.state.settings.queues != 5
        status, text = typed("stop", "bench")
    assert status == 0 and "the source was not there yet" in text


def test_status_leads_to_the_log_of_a_run_that_failed_or_was_killed(typed, qmon):
    options = ("run", "--name=unattended", "--workload=copy")
    assert qmon(*options, "--source=absent.wav").returncode == 2
    assert f"left a log in {local.log_path('unattended')}" in typed("status", "unattended")[1]
    assert "absent.wav" in local.log_path("unattended").read_text("utf-8")
    with subprocess.Popen(own_command(*options), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: "killed" in local.log_path("unattended").read_text("utf-8"))
        finally:
            process.kill()
    assert "left a log in" in typed("status", "unattended")[1]
    assert qmon(*options, "--records=1").returncode == 0
    assert "left a log in" not in typed("status", "unattended")[1]


def test_acknowledge_clears_the_status_and_note_reaches_the_summary(typed, serve):
    station = serve(buffers=1)
    history = station.session.history
    eventually(lambda: history.totals.ledger.lost)
    typed("set", "bench", "buffers=512")
    eventually(lambda: history.now_ns > history.setups[-1][0] + 10**8)
    assert "OVERRUN" in typed("list")[1]
    assert typed("acknowledge", "bench")[0] == 0
    assert "OVERRUN" not in typed("list")[1] + run._progress_line(station)
    assert [typed("note", "bench", text)[0] for text in ("Only a test.", " ", "x" * 2001)] == [0, 2, 2]
    status, text = typed("stop", "bench")
    assert status == 3 and "Only a test." in text
    assert any(entry.text.startswith("The overrun was acknowledged") for entry in history.log)


def test_a_bare_file_name_and_unquoted_text_get_a_hint(typed, tmp_path):
    assert "put --source before" in typed("run", "capture.wav")[1]
    for line in ("source = sim", "record-size = 16KiB"):
        (tmp_path / "a.toml").write_text(line)
        status, text = typed("run", "--config", str(tmp_path / "a.toml"))
        assert status == 2 and "need quotes" in text
