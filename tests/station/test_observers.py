"""Nothing that observes a run can end it or hold it up."""

from threading import Event

import pytest

from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.summary import exit_status
from qmon.model.notices import Subsystem
from qmon.station.alarms import Alarms
from qmon.station.machine.witness import Witness
from qmon.station.metrics import Metrics
from qmon.station.observers import Observers
from qmon.station.recorder import Recorder
from qmon.station.trigger import Trigger
from tests.station.test_metrics import free_port
from tests.stations import eventually


@pytest.mark.parametrize(
    ("owner", "method", "subsystem", "status"),
    [
        (Analyst, "_update", "advice", 0),
        (Trigger, "see", "trigger", 0),
        (Alarms, "update", "alarms", 0),
        (Witness, "update", "evidence", 0),
        (Metrics, "update", "metrics", 0),
        (Recorder, "share_findings", "recording", 1),
    ],
)
def test_one_that_fails_is_reported_and_the_run_goes_on(serve, monkeypatch, tmp_path, owner, method, subsystem, status):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(owner, method, lambda *_: 1 / 0)
    session = serve(on_alarm="exit 0", metrics_port=free_port(), record=tmp_path / "a.qmon").session
    eventually(lambda: session.history.account.faults)
    seen = session.history.totals.ledger.processed
    eventually(lambda: session.history.totals.ledger.processed > seen + 3)
    session.stop()
    eventually(lambda: session.history.finished)
    summary = session.summary()
    (failure,) = summary["failures"]
    assert failure["subsystem"] == subsystem and "ZeroDivisionError" in failure["text"]
    assert summary["ended"] == "stopped" and exit_status(summary) == status


def test_one_that_blocks_is_abandoned_and_the_others_get_their_turns():
    told = []
    turns = []
    released = Event()
    observers = Observers(told.append, patience_s=0.5)
    jobs = [(Subsystem.ADVICE, released.wait), (Subsystem.ALARMS, lambda: turns.append("alarms"))]
    observers.run(jobs)
    observers.run(jobs)
    released.set()
    observers.close()
    assert turns == ["alarms"] * 2
    assert [notice.text for notice in told] == [
        "Advice has stopped. It took more than 0.5 s over one step. The run goes on."
    ]
